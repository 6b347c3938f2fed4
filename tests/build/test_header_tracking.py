"""No header reaches a compiler untracked: each is in the cache's key, the wheel, the sdist and the watcher."""

import os
import shutil

import pytest

import lux_runtime as lux
from hatch_lux import pipeline
from hatch_lux.config.project import Project
from hatch_lux.errors import BuildError, ConfigError
from hatch_lux.hooks import archives, editable, watcher
from hatch_lux.plan import discover
from lux_compiler import cached
from lux_runtime.model.compilation import Request
from support import ONE_TARGET, Sample, compiled, link, needs_nvrtc, stored_numbers, write

pytestmark = needs_nvrtc

KERNEL = "\n__global__ void k(int* x) { *x = V; }\n"
STRINGIFY = "#define S_(x) #x\n#define S(x) S_(x)\n"


def values(project):
    """What the kernels store in each of their binaries, as a build would make them now."""
    loaded = Project.load(project.root)
    checked = pipeline.check(loaded, discover.find(loaded))
    assert not checked.errors
    return [number for each in checked.results.compiles.values() for number in stored_numbers(each.data)]


def from_sdist(project, folder):
    """The project with only what its sdist would hold."""
    copy = Sample(folder, {}, name=project.name)
    (folder / "PKG-INFO").touch()
    shutil.copy(project.root / "pyproject.toml", folder)
    archives.copy_inputs(Project.load(project.root), folder)
    return copy


def watching(project):
    loaded = Project.load(project.root)
    editable.build(loaded)
    watch = watcher.Watcher(loaded.module, str(loaded.root), str(loaded.output), tools="")
    assert watch.is_current("k")
    return watch


# Each way to name a header, and where that header lies.
ROUTES = {
    "from the project's root": ('#include "common/v.h"', "common/v.h"),
    "a continued line": ('#include \\\n  "v.h"', "kernels/v.h"),
    "a comment of two lines": ('# /* a\n */ include /**/ "v.h"', "kernels/v.h"),
    "a stringified name": (STRINGIFY + "#include S(v.h)", "kernels/v.h"),
    "a name with another suffix": ('#define NAME "v.def"\n#include NAME', "kernels/v.def"),
    "a name from the configuration": ("#include CONFIGURED", "kernels/configured.h"),
    "a macro that is used in another folder": ('#define NAME "v.h"\n#include "sub/uses.h"', "kernels/sub/v.h"),
    "a link to a folder, and up from it": ('#include "link/up.h"', "real/v.h"),
    "a question": ('#if __has_include("v.h")\n#include "v.h"\n#endif', "kernels/v.h"),
}


@pytest.mark.parametrize(("include", "header"), ROUTES.values(), ids=list(ROUTES))
def test_a_header_is_tracked_by_every_route(sample, monkeypatch, tmp_path, include, header):
    files = {
        "kernels/k.cu": include + KERNEL,
        "kernels/sub/uses.h": "#include NAME",
        "real/inner/up.h": '#include "../v.h"',
        header: "#define V 11  // the header's text",
    }
    project = sample(files, ONE_TARGET + "defines.CONFIGURED = '\"configured.h\"'")
    if "link/" in include:
        link(project.root / "kernels/link", "../real/inner")
    monkeypatch.chdir(project.root)
    watch = watching(project)
    assert b"the header's text" in b"".join(project.generated().values())
    assert from_sdist(project, tmp_path).build()["cache_hits"] == 1

    project.write({header: "#define V 22"})
    assert not watch.is_current("k")
    assert values(project) == [22]


def test_the_current_folder_is_no_source_of_headers(sample, monkeypatch, tmp_path):
    write(tmp_path, {"v.h": "#define V 1"})
    monkeypatch.chdir(tmp_path)
    with pytest.raises(BuildError, match=r'cannot open source file "v\.h"'):
        sample({"kernels/k.cu": '#include "v.h"' + KERNEL}, ONE_TARGET).build()


@pytest.mark.parametrize("directive", ["#include <../../../../../../../../../../../..PATH>", '#import "PATH"'])
def test_no_way_leads_out_of_the_folders_that_are_accounted_for(tmp_path, directive):
    write(tmp_path, {"v.h": "#define V 1"})
    with pytest.raises(lux.CompileError, match=r"k\.cu:1: .*#error"):
        compiled(directive.replace("PATH", str(tmp_path / "v.h")) + KERNEL)


def test_two_folders_may_each_have_the_header_that_a_macro_names(sample):
    files = {f"kernels/{name}/uses.h": "#include NAME" for name in "ab"}
    files |= {"kernels/a/v.h": "#define A 10", "kernels/b/v.h": "#define V (A + 2)"}
    source = '#define NAME "v.h"\n#include "a/uses.h"\n#include "b/uses.h"' + KERNEL
    assert values(sample({"kernels/k.cu": source, **files}, ONE_TARGET)) == [12]


def test_each_variant_gets_the_header_that_its_value_names(sample):
    files = {"kernels/k.cu": STRINGIFY + "#include S(SHAPE.h)" + KERNEL}
    files |= {"kernels/wide.h": "#define V 8", "kernels/tall.h": "#define V 9"}
    config = ONE_TARGET + '[tool.lux.kernels.k]\nparams.SHAPE = ["wide", "tall"]'
    assert sorted(values(sample(files, config))) == [8, 9]


def test_a_header_with_two_names_is_included_once(sample):
    files = {"kernels/k.cu": '#include "real/v.h"\n#include "link/v.h"' + KERNEL}
    project = sample({**files, "kernels/real/v.h": "#pragma once\nconstexpr int V = 5;"}, ONE_TARGET)
    link(project.root / "kernels/link", "real")
    assert values(project) == [5]


def test_a_header_that_comes_to_shadow_another_is_noticed(sample):
    files = {"kernels/k.cu": "#include <sub/deep/v.h>" + KERNEL, "first/sub/deep/other.h": ""}
    config = '[tool.lux]\ninclude-dirs = ["first", "second"]\n' + ONE_TARGET
    project = sample({**files, "second/sub/deep/v.h": "#define V 1"}, config)
    watch = watching(project)
    project.write({"first/sub/deep/v.h": "#define V 2"})
    assert not watch.is_current("k")
    assert values(project) == [2]


@pytest.mark.parametrize("name", ["v.h", "PATH"])
def test_a_run_time_compile_follows_a_header_in_the_current_folder_or_at_a_path(monkeypatch, tmp_path, name):
    monkeypatch.chdir(tmp_path)
    for number in (3, 4):
        write(tmp_path, {"v.h": f"#define V {number}"})
        text = f'#include "{name}"'.replace("PATH", str(tmp_path / "v.h")) + KERNEL
        request = Request("cuda", lux.KernelSource.from_string(text, "cuda").sources, "compute_75")
        assert stored_numbers((cached.look_up(request) or cached.compile(request)).data) == [number]


def test_values_that_python_takes_for_equal_differ_in_a_profile(sample):
    source = "__global__ void a(int* x) { *x = 4 * (1 / D); }\n__global__ void b(int* x) { *x = 4 * (1 / D); }"
    config = ONE_TARGET + "defines.D = 2\n[tool.lux.profiles.real]\ncuda.defines.D = 2.0\n"
    project = sample({"kernels/k.cu": source}, config + '[tool.lux.kernels."k.b"]\nprofile = "real"')
    assert [stored_numbers(project.find("cuda", "k", name).binaries[0].data) for name in "ab"] == [[0], [2]]


LIBRARY = {
    "kernels/k.cu": "#include <lib/api.h>" + KERNEL,
    "kernels/plain.cu": "__global__ void plain() {}",
    "third/include/lib/api.h": '#pragma once\n#include "../../beyond.h"  // Only in the library',
    "third/beyond.h": "#define V 31",
}
AS_A_FOLDER = '[tool.lux]\nruntime = "external"\nsystem-include-dirs = ["third/include"]\n'


@pytest.mark.parametrize("changed", ["third/include/lib/api.h", "third/beyond.h"])
def test_a_library_is_tracked_and_is_not_embedded(sample, tmp_path, changed):
    project = sample(LIBRARY, AS_A_FOLDER + ONE_TARGET)
    watch = watching(project)
    generated = project.generated()
    assert not [text for text in generated.values() if b"Only in the library" in text or bytes(project.root) in text]
    copy = from_sdist(project, tmp_path)
    assert copy.build()["cache_hits"] == 2
    assert copy.generated() == generated

    project.write({changed: "#define V 32"})
    assert not watch.is_current("k")
    assert project.build()["cache_hits"] == 1  # The file that does not use the library.
    assert values(project) == [32]


# Each way for a library to come to a header that is not plainly its own: its text, the kernel's, and the header.
THROUGH_A_LIBRARY = {
    "a quoted path in a macro": ("#define S(x) #x\n#include S(../cfg/v.h)", "", "cfg/v.h"),
    "a space and a comment": ('#include /* Why. */ "../my cfg/v.h"', "", "my cfg/v.h"),
    "a hidden folder": ("#include <.made/v.h>", "", "lib/.made/v.h"),
    "the user's macro": ("#include CONFIG", '#define CONFIG "../cfg/v.h"\n', "cfg/v.h"),
    "include-dirs": ("#if __has_include(<v.h>)\n#include <v.h>\n#endif", "", "inc/v.h"),
    "include-dirs before its own": ("#include <own.h>", "", "inc/own.h"),
}


@pytest.mark.parametrize(("library", "head", "header"), THROUGH_A_LIBRARY.values(), ids=list(THROUGH_A_LIBRARY))
def test_a_header_that_a_library_includes_is_tracked(sample, library, head, header):
    files = {
        "kernels/k.cu": f"{head}#include <api.h>{KERNEL}",
        "lib/api.h": library,
        "lib/own.h": "#define V 9",
        "inc/x.h": "",
    }
    config = '[tool.lux]\nruntime = "external"\ninclude-dirs = ["inc"]\nsystem-include-dirs = ["lib"]\n' + ONE_TARGET
    project = sample({**files, header: "#define V 1"}, config)
    watch = watching(project)
    project.write({header: "#define V 2"})
    assert not watch.is_current("k")
    assert values(project) == [2]


def test_a_file_that_is_only_asked_about_is_tracked(sample):
    project = sample(
        {"kernels/k.cu": '#define V 1\n#if __has_include("tuned.txt")\n#undef V\n#define V 2\n#endif' + KERNEL},
        ONE_TARGET,
    )
    watch = watching(project)
    project.write({"kernels/tuned.txt": ""})
    assert not watch.is_current("k")
    assert values(project) == [2]


def test_a_library_among_the_kernels_is_neither_searched_nor_embedded(sample):
    files = {
        "kernels/k.cu": '#include "vendor/api.h"\n#include <api.h>' + KERNEL,
        "kernels/vendor/api.h": "#pragma once\nconstexpr int V = 6;  // Only in the library",
        "kernels/vendor/test.cu": "__global__ void broken() { oops; }",
    }
    project = sample(files, '[tool.lux]\nsystem-include-dirs = ["kernels/vendor"]\n' + ONE_TARGET)
    assert [stored_numbers(kernel.binaries[0].data) for kernel in project.module().registry("cuda")] == [[6]]
    assert b"Only in the library" not in b"".join(project.generated().values())


def test_a_run_time_compile_finds_a_folder_in_the_source_tree_or_says_what_to_do(sample, machine):
    project = sample(LIBRARY, AS_A_FOLDER + '[tool.lux.cuda]\ntargets = ["sm_80"]')
    project.build()
    machine(75, 90)
    assert project.entry("k").load("cuda", 0).origin == "compiled"
    shutil.rmtree(project.root / "third")
    with pytest.raises(lux.BackendUnavailable, match=r"needs the headers in third/include.*precompile"):
        project.entry("k").load("cuda", 1)
    assert project.entry("plain").load("cuda", 1).origin == "compiled"
    assert "#include <lib/api.h>" in project.find("cuda", "k").source


def test_a_library_may_be_in_a_python_package_which_is_not_imported(sample, machine, monkeypatch, tmp_path):
    package = {"headers_pkg/__init__.py": "raise SystemExit", "headers_pkg/include/lib/api.h": "#define V 41"}
    write(tmp_path / "site", package)
    config = '[tool.lux]\nruntime = "external"\nsystem-include-dirs = [{ package = "headers_pkg", path = "include" }]\n'
    project = sample({"kernels/k.cu": LIBRARY["kernels/k.cu"]}, config + '[tool.lux.cuda]\ntargets = ["compute_80"]')
    with pytest.raises(ConfigError, match=r"there is no headers_pkg/include.*build-system\.requires"):
        project.build()
    monkeypatch.syspath_prepend(tmp_path / "site")
    assert values(project) == [41]

    os.rename(tmp_path / "site", tmp_path / "elsewhere")
    monkeypatch.syspath_prepend(tmp_path / "elsewhere")
    assert project.build()["cache_hits"] == 1
    machine(75, 70)
    assert project.entry("k").load("cuda", 0).origin == "compiled"
    shutil.rmtree(tmp_path / "elsewhere")
    with pytest.raises(lux.BackendUnavailable, match="install the Python package headers_pkg"):
        project.entry("k").load("cuda", 1)


@pytest.mark.parametrize(
    ("entry", "mistake"),
    [
        ('"absent"', "there is no folder absent"),
        ('"."', "holds the kernels of kernels"),
        ('{ path = "include" }', "needs the key package"),
        ('{ package = "nvidia-cutlass" }', "needs an import name"),
    ],
)
def test_a_wrong_library_is_named(sample, entry, mistake):
    with pytest.raises(ConfigError, match=f"tool.lux.system-include-dirs.*{mistake}"):
        sample(LIBRARY, f"[tool.lux]\nsystem-include-dirs = [{entry}]").build()


def test_a_large_library_in_include_dirs_is_stored_once_and_compressed(sample, machine):
    headers = {f"lib/part{n}.h": f"#define PART{n} {n}\n" + f"// Line of part {n}.\n" * 1000 for n in range(20)}
    headers["lib/all.h"] = "".join(f'#include "part{n}.h"\n' for n in range(20)) + "#define V PART19"
    kernels = {f"kernels/{name}.cu": "#include <all.h>" + KERNEL for name in ("a", "b")}
    project = sample(headers | kernels, '[tool.lux]\nruntime = "external"\ninclude-dirs = ["lib"]\ncuda.targets = []')
    project.build()
    assert sum(map(len, project.generated().values())) < 15_000 < sum(map(len, headers.values())) / 20
    shutil.rmtree(project.root / "lib")
    machine(80)
    assert [project.entry(name, "k").load("cuda").origin for name in "ab"] == ["compiled", "compiled"]


def test_a_library_may_use_a_type_that_only_it_names(sample):
    source = (
        "using real = short;\nconstexpr int WIDTH = 3;\n#include <lib/api.h>" + KERNEL + "void f() { k<<<1, 1>>>(0); }"
    )
    files = {"kernels/k.cu": source, "third/include/lib/api.h": "constexpr int V = WIDTH * sizeof(real);"}
    assert values(sample(files, AS_A_FOLDER + ONE_TARGET)) == [6]


def test_an_edit_that_keeps_a_files_size_and_time_is_noticed(sample):
    files = {"lib/v.h": "#define V 1", "kernels/k.cu": "#include <v.h>" + KERNEL}
    project = sample(files, '[tool.lux]\nruntime = "external"\nsystem-include-dirs = ["lib"]\n' + ONE_TARGET)
    watch = watching(project)
    header, edited = project.root / "lib/v.h", project.root / "edited.h"
    edited.write_text("#define V 2")
    shutil.copystat(header, edited)
    edited.replace(header)
    assert (watch.is_current("k"), values(project)) == (False, [2])


def test_a_header_that_appears_in_a_folder_of_the_host_compilers_is_noticed(sample, nvcc, tmp_path, monkeypatch):
    write(
        tmp_path, {"gcc": f'#!/bin/sh\nexec {shutil.which("gcc")} -isystem "{tmp_path}/own" "$@"\n', "own/other.h": ""}
    )
    (tmp_path / "gcc").chmod(0o755)
    monkeypatch.setenv("NVCC_CCBIN", str(tmp_path / "gcc"))
    source = "#if __has_include(<later.h>)\n#define V 2\n#else\n#define V 1\n#endif" + KERNEL
    project = sample({"kernels/k.cu": source}, ONE_TARGET + 'compiler = "nvcc"')
    assert values(project) == [1]
    write(tmp_path, {"own/later.h": ""})
    assert values(project) == [2]
