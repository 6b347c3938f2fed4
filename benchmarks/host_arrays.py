"""NumPy arrays on every backend, until the result is on the host. `python host_arrays.py cuda` times only that one."""

import struct
import sys
import warnings

import numpy as np

from harness import AXPY, ROOT, built, interleaved, report, timed, verdict

WGSL = (ROOT / "example_project/kernels/axpy.wgsl").read_text()
REFERENCE = "def axpy(a, x, y, out, n):\n    out[:n] = a * x[:n] + y[:n]\n"
TABLE = """\
[tool.lux.kernels.axpy]
reference = "host_arrays_project.reference:axpy"
op = { inputs = { x = "*n", y = "*n" }, outputs.out = "*n", threads = "n" }
"""
FACTOR = 0.5
KINDS = ("launch", "op", "function")


def our_calls():
    """Return the names that the statements use, with a function of three launches and two workspaces."""
    files = {"kernels/axpy.cu": AXPY, "kernels/axpy.wgsl": WGSL, "host_arrays_project/reference.py": REFERENCE}
    axpy = built("host_arrays_project", files, "axpy", TABLE).axpy
    lux = sys.modules["host_arrays_project._kernels"].lux

    @lux.function
    def thrice(x, y, a):
        return axpy.op(x, axpy.op(x, axpy.op(x, y, a), a), a)

    return {"lux": lux, "axpy": axpy, "op": axpy.op, "thrice": thrice, "a": FACTOR}


OURS = {"launch": "axpy(a, x, y, out, n, threads=n)", "op": "op(x, y, a)", "function": "thrice(x, y, a)"}


def compare(label, names, peers, n, targets, wrap=np.asarray, settle=lambda: None):
    """Time each kind of call beside its peer. Both are expressions, which give their result or write it to `out`."""
    x, y = np.random.default_rng(n).integers(-8, 8, (2, n)).astype("f")  # Their sums are exact.
    count = max(1, min(200, 2**21 // n))
    for kind in peers:
        contenders = {}
        for name, statement in {"ours": OURS[kind], "peer": peers[kind]}.items():
            arrays = {"x": wrap(x), "y": wrap(y), "out": wrap(np.full(n, np.nan, "f")), "n": n}
            contenders[name] = timed(statement, names | arrays, count, settle)
            contenders[name]()  # The calls before a fast path are over.
            arrays["out"] = wrap(np.full(n, np.nan, "f"))
            result = eval(statement, names | arrays)
            expected = (3 if kind == "function" else 1) * FACTOR * x + y
            assert np.array_equal(np.asarray(arrays["out"] if result is None else result), expected), statement
        times = interleaved(contenders, rounds=31 if n <= 2**22 else 3)
        title = f"{label}, {kind}, {n:,} values"
        if kind in targets:
            verdict(
                f"{title}: {times['ours']:,.1f} us / {times['peer']:,.1f}", times["ours"] / times["peer"], targets[kind]
            )
        else:
            report({title: times["ours"], "  its peer": times["peer"]})


def without_a_gpu(names, backend):
    """The peer is the bare call of the reference, into an array that is there already."""
    names = names | {"reference": __import__("host_arrays_project.reference", fromlist=["axpy"]).axpy}
    once = "reference(a, x, y, out, n)"
    again = "reference(a, x, out, out, n)"
    peers = {"launch": once, "op": once, "function": f"{once} or {again} or {again}"}
    with names["lux"].options(backend=backend):
        for n in (100, 2**20):
            compare(f"{backend} / the reference", names, peers, n, dict.fromkeys(KINDS, 10))
        if "torch" in sys.modules:
            on_tensors = dict.fromkeys(KINDS[:2], "y.add(x, alpha=a)") | {"function": "y.add(x, alpha=3 * a)"}
            compare(f"{backend}, on tensors, beside torch.add", names, on_tensors, 100, {}, sys.modules["torch"].tensor)


def on_device_arrays(names, backend):
    """An op and a function, beside the plain launches that they make."""
    lux = names["lux"]
    once, again = OURS["launch"], "axpy(a, x, out, other, n, threads=n)"
    thrice = f"{once} or {again} or axpy(a, x, other, out, n, threads=n)"
    for n in (100, 2**20):
        others = {"other": lux.empty(n, "float32", backend)}
        peers = {"op": once, "function": thrice}
        label = f"device arrays on {backend} / plain launches"
        targets = {"op": 1.5, "function": 1.5}
        compare(label, names | others, peers, n, targets, lambda array: lux.to_device(array, backend), lux.synchronize)


def on_webgpu(names):
    """The peer keeps its pipeline. It makes its buffers in each call, as it must for arrays of any size."""
    lux = names["lux"]
    device = lux.default_device("webgpu")
    module = device.create_shader_module(code=WGSL)
    pipeline = device.create_compute_pipeline(layout="auto", compute={"module": module, "entry_point": "axpy"})
    layout = pipeline.get_bind_group_layout(0)

    def by_hand(a, x, y, launches, out=None):
        scalars = device.create_buffer_with_data(data=struct.pack("<fi8x", a, x.size), usage="UNIFORM")
        x_buffer, last = (device.create_buffer_with_data(data=array, usage="STORAGE") for array in (x, y))
        encoder = device.create_command_encoder()
        compute = encoder.begin_compute_pass()
        compute.set_pipeline(pipeline)
        for _ in range(launches):
            result = device.create_buffer(size=x.nbytes, usage="STORAGE|COPY_SRC")
            buffers = scalars, x_buffer, last, result
            entries = [{"binding": index, "resource": buffer} for index, buffer in enumerate(buffers)]
            compute.set_bind_group(0, device.create_bind_group(layout=layout, entries=entries))
            compute.dispatch_workgroups(-(-x.size // 256))
            last = result
        compute.end()
        device.queue.submit([encoder.finish()])
        values = np.frombuffer(device.queue.read_buffer(last), "f")
        return values if out is None else np.copyto(out, values)

    peers = {"launch": "by_hand(a, x, y, 1, out)", "op": "by_hand(a, x, y, 1)", "function": "by_hand(a, x, y, 3)"}
    print(device.adapter.summary)
    with lux.options(backend="webgpu"):
        for n in (100, 2**14, 2**20):
            compare("webgpu / wgpu by hand", names | {"by_hand": by_hand}, peers, n, dict.fromkeys(KINDS, 1.1))


def on_cuda(names, sizes=(2**10, 2**14, 100_003, 2**20, 5_000_011, 2**26)):
    import cupy

    kernel = cupy.RawKernel(AXPY, "axpy")

    def through_cupy(a, x, y, launches, out=None):
        x_on_device, last = cupy.asarray(x), cupy.asarray(y)
        for _ in range(launches):
            result = cupy.empty_like(last)
            kernel((-(-x.size // 256),), (256,), (np.float32(a), x_on_device, last, result, np.int32(x.size)))
            last = result
        return last.get(out=out)

    peers = {"launch": "cupy(a, x, y, 1, out)", "op": "cupy(a, x, y, 1)", "function": "cupy(a, x, y, 3)"}
    with names["lux"].options(backend="cuda"):
        for n in sizes:
            compare("cuda / CuPy", names | {"cupy": through_cupy}, peers, n, dict.fromkeys(KINDS, 0.8))


def main():
    warnings.filterwarnings("ignore", ".*not on a GPU")
    names = our_calls()
    parts = {
        "host": lambda: without_a_gpu(names, "host"),
        "cpu": lambda: (without_a_gpu(names, "cpu"), on_device_arrays(names, "cpu")),
        "webgpu": lambda: (on_webgpu(names), on_device_arrays(names, "webgpu")),
        "cuda": lambda: on_cuda(names),
    }
    try:
        import torch  # noqa: F401  (`without_a_gpu` looks for it)
    except ImportError:
        print("Tensors are skipped: PyTorch is not installed")
    for backend in sys.argv[1:] or parts:
        try:
            names["axpy"].load(backend)
            parts[backend]()
        except (ImportError, names["lux"].BackendUnavailable) as error:
            print(f"{backend} is skipped: {str(error).splitlines()[0]}")


if __name__ == "__main__":
    main()
