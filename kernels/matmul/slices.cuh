// Matrices in global memory, and their slices in shared memory.
#pragma once
#include "../common.cuh"

constexpr int THREADS = 256;  // Of a block.

template <class T>
struct Matrix {
  T* data;
  unsigned rows, columns;

  __device__ T* at(unsigned row, unsigned column) const { return data + size_t(row) * columns + column; }
  __device__ bool has(unsigned row, unsigned column) const { return row < rows && column < columns; }

  template <class P = Pack<T>>
  __device__ bool is_in_packs() const {
    return columns % P::size == 0 && reinterpret_cast<uintptr_t>(data) % sizeof(P) == 0;
  }

  // Writes N neighbours, or those of them that lie inside. `column` is a multiple of N.
  template <int N>
  __device__ void write(unsigned row, unsigned column, const float* values) const {
    Pack<T, N> pack;
    for (int j = 0; j < N; ++j) pack.at[j] = T(values[j]);
    if (is_in_packs<Pack<T, N>>()) {
      if (has(row, column)) store(at(row, column), pack);
    } else {
      for (int j = 0; j < N; ++j)
        if (has(row, column + j)) *at(row, column + j) = pack.at[j];
    }
  }
};

// Asynchronous copies leave a thread free to compute. They are waited for in groups, the oldest first.
// Before sm_80 there are none, and a copy is done at once.
#if __CUDA_ARCH__ >= 800
__device__ inline void start_copy(void* to, const void* from, bool is_inside) {
  const unsigned address = __cvta_generic_to_shared(to), bytes = is_inside ? 16 : 0;  // The rest is zeros.
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(address), "l"(from), "r"(bytes) : "memory");
}

__device__ inline void end_group() { asm volatile("cp.async.commit_group;" ::: "memory"); }

template <int LEFT>
__device__ void wait_for_all_but() {
  asm volatile("cp.async.wait_group %0;" ::"n"(LEFT) : "memory");
}
#else
__device__ inline void start_copy(void* to, const void* from, bool is_inside) {
  store(to, is_inside ? load<Pack<char>>(from) : Pack<char>{});
}

__device__ inline void end_group() {}

template <int LEFT>
__device__ void wait_for_all_but() {}
#endif

// Tensor cores read the same pack of eight rows at once. So that those meet no bank conflict, a slice of 16-bit values
// is swizzled: it is cut into panels of up to 64 columns, and each row of a panel has its packs in another order.
template <class T, int ROWS, int COLUMNS>
struct alignas(1024) Slice {
  static constexpr bool IS_SWIZZLED = sizeof(T) == 2;
  static constexpr unsigned WIDTH = Pack<T>::size, PANEL = IS_SWIZZLED && COLUMNS > 64 ? 64 : COLUMNS;
  T values[COLUMNS / PANEL][ROWS][PANEL];

  __device__ T* at(unsigned row, unsigned column) {
    const unsigned swizzle = IS_SWIZZLED ? row % 8 * PANEL / 64 * WIDTH : 0;
    return &values[column / PANEL][row][(column % PANEL) ^ swizzle];
  }

  // The block starts to copy a part of a matrix, with zeros past its edges. Only packs can move asynchronously.
  template <bool IN_PACKS>
  __device__ void fetch(Matrix<const T> matrix, unsigned top, unsigned left) {
    constexpr unsigned ACROSS = COLUMNS / WIDTH, STEP = THREADS / ACROSS;
    const unsigned first = threadIdx.x / ACROSS, column = threadIdx.x % ACROSS * WIDTH;
    if (STEP > ROWS && first >= ROWS) return;
#pragma unroll
    for (unsigned done = 0; done < ROWS; done += STEP) {
      const unsigned row = first + done;
      const T* from = matrix.at(top + row, left + column);
      if (IN_PACKS) {
        start_copy(at(row, column), from, matrix.has(top + row, left + column));
      } else {
        Pack<T> pack;
        for (int j = 0; j < WIDTH; ++j) pack.at[j] = matrix.has(top + row, left + column + j) ? from[j] : T(0.f);
        store(at(row, column), pack);
      }
    }
  }
};
