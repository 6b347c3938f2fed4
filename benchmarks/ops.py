"""An op beside what its users would pick instead. `python ops.py [FOLDER]` keeps the compiled peers in that folder."""

import os
import sys
import time
from pathlib import Path

import torch

import compiled_peers
from harness import AXPY, ROOT, SCRATCH, built, interleaved, report, timed, verdict

N = 1024
SIDE = 4096
TABLES = """
cuda.targets = ["compute_80"]

[tool.lux.kernels.axpy.op]
inputs = { x = "*n", y = "*n" }
outputs.out = "*n"
threads = "n"

[tool.lux.kernels.softmax.op]
inputs.x = "*rows columns"
outputs.out = "*rows columns"
grid = "rows"
block = 512
"""
FILES = {f"kernels/{name}": (ROOT / "kernels" / name).read_text() for name in ("softmax.cu", "common.cuh")}
axpy = built("contracts", {"kernels/axpy.cu": AXPY, **FILES}, "axpy", TABLES).axpy


def host_time(folder):
    extension, cpp_ops, tvm = compiled_peers.load(folder)
    x, y, out = torch.randn(3, N, device="cuda")
    names = {"x": x, "y": y, "out": out, "n": N, "op": axpy.op, "operator": axpy.op.torch_op()}
    names |= {"extension": extension.axpy_new, "tvm": tvm.axpy_new}
    names |= {"cpp_new": cpp_ops.axpy_new.default, "cpp_into": cpp_ops.axpy_into.default}
    names["torch_op"] = axpy.torch_op("benchmark::axpy", threads=lambda a, x, y, out, n: n)
    names["registered"] = torch.ops.benchmark.axpy.default
    statements = {
        "op": "out = op(x, y, 2.0)",
        "op, through the dispatcher": "out = operator(x, y, 2.0)",
        "pybind11": "out = extension(x, y, 2.0)",
        "tvm-ffi": "out = tvm(x, y, 2.0)",
        "TORCH_LIBRARY": "out = cpp_new(x, y, 2.0)",
        "torch_op": "torch_op(2.0, x, y, out, n)",
        "torch_op, through the dispatcher": "registered(2.0, x, y, out, n)",
        "TORCH_LIBRARY, into a given tensor": "cpp_into(2.0, x, y, out, n)",
    }
    contenders = {name: timed(code, names, 500, torch.cuda.synchronize) for name, code in statements.items()}
    times = interleaved(contenders, rounds=101)
    for name, statement in statements.items():
        names["out"].fill_(torch.nan)
        exec(statement, names)
        assert torch.allclose(names["out"], 2 * x + y, atol=1e-5), name
    report(times)
    verdict("op / pybind11", times["op"] / times["pybind11"], 1.3)
    verdict("op / tvm-ffi", times["op"] / times["tvm-ffi"], 1.3)
    verdict("torch_op / TORCH_LIBRARY", times["torch_op"] / times["TORCH_LIBRARY, into a given tensor"], 1.6)


def profiled(call, wait, count=50):
    """A contender: for one call, all that the GPU does, copies included, and the time until its result is there."""

    def repeat():
        for _ in range(count):
            result = call()
        wait(result)

    def measure():
        repeat()
        start = time.perf_counter()
        repeat()
        elapsed = time.perf_counter() - start
        with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
            repeat()
        events = [event for event in profile.events() if event.device_type == torch.autograd.DeviceType.CUDA]
        assert len(events) >= count, "the profiler has missed some launches"
        return {"device": sum(event.device_time for event in events) / count, "elapsed": 1e6 * elapsed / count}

    return measure


def device_time():
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    import jax
    from contracts._kernels.softmax import softmax

    x, out = torch.randn(2, SIDE, SIDE, device="cuda")
    on_jax = jax.numpy.asarray(x.cpu().numpy())
    compiled, jitted = torch.compile(lambda x: softmax.op(x), fullgraph=True), jax.jit(softmax.op)
    torch.testing.assert_close(compiled(x), x.softmax(1))
    assert jax.numpy.allclose(jitted(on_jax), jax.nn.softmax(on_jax), atol=1e-7)
    contenders = {
        "the bare kernel": profiled(
            softmax.bind(x, out, SIDE, SIDE, grid=SIDE, block=512), lambda _: torch.cuda.synchronize()
        ),
        "torch.compile": profiled(lambda: compiled(x), lambda _: torch.cuda.synchronize()),
        "jax.jit": profiled(lambda: jitted(on_jax), jax.block_until_ready),
    }
    times = interleaved(contenders, rounds=9)
    report({f"{name}, {kind}": value for name, each in times.items() for kind, value in each.items()})
    for name in ("torch.compile", "jax.jit"):
        verdict(f"{name} / the bare kernel", times[name]["device"] / times["the bare kernel"]["device"], 1.05)


if __name__ == "__main__":
    print(torch.cuda.get_device_name(), "PyTorch", torch.__version__)
    host_time(Path(sys.argv[1]).resolve() if sys.argv[1:] else SCRATCH / "peers")
    device_time()
