#include "common.cuh"

// totals[c] = the sum of x[c * chunk : (c + 1) * chunk], for each chunk of the n elements.
// A block takes a chunk at a time. For one total, launch it again on the totals: no atomics are needed, so
// the result is the same every time. The block must be a power of two, from 32 up.
template <class T = float>
__global__ void sum(const T* __restrict__ x, float* __restrict__ totals, size_t n, size_t chunk) {
  for (size_t c = blockIdx.x; chunk > 0 && c * chunk < n; c += gridDim.x) {
    const T* start = x + c * chunk;
    float total = 0;
    for_each_pack<T>(min(chunk, n - c * chunk), starts_a_pack(start), threadIdx.x, blockDim.x, [&](size_t i, auto pack) {
      pack = load<decltype(pack)>(start + i);
      for (T value : pack.at) total += float(value);
    });
    total = team_sum(total, blockDim.x);
    if (threadIdx.x == 0) totals[c] = total;
  }
}
