// The twins of mip.cu.

#ifndef CHANNELS
#define CHANNELS 4
#endif
#if CHANNELS == 1
#define FORMAT r32float
#elif CHANNELS == 2
#define FORMAT rg32float
#else
#define FORMAT rgba32float
#endif

struct Size { width: i32, height: i32 }
struct View { width: i32, height: i32, level: f32 }

@group(0) @binding(0) var above: texture_2d<f32>;
@group(0) @binding(1) var below: texture_storage_2d<FORMAT, write>;
@group(0) @binding(2) var<uniform> size: Size;

@group(0) @binding(3) var chain: texture_2d<f32>;
@group(0) @binding(4) var<storage, read_write> out: array<f32>;
@group(0) @binding(5) var<uniform> view: View;

// How much of texel `large` of `whole` lies under texel `small` of the level below, as a share of the latter.
fn share(small: i32, large: i32, whole: i32) -> f32 {
    let half = max(whole / 2, 1);
    return f32(max(min((small + 1) * whole, (large + 1) * half) - max(small * whole, large * half), 0)) / f32(whole);
}

@compute @workgroup_size(16, 16)
fn downsample(@builtin(global_invocation_id) id: vec3u) {
    let at = vec2i(id.xy);
    if at.x >= max(size.width / 2, 1) || at.y >= max(size.height / 2, 1) { return; }

    var mean = vec4f();
    for (var row = 2 * at.y; row < min(2 * at.y + 3, size.height); row++) {
        for (var column = 2 * at.x; column < min(2 * at.x + 3, size.width); column++) {
            let weight = share(at.x, column, size.width) * share(at.y, row, size.height);
            mean += weight * textureLoad(above, vec2(column, row), 0);
        }
    }
    textureStore(below, at, mean);
}

// Filtered by hand: a sampler for float32 is an optional feature, and CUDA's twin has no such argument.
fn bilinear(place: vec2f, level: i32) -> vec4f {
    let texels = max(vec2i(textureDimensions(chain)) >> vec2(u32(level)), vec2(1));
    let exact = clamp(place * vec2f(texels) - 0.5, vec2(0.0), vec2f(texels - 1));
    let low = vec2i(exact);
    let high = min(low + 1, texels - 1);
    let part = fract(exact);
    let upper = mix(textureLoad(chain, low, level), textureLoad(chain, vec2(high.x, low.y), level), part.x);
    let lower = mix(textureLoad(chain, vec2(low.x, high.y), level), textureLoad(chain, high, level), part.x);
    return mix(upper, lower, part.y);
}

@compute @workgroup_size(16, 16)
fn sample_level(@builtin(global_invocation_id) id: vec3u) {
    let at = vec2i(id.xy);
    if at.x >= view.width || at.y >= view.height { return; }

    let last = i32(textureNumLevels(chain)) - 1;
    let level = clamp(view.level, 0.0, f32(last));
    let place = (vec2f(at) + 0.5) / vec2f(vec2(view.width, view.height));
    let texel = mix(bilinear(place, i32(level)), bilinear(place, min(i32(level) + 1, last)), fract(level));
    for (var c = 0; c < CHANNELS; c++) { out[(at.y * view.width + at.x) * CHANNELS + c] = texel[c]; }
}
