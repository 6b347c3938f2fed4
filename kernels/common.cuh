// What the CUDA kernels here share: wide memory access, and reductions across threads.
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
template <class T, int UNROLL = 4, class Visit>
__device__ void for_each_pack(size_t n, bool wide, size_t thread, size_t threads, Visit visit) {
  const size_t packs = wide ? n / Pack<T>::size : 0;
#pragma unroll UNROLL
  for (size_t i = thread; i < packs; i += threads) visit(i * Pack<T>::size, Pack<T>{});
#pragma unroll 1
  for (size_t i = packs * Pack<T>::size + thread; i < n; i += threads) visit(i, Pack<T, 1>{});
}

// The smallest team that covers `count` things with `each` for a thread, or else the whole block. It has 2 ** bits threads.
__device__ inline int team_bits(size_t count, unsigned each) {
  return min(64 - __clzll((max(count, size_t(1)) - 1) / each), 31 - __clz(blockDim.x));
}

// Combines one value from each thread of a team, and gives all of them the result. A block is cut into teams
// of `team` neighbours, a power of two, and all its threads must call this together.
template <class Combine>
__device__ float across_team(float value, unsigned team, Combine combine) {
  __shared__ float by_warp[32];
  const auto across_lanes = [&](float x, unsigned lanes) {
#pragma unroll
    for (unsigned distance = 16; distance > 0; distance /= 2)
      if (distance < lanes) x = combine(x, __shfl_xor_sync(~0u, x, distance));
    return x;
  };
  value = across_lanes(value, team);
  if (team <= 32) return value;
  const unsigned warp = threadIdx.x / 32, last = team / 32 - 1;
  __syncthreads();  // The last call's readers are done.
  if (threadIdx.x % 32 == 0) by_warp[warp] = value;
  __syncthreads();
  return across_lanes(by_warp[(warp & ~last) + (threadIdx.x & last)], team / 32);
}

__device__ inline float team_sum(float value, unsigned team) {
  return across_team(value, team, [](float a, float b) { return a + b; });
}

__device__ inline float team_max(float value, unsigned team) {
  return across_team(value, team, [](float a, float b) { return fmaxf(a, b); });
}
