import os
import shutil
from functools import cache

import pytest
from hypothesis import HealthCheck, settings

from lux_runtime import BackendUnavailable, backends
from support import ROOT, Sample, run

settings.register_profile("seeded", derandomize=True, database=None, deadline=None, suppress_health_check=HealthCheck)
settings.load_profile("seeded")

NVCC = shutil.which("nvcc")
_BACKENDS = {"gpu": "cuda", "webgpu": "webgpu", "metal": "metal"}


def pytest_addoption(parser):
    parser.addoption("--require", action="append", default=[], choices=list(_BACKENDS), help="fail, and never skip")


@cache
def _lack(backend):
    try:
        backends.open_device(backend)
    except BackendUnavailable as error:
        return str(error)
    return None


def pytest_runtest_setup(item):
    for marker, backend in _BACKENDS.items():
        if item.get_closest_marker(marker) and _lack(backend):
            pytest.skip(_lack(backend))


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    required = [marker for marker in item.config.getoption("require") if item.get_closest_marker(marker)]
    excused = any(item.get_closest_marker(name) and _lack(_BACKENDS[name]) for name in _BACKENDS.keys() - {*required})
    if report.skipped and required and not excused:
        report.outcome, report.longrepr = "failed", f"a required {required[0]} test skipped: {report.longrepr}"
    return report


@pytest.fixture(scope="session", autouse=True)
def _a_users_machine(tmp_path_factory):
    """No nvcc, no LUX_ settings, and a cache of the tests' own."""
    with pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.startswith("LUX_")]:
            patch.delenv(name)
        patch.setenv("LUX_CACHE_DIR", str(tmp_path_factory.mktemp("cache")))
        folders = os.environ["PATH"].split(os.pathsep)
        for index, folder in enumerate(folders):
            if shutil.which("nvcc", path=folder):
                folders[index] = str(mirror := tmp_path_factory.mktemp("bin"))
                for name in {*os.listdir(folder)} - {"nvcc", "nvcc.exe"}:
                    (mirror / name).symlink_to(os.path.join(folder, name))
        patch.setenv("PATH", os.pathsep.join(folders))
        patch.delenv("CUDA_HOME", raising=False)
        patch.delenv("CUDA_PATH", raising=False)
        yield


@pytest.fixture
def nvcc(monkeypatch):
    if not NVCC:
        pytest.skip("needs nvcc")
    monkeypatch.setenv("PATH", os.path.dirname(NVCC), prepend=os.pathsep)
    return NVCC


@pytest.fixture
def cold_cache(monkeypatch, tmp_path):
    monkeypatch.setenv("LUX_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture(scope="session")
def sample(tmp_path_factory):
    return lambda files, config="", name=None: Sample(tmp_path_factory.mktemp("project"), files, config, name)


@pytest.fixture(scope="session")
def checkout(tmp_path_factory):
    """This tree as a git repository, with whatever is not committed yet."""
    copy = tmp_path_factory.mktemp("checkout")
    for name in ("hatch_lux", "runtime", "kernels", "example_project"):
        shutil.copytree(ROOT / name, copy / name, ignore=shutil.ignore_patterns("__pycache__", "_kernels", ".venv"))
    for name in ("pyproject.toml", "README.md", "LICENSE", "run.py", ".gitignore"):
        shutil.copy(ROOT / name, copy)
    for step in (
        ["init"],
        ["add", "."],
        ["-c", "user.name=tests", "-c", "user.email=tests@example.org", "commit", "-m", "-"],
    ):
        run("git", *step, cwd=copy)
    return copy
