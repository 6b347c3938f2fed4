"""What the benchmarks share: interleaved timing, scratch projects and the table that they print."""

import importlib
import os
import random
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import nullcontext
from operator import truediv
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
AXPY = (ROOT / "example_project/kernels/axpy.cu").read_text()
CUB = """\
#include <cub/block/block_reduce.cuh>
extern "C" __global__ void axpy(float a, const float* x, const float* y, float* out, int n) {
  using Reduce = cub::BlockReduce<float, 256>;
  __shared__ Reduce::TempStorage storage;
  int i = blockIdx.x * 256 + threadIdx.x;
  float total = Reduce(storage).Sum(i < n ? a * x[i] + y[i] : 0.f);
  if (threadIdx.x == 0) out[blockIdx.x] = total;
}
"""
_scratch = tempfile.TemporaryDirectory(prefix="lux-benchmark-")
SCRATCH = Path(_scratch.name)


def interleaved(contenders, rounds):
    """Each contender returns a measurement. The result is medians.

    Each round has another order, since what ran just before can change a time by a third.
    """
    names, chance = list(contenders), random.Random(0)
    samples = {name: [] for name in names}
    for _ in range(rounds):
        for name in chance.sample(names, len(names)):
            samples[name].append(contenders[name]())
    return {name: _median(values) for name, values in samples.items()}


def paired(label, ours, peers, at_most, rounds=41):
    """Time one contender beside the best of some, by name, and print the verdict. Return the ratio.

    That is the median of the rounds' own ratios. A shared host changes its speed from one second to the next.
    """
    contenders, chance = {label: ours, **peers}, random.Random(0)
    samples = {name: [] for name in contenders}
    for _ in range(rounds):
        for name in chance.sample(list(contenders), len(contenders)):
            samples[name].append(contenders[name]())
    ratios = {name: statistics.median(map(truediv, samples[label], samples[name])) for name in peers}
    best = max(ratios, key=ratios.get)
    times = f"{statistics.median(samples[label]):.1f} / {statistics.median(samples[best]):.1f} us"
    verdict(f"{label} / {best}, {times}", ratios[best], at_most)
    return ratios[best]


def _median(values):
    if isinstance(values[0], dict):
        return {key: statistics.median(value[key] for value in values) for key in values[0]}
    return statistics.median(values)


def timed(statement, names, count, settle, context=nullcontext):
    """A contender. The statement stands in the loop itself, so that no wrapper is timed with it."""
    exec(f"def loop():\n    for i in range({count}):\n        {statement}", names := dict(names))
    loop = names["loop"]

    def measure():
        settle()
        with context():
            start = time.perf_counter()
            loop()
            return (time.perf_counter() - start) / count * 1e6

    measure()
    return measure


def on_the_device(function, calls):
    """A contender: the device's microseconds for each of these calls on PyTorch's tensors, from a cold cache.

    They run as a CUDA graph, so that the device never waits for the host.
    """
    import torch

    function(*calls[0])
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda.synchronize()
        graph.capture_begin()
        results = [function(*call) for call in calls]  # They are kept, so that each has memory of its own.
        graph.capture_end()
    larger_than_the_cache = torch.ones(2**26, device="cuda")
    start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))

    def measure():
        larger_than_the_cache.sum()
        start.record()
        graph.replay()
        end.record()
        end.synchronize()
        return 1e3 * start.elapsed_time(end) / len(results)

    return measure


def project(name, files, config=""):
    root = SCRATCH / name
    head = f'[project]\nname = "{name}"\nversion = "1"\n[tool.lux]\n'
    for path, text in {"pyproject.toml": head + config, f"{name}/__init__.py": "", **files}.items():
        (root / path).parent.mkdir(parents=True, exist_ok=True)
        (root / path).write_text(text)
    return root


def python(*arguments, cwd=None, **environment):
    """A fresh process's output. Bytecode is cached, for every package alike."""
    settings = {**os.environ, "PYTHONDONTWRITEBYTECODE": "", **{key: str(value) for key, value in environment.items()}}
    done = subprocess.run([sys.executable, *map(str, arguments)], cwd=cwd, env=settings, capture_output=True, text=True)
    if done.returncode:
        sys.exit(done.stdout + done.stderr)
    return done.stdout


def importing(module, **where):
    """A contender: the milliseconds that a fresh process takes to import a module."""
    code = f"import time; start = time.perf_counter(); import {module}; print(time.perf_counter() - start)"
    return lambda: 1e3 * float(python("-c", code, **where))


def built(name, files, family, config=""):
    """A family's module, from a project that is built here and now."""
    root = project(name, files, config)
    python("-m", "hatch_lux", "build", root)
    sys.path.insert(0, str(root))
    return importlib.import_module(f"{name}._kernels.{family}")


def report(times):
    for name, microseconds in times.items():
        print(f"  {name:38} {microseconds:7.2f} us")


def verdict(label, ratio, at_most=None, at_least=None):
    met = ratio <= at_most if at_most else ratio >= at_least
    target = f"at most {at_most}" if at_most else f"at least {at_least}"
    print(f"{label}: {ratio:.3f}x (target {target}x: {'met' if met else 'MISSED'})", flush=True)
