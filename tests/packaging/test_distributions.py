"""Real wheels and sdists, through real frontends, installed in clean environments."""

import os
import re
import shutil
import sys
import tarfile
import zipfile
from importlib import metadata

import pytest

from support import AXPY_CU, AXPY_WGSL, ROOT, UV, environment, needs_nvrtc, run, write

pytestmark = [pytest.mark.packaging, needs_nvrtc]

PYTHON = sys.executable
BACKENDS = {
    "hatchling": ("hatchling.build", "[tool.hatch.build.hooks.lux]"),
    "setuptools": ("setuptools.build_meta", "[tool.lux]"),
}
FILES = {
    "project/kernels/axpy.cu": '#include "../../common/b.cuh"\n#include "ignored.h"\n' + AXPY_CU,
    "project/kernels/axpy.wgsl": AXPY_WGSL,
    "project/kernels/ignored.h": "// Not under version control.",
    "project/.gitignore": "ignored.h\n",
    "project/PKG/__init__.py": "",
    "project/PKG/reference.py": "def axpy(a, x, y, out, n):\n    out[:n] = a * x[:n] + y[:n]\n",
    "common/b.cuh": "#define FROM_ABOVE 1\n",
}
TABLES = '[tool.lux.cuda]\ntargets = ["8.0+PTX"]\n[tool.lux.kernels.axpy]\nreference = "mypkg.reference:axpy"\n'
LAUNCH = """
import numpy as np
from mypkg._kernels import registry
from mypkg._kernels.axpy import axpy
x, out = np.random.default_rng(0).random(99, "f"), np.full(99, np.nan, "f")
axpy(2.0, x, x, out, 99, threads=99)
print("launched", np.allclose(out, 3 * x), [binary.target for binary in registry("cuda").find("axpy").binaries])
"""
FUNCTION = """
from mypkg._kernels import lux
@lux.function
def tripled(x):
    out = lux.empty_like(x)
    axpy(2.0, x, x, out, x.size, threads=lux.next_power_of_2(x.size))
    return out
assert all(np.allclose(tripled(x), 3 * x) for _ in range(3))
"""
LAUNCHED = "launched True ['sm_80', 'compute_80']"
both_backends = pytest.mark.parametrize("backend", BACKENDS)


@pytest.fixture
def project(tmp_path, our_wheel):
    def make(backend="hatchling", layout="src", files=(), config="", url=None, top=tmp_path):
        package = "src/mypkg" if layout == "src" else "mypkg"
        module, table = BACKENDS[backend]
        text = (
            f'[build-system]\nrequires = ["{backend}", "hatch-lux @ {url or our_wheel.as_uri()}"]\nbuild-backend = "{module}"\n'
            f'[project]\nname = "mypkg"\nversion = "1"\nrequires-python = ">=3.11"\n{table}\n{config}\n{TABLES}'
        )
        everything = {**FILES, "project/pyproject.toml": text, **dict(files)}
        write(top, {name.replace("PKG", package): content for name, content in everything.items()})
        return top / "project"

    return make


def built(root, *kinds):
    """With no isolation, which is quick. With no kind, the wheel is built from the sdist."""
    shutil.rmtree(root / "dist", ignore_errors=True)
    run(PYTHON, "-m", "build", "--no-isolation", "--skip-dependency-check", *kinds, cwd=root)
    return next((root / "dist").glob("*.whl"))


def contents(wheel):
    with zipfile.ZipFile(wheel) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


FRONTENDS = {
    "pip": (PYTHON, "-m", "pip", "wheel", "--no-deps", "--wheel-dir", "dist", "."),
    "uv": (*UV, "build", "--python", PYTHON),
    "build": (PYTHON, "-m", "build", "--wheel", "--installer", "uv"),
    "hatch": (PYTHON, "-m", "hatch", "build", "--target", "wheel"),
}


@pytest.mark.parametrize(
    ("frontend", "backend", "origin"),
    [
        ("pip", "hatchling", "git"),
        ("pip", "setuptools", "wheel"),
        ("uv", "hatchling", "wheel"),
        ("uv", "setuptools", "git"),
        ("build", "hatchling", "git"),
        ("build", "setuptools", "wheel"),
        ("hatch", "hatchling", "wheel"),
    ],
)
def test_an_isolated_build_gives_a_wheel_that_needs_nothing_of_ours(
    project, request, tmp_path, cold_cache, frontend, backend, origin
):
    root = project(backend, url=f"git+{request.getfixturevalue('checkout').as_uri()}" if origin == "git" else None)
    run(
        *FRONTENDS[frontend],
        cwd=root,
        HATCH_DATA_DIR=tmp_path / "hatch",
        HATCH_ENV_TYPE_VIRTUAL_UV_PATH=shutil.which("uv", path=os.path.dirname(PYTHON)) or "",
    )
    (wheel,) = (root / "dist").glob("*.whl")
    assert wheel.name == "mypkg-1-py3-none-any.whl"
    python = environment(tmp_path / "clean", wheel, "numpy")
    shutil.rmtree(root)
    shutil.rmtree(tmp_path / "common")
    assert LAUNCHED in run(python, "-I", "-c", LAUNCH)
    assert "axpy (default) runs on host" in run(python, "-I", "-m", "mypkg._kernels")


def built_in_isolation(root, cuda_table):
    """The wheel's contents, with these lines in the place of the project's CUDA targets."""
    config = root / "pyproject.toml"
    config.write_text(config.read_text().replace('targets = ["8.0+PTX"]', cuda_table))
    run(*UV, "build", "--wheel", "--python", PYTHON, cwd=root)
    return contents(next((root / "dist").glob("*.whl")))


def test_toolkit_13_compiles_with_nvrtc_13(project, cold_cache):
    root = project(files={"project/kernels/reduce.cu": "#include <cub/cub.cuh>\n#include <mma.h>\n" + AXPY_CU})
    wheel = built_in_isolation(root, 'targets = ["sm_110"]\ntoolkit = "13"')
    assert b'"sm_110-' in wheel["mypkg/_kernels/reduce.py"]


def test_with_no_nvcc_installed_the_build_brings_one(project, cold_cache):
    root = project(files={"project/kernels/axpy.cu": "#include <vector>\n" + AXPY_CU})
    wheel = built_in_isolation(root, 'targets = ["sm_80"]\ncompiler = "nvcc"')
    assert b'"sm_80-' in wheel["mypkg/_kernels/axpy.py"]


@both_backends
def test_the_wheel_from_the_sdist_equals_the_direct_one(project, backend, tmp_path):
    root = project(backend, files={"more/extra.wgsl": AXPY_WGSL}, config='source = ["kernels", "../more"]')
    direct = contents(built(root, "--wheel"))
    assert contents(built(root)) == direct
    assert "mypkg/_kernels/extra.pyi" in direct
    assert not [name for name in direct if name.endswith((".gitignore", ".pyc", ".pth", ".cu"))]
    with tarfile.open(next((root / "dist").glob("*.tar.gz"))) as archive:
        names = archive.getnames()
    assert len(names) == len(set(names))
    assert not [name for name in names if "_kernels" in name]


def test_two_folders_with_cold_caches_give_identical_wheels_and_setuptools_the_same_modules(
    project, tmp_path, monkeypatch
):
    wheels = []
    for folder, backend in (("one", "hatchling"), ("the [other] é", "hatchling"), ("flat", "setuptools")):
        monkeypatch.setenv("LUX_CACHE_DIR", str(tmp_path / folder / "cache"))
        wheels.append(built(project(backend, "flat", top=tmp_path / folder), "--wheel"))
    assert wheels[0].read_bytes() == wheels[1].read_bytes()
    modules = [{name: data for name, data in contents(wheel).items() if name.startswith("mypkg/")} for wheel in wheels]
    assert modules[0] == modules[2]


SETUP = """
    from setuptools import Extension, setup
    from setuptools.command.build import build
    from setuptools.command.build_py import build_py

    class CompiledVariant(build):
        sub_commands = [("build_py", None), ("build_ext", None)]

    class BuildPy(build_py):
        def run(self):
            super().run()
            open(f"{self.build_lib}/mypkg/own.py", "w").close()

    setup(cmdclass={"build": CompiledVariant, "build_py": BuildPy}, ext_modules=[Extension("mypkg.native", ["native.c"])])
"""


def test_setuptools_keeps_the_kernels_beside_its_own_commands_and_drops_a_deleted_one(project):
    files = {"project/setup.py": SETUP, "project/native.c": "int unused;", "project/kernels/gone.wgsl": AXPY_WGSL}
    root = project("setuptools", files=files)
    assert "mypkg/_kernels/gone.py" in contents(built(root, "--wheel"))
    (root / "kernels/gone.wgsl").unlink()
    names = " ".join(contents(built(root, "--wheel")))
    assert [part in names for part in ("_kernels/axpy.py", "own.py", "mypkg/native.", "gone")] == [
        True,
        True,
        True,
        False,
    ]


def test_setuptools_does_nothing_in_a_project_without_the_table(tmp_path):
    write(
        tmp_path,
        {"pyproject.toml": '[project]\nname = "a"\nversion = "1"', "src/a/__init__.py": "", "kernels/k.cu": "?"},
    )
    assert [name for name in contents(built(tmp_path, "--wheel")) if "dist-info" not in name] == ["a/__init__.py"]


@both_backends
def test_with_binaries_only_a_source_inside_the_package_stays_out_of_the_wheel(project, backend):
    files = {
        "project/PKG/gpu/axpy.cu": '#include "b.cuh"\n' + AXPY_CU,
        "project/PKG/gpu/b.cuh": "// blockIdx",
        "project/MANIFEST.in": "graft src",
    }
    wheel = built(project(backend, files=files, config='source = "src/mypkg/gpu"\nembed-sources = false'), "--wheel")
    assert not [name for name, data in contents(wheel).items() if b"blockIdx" in data]


@both_backends
def test_a_failed_kernel_is_a_message_and_no_traceback(project, backend):
    broken = AXPY_CU.replace("x[i]", "oops /* \N{GREEK SMALL LETTER ALPHA} */")
    root = project(backend, files={"project/kernels/axpy.cu": broken})
    printed = run(PYTHON, "-m", "build", "-nxw", cwd=root, check=False, PYTHONIOENCODING="cp1252")
    assert "oops /* \\u03b1 */" in printed
    assert 'kernels/axpy.cu:4: error: identifier "oops" is undefined' in printed
    assert "Traceback" not in printed


def test_without_isolation_a_missing_nvrtc_gets_the_install_command(project, our_wheel, tmp_path):
    python = environment(tmp_path / "bare", "hatchling", our_wheel)
    printed = run(*UV, "build", "--wheel", "--no-build-isolation", "--python", python, cwd=project(), check=False)
    assert 'NVRTC is not installed: pip install "cuda-bindings' in printed


@pytest.mark.parametrize(
    ("backend", "layout"), [("hatchling", "src"), ("hatchling", "flat"), ("setuptools", "src"), ("setuptools", "flat")]
)
def test_an_editable_install_follows_edits_with_nothing_of_ours_installed(project, tmp_path, backend, layout):
    root = project(backend, layout)
    python = environment(tmp_path / "clean", "numpy", "--editable", root)
    printed = run(python, "-c", f"import mypkg.reference\n{LAUNCH}", cwd=tmp_path)
    assert re.search(r"launched True \[('sm_80', )?'compute_80'\]", printed)  # That depends on this machine's GPU.
    look = "from mypkg._kernels import registry as r; print([(k.name, b', 77;' in k.binaries[-1].data) for k in r('cuda')])"

    def after(files, check=True):
        write(tmp_path, files)
        return run(python, "-c", look, cwd=tmp_path, check=check)

    new = '#include "../../common/b.cuh"\n__global__ void k(int* x) { *x = FROM_ABOVE; }'
    assert "[('axpy', False), ('new', False)]" in after({"project/kernels/new.cu": new})
    assert not re.findall("_lux_watch|watcher|lux-inputs", " ".join(contents(built(root, "--wheel"))))
    assert "[('axpy', False), ('new', True)]" in after({"common/b.cuh": "#define FROM_ABOVE 77"})
    assert 'new.cu:2: error: identifier "FROM_ABOVE" is undefined' in after({"common/b.cuh": ""}, check=False)
    (root / "kernels/new.cu").unlink()
    assert "[('axpy', False)]" in after({})
    assert not list(root.glob("src/mypkg/_kernels/new*" if layout == "src" else "mypkg/_kernels/new*"))


def test_an_external_runtime_is_imported_from_hatch_lux(project):
    wheel = built(project(config='runtime = "external"'), "--wheel")
    assert not [name for name in contents(wheel) if "/lux/" in name]
    assert LAUNCHED in run(
        PYTHON, "-c", f"{LAUNCH}import lux_runtime; assert isinstance(axpy, lux_runtime.EntryPoint)", PYTHONPATH=wheel
    )


def test_kernels_run_from_a_zip_and_from_a_frozen_program(project, tmp_path):
    root = project()
    assert LAUNCHED in run(PYTHON, "-c", LAUNCH, PYTHONPATH=built(root, "--wheel"))
    pytest.importorskip("PyInstaller")
    write(
        tmp_path,
        {
            "app.py": (LAUNCH + FUNCTION).replace(
                "from mypkg._kernels.axpy import axpy",
                "axpy = __import__('mypkg._kernels.' + 'axpy', fromlist=['axpy']).axpy",
            )
        },
    )
    python = environment(
        tmp_path / "freezer",
        "numpy",
        f"pyinstaller=={metadata.version('pyinstaller')}",
        next((root / "dist").glob("*.whl")),
    )
    run(python, "-m", "PyInstaller", "--log-level=ERROR", "app.py", cwd=tmp_path)
    assert LAUNCHED in run(tmp_path / "dist/app/app")


def test_the_newest_python_here_builds_and_runs(project, tmp_path):
    found = [path for minor in range(12, 20) if (path := _python(f"3.{minor}"))]
    if not found:
        pytest.skip("needs a Python newer than 3.11")
    run(*UV, "build", "--wheel", "--python", found[-1], cwd=(root := project()))
    assert LAUNCHED in run(
        environment(tmp_path / "new", "numpy", *(root / "dist").glob("*.whl"), python=found[-1]), "-c", LAUNCH
    )


def _python(version):
    pyenv = [*(ROOT.home() / ".pyenv/versions").glob(f"{version}.*/bin/python")]
    on_path = shutil.which(f"python{version}")
    return pyenv[-1] if pyenv else on_path if on_path and "shims" not in on_path else None
