// What both C++ peers of ops.py call.
#include "../../example_project/kernels/axpy.cu"

extern "C" int launch_axpy(float a, const float* x, const float* y, float* out, int n, void* stream) {
  if (n > 0) axpy<<<(n + 255) / 256, 256, 0, static_cast<cudaStream_t>(stream)>>>(a, x, y, out, n);
  return cudaGetLastError();
}
