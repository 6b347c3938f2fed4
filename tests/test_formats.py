"""What earlier releases stored must open in this one. tests/formats holds a project as each format left it."""

import importlib
import shutil

import numpy as np
import pytest

import lux_runtime as lux
from hatch_lux import pipeline
from hatch_lux.config.project import Project
from hatch_lux.emit import parity_record
from lux_runtime.package import stored
from support import ROOT, needs_nvrtc, on_every_backend, python

FORMATS = ROOT / "tests/formats"


@pytest.fixture
def kernels(monkeypatch):
    monkeypatch.syspath_prepend(FORMATS / "1")
    return importlib.import_module("format1._kernels")


def test_the_current_formats_have_a_sample():
    assert (FORMATS / str(max(stored.FORMAT, parity_record.FORMAT))).is_dir()


def test_format_1_is_listed(kernels):
    kernel = kernels.registry("cuda").find("fill")
    assert [(it.name, it.kind, it.dtype) for it in kernel.parameters] == [
        ("out", "buffer", "float32"),
        ("pair", "vector", "int32"),
        ("n", "scalar", "uint32"),
    ]
    assert [(it.target, it.variant.dtype, it.data[:1]) for it in kernel.binaries[1:3]] == [
        ("compute_75", "float32", b"/"),
        ("sm_90", "int32", b"\x7f"),
    ]
    assert kernel.source == (FORMATS / "1/kernels/fill.cu").read_text()
    assert len(kernels.registry("metal")) == 1


@on_every_backend
def test_format_1_runs_and_compiles_new_variants(kernels, backend):
    fill, out = importlib.import_module("format1._kernels.fill").fill, np.zeros(99, np.int32)
    with lux.options(jit=False):
        fill(out, (0, 4), 99, threads=99, backend=backend)
    assert (out == 5).all()
    with lux.options(profile="doubled"):
        fill.variant(OFFSET=3)(out, (0, 4), 99, threads=99, backend=backend)
    assert (out == (7 if backend == "host" else 11)).all()


@needs_nvrtc
@pytest.mark.webgpu
def test_a_parity_record_of_format_1_still_counts_after_a_rebuild(tmp_path):
    shutil.copytree(FORMATS / "1", tmp_path / "project")
    pipeline.build(Project.load(tmp_path / "project"))
    code = "from format1._kernels.fill import fill; print(fill.explain())"
    assert "runs on webgpu" in python(f"import sys; sys.path.insert(0, {str(tmp_path / 'project')!r}); {code}")


@pytest.mark.parametrize(
    ("module", "use"), [("fill.py", "import format1._kernels.fill"), ("__init__.py", "registry('cuda')")]
)
def test_a_newer_format_is_a_clear_error(tmp_path, module, use):
    shutil.copytree(FORMATS / "1/format1", tmp_path / "format1", ignore=shutil.ignore_patterns("__pycache__"))
    path = tmp_path / "format1/_kernels" / module
    path.write_text(path.read_text().replace("_FORMAT = 1", "_FORMAT = 99"))
    code = f"import sys; sys.path.insert(0, {str(tmp_path)!r}); from format1._kernels import registry; {use}"
    assert "generated in format 99, and lux_runtime" in python(code, check=False)
