"""A project for the fake driver, and what its kernels do, in NumPy."""

import re

import numpy as np
from numpy.lib.stride_tricks import as_strided

from support import AXPY_CU, EXTERNAL

FILES = {
    "kernels/k.cu": AXPY_CU
    + """
#include <cuda_bf16.h>
#include <cuda_fp16.h>
struct Point { char id; double weight; };
struct alignas(64) Map { char opaque[128]; };
namespace table { __constant__ float taps[3]; }
template <class T> __global__ void twice(const T* x, T* out, int n) {}
__global__ void values(bool flag, signed char tiny, unsigned long long big, half h, __nv_bfloat16 b, double d, float3 v, Point p) {}
__global__ void pointers(const float4* wide, Point* points, const void* raw, char* text, float2* pairs) {}
__global__ void images(cudaTextureObject_t from, cudaSurfaceObject_t to) {}
__global__ void descriptor(Map map) {}
__global__ void __launch_bounds__(64) bare() {}
"""
}
CONFIG = f"""{EXTERNAL}cuda.targets = ["compute_75"]
profiles.other.cuda.defines.OTHER = 1
[tool.lux.kernels."k.twice"]
dtypes = ["float32", "float16", "bfloat16", "uint16"]
"""
POINT = np.dtype([("id", "i1"), ("weight", "f8")], align=True)


def install(driver):
    def axpy(launch):
        a, x, y, out, n = launch.values("fQQQi")
        n = min(n, launch.grid[0] * launch.block[0])
        driver.memory(out, n, "f")[:] = np.float32(a) * driver.memory(x, n, "f") + driver.memory(y, n, "f")

    def images(launch):
        levels, (target,) = (driver.objects[handle] for handle in launch.values("QQ"))
        target[:] = levels[0] + levels[-1][0, 0]

    def gather(launch):
        target, span, first, count, rank, axes = launch.values([*"QQQQI", "1024s"])
        ptx = driver.modules[launch.module - 1][1]
        pair, bits = re.search(rb"ld\.global\.(v2\.)?u(\d+)", ptx).groups()
        width = 16 if pair else int(bits) // 8
        shape, strides = np.frombuffer(axes, "i8").reshape(-1, 2)[rank - 1 :: -1].T
        source = as_strided(driver.memory(span + first, 1, f"V{width}"), shape, strides)
        driver.memory(target, count, f"V{width}")[:] = source.reshape(-1)

    driver.kernels |= {"axpy": axpy, "images": images, "lux_gather": gather}
    return driver
