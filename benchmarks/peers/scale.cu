// out = K * x * y. It has many variants, and its gradient is itself.
template <class T = float, int K = 1>
__global__ void scale(const T* x, const T* y, T* out, int n) {
  const int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < n) out[i] = T(K) * x[i] * y[i];
}
