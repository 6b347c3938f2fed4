"""What earlier builds left reaches neither the tree nor a distribution, and `force-include` ships the kernels."""

import importlib
import os
import shutil
import sys
import tarfile
import zipfile
from pathlib import Path

import pytest

from hatch_lux.config.project import Project
from hatch_lux.emit import output
from hatch_lux.hooks import editable
from support import run, write

MAIN = "@compute @workgroup_size(1) fn main() {}"
QUICK = '[tool.lux]\nruntime = "external"\nwebgpu.validate = false\n'


def files_in(folder):
    paths = (path for path in folder.rglob("*") if path.is_file() and "__pycache__" not in path.parts)
    return sorted(path.relative_to(folder).as_posix() for path in paths)


@pytest.fixture
def hatch(monkeypatch):
    """The names in what hatchling builds, in this process."""

    def build(root, kind="wheel"):
        monkeypatch.chdir(root)
        archive = root / "dist" / getattr(importlib.import_module("hatchling.build"), f"build_{kind}")("dist")
        if kind == "sdist":
            with tarfile.open(archive) as sdist:
                return sdist.getnames()
        return names_in(archive)

    return build


def names_in(wheel):
    with zipfile.ZipFile(wheel) as archive:
        return sorted(name for name in archive.namelist() if ".dist-info/" not in name)


def kill_while_writing(project, monkeypatch):
    """As SIGKILL would leave it: the files are written aside, the last only in part, and none is renamed or removed."""

    def die(path, target):
        if target.name == output.IGNORE_FILE:
            return os.replace(path, target)
        path.write_bytes(path.read_bytes()[:5])
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Path, "replace", die)
        patch.setattr(Path, "unlink", lambda path, missing_ok=False: None)
        patch.setattr(os, "getpid", lambda: 1)
        project.build()
    assert len(list(project.root.rglob("*.tmp"))) > 1


def test_the_files_of_a_killed_build_go_and_the_users_stay(sample, hatch, monkeypatch):
    project = sample({"kernels/k.wgsl": MAIN}, QUICK)
    kill_while_writing(project, monkeypatch)
    project.write({"PKG/_kernels/notes.tmp": "", "PKG/_kernels/.2026.1.tmp": "mine"})
    for kind in ("sdist", "wheel"):
        names = [name.rpartition("/")[2] for name in hatch(project.root, kind) if name.endswith(".tmp")]
        assert sorted(names) == [".2026.1.tmp", "notes.tmp"]
    assert sorted(path.name for path in project.root.rglob("*.tmp")) == [".2026.1.tmp", "notes.tmp"]


def test_a_build_whose_files_another_build_sweeps_away_writes_them_again(tmp_path, monkeypatch):
    replace = Path.replace

    def with_another_build_first(path, target):
        monkeypatch.undo()
        output.write(tmp_path, {"a.py": f"{output.BANNER} theirs"})
        return replace(path, target)

    monkeypatch.setattr(Path, "replace", with_another_build_first)
    output.write(tmp_path, dict.fromkeys(("a.py", "b.py"), output.BANNER))
    assert [(tmp_path / name).read_text() for name in files_in(tmp_path)] == [output.BANNER] * 2


def test_changing_the_module_removes_the_old_package_and_nothing_else(sample, hatch, monkeypatch, tmp_path):
    project = sample({"kernels/k.wgsl": MAIN, "src/other/__init__.py": ""}, QUICK + 'module = "other.first"')
    kill_while_writing(project, monkeypatch)
    project.configure(QUICK)
    editable.build(Project.load(project.root))
    assert os.listdir(project.root / "src/other") == ["__init__.py"]

    package = project.output.parent
    shutil.copytree(project.output, package / "vendored", ignore=shutil.ignore_patterns(".gitignore"))
    shutil.copytree(project.output, package / "example/generated")
    project.write({"PKG/example/pyproject.toml": ""})
    not_ours = [name for name in files_in(package) if not name.startswith("_kernels/")]
    project.configure(QUICK + 'module = "PKG.second"')
    assert not [name for name in hatch(project.root, "sdist") if "_kernels" in name]
    assert not [name for name in hatch(project.root) if "_kernels" in name]
    assert not project.output.exists()
    assert [name for name in files_in(package) if not name.startswith("second/")] == not_ours
    with pytest.raises(SystemExit, match=r"module is \w+\.second now"):
        editable.main(str(project.root), f"{project.name}._kernels", str(project.output), "k")

    project.write({"PKG/second/mine.py": ""})
    project.configure(QUICK)
    project.build()
    assert files_in(package / "second") == ["mine.py"]


def test_another_projects_package_is_kept_and_shipped(sample, hatch):
    project, other = (sample({"kernels/k.wgsl": MAIN}, QUICK) for _ in range(2))
    other.build()
    package = project.output.parent
    shutil.copytree(other.output.parent, package / "vendored")
    theirs = files_in(package / "vendored")
    assert f"{project.name}/vendored/_kernels/k.py" in hatch(project.root)
    shutil.copytree(project.output, package / "own_copy")
    project.build()
    assert files_in(package / "vendored") == theirs and (package / "own_copy/k.py").exists()


def test_setuptools_ships_no_old_package_from_the_tree_or_from_its_build_folder(tmp_path):
    def wheel_with(module):
        head = '[project]\nname = "a"\nversion = "1"\n[build-system]\nbuild-backend = "setuptools.build_meta"\nrequires = []\n'
        write(tmp_path, {"pyproject.toml": f'{head}{QUICK}module = "{module}"'})
        run(sys.executable, "-c", "from setuptools.build_meta import build_wheel; build_wheel('dist')", cwd=tmp_path)
        return names_in(next((tmp_path / "dist").glob("*.whl")))

    write(tmp_path, {"src/a/__init__.py": "", "kernels/k.wgsl": MAIN, "MANIFEST.in": "graft src/a"})
    first = wheel_with("a.old")
    write(tmp_path, {"build/lib/a/old/.1.0.tmp": output.BANNER})
    assert wheel_with("a.new") == [name.replace("old", "new") for name in first]
    assert "a/old/k.py" in first
    assert not (tmp_path / "src/a/old").exists()


@pytest.mark.parametrize(
    ("folder", "mapping", "package"),
    [
        ("lib/python", '"lib/python" = "mypkg"', "mypkg"),
        ("code", '"code" = "other_name/"', "other_name"),
        ("lib/python/mypkg", '"lib/python" = "/"', "mypkg"),
        ("lib/python", '"lib/python" = "space/inner"', "space/inner"),
        ("../beside", '"../beside" = "mypkg"', "mypkg"),
        ("lib/python", '"lib/python/__init__.py" = "mypkg/__init__.py"', "mypkg"),
    ],
)
def test_a_package_that_only_force_include_ships_gets_its_kernels(hatch, tmp_path, folder, mapping, package):
    write(tmp_path / "project", {"kernels/k.wgsl": MAIN, f"{folder}/__init__.py": ""})
    for name, setting in (("_kernels", ""), ("gpu", f'module = "{package.replace("/", ".")}.gpu"')):
        config = (
            f'[project]\nname = "mypkg"\nversion = "1"\n[tool.hatch.build.hooks.lux]\n{QUICK}{setting}\n'
            f"[tool.hatch.build.targets.wheel.force-include]\n{mapping}"
        )
        write(tmp_path / "project", {"pyproject.toml": config})
        shipped = hatch(tmp_path / "project")
        on_disk = files_in(tmp_path / "project" / folder)
        assert f"{name}/k.py" in on_disk
        assert {path.partition("/")[0] for path in on_disk} == {"__init__.py", name}
        assert shipped == [f"{package}/{path}" for path in on_disk if not path.endswith(".gitignore")]
