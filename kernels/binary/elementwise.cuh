#pragma once
#include "../common.cuh"

// out[i] = combine(a[i], b[i]), computed in float. `out` may be `a` or `b`.
// Any number of threads gives the right result; one for each 16 bytes is fastest.
template <class T, class Combine>
__device__ void elementwise(const T* a, const T* b, T* out, size_t n, Combine combine) {
  const bool wide = starts_a_pack(a) && starts_a_pack(b) && starts_a_pack(out);
  const size_t thread = size_t(blockIdx.x) * blockDim.x + threadIdx.x;
  for_each_pack<T, 1>(n, wide, thread, size_t(gridDim.x) * blockDim.x, [&](size_t i, auto result) {
    const auto left = load<decltype(result)>(a + i), right = load<decltype(result)>(b + i);
    for (int j = 0; j < result.size; ++j) result.at[j] = T(combine(float(left.at[j]), float(right.at[j])));
    store(out + i, result);
  });
}
