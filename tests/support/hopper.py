"""A project with TMA, programmatic dependent launch and PyTorch's Philox state, and what its kernels should give."""

import numpy as np

from support import EXTERNAL

TMA = r"""
#include <cuda.h>

// Copies this block's box through shared memory. The first block also shows how its box lay there.
__device__ void copy_box(const CUtensorMap* source, const CUtensorMap* target, int2 box, int itemsize, char* seen) {
  __shared__ __align__(1024) char tile[8192];
  __shared__ unsigned long long barrier;
  const unsigned at = __cvta_generic_to_shared(&barrier), shared = __cvta_generic_to_shared(tile);
  const int column = blockIdx.x * box.y, row = blockIdx.y * box.x, nbytes = box.x * box.y * itemsize;
#if __CUDA_ARCH__ >= 900
  asm volatile("mbarrier.init.shared.b64 [%0], 1; fence.proxy.async;" ::"r"(at) : "memory");
  asm volatile("mbarrier.arrive.expect_tx.shared.b64 _, [%0], %1;" ::"r"(at), "r"(nbytes) : "memory");
  asm volatile("cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1, {%2, %3}], [%4];"
               ::"r"(shared), "l"(source), "r"(column), "r"(row), "r"(at) : "memory");
  for (unsigned done = 0; !done;)
    asm volatile("{.reg .pred p; mbarrier.try_wait.parity.shared.b64 p, [%1], 0; selp.u32 %0, 1, 0, p;}"
                 : "=r"(done) : "r"(at) : "memory");
  asm volatile("cp.async.bulk.tensor.2d.global.shared::cta.bulk_group [%0, {%1, %2}], [%3];"
               ::"l"(target), "r"(column), "r"(row), "r"(shared) : "memory");
  asm volatile("cp.async.bulk.commit_group; cp.async.bulk.wait_group 0;" ::: "memory");
#else
  __trap();
#endif
  for (int i = 0; seen && !row && !column && i < nbytes; ++i) seen[i] = tile[i];
}

template <class T>
__global__ void copy(const __grid_constant__ CUtensorMap source, const __grid_constant__ CUtensorMap target, int2 box,
                     char* seen) {
  copy_box(&source, &target, box, sizeof(T), seen);
}

struct Copy { int2 box; CUtensorMap source, target; };
__global__ void copy_floats(const __grid_constant__ Copy job) { copy_box(&job.source, &job.target, job.box, 4, nullptr); }
"""
CHAIN = """
// It lingers until `consume` has started, or its patience ends, and tells which. Each takes one block.
__global__ void produce(const float* x, float* middle, volatile int* started, int* overlapped, int n, int patience) {
  cudaTriggerProgrammaticLaunchCompletion();
  if (threadIdx.x == 0) {
    for (int i = 0; i < patience && !*started; ++i) __nanosleep(1000);
    *overlapped = *started;
  }
  __syncthreads();
  if (threadIdx.x < n) middle[threadIdx.x] = 2 * x[threadIdx.x];
}

__global__ void consume(const float* middle, float* out, volatile int* started, int n) {
  *started = 1;
  __threadfence();
  cudaGridDependencySynchronize();
  if (threadIdx.x < n) out[threadIdx.x] = middle[threadIdx.x] + 1;
}
"""
DROPOUT = """
#include <ATen/cuda/CUDAGraphsUtils.cuh>

__device__ float dropped(float x, float p, uint64_t seed, uint64_t counter) {
  uint64_t bits = seed + counter * 0x9E3779B97F4A7C15;
  bits = (bits ^ bits >> 30) * 0xBF58476D1CE4E5B9;
  bits = (bits ^ bits >> 27) * 0x94D049BB133111EB;
  return (bits >> 40) < p * (1 << 24) ? 0 : x / (1 - p);
}

__global__ void drop(const float* x, float* out, at::PhiloxCudaState rng, int n, float p) {
  const auto [seed, offset] = at::cuda::philox::unpack(rng);
  const int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < n) out[i] = dropped(x[i], p, seed, offset + i);
}

struct Params { int n; float p; at::PhiloxCudaState rng; const float* x; float* out; };
__global__ void drop_fields(Params params) {
  const auto seeds = at::cuda::philox::unpack(params.rng);
  const int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < params.n) params.out[i] = dropped(params.x[i], params.p, std::get<0>(seeds), std::get<1>(seeds) + i);
}
"""
FUNCTIONS = """
from ._kernels import lux
from ._kernels.chain import consume, produce
from ._kernels.dropout import drop, drop_fields
from ._kernels.tma import copy, copy_floats


def grid_for(x, box):
    return lux.ceil_div(x.shape[1], box[1]), lux.ceil_div(x.shape[0], box[0])


@lux.function
def copied(x, swizzle=0):
    box = 8, (swizzle or 64) // x.itemsize
    middle, out = lux.empty(x.shape, x.dtype), lux.empty(x.shape, x.dtype)
    for pair in ((x, middle), (middle, out)):
        source, target = (lux.tensor_map(array, box, swizzle=swizzle) for array in pair)
        copy(source, target, box, None, grid=grid_for(x, box), block=1)
    return out


@lux.function(mutates=["out"])
def copy_rows(x, out, first):
    box, rows = (8, 16), x[first:]
    job = {"box": box, "source": lux.tensor_map(rows, box), "target": lux.tensor_map(out[first:], box)}
    copy_floats(job, grid=grid_for(rows, box), block=1)


@lux.function
def chain(x, patience, pdl):
    started, overlapped = lux.zeros(1, "int32"), lux.empty(1, "int32")
    middle, out = lux.empty_like(x), lux.empty_like(x)
    produce(x, middle, started, overlapped, x.size, patience, grid=1)
    consume(middle, out, started, x.size, grid=1, pdl=pdl)
    return out, overlapped


def dropout_backward(grad_out, rng, p):
    return {"x": dropout(grad_out, rng, p)}


@lux.function(backward=dropout_backward)
def dropout(x, rng, p=0.5):
    out = lux.empty(x.shape, x.dtype)
    state = rng.view("int64")
    if x.ndim == 1:
        drop(lux.contiguous(x), out, state, x.size, p, threads=x.size)
    else:
        drop_fields({"x": lux.contiguous(x), "out": out, "rng": state, "n": x.size, "p": p}, threads=x.size)
    return out
"""
FILES = {"kernels/tma.cu": TMA, "kernels/chain.cu": CHAIN, "kernels/dropout.cu": DROPOUT, "PKG/functions.py": FUNCTIONS}
CONFIG = f"""{EXTERNAL}cuda.targets = ["sm_90"]
kernels.tma.copy.dtypes = ["float32", "float16"]

[tool.lux.kernels."chain.consume".op]
inputs = {{ middle = "n", started = "1" }}
outputs.out = "n"
mutates = ["started"]
requires = ["n <= 256"]
grid = 1
pdl = "n > 4"

[tool.lux.kernels."dropout.drop".op]
inputs = {{ x = "n", rng = "int64: 2" }}
outputs.out = "n"
threads = "n"

[tool.lux.kernels."dropout.drop_fields".op]
inputs = {{ x = "n", rng = "int64: 2" }}
outputs.out = "n"
scalars.p = 0.5
threads = "n"
"""


def dropped(x, rng, p):
    seed, offset = np.asarray(rng).view(np.uint64)
    bits = seed + (offset + np.arange(x.size, dtype=np.uint64).reshape(x.shape)) * np.uint64(0x9E3779B97F4A7C15)
    bits = (bits ^ bits >> np.uint64(30)) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ bits >> np.uint64(27)) * np.uint64(0x94D049BB133111EB)
    return np.where(bits >> np.uint64(40) < p * (1 << 24), 0, x / np.float32(1 - p))
