"""What a downstream project's editors and checkers make of the generated package."""

import json
import re
import sys
from pathlib import Path

import pytest

from support import AXPY, ONE_TARGET, needs_nvrtc, run, write

pytestmark = needs_nvrtc

USE = """
import numpy as np

from PKG._kernels import lux, registry
from PKG._kernels.axpy import axpy
from PKG._kernels.other import conv, int_, tile

x = np.zeros(4, np.float32)
axpy(2.0, x, x, lux.to_device(x), 4, threads=4)
axpy(np.float32(2), x, x, x, np.int32(4), grid=(1, 1), block=32, backend="cuda")
axpy.bind(2, x, x, x, 4, threads=4)()
print(axpy.load("cuda").origin, axpy.explain(), registry("cuda").find("axpy"))
tile.variant(dtype="float16", flags=["RELU"], STAGES=3)(x, True, threads=1)
int_(threads=1)
axpy(2.0, x, n=4, out=lux.pointer(x), y=x, threads=4)
conv({"x": x, "n": 4, "window": {"taps": [1.0, 2.0, 3.0]}, "in": None}, 1j, threads=1)
conv(bytes(64), z=1, threads=1)
conv({"n": 4.0}, 1j, threads=1)  # wrong
conv({"m": 4}, 1j, threads=1)  # wrong
conv({"window": {"tap": 1}}, 1j, threads=1)  # wrong
total: np.ndarray[tuple[int], np.dtype[np.float32]] = axpy.op(x, y=x, a=2.0, out=x)
shape: tuple[int, ...] = axpy.op(lux.to_device(x), lux.to_device(x), 2).shape
lux.op(axpy, inputs={"x": "n", "y": "n"}, outputs={"out": "n"}, threads="n")(x, x, 1.0)
axpy.op(x, x)  # wrong
axpy.op(x, x, 2.0, x)  # wrong
axpy.op(x, x, 2.0, threads=4)  # wrong
axpy.op(x, x, 2.0).numpy()  # wrong
axpy(2.0, x, x, x, count=4, threads=4)  # wrong
axpy(2.0, x, x, 4, threads=4)  # wrong
axpy(2.0, x, x, x, 4.0, threads=4)  # wrong
axpy(2.0, [1.0], x, x, 4, threads=4)  # wrong
axpy(2.0, x, x, x, 4, thread=4)  # wrong
tile.variant(flags=["GELU"])  # wrong
tile.variant(STAGES=2.5)  # wrong
"""
FUNCTIONS = """
from typing import Any, TypeVar, assert_type

import numpy as np
from numpy.typing import NDArray

from PKG._kernels import lux
from PKG._kernels.axpy import axpy

A = TypeVar("A", bound=Any)

@lux.function
def same(x: A, factor: float = 1.0) -> A:
    out = lux.empty_like(x)
    axpy(factor, lux.contiguous(x), x[0], out, x.size, threads=x.size, pdl=True)
    return out

@lux.function(outputs=["out", "rest"], mutates=["x"])
def pair(x: Any, *, rows: int) -> tuple[Any, Any | None]:
    out = lux.zeros((rows, lux.next_power_of_2(x.shape[1])), x.dtype)
    blocks = min(lux.ceil_div(out.size, 256), lux.multiprocessors())
    axpy(1.0, x.T, out[0], out.view("float32"), out.stride(0), grid=blocks, shared=32 * out.itemsize)
    axpy(1.0, x, x, out, rows / 2, grid=blocks)  # wrong
    return out.reshape(-1), None

def use(x: NDArray[np.float32]) -> None:
    assert_type(same(x, factor=2.0), NDArray[np.float32])
    assert_type(same(lux.to_device(x)), lux.DeviceArray)
    assert_type(pair(x, rows=2), tuple[Any, Any | None])
    op: lux.Op = same
    print(op, same.torch_op(), lux.verify(same, reference=np.negative, cases=[lux.Case(x)]))
    same(x, "2")  # wrong
    same(x).numpy()  # wrong
    pair(x, 2)  # wrong
    pair(x)  # wrong
"""
OTHER = """
#include <complex>
template <class T, int STAGES> __global__ void tile(T* lambda, bool self) {} // RELU
__global__ void int_() {}
struct Window { float taps[3]; };
struct Params { const float* x; int n; Window window; void* in; };
__global__ void conv(Params params, std::complex<float> z) {}
"""
USES = {"use.py": USE, "launchers.py": FUNCTIONS}
WRONG = {
    (name, number)
    for name, text in USES.items()
    for number, line in enumerate(text.split("\n"), 1)
    if line.endswith("# wrong")
}


@pytest.fixture(scope="module", params=["bundled", "minimal"])
def project(request, sample):
    table = '[tool.lux.kernels."other.tile"]\ndtypes = ["float32"]\nflags = ["RELU"]\nparams.STAGES = [2]'
    table += '\n[tool.lux.kernels.axpy.op]\ninputs = { x = "n", y = "n" }\noutputs.out = "n"\nthreads = "n"'
    project = sample(
        {**AXPY, "kernels/other.cu": OTHER},
        f'[tool.lux]\nruntime = "{request.param}"\ncuda.targets = ["compute_75"]\n{table}',
    )
    project.write({f"PKG/{name}": text.replace("PKG", project.name) for name, text in USES.items()})
    project.write({"PKG/reference.py": ""})
    project.build()
    return project


def test_mypy_strict_rejects_the_wrong_calls_and_nothing_else(project):
    pytest.importorskip("mypy")
    cache = project.root.parent / "mypy"  # The two projects share what it finds of NumPy.
    printed = run(sys.executable, "-m", "mypy", "--strict", "--cache-dir", cache, "src", cwd=project.root, check=False)
    assert {(name, int(line)) for name, line in re.findall(r"(\w+\.pyi?):(\d+): error", printed)} == WRONG


def test_pyright_rejects_the_wrong_calls_and_nothing_else(project):
    pytest.importorskip("pyright")
    files = [*(project.output.parent / name for name in USES), *project.output.glob("*.pyi")]
    command = sys.executable, "-m", "pyright", "--outputjson", "--pythonpath", sys.executable
    found = json.loads(run(*command, *files, cwd=project.root, check=False, PYRIGHT_PYTHON_IGNORE_WARNINGS=1))
    assert {(Path(it["file"]).name, it["range"]["start"]["line"] + 1) for it in found["generalDiagnostics"]} == WRONG


def test_ruff_has_no_complaint_even_where_it_ignores_gitignore(project):
    pytest.importorskip("ruff")
    for command in (["check"], ["format", "--check"]):
        assert "error" not in run(
            sys.executable, "-m", "ruff", *command, "--no-respect-gitignore", project.output, cwd=project.root
        )


def test_the_comment_above_a_kernel_is_its_docstring(project):
    assert (
        '"""out = a * x + y, for n elements. It needs one thread for each."""'
        in (project.output / "axpy.pyi").read_text()
    )


def test_mypy_reads_the_stubs_of_an_installed_package_that_is_not_typed_itself(project, tmp_path):
    pytest.importorskip("mypy")
    lines = f"from {project.name}._kernels.other import int_", "int_(threads=1)", "int_(thread=1)"
    write(tmp_path, {"user.py": "\n".join(lines)})
    # To mypy, a folder on Python's own path is one of installed packages.
    options = "--cache-dir", project.root.parent / "mypy"
    printed = run(
        sys.executable, "-m", "mypy", *options, "user.py", cwd=tmp_path, check=False, PYTHONPATH=project.root / "src"
    )
    assert re.findall(r"user\.py:(\d+): error", printed) == ["3"]


MARKUP = """
    // Scales *all of in_ by |a|, `exactly
    //   - indented
    // and_ not.
    __global__ void scale_(const float* in, float* out_, float a, int n) { *out_ = a * *in; }
    // Gathers **p.
    template <class T> __global__ void gather(T** p, const T* in_) {}
    __global__ void bare(float* x_) {}
"""


def test_sphinx_lists_a_familys_kernels_and_ops_and_takes_no_text_for_markup(sample, tmp_path):
    pytest.importorskip("sphinx")
    op = '[tool.lux.kernels."k__.scale_".op]\ninputs.in = "*n"\noutputs.out_ = "*n"\nthreads = "n"'
    project = sample({"kernels/k`_.cu": MARKUP}, ONE_TARGET + op)
    project.build()
    page = f".. automodule:: {project.name}._kernels.k__\n   :members:\n   :undoc-members:\n"
    write(tmp_path, {"conf.py": 'extensions = ["sphinx.ext.autodoc", "sphinx.ext.napoleon"]', "index.rst": page})
    run(sys.executable, "-m", "sphinx", "-W", "-b", "text", tmp_path, tmp_path / "out", PYTHONPATH=project.root / "src")
    text = (tmp_path / "out/index.txt").read_text()
    for expected in ("k__.gather", "gather(p: T**, in_: const T*)", "Gathers **p.", "scale_.op(in_: Array[*n]", "|a|"):
        assert expected in text
