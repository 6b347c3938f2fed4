// Steps on 8-bit gray images. WGSL has no bytes, so each u32 holds four pixels, and a thread takes a whole word.
// The last word of an array may be padded: what it holds past the end is no pixel, and may be overwritten.

struct Size { rows: i32, columns: i32 }

@group(0) @binding(0) var<storage, read> image: array<u32>;
@group(0) @binding(1) var<storage, read_write> out: array<u32>;
@group(0) @binding(2) var<storage, read_write> counts: array<atomic<u32>>;
@group(0) @binding(3) var<storage, read_write> table: array<u32>;
@group(0) @binding(4) var<uniform> size: Size;
@group(0) @binding(5) var<uniform> n: u32;

fn byte_of(word: u32, index: u32) -> u32 { return extractBits(word, index % 4 * 8, 8u); }
fn pixel_at(index: u32) -> u32 { return byte_of(image[index / 4], index); }

fn blurred(row: i32, column: i32) -> u32 {
    var weights = array(1u, 4u, 6u, 4u, 1u);
    var total = 0u;
    for (var down = 0; down < 5; down++) {
        let line = clamp(row + down - 2, 0, size.rows - 1) * size.columns;
        for (var across = 0; across < 5; across++) {
            let pixel = line + clamp(column + across - 2, 0, size.columns - 1);
            total += weights[down] * weights[across] * pixel_at(u32(pixel));
        }
    }
    return (total + 128) / 256;
}

@compute @workgroup_size(256)
fn blur(@builtin(global_invocation_id) id: vec3u) {
    let first = 4 * i32(id.x);
    if first >= size.rows * size.columns { return; }
    var word = 0u;
    for (var lane = 0; lane < 4; lane++) {
        let pixel = first + lane;
        word |= blurred(pixel / size.columns, pixel % size.columns) << u32(8 * lane);
    }
    out[id.x] = word;
}

var<workgroup> of_workgroup: array<atomic<u32>, 256>;

@compute @workgroup_size(256)
fn histogram(
    @builtin(global_invocation_id) id: vec3u,
    @builtin(local_invocation_index) value: u32,
    @builtin(num_workgroups) groups: vec3u,
) {
    for (var pixel = id.x; pixel < n; pixel += 256 * groups.x) {
        atomicAdd(&of_workgroup[pixel_at(pixel)], 1u);
    }
    workgroupBarrier();
    atomicAdd(&counts[value], atomicLoad(&of_workgroup[value]));
}

fn level_for(level: u32) -> u32 {
    var below = 0u;  // Neither counts the darkest value.
    var whole = 0u;
    var is_past_darkest = false;
    for (var value = 0u; value < 256; value++) {
        let count = atomicLoad(&counts[value]);
        if is_past_darkest { whole += count; }
        if value == level { below = whole; }
        is_past_darkest |= count > 0;
    }
    let shift = select(0u, 8u, (whole >> 24) > 0);  // So that 255 times a count fits in 32 bits.
    below >>= shift;
    whole >>= shift;
    return select(level, (255 * below + whole / 2) / whole, whole > 0);
}

@compute @workgroup_size(64)
fn levels(@builtin(global_invocation_id) id: vec3u) {
    if id.x >= 64 { return; }
    var word = 0u;
    for (var lane = 0u; lane < 4; lane++) {
        word |= level_for(4 * id.x + lane) << (8 * lane);
    }
    table[id.x] = word;
}

@compute @workgroup_size(256)
fn remap(@builtin(global_invocation_id) id: vec3u) {
    if 4 * id.x >= n { return; }
    var word = 0u;
    for (var lane = 0u; lane < 4; lane++) {
        let value = byte_of(image[id.x], lane);
        word |= byte_of(table[value / 4], value) << (8 * lane);
    }
    out[id.x] = word;
}
