// The twin of matmul.cu, with the same tiles. WGSL has no asynchronous copy, so it has one stage.
#include "common.wgsl"

struct Shape { m: u32, n: u32, k: u32 }

@group(0) @binding(0) var<storage, read> a: array<Element>;
@group(0) @binding(1) var<storage, read> b: array<Element>;
@group(0) @binding(2) var<storage, read_write> c: array<Element>;
@group(0) @binding(3) var<uniform> shape: Shape;

const TILE = 128u;
const DEPTH = 8u;

var<workgroup> a_slice: array<f32, TILE * DEPTH>;
var<workgroup> b_slice: array<vec4f, DEPTH * TILE / 4>;

// Each thread copies four elements of each matrix, with zeros past the edges.
fn fetch(thread: u32, top: u32, left: u32, depth: u32) {
    var four = vec4f();
    for (var j = 0u; j < 4; j++) {
        let at = thread * 4 + j;
        let in_a = vec2(top + at / DEPTH, depth + at % DEPTH);
        let in_b = vec2(depth + at / TILE, left + at % TILE);
        a_slice[at] = 0;
        if in_a.x < shape.m && in_a.y < shape.k { a_slice[at] = f32(a[in_a.x * shape.k + in_a.y]); }
        if in_b.x < shape.k && in_b.y < shape.n { four[j] = f32(b[in_b.x * shape.n + in_b.y]); }
    }
    b_slice[thread] = four;
}

@compute @workgroup_size(BLOCK)
fn matmul(
    @builtin(local_invocation_index) thread: u32,
    @builtin(workgroup_id) group: vec3u,
    @builtin(num_workgroups) groups: vec3u,
) {
    let y = thread / 16;
    let x = thread % 16;
    let across = (shape.n + TILE - 1) / TILE;
    let down = (shape.m + TILE - 1) / TILE;

    for (var tile = group.x; tile < across * down; tile += groups.x) {
        let top = tile / across * TILE;
        let left = tile % across * TILE;
        var sums = array<vec4f, 16>();  // Eight rows, each in two runs of four columns.

        for (var depth = 0u; depth < shape.k; depth += DEPTH) {
            fetch(thread, top, left, depth);
            workgroupBarrier();
            for (var d = 0u; d < DEPTH; d++) {
                let near = b_slice[d * TILE / 4 + x];
                let far = b_slice[d * TILE / 4 + x + 16];
                for (var i = 0u; i < 8; i++) {
                    let factor = a_slice[(y + 16 * i) * DEPTH + d];
                    sums[2 * i] += factor * near;
                    sums[2 * i + 1] += factor * far;
                }
            }
            workgroupBarrier();
        }

        for (var i = 0u; i < 64; i++) {
            let row = top + y + i / 8 * 16;
            let column = left + x * 4 + i % 8 / 4 * 64 + i % 4;
            if row < shape.m && column < shape.n { c[row * shape.n + column] = Element(sums[i / 4][i % 4]); }
        }
    }
}
