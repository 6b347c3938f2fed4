// The tensor cores' instructions, as functions. Their operands are float16 or bfloat16, and their sums are float.
#pragma once
#include <cuda_fp16.h>

#include <cstdint>

template <class T>
constexpr bool IS_HALF = false;
template <>
constexpr bool IS_HALF<__half> = true;

using Fragment = unsigned[4];  // A lane's part of a warp's 16 x 16 values.

#define FOUR(constraint, values, i) \
  constraint(values[i]), constraint(values[i + 1]), constraint(values[i + 2]), constraint(values[i + 3])
#define SIXTEEN(constraint, values, i)                                                           \
  FOUR(constraint, values, i), FOUR(constraint, values, i + 4), FOUR(constraint, values, i + 8), \
      FOUR(constraint, values, i + 12)

template <bool TRANSPOSE>
__device__ void load_fragment(Fragment& to, const void* from) {
  const unsigned address = __cvta_generic_to_shared(from);
#define LDMATRIX(order)                                                                    \
  asm volatile("ldmatrix.sync.aligned.m8n8.x4" order ".shared.b16 {%0, %1, %2, %3}, [%4];" \
               : FOUR("=r", to, 0) : "r"(address) : "memory")
  if (TRANSPOSE) LDMATRIX(".trans");
  else LDMATRIX("");
}

// A warp adds a @ b to 16 x 8 sums, where b is half of a transposed fragment.
template <class T>
__device__ void mma(float* sums, const Fragment& a, const unsigned* b) {
#define MMA(types)                                                         \
  asm("mma.sync.aligned.m16n8k16.row.col.f32." types ".f32 "               \
      "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"    \
      : FOUR("+f", sums, 0) : FOUR("r", a, 0), "r"(b[0]), "r"(b[1]))
  if (IS_HALF<T>) MMA("f16.f16");
  else MMA("bf16.bf16");
}

#ifdef __CUDA_ARCH_FEAT_SM90_ALL
// Each of four warps starts to add its a @ b to 16 x 64 sums, where b is 16 rows of a swizzled panel.
template <class T>
__device__ void wgmma(float* sums, const Fragment& a, const T* b) {
  // A descriptor has the address, the bytes from eight rows to the next eight, and the kind of swizzle.
  const uint64_t descriptor = (__cvta_generic_to_shared(b) & 0x3ffff) / 16 | 1024ull / 16 << 32 | 1ull << 62;
#define WGMMA(types)                                                                                   \
  asm volatile("wgmma.mma_async.sync.aligned.m64n64k16.f32." types " "                                 \
               "{%0, %1, %2, %3, %4, %5, %6, %7, %8, %9, %10, %11, %12, %13, %14, %15, %16, %17, %18," \
               " %19, %20, %21, %22, %23, %24, %25, %26, %27, %28, %29, %30, %31}, "                   \
               "{%32, %33, %34, %35}, %36, 1, 1, 1, 1;"                                                \
               : SIXTEEN("+f", sums, 0), SIXTEEN("+f", sums, 16) : FOUR("r", a, 0), "l"(descriptor) : "memory")
  if (IS_HALF<T>) WGMMA("f16.f16");
  else WGMMA("bf16.bf16");
}

__device__ inline void show_copies_to_wgmma() { asm volatile("fence.proxy.async.shared::cta;" ::: "memory"); }
__device__ inline void begin_wgmmas() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }
__device__ inline void end_wgmmas() { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }

template <int COUNT>
__device__ void wait_for_wgmmas(float (&sums)[COUNT][32]) {
  asm volatile("wgmma.wait_group.sync.aligned 0;" ::: "memory");
#pragma unroll
  for (auto& some : sums) asm volatile("" : SIXTEEN("+f", some, 0), SIXTEEN("+f", some, 16));  // No use moves above it.
}
#endif
