// A mip chain of float32 images with 1, 2 or 4 channels.

template <int CHANNELS> struct Texel;
template <> struct Texel<1> { using type = float; };
template <> struct Texel<2> { using type = float2; };
template <> struct Texel<4> { using type = float4; };

// How much of texel `large` of `size` lies under texel `small` of the level below, as a share of the latter.
// Where size is odd, a small texel covers parts of three large ones.
__device__ float share(int small, int large, int size) {
  const long long half = max(size / 2, 1), whole = size;
  return float(max(min((small + 1) * whole, (large + 1) * half) - max(small * whole, large * half), 0LL)) / size;
}

// Writes the level `below` as the box-filtered half of the level `above`, which is width by height.
// It needs one thread for each texel of `below`.
template <int CHANNELS = 4>
__global__ void downsample(const cudaSurfaceObject_t above, cudaSurfaceObject_t below, int width, int height) {
  using T = typename Texel<CHANNELS>::type;
  const int x = blockIdx.x * blockDim.x + threadIdx.x, y = blockIdx.y * blockDim.y + threadIdx.y;
  if (x >= max(width / 2, 1) || y >= max(height / 2, 1)) return;

  T mean = {};
  for (int row = 2 * y; row < min(2 * y + 3, height); ++row) {
    for (int column = 2 * x; column < min(2 * x + 3, width); ++column) {
      const T texel = surf2Dread<T>(above, column * sizeof(T), row);
      const float weight = share(x, column, width) * share(y, row, height);
      for (int c = 0; c < CHANNELS; ++c) reinterpret_cast<float*>(&mean)[c] += weight * reinterpret_cast<const float*>(&texel)[c];
    }
  }
  surf2Dwrite(mean, below, x * sizeof(T), y);
}

// Fills `out`, which is height by width by CHANNELS, with the chain's image at a level, which may be a
// fraction. It needs one thread for each pixel, and a texture with normalised coordinates and linear filters,
// such as lux.texture(levels, normalized=True, filter="linear").
template <int CHANNELS = 4>
__global__ void sample_level(cudaTextureObject_t chain, float* out, int width, int height, float level) {
  const int x = blockIdx.x * blockDim.x + threadIdx.x, y = blockIdx.y * blockDim.y + threadIdx.y;
  if (x >= width || y >= height) return;

  const auto texel = tex2DLod<typename Texel<CHANNELS>::type>(chain, (x + 0.5f) / width, (y + 0.5f) / height, level);
  for (int c = 0; c < CHANNELS; ++c) out[(size_t(y) * width + x) * CHANNELS + c] = reinterpret_cast<const float*>(&texel)[c];
}
