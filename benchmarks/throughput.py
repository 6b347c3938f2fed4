"""The example's ops beside PyTorch's, in device time, on shapes that were not tuned. Needs the example installed."""

from statistics import geometric_mean

import torch

import lux_example
from harness import interleaved, on_the_device, verdict

LENGTHS = (2**16 + 2**13, 300_000, 2**20 + 8, 3_000_001, 3 * 2**22, 50_000_000, 2**28 - 2**12)
COLUMNS = (32, 77, 200, 768, 1500, 5001, 11_008, 30_000, 50_257, 131_072)
SOFTMAX_LENGTHS = (2**17, 3 * 2**20, 2**28 - 2**20)
PRODUCTS = [(n, n, n) for n in (1152, 1792, 2560, 3000, 5120, 7680)] + [(1024, 8192, 2048), (6000, 1280, 8192)]
_MAX_CALLS = 16
_ENOUGH_WORK = 2**26  # Elements.


def speedup(ours, theirs, *shapes, dtype, work, tolerance):
    """Return how many times as fast ours is. Each call in a row has its own inputs, so none finds them cached."""
    count = min(max(_ENOUGH_WORK // work, 1), _MAX_CALLS)
    calls = [[torch.randn(shape, device="cuda", dtype=dtype) for shape in shapes] for _ in range(count)]
    expected = theirs(*calls[0])
    torch.testing.assert_close(ours(*calls[0]), expected, rtol=tolerance, atol=tolerance * expected.abs().max().item())
    times = interleaved({"ours": on_the_device(ours, calls), "theirs": on_the_device(theirs, calls)}, 7)
    torch.cuda.empty_cache()  # The graphs' pools.
    return times["theirs"] / times["ours"]


def summary(label, speedups, mean_at_least, each_at_least=None):
    print(f"{label}:", ", ".join(f"{shape} {value:.2f}x" for shape, value in speedups.items()))
    verdict(f"{label}, the geometric mean", geometric_mean(speedups.values()), at_least=mean_at_least)
    if each_at_least:
        worst = min(speedups, key=speedups.get)
        verdict(f"{label}, the worst shape, {worst}", speedups[worst], at_least=each_at_least)


def total(x):
    return x.sum(dtype=torch.float32)


def softmax(x):
    return torch.softmax(x, 1)


def memory_bound(dtype, tolerance):
    added, summed, by_shape = {}, {}, {}
    for n in LENGTHS:
        added[n] = speedup(lux_example.add, torch.add, n, n, dtype=dtype, work=n, tolerance=tolerance)
        summed[n] = speedup(lux_example.sum, total, n, dtype=dtype, work=n, tolerance=1e-3)
    for columns in COLUMNS:
        for n in SOFTMAX_LENGTHS:
            shape = n // columns, columns
            by_shape[shape] = speedup(lux_example.softmax, softmax, shape, dtype=dtype, work=n, tolerance=tolerance)
    for name, speedups in (("add", added), ("sum", summed), ("softmax", by_shape)):
        summary(f"{name}, {dtype}", speedups, 1.0, 0.9)


def matrix_products(dtype, tolerance, at_least):
    speedups = {}
    for m, n, k in PRODUCTS:
        options = {"dtype": dtype, "work": m * n * k // 256, "tolerance": tolerance}
        speedups[m, n, k] = speedup(lux_example.matmul, torch.matmul, (m, k), (k, n), **options)
    summary(f"matmul, {dtype}", speedups, at_least)


if __name__ == "__main__":
    print(torch.cuda.get_device_name(), "PyTorch", torch.__version__)
    torch.backends.cuda.matmul.allow_tf32 = False
    memory_bound(torch.float32, 1e-5)
    memory_bound(torch.float16, 2e-3)
    matrix_products(torch.float32, 1e-5, 0.85)
    matrix_products(torch.float16, 2e-3, 0.5)
    matrix_products(torch.bfloat16, 1.6e-2, 0.5)
