// out[i] = combine(a[i], b[i]), where the including file defines `combine`.
#include "../common.wgsl"

@group(0) @binding(0) var<storage, read> a: array<Element>;
@group(0) @binding(1) var<storage, read> b: array<Element>;
@group(0) @binding(2) var<storage, read_write> out: array<Element>;
@group(0) @binding(3) var<uniform> n: u32;

// Any number of workgroups gives the right result.
fn elementwise(thread: u32, groups: u32) {
    for (var i = thread; i < n; i += groups * BLOCK) {
        out[i] = Element(combine(f32(a[i]), f32(b[i])));
    }
}
