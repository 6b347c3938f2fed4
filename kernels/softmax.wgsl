#include "common.wgsl"

struct Shape { rows: u32, columns: u32 }

@group(0) @binding(0) var<storage, read> x: array<Element>;
@group(0) @binding(1) var<storage, read_write> out: array<Element>;
@group(0) @binding(2) var<uniform> shape: Shape;

@compute @workgroup_size(BLOCK)
fn softmax(
    @builtin(local_invocation_index) thread: u32,
    @builtin(workgroup_id) group: vec3u,
    @builtin(num_workgroups) groups: vec3u,
) {
    for (var row = group.x; row < shape.rows; row += groups.x) {
        let first = row * shape.columns + thread;
        let end = (row + 1) * shape.columns;

        var top = -3.4e38f;
        for (var i = first; i < end; i += BLOCK) { top = max(top, f32(x[i])); }
        top = across_block(top, thread, true);

        var total = 0.0;
        for (var i = first; i < end; i += BLOCK) { total += exp(f32(x[i]) - top); }
        total = across_block(total, thread, false);

        for (var i = first; i < end; i += BLOCK) { out[i] = Element(exp(f32(x[i]) - top) / total); }
    }
}
