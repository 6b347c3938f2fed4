"""A build succeeds only with all of its kernels: as text, as entry points, and in its wheel."""

import textwrap
import zipfile
from contextlib import chdir

import pytest
from hatchling.builders.wheel import WheelBuilder

import lux_runtime as lux
from hatch_lux.errors import BuildError, ConfigError
from support import AXPY_CU, AXPY_WGSL, EXTERNAL, ONE_TARGET, needs_nvrtc, python, write

NO_COMPILER = EXTERNAL + "webgpu.validate = false\ncuda.targets = []\n"
SHADER = "@compute @workgroup_size(1) fn main() {}"
METAL = "kernel void k(device float* x [[buffer(0)]], uint i [[thread_position_in_grid]]) { x[i] = 1; }"

# Text


def text_of(tmp_path, data):
    (tmp_path / "k.cu").write_bytes(data)
    return dict(lux.KernelSource.from_file(tmp_path / "k.cu").sources.files)["k.cu"]


def test_a_byte_of_another_encoding_may_stand_in_a_comment(tmp_path):
    code = '/* 1 µs\n*/ int a; // © "\nint b;'
    assert text_of(tmp_path, code.encode("cp1252")) == code.replace("µ", "\ufffd").replace("©", "\ufffd")


@pytest.mark.parametrize(
    "data",
    [
        '/*\n*/ int size = sizeof("// µ");'.encode("cp1252"),
        "// µ\nint größe;".encode("cp1252"),
        "\n// 表\nint swallowed;".encode("shift_jis"),
        "\nint a\ud800;".encode("utf-16", "surrogatepass"),
    ],
    ids=["a string", "a name", "a backslash within a character", "half a pair"],
)
def test_a_byte_that_could_change_the_code_is_an_error(tmp_path, data):
    with pytest.raises(lux.CompileError, match=r"k\.cu:2: .* save the file as UTF-8"):
        text_of(tmp_path, data)


# Entry points


@pytest.mark.parametrize(
    ("files", "reason"),
    [
        ({"k.cu": "__gloabl__ void k(int* x) {}", "k.wgsl": SHADER}, "its twin kernels/k.wgsl has"),
        ({"k.wgsl": "fn main() {}", "k.cu": AXPY_CU}, "its twin kernels/k.cu has"),
        ({"k.cu": AXPY_CU.replace("__global__", "")}, "reads a thread's index"),
        ({"k.cu": f"#if NEVER_SET && __CUDA_ARCH__ >= 800\n{AXPY_CU}#endif"}, "it has `__global__`"),
        ({"k.wgsl": SHADER.replace("@compute", "")}, "it has `@workgroup_size`"),
        ({"k.metal": METAL.replace("kernel", "kernal")}, "it has `thread_position_in_grid`"),
        ({"k.ptx": ".version 7.0\n.target sm_75\n.func f() { ret; }"}, "cannot be a header"),
    ],
)
def test_a_kernel_file_is_not_taken_for_a_header(sample, files, reason):
    name = f"kernels/{next(iter(files))}"
    files = {f"kernels/{name}": text for name, text in files.items()} | {"kernels/fine.wgsl": SHADER}
    project = sample(files, NO_COMPILER)
    with pytest.raises(
        BuildError, match=f'{name}: has no entry point, .*{reason}.*\n.*add "{name}" to tool.lux.exclude'
    ):
        project.build()
    project.configure(NO_COMPILER + f'exclude = ["{name}"]')
    project.build()


@needs_nvrtc
@pytest.mark.parametrize(
    "source",
    [
        "__gloabl__ void k(int* x) { *x = 1; }",
        "#include <vector>\n__gloabl__ void k(int* x) { *x = 1; }\nvoid launch() { k<<<1, 1>>>(0); }",
        "#include <vector>\n__global__ void other() {}\n__gloabl__ void k(int* x) { *x = 1; }",
        '#include "its_kernels.cuh"',
    ],
)
def test_a_misspelt_word_does_not_make_host_code_of_a_kernel(sample, source):
    with pytest.raises(BuildError, match=r"kernels/k\.cu:\d: .*error"):
        sample({"kernels/k.cu": source, "kernels/fine.wgsl": SHADER}, EXTERNAL + ONE_TARGET).build()


@needs_nvrtc
def test_real_headers_and_kernels_for_other_gpus_are_passed_over(sample):
    files = {
        "kernels/k.cu": '#include "part.cu"\n__global__ void k() {}',
        "kernels/part.cu": "#ifdef OFF\n__global__ void off() {}\n#endif",
        "kernels/part.wgsl": SHADER,
        "kernels/unused.cu": "#define KERNEL(f) \\\n __global__ void f() {}\n__device__ int lane() { return threadIdx.x; }",
        "kernels/unused.wgsl": "// @compute\nfn twice(x: f32) -> f32 { return 2 * x; }",
        "kernels/host.cu": "#include <vector>\n__global__ void k();\nvoid launch() { k<<<1, 1>>>(); }",
        "kernels/hopper.cu": "#if __CUDA_ARCH__ >= 900\n__global__ void hopper() {}\n#endif",
        "kernels/hopper.wgsl": SHADER,
    }
    project = sample(files, EXTERNAL + "webgpu.validate = false\n" + ONE_TARGET)
    assert [kernel.name for kernel in project.module().registry("cuda")] == ["k"]


@pytest.mark.parametrize("files", [{"more/.git": ""}, {"more/header.wgsl": "const N = 1;"}])
def test_each_source_folder_must_hold_a_kernel(sample, files):
    project = sample({"kernels/k.wgsl": SHADER, **files}, NO_COMPILER + 'source = ["kernels", "more"]')
    with pytest.raises(ConfigError, match="there is no kernel in more"):
        project.build()


# Wheels

PROJECT = '[project]\nname = "mypkg"\nversion = "1"\n' + NO_COMPILER
HATCH = PROJECT + "[tool.hatch.build.hooks.lux]\n[tool.hatch.build.targets.wheel]\n"
GENERATED = ["mypkg/_kernels/__init__.py", "mypkg/_kernels/axpy.py", "mypkg/_kernels/axpy.pyi"]


def lay_out(root, config, files=()):
    sources = {"kernels/axpy.wgsl": AXPY_WGSL, "src/mypkg/__init__.py": "", ".gitignore": "_kernels/\n*.pyi\n"}
    write(root, {**sources, "pyproject.toml": config, **dict(files)})


def names_in_the_wheel(root):
    (wheel,) = root.glob("dist/*.whl")
    with zipfile.ZipFile(wheel) as archive:
        return sorted(archive.namelist())


def build_with_hatch(root):
    with chdir(root):
        list(WheelBuilder(str(root)).build(directory="dist", versions=["standard"]))


@pytest.mark.parametrize(
    "selection",
    [
        'include = ["src/mypkg"]\nsources = ["src"]\nskip-excluded-dirs = true',
        'packages = ["src/mypkg"]\nexclude = ["_*/", "axpy.*"]\nonly-packages = true\nskip-excluded-dirs = true',
        'only-include = ["src/mypkg/__init__.py"]\nsources = ["src"]',
        'packages = ["src/mypkg"]\nforce-include = { "src/mypkg/_kernels" = "mypkg/_kernels" }',
        'force-include = { "src/mypkg/_kernels/axpy.py" = "mypkg/_kernels/axpy.py" }',
        'include = ["nothing"]\nforce-include = { "src/mypkg" = "mypkg" }',
    ],
)
def test_hatch_ships_the_kernels_once_however_it_selects_files(tmp_path, selection):
    lay_out(tmp_path, HATCH.replace("[tool.lux]", '[tool.lux]\nmodule = "mypkg._kernels"') + selection)
    build_with_hatch(tmp_path)
    names = names_in_the_wheel(tmp_path)
    assert [name for name in names if name in GENERATED or ".gitignore" in name] == GENERATED


ERASING_HOOK = """
    from hatchling.builders.hooks.plugin.interface import BuildHookInterface

    class Hook(BuildHookInterface):
        def initialize(self, version, build_data):
            build_data["force_include"] = {}
"""


@pytest.mark.parametrize(
    ("selection", "message"),
    [
        ('include = ["src/mypkg"]', 'set packages = ["src/mypkg"]'),
        ("hooks.custom = {}", "the wheel would lack its kernels"),
    ],
)
def test_hatch_fails_where_the_kernels_could_not_be_imported(tmp_path, capsys, selection, message):
    lay_out(tmp_path, HATCH + selection, {"hatch_build.py": ERASING_HOOK})
    with pytest.raises(SystemExit):
        build_with_hatch(tmp_path)
    assert message in capsys.readouterr().err
    assert not list(tmp_path.glob("dist/*.whl"))


def build_with_setuptools(root, **how):
    return python("from setuptools import build_meta; build_meta.build_wheel('dist')", cwd=root, **how)


def test_setuptools_ships_the_kernels_of_a_project_that_lists_no_package(tmp_path):
    lay_out(tmp_path, PROJECT + '[tool.setuptools]\npackages = []\nexclude-package-data = { "*" = ["*"] }')
    build_with_setuptools(tmp_path)
    assert set(GENERATED) <= set(names_in_the_wheel(tmp_path))


def test_setuptools_fails_where_a_command_leaves_the_kernels_out(tmp_path):
    setup = """
        from setuptools import setup
        from setuptools.command.install_lib import install_lib

        class Install(install_lib):
            def install(self):
                return []

        setup(cmdclass={"install_lib": Install})
    """
    lay_out(tmp_path, PROJECT, {"setup.py": setup})
    assert "the wheel would lack its kernels" in build_with_setuptools(tmp_path, check=False)
    assert not list(tmp_path.glob("dist/**/*.whl"))


@pytest.mark.parametrize("origin", ["setuptools", "distutils"])
def test_an_editable_install_watches_its_kernels_though_the_projects_own_build_py_fails(tmp_path, origin):
    setup = f"""
        from setuptools import setup
        from {origin}.command.build_py import build_py

        class Versioned(build_py):
            def run(self):
                raise FileNotFoundError("_version.py")

        setup(cmdclass={{"build_py": Versioned}})
    """
    lay_out(tmp_path, PROJECT, {"setup.py": setup})
    script = """
        from hatch_lux.hooks import kept_tools
        from setuptools import build_meta

        kept_tools.keep_tools = lambda project: "tools"  # To copy them takes seconds.
        build_meta.build_editable("dist")
    """
    python(textwrap.dedent(script), cwd=tmp_path)
    assert "_lux_watch_mypkg__kernels.pth" in names_in_the_wheel(tmp_path)
