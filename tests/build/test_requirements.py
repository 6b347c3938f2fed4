"""A build asks only for tools that have wheels here and that it lacks, and says what it does without."""

import tomllib

import pytest
from packaging.requirements import Requirement

from hatch_lux.compile import native_launcher
from hatch_lux.config.project import Project
from hatch_lux.errors import ConfigError
from hatch_lux.hooks import requirements
from hatch_lux.plan import precompilers, wheels
from hatch_lux.plan.wheels import System
from lux_compiler.build_time import languages
from lux_compiler.cuda.toolchain import toolkit
from lux_runtime.model import cuda_packages
from support import AXPY, AXPY_CU, EXTERNAL, ONE_TARGET, ROOT, needs_nvrtc

pytestmark = needs_nvrtc
NATIVE = EXTERNAL + "webgpu.validate = 'auto'\n" + ONE_TARGET + 'launcher = "native"\n'


@pytest.fixture
def on(monkeypatch):
    """Pretends to be a system on which no compiler is installed, unless the dev environment's NVRTC is to count."""

    def pretend(system, has_nvrtc=False):
        monkeypatch.setattr(wheels, "this_system", lambda: system)
        monkeypatch.setattr(precompilers, "_is_installed", precompilers._is_installed.__wrapped__)
        monkeypatch.setattr(native_launcher, "ZIG_VERSION", "0")
        if not has_nvrtc:
            monkeypatch.setattr(languages.CUDA, "nvrtc_major_version", lambda: "")

    return pretend


def needed(project):
    return requirements.needed(Project.load(project.root))


@pytest.mark.parametrize(
    ("system", "tools"),
    [
        (System("linux-aarch64", glibc=(2, 28)), "cuda wgpu ziglang"),
        (System("win-amd64"), "cuda wgpu ziglang"),
        (System("linux-x86_64", glibc=(2, 26)), "cuda ziglang"),
        (System("linux-x86_64"), "ziglang"),
        (System("linux-x86_64", glibc=(2, 36), is_64_bit=False), "ziglang"),
        (System("linux-x86_64", glibc=(2, 36), is_cpython=False), "wgpu ziglang"),
        (System("linux-ppc64le", glibc=(2, 36)), "ziglang"),
        (System("win-arm64"), "wgpu ziglang"),
        (System("win32"), "wgpu ziglang"),
        (System("macosx-11.0-arm64", macos=(14, 1)), "wgpu ziglang"),
        (System("macosx-10.9-x86_64", macos=(12, 7)), "wgpu"),
        (System("freebsd-14.0-RELEASE-amd64"), ""),
    ],
)
def test_only_what_has_a_wheel_is_asked_for(sample, on, system, tools):
    on(system)
    asked = " ".join(needed(sample(AXPY, NATIVE)))
    assert [tool for tool in ("cuda", "wgpu", "ziglang") if tool in asked] == tools.split()


def test_with_no_wheels_and_no_compilers_a_build_ships_sources_and_warns(sample, on):
    on(System("freebsd-14.0-RELEASE-amd64"))
    project = sample({"kernels/k.cu": AXPY_CU}, NATIVE)
    assert project.build()["targets"] == []
    assert "CUDA is embedded as source only" in " ".join(project.said)
    assert "gets the Python launcher" in " ".join(project.said)
    assert project.find("cuda", "k").source == AXPY_CU


def test_with_no_wheels_an_installed_nvrtc_still_precompiles(sample, on):
    on(System("linux-ppc64le", glibc=(2, 36)), has_nvrtc=True)
    project = sample({"kernels/k.cu": AXPY_CU}, EXTERNAL + ONE_TARGET)
    assert (needed(project), project.build()["targets"]) == ([], ["compute_75"])


def test_an_nvrtc_from_elsewhere_is_not_replaced(sample, monkeypatch):
    monkeypatch.setattr(precompilers, "_installed_version", lambda name: None)
    plain = sample({"kernels/k.cu": '#include "own.h"\n' + AXPY_CU, "kernels/own.h": ""})
    with_cub = sample({"kernels/k.cu": "#include <cub/cub.cuh>\n" + AXPY_CU})
    assert (needed(plain), needed(with_cub)) == ([], [])

    # PyTorch brings NVRTC and the runtime's headers, and no others.
    runtime_headers = toolkit.include_dirs()[:1]
    monkeypatch.setattr(toolkit, "include_dirs", lambda: runtime_headers)
    assert needed(plain) == []
    assert [Requirement(text).name for text in needed(with_cub)] == ["nvidia-cuda-cccl-cu12", "nvidia-cuda-nvcc-cu12"]
    plain.configure('[tool.lux.cuda]\ntoolkit = "13"')
    assert needed(plain) == cuda_packages.REQUIREMENTS["13"]


@pytest.mark.parametrize(
    ("platform", "machine", "expected"),
    [
        ("linux", "x86_64", "cuda12 cuda13"),
        ("linux", "aarch64", "cuda12 cuda13"),
        ("win32", "AMD64", "cuda12 cuda13"),
        ("win32", "ARM64", "cuda13"),
        ("win32", "x86", ""),
        ("linux", "ppc64le", ""),
        ("darwin", "x86_64", ""),
        ("freebsd14", "amd64", ""),
    ],
)
def test_the_extras_name_wheels_only_where_those_exist(platform, machine, expected):
    extras = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["optional-dependencies"]
    for extra in ("cuda12", "cuda13"):
        markers = [Requirement(text).marker for text in extras[extra]]
        applies = {marker.evaluate({"sys_platform": platform, "platform_machine": machine}) for marker in markers}
        assert applies == {extra in expected}


def test_a_backend_that_is_too_old_is_named_with_the_version_that_works():
    manual = (ROOT / "docs/reference/builds.md").read_text("utf-8")
    for backend, too_old in (("hatchling", "1.9.0"), ("setuptools", "63.4.3.post0")):
        oldest = requirements.OLDEST[backend]
        with pytest.raises(ConfigError, match=f"needs {backend} {oldest} or later, and this is {too_old}"):
            requirements.check_backend(backend, too_old)
        requirements.check_backend(backend, f"{oldest}.0")
        assert f"{backend} {oldest}" in manual
    assert "hatchling>=1.22" in requirements.why_nothing_was_installed("1.21.1")
    assert requirements.why_nothing_was_installed("1.22.2") == ""
