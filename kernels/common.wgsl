// What the WGSL kernels here share: the element type, and a reduction across a workgroup.

alias Element = LUX_DTYPE;
const BLOCK = 256u;

var<workgroup> partial: array<f32, BLOCK>;

// The sum or the maximum of one value from each thread. All of them get the result.
fn across_block(value: f32, thread: u32, maximum: bool) -> f32 {
    workgroupBarrier();  // The last call's readers are done.
    partial[thread] = value;
    for (var distance = BLOCK / 2; distance > 0; distance /= 2) {
        workgroupBarrier();
        if thread < distance {
            let mine = partial[thread];
            let other = partial[thread + distance];
            partial[thread] = select(mine + other, max(mine, other), maximum);
        }
    }
    workgroupBarrier();
    return partial[0];
}
