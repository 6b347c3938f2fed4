"""Host arrays that are too large for WebGPU go to the next backend, with a warning at the caller's line."""

import inspect
import warnings

import numpy as np
import pytest

import lux_runtime as lux
from lux_runtime.backends import devices
from lux_runtime.package import entry_point
from support import AXPY, AXPY_TABLE, EXTERNAL, UNVALIDATED, arrays, assert_close, fresh

pytestmark = pytest.mark.webgpu

LIMIT = 512  # Bytes.
SMALL, LARGE = LIMIT // 4, LIMIT // 4 + 1
FILES = {
    "kernels/axpy.wgsl": AXPY["kernels/axpy.wgsl"],
    "kernels/alone.wgsl": AXPY["kernels/axpy.wgsl"].replace("fn axpy", "fn alone"),
    "kernels/k.wgsl": """
        @group(0) @binding(0) var image: texture_2d<f32>;
        @group(0) @binding(1) var<storage, read_write> out: array<f32>;
        @compute @workgroup_size(1) fn corner() { out[0] = textureLoad(image, vec2(0), 0).x; }
    """,
    "PKG/reference.py": AXPY["PKG/reference.py"] + "def corner(image, out):\n    out[0] = image[0, 0]\n",
}
TABLES = f'{EXTERNAL}{UNVALIDATED}{AXPY_TABLE}[tool.lux.kernels."k.corner"]\nreference = "PKG.reference:corner"\n'


@pytest.fixture(scope="module")
def project(sample):
    return sample(FILES, TABLES)


@pytest.fixture
def dispatches(project, hardware_adapter, monkeypatch):
    """A WebGPU device with low limits, and a list that grows with each of its launches."""
    from lux_runtime.backends.webgpu.program import WebGpuProgram

    limits, seen, dispatch = devices.open_device("webgpu").native.limits, [], WebGpuProgram._dispatch
    monkeypatch.setitem(limits, "max-storage-buffer-binding-size", LIMIT)
    monkeypatch.setitem(limits, "max-texture-dimension-2d", SMALL)
    monkeypatch.setattr(WebGpuProgram, "_dispatch", lambda *arguments: seen.append(dispatch(*arguments)))
    monkeypatch.setattr(entry_point, "_warned_for", set())
    return seen


def callers(axpy):
    """By kind, a function that returns 2 * x + y."""
    op = lux.op(axpy, inputs={"x": "n", "y": "n"}, outputs={"out": "n"}, values={"a": 2.0}, threads="n")

    def launch(x, y, run=axpy):
        out = np.full_like(x, np.nan)
        run(a=2.0, x=x, y=y, out=out, n=x.size, threads=x.size)
        return out

    def bound(x, y):
        return launch(x, y, run=lambda **keywords: axpy.bind(**keywords)())

    return {"launch": launch, "bound": bound, "op": op, "function": lux.function(lambda x, y: op(x, y))}


@pytest.mark.parametrize("kind", ["launch", "bound", "op", "function"])
def test_only_the_calls_that_are_too_large_move(project, dispatches, kind):
    call = callers(fresh(project.module("axpy"), "axpy"))[kind]
    with pytest.warns(RuntimeWarning, match="webgpu: x is too large .*binding-size, 512 bytes") as caught:
        for n in (LARGE, LARGE, LARGE + 1, SMALL, SMALL, SMALL, LARGE, SMALL - 1):
            x, y, _ = arrays(n)
            dispatches.clear()
            assert_close(call(x, y), 2 * x + y)
            assert len(dispatches) == (n <= SMALL)
    assert len(caught) == 1


@pytest.mark.filterwarnings("ignore:.*not on a GPU")
def test_a_call_moves_before_it_writes_even_if_only_a_later_workspace_is_too_large(project, dispatches):
    axpy = fresh(project.module("axpy"), "axpy")

    @lux.function(mutates=["total"])
    def add_to(total, x):
        before, scratch = lux.empty_like(x), lux.empty(LARGE, x.dtype)
        axpy(a=0.0, x=x, y=total, out=before, n=x.size, threads=x.size)
        axpy(a=1.0, x=x, y=before, out=total, n=x.size, threads=x.size)
        axpy(a=1.0, x=x, y=x, out=scratch, n=x.size, threads=x.size)

    x, total, _ = arrays(SMALL)
    expected = total + x
    add_to(total, x)
    assert_close(total, expected)
    assert not dispatches


def test_an_image_that_is_too_large_moves_too(project, dispatches):
    image, out = np.random.default_rng(0).random((2, LARGE), np.float32), np.full(1, np.nan, "f")
    with pytest.warns(RuntimeWarning, match="max-texture-dimension-2d"):
        project.entry("k", "corner")(image, out, grid=1)
    assert out[0] == image[0, 0]


def test_a_call_that_cannot_move_gets_the_limit_as_its_error(project, dispatches):
    x, y, _ = arrays(LARGE)
    op, alone = (callers(project.entry(family))["op"] for family in ("axpy", "alone"))
    for call in (
        lambda: alone(x, y),
        lambda: op(x, y, backend="webgpu"),
        lambda: op(lux.to_device(x, "webgpu"), lux.to_device(y, "webgpu")),
    ):
        with pytest.raises(lux.ArgumentError, match="max-storage-buffer-binding-size, 512 bytes; got 516"):
            call()


@pytest.mark.parametrize("kind", ["op", "function"])
def test_the_warning_points_at_the_line_that_called(project, dispatches, kind):
    call, (x, y, _) = callers(fresh(project.module("axpy"), "axpy"))[kind], arrays(LARGE)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        line, _ = inspect.currentframe().f_lineno, call(x, y)
    assert [(warning.filename, warning.lineno) for warning in caught] == [(__file__, line)]
