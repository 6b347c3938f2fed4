"""Host time of a call on PyTorch's tensors, with both launchers, beside compiled peers that make the same checks.

The peers are kept in the folder LUX_BENCHMARK_PEERS, if that is set.
"""

import importlib
import os
from contextlib import nullcontext
from functools import partial
from pathlib import Path

import cupy
import numpy as np
import torch

import compiled_peers
from harness import AXPY, SCRATCH, built, paired, timed

N = 1024
COUNT = 192  # Of calls in a row. Their launches fit in the queue, so the host never waits for the device.
CHAIN = 16  # Of ops in one compiled graph.
LAUNCHERS = ("native", "python")
SOURCES = compiled_peers.SOURCES
FILES = {f"kernels/{name}": (SOURCES / name).read_text() for name in ("conv.cu", "conv.h", "scale.cu")}
FILES["kernels/axpy.cu"] = AXPY
TABLES = f"""
cuda.targets = ["compute_80"]

[tool.lux.kernels.axpy.op]
inputs = {{ x = "*n", y = "*n" }}
outputs.out = "*n"
threads = "n"

[tool.lux.kernels.scale]
dtypes = ["float32", "float16", "bfloat16"]
params.K = {list(range(1, 17))}

[tool.lux.kernels.scale.op]
inputs = {{ x = "*n", y = "*n" }}
outputs.out = "*n"
scalars.K = 1
threads = "n"
backward = "PACKAGE.functions:scale_gradient"

{(SOURCES / "conv.toml").read_text()}"""

BACKWARD = "gradients = torch.autograd.grad({}(xg, yg), (xg, yg), y)"
CALLS = {
    "launch": "axpy(2.0, x, y, out, n, threads=n)",
    "bind": "step()",
    "op": "out = op(x, y, 2.0)",
    "op, large": "large_out = for_large(large, other_large, 2.0)",
    "function": "out = one_launch(x, y, 2.0)",
    "three launches": "out = three_launches(x, y, 2.0)",
    "op, operator": "out = operator(x, y, 2.0)",
    "struct": "result = conv(signal, weight, bias)",
    "struct, strided": "result = conv(sliced, weight, bias)",
    "CuPy": "for_cupy(2.0, cx, cy, cout, n, threads=n)",
    "op, gradient": "product = for_training(xg, yg)",
    "op, backward": BACKWARD.format("for_training"),
    "function, gradient": "product = trained_function(xg, yg)",
    "function, backward": BACKWARD.format("trained_function"),
}
PEERS = {
    "pybind11: launch": "pybind.axpy_into(2.0, x, y, out, n)",
    "tvm-ffi: launch": "tvm_into(2.0, x, y, out, n)",
    "pybind11: op": "out = pybind.axpy_new(x, y, 2.0)",
    "tvm-ffi: op": "out = tvm_new(x, y, 2.0)",
    "pybind11: op, large": "large_out = pybind.axpy_new(large, other_large, 2.0)",
    "pybind11: three launches": "out = pybind.three_launches(x, y, 2.0)",
    "TORCH_LIBRARY: op": "out = cpp_new(x, y, 2.0)",
    "pybind11: struct": "result = pybind.conv(signal, weight, bias)",
    "pybind11: struct, strided": "result = pybind.conv(sliced, weight, bias)",
    "RawKernel: CuPy": "raw(((n + 255) // 256,), (256,), (f32(2.0), cx, cy, cout, i32(n)))",
    "autograd.Function: gradient": "product = peer_product(xg, yg)",
    "autograd.Function: backward": BACKWARD.format("peer_product"),
}
# What varies from call to call, or holds around them all. Each has 48 calls' arguments, and a callable of its own.
SHAPES = [(N,), (32, 32), (4, 16, 16), (2, 4, 8, 16), (1000,), (10, 100)]
DTYPES = (torch.float32, torch.float16, torch.bfloat16)
SETTINGS = {
    "plain": (lambda i: ((N,), torch.float32, 1), nullcontext),
    "shapes": (lambda i: (SHAPES[i % 6], torch.float32, 1), nullcontext),
    "dtypes": (lambda i: ((N,), DTYPES[i % 3], 1), nullcontext),
    "variants": (lambda i: ((N,), torch.float32, 1 + i % 16), nullcontext),
    "autocast": (lambda i: ((N,), torch.float32, 1), partial(torch.autocast, "cuda")),
    "inference_mode": (lambda i: ((N,), torch.float32, 1), torch.inference_mode),
    "a default device": (lambda i: ((N,), torch.float32, 1), partial(torch.device, "cuda")),
}
# Our contender, the peers of which the best counts, and the highest ratio that is wanted.
TARGETS = [
    ("native: launch", ["pybind11: launch", "tvm-ffi: launch"], 0.9),
    ("native: bind", ["C++"], 1.05),
    ("native: op", ["pybind11: op", "tvm-ffi: op"], 0.95),
    ("native: op, large", ["pybind11: op, large"], 0.95),
    ("native: function", ["native: op"], 1.05),
    ("python: function", ["python: op"], 1.05),
    ("native: three launches", ["pybind11: three launches"], 1.0),
    ("python: three launches", ["pybind11: three launches"], 1.4),
    ("native: op, operator", ["TORCH_LIBRARY: op"], 1.1),
    ("native: op, compiled", ["TORCH_LIBRARY: compiled"], 1.1),
    ("native: function, compiled", ["TORCH_LIBRARY: compiled"], 1.1),
    ("native: struct", ["pybind11: struct"], 1.0),
    ("native: struct, strided", ["pybind11: struct, strided"], 1.0),
    ("native: CuPy", ["RawKernel: CuPy"], 0.7),
]
for kind in ("op", "function"):
    TARGETS += [(f"native: {kind}, {part}", [f"autograd.Function: {part}"], 1.0) for part in ("gradient", "backward")]
    TARGETS += [(f"native: {kind}, {name}", [f"native: {kind}, plain"], 1.1) for name in list(SETTINGS)[1:]]


def inputs():
    names = {name: torch.randn(N, device="cuda") for name in ("x", "y", "out")}
    names |= {f"{name}g": names[name].clone().requires_grad_() for name in ("x", "y")}
    names |= zip(("cx", "cy", "cout"), cupy.random.randn(3, N, dtype="f"), strict=True)
    shapes = {"signal": (2, 4, 128), "weight": (4, 4), "bias": (4,), "large": (3, 1000, 777)}
    names |= {name: torch.randn(shape, device="cuda") for name, shape in shapes.items()}
    names["other_large"] = torch.randn_like(names["large"])
    names["sliced"] = torch.cat([names["signal"]] * 2, dim=1)[:, :4]
    return names | {"n": N, "torch": torch}


def package_with(launcher):
    package = f"with_{launcher}"
    files = FILES | {f"{package}/functions.py": (SOURCES / "functions.py").read_text()}
    axpy = built(package, files, "axpy", f'cuda.launcher = "{launcher}"\n{TABLES.replace("PACKAGE", package)}').axpy
    assert f"launcher: {launcher}" in axpy.explain().lower(), axpy.explain()
    return importlib.import_module(f"{package}.functions")


def ours(functions, given):
    axpy, conv = functions.axpy, importlib.import_module(f"{functions.__package__}._kernels.conv").conv
    return {
        "axpy": axpy,
        "for_cupy": axpy.variant(),  # A callable of its own, as each peer has. SETTINGS has those that share one.
        "step": axpy.bind(2.0, given["x"], given["y"], given["out"], N, threads=N),
        "op": functions.lux.Op(axpy),
        "for_large": functions.lux.Op(axpy),
        "operator": axpy.op.torch_op(),
        "conv": conv.op,
        "for_training": functions.scale.op,
        "trained_function": functions.product,
        "one_launch": functions.one_launch,
        "three_launches": functions.three_launches,
    }


def peers(extension, cpp_ops, tvm):
    class Product(torch.autograd.Function):
        @staticmethod
        def forward(context, x, y):
            context.save_for_backward(x, y)
            return extension.product(x, y)

        @staticmethod
        def backward(context, gradient):
            x, y = context.saved_tensors
            return extension.product(gradient, y), extension.product(gradient, x)

    torch.library.register_fake(cpp_ops.axpy_new.default, lambda x, y, a: torch.empty_like(x))
    names = {"pybind": extension, "tvm_into": tvm.axpy_into, "tvm_new": tvm.axpy_new, "peer_product": Product.apply}
    names["cpp_new"] = cpp_ops.axpy_new.default
    return names | {"raw": cupy.RawKernel(AXPY, "axpy"), "f32": np.float32, "i32": np.int32}


def check(name, statement, names):
    names, close = dict(names), partial(torch.testing.assert_close, atol=1e-5, rtol=1e-5, msg=name)
    x, y = names["x"], names["y"]
    names["out"].fill_(torch.nan)
    names["cout"].fill(np.nan)
    exec(statement, names)
    if "result" in names:
        weight = names["weight"][:, None]
        expected = torch.nn.functional.conv1d(names["signal"], weight, names["bias"], padding=3, groups=4)[..., :-3]
        close(names["result"], expected, atol=1e-2)
    elif "gradients" in names:
        close(names["gradients"], (y * y, y * x))
    elif "product" in names:
        close(torch.autograd.grad(names["product"], names["xg"], y)[0], y * y)
    elif "large_out" in names:
        close(names["large_out"], 2 * names["large"] + names["other_large"])
    elif "cout" in statement:
        assert cupy.allclose(names["cout"], 2 * names["cx"] + names["cy"], atol=1e-5), name
    else:
        close(names["out"], 2 * x + y)


def in_a_setting(op, arguments_of, context):
    calls = []
    for shape, dtype, k in map(arguments_of, range(48)):
        x, y = torch.randn(2, *shape, device="cuda", dtype=dtype)
        calls.append((x, y, k))
    statement = "x, y, k = calls[i % 48]; op(x, y, k)"
    contender = timed(statement, {"op": op, "calls": calls}, COUNT, torch.cuda.synchronize, context)
    for x, y, k in calls:
        with context():
            torch.testing.assert_close(op(x, y, k), k * x * y)
    return contender


def compiled(op, x, y):
    """A contender: the time of one op in a graph of Inductor's, which has many."""

    def chain(y):
        for _ in range(CHAIN):
            y = op(x, y, 2.0)
        return y

    chain.__code__ = chain.__code__.replace()  # Or a call would try the guards of the other contenders too.
    graph = torch.compile(chain, fullgraph=True)
    torch.testing.assert_close(graph(y), 2 * CHAIN * x + y, atol=1e-3, rtol=1e-3)
    contender = timed("graph(y)", {"graph": graph, "y": y}, COUNT // CHAIN, torch.cuda.synchronize)
    return lambda: contender() / CHAIN


def main():
    *modules, loop = compiled_peers.load(Path(os.environ.get("LUX_BENCHMARK_PEERS", SCRATCH / "peers")).resolve())
    given = inputs()
    x, y, theirs = given["x"], given["y"], peers(*modules)
    cases = {name: (statement, given | theirs) for name, statement in PEERS.items()}
    contenders = {"TORCH_LIBRARY: compiled": compiled(theirs["cpp_new"], x, y)}
    for launcher in LAUNCHERS:
        functions = package_with(launcher)
        names = given | ours(functions, given)
        cases |= {f"{launcher}: {name}": (statement, names) for name, statement in CALLS.items()}
        contenders[f"{launcher}: op, compiled"] = compiled(functions.axpy.op, x, y)
        contenders[f"{launcher}: function, compiled"] = compiled(
            functions.lux.function(functions.one_launch.__wrapped__), x, y
        )
        for name, setting in SETTINGS.items():
            function = functions.lux.function(functions.product.__wrapped__, backward=functions.product_gradient)
            contenders[f"{launcher}: op, {name}"] = in_a_setting(functions.lux.Op(functions.scale), *setting)
            contenders[f"{launcher}: function, {name}"] = in_a_setting(function, *setting)
    contenders |= {name: timed(*case, COUNT, torch.cuda.synchronize) for name, case in cases.items()}
    addresses = [given[name].data_ptr() for name in ("x", "y", "out")]
    contenders["C++"] = lambda: torch.cuda.synchronize() or loop(*addresses, N, COUNT)
    print(torch.cuda.get_device_name(), "PyTorch", torch.__version__)
    for name, rivals, at_most in TARGETS:
        paired(name, contenders[name], {rival: contenders[rival] for rival in rivals}, at_most)
    for name in filter(lambda name: name.startswith("python"), contenders):
        native = name.replace("python", "native")
        paired(name, contenders[name], {"native": contenders[native]}, 1.4, rounds=15)
    for name, case in cases.items():
        check(name, *case)


if __name__ == "__main__":
    main()
