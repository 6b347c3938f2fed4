"""A matmul in Triton that `lux tune` has tuned once, beside Triton's autotuning at each of some other shapes."""

import importlib
import sys
import time
from statistics import geometric_mean

import torch

from harness import ROOT, SCRATCH, interleaved, on_the_device, project, python, verdict

TUNED_SIDES = (256, 512, 1024, 1536, 2048, 3072, 4096)
SHAPES = [(n, n, n) for n in (384, 896, 1280, 1792, 2560, 5120)]
SHAPES += [(128, 4096, 4096), (2000, 768, 3072), (4096, 11_008, 1024), (8192, 512, 2048)]
OP = """
[tool.lux.kernels.matmul.op]
inputs = { a = "m k", b = "k n" }
outputs.c = "m n"
grid = "ceil_div(m, ROWS) * ceil_div(n, COLUMNS)"
tune_by = "m * n"
"""


def tuned(source, name, table, inputs):
    """Build a kernel, tune it, and build it again. Return its op."""
    first, second = inputs
    cases = ", ".join(f"{{ {first} = [{n}, {n}], {second} = [{n}, {n}] }}" for n in TUNED_SIDES)
    major, minor = torch.cuda.get_device_capability()
    config = f'cuda.targets = ["sm_{major}{minor}"]\n[tool.lux.kernels.matmul]\ndtypes = ["float16"]\n'
    root = project("tuned", {"kernels/matmul.py": source}, f"{config}timing.cases = [{cases}]\n{table}")
    start = time.perf_counter()
    for command in (["build"], ["tune", "tuned", "--backend", "cuda"], ["build"]):
        print(python("-m", "hatch_lux", *command, cwd=root), end="")
    print(f"Two builds and the tuning took {time.perf_counter() - start:.0f} s")
    sys.path.insert(0, str(root))
    return getattr(importlib.import_module("tuned._kernels.matmul"), name).op


def seconds_to_a_result(function, a, b):
    torch.cuda.synchronize()
    start = time.perf_counter()
    result = function(a, b)
    torch.cuda.synchronize()
    seconds = time.perf_counter() - start
    torch.testing.assert_close(result, a @ b, rtol=2e-3, atol=0.1)
    return seconds


def matrices(m, n, k):
    return [torch.randn(shape, dtype=torch.float16, device="cuda") for shape in ((m, k), (k, n))]


def compare(ours, theirs):
    for function in (ours, theirs):  # So Triton has compiled each config, and a new shape costs only its timing.
        seconds_to_a_result(function, *matrices(64, 64, 128))
    device_times, waits = [], []
    for shape in SHAPES:
        calls = [matrices(*shape) for _ in range(4)]
        ours_first, theirs_first = (seconds_to_a_result(function, *calls[0]) for function in (ours, theirs))
        times = interleaved({"ours": on_the_device(ours, calls), "theirs": on_the_device(theirs, calls)}, 9)
        device_times.append(times["ours"] / times["theirs"])
        waits.append(ours_first / theirs_first)
        first_results = f"first results {1e3 * ours_first:.1f} / {1e3 * theirs_first:.0f} ms"
        print(f"  {shape}: {times['ours']:.1f} / {times['theirs']:.1f} us, {first_results}")
    verdict("device time / Triton's autotuning", geometric_mean(device_times), 1.1)
    verdict("the first result at a new shape / Triton's autotuning", geometric_mean(waits), 0.02)


def main(source, name="product", table=OP, inputs=("a", "b")):
    """The source has the kernel, and a wrapper `matmul(a, b)`."""
    (SCRATCH / "autotuned.py").write_text(source)
    sys.path.insert(0, str(SCRATCH))
    compare(tuned(source, name, table, inputs), importlib.import_module("autotuned").matmul)


if __name__ == "__main__":
    main((ROOT / "benchmarks/peers/matmul.py").read_text())
