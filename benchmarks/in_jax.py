"""Ops in JAX on a GPU, with both launchers: beside handlers in C++, under vmap, and in a small transformer.

Each figure is the time until the result. The peer is kept in the folder LUX_BENCHMARK_PEERS, if that is set.
`python in_jax.py calls vmap training` runs the parts that are named.
"""

import ctypes
import importlib
import os
import shutil
import subprocess
import sys
import time
from functools import partial
from pathlib import Path

import numpy as np

from harness import AXPY, ROOT, SCRATCH, built, interleaved, report, verdict

os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
import jax
import jax.numpy as jnp

N, LARGE = 1024, (3, 4000, 2777)
CHAIN = 32  # Of ops in one program.
BUFFERS = 40  # Of inputs in turn. XLA remembers its graphs for 16.
BATCH = 256
WIDTH, HEADS, LAYERS = 256, 4, 2
SEQUENCES = {"small": (2, 64), "large": (16, 512)}  # How many, and their length.
SOURCES = Path(__file__).resolve().parent / "peers"
AXPY_TABLES = """
cuda.targets = ["compute_80"]

[tool.lux.kernels.axpy.op]
inputs = { x = "*n", y = "*n" }
outputs.out = "*n"
independent = "n"
threads = "n"
"""
SOFTMAX_TABLES = """
cuda.targets = ["compute_80"]

[tool.lux.kernels.softmax.op]
inputs.x = "*rows columns"
outputs.out = "*rows columns"
independent = "rows"
block = 128
threads = "min(ceil_div(rows * columns * x.itemsize, 32), rows * 128)"
backward = "attention.gradients:softmax"

[tool.lux.kernels.softmax_backward.op]
inputs = { out = "*rows columns", grad_out = "*rows columns" }
outputs.grad_x = "*rows columns"
independent = "rows"
block = 128
threads = "min(ceil_div(rows * columns * out.itemsize, 32), rows * 128)"
"""
SOFTMAX_GRADIENT = """
from ._kernels.softmax_backward import softmax_backward

def softmax(out, grad_out):
    return {"x": softmax_backward.op(out, grad_out)}
"""
rng = np.random.default_rng(0)


def normal(*shape):
    return jnp.asarray(rng.standard_normal(shape, np.float32))


def until_ready(function, calls, per_call=1):
    """A contender: the microseconds for each of these calls, or for each of the `per_call` ops in one."""

    def measure():
        start = time.perf_counter()
        for arguments in calls:
            result = function(*arguments)
        jax.block_until_ready(result)
        return (time.perf_counter() - start) / len(calls) / per_call * 1e6

    measure()
    return measure


def compared(title, contenders, rounds=21):
    times = interleaved(contenders, rounds)
    print(title)
    report(times)
    return times


# Calls


def cpp_handlers():
    """By "one" or "three" launches, and by "replayed" or "called", a function of x, y and a."""
    folder = Path(os.environ.get("LUX_BENCHMARK_PEERS", SCRATCH))
    library = folder / "xla_peer.so"
    if not library.exists():
        folder.mkdir(parents=True, exist_ok=True)
        command = ["nvcc", "-O3", "-std=c++20", "-arch=native", "-shared", "-w", "-Xcompiler=-fPIC", "-o", library]
        subprocess.run(
            [*command, "-I", jax.ffi.include_dir(), SOURCES / "xla.cpp", SOURCES / "launcher.cu"], check=True
        )

    def call(target, has_a_workspace, x, y, a):
        results = [jax.ShapeDtypeStruct(x.shape, x.dtype)]
        if has_a_workspace:
            results.append(jax.ShapeDtypeStruct((2, x.size), x.dtype))
        return jax.ffi.ffi_call(target, results)(x, y, a=np.float32(a))[0]

    handlers = {}
    for launches in ("one", "three"):
        for way in ("replayed", "called"):
            target = f"{launches}_{way}"
            jax.ffi.register_ffi_target(target, jax.ffi.pycapsule(ctypes.CDLL(library)[target]), platform="CUDA")
            handlers[launches, way] = partial(call, target, launches == "three")
    return handlers


def functions_with(launcher):
    package = f"jax_{launcher}"
    files = {"kernels/axpy.cu": AXPY, "kernels/scale.cu": (SOURCES / "scale.cu").read_text()}
    files[f"{package}/functions.py"] = (SOURCES / "functions.py").read_text()
    built(package, files, "axpy", f'cuda.launcher = "{launcher}"\n{AXPY_TABLES}')
    return importlib.import_module(f"{package}.functions")


def chained(function, count):
    def chain(x, y):
        for _ in range(count):
            y = function(x, y, 0.5)
        return y

    return jax.jit(chain)


def calls():
    functions = {f"C++, {way}: {launches}": handler for (launches, way), handler in cpp_handlers().items()}
    launches_of = {}
    for launcher in ("native", "python"):
        module = functions_with(launcher)
        ours = {"op": module.axpy.op, "function": module.one_launch, "three launches": module.three_launches}
        for kind, function in ours.items():
            functions[f"{launcher}: {kind}"] = function
            launches_of[f"{launcher}: {kind}"] = "three" if kind == "three launches" else "one"

    def judge(title, contenders, at_most, ways=("replayed", "called")):
        """Compare each of ours with the quicker of the handlers in C++."""
        times = compared(title, contenders)
        for name in filter(times.get, launches_of):
            best = min(times[f"C++, {way}: {launches_of[name]}"] for way in ways)
            verdict(f"{title}, {name} / C++, {' or '.join(ways)}", times[name] / best, at_most)
        return times

    x, y, large = normal(N), normal(N), normal(*LARGE)
    chains = {name: chained(function, CHAIN) for name, function in functions.items()}
    singles = {name: chained(function, 1) for name, function in functions.items()}
    same, new = [(x, y)] * 100, [(normal(N), y) for _ in range(BUFFERS)]
    for name, function in functions.items():
        for other, _ in new[:3]:
            np.testing.assert_allclose(chains[name](other, y), CHAIN * 0.5 * other + y, atol=1e-4)
            np.testing.assert_allclose(function(other, y, 0.5), 0.5 * other + y, atol=1e-5)

    judge(f"jit of {CHAIN} ops", {name: until_ready(chain, same, CHAIN) for name, chain in chains.items()}, 1.1)
    judge("jit of one op", {name: until_ready(single, same) for name, single in singles.items()}, 1.1)
    on_large = {name: until_ready(single, [(large, large)] * 10) for name, single in singles.items()}
    judge("jit of one large op", on_large, 1.1)
    times = judge("new buffers", {name: until_ready(chain, new, CHAIN) for name, chain in chains.items()}, 2)
    verdict("new buffers, python: op / C++, replayed", times["python: op"] / times["C++, replayed: one"], 2)
    eager = {name: until_ready(function, [(x, y, 0.5)] * 100) for name, function in functions.items()}
    eager["C++ in a jit of its own"] = until_ready(singles["C++, called: one"], same)
    scalars = iter(rng.standard_normal(10_000).tolist())
    eager["python: op, a new scalar"] = until_ready(lambda: functions["python: op"](x, y, next(scalars)), [()] * 100)
    judge("eager", eager, 1.2)


# vmap and training


def softmax_op():
    names = "softmax.cu", "softmax_backward.cu", "common.cuh"
    files = {f"kernels/{name}": (ROOT / "kernels" / name).read_text() for name in names}
    return built(
        "attention", files | {"attention/gradients.py": SOFTMAX_GRADIENT}, "softmax", SOFTMAX_TABLES
    ).softmax.op


def vmap(softmax):
    """JAX's own cost of vmap is what that adds to `jnp.exp`, which is one launch too."""
    x = normal(BATCH, 3, 333)
    for mode, prepare in (("jit", jax.jit), ("eager", lambda function: function)):
        functions = {"ours": softmax, "ours, vmap": jax.vmap(softmax), "exp": jnp.exp, "exp, vmap": jax.vmap(jnp.exp)}
        functions = {name: prepare(function) for name, function in functions.items()}
        np.testing.assert_allclose(functions["ours, vmap"](x), jax.nn.softmax(x), atol=1e-6)
        times = compared(f"vmap, {mode}", {name: until_ready(f, [(x,)] * 50) for name, f in functions.items()})
        beyond = times["ours, vmap"] - max(times["exp, vmap"] - times["exp"], 0)
        verdict(f"vmap, {mode}, less JAX's own cost / the whole batch", beyond / times["ours"], 1.2)


def layer(softmax, weights, x):
    qkv, out, up, down = weights
    q, k, v = (jax.nn.standardize(x) @ qkv).reshape(*x.shape[:2], 3, HEADS, -1).transpose(2, 0, 3, 1, 4)
    attention = softmax((q * q.shape[-1] ** -0.5) @ k.mT)
    x = x + (attention @ v).transpose(0, 2, 1, 3).reshape(x.shape) @ out
    return x + jax.nn.gelu(jax.nn.standardize(x) @ up) @ down


def trainer(softmax, weights):
    """A function that does one step, and returns its loss."""

    def loss_of(weights, x):
        for of_one_layer in weights:
            x = layer(softmax, of_one_layer, x)
        return jnp.square(x).mean()

    @partial(jax.jit, donate_argnums=0)
    def update(weights, x):
        loss, gradients = jax.value_and_grad(loss_of)(weights, x)
        return jax.tree.map(lambda weight, gradient: weight - 1e-3 * gradient, weights, gradients), loss

    weights = jax.tree.map(jnp.asarray, weights)

    def step(x):
        nonlocal weights
        weights, loss = update(weights, x)
        return loss

    return step


def training(softmax):
    shapes = (WIDTH, 3 * WIDTH), (WIDTH, WIDTH), (WIDTH, 4 * WIDTH), (4 * WIDTH, WIDTH)
    weights = [[rng.standard_normal(shape, np.float32) / shape[0] ** 0.5 for shape in shapes] for _ in range(LAYERS)]
    for size, sequences in SEQUENCES.items():
        steps = {"ours": trainer(softmax, weights), "its own": trainer(jax.nn.softmax, weights)}
        batches = [(normal(*sequences, WIDTH),) for _ in range(20)]
        losses = [[step(*batch) for batch in batches[:4]] for step in steps.values()]
        np.testing.assert_allclose(*losses, rtol=1e-3)
        times = compared(f"training, {size}", {name: until_ready(step, batches) for name, step in steps.items()})
        verdict(f"jax.jit, {size}: ours / its own", times["ours"] / times["its own"], 1.1)


def main():
    parts = sys.argv[1:] or ("calls", "vmap", "training")
    if jax.default_backend() != "gpu":
        print("skipped: JAX has no GPU here")
        return
    print(jax.devices()[0].device_kind, "JAX", jax.__version__)
    if "calls" in parts and not shutil.which("nvcc"):
        print("skipped the calls: their peer needs nvcc")
    elif "calls" in parts:
        calls()
    softmax = softmax_op()
    if "vmap" in parts:
        vmap(softmax)
    if "training" in parts:
        training(softmax)


if __name__ == "__main__":
    main()
