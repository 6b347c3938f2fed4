#include <cfloat>

#include "common.cuh"

// A team goes through its row in stretches, of which each thread holds KEPT values in registers. The first pass finds
// both the maximum and the sum, by rescaling the sum whenever the maximum grows. The second pass goes backwards,
// from the stretch that is still in registers. So a row of one stretch is read only once.
// The stretches are of whole packs. What lies before and after those is an edge, of which a thread has one element.
template <class P, int KEPT, class T>
__device__ void one_row(const T* x, T* out, size_t columns, unsigned member, unsigned team) {
  const unsigned stretch = KEPT * team, head = min(-reinterpret_cast<uintptr_t>(x) % sizeof(P) / sizeof(T), columns);
  const size_t end = columns - (columns - head) % P::size, edge = member < head ? member : member - head + end;
  const T edge_value = edge < columns ? x[edge] : T(-INFINITY);
  float kept[KEPT / P::size][P::size];
  float top = -FLT_MAX, total = 0;  // The maximum starts finite, so that a masked input of -inf gives 0.

  // Calls visit(values, i, is_inside) for each of this thread's packs in a stretch.
  const auto for_each_kept = [&](size_t start, auto visit) {
    const unsigned length = min(end - start, size_t(stretch));
#pragma unroll
    for (int j = 0; j < KEPT / P::size; ++j) {
      const unsigned i = (member + j * team) * P::size;
      visit(kept[j], i, i < length);
    }
  };
  const auto read = [&](size_t start) {
    for_each_kept(start, [&](float* values, unsigned i, bool is_inside) {
      P pack;
      for (T& value : pack.at) value = T(-INFINITY);
      if (is_inside) pack = load<P>(x + start + i);
      for (int j = 0; j < P::size; ++j) values[j] = float(pack.at[j]);
    });
    const float before = top;
    for (const auto& values : kept)
      for (float value : values) top = fmaxf(top, value);
    total *= __expf(before - top);
    for (auto& values : kept)
      for (float& value : values) total += value = __expf(value - top);
  };

  size_t start = head;
#pragma unroll 1
  for (;; start += stretch) {
    read(start);
    if (start + stretch >= end) break;
  }
  const float row_top = team_max(fmaxf(top, float(edge_value)), team);
  const float share = __expf(top - row_top), edge_share = __expf(float(edge_value) - row_top);
  const float inverse = __fdividef(1, team_sum(total * share + edge_share, team)), scale = share * inverse;
  if (edge < columns) out[edge] = T(edge_share * inverse);
#pragma unroll 1
  for (;; read(start -= stretch)) {
    for_each_kept(start, [&](const float* values, unsigned i, bool is_inside) {
      P pack;
      for (int j = 0; j < P::size; ++j) pack.at[j] = T(values[j] * scale);
      if (is_inside) store(out + start + i, pack);
    });
    if (start == head) break;
  }
}

// The softmax of each row of x, which is rows by columns. Any grid gives the right result; one team for each row is
// fastest. The block must be a power of two, from 32 up: 128 suits short rows, and 1,024 very long ones.
template <class T = float, int KEPT = 16>
__global__ void __launch_bounds__(1024, 1) softmax(const T* x, T* out, size_t rows, size_t columns) {
  const int bits = team_bits(columns, KEPT);
  const unsigned team = 1 << bits, teams = blockDim.x >> bits, member = threadIdx.x & (team - 1);
  const bool can_take_edges = team >= 2 * Pack<T>::size || (columns % Pack<T>::size == 0 && starts_a_pack(x));
  const bool wide = can_take_edges && (reinterpret_cast<uintptr_t>(x) - reinterpret_cast<uintptr_t>(out)) % 16 == 0;

#pragma unroll 1
  for (size_t first = size_t(blockIdx.x) * teams; first < rows; first += size_t(gridDim.x) * teams) {
    // A team past the last row has nothing to do, but must keep step with the others.
    const size_t row = first + (threadIdx.x >> bits);
    const size_t start = row < rows ? row * columns : 0, length = row < rows ? columns : 0;
    if (wide) {
      one_row<Pack<T>, KEPT>(x + start, out + start, length, member, team);
    } else {
      one_row<Pack<T, 1>, KEPT>(x + start, out + start, length, member, team);
    }
  }
}
