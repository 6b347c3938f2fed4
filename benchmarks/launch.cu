// The C++ contender of launch.py and in_pytorch.py: the mean host time of `count` launches, in microseconds.
#include <chrono>

#include "../example_project/kernels/axpy.cu"

extern "C" double time_launches(const float* x, const float* y, float* out, int n, int count) {
  const auto start = std::chrono::steady_clock::now();
  for (int i = 0; i < count; ++i) axpy<<<(n + 255) / 256, 256>>>(2.0f, x, y, out, n);
  return std::chrono::duration<double, std::micro>(std::chrono::steady_clock::now() - start).count() / count;
}
