#include "common.cuh"

// The gradient of a softmax's input, from its result `out` and the gradient of that: in each row,
// grad_x = out * (grad_out - sum(grad_out * out)). Any grid gives the right result; one thread for each 32 bytes is
// fastest. The block is as for softmax.
template <class T = float>
__global__ void __launch_bounds__(1024)
    softmax_backward(const T* out, const T* grad_out, T* grad_x, size_t rows, size_t columns) {
  const int bits = team_bits(columns / Pack<T>::size, 2);
  const unsigned team = 1 << bits, teams = blockDim.x >> bits, member = threadIdx.x & (team - 1);

  for (size_t first = size_t(blockIdx.x) * teams; first < rows; first += size_t(gridDim.x) * teams) {
    // A team past the last row has nothing to do, but must keep step with the others.
    const size_t row = first + (threadIdx.x >> bits);
    const size_t start = row < rows ? row * columns : 0, length = row < rows ? columns : 0;
    const T *values = out + start, *gradients = grad_out + start;
    const bool wide = starts_a_pack(values) && starts_a_pack(gradients) && starts_a_pack(grad_x + start);

    float total = 0;
    for_each_pack<T>(length, wide, member, team, [&](size_t i, auto pack) {
      const auto value = load<decltype(pack)>(values + i), gradient = load<decltype(pack)>(gradients + i);
      for (int j = 0; j < pack.size; ++j) total += float(value.at[j]) * float(gradient.at[j]);
    });
    total = team_sum(total, team);
    for_each_pack<T>(length, wide, member, team, [&](size_t i, auto pack) {
      const auto value = load<decltype(pack)>(values + i), gradient = load<decltype(pack)>(gradients + i);
      for (int j = 0; j < pack.size; ++j) pack.at[j] = T(float(value.at[j]) * (float(gradient.at[j]) - total));
      store(grad_x + start + i, pack);
    });
  }
}
