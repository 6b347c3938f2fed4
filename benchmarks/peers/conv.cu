#include "conv.h"

__global__ void conv(ConvParams p) {
  const int b = blockIdx.x, d = blockIdx.y;
  for (int i = threadIdx.x; i < p.length; i += blockDim.x) {
    float total = p.has_bias ? p.bias[d * p.bias_stride] : 0.f;
    for (int tap = max(0, p.padding - i); tap < p.taps; ++tap) {
      const float x = p.x[b * p.x_batch_stride + d * p.x_dim_stride + (i + tap - p.padding) * p.x_length_stride];
      total += x * p.weight[d * p.weight_dim_stride + tap * p.weight_tap_stride];
    }
    if (p.activate) total = fmaxf(total, 0.f);
    p.out[b * p.out_batch_stride + d * p.out_dim_stride + i * p.out_length_stride] = p.scale * total;
  }
}
