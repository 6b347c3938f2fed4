#include <cfloat>

#include "common.cuh"

constexpr int KEPT = 2;  // The packs that a thread holds in registers.

// A row that the team can hold is read once. Maxima start finite, so that a masked input of -inf gives 0.
template <class T>
__device__ void short_row(const T* x, T* out, unsigned packs, unsigned member, unsigned team) {
  Pack<T> kept[KEPT];
  for (int j = 0; j < KEPT; ++j) {
    for (T& value : kept[j].at) value = T(-INFINITY);
    if (member + j * team < packs) kept[j] = load<Pack<T>>(x + (member + j * team) * Pack<T>::size);
  }
  float top = -FLT_MAX, total = 0;
  for (const auto& pack : kept)
    for (T value : pack.at) top = fmaxf(top, float(value));
  top = team_max(top, team);
  for (const auto& pack : kept)
    for (T value : pack.at) total += __expf(float(value) - top);
  const float scale = 1 / team_sum(total, team);
  for (int j = 0; j < KEPT; ++j) {
    for (T& value : kept[j].at) value = T(__expf(float(value) - top) * scale);
    if (member + j * team < packs) store(out + (member + j * team) * Pack<T>::size, kept[j]);
  }
}

// Any other row is read twice, the second time from the cache. The first pass finds both the maximum and the
// sum, by rescaling the sum whenever the maximum grows.
template <class T>
__device__ void any_row(const T* x, T* out, size_t columns, unsigned member, unsigned team) {
  const bool wide = starts_a_pack(x) && starts_a_pack(out);
  float top = -FLT_MAX, total = 0;
  for_each_pack<T>(columns, wide, member, team, [&](size_t i, auto pack) {
    pack = load<decltype(pack)>(x + i);
    const float before = top;
    for (T value : pack.at) top = fmaxf(top, float(value));
    total *= __expf(before - top);
    for (T value : pack.at) total += __expf(float(value) - top);
  });
  const float row_top = team_max(top, team), scale = 1 / team_sum(total * __expf(top - row_top), team);
  for_each_pack<T>(columns, wide, member, team, [&](size_t i, auto pack) {
    pack = load<decltype(pack)>(x + i);
    for (T& value : pack.at) value = T(__expf(float(value) - row_top) * scale);
    store(out + i, pack);
  });
}

// The softmax of each row of x, which is rows by columns. Any grid gives the right result; one thread for each
// 32 bytes is fastest. The block must be a power of two, from 32 up: 128 suits short rows, and 512 long ones.
template <class T = float>
__global__ void __launch_bounds__(1024) softmax(const T* x, T* out, size_t rows, size_t columns) {
  const size_t packs = columns / Pack<T>::size;
  const int bits = team_bits(packs, KEPT);
  const unsigned team = 1 << bits, teams = blockDim.x >> bits, member = threadIdx.x & (team - 1);
  const bool is_short = columns % Pack<T>::size == 0 && packs <= KEPT * team && starts_a_pack(x) && starts_a_pack(out);

  for (size_t first = size_t(blockIdx.x) * teams; first < rows; first += size_t(gridDim.x) * teams) {
    // A team past the last row has nothing to do, but must keep step with the others.
    const size_t row = first + (threadIdx.x >> bits), start = row < rows ? row * columns : 0;
    if (is_short) {
      short_row(x + start, out + start, row < rows ? packs : 0, member, team);
    } else {
      any_row(x + start, out + start, row < rows ? columns : 0, member, team);
    }
  }
}
