"""Small projects and kernels that many tests share."""

import importlib
import inspect
import itertools
import os
import re
import subprocess
import sys
from contextlib import suppress
from pathlib import Path
from textwrap import dedent

import numpy as np
import pytest

from hatch_lux import pipeline
from hatch_lux.config.project import Project
from lux_compiler import readers
from lux_runtime.family import Family
from lux_runtime.model.compilation import Request, Sources

pytest.register_assert_rewrite("support.launches")

ROOT = Path(__file__).parents[2]
UV = sys.executable, "-m", "uv"
AXPY_CU = (ROOT / "example_project/kernels/axpy.cu").read_text()
AXPY_WGSL = (ROOT / "example_project/kernels/axpy.wgsl").read_text()
AXPY = {
    "kernels/axpy.cu": AXPY_CU,
    "kernels/axpy.wgsl": AXPY_WGSL,
    "PKG/reference.py": "def axpy(a, x, y, out, n):\n    out[:n] = a * x[:n] + y[:n]\n",
}
AXPY_TABLE = '[tool.lux.kernels.axpy]\nreference = "PKG.reference:axpy"\n'
ONE_TARGET = '[tool.lux.cuda]\ntargets = ["compute_75"]\n'
UNVALIDATED = "[tool.lux.webgpu]\nvalidate = false\n"  # To validate, a build starts wgpu in a new process.
EXTERNAL = '[tool.lux]\nruntime = "external"\n'

CUDA = pytest.param("cuda", marks=pytest.mark.gpu)
CPU = pytest.param("cpu", marks=pytest.mark.cpu)
WEBGPU = pytest.param("webgpu", marks=pytest.mark.webgpu)
ANYWHERE = [CUDA, CPU, WEBGPU, "host", "fake-cuda"]
on_cuda_and_cpu = pytest.mark.parametrize("backend", [CUDA, CPU])
on_cuda_cpu_and_host = pytest.mark.parametrize("backend", [CUDA, CPU, "host"])
on_devices = pytest.mark.parametrize("backend", [CUDA, CPU, WEBGPU])
on_every_backend = pytest.mark.parametrize("backend", [CUDA, CPU, WEBGPU, "host"])
needs_nvrtc = pytest.mark.skipif(sys.platform == "darwin", reason="NVIDIA has no compiler for macOS")

_numbers = itertools.count()


def normal(*shape, dtype=np.float32):
    return np.random.default_rng(sum(shape)).standard_normal(shape).astype(dtype)


def write(root, files):
    for name, content in files.items():
        path = root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else dedent(content).encode())


def link(path, target):
    """A symbolic link, or else the test skips. Windows lets few users make one, and Wine only pretends to."""
    with suppress(OSError):
        path.symlink_to(target, target_is_directory=True)
    if not path.is_symlink():
        pytest.skip("needs symbolic links")


class Sample:
    """A project in a folder. PKG stands for its package, whose name no other test has imported."""

    def __init__(self, root, files, config="", name=None):
        self.root = root
        self.name = name or f"pkg{next(_numbers)}"
        self.output = root / "src" / self.name / "_kernels"
        self.said = []
        self.write({"PKG/__init__.py": "", **files})
        self.configure(config)

    def write(self, files):
        write(self.root, {name.replace("PKG", f"src/{self.name}"): content for name, content in files.items()})

    def configure(self, config):
        head = f'[project]\nname = "{self.name}"\nversion = "1"\n\n[tool.hatch.build.hooks.lux]\n\n'
        (self.root / "pyproject.toml").write_text(head + dedent(config).replace("PKG", self.name), "utf-8")

    def build(self):
        self.said.clear()
        return pipeline.build(Project.load(self.root), self.said.append).summary

    def module(self, family=None):
        if not self.output.exists():
            self.build()
        if str(self.root / "src") not in sys.path:
            sys.path.insert(0, str(self.root / "src"))
        importlib.invalidate_caches()
        return importlib.import_module(".".join(filter(None, (self.name, "_kernels", family))))

    @property
    def lux(self):
        return self.module().lux

    def entry(self, family, name=None):
        return getattr(self.module(family), name or family)

    def find(self, backend, family, entry_point=None):
        return self.module().registry(backend).find(family, entry_point)

    def generated(self):
        """What a wheel would hold of the generated package."""
        paths = (path for path in self.output.rglob("*") if path.is_file() and "__pycache__" not in path.parts)
        return {
            path.relative_to(self.output).as_posix(): path.read_bytes() for path in paths if path.name != ".gitignore"
        }

    def python(self, code, **environment):
        path = os.pathsep.join(filter(None, (str(self.root / "src"), os.environ.get("PYTHONPATH"))))
        return python(dedent(code).replace("PKG", self.name), PYTHONPATH=path, **environment)


def run(*command, cwd=None, check=True, **environment):
    """What a command printed, on both streams."""
    done = subprocess.run(
        [*map(str, command)],
        cwd=cwd,
        env={**os.environ, **{name: str(value) for name, value in environment.items()}},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )
    assert (done.returncode == 0) == check, done.stdout
    return done.stdout


def python(code, **environment):
    return run(sys.executable, "-c", dedent(code), **environment)


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text("utf-8"), re.MULTILINE | re.DOTALL)


def saved_files(page):
    """The files that a page of the manual tells its reader to save, by path."""
    pattern = r"Save this as `([^`]+)`:\n\n```\w+\n(.*?)^```"
    return dict(re.findall(pattern, page.read_text("utf-8"), re.MULTILINE | re.DOTALL))


def program(page):
    """The Python of a page that is no file to save, as one program."""
    saved = saved_files(page).values()
    return "\n".join(block for block in blocks(page, "python") if block not in saved)


def examples(count):
    """How many a property test draws. Under the sanitizers, which are many times as slow, it draws a third."""
    return count // 3 if "LAUNCHER_UNDER_TEST" in os.environ else count


def fresh(module, name, has_op=False):
    """A callable that has seen no call."""
    return Family({**vars(module), "_family": None}).entry_point(name, has_op)


def launcher_of(fast_path):
    return "native" if inspect.isbuiltin(fast_path) else "python"


def arrays(n, dtype=np.float32):
    """Two random inputs and a poisoned output."""
    x, y = np.random.default_rng(n).standard_normal((2, n)).astype(dtype)
    return x, y, np.full(n, np.nan, dtype)


def assert_close(got, expected, tolerance=1e-5):
    np.testing.assert_allclose(got, expected, rtol=tolerance, atol=tolerance, equal_nan=False)


def environment(folder, *packages, python=sys.executable):
    run(*UV, "venv", "--python", python, folder)
    if packages:
        run(*UV, "pip", "install", "--python", folder, *packages)
    return folder / ("Scripts/python.exe" if sys.platform == "win32" else "bin/python")


def compiled(source, files=(), **request):
    """A CUDA file straight through the compiler, with no project and no cache."""
    texts = {"k.cu": source, **dict(files)}
    sources = Sources("k.cu", tuple(sorted((name, dedent(text)) for name, text in texts.items())))
    return readers.get("cuda").compile(Request("cuda", sources, **{"target": "compute_75", **request}))


def stored_numbers(ptx):
    """The constants in PTX whose kernels do nothing but store some."""
    return [int(number) for number in re.findall(rb"^\s*(?:mov|st\.global)\.[bsu]32\s.*, (-?\d+);", ptx, re.MULTILINE)]
