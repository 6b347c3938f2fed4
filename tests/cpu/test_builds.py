"""`cpu.targets`, and the other keys of the backend cpu."""

import json

import pytest

from hatch_lux.cli import main
from hatch_lux.config.project import Project
from hatch_lux.errors import ConfigError
from hatch_lux.hooks import requirements
from lux_runtime.model import targets
from support import AXPY_CU, EXTERNAL, needs_nvrtc

pytestmark = needs_nvrtc
FILES = {"kernels/axpy.cu": AXPY_CU}
MINIMAL = '[tool.lux]\nruntime = "minimal"\ncuda.targets = ["sm_90"]\n'
RUN = """
    import numpy as np
    from PKG._kernels import lux
    from PKG._kernels.axpy import axpy

    x, y = np.random.default_rng(0).integers(-99, 99, (2, 1000)).astype("float32")
    try:
        axpy(2.0, x, y, out := np.full_like(x, np.nan), 1000, threads=1000, backend="cpu")
        print(axpy.load("cpu").origin, (out == 2 * x + y).all())
    except lux.BackendUnavailable as error:
        print(error)
"""


@pytest.fixture(scope="module")
def precompiled(sample):
    if targets.of_this_cpu() not in targets.CPU:
        pytest.skip("needs a system that cpu.targets has")
    listed = sorted({targets.of_this_cpu(), "macos-arm64"})
    project = sample(FILES, f"{MINIMAL}cpu.targets = {json.dumps(listed)}")
    project.build()
    return project, listed


def test_a_minimal_package_runs_its_library_with_no_compiler(precompiled):
    project, _ = precompiled
    assert project.python(RUN, PATH="").strip() == "embedded True"


def test_list_shows_the_systems(precompiled, capsys, monkeypatch):
    project, listed = precompiled
    monkeypatch.chdir(project.root)
    main(["list", project.name])
    printed = capsys.readouterr().out
    assert "CPUs: precompiled for" in printed and all(target in printed for target in listed)


def test_a_build_with_an_empty_cache_gives_the_same_bytes(precompiled, sample, cold_cache):
    project, listed = precompiled
    again = sample(FILES, f"{MINIMAL}cpu.targets = {json.dumps(listed)}", name=project.name)
    again.build()
    assert again.generated() == project.generated()


def test_a_minimal_package_has_the_backend_only_with_targets(sample):
    project = sample(FILES, MINIMAL)
    project.build()
    assert not [path for path in project.generated() if "/cpu/" in path]
    assert "has no cpu.targets" in project.python(RUN)


def test_the_build_asks_for_ziglang_only_with_targets(sample):
    def asks(config):
        return any(name.startswith("ziglang") for name in requirements.needed(Project.load(sample(FILES, config).root)))

    assert (asks(MINIMAL), asks(MINIMAL + 'cpu.targets = ["macos-arm64"]')) == (False, True)


def test_a_file_that_is_shipped_as_source_gets_a_warning(sample):
    project = sample(FILES, EXTERNAL + 'cuda.targets = []\ncpu.targets = ["macos-arm64"]')
    project.build()
    assert "kernels/axpy.cu: warning: it is not precompiled for cpu.targets: cuda.targets is empty" in project.said


@pytest.mark.parametrize(
    ("line", "message"),
    [('cpu.targets = ["linux"]', "linux-x86_64"), ('kernels.axpy.allow-races = ["axpy.cu"]', "a file and a line")],
)
def test_a_bad_value_is_refused(sample, line, message):
    with pytest.raises(ConfigError, match=message):
        sample(FILES, EXTERNAL + line).build()
