"""Both launchers beside compiled peers that make the same checks.

`python launchers.py [FOLDER]` keeps the compiled peers in that folder.
"""

import importlib
import sys
from pathlib import Path

import cupy
import numpy as np
import torch

import compiled_peers
from harness import AXPY, SCRATCH, built, interleaved, report, timed, verdict

N = 1024
COUNT = 500  # Below the depth of the launch queue, so that the host never waits for the device.
FILES = {f"kernels/{name}": (compiled_peers.SOURCES / name).read_text() for name in ("conv.cu", "conv.h")}
FILES["kernels/axpy.cu"] = AXPY
TABLES = f"""
cuda.targets = ["compute_80"]

[tool.lux.kernels.axpy.op]
inputs = {{ x = "*n", y = "*n" }}
outputs.out = "*n"
threads = "n"

{(compiled_peers.SOURCES / "conv.toml").read_text()}"""

OURS = {
    "launch": "axpy(2.0, x, y, out, n, threads=n)",
    "bind": "step()",
    "op": "out = op(x, y, 2.0)",
    "op, dispatcher": "out = operator(x, y, 2.0)",
    "torch_op": "torch_op(2.0, x, y, out, n)",
    "struct": "result = conv(signal, weight, bias)",
    "struct, strided": "result = conv(sliced, weight, bias)",
    "CuPy": "for_cupy(2.0, cx, cy, cout, n, threads=n)",
}
PEERS = {
    "pybind11: launch": "pybind_into(2.0, x, y, out, n)",
    "tvm-ffi: launch": "tvm_into(2.0, x, y, out, n)",
    "pybind11: op": "out = pybind_new(x, y, 2.0)",
    "tvm-ffi: op": "out = tvm_new(x, y, 2.0)",
    "TORCH_LIBRARY: op": "out = cpp_new(x, y, 2.0)",
    "TORCH_LIBRARY: launch": "cpp_into(2.0, x, y, out, n)",
    "pybind11: struct": "result = pybind_conv(signal, weight, bias)",
    "pybind11: struct, strided": "result = pybind_conv(sliced, weight, bias)",
    "RawKernel: CuPy": "raw(((n + 255) // 256,), (256,), (f32(2.0), cx, cy, cout, i32(n)))",
}
# Our contender, the peers of which the best counts, and the highest ratio that is wanted.
TARGETS = [
    ("native: launch", ["pybind11: launch", "tvm-ffi: launch"], 0.9),
    ("native: launch", ["C++"], 1.15),
    ("native: bind", ["C++"], 1.05),
    ("native: op", ["pybind11: op", "tvm-ffi: op"], 0.95),
    ("native: op, dispatcher", ["TORCH_LIBRARY: op"], 1.2),
    ("native: struct", ["pybind11: struct"], 1.0),
    ("native: struct, strided", ["pybind11: struct, strided"], 1.0),
    ("native: CuPy", ["RawKernel: CuPy"], 0.7),
    ("python: op", ["pybind11: op", "tvm-ffi: op"], 1.3),
    ("python: torch_op", ["TORCH_LIBRARY: launch"], 1.6),
]


def inputs():
    names = dict(zip(("x", "y", "out"), torch.randn(3, N, device="cuda"), strict=True))
    names |= zip(("cx", "cy", "cout"), cupy.random.randn(3, N, dtype="f"), strict=True)
    shapes = {"signal": (2, 4, 128), "weight": (4, 4), "bias": (4,)}
    names |= {name: torch.randn(shape, device="cuda") for name, shape in shapes.items()}
    names["sliced"] = torch.cat([names["signal"]] * 2, dim=1)[:, :4]
    return names | {"n": N}


def ours(launcher, given):
    package = f"with_{launcher}"
    axpy = built(package, FILES, "axpy", f'cuda.launcher = "{launcher}"\n{TABLES}').axpy
    assert f"launcher: {launcher}" in axpy.explain().lower(), axpy.explain()
    return {
        "axpy": axpy,
        "for_cupy": axpy.variant(),  # A callable of its own, as each peer has.
        "step": axpy.bind(2.0, given["x"], given["y"], given["out"], N, threads=N),
        "op": axpy.op,
        "operator": axpy.op.torch_op(),
        "torch_op": axpy.torch_op(f"benchmark::{package}", threads=lambda a, x, y, out, n: n),
        "conv": importlib.import_module(f"{package}._kernels.conv").conv.op,
    }


def check(name, statement, names):
    names = dict(names)
    names["out"].fill_(torch.nan)
    names["cout"].fill(np.nan)
    exec(statement, names)
    if "result" in names:
        weight = names["weight"][:, None]
        expected = torch.nn.functional.conv1d(names["signal"], weight, names["bias"], padding=3, groups=4)[..., :-3]
        assert torch.allclose(names["result"], expected, atol=1e-2), name
    elif "cout" in statement:
        assert cupy.allclose(names["cout"], 2 * names["cx"] + names["cy"], atol=1e-5), name
    else:
        assert torch.allclose(names["out"], 2 * names["x"] + names["y"], atol=1e-5), name


def main(folder):
    extension, cpp_ops, tvm, loop = compiled_peers.load(folder)
    given = inputs()
    peers = {"pybind_into": extension.axpy_into, "pybind_new": extension.axpy_new, "pybind_conv": extension.conv}
    peers |= {"tvm_into": tvm.axpy_into, "tvm_new": tvm.axpy_new}
    peers |= {"cpp_new": cpp_ops.axpy_new.default, "cpp_into": cpp_ops.axpy_into.default}
    peers |= {"raw": cupy.RawKernel(AXPY, "axpy"), "f32": np.float32, "i32": np.int32}
    cases = {name: (statement, given | peers) for name, statement in PEERS.items()}
    for launcher in ("native", "python"):
        names = given | ours(launcher, given)
        cases |= {f"{launcher}: {name}": (statement, names) for name, statement in OURS.items()}

    contenders = {name: timed(*case, COUNT, torch.cuda.synchronize) for name, case in cases.items()}
    addresses = [given[name].data_ptr() for name in ("x", "y", "out")]
    contenders["C++"] = lambda: torch.cuda.synchronize() or loop(*addresses, N, COUNT)
    times = interleaved(contenders, rounds=101)
    for name, case in cases.items():
        check(name, *case)
    print(torch.cuda.get_device_name(), "PyTorch", torch.__version__)
    report(times)
    for name, rivals, at_most in TARGETS:
        best = min(rivals, key=times.get)
        verdict(f"{name} / {best}", times[name] / times[best], at_most)


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve() if sys.argv[1:] else SCRATCH / "peers")
