// The seed and the offset of a Philox generator: the numbers themselves, or their addresses once it is `captured_`.
// Kernels read its members, and a launch fills them by their names.
#pragma once

#include <lux_pytorch/macros.h>

namespace at {

struct PhiloxCudaState {
  union Payload {
    uint64_t val;
    int64_t* ptr;
  };

  PhiloxCudaState() = default;
  C10_HOST_DEVICE PhiloxCudaState(uint64_t seed, uint64_t offset) : seed_{seed}, offset_{offset} {}
  C10_HOST_DEVICE PhiloxCudaState(int64_t* seed, int64_t* offset, uint64_t more_offset)
      : offset_intragraph_(more_offset), captured_(true) {
    seed_.ptr = seed;
    offset_.ptr = offset;
  }

  Payload seed_{};
  Payload offset_{};
  uint64_t offset_intragraph_ = 0;
  bool captured_ = false;
};

}  // namespace at
