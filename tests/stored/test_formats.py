"""What earlier releases stored must open in this one. tests/stored/formats holds a project as each format left it."""

import hashlib
import importlib
import json
import re
import shutil
import struct
import sys
from pathlib import Path

import numpy as np
import pytest

import lux_runtime as lux
from hatch_lux import pipeline
from hatch_lux.cli import main
from hatch_lux.config.project import Project
from hatch_lux.emit import parity_record
from lux_runtime.ops.op import definition_of
from lux_runtime.package import stored
from support import ROOT, needs_nvrtc, on_every_backend, python, run

FORMATS = ROOT / "tests/stored/formats"
# No file in these folders may change. The digests are of each folder's names and contents.
FROZEN = {
    "stored/formats/1": "ff25cb62ef7ec923",
    "stored/formats/2": "df6c4d742d325634",
    "released/1b51e1f": "e5b4f5b6f80e2751",
    "released/1259a30": "6b6a0fbf1d0369ba",
}


@pytest.fixture(params=["1", "2", "3"])
def kernels(request, monkeypatch):
    monkeypatch.syspath_prepend(FORMATS / request.param)
    return importlib.import_module(f"format{request.param}._kernels")


def test_the_current_formats_have_a_sample():
    assert (FORMATS / str(max(stored.FORMAT, parity_record.FORMAT))).is_dir()


@pytest.mark.parametrize("folder", FROZEN)
def test_what_a_release_left_has_not_been_edited(folder):
    root = ROOT / "tests" / folder
    paths = sorted(path for path in root.rglob("*") if path.is_file() and "__pycache__" not in path.parts)
    files = [(path.relative_to(root).as_posix(), path.read_bytes().replace(b"\r\n", b"\n")) for path in paths]
    assert hashlib.sha256(repr(sorted(files)).encode()).hexdigest()[:16] == FROZEN[folder]


@needs_nvrtc
def test_released_parameters_keep_their_attributes_and_a_rebuilt_struct_gains_its_members(tmp_path):
    release = ROOT / "tests/released/1b51e1f"
    expected = [json.loads(line) for line in (release / "parameters.jsonl").read_text().splitlines()]
    root = shutil.copytree(release / "shapes", tmp_path / "shapes")

    def described():
        script = (release / "describe.py").read_text()
        return [json.loads(line) for line in run(sys.executable, "-B", "-c", script, cwd=root).splitlines()]

    assert described() == expected
    run(sys.executable, "-m", "hatch_lux", "build", cwd=root)
    rebuilt = described()
    for kernel, parameter in rebuilt:
        if kernel == "compiled" and "Pair" in parameter["type"]:
            assert [(member["name"], member["offset"]) for member in parameter["members"]] == [("a", 0), ("b", 8)]
            parameter["members"] = []
    assert rebuilt == expected


def test_each_format_is_listed(kernels):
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


def test_each_format_is_listed_from_a_wheel(kernels, tmp_path, capsys):
    package = Path(kernels.__file__).parents[1]
    wheel = shutil.make_archive(tmp_path / "a-1-py3-none-any", "zip", package.parent, package.name)
    assert main(["list", wheel]) == 0
    assert re.search(r"int32 size=64 OFFSET=1: sm_90 \S+ KiB \(\d+ registers\)", capsys.readouterr().out)


@on_every_backend
def test_each_format_runs_and_compiles_new_variants(kernels, backend):
    fill, out = importlib.import_module(f"{kernels.__name__}.fill").fill, np.zeros(99, np.int32)
    with lux.options(jit=False):
        fill(out, (0, 4), 99, threads=99, backend=backend)
    assert (out == 5).all()
    with lux.options(profile="doubled"):
        fill.variant(OFFSET=3)(out, (0, 4), 99, threads=99, backend=backend)
    assert (out == (7 if backend == "host" else 11)).all()


@needs_nvrtc
def test_each_format_gives_the_driver_its_binary_its_arguments_and_its_variables(kernels, machine):
    driver = machine(90)
    driver.variables["unused"] = driver.allocate(8, 0)
    fill, out = importlib.import_module(f"{kernels.__name__}.fill").fill, lux.to_device(np.zeros(99, np.int32))
    with lux.options(jit=False):
        fill(out, (3, 4), 99, threads=99)
    (launch,) = driver.launches
    assert (launch.symbol, launch.grid, launch.block) == ("_Z4fillIiEvPT_4int2j", (2, 1, 1), (64, 1, 1))
    assert launch.parameters[1:] == (struct.pack("2i", 3, 4), struct.pack("I", 99))
    assert fill.load("cuda").variable("unused").dtype == np.int32


@needs_nvrtc
def test_format_2_has_parts_unbuilt_templates_and_every_type(monkeypatch, machine):
    monkeypatch.syspath_prepend(FORMATS / "2")
    monkeypatch.syspath_prepend(ROOT / "tests/released/1b51e1f/shapes")
    ours, released = (importlib.import_module(f"{name}._kernels").registry for name in ("format2", "shapes"))
    for backend, name in (("webgpu", "layouts"), ("webgpu", "vulkan"), ("cuda", "assembly")):
        assert ours(backend).find(name).parameters == released(backend).find(name).parameters
    driver, large = machine(90), importlib.import_module("format2._kernels.large")
    large.large(lux.to_device(np.zeros(1, np.int32)), grid=1)
    large.unbuilt.variant(N=3)(lux.to_device(np.zeros(1, np.float32)), grid=1)
    assert [launch.symbol for launch in driver.launches] == ["_Z5largeIiJEEvPT_DpT0_", "_Z7unbuiltILi3EEvPf"]


@needs_nvrtc
@pytest.mark.webgpu
def test_a_parity_record_of_format_1_still_counts_after_a_rebuild(tmp_path):
    shutil.copytree(FORMATS / "1", tmp_path / "project")
    pipeline.build(Project.load(tmp_path / "project"))
    as_a_gpu = "from lux_runtime.backends import devices; devices.open_device('webgpu').is_software = False"
    code = f"{as_a_gpu}; from format1._kernels.fill import fill; print(fill.explain())"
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


@on_every_backend
def test_format_2_has_a_contract(monkeypatch, backend):
    monkeypatch.syspath_prepend(FORMATS / "2")
    op = importlib.import_module("format2._kernels.fill").fill.op
    assert (op(99, backend=backend).tolist(), op(2, high=6, backend=backend).tolist()) == ([5] * 99, [7, 7])
    with pytest.raises(lux.ArgumentError, match=re.escape("requires 0 <= n < 2 ** 20")):
        op(1 << 20)


@needs_nvrtc
def test_format_2_has_structs_accessors_and_instances(monkeypatch, machine):
    monkeypatch.syspath_prepend(FORMATS / "2")
    driver, module = machine(90), importlib.import_module("format2._kernels.rows")
    x = lux.to_device(np.zeros((2, 3), np.float32))
    with lux.options(jit=False, backend="cuda"):
        rows = module.rows.variant(WARPS=2, Mode="twice")
        rows({"x": x, "step": -2, "kind": 1}, grid=1)
        assert dict(rows.load().constants) == {"team": 64}
        module.clear(lux.to_device(np.zeros(1, np.float64)), grid=1)
    by_table, explicit = driver.launches
    assert struct.unpack("<8x4iB3xi", by_table.parameters[0]) == (2, 3, 3, 1, 0b110, 1)
    assert ("TraitsIfLi2ELi8EE5Twice" in by_table.symbol, explicit.symbol) == (True, "_Z5clearIdEvPT_")


@needs_nvrtc
def test_format_3_has_defaults_accesses_and_variables_that_must_be_set(monkeypatch, machine):
    monkeypatch.syspath_prepend(FORMATS / "3")
    driver, tally = machine(90), importlib.import_module("format3._kernels.tally").tally
    driver.variables["gain"] = driver.allocate(4, 0)
    weight = np.ones(3, np.float32)
    weight.flags.writeable = False  # It is a `void*`, and only read.
    with pytest.raises(lux.LaunchError, match="device variable gain"):
        tally.op(weight, backend="cuda")
    tally.load("cuda").variable("gain").fill(1)
    assert tally.op(weight, backend="cuda").tolist() == [0]
    assert struct.unpack("<16xifi4x", driver.launches[-1].parameters[0]) == (3, 2.0, 1)


def test_format_3_has_independent_axes(monkeypatch):
    monkeypatch.syspath_prepend(FORMATS / "3")
    op = definition_of(importlib.import_module("format3._kernels.twice").twice.op)
    assert op.independent_axes == {"x": (0, 0), "out": (0, 0)}
