"""`hatch_lux.backend` around other backends: real wheels and sdists, installed in clean environments."""

import base64
import csv
import hashlib
import os
import sys
import sysconfig
import tarfile
import zipfile
from email import message_from_bytes

import pytest

from hatch_lux import backend as wrapper
from hatch_lux.cli import main
from hatch_lux.config.project import Project
from support import UV, environment, needs_nvrtc, run, write

pytestmark = [pytest.mark.packaging, needs_nvrtc]

MESON = """
    project('mypkg', version: '1')
    py = import('python').find_installation(pure: false)
    install_subdir('src/mypkg', install_dir: py.get_install_dir())
"""
CMAKE = """
    cmake_minimum_required(VERSION 3.15)
    project(mypkg LANGUAGES NONE)
    install(DIRECTORY src/mypkg DESTINATION .)
    install(PROGRAMS tool.sh DESTINATION ${SKBUILD_SCRIPTS_DIR})
"""
# Both ship the package's whole folder, and so would take what earlier builds have left there.
BACKENDS = {
    "mesonpy": ("meson-python", {"meson.build": MESON}),
    "scikit_build_core.build": ("scikit-build-core", {"CMakeLists.txt": CMAKE, "tool.sh": "#!/bin/sh\n"}),
    "uv_build": ("uv_build", {}),
    "flit_core.buildapi": ("flit_core", {}),
}
PYPROJECT = """
    [build-system]
    requires = ["{requirement}", "hatch-lux @ {url}"]
    build-backend = "hatch_lux.backend"

    [project]
    name = "mypkg"
    version = "1"
    description = "-"
    dependencies = ["numpy"]
    optional-dependencies.gpu = ["wgpu"]

    [tool.lux]
    wraps = "{backend}"
    cuda.targets = ["compute_75"]
"""
FILES = {
    "kernels/fill.cu": '#include "../../common/value.h"\n#include "ignored.h"\n__global__ void fill(int* x) { *x = VALUE; }',
    "kernels/ignored.h": "// Not under version control.",
    ".gitignore": "ignored.h\n",
    "../common/value.h": "#define VALUE 11",
    "src/mypkg/__init__.py": "",
}
STORED = """
import re
from mypkg._kernels import registry
print([(kernel.name, re.findall(rb", (\\d\\d);", kernel.binaries[0].data)) for kernel in registry("cuda")])
"""


def commit(root):
    run("git", "init", cwd=root)
    run("git", "add", ".", cwd=root)
    run("git", "-c", "user.name=tests", "-c", "user.email=tests@example.org", "commit", "-m", "-", cwd=root)


@pytest.fixture
def project(tmp_path, monkeypatch):
    """Make a committed project, and go into it."""

    def make(backend, files=(), config="", url="file:///unused"):
        requirement, own_files = BACKENDS.get(backend, (backend, {}))
        text = PYPROJECT.format(requirement=requirement, url=url, backend=backend) + config
        write(root := tmp_path / "project", {"pyproject.toml": text, **FILES, **own_files, **dict(files)})
        commit(root)
        monkeypatch.chdir(root)
        return root

    # A frontend puts the backends' programs on the path too.
    monkeypatch.setenv("PATH", sysconfig.get_path("scripts"), prepend=os.pathsep)
    return make


def wheel_of(folder):
    """The contents of the wheel of the project here, once its RECORD is found to be true."""
    with zipfile.ZipFile(folder / wrapper.build_wheel(str(folder))) as archive:
        names = archive.namelist()
        assert len(names) == len(set(names))
        files = {name: archive.read(name) for name in names if not name.endswith("/")}
    rows = csv.reader(files.pop("mypkg-1.dist-info/RECORD").decode().splitlines())
    expected = [["mypkg-1.dist-info/RECORD", "", ""]]
    for name, data in files.items():
        digest = base64.urlsafe_b64encode(hashlib.sha256(data).digest()).decode().rstrip("=")
        expected.append([name, f"sha256={digest}", str(len(data))])
    assert sorted(rows) == sorted(expected)
    return files


@pytest.mark.parametrize("backend", BACKENDS)
def test_the_wheel_is_whole_and_fresh_and_the_one_from_the_sdist_equals_it(project, backend, tmp_path, monkeypatch):
    root = project(backend)
    write(root, {"kernels/gone.cu": "__global__ void gone() {}"})
    main(["build"])
    write(root, {"src/mypkg/_kernels/__pycache__/lux-inputs": "", "../common/value.h": "#define VALUE 22"})
    (root / "kernels/gone.cu").unlink()

    with tarfile.open(tmp_path / wrapper.build_sdist(str(tmp_path))) as archive:
        names = archive.getnames()
        archive.extractall(tmp_path / "unpacked", filter="data")
    assert len(names) == len(set(names))
    assert not [name for name in names if "_kernels" in name]

    direct = wheel_of(tmp_path / "direct")
    assert not [name for name in direct if "gone" in name or "__pycache__" in name or ".gitignore" in name]
    metadata = message_from_bytes(direct["mypkg-1.dist-info/METADATA"])
    assert [line.partition(";")[0].strip() for line in metadata.get_all("Requires-Dist")] == ["numpy", "wgpu"]
    assert metadata.get_all("Provides-Extra") == ["gpu"]
    (wheel,) = (tmp_path / "direct").iterdir()
    assert "[('fill', [b'22'])]" in run(sys.executable, "-S", "-c", STORED, PYTHONPATH=wheel)

    (tmp_path / "common/value.h").unlink()
    monkeypatch.chdir(tmp_path / "unpacked/mypkg-1")
    assert wheel_of(tmp_path / "from-sdist") == direct


@pytest.mark.parametrize("backend", list(BACKENDS)[:3])
def test_an_isolated_editable_install_follows_edits(project, backend, tmp_path, our_wheel):
    root = project(backend, url=our_wheel.as_uri())
    python = environment(tmp_path / "clean", "--no-deps", "--editable", root)
    write(root, {"../common/value.h": "#define VALUE 33"})
    assert "[('fill', [b'33'])]" in run(python, "-c", STORED, cwd=tmp_path, PYTHONPATH="")


def test_a_frontend_installs_the_compiler_and_builds_the_wheel_from_the_sdist(project, tmp_path, our_wheel):
    root = project("scikit_build_core.build", url=our_wheel.as_uri())
    run(*UV, "build", "--python", sys.executable, cwd=root, PYTHONPATH="")
    python = environment(tmp_path / "clean", "--no-deps", *root.glob("dist/*.whl"))
    assert "[('fill', [b'11'])]" in run(python, "-I", "-c", STORED)
    run(python.with_name("tool.sh"))  # It is still executable.


def test_the_same_project_gives_the_same_archives(project, tmp_path):
    project("uv_build")
    for hook in (wrapper.build_sdist, wrapper.build_wheel):
        first, second = (folder / hook(str(folder)) for folder in (tmp_path / "first", tmp_path / "second"))
        assert first.read_bytes() == second.read_bytes()


def test_the_wrapped_backends_hooks_are_offered_just_where_it_has_them(project, tmp_path):
    root = project("uv_build")
    assert wrapper.prepare_metadata_for_build_wheel(str(tmp_path)) == "mypkg-1.dist-info"
    config = root / "pyproject.toml"
    config.write_text(config.read_text().replace('wraps = "uv_build"', 'wraps = "mesonpy"'))
    assert not hasattr(wrapper, "prepare_metadata_for_build_wheel")


def test_an_sdist_of_a_commit_that_has_no_kernels_is_refused(project, tmp_path, capfd):
    root = project("mesonpy")
    write(root, {"kernels/fill.cu": "__global__ void fill(int* x) { *x = 44; }"})
    with tarfile.open(tmp_path / wrapper.build_sdist(str(tmp_path))) as archive:
        assert b"44" in archive.extractfile("mypkg-1/kernels/fill.cu").read()
    assert "warning: the sdist gets kernels/fill.cu as it is now" in capfd.readouterr().err

    config = root / "pyproject.toml"
    configured = config.read_text()
    config.write_text(configured.partition("[tool.lux]")[0].replace("hatch_lux.backend", "mesonpy"))
    commit(root)
    config.write_text(configured)
    with pytest.raises(SystemExit, match=r"commit pyproject\.toml"):
        wrapper.build_sdist(str(tmp_path / "dist"))
    assert not (tmp_path / "dist").exists()


def test_the_kernels_go_where_the_package_is_and_a_wheel_without_it_is_refused(project, tmp_path):
    head = "project('mypkg', version: '1')\npy = import('python').find_installation()\n"
    head += "py.install_sources('other.py', pure: false)\n"
    files = {"other.py": "", "meson.build": head + "py.install_sources('src/mypkg/__init__.py', subdir: 'mypkg')"}
    root = project("mesonpy", files)
    assert "mypkg-1.data/purelib/mypkg/_kernels/fill.py" in wheel_of(tmp_path / "first")

    write(root, {"meson.build": head})
    with pytest.raises(SystemExit, match="mesonpy does not ship the package mypkg"):
        wrapper.build_wheel(str(tmp_path / "dist"))
    assert not (tmp_path / "dist").exists()


def test_with_binaries_only_no_source_is_shipped_but_the_users_own_module_is(project, tmp_path):
    files = {"src/mypkg/gpu/k.cu": "__global__ void k(int* x) { *x = blockIdx.x; }", "src/mypkg/_kernels/mine.py": "1"}
    project("uv_build", files, 'source = "src/mypkg/gpu"\nembed-sources = false\nruntime = "minimal"')
    wheel = wheel_of(tmp_path)
    assert not [name for name, data in wheel.items() if b"blockIdx" in data]
    assert {"mypkg/_kernels/mine.py", "mypkg/_kernels/k.py"} <= wheel.keys()


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('wraps = "uv_build"', "", "needs the backend that it is to run"),
        ('wraps = "uv_build"', 'wraps = "hatch_lux.backend"', "needs the backend that it is to run"),
        ('wraps = "uv_build"', 'wraps = "meson-python"', 'needs a build backend, such as "mesonpy"'),
        ('wraps = "uv_build"', 'wraps = "absent.build"', "cannot import absent.build"),
        ('wraps = "uv_build"', 'wraps = "flit_core"', "flit_core is no build backend"),
        ("cuda.targets", 'cuda.defines.VALUE = "oops"\ncuda.targets', "failed to compile kernels/fill.cu"),
    ],
)
def test_a_mistake_is_a_message_and_leaves_no_wheel(project, tmp_path, old, new, message):
    config = project("uv_build", {"../common/value.h": ""}) / "pyproject.toml"
    config.write_text(config.read_text().replace(old, new))
    with pytest.raises(SystemExit, match=f"(?s)lux: error: .*{message}"):
        wrapper.build_wheel(str(tmp_path / "dist"))
    assert not (tmp_path / "dist").exists()


def test_lux_build_warns_of_a_backend_that_is_not_wrapped(project, capsys):
    config = project("uv_build") / "pyproject.toml"
    main(["build"])
    assert "warning" not in capsys.readouterr().err
    config.write_text(config.read_text().replace("hatch_lux.backend", "uv_build"))
    assert main(["build"]) == 0
    assert "warning: uv_build does not build kernels" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("backend", "table", "folder", "package"),
    [
        ("scikit_build_core.build", "", "python/mypkg", "mypkg"),
        ("scikit_build_core.build", '[tool.scikit-build]\nwheel.packages = ["lib/other/"]', "lib/other", "other"),
        ("scikit_build_core.build", '[tool.scikit-build.wheel.packages]\n"ns/a" = "code"', "code", "ns.a"),
        ("uv_build", '[tool.uv.build-backend]\nmodule-root = "lib"\nmodule-name = "mypkg.a"', "lib/mypkg/a", "mypkg.a"),
        ("flit_core.buildapi", '[tool.flit.module]\nname = "ns.other"', "src/ns/other", "ns.other"),
        ("poetry.core.masonry.api", '[tool.poetry]\npackages = [{ include = "a", from = "lib" }]', "lib/a", "a"),
        ("pdm.backend", '[tool.pdm.build]\npackage-dir = "lib"', "lib/mypkg", "mypkg"),
        ("maturin", '[tool.maturin]\npython-source = "py"\nmodule-name = "other._native"', "py/other", "other"),
        ("mesonpy", 'package-folder = "src_python/other"', "src_python/other", "other"),
        ("mesonpy", 'package-folder = "code"\nmodule = "mypkg._kernels"', "code", "mypkg"),
    ],
)
def test_the_package_is_found_where_the_backends_table_puts_it(tmp_path, backend, table, folder, package):
    text = PYPROJECT.format(requirement="", url="", backend=backend) + table
    write(tmp_path, {"pyproject.toml": text, "kernels/k.cu": "", f"{folder}/__init__.py": "", "decoy/__init__.py": ""})
    loaded = Project.load(tmp_path)
    assert (loaded.module, loaded.output) == (f"{package}._kernels", tmp_path / folder / "_kernels")
