#include <cfloat>

#include "common.cuh"

// The softmax of each row of x, which is rows by columns. A block takes a row at a time.
template <class T = float>
__global__ void softmax(const T* x, T* out, size_t rows, size_t columns) {
  for (size_t row = blockIdx.x; row < rows; row += gridDim.x) {
    const T* source = x + row * columns;
    T* result = out + row * columns;
    const bool wide = starts_a_pack(source) && starts_a_pack(result);

    // One pass finds both the maximum and the sum, by rescaling the sum whenever the maximum grows.
    // The maximum starts finite, so that a masked input of -inf gives 0 and not NaN.
    float top = -FLT_MAX, total = 0;
    for_each_pack<T>(columns, wide, threadIdx.x, blockDim.x, [&](size_t i, auto pack) {
      pack = load<decltype(pack)>(source + i);
      const float before = top;
      for (T value : pack.at) top = fmaxf(top, float(value));
      total *= __expf(before - top);
      for (T value : pack.at) total += __expf(float(value) - top);
    });
    const float row_top = across_block(top, -FLT_MAX, [](float a, float b) { return fmaxf(a, b); });
    const float scale = 1 / across_block(total * __expf(top - row_top), 0.f, [](float a, float b) { return a + b; });

    // The row is still in the cache, so memory is read only once.
    for_each_pack<T>(columns, wide, threadIdx.x, blockDim.x, [&](size_t i, auto pack) {
      pack = load<decltype(pack)>(source + i);
      for (T& value : pack.at) value = T(__expf(float(value) - row_top) * scale);
      store(result + i, pack);
    });
  }
}
