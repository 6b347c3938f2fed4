#include "elementwise.cuh"

// out = a - b, for n elements.
template <class T = float>
__global__ void sub(const T* a, const T* b, T* out, size_t n) {
  elementwise(a, b, out, n, [](float x, float y) { return x - y; });
}
