"""An editable install compiles only what this machine can run, and after an edit only the family that is imported."""

import importlib
import shutil
import sys
from dataclasses import replace

import numpy as np
import pytest

from hatch_lux.compile import gpus
from hatch_lux.config.project import Project
from hatch_lux.config.recorded_times import RecordedTimes
from hatch_lux.config.variant_record import VARIANT_RECORD, VariantRecord
from hatch_lux.hooks import editable, watcher
from lux_runtime.backends.cuda import driver
from support import EXTERNAL, ROOT, needs_nvrtc, tuned

pytestmark = needs_nvrtc

KERNEL = '#include "value.h"\n__global__ void NAME(int* x) { *x = VALUE; }'
FILES = {f"kernels/{name}.cu": KERNEL.replace("NAME", name) for name in "ab"} | {"kernels/value.h": "#define VALUE 1"}


class Watcher(watcher.Watcher):
    """It rebuilds in this process, which is quicker, and lists what it has rebuilt."""

    def _rebuild(self, module):
        self.rebuilt.append(module)
        try:
            editable.main(self.root, self.module, self.output, module)
        except SystemExit as exit:
            raise watcher.RebuildError(str(exit)) from None


@pytest.fixture
def install(sample, monkeypatch):
    def make(files=FILES, config=EXTERNAL, capabilities=()):
        monkeypatch.setattr(gpus, "capabilities", lambda: capabilities)
        project = sample(files, config)
        loaded = Project.load(project.root)
        editable.build(loaded)
        watch = Watcher(loaded.module, str(loaded.root), str(loaded.output), tools=str(ROOT))
        project.rebuilt = watch.rebuilt = []
        monkeypatch.setattr(sys, "meta_path", [watch, *sys.meta_path])
        return project

    return make


def targets_of(project, family, entry_point=None):
    return [binary.target for binary in project.find("cuda", family, entry_point).binaries]


def result(module, name):
    x = np.zeros(1, np.int32)
    getattr(module, name)(x, threads=1, backend="cpu")
    return x[0]


def test_the_driver_is_asked_for_every_gpu(machine, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    machine(90, 86, 90)
    assert gpus.capabilities() == (86, 90)


def test_a_driver_that_cannot_be_asked_may_have_any_gpu(monkeypatch):
    monkeypatch.setitem(sys.modules, "cuda", None)
    monkeypatch.setitem(sys.modules, "cuda.bindings", None)
    monkeypatch.setattr(driver, "api", driver.api.__wrapped__)
    monkeypatch.setattr(gpus, "_has_a_driver", lambda: True)
    assert gpus.capabilities() is None


@pytest.mark.parametrize(
    ("listed", "capabilities", "expected"),
    [
        ("", (), ["compute_75"]),
        ('cuda.targets = ["sm_80", "compute_75"]', None, ["sm_80", "compute_75"]),
        ("", (86, 90), ["sm_80", "sm_90", "compute_75"]),
        ('cuda.targets = ["sm_80", "sm_90a"]', (90,), ["sm_90a"]),
        ('cuda.targets = ["sm_90a", "sm_100a"]', (80,), ["sm_90a"]),
    ],
)
def test_only_the_targets_that_this_machine_would_choose_are_compiled(install, listed, capabilities, expected):
    project = install({"kernels/k.cu": "__global__ void k() {}"}, EXTERNAL + listed, capabilities)
    assert targets_of(project, "k") == expected


def test_targets_in_the_environment_are_all_compiled(install, monkeypatch):
    monkeypatch.setenv("LUX_CUDA_TARGETS", "sm_80,sm_90")
    assert targets_of(install({"kernels/k.cu": "__global__ void k() {}"}), "k") == ["sm_80", "sm_90"]


def test_a_kernel_that_only_other_gpus_have_is_still_in_its_module(install):
    files = {
        "kernels/k.cu": "__global__ void k() {}\n#if __CUDA_ARCH__ >= 900\n__global__ void recent() {}\n#endif",
        "kernels/same.cu": "__global__ void same(int* x) {\n#if __CUDA_ARCH__ >= 900\n*x = 1;\n#endif\n}",
    }
    project = install(files, EXTERNAL + 'cuda.targets = ["sm_90", "compute_75"]')
    assert (targets_of(project, "k", "recent"), targets_of(project, "same")) == (["sm_90"], ["compute_75"])


@pytest.mark.cpu
def test_an_edit_rebuilds_only_the_family_that_is_imported_whatever_ails_the_others(install):
    project = install()
    a = project.module("a")
    assert (result(a, "a"), project.rebuilt) == (1, [])

    project.write({"kernels/value.h": "#define VALUE 2", "kernels/b.cu": "__global__ void b() { oops; }"})
    (project.root / "kernels/.a.cu.swp").touch()
    assert (result(importlib.reload(a), "a"), project.rebuilt) == (2, ["a"])
    with pytest.raises(ImportError, match=r'b\.cu:1: error: identifier "oops" is undefined'):
        project.module("b")
    with pytest.raises(project.lux.LuxError, match=r'^kernels/b\.cu:1: error: identifier "oops"'):
        list(project.module().registry("cuda"))

    project.write({"kernels/b.cu": FILES["kernels/b.cu"]})
    assert result(project.module("b"), "b") == 2


def test_an_edited_table_rebuilds_only_its_own_family(install):
    guard = '[[tool.lux.guards]]\nkernels = ["a", "b"]\nbackend = "cuda"\ndtypes = ["int8"]\nreason = "-"\n'
    tables = EXTERNAL + guard + '[tool.lux.kernels.b]\ndtypes = ["int32"]\n'
    project = install(config=tables)
    project.configure(tables + '[tool.lux.kernels.a.op]\noutputs.x = "1"\nthreads = 1')
    assert hasattr(project.entry("a"), "op") and project.module("b")
    assert project.rebuilt == ["__init__", "a"]

    project.configure(tables + "[tool.lux.kernels.misspelt]")
    with pytest.raises(ImportError, match="no family or entry point is called misspelt"):
        importlib.reload(project.module("a"))


def test_new_times_from_lux_tune_rebuild_only_the_family_that_they_are_for(install):
    project = install()
    times = RecordedTimes("a.a", "cpu", "the CPU", "", "digest", "", cases=(), candidates=())
    before, after = (
        editable._Families(replace(Project.load(project.root), times=entries)) for entries in ((), (times,))
    )
    assert [before.stamp(name)["keys"] != after.stamp(name)["keys"] for name in "ab"] == [True, False]


def test_a_rebuild_warns_that_an_edit_has_made_a_tuning_stale(install, capsys):
    project = install(tuned.FILES, tuned.CONFIG)
    times = tuned.times(project.entry("twice")._info, "cuda", "Fake", "sm_90")
    edited = tuned.FILES["kernels/twice.cu"].replace("x[i] + x[i]", "2 * x[i]")
    project.write({VARIANT_RECORD: VariantRecord().with_times([times]).text(), "kernels/twice.cu": edited})
    capsys.readouterr()
    watch = watcher.Watcher(f"{project.name}._kernels", str(project.root), str(project.output), tools=str(ROOT))
    watch._update_family("twice")
    (warning,) = capsys.readouterr().err.splitlines()
    assert "warning: the tuning of twice.twice on Fake is stale" in warning


def test_families_come_and_go_and_git_ignores_each(install):
    project = install(FILES | {"kernels/header.cu": "// No kernel yet."})

    def listed():
        return [kernel.name for kernel in importlib.reload(project.module()).registry("cuda")]

    project.write({"kernels/new.cu": "__global__ void k() {}"})
    (project.root / "kernels/b.cu").unlink()
    assert (listed(), project.rebuilt) == (["a", "new"], ["__init__", "new"])
    assert sorted(path.name for path in project.output.glob("[!_]*.py*")) == ["a.py", "a.pyi", "new.py", "new.pyi"]
    assert {"/new.py", "/new.pyi", "/a.py"} <= {*(project.output / ".gitignore").read_text().split()}

    project.write({"kernels/header.cu": "__global__ void k() {}", "kernels/new.cu": "// No kernel now."})
    with pytest.raises(ModuleNotFoundError):
        importlib.reload(project.module("new"))
    assert listed() == ["a", "header"]

    shutil.rmtree(project.output)
    importlib.reload(sys.modules[f"{project.name}._kernels.a"])
    assert [path.name for path in project.output.glob("[!_]*.py")] == ["a.py"]


def test_on_other_gpus_a_family_is_rebuilt_or_else_used_as_it_is(install, monkeypatch):
    project = install()
    monkeypatch.setattr(watcher, "gpus", lambda: "0000:01:00.0")
    monkeypatch.setattr(gpus, "capabilities", lambda: (90,))
    assert targets_of(project, "a") == ["sm_90", "compute_75"]

    monkeypatch.setattr(editable, "main", lambda *_: sys.exit("Read-only file system"))
    with pytest.warns(UserWarning, match="b was built for other GPUs"):
        assert targets_of(project, "b") == ["compute_75"]
