#include <cuda/pipeline>

#include "common.cuh"

constexpr int TILE = 128;  // A block makes TILE x TILE of the result, and each of its 256 threads 8 x 8.

// Starts to copy one pack of a matrix to shared memory. From sm_80 on this is a cp.async, which leaves the
// thread free to compute. At an edge, or on rows that are not aligned, it is a plain copy padded with zeros.
template <class T>
__device__ void fetch(T* to, const T* matrix, unsigned row, unsigned column, unsigned rows, unsigned columns,
                      cuda::pipeline<cuda::thread_scope_thread>& pipeline) {
  const T* from = matrix + size_t(row) * columns + column;
  if (row < rows && column + Pack<T>::size <= columns && starts_a_pack(from)) {
    cuda::memcpy_async(to, from, cuda::aligned_size_t<16>(16), pipeline);
  } else {
#pragma unroll 1
    for (int j = 0; j < Pack<T>::size; ++j) to[j] = row < rows && column + j < columns ? from[j] : T(0.f);
  }
}

// c = a @ b, where a is m by k and b is k by n. Sums are in float. Blocks have 256 threads, and take one tile
// of 128 x 128 at a time. While one slice of k is multiplied, the next STAGES - 1 are on their way.
template <class T = float, int STAGES = 3>
__global__ void __launch_bounds__(256, 2)
    matmul(const T* __restrict__ a, const T* __restrict__ b, T* __restrict__ c, unsigned m, unsigned n, unsigned k) {
  constexpr int WIDTH = Pack<T>::size, DEPTH = 2 * WIDTH;  // So that a slice is one pack of each for a thread.
  using Four = Pack<T, 4>;
  __shared__ __align__(16) T a_slices[STAGES][TILE][DEPTH];
  __shared__ __align__(16) T b_slices[STAGES][DEPTH][TILE];

  // A thread's rows lie 16 apart and its columns in two runs of four, so that a warp meets no bank conflict.
  const unsigned thread = threadIdx.x, y = thread / 16, x = thread % 16 * 4;
  const unsigned across = (n + TILE - 1) / TILE, down = (m + TILE - 1) / TILE, slices = (k + DEPTH - 1) / DEPTH;

  for (unsigned tile = blockIdx.x; tile < across * down; tile += gridDim.x) {
    const unsigned top = tile / across * TILE, left = tile % across * TILE;
    auto pipeline = cuda::make_pipeline();
    const auto produce = [&](unsigned slice) {
      pipeline.producer_acquire();
      if (slice < slices) {
        const unsigned a_row = thread / 2, a_column = thread % 2 * WIDTH;
        const unsigned b_row = thread * WIDTH / TILE, b_column = thread * WIDTH % TILE;
        fetch(&a_slices[slice % STAGES][a_row][a_column], a, top + a_row, slice * DEPTH + a_column, m, k, pipeline);
        fetch(&b_slices[slice % STAGES][b_row][b_column], b, slice * DEPTH + b_row, left + b_column, k, n, pipeline);
      }
      pipeline.producer_commit();  // Even if empty, so that the same number of stages is always in flight.
    };

    float sums[8][8] = {};
    for (int slice = 0; slice < STAGES - 1; ++slice) produce(slice);
    for (unsigned slice = 0; slice < slices; ++slice) {
      if (STAGES == 1) produce(slice);
      cuda::pipeline_consumer_wait_prior<STAGES == 1 ? 0 : STAGES - 2>(pipeline);
      __syncthreads();  // Every thread's part of this slice has arrived, and the last slice's stage is free.
      if (STAGES > 1) produce(slice + STAGES - 1);

      const unsigned stage = slice % STAGES;
#pragma unroll
      for (int step = 0; step < DEPTH; step += 4) {
        Four rows[8];
#pragma unroll
        for (int i = 0; i < 8; ++i) rows[i] = load<Four>(&a_slices[stage][y + 16 * i][step]);
#pragma unroll
        for (int d = 0; d < 4; ++d) {
          const T* b_row = b_slices[stage][step + d];
          const Four columns[2] = {load<Four>(b_row + x), load<Four>(b_row + x + 64)};
#pragma unroll
          for (int i = 0; i < 64; ++i)
            sums[i / 8][i % 8] += float(rows[i / 8].at[d]) * float(columns[i % 8 / 4].at[i % 4]);
        }
      }
      if (STAGES == 1 || slice + 1 == slices) __syncthreads();  // The next copy goes where this slice is.
      pipeline.consumer_release();
    }

#pragma unroll
    for (int i = 0; i < 64; ++i) {
      const unsigned row = top + y + i / 8 * 16, column = left + x + i % 8 / 4 * 64 + i % 4;
      if (row < m && column < n) c[size_t(row) * n + column] = T(sums[i / 8][i % 8]);
    }
  }
}
