// What both C++ peers of in_pytorch.py call.
#include "../launch.cu"
#include "conv.cu"
#include "scale.cu"

extern "C" int launch_axpy(float a, const float* x, const float* y, float* out, int n, void* stream) {
  if (n > 0) axpy<<<(n + 255) / 256, 256, 0, static_cast<cudaStream_t>(stream)>>>(a, x, y, out, n);
  return cudaGetLastError();
}

extern "C" int launch_scale(const float* x, const float* y, float* out, int n, void* stream) {
  if (n > 0) scale<<<(n + 255) / 256, 256, 0, static_cast<cudaStream_t>(stream)>>>(x, y, out, n);
  return cudaGetLastError();
}

extern "C" int launch_conv(const ConvParams* p, void* stream) {
  const dim3 grid(p->batch, p->dim);
  if (p->elements > 0) conv<<<grid, p->threads_per_row, 0, static_cast<cudaStream_t>(stream)>>>(*p);
  return cudaGetLastError();
}
