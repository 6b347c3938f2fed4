"""`lux init` in projects as their authors have them."""

import importlib
import re
import sys
import tomllib

import numpy as np
import pytest

from hatch_lux.cli import main
from hatch_lux.config.project import Project
from support import AXPY_CU, AXPY_WGSL, UV, needs_nvrtc, run, write

pytestmark = needs_nvrtc

URL = "git+https://example.org/hatch-lux"
PROJECT = {"pyproject.toml": '[project]\nname = "a"\n', "a/__init__.py": ""}
EMPTY = "__global__ void k() {}"


@pytest.fixture
def init(tmp_path, capsys):
    """Write a project and adopt it. Returns what was printed, and the new pyproject.toml as TOML."""

    def adopt(files=(), url=URL, status=0):
        write(tmp_path, {name: text for name, text in {**PROJECT, **dict(files)}.items() if text is not None})
        assert main(["init", str(tmp_path), "--from", url]) == status
        printed = capsys.readouterr()
        return printed.out + printed.err, tomllib.loads((tmp_path / "pyproject.toml").read_text("utf-8-sig"))

    return adopt


def families(root, monkeypatch, targets="none"):
    monkeypatch.setenv("LUX_CUDA_TARGETS", targets)
    assert main(["build", str(root)]) == 0
    return sorted(path.stem for path in Project.load(root).output.glob("*.pyi"))


LIBRARY = {
    "pyproject.toml": '[build-system]\nrequires = ["setuptools>=42"]\n[project]\nname = "imaging"\n',
    "a/__init__.py": None,
    "imaging/__init__.py": "",
    "imaging/cuda/axpy.cu": AXPY_CU,
    "imaging/cuda/tally.cu": """
        #include <img/gain.h>
        #include <math.h>
        struct Pair { const float* x; };
        template <class T> __global__ void tally(const T* in, T* total, Pair left, Pair right, int n) {
          if (threadIdx.x < n) atomicAdd(total, GAIN * in[threadIdx.x] + *left.x + *right.x);
        }
    """,
    "imaging/cuda/by_macros.cu": "__global__ void k(const IN_TYPE* x) { int y = BLOCK; }",
    "imaging/cuda/recent.cu": "__global__ void recent(unsigned* x) { *x = __reduce_add_sync(1, *x); }",
    "imaging/cuda/tests/test.cu": EMPTY,
    "imaging/cuda/scratch.cu": EMPTY,
    ".gitignore": "scratch.*\n",
    "include/img/gain.h": '#include "value.h"\n#ifndef GAIN\n#define GAIN 1\n#endif',
    "settings/value.h": "#define GAIN 3",
    "compat/math.h": "#error This is not for kernels.",
    "examples/demo.cu": EMPTY,
    "build/lib/imaging/cuda/axpy.cu": AXPY_CU,
}


@pytest.mark.cpu
def test_a_library_is_adopted_and_its_drafts_work_once_they_have_shapes(init, tmp_path, monkeypatch, capsys):
    printed, settings = init(LIBRARY)
    table = settings["tool"]["lux"]
    assert (table["source"], table["include-dirs"]) == ("imaging/cuda", ["include", "settings"])
    assert table["exclude"] == ["/imaging/cuda/scratch.cu", "/imaging/cuda/tests/", "/imaging/cuda/by_macros.cu"]
    assert table["kernels"] == {
        "axpy": {},
        "recent": {"cuda": {"targets": ["sm_80", "sm_90", "sm_100", "sm_120", "compute_80"]}},
        "tally": {"dtypes": ["float32"]},
    }
    assert (
        "excluded imaging/cuda/by_macros.cu, which does not compile. It may need `params` for IN_TYPE, BLOCK" in printed
    )
    assert "passed over the kernels in build/, examples/, imaging/cuda/scratch.cu, imaging/cuda/tests/" in printed
    assert not (tmp_path / "kernels").exists()
    assert families(tmp_path, monkeypatch, "compute_75") == ["axpy", "recent", "tally"]

    config = tmp_path / "pyproject.toml"
    drafts = config.read_text().replace("# op.", "op.")
    config.write_text(drafts)
    assert main(["build", str(tmp_path)]) == 2
    assert "op.inputs.x" in capsys.readouterr().err
    config.write_text(drafts.replace('"?"', '"n"'))
    families(tmp_path, monkeypatch, "compute_75")
    monkeypatch.syspath_prepend(tmp_path)
    axpy, tally = (getattr(importlib.import_module(f"imaging._kernels.{name}"), name) for name in ("axpy", "tally"))
    x, total = np.arange(4, dtype=np.float32), np.ones(4, np.float32)
    assert np.array_equal(axpy.op(x, x, a=2.0, backend="cpu"), 3 * x)
    tally.op(x, total, x, x, backend="cpu")
    assert total[0] == 1 + 3 * x.sum()


@pytest.mark.parametrize(
    ("paths", "source", "expected"),
    [
        (["k.cu", "docs/other.cu"], ".", ["k"]),
        (["csrc/x/k.cu", "csrc/y/k.cu", "a/gpu/j.cu"], ["a/gpu", "csrc"], ["j", "x_k", "y_k"]),
        (["cuda/k.cu", "wgsl/k.wgsl", "third_party/lib/j.cu"], ["cuda", "wgsl"], ["k"]),
        (['é "[x]"/k #1.cu', 'é "[x]"/tests/[k].cu'], 'é "[x]"', ["k__1"]),
    ],
)
def test_the_source_folders_give_each_file_its_own_family(init, tmp_path, monkeypatch, paths, source, expected):
    _, settings = init({path: AXPY_WGSL if path.endswith("wgsl") else AXPY_CU for path in paths})
    assert settings["tool"]["lux"]["source"] == source
    assert families(tmp_path, monkeypatch) == expected


def test_of_two_files_that_would_be_one_module_the_second_is_excluded(init, tmp_path, monkeypatch):
    printed, settings = init({"gpu/x-y.cu": EMPTY, "gpu/x_y.cu": EMPTY})
    assert "excluded gpu/x_y.cu: gpu/x-y.cu and gpu/x_y.cu are both the family x_y" in printed
    assert (settings["tool"]["lux"]["exclude"], families(tmp_path, monkeypatch)) == (["/gpu/x_y.cu"], ["x_y"])


def test_a_header_that_lies_in_two_folders_is_not_guessed(init):
    files = {"gpu/k.cu": '#include "v.h"\n__global__ void k(int* x) { *x = value; }'}
    printed, settings = init(files | dict.fromkeys(("one/v.h", "two/v.h"), "constexpr int value = 1;"))
    assert "v.h may be one/v.h or two/v.h" in printed
    assert "gpu/k.cu does not compile, so a build fails" in printed
    assert settings["tool"]["lux"] == {"source": "gpu"}


def test_with_no_compiler_it_says_so_and_writes_no_values_that_it_has_not_tried(tmp_path):
    write(tmp_path, {**PROJECT, "gpu/k.cu": "template <class T> __global__ void k(const T* x, T* y) {}"})
    code = f"import sys; sys.modules['cuda'] = None; from hatch_lux.cli import main; main(['init', '--from', {URL!r}])"
    printed = run(sys.executable, "-c", code, cwd=tmp_path, LUX_CACHE_DIR=tmp_path / "cache")
    assert "some kernels were not compiled" in printed
    text = (tmp_path / "pyproject.toml").read_text()
    assert tomllib.loads(text)["tool"]["lux"] == {"source": "gpu", "kernels": {"k": {}}}
    assert '# params.T = ["?"]\n# op.inputs.x = "?"\n' in text


ORIGINAL = '# Mine.\r\n[build-system]\r\nrequires = [\r\n  "{0}",  # keep\r\n]\r\nbuild-backend = "{0}.build"\r\n\r\n[project]\r\nname   = "a"\r\n'


@pytest.mark.parametrize("backend", ["hatchling", "setuptools"])
def test_it_keeps_the_formatting_and_adds_a_first_kernel_where_there_is_none(init, tmp_path, monkeypatch, backend):
    _, settings = init({"pyproject.toml": (original := ORIGINAL.format(backend).encode())})
    edited = (tmp_path / "pyproject.toml").read_bytes()
    remaining = iter(edited.split(b"\r\n"))
    assert all(line in remaining for line in original.split(b"\r\n"))
    assert b"\n" not in edited.replace(b"\r\n", b"")
    assert settings["build-system"]["requires"] == [backend, f"hatch-lux @ {URL}"]
    assert families(tmp_path, monkeypatch) == ["scale"]
    assert "nothing was changed" in init({"pyproject.toml": edited})[0]
    assert (tmp_path / "pyproject.toml").read_bytes() == edited


@pytest.mark.skipif(sys.platform == "win32", reason="it has no such modes")
def test_the_file_keeps_its_mode(init, tmp_path):
    (tmp_path / "pyproject.toml").touch(0o600)
    init()
    assert (tmp_path / "pyproject.toml").stat().st_mode & 0o777 == 0o600


def test_a_first_kernel_overwrites_nothing(init, tmp_path):
    printed, _ = init({"a/kernel_references.py": "mine = 1"})
    assert "exists, so no first kernel is added" in printed
    assert (tmp_path / "a/kernel_references.py").read_text() == "mine = 1"


@pytest.mark.webgpu
def test_the_first_kernels_op_verifies(init, tmp_path, monkeypatch, capsys):
    printed, _ = init({"pyproject.toml": '[project]\nname = "first_op"', "first_op/__init__.py": ""})
    assert "y = scale.op(x, factor=2.0)" in printed
    families(tmp_path, monkeypatch)
    monkeypatch.syspath_prepend(tmp_path)
    assert main(["verify", "first_op", "--backend", "webgpu"]) == 0
    assert "1 passed" in capsys.readouterr().out
    x = np.random.default_rng(0).random((4096, 4096), np.float32)  # That is past 65,535 workgroups.
    scale = importlib.import_module("first_op._kernels.scale").scale
    assert np.array_equal(scale.op(x, factor=2.0, backend="webgpu"), 2 * x)


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("setuptools>=42", "setuptools>=64"),
        ("SetupTools [core] >= 40.8, < 80", "SetupTools[core]<80,>=64"),
        ("setuptools==59.2.*; python_version < '3.12'", 'setuptools>=64; python_version < "3.12"'),
        ("setuptools<64", "setuptools>=64"),
        ("setuptools >= 77", "setuptools >= 77"),
        ("setuptools_scm>=7", "setuptools_scm>=7"),
        ("hatchling~=1.8", "hatchling>=1.22"),
    ],
)
def test_an_old_pin_is_mended_and_keeps_its_comment(init, tmp_path, old, new):
    backend = "hatchling.build" if "hatch" in old else "setuptools.build_meta"
    text = f'[build-system]\nbuild-backend = "{backend}"\nrequires = [\n  "{old}",  # why\n  "wheel"  # last\n]\n'
    printed, settings = init({"pyproject.toml": text})
    assert settings["build-system"]["requires"] == [new, "wheel", f"hatch-lux @ {URL}"]
    assert (f"in place of {old}" in printed) == (old != new)
    assert re.search(r'",  # why\n  "wheel",  # last\n', (tmp_path / "pyproject.toml").read_text())


def test_another_backend_is_wrapped_and_an_error_can_be_mended_as_it_says(init, tmp_path):
    text = '[build-system]\nrequires = ["meson-python"]\nbuild-backend = "mesonpy"  # mine\n[project]\nname = "b"\n'
    files = {"pyproject.toml": text, "a/__init__.py": None, "lib/py/b/__init__.py": ""}
    printed, _ = init(files, status=2)
    assert "set package-folder in [tool.lux]" in printed
    assert (tmp_path / "pyproject.toml").read_text() == text

    text += '[tool.lux]\npackage-folder = "lib/py/b"  # there\n\n# Of the next.\n[tool.other]\n'
    _, settings = init({**files, "pyproject.toml": text, "gpu/k.wgsl": AXPY_WGSL})
    assert settings["build-system"]["build-backend"] == "hatch_lux.backend"
    expected = {"package-folder": "lib/py/b", "wraps": "mesonpy", "source": "gpu", "kernels": {"k.axpy": {}}}
    assert settings["tool"]["lux"] == expected
    edited = (tmp_path / "pyproject.toml").read_text()
    assert [comment in edited for comment in ("# mine", "# there", "# Of the next.")] == [True] * 3


def test_macros_that_are_set_beforehand_let_a_file_be_adopted(init):
    text = PROJECT["pyproject.toml"] + '[tool.lux.cuda]\ndefines.IN_TYPE = "float"\n'
    printed, settings = init({"pyproject.toml": text, "gpu/k.cu": "__global__ void k(IN_TYPE* x) {}"})
    assert settings["tool"]["lux"] == {"cuda": {"defines": {"IN_TYPE": "float"}}, "source": "gpu", "kernels": {"k": {}}}
    assert "adopted 1 kernel of 1 file in gpu" in printed


def test_a_source_that_is_set_beforehand_is_adopted_even_above_the_project(tmp_path, monkeypatch, capsys):
    text = PROJECT["pyproject.toml"] + '[tool.lux]\nsource = "../cpp"  # mine\n'
    files = {"python/pyproject.toml": text, "python/a/__init__.py": "", "python/other.cu": EMPTY}
    write(tmp_path, {**files, "cpp/k.cu": EMPTY, "cpp/bad.cu": "__global__ void bad() { oops; }"})
    assert main(["init", str(tmp_path / "python"), "--from", URL]) == 0
    assert "`lux check FILE` gives the whole error" in capsys.readouterr().out
    assert 'source = "../cpp"  # mine' in (tmp_path / "python/pyproject.toml").read_text()
    assert families(tmp_path / "python", monkeypatch) == ["k"]


def test_cuda_in_strings_is_pointed_out_and_gets_no_first_kernel(init):
    files = {"a/blur.py": f"SOURCE = {EMPTY!r}"}
    printed, settings = init(files, status=2)
    assert "CUDA in the strings of a/blur.py. Move each" in printed and "tool" not in settings
    assert "passed over the CUDA in the strings of a/blur.py" in init({**files, "gpu/k.wgsl": AXPY_WGSL})[0]


def test_a_backend_in_the_tree_is_left_alone(init):
    printed, settings = init({"pyproject.toml": '[build-system]\nbuild-backend = "mine"\nbackend-path = ["."]\n'})
    assert settings["build-system"]["build-backend"] == "mine"
    assert "have it call the hooks of hatch_lux.backend" in printed


def test_a_project_with_only_a_setup_py_can_still_import_what_lies_beside_it(init):
    _, settings = init({"pyproject.toml": None, "setup.py": "import versioneer"})
    assert settings["build-system"]["build-backend"] == "setuptools.build_meta:__legacy__"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("tool = { other = 1 }", "cannot add [tool.lux]"),
        ('[build-system]\nrequires = "setuptools"', "needs a list"),
        ('[build-system]\nrequires = ["setuptools >>"]', "is no valid requirement"),
    ],
)
def test_what_cannot_be_edited_is_left_as_it_was(init, tmp_path, text, message):
    assert message in init({"pyproject.toml": text}, status=2)[0]
    assert (tmp_path / "pyproject.toml").read_text() == text
    assert not (tmp_path / "kernels").exists()


@pytest.mark.packaging
def test_the_url_of_a_local_repository_suits_an_old_pip_and_uv(init, tmp_path, checkout):
    _, settings = init(url=f"git+{checkout.as_uri()}")
    requirement = settings["build-system"]["requires"][1]
    run(*UV, "pip", "install", "--python", sys.executable, "--target", tmp_path / "old", "pip==23.2.1")
    options = "install", "--dry-run", "--no-deps", "--no-build-isolation", "--ignore-installed"
    assert "Would install hatch-lux" in run(
        sys.executable, "-m", "pip", *options, requirement, PYTHONPATH=tmp_path / "old"
    )
    options = "install", "--dry-run", "--no-deps", "--python", sys.executable, "--target", tmp_path / "new"
    assert "hatch-lux" in run(*UV, "pip", *options, requirement)
