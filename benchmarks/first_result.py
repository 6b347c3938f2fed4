"""What a user waits for in a fresh process, imports included: beside PyTorch, beside CuPy, and with neither.

`python first_result.py [ROUNDS] [PART ...]` needs an NVIDIA GPU. The parts are torch, cupy and numpy, and on request
cub: a kernel that takes the peers seconds to compile. Bytecode is cached, as it is after `pip install`.
"""

import compileall
import importlib
import os
import statistics
import subprocess
import sys
import tempfile
from importlib.util import find_spec

import lux_runtime
from harness import AXPY, CUB, SCRATCH, built, importing, interleaved, verdict
from lux_runtime.backends import devices

FUNCTION = """
from ._kernels import lux
from ._kernels.small import axpy

@lux.function
def function(x, y, a):
    if x.shape != y.shape:
        raise ValueError("the shapes differ")
    out = lux.empty(x.shape, x.dtype)
    axpy(a, lux.contiguous(x), lux.contiguous(y), out, x.size, threads=x.size)
    return out
"""
FILES = {"kernels/small.cu": AXPY, "kernels/with_cub.cu": CUB, "shipped/functions.py": FUNCTION}
TABLES = """
cuda.launcher = "native"

[tool.lux.kernels."small.axpy".op]
inputs = { x = "*n", y = "*n" }
outputs.out = "*n"
threads = "n"
"""
SOURCES = {"small": AXPY, "with_cub": CUB}

# A process gets ready, and waits for its turn. Then it is timed until `result` is on the host, and in each later call.
CHILD = """
import random, sys, time
family, source = {family!r}, {source!r}
{ready}
a, first, second = 2.0, *([random.random() for _ in range(256)] for _ in range(2))
{arrays}
print(flush=True)
input()
start = time.perf_counter()
{timed}
times = [time.perf_counter() - start]
for _ in range({later_calls}):
    start = time.perf_counter()
    call(x, y, a)
    times.append(time.perf_counter() - start)
print(*(1e3 * seconds for seconds in times), flush=True)
sys.stdin.read()
expected = [a * x + y for x, y in zip(first, second)]
expected = [sum(expected)] if family == "with_cub" else expected
assert all(abs(float(result[index]) / value - 1) < 1e-4 for index, value in enumerate(expected))
"""
TENSORS = "x, y = (torch.tensor(values, device='cuda') for values in (first, second))\nx.cpu()"
CUPY_ARRAYS = "x, y, out = (cupy.asarray(values, 'f') for values in (first, second, [0] * 256))\nout.get()"
HOST_ARRAYS = "host = [np.array(values, 'f') for values in (first, second, [0] * 256)]\nresult = host[2]"

LOAD_BY_HAND = """
import ctypes
with open(family + ".cubin", "rb") as file:
    _, module = driver.cuModuleLoadData(file.read())
_, kernel = driver.cuModuleGetFunction(module, b"axpy")
types = ctypes.c_float, ctypes.c_void_p, ctypes.c_void_p, ctypes.c_void_p, ctypes.c_int
"""
THREE_CALLS = "for _ in range(3):\n    out = call(x, y, a)\nresult = out.cpu()"
BY_HAND_ON_TENSORS = f"""
from cuda.bindings import driver
{LOAD_BY_HAND}
def call(x, y, a):
    out = torch.empty_like(x)
    values = a, x.data_ptr(), y.data_ptr(), out.data_ptr(), 256
    driver.cuLaunchKernel(kernel, 1, 1, 1, 256, 1, 1, 0, 0, (values, types), 0)
    return out
{THREE_CALLS}
"""
OPS = {
    "op": f"from shipped._kernels.small import axpy\ncall = axpy.op\n{THREE_CALLS}",
    "function": f"from shipped.functions import function as call\n{THREE_CALLS}",
}

IMPORT_KERNEL = "axpy = __import__('shipped._kernels.' + family, fromlist=['axpy']).axpy\n"
COMPILE_KERNEL = "import lux_runtime as lux\naxpy = lux.compile(lux.KernelSource.from_string(source, 'cuda'))\n"
LAUNCH = "axpy(a, x, y, out, 256, threads=256)\n"
RAW_KERNEL = """
cupy.RawKernel(source, "axpy")((1,), (256,), (cupy.float32(a), x, y, out, cupy.int32(256)))
result = out.get()
"""
ON_DEVICE_ARRAYS = f"x, y, out = (lux.to_device(array, 'cuda') for array in host)\n{LAUNCH}result = out.numpy()"
UPLOAD_BY_HAND = """
x, y, out = (int(driver.cuMemAlloc(1024)[1]) for _ in host)
driver.cuMemcpyHtoD(x, host[0], 1024)
driver.cuMemcpyHtoD(y, host[1], 1024)
"""
BY_HAND = f"""
from cuda.bindings import driver
driver.cuInit(0)
driver.cuCtxSetCurrent(driver.cuDevicePrimaryCtxRetain(0)[1])
{UPLOAD_BY_HAND}{LOAD_BY_HAND}
driver.cuLaunchKernel(kernel, 1, 1, 1, 256, 1, 1, 0, 0, ((a, x, y, out, 256), types), 0)
driver.cuMemcpyDtoH(result, out, 1024)
"""
CUDA_CORE = f"""
from cuda import core, pathfinder
from cuda.bindings import driver
device = core.Device()
device.set_current()
{UPLOAD_BY_HAND}
folders = [pathfinder.find_nvidia_header_directory(name) for name in ("cudart", "cccl")]
options = core.ProgramOptions(arch="sm_" + device.arch, include_path=folders)
kernel = core.Program(source, "c++", options).compile("cubin").get_kernel("axpy")
config = core.LaunchConfig(grid=1, block=256)
core.launch(device.default_stream, config, kernel, np.float32(a), x, y, out, np.int32(256))
driver.cuMemcpyDtoH(result, out, 1024)
"""


def start(code, name):
    settings = {
        "PYTHONDONTWRITEBYTECODE": "",
        "CUDA_CACHE_DISABLE": "1",  # The driver's cache would hand NVRTC's results from one process to the next.
        "CUPY_CACHE_DIR": tempfile.mkdtemp(dir=SCRATCH) if "cold" in name else str(SCRATCH / "cupy"),
        "LUX_CACHE_DIR": str(SCRATCH / "lux"),
        "LUX_LAUNCHER": "python" if name.startswith("python") else "native",
    }
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    return subprocess.Popen([sys.executable, "-c", code], cwd=SCRATCH / "shipped", env=os.environ | settings, **pipes)


def one_round(programs):
    """Each program's milliseconds: to its result, for its later calls, and for the slowest of those.

    All get ready at once, and are timed one after the other. None ends before the last is timed, since the driver goes
    on clearing up after a process has gone.
    """
    processes = {name: start(code, name) for name, code in programs.items()}
    for process in processes.values():
        process.stdout.readline()
    printed = {}
    for name, process in processes.items():
        print(file=process.stdin, flush=True)
        printed[name] = process.stdout.readline()
    for process in processes.values():
        process.stdin.close()
    times = {}
    for name, process in processes.items():
        if process.wait():
            sys.exit(f"{name} failed")
        first, *later = map(float, printed[name].split())
        times[name] = first, sum(later), max(later, default=0)
    return times


def compare(title, contenders, rounds, ready, arrays, family="small", later_calls=0):
    """Print and return medians. The order rotates from round to round, and an extra first one fills any caches."""
    fields = {"ready": ready, "arrays": arrays, "family": family, "source": SOURCES[family], "later_calls": later_calls}
    programs = [(name, CHILD.format(timed=timed, **fields)) for name, timed in contenders.items()]
    if any("cache" in name for name in contenders):
        one_round(dict(programs))
    turns = [turn % len(programs) for turn in range(rounds)]
    samples = [one_round(dict(programs[turn:] + programs[:turn])) for turn in turns]
    print(title)
    firsts = {}
    for name in contenders:
        firsts[name], later, slowest = map(statistics.median, zip(*(sample[name] for sample in samples), strict=True))
        note = f"; then {later:4.1f} ms for {later_calls} more calls, the slowest {slowest:4.1f}" if later_calls else ""
        print(f"  {name:38} {firsts[name]:7.1f} ms{note}")
    return firsts


def pytorch(rounds):
    ours = {f"{launcher}: {kind}": code for launcher in ("native", "python") for kind, code in OPS.items()}
    contenders = {"cuda-bindings by hand": BY_HAND_ON_TENSORS, **ours}
    title = "PyTorch is ready: the import and three calls"
    times = compare(title, contenders, rounds, "import torch", TENSORS, later_calls=97)  # One makes the fast path.
    for name in ours:
        verdict(f"{name} / cuda-bindings by hand", times[name] / times["cuda-bindings by hand"], 1.6)


def cupy(rounds, family="small"):
    contenders = {
        "lux, embedded": f"{IMPORT_KERNEL}{LAUNCH}result = out.get()",
        "lux, disk cache": f"{COMPILE_KERNEL}{LAUNCH}result = out.get()",
        "RawKernel, warm cache": RAW_KERNEL,
        "RawKernel, cold cache": RAW_KERNEL,
    }
    title = f"CuPy is ready: the import and one launch, {family}"
    times = compare(title, contenders, rounds, "import cupy", CUPY_ARRAYS, family)
    verdict("embedded / RawKernel, warm", times["lux, embedded"] / times["RawKernel, warm cache"], 1.0)


def numpy(rounds, family="small"):
    contenders = {
        "lux, embedded": f"from shipped._kernels import lux\n{IMPORT_KERNEL}{ON_DEVICE_ARRAYS}",
        "lux, disk cache": COMPILE_KERNEL + ON_DEVICE_ARRAYS,
        "cuda-bindings by hand": BY_HAND,
    }
    if find_spec("cupy"):
        with_cupy = f"import cupy\nx, y, out = map(cupy.asarray, host)\n{RAW_KERNEL}"
        contenders |= {"CuPy, warm cache": with_cupy, "CuPy, cold cache": with_cupy}
    if find_spec("cuda.core"):
        contenders["cuda.core"] = CUDA_CORE
    title = f"Only NumPy is ready: the import, a context, copies and one launch, {family}"
    times = compare(title, contenders, rounds, "import numpy as np", HOST_ARRAYS, family)
    verdict("embedded / cuda-bindings by hand", times["lux, embedded"] / times["cuda-bindings by hand"], 1.1)
    imports = {name: importing(name, cwd=SCRATCH / "shipped") for name in (f"shipped._kernels.{family}", "numpy")}
    family_import, numpy_import = interleaved(imports, rounds).values()
    verdict(f"importing a family, {family_import:.1f} ms / numpy", family_import / numpy_import, 0.15)


def cub(rounds):
    if find_spec("cupy"):
        cupy(rounds, "with_cub")
    numpy(rounds, "with_cub")


def build(device):
    """Build the package, and write the cubins that it would load on this device beside it."""
    built("shipped", FILES, "small", TABLES)
    compileall.compile_dir(SCRATCH / "shipped", quiet=1)
    registry = importlib.import_module("shipped._kernels").registry("cuda")
    for family in SOURCES:
        binaries = {binary.target: binary.data for binary in registry.find(family).binaries}
        (SCRATCH / "shipped" / f"{family}.cubin").write_bytes(binaries[device.rank(binaries)[0]])


PARTS = {"torch": pytorch, "cupy": cupy, "numpy": numpy, "cub": cub}
LIBRARIES = ("torch", "cupy", "numpy")


def main(rounds=3, parts=LIBRARIES):
    try:
        device = devices.open_device("cuda")
    except lux_runtime.BackendUnavailable as error:
        print(f"The first result is skipped: {error}")
        return
    build(device)
    for part in parts:
        if part in LIBRARIES and not find_spec(part):
            print(f"The first result beside {part} is skipped: that is not installed")
        else:
            PARTS[part](rounds)


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 3, sys.argv[2:] or LIBRARIES)
