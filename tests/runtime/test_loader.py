"""Kernels with no build step, and the memory cache."""

import pickle
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import lux_runtime as lux
from lux_compiler import cached
from support import ROOT, on_devices, write

IN_CUDA = "__global__ void a(unsigned* out) { *out = N; }\n__global__ void b(unsigned* out) { *out = 10 * N; }\n"
TEXTS = {
    "cuda": IN_CUDA,
    "cpu": IN_CUDA,
    "webgpu": "@group(0) @binding(0) var<storage, read_write> out: u32;\n"
    "@compute @workgroup_size(1) fn a() { out = N; }\n@compute @workgroup_size(1) fn b() { out = 10 * N; }\n",
}


def source(backend, entry_point="a", n=1):
    language = lux.Language.WGSL if backend == "webgpu" else lux.Language.CUDA
    return lux.KernelSource.from_string(TEXTS[backend], language, entry_point, [f"-DN={n}"])


def compiled(backend, entry_point="a", n=1):
    return lux.compile(source(backend, entry_point, n), backend=backend)


def value(kernel):
    kernel(out := np.full(1, 0xDEAD, np.uint32), threads=1)
    return out[0]


@on_devices
def test_entry_points_and_options_make_distinct_kernels_and_a_repeat_is_the_same_one(backend):
    kernels = [compiled(backend, name, n) for name, n in (("a", 1), ("b", 1), ("a", 2))]
    assert [value(kernel) for kernel in kernels] == [1, 10, 2]
    assert (kernels[1].entry_point, kernels[1].backend) == ("b", backend)
    assert lux.compile(pickle.loads(pickle.dumps(source(backend))), backend=backend) is kernels[0]


@on_devices
def test_a_file_is_keyed_by_its_content_and_its_headers_and_not_by_its_place(backend, tmp_path):
    name = "k.WGSL" if backend == "webgpu" else "k.cu"

    def load(folder, n):
        files = {
            name: '#include "../near.h"\n' + TEXTS[backend],
            "../near.h": "#include <far.h>",
            "inc/far.h": f"#define N {n}",
        }
        write(tmp_path / folder / "deep", files)
        options = ["-I", f"{tmp_path / folder}/deep/inc"]
        return lux.compile(lux.KernelSource.from_file(tmp_path / folder / "deep" / name, "a", options), backend=backend)

    first, moved, edited = load("one", 7), load("two", 7), load("one", 8)
    assert (first is moved, value(first), value(edited)) == (True, 7, 8)


@on_devices
def test_a_closed_kernel_raises_and_the_next_compile_comes_from_disk(backend, cold_cache):
    with compiled(backend, n=31) as kernel:
        assert (kernel.origin, value(kernel)) == ("compiled", 31)
    kernel.close()
    with pytest.raises(lux.LaunchError, match="closed"):
        value(kernel)
    with lux.options(jit=False):
        again = compiled(backend, n=31)
        assert (again.origin, value(again)) == ("disk-cache", 31)
        with pytest.raises(lux.KernelNotFound, match="forbids compiling"):
            compiled(backend, n=32)


@on_devices
def test_threads_that_ask_at_once_cause_one_compile(backend, monkeypatch, cold_cache):
    compiles, real, together = [], cached.compile, threading.Barrier(8)
    monkeypatch.setattr(cached, "compile", lambda request: compiles.append(request) or real(request))
    with ThreadPoolExecutor(8) as pool:
        kernels = set(pool.map(lambda _: (together.wait(), compiled(backend, n=41))[1], range(8)))
    assert (len(kernels), len(compiles)) == (1, 1)


@on_devices
def test_the_runtime_uses_its_devices_cache_and_clearing_it_spares_kernels_in_use(backend):
    cache = lux.kernel_cache(backend)
    cache.clear()
    before = cache.stats()
    kernel, _ = (compiled(backend, n=51) for _ in range(2))
    after = cache.stats()
    assert (after.count, after.hits - before.hits, after.misses - before.misses) == (1, 1, 1)
    assert after.memory_bytes > 0
    cache.clear()
    assert (cache.stats().count, value(kernel)) == (0, 51)


@on_devices
def test_entry_points_and_errors_are_named(backend):
    for wanted in (None, "c"):
        with pytest.raises(lux.KernelNotFound, match="It has a, b"):
            compiled(backend, wanted)
    with pytest.raises(lux.CompileError, match="oops") as caught:
        compiled(backend, n="oops")
    assert caught.value.path.startswith("<string>")
    assert caught.value.line == (2 if backend == "webgpu" else 1)


def test_a_variant_is_a_hashable_key_however_its_dtype_is_spelled():
    cache, kernel = lux.KernelCache(), object()
    cache.put(lux.Variant("k", np.float32, 256, flags=1), kernel)
    assert cache.get(lux.Variant("k", dtype="float32", size_hint=256, flags=1)) is kernel
    assert cache.get(lux.Variant("k", np.dtype("f"), 256)) is None
    stats = cache.stats()
    assert (stats.count, stats.hits, stats.misses) == (1, 1, 1)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: lux.KernelSource.from_string("", "opencl"), "unknown language"),
        (lambda: lux.KernelSource.from_string("", "spirv"), "from_binary takes bytes"),
        (lambda: lux.KernelSource.from_string("", "cuda", options="-DN=1"), "list of strings"),
        (lambda: lux.KernelSource.from_file("absent.cu"), "absent.cu: cannot be read"),
        (lambda: lux.KernelSource.from_file(ROOT / "README.md"), "cannot tell the language"),
        (lambda: lux.KernelSource.from_file(__file__), "only a build takes Triton's kernels"),
        (lambda: lux.KernelSource.from_binary(b"junk"), "is not a cubin"),
        (lambda: lux.compile("text"), "needs a KernelSource"),
    ],
)
def test_a_wrong_source_is_a_clear_error(make, message):
    with pytest.raises(lux.LuxError, match=message):
        make()
