// A tile of sums on the tensor cores, for float16 and bfloat16 from sm_80 on.
#pragma once
#include "instructions.cuh"
#include "slices.cuh"

// Four warps share 64 columns. Each has 16 rows of every 64.
template <class T, int ROWS, int COLUMNS>
struct OnTensorCores {
  static_assert(COLUMNS == THREADS / 2);
  static constexpr int DOWN = ROWS / 64;
  float sums[DOWN][32] = {};
  const unsigned lane = threadIdx.x % 32, y = threadIdx.x / 32 % 4 * 16, x = threadIdx.x / 128 * 64;

  // Loads the 16 x 16 values at a place in a slice. Each lane gives the address of eight of them.
  template <bool TRANSPOSE, class S>
  __device__ void fill(Fragment& fragment, S& slice, unsigned row, unsigned column) const {
    load_fragment<TRANSPOSE>(fragment, slice.at(row + lane % 16, column + lane / 16 * 8));
  }

#ifdef __CUDA_ARCH_FEAT_SM90_ALL
  // Hopper's tensor cores read b from shared memory by themselves, and work in the background.
  __device__ static void after_copies() { show_copies_to_wgmma(); }

  template <int DEPTH, class Meanwhile>
  __device__ void add_product(Slice<T, ROWS, DEPTH>& a, Slice<T, DEPTH, COLUMNS>& b, Meanwhile meanwhile) {
    Fragment rows[DEPTH / 16][DOWN];
#pragma unroll
    for (int step = 0; step < DEPTH; step += 16)
#pragma unroll
      for (int i = 0; i < DOWN; ++i) fill<false>(rows[step / 16][i], a, y + 64 * i, step);
    begin_wgmmas();
#pragma unroll
    for (int step = 0; step < DEPTH; step += 16)
#pragma unroll
      for (int i = 0; i < DOWN; ++i) wgmma(sums[i], rows[step / 16][i], b.at(step, x));
    end_wgmmas();
    meanwhile();
    wait_for_wgmmas(sums);
  }
#else
  __device__ static void after_copies() {}

  template <int DEPTH, class Meanwhile>
  __device__ void add_product(Slice<T, ROWS, DEPTH>& a, Slice<T, DEPTH, COLUMNS>& b, Meanwhile meanwhile) {
    meanwhile();
#pragma unroll
    for (int step = 0; step < DEPTH; step += 16) {
      Fragment rows[DOWN], columns[4];
#pragma unroll
      for (int i = 0; i < DOWN; ++i) fill<false>(rows[i], a, y + 64 * i, step);
#pragma unroll
      for (int j = 0; j < 4; ++j) fill<true>(columns[j], b, step, x + 16 * j);
#pragma unroll
      for (int i = 0; i < DOWN; ++i)
#pragma unroll
        for (int j = 0; j < 8; ++j) mma<T>(&sums[i][4 * j], rows[i], &columns[j / 2][j % 2 * 2]);
    }
  }
#endif

  // Of each 16 x 8 sums, a lane has two neighbours, and the two that lie 8 rows below those.
  __device__ void write(Matrix<T> c, unsigned top, unsigned left) const {
#pragma unroll
    for (int i = 0; i < DOWN; ++i)
#pragma unroll
      for (int j = 0; j < 32; j += 2) {
        const unsigned row = y + 64 * i + lane / 4 + j / 2 % 2 * 8, column = x + j / 4 * 8 + lane % 4 * 2;
        c.template write<2>(top + row, left + column, &sums[i][j]);
      }
  }
};
