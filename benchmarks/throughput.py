"""The kernel set beside PyTorch, on inputs far larger than the GPU's cache. Needs the example installed."""

import torch

from harness import interleaved, verdict
from lux_example._kernels.binary_add import add
from lux_example._kernels.matmul import matmul
from lux_example._kernels.softmax import softmax
from lux_example._kernels.sum import sum as sum_chunks

N = 1 << 28
CHUNK = 1 << 15


def timed(function):
    def measure():
        start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
        function()  # The queue is not empty at the start, so the host's time is not counted.
        start.record()
        for _ in range(5):
            function()
        end.record()
        end.synchronize()
        return start.elapsed_time(end) / 5

    return measure


def compare(label, ours, theirs, out, nbytes, tolerance):
    expected = theirs().clone()
    out.fill_(torch.nan)
    ours()
    torch.testing.assert_close(
        out.view(expected.shape), expected, rtol=tolerance, atol=tolerance * expected.abs().max().item()
    )
    times = interleaved({"ours": timed(ours), "theirs": timed(theirs)}, 15)
    rates = " and ".join(f"{nbytes / value / 1e6:,.0f}" for value in times.values())
    verdict(f"{label} ({rates} GB/s) / PyTorch", times["theirs"] / times["ours"], at_least=0.95)


def memory_bound(dtype, tolerance):
    x, y, out = (torch.randn(N, device="cuda", dtype=dtype) for _ in range(3))
    size, width = x.nbytes, 16 // x.itemsize
    compare(
        f"add {dtype}",
        lambda: add(x, y, out, N, threads=N // width),
        lambda: torch.add(x, y, out=out),
        out,
        3 * size,
        tolerance,
    )
    totals, total = torch.empty(N // CHUNK, device="cuda"), torch.empty(1, device="cuda")

    def summed():
        sum_chunks(x, totals, N, CHUNK, grid=len(totals))
        sum_chunks(totals, total, len(totals), len(totals), grid=1)

    compare(f"sum {dtype}", summed, lambda: x.sum(dtype=torch.float32), total, size, 1e-3)
    for columns in (128, 1024, 4096, 32768):
        rows, block = N // columns, 128 if columns <= 1024 else 512
        threads = min(N // width // 2, rows * block)
        source, result = x.view(rows, columns), out.view(rows, columns)
        compare(
            f"softmax {dtype} of {columns} columns",
            lambda: softmax(x, out, rows, columns, threads=threads, block=block),  # noqa: B023
            lambda: torch.softmax(source, 1, out=result),  # noqa: B023
            out,
            2 * size,
            tolerance,
        )


def matrix_product(n=8192):
    torch.backends.cuda.matmul.allow_tf32 = False
    a, b, c = (torch.randn(n, n, device="cuda") for _ in range(3))
    expected, contenders = a @ b, {"cuBLAS": timed(lambda: torch.matmul(a, b, out=c))}
    for stages in (1, 2, 3, 4):
        step = matmul.variant(STAGES=stages).bind(a, b, c.fill_(torch.nan), n, n, n, grid=(n // 128) ** 2)
        step()
        torch.testing.assert_close(c, expected, rtol=1e-4, atol=1e-2)
        contenders[stages] = timed(step)
    times = interleaved(contenders, 5)
    print(f"cuBLAS, float32, n = {n}: {2 * n**3 / times['cuBLAS'] / 1e9:.1f} TFLOP/s")
    for stages in (1, 2, 3, 4):
        rate = 2 * n**3 / times[stages] / 1e9
        verdict(f"matmul, {stages} stages ({rate:.1f} TFLOP/s) / cuBLAS", times["cuBLAS"] / times[stages], at_least=0.6)


if __name__ == "__main__":
    print(torch.cuda.get_device_name(), "PyTorch", torch.__version__)
    memory_bound(torch.float32, 1e-5)
    memory_bound(torch.float16, 2e-3)
    matrix_product()
