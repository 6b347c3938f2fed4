// A tile of sums on the ordinary cores.
#pragma once
#include "slices.cuh"

// A thread has every 16th row, and four columns of every 64.
template <class T, int ROWS, int COLUMNS>
struct OnCores {
  using Four = Pack<T, 4>;
  static constexpr int DOWN = ROWS / 16, ACROSS = COLUMNS / 16;
  float sums[DOWN][ACROSS] = {};
  // Of four neighbouring lanes, two share each load, which lets shared memory serve a warp in half the time.
  const unsigned y = threadIdx.x / 64 * 4 + threadIdx.x / 16 % 2 * 2 + threadIdx.x % 2;
  const unsigned x = threadIdx.x / 32 % 2 * 32 + threadIdx.x / 2 % 8 * 4;

  __device__ static void after_copies() {}

  // Calls `meanwhile` once, to start the next copies.
  template <int DEPTH, class Meanwhile>
  __device__ void add_product(Slice<T, ROWS, DEPTH>& a, Slice<T, DEPTH, COLUMNS>& b, Meanwhile meanwhile) {
    meanwhile();
#pragma unroll
    for (int step = 0; step < DEPTH; step += 4) {
      Four rows[DOWN], columns[ACROSS / 4];
#pragma unroll
      for (int i = 0; i < DOWN; ++i) rows[i] = load<Four>(a.at(y + 16 * i, step));
#pragma unroll
      for (int d = 0; d < 4; ++d) {
#pragma unroll
        for (int j = 0; j < ACROSS / 4; ++j) columns[j] = load<Four>(b.at(step + d, x + 64 * j));
#pragma unroll
        for (int i = 0; i < DOWN; ++i)
#pragma unroll
          for (int j = 0; j < ACROSS; ++j) sums[i][j] += float(rows[i].at[d]) * float(columns[j / 4].at[j % 4]);
      }
    }
  }

  __device__ void write(Matrix<T> c, unsigned top, unsigned left) const {
#pragma unroll
    for (int i = 0; i < DOWN; ++i)
#pragma unroll
      for (int j = 0; j < ACROSS; j += 4) c.template write<4>(top + y + 16 * i, left + x + 16 * j, &sums[i][j]);
  }
};
