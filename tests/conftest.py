import gc
import importlib
import os
import shutil
import sys
from functools import cache
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

import lux_runtime as lux
from hatch_lux import pipeline
from hatch_lux.compile import native_launcher
from hatch_lux.config.project import Project
from hatch_lux.emit import bundle
from lux_compiler.cpu import toolchain
from lux_compiler.cuda.toolchain import toolkit
from lux_runtime.backends import devices
from lux_runtime.backends.cuda.native import loading
from lux_runtime.launch import capture
from lux_runtime.ops.definition import Definition
from support import ANYWHERE, AXPY, AXPY_TABLE, EXTERNAL, ONE_TARGET, ROOT, UNVALIDATED, Sample, blocks, fresh, run
from support.kept_workers import keeping_a_worker

# The tests keep a million objects alive, and by default a collection would walk them every few seconds.
gc.set_threshold(50_000)

settings.register_profile("seeded", derandomize=True, database=None, deadline=None, suppress_health_check=HealthCheck)
settings.load_profile("seeded")

_NVCC_FOLDERS = [os.environ["PATH"], f"{os.environ.get('CUDA_HOME', '/usr/local/cuda')}/bin"]
NVCC = shutil.which("nvcc", path=os.pathsep.join(_NVCC_FOLDERS))
_BACKENDS = {"gpu": "cuda", "cpu": "cpu", "webgpu": "webgpu", "metal": "metal"}


def pytest_addoption(parser):
    parser.addoption("--require", action="append", default=[], choices=list(_BACKENDS), help="fail, and never skip")
    parser.addoption(
        "--launcher", choices=["python", "native"], help="of every CUDA kernel that a test does not choose for"
    )


@cache
def _lack(backend):
    try:
        devices.open_device(backend)
        if backend == "cpu":  # It always opens, but a test has to compile for it.
            toolkit.nvrtc()
            toolchain.find("")
    except lux.BackendUnavailable as error:
        return str(error)
    return None


def pytest_runtest_setup(item):
    for marker, backend in _BACKENDS.items():
        if item.get_closest_marker(marker) and _lack(backend):
            pytest.skip(_lack(backend))


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    """A test may not skip if it is of a required kind, or needs the nvcc that is here, unless it lacks another device."""
    report = yield
    required = [marker for marker in item.config.getoption("require") if item.get_closest_marker(marker)]
    if NVCC and "nvcc" in item.fixturenames:
        required.append("nvcc")
    excused = any(item.get_closest_marker(name) and _lack(_BACKENDS[name]) for name in _BACKENDS.keys() - {*required})
    lacks_nvcc = required == ["cpu"] and "nvcc" in item.fixturenames  # A machine with no GPU need not have it.
    if report.skipped and required and not excused and not lacks_nvcc:
        report.outcome, report.longrepr = "failed", f"a required {required[0]} test skipped: {report.longrepr}"
    return report


def _shared_cache(tmp_path_factory):
    """The processes of one run share it. xdist gives each a folder within that of the run."""
    own = tmp_path_factory.getbasetemp()
    of_the_run = own.parent if "PYTEST_XDIST_WORKER" in os.environ else own
    return os.environ.get("CACHE_FOR_TESTS") or str(of_the_run / "cache")


@pytest.fixture(scope="session", autouse=True)
def _a_users_machine(tmp_path_factory):
    """No nvcc, none of the developer's LUX_ settings, and a cache of the tests' own."""
    with pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.startswith("LUX_")]:
            patch.delenv(name)
        patch.setenv("LUX_CACHE_DIR", _shared_cache(tmp_path_factory))
        patch.setenv("LUX_WARM_UP", "0")  # The second call of each kind makes a fast path, in any process.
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


@pytest.fixture(scope="session")
def make_function(_a_users_machine):
    """The native launcher. With LAUNCHER_UNDER_TEST, it is that build of it."""
    try:
        processor = loading._processor()
    except lux.BackendUnavailable as error:
        pytest.skip(str(error))
    path = os.environ.get("LAUNCHER_UNDER_TEST")
    return loading.load(Path(path).read_bytes() if path else native_launcher.binaries()[processor])


def _use_launcher(name, request, patch):
    """For every kernel of `lux_runtime`, whatever it was built with."""
    launcher = request.getfixturevalue("make_function") if name == "native" else "a test has chosen it"
    patch.setattr(loading, "_of_package", lambda package: launcher)


@pytest.fixture(scope="session", autouse=True)
def _chosen_launcher(_a_users_machine, request):
    with pytest.MonkeyPatch.context() as patch:
        if name := request.config.getoption("launcher"):
            patch.setenv("LUX_CUDA_LAUNCHER", name)
            _use_launcher(name, request, patch)
        yield


@pytest.fixture(scope="session", autouse=True)
def _quick_builds(_chosen_launcher):
    """What a build does only once, the tests would do a thousand times."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(bundle, "full", cache(bundle.full))
        patch.setenv("LUX_JOBS", "1")  # Other tests have the other cores.
        with keeping_a_worker():
            yield


@pytest.fixture
def own_workers(monkeypatch):
    """Each build starts a worker for each core and ends them, as a user's does."""
    monkeypatch.delenv("LUX_JOBS")


@pytest.fixture(params=["python", "native"])
def launcher(request, monkeypatch):
    """The test runs with each."""
    _use_launcher(request.param, request, monkeypatch)
    return request.param


@pytest.fixture
def hardware_adapter(monkeypatch):
    """Any WebGPU adapter counts as a GPU, and so comes before a reference."""
    open_device = devices.open_device

    def open_as_hardware(*arguments):
        device = open_device(*arguments)
        monkeypatch.setattr(device, "is_software", False)
        return device

    monkeypatch.setattr(devices, "open_device", open_as_hardware)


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
def source_tree(tmp_path_factory):
    """A copy of this tree, with whatever is not committed yet."""
    copy = tmp_path_factory.mktemp("checkout")
    for name in ("hatch_lux", "compiler", "runtime", "kernels", "example_project", "triton_example"):
        shutil.copytree(ROOT / name, copy / name, ignore=shutil.ignore_patterns("__pycache__", "_kernels", ".venv"))
    for name in ("pyproject.toml", "README.md", "LICENSE", "run.py", ".gitignore"):
        shutil.copy(ROOT / name, copy)
    return copy


@pytest.fixture(scope="session")
def checkout(source_tree):
    """That copy as a git repository."""
    if not shutil.which("git"):
        pytest.skip("needs git")
    for step in (
        ["init"],
        ["add", "."],
        ["-c", "user.name=tests", "-c", "user.email=tests@example.org", "commit", "-m", "-"],
    ):
        run("git", *step, cwd=source_tree)
    return source_tree


@pytest.fixture
def machine(monkeypatch, cold_cache):
    """Puts a fake driver in place, with GPUs of the given compute capabilities, and returns it."""
    from fakes.driver import FakeDriver
    from lux_runtime.backends.cuda import device, driver

    def forget():
        driver.device_count.cache_clear()
        driver.launch_function.cache_clear()

    def install(*capabilities, **options):
        made = FakeDriver(capabilities, **options)
        monkeypatch.setattr(driver, "api", lambda: made)
        monkeypatch.setattr(device, "_devices", {})
        monkeypatch.setattr(devices, "_unavailable", {})
        monkeypatch.setattr(devices, "_settled", {})
        forget()
        return made

    real_ones = {*device._devices.values()} & {*capture.devices_in_use}
    capture.devices_in_use -= real_ones
    gc.freeze()  # The collection below then looks only at what this test made, and not at a million older objects.
    yield install
    for opened in device._devices.values():
        opened.empty_cache()
        capture.devices_in_use.discard(opened)
        for kernel in list(opened.cache._kernels.values()):
            kernel.close()  # While the fake is there to take its handles back.
    capture.devices_in_use |= real_ones
    gc.collect()
    gc.unfreeze()
    forget()


@pytest.fixture(params=ANYWHERE)
def anywhere(request):
    """The name of each backend. A test may ask for "fake-metal" too."""
    if request.param == "fake-cuda":
        from fakes import kernels

        kernels.install(request.getfixturevalue("machine")(80))
        yield "cuda"
    elif request.param == "fake-metal":
        from fakes import metal

        with metal.installed({}):
            yield "metal"
    else:
        yield request.param


@pytest.fixture
def libraries(monkeypatch):
    """Fakes of PyTorch, CuPy and JAX, as if the program had imported those."""
    from fakes import arrays

    modules = {"torch": arrays.Torch(), "cupy": arrays.Cupy(), "jax": arrays.Jax()}
    # Hypothesis looks into every module. CuPy's lazy ones would then load, and import the fake.
    # And Dynamo, which an earlier test may have imported, is no part of the fake PyTorch.
    for name in [name for name in sys.modules if name.startswith("cupyx") or name == "torch._dynamo"]:
        monkeypatch.delitem(sys.modules, name)
    for name, module in modules.items():
        monkeypatch.setitem(sys.modules, name, module)
    return modules


@pytest.fixture
def cuda_outcome(machine, libraries, launcher):
    """A fake driver, and a function that makes a call and returns its launches or its error."""
    driver = machine(90, 90)
    devices._unavailable["cpu"] = "it would really run the kernel, with arguments that were never meant for that"

    def outcome(kernel, call):
        args, options, around = call
        driver.launches.clear()
        driver.contexts[:] = around.get("contexts", [0])
        libraries["torch"].stream, libraries["cupy"].stream = around.get("streams", (0, 0))
        try:
            with lux.options(**around.get("scope", {})), pytest.MonkeyPatch.context() as patch:
                patch.setenv("LUX_BACKEND", around.get("LUX_BACKEND", ""))
                kernel(*args, **options)
        except lux.LuxError as error:
            return type(error), str(error)
        assert driver.contexts == around.get("contexts", [0])
        return list(driver.launches)

    return driver, outcome


@pytest.fixture(scope="session")
def hopper_project(sample):
    from support import hopper

    return sample(hopper.FILES, hopper.CONFIG)


@pytest.fixture
def hopper_functions(hopper_project):
    """Its functions, which have seen no call."""
    hopper_project.module()
    return importlib.reload(importlib.import_module(f"{hopper_project.name}.functions"))


@pytest.fixture(scope="session")
def op_project(sample):
    """The kernels in tests/support/op_project, with their contracts."""
    folder = ROOT / "tests/support/op_project"
    files = {path.relative_to(folder).as_posix(): path.read_text() for path in folder.glob("*/*.*") if path.is_file()}
    project = sample(files, (folder / "tables.toml").read_text())
    project.module()
    return project


@pytest.fixture(scope="session")
def axpy_project(sample):
    return sample(AXPY, EXTERNAL + UNVALIDATED + ONE_TARGET + AXPY_TABLE)


@pytest.fixture
def twins(axpy_project):
    """axpy for every backend. It has seen no call."""
    return fresh(axpy_project.module("axpy"), "axpy")


@pytest.fixture(scope="session")
def ops(op_project):
    return op_project.module("k")


@pytest.fixture
def checked_calls(monkeypatch):
    """A list that grows with each call of an op that takes the checked path."""
    calls, run = [], Definition.run
    monkeypatch.setattr(Definition, "run", lambda op, *call: calls.append(op.label) or run(op, *call))
    return calls


@pytest.fixture(scope="session")
def functions(op_project, ops):
    return importlib.import_module(f"{op_project.name}.functions")


@pytest.fixture(scope="session")
def example(tmp_path_factory):
    """The package in example_project, for one target. A packaging test builds it whole."""
    top = tmp_path_factory.mktemp("example")
    for folder in ("kernels", "example_project", "triton_example"):
        shutil.copytree(ROOT / folder, top / folder, ignore=shutil.ignore_patterns("_kernels", ".venv*"))
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("LUX_CUDA_TARGETS", "compute_80")
        pipeline.build(Project.load(top / "example_project"))
    sys.path.insert(0, str(top / "example_project/src"))
    return importlib.import_module("lux_example")


@pytest.fixture(scope="session")
def migrated_extension(sample):
    """The worked example of docs/guides/from-pytorch.md: its project, and the text of its Python."""
    page = ROOT / "docs/guides/from-pytorch.md"
    (source,), tables, (python,) = (blocks(page, language) for language in ("cpp", "toml", "py"))
    project = sample({"csrc/rms_norm.cu": source}, "".join(tables).replace("[tool.lux]\n", EXTERNAL))
    project.module()
    return project, python.replace("mypkg", project.name)


@pytest.fixture(scope="session")
def fake_module(sample):
    from fakes import kernels

    return sample(kernels.FILES, kernels.CONFIG).module("k")
