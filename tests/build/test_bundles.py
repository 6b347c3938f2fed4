"""What is precompiled runs with no compiler in the bundle. What is not gets an error that names `runtime`."""

import ast
import importlib
import io
import shutil
import zipfile

import numpy as np
import pytest

import lux_runtime
from hatch_lux.emit.stripping import stripped
from support import AXPY_CU, AXPY_WGSL, CUDA, ROOT, WEBGPU, arrays, assert_close, needs_nvrtc

pytestmark = needs_nvrtc

NAMES_THE_KEY = 'runtime = "minimal"'
COUNT = """
    @group(0) @binding(0) var<storage, read_write> out: array<u32>;
    @group(0) @binding(1) var<uniform> turns: u32;
    override STEP: u32 = 1;
    @compute @workgroup_size(1) fn count(@builtin(global_invocation_id) id: vec3u) {
        var total = id.x;
        for (var turn = 0u; turn < turns; turn++) { total += STEP; }
        out[id.x] = total;
    }
"""
FILES = {"kernels/axpy.cu": AXPY_CU, "kernels/axpy.wgsl": AXPY_WGSL, "kernels/count.wgsl": COUNT}
TARGET = 'cuda.targets = ["compute_75"]\n'


@pytest.fixture(scope="module", params=["deleted", "minimal"])
def project(request, sample):
    """A package with no compiler: one from which it was deleted, and one that was built without it."""
    if request.param == "minimal":
        return sample(FILES, f"[tool.lux]\n{NAMES_THE_KEY}\n{TARGET}")
    project = sample(FILES, f"[tool.lux]\n{TARGET}")
    project.build()
    shutil.rmtree(project.output / "lux/compiler")
    return project


@pytest.mark.parametrize("backend", [CUDA, WEBGPU])  # For cpu, see tests/cpu/test_builds.py.
def test_a_precompiled_kernel_runs(project, backend):
    x, y, out = arrays(1000)
    project.entry("axpy")(2.0, x, y, out, 1000, threads=1000, backend=backend)
    assert_close(out, 2 * x + y)


@pytest.mark.parametrize("backend", [CUDA, WEBGPU])
def test_a_function_runs(project, backend):
    lux, axpy = project.lux, project.entry("axpy")

    @lux.function
    def times_four(x):
        twice, out = lux.empty(x.shape, x.dtype), lux.empty(x.shape, x.dtype)
        axpy(1.0, lux.contiguous(x), lux.contiguous(x), twice, x.size, threads=x.size)
        axpy(1.0, twice, twice, out, x.size, threads=x.size)
        return out

    for n in (5, 300, 7):
        x = arrays(2 * n)[0]
        assert_close(times_four(x[::2], backend=backend), 4 * x[::2])
        assert_close(times_four(lux.to_device(x, backend)).numpy(), 4 * x)
    if not (project.output / "lux/tools/trial.py").exists():
        with pytest.raises(lux.LuxError, match=NAMES_THE_KEY):
            lux.verify(times_four, reference=lambda x: 4 * x, cases=[lux.Case(x)])


def test_a_function_cannot_call_the_kernels_and_ops_of_another_package(project):
    axpy, function = project.entry("axpy"), project.lux.function(lambda x: None)
    for body in (lambda x: axpy(1.0, x, x, x, 4, threads=4), lambda x: function(x)):
        with pytest.raises(TypeError, match=r"got a lux_runtime.Placeholder|of another package"):
            lux_runtime.function(body)(arrays(4)[0])


def test_cuda_launches_on_a_fake_driver(project):
    printed = project.python(f"""
        import sys
        sys.path.append({str(ROOT / "tests")!r})
        import numpy as np
        from fakes import driver, kernels
        from PKG._kernels.lux.backends.cuda import driver as bundled
        fake = kernels.install(driver.FakeDriver((80,)))
        bundled.api = lambda: fake
        from PKG._kernels.axpy import axpy
        x, out = np.arange(3, dtype="f"), np.full(3, np.nan, "f")
        axpy(2.0, x, x, out, 3, threads=3, backend="cuda")
        print(out)
    """)
    assert printed == "[0. 3. 6.]\n"


@pytest.mark.webgpu
def test_wgsl_with_a_loop_runs_on_a_long_grid(project):
    out = np.full(70_000, 7, np.uint32)
    project.entry("count")(out, 3, threads=out.size, backend="webgpu")
    assert (out == np.arange(out.size) + 3).all()


@pytest.mark.webgpu
def test_what_needs_a_compile_names_the_key(project):
    with pytest.raises(project.lux.BackendUnavailable, match=NAMES_THE_KEY):
        project.entry("count").variant(STEP=2).load("webgpu")
    with pytest.raises(project.lux.BackendUnavailable, match=NAMES_THE_KEY):
        project.lux.KernelSource.from_string(COUNT, "wgsl")


def test_the_doctor_says_that_there_is_no_compiler(project):
    assert NAMES_THE_KEY in project.python("from PKG._kernels.lux.doctor import main; main('PKG._kernels', [])")


@pytest.mark.parametrize(("suffix", "absent"), [("cu", "webgpu"), ("wgsl", "cuda")])
def test_a_minimal_bundle_has_only_the_backends_that_it_uses(sample, suffix, absent):
    name = f"kernels/axpy.{suffix}"
    project = sample({name: FILES[name]}, f"[tool.lux]\n{NAMES_THE_KEY}\n{TARGET}")
    with pytest.raises(project.lux.BackendUnavailable, match=NAMES_THE_KEY):
        project.lux.default_device(absent)
    assert not [path for path in project.generated() if path.startswith((f"lux/backends/{absent}/", "lux/compiler"))]

    # No module that is left needs one that is not.
    for path in project.generated():
        if path.startswith("lux/") and path.endswith(".py"):
            try:
                importlib.import_module(f"{project.name}._kernels.{path[:-3].replace('/', '.')}")
            except (ModuleNotFoundError, KeyError) as error:
                assert "'torch'" in str(error) or "'jax'" in str(error)


def test_a_minimal_bundle_for_cuda_zips_to_under_345_kb(sample):
    project = sample({"kernels/axpy.cu": AXPY_CU}, f"[tool.lux]\n{NAMES_THE_KEY}\n{TARGET}")
    project.build()
    with zipfile.ZipFile(buffer := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for path, content in project.generated().items():
            archive.writestr(f"{project.name}/_kernels/{path}", content)
    assert len(buffer.getvalue()) <= 338_000  # A wheel adds its RECORD, of 7 KB.


def test_a_file_that_could_never_run_gets_a_warning(sample):
    project = sample({"kernels/axpy.cu": AXPY_CU}, f"[tool.lux]\n{NAMES_THE_KEY}\ncuda.targets = []")
    project.build()
    assert any("kernels/axpy.cu: warning: it cannot run" in line for line in project.said)


def test_stripping_changes_no_code_and_no_line_number():
    def code_of(source):
        tree = ast.parse(source)
        for node in ast.walk(tree):
            if isinstance(node, ast.arg):
                node.annotation = None
            if isinstance(node, ast.FunctionDef):
                node.returns = None
            if isinstance(node, (ast.Module, ast.ClassDef, ast.FunctionDef)) and ast.get_docstring(node):
                del node.body[0]
        return ast.dump(tree), [node.lineno for node in ast.walk(tree) if isinstance(node, ast.stmt)]

    for path in (ROOT / "runtime/lux_runtime").rglob("*.py"):
        source = path.read_text("utf-8")
        assert code_of(stripped(source)) == code_of(source), path


def test_each_public_name_keeps_a_docstring_with_an_example(project):
    names = set(project.lux.__all__) - {"Array"}  # That is only a type, for annotations.
    assert [name for name in names if "Example:" not in (getattr(project.lux, name).__doc__ or "")] == []
