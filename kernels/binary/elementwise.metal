// Not run: these Metal twins have been neither compiled nor launched on Apple hardware.
#pragma once
#include <metal_stdlib>

#ifndef LUX_DTYPE
#define LUX_DTYPE float
#endif

// Defines the kernel `name`: out[i] = a[i] op b[i]. Any number of threads gives the right result.
#define ELEMENTWISE(name, op)                                                                            \
  kernel void name(device const LUX_DTYPE* a [[buffer(0)]], device const LUX_DTYPE* b [[buffer(1)]],     \
                   device LUX_DTYPE* out [[buffer(2)]], constant uint& n [[buffer(3)]],                  \
                   uint first [[thread_position_in_grid]], uint stride [[threads_per_grid]]) {           \
    for (uint i = first; i < n; i += stride) out[i] = LUX_DTYPE(float(a[i]) op float(b[i]));             \
  }
