"""This checkout beside an earlier one: launches, the first result and the import. Needs an NVIDIA GPU.

    git worktree add ../earlier 1b51e1f
    python regression.py ../../earlier [launches] [first_results] [imports]

Each checkout builds the same project with its own runtime bundled, so both can run in one process.
"""

import importlib
import json
import os
import random
import sys
from pathlib import Path

import numpy as np

from first_result import CHILD, CONTENDERS
from harness import AXPY, CUB, ROOT, SCRATCH, importing, interleaved, project, python, timed, verdict

AT_MOST = 1.05
N = 1024
FILES = {
    "kernels/small.cu": AXPY,
    "kernels/with_cub.cu": CUB,
    "kernels/twin.wgsl": (ROOT / "example_project/kernels/axpy.wgsl").read_text(),
}
# Here nothing of the runtime is imported before the clock starts, and nothing after the import is left out.
FROM_TENSORS = {
    "imports": "import torch\nx, y, out = torch.ones(3, 256, device='cuda')\nout.cpu()",
    "context": "",
    "launch": "from shipped._kernels.{family} import axpy\naxpy(2.0, x, y, out, 256, threads=256)\nout.cpu()",
    "result": "out.cpu()[0]",
}

# One garbage collection takes a fifth of a first launch. Whether it falls inside depends on the collector's count just
# before, which is the same in each run of one program. So each round sets that count anew, alike for both checkouts.
SHIFT_COLLECTIONS = """
import gc
gc.collect(0)
padding = [[] for _ in range(int(float(sys.argv[2]) * gc.get_threshold()[0]))]"""


class Checkout:
    def __init__(self, name, tree):
        self.package = f"shipped_{name}"
        self.root = project(self.package, FILES)
        paths = [tree, tree / "runtime", *filter(None, [os.environ.get("PYTHONPATH")])]
        self.environment = {
            "cwd": self.root,
            "PYTHONPATH": os.pathsep.join(map(str, paths)),
            "CUDA_CACHE_DISABLE": 1,
            "LUX_CACHE_DIR": SCRATCH / f"cache-{name}",
            "PYTHONPYCACHEPREFIX": SCRATCH / "bytecode",
        }
        self.python("-m", "hatch_lux", "build")
        sys.path.append(str(self.root))

    def python(self, *arguments):
        return python(*arguments, **self.environment)

    def axpy(self, family):
        """A callable that has seen no call."""
        return importlib.reload(importlib.import_module(f"{self.package}._kernels.{family}")).axpy


def compare(label, contenders, rounds, unit):
    times = interleaved(contenders, rounds)
    verdict(f"{label}: {times['now']:.2f} / {times['then']:.2f} {unit}", times["now"] / times["then"], AT_MOST)


def launches(checkouts):
    import cupy
    import torch
    import wgpu

    tensors, arrays = tuple(torch.randn(3, N, device="cuda")), tuple(cupy.random.randn(3, N, dtype="f"))
    device = wgpu.utils.get_default_device()
    buffers = [device.create_buffer_with_data(data=np.ones(N, "f"), usage="STORAGE|COPY_SRC") for _ in range(3)]
    call = "axpy(2.0, x, y, out, n, threads=n)"
    cases = {
        "PyTorch tensors": ("small", tensors, call),
        "CuPy arrays": ("small", arrays, call),
        "bound": ("small", tensors, "step()"),
        "bound to one stream": ("small", tensors, "pinned()"),
        "WebGPU, new scalars": ("twin", buffers, "axpy(i + 0.5, n, x, y, out, threads=n)"),
        "WebGPU, same scalars": ("twin", buffers, "axpy(2.0, n, x, y, out, threads=n)"),
    }
    for label, (family, (x, y, out), statement) in cases.items():
        contenders = {}
        for name, checkout in checkouts.items():
            names = {"axpy": checkout.axpy(family), "x": x, "y": y, "out": out, "n": N}
            if family == "twin":
                contenders[name] = timed(statement, names, 100, lambda: device.queue.read_buffer(buffers[2]))
                continue
            names["step"] = names["axpy"].bind(2.0, x, y, out, N, threads=N)
            names["pinned"] = names["axpy"].bind(2.0, x, y, out, N, threads=N, stream=torch.cuda.current_stream())
            contenders[name] = timed(statement, names, 500, torch.cuda.synchronize)
        compare(label, contenders, 201, "us")


def fresh_process(checkout, code, source):
    code, shifts = code.replace("shipped.", f"{checkout.package}."), random.Random(0)

    def measure():
        return json.loads(checkout.python("-c", code, source, shifts.random()))

    measure()  # Fills the caches.
    return measure


def first_results(checkouts):
    cases = [
        ("embedded", CONTENDERS["lux, embedded"], "small", AXPY, 101),
        ("embedded", CONTENDERS["lux, embedded"], "with_cub", CUB, 101),
        ("disk cache", CONTENDERS["lux, disk cache"], "with_cub", CUB, 101),
        ("import and launch on tensors", FROM_TENSORS, "small", AXPY, 5),
    ]
    for label, steps, family, source, rounds in cases:
        shifted = {**steps, "context": steps["context"] + SHIFT_COLLECTIONS}
        code = CHILD.format(**shifted).replace("{family}", family)
        contenders = {name: fresh_process(checkout, code, source) for name, checkout in checkouts.items()}
        times = interleaved(contenders, rounds)
        for span in ("first launch", "whole"):
            now, then = times["now"][span], times["then"][span]
            verdict(f"{label}, {family}, {span}: {now:.2f} / {then:.2f} ms", now / then, AT_MOST)


def imports(checkouts):
    contenders = {
        name: importing(f"{checkout.package}._kernels.with_cub", **checkout.environment)
        for name, checkout in checkouts.items()
    }
    compare("importing a family", contenders, 51, "ms")


if __name__ == "__main__":
    parts = {part.__name__: part for part in (launches, first_results, imports)}
    both = {"then": Checkout("then", Path(sys.argv[1]).resolve()), "now": Checkout("now", ROOT)}
    for wanted in sys.argv[2:] or parts:
        parts[wanted](both)
