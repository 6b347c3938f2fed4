"""The example's Triton kernel, precompiled, beside Triton's JIT: host time, the first result, and device time."""

import importlib
import os
import sys
import tempfile
from functools import partial

import torch
import triton

from harness import ROOT, SCRATCH, built, interleaved, paired, python, timed, verdict

DEVICE = "cuda"
COUNT = 192  # Of calls in a row. Their launches fit in the queue, so the host never waits for the device.
KERNEL = (ROOT / "triton_example/kernels/rms_norm.py").read_text()
TABLE = """
cuda.launcher = "{launcher}"

[tool.lux.kernels.rms_norm]
dtypes = ["float16"]
params.BLOCK = [1024]
params.eps = [1e-6]
"""
FUNCTION = """
from ._kernels import lux
from ._kernels.rms_norm import rms_norm

@lux.function
def function(x, weight):
    x = lux.contiguous(x).reshape(-1, x.shape[-1])
    out = lux.empty(x.shape, x.dtype)
    rms_norm[(x.shape[0],)](x, weight, out, x.shape[1], x.stride(0), 1e-6, BLOCK=1024)
    return out
"""
WRAPPER = """
def function(x, weight):
    x = x.contiguous().view(-1, x.shape[-1])
    out = x.new_empty(x.shape)
    rms_norm[(x.shape[0],)](x, weight, out, x.shape[1], x.stride(0), 1e-6, BLOCK=1024)
    return out
"""
LAUNCH = "rms_norm[(rows,)](x, weight, out, columns, columns, 1e-6, BLOCK=1024)"
FIRST_RESULT = """
import time, torch
x = torch.ones(64, 1024, dtype=torch.float16).to({device!r})
weight = x[0].clone()
start = time.perf_counter()
from {module} import function
function(x, weight).cpu()
print(time.perf_counter() - start)
"""


def ours(launcher):
    name = f"shipped_{launcher}"
    files = {"kernels/rms_norm.py": KERNEL, f"{name}/functions.py": FUNCTION}
    built(name, files, "rms_norm", TABLE.format(launcher=launcher))
    return importlib.import_module(f"{name}.functions")


def arguments(module, rows, columns):
    x = torch.randn(rows, columns, dtype=torch.float16, device=DEVICE)
    return vars(module) | {"x": x, "weight": x[0].clone(), "out": torch.empty_like(x), "rows": rows, "columns": columns}


def host_time(jit, shipped):
    def contender(statement, module):
        return timed(statement, arguments(module, 8, 1024), COUNT, torch.cuda.synchronize)

    for launcher, at_most in (("native", 0.33), ("python", 0.5)):
        paired(f"a launch, {launcher}", contender(LAUNCH, shipped[launcher]), {"JIT": contender(LAUNCH, jit)}, at_most)
    call = "function(x, weight)"
    paired("a function, native", contender(call, shipped["native"]), {"a wrapper": contender(call, jit)}, 0.3)


def first_result():
    def contender(module, cache):
        code = FIRST_RESULT.format(module=module, device=DEVICE)
        return lambda: float(python("-c", code, PYTHONPATH=os.pathsep.join(sys.path), TRITON_CACHE_DIR=cache()))

    contenders = {
        "ours": contender("shipped_native.functions", lambda: SCRATCH / "unused"),
        "warm": contender("with_the_jit", lambda: SCRATCH / "warm"),
        "cold": contender("with_the_jit", partial(tempfile.mkdtemp, dir=SCRATCH)),
    }
    interleaved(contenders, 1)  # It fills the warm cache, and Python's of bytecode.
    times = interleaved(contenders, 3)
    for cache, at_most in (("warm", 0.05), ("cold", 0.025)):
        label = f"first result / a {cache} cache, {1e3 * times['ours']:.0f} / {1e3 * times[cache]:.0f} ms"
        verdict(label, times["ours"] / times[cache], at_most)


def device_time(jit, shipped):
    def contender(module, rows, columns):
        names, code = arguments(module, rows, columns), compile(LAUNCH, "<launch>", "eval")
        return lambda: 1e3 * triton.testing.do_bench(lambda: eval(code, names), warmup=2, rep=10, return_mode="median")

    for rows, columns, at_most in ((8192, 4096, 1.02), (8191, 4096, 1.02), (8192, 4095, 3)):
        peers = {"JIT": contender(jit, rows, columns)}
        paired(f"device time, {rows} x {columns}", contender(shipped, rows, columns), peers, at_most, rounds=7)


def main():
    shipped = {launcher: ours(launcher) for launcher in ("native", "python")}
    (SCRATCH / "with_the_jit.py").write_text(KERNEL + WRAPPER)
    sys.path.insert(0, str(SCRATCH))
    jit = importlib.import_module("with_the_jit")
    host_time(jit, shipped)
    first_result()
    device_time(jit, shipped["native"])


if __name__ == "__main__":
    main()
