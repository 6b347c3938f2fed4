"""Host and device memory over 10,000 cycles of load, launch and close. Needs Linux and an NVIDIA GPU."""

import gc
import os
import sys
from pathlib import Path

import numpy as np
from cuda.bindings import driver

import lux_runtime as lux
from harness import AXPY, built

CYCLES = 10_000
# With a megabyte of device memory in the module, a module that stays loaded cannot hide.
SOURCE = AXPY.replace("a * x[i]", "a * x[i] + ballast[i]").replace(
    'extern "C"', '__device__ float ballast[1 << 18] = {1};\nextern "C"'
)


def memory():
    gc.collect()
    driver.cuCtxSynchronize()
    _, free, total = driver.cuMemGetInfo()
    resident = int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")
    return {"host KiB": resident >> 10, "device KiB": (total - free) >> 10, "Python's blocks": sys.getallocatedblocks()}


def main():
    axpy = built("leaks", {"kernels/axpy.cu": SOURCE}, "axpy").axpy
    x = lux.to_device(np.zeros(256, "f"), "cuda")
    driver.cuCtxSetCurrent(driver.cuDevicePrimaryCtxRetain(0)[1])
    source = lux.KernelSource.from_string(SOURCE, "cuda")
    for name, load in (("embedded", lambda: axpy.load("cuda")), ("lux.compile", lambda: lux.compile(source))):
        load().close()  # The first time may load a compiler.
        for batch in range(1, 4):  # Allocators settle, and a leak does not.
            before = memory()
            for _ in range(CYCLES):
                with load() as kernel:
                    kernel(2.0, x, x, x, 256, threads=256)
            growth = ", ".join(f"{what} {amount - before[what]:+}" for what, amount in memory().items())
            print(f"{name}, to {batch * CYCLES:,} cycles: {growth}", flush=True)


if __name__ == "__main__":
    main()
