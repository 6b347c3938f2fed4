#include "common.wgsl"

struct Shape { rows: u32, columns: u32 }

@group(0) @binding(0) var<storage, read> out: array<Element>;
@group(0) @binding(1) var<storage, read> grad_out: array<Element>;
@group(0) @binding(2) var<storage, read_write> grad_x: array<Element>;
@group(0) @binding(3) var<uniform> shape: Shape;

@compute @workgroup_size(BLOCK)
fn softmax_backward(
    @builtin(local_invocation_index) thread: u32,
    @builtin(workgroup_id) group: vec3u,
    @builtin(num_workgroups) groups: vec3u,
) {
    for (var row = group.x; row < shape.rows; row += groups.x) {
        let first = row * shape.columns + thread;
        let end = (row + 1) * shape.columns;

        var total = 0.0;
        for (var i = first; i < end; i += BLOCK) { total += f32(out[i]) * f32(grad_out[i]); }
        total = across_block(total, thread, false);

        for (var i = first; i < end; i += BLOCK) { grad_x[i] = Element(f32(out[i]) * (f32(grad_out[i]) - total)); }
    }
}
