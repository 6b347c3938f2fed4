"""1,000 small steps, captured and by hand, and the cost of a new array. `python pipelines.py webgpu` skips CUDA."""

import struct
import sys
import time

import numpy as np

from harness import AXPY, ROOT, built, interleaved, report, timed, verdict

N = 1024
STEPS = 1000
FACTOR = 0.25
WGSL = (ROOT / "example_project/kernels/axpy.wgsl").read_text()
family = built("pipelines", {"kernels/axpy.cu": AXPY, "kernels/axpy.wgsl": WGSL}, "axpy")
axpy, lux = family.axpy, sys.modules["pipelines._kernels"].lux
X = np.random.default_rng(0).integers(0, 8, N).astype("f")  # Their sums are exact.


def solver(backend):
    """Its steps as plain calls, the same as a capture, and the array that each run adds STEPS * FACTOR * X to."""
    x, first, second = lux.to_device(X, backend), lux.zeros(N, "f", backend), lux.zeros(N, "f", backend)

    def run():
        for _ in range(STEPS // 2):
            axpy(FACTOR, x, first, second, N, threads=N)
            axpy(FACTOR, x, second, first, N, threads=N)

    with lux.capture() as steps:
        run()
    return run, steps, first


def host_and_whole(run, wait):
    """A contender: the microseconds until it returns, and until its result is there."""

    def measure():
        wait()
        start = time.perf_counter()
        run()
        returned = time.perf_counter()
        wait()
        return {"host": 1e6 * (returned - start), "whole": 1e6 * (time.perf_counter() - start)}

    return measure


def compare(runs, wait, rounds, results):
    """Each of `results` reads what one of the runs has added to."""
    for name, read in results.items():
        runs[name]()
        wait()
        assert np.array_equal(read(), STEPS * FACTOR * X), name
    times = interleaved({name: host_and_whole(run, wait) for name, run in runs.items()}, rounds)
    report({f"{name}, {part}": value for name, parts in times.items() for part, value in parts.items()})
    return {part: times["captured"][part] / times["by hand"][part] for part in ("host", "whole")}


def on_webgpu():
    device = lux.default_device("webgpu")
    x, first, second = (device.create_buffer_with_data(data=row, usage="STORAGE|COPY_SRC") for row in (X, 0 * X, 0 * X))
    scalars = device.create_buffer_with_data(data=struct.pack("<fi8x", FACTOR, N), usage="UNIFORM")
    module = device.create_shader_module(code=WGSL)
    pipeline = device.create_compute_pipeline(layout="auto", compute={"module": module, "entry_point": "axpy"})
    groups = [
        device.create_bind_group(
            layout=pipeline.get_bind_group_layout(0),
            entries=[{"binding": index, "resource": buffer} for index, buffer in enumerate((scalars, x, *pair))],
        )
        for pair in ((first, second), (second, first))
    ]

    def by_hand():
        encoder = device.create_command_encoder()
        compute = encoder.begin_compute_pass()
        compute.set_pipeline(pipeline)
        for group in groups * (STEPS // 2):
            compute.set_bind_group(0, group)
            compute.dispatch_workgroups(N // 256)
        compute.end()
        device.queue.submit([encoder.finish()])

    plain, steps, total = solver("webgpu")
    print(device.adapter.summary)
    results = {"by hand": lambda: np.frombuffer(device.queue.read_buffer(first), "f"), "captured": total.numpy}
    ratios = compare({"by hand": by_hand, "captured": steps, "plain calls": plain}, lux.synchronize, 31, results)
    verdict("a replay / one pass of wgpu, host time", ratios["host"], 1.2)


def on_cuda():
    import cupy
    from cuda.bindings import driver

    x, first, second = cupy.asarray(X), cupy.zeros(N, "f"), cupy.zeros(N, "f")
    kernel, stream = cupy.RawKernel(AXPY, "axpy"), cupy.cuda.Stream(non_blocking=True)
    kernel.compile()
    with stream:
        stream.begin_capture()
        for pair in ((first, second), (second, first)) * (STEPS // 2):
            kernel((N // 256,), (256,), (np.float32(FACTOR), x, *pair, np.int32(N)))
        graph = stream.end_capture()
    handles = driver.CUgraphExec(graph.graphExec), driver.CUstream(0)

    plain, steps, total = solver("cuda")
    runs = {"by hand": lambda: driver.cuGraphLaunch(*handles), "captured": steps, "plain calls": plain}
    ratios = compare(runs, driver.cuCtxSynchronize, 201, {"by hand": first.get, "captured": total.numpy})
    verdict("a replay / a CUDA graph by hand, until the result", ratios["whole"], 1.05)
    verdict("a replay / a CUDA graph by hand, host time", ratios["host"], 1.05)


def new_arrays():
    import torch

    names = {"lux": lux, "torch": torch, "gpu": torch.device("cuda"), "float32": torch.float32}
    statements = {
        "torch.empty": "torch.empty((64, 64), dtype=float32, device=gpu)",
        "lux.empty": 'lux.empty((64, 64), "float32", "cuda")',
        "lux.empty, no backend named": 'lux.empty((64, 64), "float32")',
    }
    contenders = {name: timed(code, names, 2000, torch.cuda.synchronize) for name, code in statements.items()}
    times = interleaved(contenders, rounds=51)
    report(times)
    for name in list(statements)[1:]:
        verdict(f"{name} / torch.empty", times[name] / times["torch.empty"], 1.5)


if __name__ == "__main__":
    if "webgpu" not in sys.argv:
        on_cuda()
        new_arrays()
    on_webgpu()
