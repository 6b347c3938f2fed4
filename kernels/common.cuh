// What the CUDA kernels here share: wide memory access, and a reduction across a block.
#pragma once
#include <cstdint>

// N neighbours that move as one load or store. Memory runs at full speed with 16 bytes a thread.
template <class T, int N = 16 / sizeof(T)>
struct alignas(N * sizeof(T)) Pack {
  static constexpr int size = N;
  T at[N];
};

template <class T>
__device__ bool starts_a_pack(const T* address) {
  return reinterpret_cast<uintptr_t>(address) % sizeof(Pack<T>) == 0;
}

template <class P, class T>
__device__ P load(const T* address) {
  return *reinterpret_cast<const P*>(address);
}

template <class P, class T>
__device__ void store(T* address, P pack) {
  *reinterpret_cast<P*>(address) = pack;
}

// Shares the range [0, n) among `threads` threads. Calls visit(i, pack) with an empty pack whose type says
// how many elements to take at i: a whole one where `wide` allows it, and one of a single element for the rest.
template <class T, class Visit>
__device__ void for_each_pack(size_t n, bool wide, size_t thread, size_t threads, Visit visit) {
  const size_t packs = wide ? n / Pack<T>::size : 0;
#pragma unroll 4
  for (size_t i = thread; i < packs; i += threads) visit(i * Pack<T>::size, Pack<T>{});
#pragma unroll 1
  for (size_t i = packs * Pack<T>::size + thread; i < n; i += threads) visit(i, Pack<T, 1>{});
}

// Combines one value from each thread, and gives all of them the result. The block must be whole warps.
template <class Combine>
__device__ float across_block(float value, float identity, Combine combine) {
  __shared__ float by_warp[32];
  const auto across_warp = [&](float x) {
    for (int distance = 16; distance > 0; distance /= 2) x = combine(x, __shfl_xor_sync(~0u, x, distance));
    return x;
  };
  value = across_warp(value);
  if (blockDim.x == 32) return value;
  const unsigned lane = threadIdx.x % 32;
  __syncthreads();  // The last call's readers are done.
  if (lane == 0) by_warp[threadIdx.x / 32] = value;
  __syncthreads();
  return across_warp(lane < blockDim.x / 32 ? by_warp[lane] : identity);
}
