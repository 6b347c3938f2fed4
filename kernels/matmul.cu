#include "matmul/cores.cuh"
#include "matmul/tensor_cores.cuh"

constexpr int COLUMNS = 128;  // Of a tile of the result.

template <class T, int ROWS, bool HAS_TENSOR_CORES = sizeof(T) == 2 && __CUDA_ARCH__ >= 800>
struct Tile : OnCores<T, ROWS, COLUMNS> {};

template <class T, int ROWS>
struct Tile<T, ROWS, true> : OnTensorCores<T, ROWS, COLUMNS> {};

// A slice of each matrix, as deep as lets all stages fit in 48 KB of shared memory.
template <class T, int ROWS, int STAGES>
struct Stage {
  static constexpr int ROOM = 48 * 1024 / STAGES / (ROWS + COLUMNS);  // In bytes, for a row of a or a column of b.
  static constexpr int DEPTH = (ROOM >= 128 ? 128 : ROOM >= 64 ? 64 : 32) / sizeof(T);
  Slice<T, ROWS, DEPTH> a;
  Slice<T, DEPTH, COLUMNS> b;
};

// Goes along k. While one slice is multiplied, the next STAGES - 1 are on their way.
template <bool IN_PACKS, class T, int ROWS, int STAGES>
__device__ void accumulate(Tile<T, ROWS>& tile, Stage<T, ROWS, STAGES> (&stages)[STAGES], Matrix<const T> a,
                           Matrix<const T> b, unsigned top, unsigned left) {
  constexpr int DEPTH = Stage<T, ROWS, STAGES>::DEPTH;
  // Past the last slice it fetches zeros, so that the same number of groups is always in flight.
  const auto fetch = [&](unsigned slice, unsigned stage) {
    stages[stage].a.template fetch<IN_PACKS>(a, top, slice * DEPTH);
    stages[stage].b.template fetch<IN_PACKS>(b, slice * DEPTH, left);
    end_group();
  };
#pragma unroll 1
  for (int slice = 0; slice < STAGES - 1; ++slice) fetch(slice, slice);

  unsigned stage = 0, last_stage = STAGES - 1;
#pragma unroll 1
  for (unsigned slice = 0; slice < (a.columns + DEPTH - 1) / DEPTH; ++slice) {
    if (STAGES == 1) fetch(slice, stage);
    wait_for_all_but<STAGES == 1 ? 0 : STAGES - 2>();
    tile.after_copies();
    __syncthreads();  // Every thread's part of this slice has arrived, and the last slice's stage is free.
    tile.add_product(stages[stage].a, stages[stage].b, [&] {
      if (STAGES > 1) fetch(slice + STAGES - 1, last_stage);
    });
    if (STAGES == 1) __syncthreads();  // The next copy goes where this slice is.
    last_stage = stage;
    stage = stage + 1 == STAGES ? 0 : stage + 1;
  }
  wait_for_all_but<0>();
  __syncthreads();  // All stages are free for the next tile.
}

// c = a @ b, where a is m by k and b is k by n. Sums are in float. Blocks have 256 threads, and take one tile of
// ROWS x 128 at a time. Any grid gives the right result; one block for each tile is fastest.
template <class T = float, int STAGES = 3, int ROWS = 128>
__global__ void __launch_bounds__(THREADS, 2)
    matmul(const T* __restrict__ a, const T* __restrict__ b, T* __restrict__ c, unsigned m, unsigned n, unsigned k) {
  __shared__ Stage<T, ROWS, STAGES> stages[STAGES];
  const Matrix<const T> left_factor{a, m, k}, right_factor{b, k, n};
  const unsigned across = (n + COLUMNS - 1) / COLUMNS, down = (m + ROWS - 1) / ROWS;

  for (unsigned index = blockIdx.x; index < across * down; index += gridDim.x) {
    // Tiles go down a band of eight before they go across, so that those which run together share more of a and b.
    const unsigned band = index / (8 * across) * 8, within = index % (8 * across), height = min(8u, down - band);
    const unsigned top = (band + within % height) * ROWS, left = within / height * COLUMNS;

    Tile<T, ROWS> tile;
    if (left_factor.is_in_packs() && right_factor.is_in_packs()) {
      accumulate<true>(tile, stages, left_factor, right_factor, top, left);
    } else {
      accumulate<false>(tile, stages, left_factor, right_factor, top, left);
    }
    tile.write({c, m, n}, top, left);
  }
}
