#include "common.wgsl"

struct Sizes { n: u32, chunk: u32 }

@group(0) @binding(0) var<storage, read> x: array<Element>;
@group(0) @binding(1) var<storage, read_write> totals: array<f32>;
@group(0) @binding(2) var<uniform> sizes: Sizes;

@compute @workgroup_size(BLOCK)
fn sum(
    @builtin(local_invocation_index) thread: u32,
    @builtin(workgroup_id) group: vec3u,
    @builtin(num_workgroups) groups: vec3u,
) {
    if sizes.n == 0 || sizes.chunk == 0 { return; }
    for (var c = group.x; c <= (sizes.n - 1) / sizes.chunk; c += groups.x) {
        let start = c * sizes.chunk;
        var total = 0.0;
        for (var i = thread; i < min(sizes.chunk, sizes.n - start); i += BLOCK) {
            total += f32(x[start + i]);
        }
        total = across_block(total, thread, false);
        if thread == 0 { totals[c] = total; }
    }
}
