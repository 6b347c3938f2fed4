"""An op under torch.compile and jax.jit, beside its bare kernel: a hidden copy would show as device time."""

import os
import time

import torch

from harness import ROOT, built, interleaved, report, verdict

SIDE = 4096
TABLES = """
cuda.targets = ["compute_80"]

[tool.lux.kernels.softmax.op]
inputs.x = "*rows columns"
outputs.out = "*rows columns"
grid = "rows"
block = 512
"""
FILES = {f"kernels/{name}": (ROOT / "kernels" / name).read_text() for name in ("softmax.cu", "common.cuh")}
softmax = built("contracts", FILES, "softmax", TABLES).softmax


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
    device_time()
