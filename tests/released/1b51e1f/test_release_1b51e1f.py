"""The manual's examples as commit 1b51e1f released them. Never edit this folder: mend the product instead.

It uses nothing of the other tests but their markers, so that no change to them can weaken it.
"""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.skipif(sys.platform == "darwin", reason="NVIDIA has no compiler for macOS")
HERE = Path(__file__).parent

CALLING = """
import numpy as np

from lux_example._kernels import lux
from lux_example._kernels.axpy import axpy

n = 1000
x, y, out = np.random.default_rng(0).random((3, n), dtype=np.float32)
axpy(2.0, x, y, out, n, threads=n)
assert np.allclose(out, 2 * x + y)

on_device = [lux.to_device(array) for array in (x, y, out)]
step = axpy.bind(3.0, *on_device, n, threads=n)  # Checked once. It keeps its arrays alive.
step()
assert np.allclose(on_device[2].numpy(), 3 * x + y)

print(axpy.explain())  # What would run here, and why each other choice would not.
print(axpy.load().origin)

from lux_example._kernels.matmul import matmul

a, c = np.eye(64, dtype=np.float16), np.empty((64, 64), np.float16)
matmul.variant(STAGES=1)(a, a, c, 64, 64, 64, grid=1)
assert (c == a).all()
"""
LOADER = """
from lux_example._kernels import lux, registry

kernel = registry("cuda").find("binary_add")
assert (kernel.entry_point, kernel.language) == ("add", lux.Language.CUDA)
assert [parameter.name for parameter in kernel.parameters] == ["a", "b", "out", "n"]

cache = lux.KernelCache()
key = lux.Variant("add", dtype="float32", size_hint=0, flags=0)  # flags are bits, in the order configured
cache.put(key, registry("cuda").find("binary_add"))
assert cache.get(key) is not None and cache.stats().hits == 1  # also count, memory_bytes and misses
"""
PORTABILITY = """
import numpy as np

from lux_example._kernels import lux


def axpy(rng):
    for n in (1, 255, 100_003):
        x, y, out = rng.standard_normal((3, n), dtype=np.float32)
        yield lux.Case(2.5, x, y, out, n, threads=n)

with lux.options(backend="host", jit=False):  # also profile="fast"
    ...
"""
TUTORIAL = """
import numpy as np

from lux_example._kernels.axpy import axpy

x, y, out = np.random.default_rng(0).random((3, 1000), dtype=np.float32)
axpy(2.0, x, y, out, 1000, threads=1000)
print("correct:", np.allclose(out, 2 * x + y))
print(axpy.explain())
"""
NO_BUILD_STEP = """
import numpy as np
import lux_runtime as lux

text = "template <class T> __global__ void fill(T* out, T value) { out[threadIdx.x] = GAIN * value; }"
source = lux.KernelSource.from_string(text, lux.Language.CUDA, "fill<float>", ["-DGAIN=2"])
with lux.compile(source) as fill:
    fill(out := np.empty(32, np.float32), 1.5, grid=1, block=32)
"""
DEVICE_VARIABLES = """
blur.load("cuda").variable("taps").write([0.25, 0.5, 0.25])
"""
PYTORCH_OP = """
op = axpy.torch_op("mypkg::axpy", threads=lambda a, x, y, out, n: n)
op(2.0, x, y, out, x.numel())
"""
NAMES = """
ArgumentError Array BackendUnavailable Binary Case CompileError DeviceArray EmbeddedKernel EntryPoint Kernel KernelCache
KernelNotFound KernelSource Language LaunchError LuxError Parameter ParityError Registry Variant compile kernel_cache
load_binary options to_device verify
"""
TABLES = """
import pickle
import numpy as np
from lux_example._kernels import lux, registry
from lux_example._kernels.axpy import axpy
from lux_example._kernels.matmul import matmul

with axpy.load(backend=None, device=None) as kernel:
    assert isinstance(kernel, lux.Kernel) and isinstance(axpy, lux.EntryPoint)
    assert (kernel.entry_point, kernel.closed, kernel.shared_bytes) == ("axpy", False, 0)
    assert kernel.origin in ("embedded", "ptx", "reference")
    assert (kernel.registers is None) == (kernel.backend != "cuda")
    assert all(isinstance(parameter, lux.Parameter) for parameter in kernel.parameters)
    assert isinstance(lux.kernel_cache(backend=kernel.backend, device=None), lux.KernelCache)
    x, out = lux.to_device(np.ones(4, "f"), backend=kernel.backend, device=None), lux.to_device(np.zeros(4, "f"))
    x.write([1, 2, 3, 4])
    kernel.bind(2, x, x, out, 4, grid=1, block=256, shared=0)()
    assert (out.numpy().tolist(), out.shape, out.size, out.nbytes, len(out)) == ([3, 6, 9, 12], (4,), 4, 16, 4)
assert kernel.closed

variant = matmul.variant(dtype="float16", STAGES=1)
assert pickle.loads(pickle.dumps(variant)) is variant
embedded = registry("cuda").find("matmul", entry_point="matmul")
assert (embedded.name, embedded.backend, embedded.stage, "STAGES" in embedded.source) == ("matmul", "cuda", "compute", True)
assert embedded.binaries[0].variant == lux.Variant("matmul", "float32", 0, 0, (("STAGES", 3),))
assert lux.KernelSource.from_binary(embedded.binaries[0].data, entry_point=None, options=()).language == "cuda"
assert lux.Parameter("x", "buffer", "float32", True).replace(name="y").name == "y"
assert {result.status for result in lux.verify("lux_example._kernels", backends=["cuda", "webgpu"])} <= {"pass", "untried"}
"""


def python(root, *arguments, **environment):
    path = os.pathsep.join(filter(None, (str(root), os.environ.get("PYTHONPATH"))))
    environment = {**os.environ, "PYTHONPATH": path, "PYTHONDONTWRITEBYTECODE": "1", **environment}
    command = [sys.executable, *map(str, arguments)]
    done = subprocess.run(command, cwd=root, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def built(name, tmp_path_factory):
    root = shutil.copytree(HERE / name, tmp_path_factory.mktemp("released") / name)
    python(root, "-m", "hatch_lux", "build")
    return root


@pytest.fixture(scope="module")
def example(tmp_path_factory):
    return built("example", tmp_path_factory)


@pytest.fixture(scope="module")
def rebuilt(tmp_path_factory):
    return built("shapes", tmp_path_factory)


@pytest.mark.parametrize("backend", ["", "host"], ids=["automatic", "host"])
def test_the_examples_run(example, backend):
    code = "\n".join((CALLING, LOADER, PORTABILITY, TUTORIAL, TABLES))
    assert "correct: True" in python(example, "-c", code, LUX_BACKEND=backend)


@pytest.mark.gpu
def test_the_cuda_examples_run(example):
    pytest.importorskip("torch")
    code = [
        NO_BUILD_STEP,
        "print((out == 3).all())",
        "from lux_example._kernels.blur import blur",
        DEVICE_VARIABLES,
        "blur(out, grid=1, block=3); print(out[:3].tolist())",
        "import torch; from lux_example._kernels.axpy import axpy; x, y, out = torch.ones(3, 2, device='cuda')",
        PYTORCH_OP,
        "print(out.tolist())",
    ]
    assert python(example, "-c", "\n".join(code)).splitlines() == ["True", "[0.25, 0.5, 0.25]", "[3.0, 3.0]"]


def test_every_public_name_is_there(example):
    for module in ("lux_runtime", "lux_example._kernels.lux"):
        code = f"import {module} as lux; print(*(getattr(lux, name) and name for name in {NAMES.split()}))"
        assert python(example, "-c", code).split() == NAMES.split()


def test_the_commands_keep_their_flags_and_their_json(example):
    def lux(*arguments):
        return json.loads(python(example, "-m", "hatch_lux", *arguments, "--json"))

    (checked,) = lux("check", "kernels/axpy.cu", "-I", "kernels", "--target", "sm_80")["files"]
    assert checked.keys() >= {"path", "ok", "entry_points", "error", "line", "language", "signatures"}
    assert checked["signatures"]["axpy"][:2] == ["a: float", "x: const float*"]
    assert lux("build", ".").keys() >= {"module", "output", "families", "entry_points", "targets", "cache_hits"}
    assert lux("list", "lux_example")["kernels"][0].keys() >= {
        "family",
        "entry_point",
        "parameters",
        "variants",
        "gpus",
    }
    assert lux("verify", "lux_example._kernels", "--backend", "webgpu")["results"][0].keys() >= {"kernel", "status"}
    assert lux("cache", "info").keys() >= {"folder", "entries", "bytes", "limit"}
    assert {check["name"] for check in lux("doctor")["checks"]} >= {"cuda", "webgpu", "metal", "nvrtc", "nvcc", "cache"}
    assert "axpy (default) runs on" in python(example, "-m", "lux_example._kernels")


def test_parity_records_keep_their_digests(rebuilt):
    recorded = json.loads((HERE / "shapes/lux-parity.json").read_text())["kernels"]
    expected = {(name, backend, it["digest"]) for name, found in recorded.items() for backend, it in found.items()}
    for root in (HERE / "shapes", rebuilt):
        results = json.loads(python(root, "-m", "hatch_lux", "verify", "shapes", "--json"))["results"]
        assert {(result["kernel"], result["backend"], result["digest"]) for result in results} == expected


def test_stored_modules_and_stubs_find_their_imports(tmp_path):
    pytest.importorskip("mypy")
    assert "k (default)" in python(HERE / "shapes", "-m", "shapes._kernels")
    shutil.copytree(HERE / "shapes/shapes", tmp_path / "shapes")
    (tmp_path / "use.py").write_text(
        "from shapes._kernels.assembly import k\n"
        "k(1.0, None, 0, 0, threads=1)\n"
        "k(1.0, None, 0, 0, thread=1)  # type: ignore[call-arg]\n"
    )
    assert "Success" in python(tmp_path, "-m", "mypy", "--strict", "use.py")
