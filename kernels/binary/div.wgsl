#include "elementwise.wgsl"

fn combine(x: f32, y: f32) -> f32 { return x / y; }

@compute @workgroup_size(BLOCK)
fn div(@builtin(global_invocation_id) id: vec3u, @builtin(num_workgroups) groups: vec3u) {
    elementwise(id.x, groups.x);
}
