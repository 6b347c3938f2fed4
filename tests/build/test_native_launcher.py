"""The native launcher in a package: how it is built, when it loads, and where Python serves in its place."""

import os
import shutil
import struct
import subprocess
import sys
import tempfile
from importlib import metadata

import numpy as np
import pytest

import lux_runtime as lux
from fakes.arrays import ExchangeApi, Tensor, on_device
from hatch_lux.compile import native_launcher
from hatch_lux.config.project import Project
from hatch_lux.errors import BuildError, ConfigError
from hatch_lux.hooks import kept_tools, requirements
from lux_runtime.backends.cuda.native import loading
from lux_runtime.tools import doctor
from support import AXPY_CU, ROOT, launcher_of, needs_nvrtc, python, run

pytestmark = [needs_nvrtc, pytest.mark.skipif(sys.platform != "linux", reason="the native launcher is for Linux")]
FILES = {"kernels/axpy.cu": AXPY_CU}
TABLE = '[tool.lux]\ncuda.targets = ["compute_75"]\n'
NATIVE = 'cuda.launcher = "native"\n'
EXTERNAL = 'runtime = "external"\n'
_of_package = loading._of_package


@pytest.fixture(autouse=True)
def _as_the_project_says(monkeypatch):
    monkeypatch.delenv("LUX_CUDA_LAUNCHER", raising=False)
    monkeypatch.setattr(loading, "_of_package", _of_package)


@pytest.fixture(scope="module")
def binaries():
    return native_launcher.binaries()


@pytest.fixture
def native(sample, binaries, monkeypatch):
    monkeypatch.setattr(native_launcher, "binaries", lambda: binaries)
    return sample(FILES, TABLE + NATIVE + EXTERNAL)


@pytest.fixture
def driver(machine, libraries):
    return machine(90)


def launcher_after_repeats(axpy, driver):
    x = Tensor(on_device(driver, np.zeros(8, "f")))
    for _ in range(3):
        axpy(2.0, x, x, x, 8, threads=8)
    assert driver.launches[-1] == driver.launches[-3]
    return launcher_of(axpy.__call__)


def test_each_package_has_the_launcher_that_it_was_built_with(native, sample, driver):
    plain, other = sample(FILES, TABLE + EXTERNAL), sample(FILES, TABLE + EXTERNAL + NATIVE)
    axpys = [project.entry("axpy") for project in (native, plain, other)]
    assert [launcher_after_repeats(axpy, driver) for axpy in axpys] == ["native", "python", "native"]
    assert launcher_after_repeats(axpys[0].load("cuda"), driver) == "native"
    assert loading.launcher_for(f"{native.name}._kernels") is not loading.launcher_for(f"{other.name}._kernels")
    assert axpys[0].explain().endswith("\n  launcher: native")
    reason = f'Python, since {plain.name}._kernels was not built with cuda.launcher = "native"'
    assert axpys[1].explain().endswith(f"launcher: {reason}")
    assert f"launcher  ok       {reason}" in doctor.report(f"{plain.name}._kernels")


def test_it_loads_when_a_call_first_repeats(native, driver):
    axpy, x = native.entry("axpy"), Tensor(on_device(driver, np.zeros(8, "f")))
    loaded = []
    for _ in range(2):
        axpy(2.0, x, x, x, 8, threads=8)
        loaded.append(f"{native.name}._kernels._parts._launcher" in sys.modules)
    assert loaded == [False, True]


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        (lambda patch: patch.setenv("LUX_LAUNCHER", " Python"), "LUX_LAUNCHER=python"),
        (lambda patch: patch.setenv("LUX_LAUNCHER", "c"), "LUX_LAUNCHER is 'c', which is neither"),
        (lambda patch: patch.setattr(sys, "platform", "freebsd14"), "for CPython on Linux"),
        (lambda patch: patch.setattr(sys, "abiflags", "t"), "free-threaded"),
        (lambda patch: patch.setattr(sys, "maxsize", 2**31 - 1), "for 64-bit Python on x86_64 and aarch64"),
        (lambda patch: patch.setattr(loading, "VERSION", 0), "has version 3 of the launcher, and not 0"),
    ],
)
def test_python_serves_where_it_cannot_and_explain_says_why(native, driver, monkeypatch, change, reason):
    axpy = native.entry("axpy")
    axpy.load("cuda")
    with monkeypatch.context() as patch:
        change(patch)
        assert launcher_after_repeats(axpy, driver) == "python"
        assert reason in loading.describe(f"{native.name}._kernels")


def test_python_serves_if_the_binary_does_not_load_or_is_damaged(sample, binaries, driver, monkeypatch):
    swapped = dict(zip(binaries, reversed(binaries.values()), strict=True))
    monkeypatch.setattr(native_launcher, "binaries", lambda: swapped)
    foreign, damaged = (sample(FILES, TABLE + NATIVE + EXTERNAL) for _ in range(2))
    damaged.build()
    part = damaged.output / "_parts/_launcher.py"
    part.write_text(part.read_text().replace('b"""\n', 'b"""\nAAAA'))
    for project, reason in ((foreign, "did not load"), (damaged, "is damaged")):
        assert launcher_after_repeats(project.entry("axpy"), driver) == "python"
        assert reason in project.entry("axpy").explain()


def test_it_loads_from_the_cache_if_the_temporary_folder_will_not_do(native, driver, cold_cache, tmp_path, monkeypatch):
    axpy = native.entry("axpy")
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "absent"))
    assert launcher_after_repeats(axpy, driver) == "native"
    assert os.listdir(cold_cache / "launchers") == []


def test_a_bundled_runtime_loads_it_from_a_zip_file_too(sample, tmp_path):
    project = sample(FILES, TABLE + NATIVE)
    project.build()
    archive = shutil.make_archive(tmp_path / "zipped", "zip", project.root / "src")
    code = f"from {project.name}._kernels.lux.backends.cuda.native import loading; print(loading.describe(''))"
    assert python(code, PYTHONPATH=archive, TMPDIR=tmp_path).strip() == "native"
    assert os.listdir(tmp_path) == ["zipped.zip"]


@pytest.mark.parametrize("api", [None, ExchangeApi(version=(2, 0)), ExchangeApi(describe=lambda *_: -1)])
def test_tensors_with_no_exchange_api_that_we_know_are_read_by_their_attributes(native, driver, monkeypatch, api):
    monkeypatch.setattr(Tensor, "__dlpack_c_exchange_api__", api and api.capsule)
    axpy = native.entry("axpy")
    assert launcher_after_repeats(axpy, driver) == "native"
    monkeypatch.setattr(lux.kernel_cache("cuda", 0), "get", None)  # The checked path would look there.
    assert launcher_after_repeats(axpy, driver) == "native"


def test_other_tensors_are_not_asked_for_theirs(native, driver, monkeypatch):
    axpy = native.entry("axpy")
    asked = []
    monkeypatch.setattr(Tensor, "is_contiguous", lambda tensor: asked.append(tensor) or True)
    assert launcher_after_repeats(axpy, driver) == "native"
    assert asked == []


def test_a_parameter_takes_the_fast_path_of_a_tensor(native, driver, libraries, monkeypatch):
    axpy, parameter = native.entry("axpy"), libraries["torch"].nn.Parameter(on_device(driver, np.zeros(8, "f")))
    assert launcher_after_repeats(axpy, driver) == "native"
    monkeypatch.setattr(lux.kernel_cache("cuda", 0), "get", None)
    axpy(2.0, parameter, parameter, parameter, 8, threads=8)
    assert driver.launches[-1].values("fQQQi")[1] == parameter.data_ptr()


def test_a_bound_launch_follows_the_current_stream_and_outlives_its_kernel(native, driver, libraries):
    x = Tensor(on_device(driver, np.zeros(8, "f")))
    with native.entry("axpy").load("cuda") as kernel:
        kernel(2.0, x, x, x, 8, threads=8, cooperative=True)
        step = kernel.bind(2.0, x, x, x, 8, threads=8, cooperative=True)
        pinned = kernel.bind(2.0, x, x, x, 8, threads=8, stream=5)
    step()
    with libraries["torch"].using(77):
        step()
        pinned()
    assert (launcher_of(step), launcher_of(pinned), driver.launches[0]) == ("native", "native", driver.launches[1])
    assert [launch.stream for launch in driver.launches] == [0, 0, 77, 5]
    with pytest.raises(TypeError):
        step(1)


def test_a_launch_that_the_driver_refuses_is_an_error_and_leaves_the_context_as_it_was(native, driver, monkeypatch):
    axpy = native.entry("axpy")
    assert launcher_after_repeats(axpy, driver) == "native"
    monkeypatch.setattr("fakes.driver._is_valid", lambda *_: False)
    with pytest.raises(lux.LaunchError, match="axpy on cuda: the launch failed: CUDA_ERROR_INVALID_VALUE"):
        launcher_after_repeats(axpy, driver)
    assert driver.contexts == []


def test_a_call_that_is_too_large_for_it_has_a_fast_path_in_python(sample, driver):
    source = "struct Many { int numbers[1800]; };\n__global__ void many(Many m, int* out) { *out = m.numbers[1799]; }"
    many = sample({"kernels/many.cu": source}, TABLE + NATIVE + EXTERNAL).entry("many")
    for last in range(3):
        many({"numbers": [*range(1799), last]}, None, threads=1)
        assert struct.unpack("1800i", driver.launches[-1].parameters[0])[-1] == last
    assert many.__call__.__code__.co_filename == "<lux launch>"


def test_only_a_project_that_wants_it_asks_for_the_compiler(native, sample, monkeypatch):
    def asks(project):
        return native_launcher.REQUIREMENT in requirements.needed(Project.load(project.root))

    assert (asks(native), asks(sample(FILES, TABLE))) == (True, False)
    monkeypatch.setenv("LUX_CUDA_LAUNCHER", "python")
    assert not asks(native)
    monkeypatch.setenv("LUX_CUDA_LAUNCHER", "zig")
    with pytest.raises(ConfigError, match='LUX_CUDA_LAUNCHER: needs "python" or "native"'):
        asks(native)


def test_turning_it_off_takes_it_out_of_the_package(native):
    native.build()
    assert "_parts/_launcher.py" in native.generated()
    assert b"_launcher" in native.generated()["_parts/_all.py"]
    native.configure(TABLE + EXTERNAL)
    native.build()
    assert "_parts/_launcher.py" not in native.generated()


def no_distribution(name):
    raise metadata.PackageNotFoundError(name)


@pytest.mark.parametrize("version", [no_distribution, lambda name: "0.13.0"])
def test_without_the_compiler_the_build_says_what_to_install(cold_cache, monkeypatch, version):
    monkeypatch.setattr(metadata, "version", version)
    with pytest.raises(BuildError, match=rf"pip install {native_launcher.REQUIREMENT}.*LUX_CUDA_LAUNCHER=python"):
        native_launcher.binaries()


def test_it_is_the_same_from_any_folder_and_is_compiled_once(binaries, cold_cache, tmp_path, monkeypatch):
    monkeypatch.setattr(native_launcher, "SOURCES", shutil.copytree(native_launcher.SOURCES, tmp_path / "é moved"))
    assert native_launcher.binaries() == binaries
    monkeypatch.setattr(subprocess, "Popen", None)
    assert native_launcher.binaries() == binaries
    elf_machines = {name: struct.unpack_from("<H", binary, 18)[0] for name, binary in binaries.items()}
    assert elf_machines == {"x86_64": 62, "aarch64": 183}


def test_the_tools_that_an_editable_install_keeps_need_no_compiler(native, binaries, tmp_path, monkeypatch):
    monkeypatch.setattr(kept_tools, "_installed_files", list)
    tools = kept_tools.keep_tools(Project.load(native.root))
    code = "from hatch_lux.compile import native_launcher as n; n._compile = None; print(len(n.binaries()['x86_64']))"
    only_the_tools = "-I", "-S", "-c", f"import sys; sys.path.insert(0, {str(tools)!r}); {code}"
    said = run(sys.executable, *only_the_tools, LUX_CACHE_DIR=tmp_path / "empty")
    assert int(said) == len(binaries["x86_64"])


@pytest.mark.skipif(not shutil.which("gcc"), reason="needs gcc")
def test_the_sanitizers_find_nothing_in_it(tmp_path, fake_module, op_project):
    """The tests that compare it with Python and with the checked path run again, on a build with both."""
    built = tmp_path / "launcher.so"
    options = "-std=c11 -O1 -g -shared -fPIC -fsanitize=address,undefined -fno-sanitize-recover=all".split()
    warnings = "-Wall -Wextra -Werror -Wno-unused-parameter".split()
    run("gcc", *options, *warnings, native_launcher.SOURCES / "launcher.c", "-o", built)
    libraries = [run("gcc", f"-print-file-name={name}").strip() for name in ("libasan.so", "libstdc++.so.6")]
    files = [
        "tests/runtime/cuda/test_native_instructions.py",
        "tests/properties/test_call_sequences.py",
        "tests/ops/test_launches.py",
    ]
    op_calls = "no_call_hands and (Tensor-conv or Tensor-square or CupyArray-add_bias)"
    chosen = f"(instructions and not million) or (native and (any_sequence or ({op_calls})))"
    said = run(
        *(
            sys.executable,
            "-m",
            "pytest",
            "-q",
            "-p",
            "no:cacheprovider",
            "--capture=sys",
            "-k",
            chosen,
            *files,
        ),
        cwd=ROOT,
        CACHE_FOR_TESTS=os.environ["LUX_CACHE_DIR"],  # It has the two fixtures' kernels. NVRTC would be slow there.
        LAUNCHER_UNDER_TEST=built,
        LD_PRELOAD=" ".join(libraries),
        ASAN_OPTIONS="detect_leaks=0:malloc_context_size=0",  # Python frees little when it exits.
        PYTHONMALLOC="malloc",
    )
    assert " passed" in said
    assert "skipped" not in said
