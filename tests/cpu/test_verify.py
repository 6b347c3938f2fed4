"""`lux verify` and `pytest --lux` with no GPU: they run the CUDA kernels on the CPU, with checks."""

import json
import os
import re
import sys

import pytest

import lux_runtime as lux
from hatch_lux.cli import main
from hatch_lux.emit.parity_record import ParityRecord
from lux_compiler.cpu import toolchain
from lux_runtime.backends import devices
from lux_runtime.tools import parity
from support import AXPY, AXPY_CU, AXPY_TABLE, EXTERNAL, ONE_TARGET, UNVALIDATED, needs_nvrtc, python, run

pytestmark = needs_nvrtc

CUDA = """\
#define KERNEL(name) __global__ void name(const float* x, float* out, unsigned n)
#define I (blockIdx.x * blockDim.x + threadIdx.x)
KERNEL(right) { if (I < n) out[I] = x[I] + 1; }
KERNEL(wrong) { if (I < n) out[I] = x[I] + 2; }
KERNEL(alone) { if (I < n) out[I] = x[I] + 1; }
KERNEL(agreeing) { if (I < n) out[I] = x[I] + 1; }
KERNEL(disagreeing) { if (I < n) out[I] = x[I] + 2; }
KERNEL(partial) { if (I < n && I < 100) out[I] = x[I]; }
KERNEL(reads_before) { if (I < n) out[I] = x[I] + 1 + 0 * x[int(I) - 1]; }
KERNEL(reads_after) { if (I < n) out[I] = x[I] + 1 + 0 * x[I + 1]; }
KERNEL(writes_after) { if (I <= n) out[I] = 1; }
KERNEL(lacks_a_barrier) {
  __shared__ float tile[256];
  tile[threadIdx.x] = I < n ? x[I] : 0;
  if (I < n) out[I] = x[I] + 1 + 0 * tile[threadIdx.x / 2];
}
KERNEL(races_harmlessly) { if (I < n) out[I] = 1, out[I / 2] = 1; }
KERNEL(never_ends) { while (*(volatile float*)x != 12345) {} out[0] = 0; }
KERNEL(unknown) { asm volatile("vadd.u32.u32.u32 %0, %0, %0;" : "+r"(n)); out[0] = x[n]; }
KERNEL(guarded) { if (I < n) out[I] = x[I] + 2; }
"""
WGSL = """
@group(0) @binding(0) var<storage> x: array<f32>;
@group(0) @binding(1) var<storage, read_write> out: array<f32>;
@group(0) @binding(2) var<uniform> n: u32;
""" + "".join(
    f"@compute @workgroup_size(256) fn {name}(@builtin(global_invocation_id) id: vec3u) {{ if id.x < n {{ out[id.x] = x[id.x] + 1; }} }}\n"
    for name in ("right", "wrong", "agreeing", "disagreeing", "writes_after", "unknown")
)
CHECKS = """
import numpy as np

def plus_one(x, out, n):
    out[:] = x + 1

def cases(rng):
    for n in (1, 300):
        yield (*rng.standard_normal((2, n), dtype=np.float32), n), {"threads": n + 1}
"""
WITH_A_REFERENCE = "right wrong reads_before lacks_a_barrier unknown guarded".split()
TABLES = f"""{EXTERNAL}{ONE_TARGET}{UNVALIDATED}
[[tool.lux.guards]]
kernels = ["k.guarded"]
backend = "cpu"
reason = "it is for Hopper"

[tool.lux.kernels.k]
op = {{ inputs.x = "n", outputs.out = "n", threads = "n" }}
reads_after.cases = "PKG.checks:cases"
disagreeing.cases = "PKG.checks:cases"
races_harmlessly.allow-races = ["k.cu:17"]
""" + "".join(f'{name}.reference = "PKG.checks:plus_one"\n' for name in WITH_A_REFERENCE)


@pytest.fixture(scope="module")
def project(sample):
    return sample({"kernels/k.cu": CUDA, "kernels/k.wgsl": WGSL, "PKG/checks.py": CHECKS}, TABLES)


@pytest.fixture(scope="module")
def result_of(project):
    trials = parity.trials(project.module().__name__)
    by_name = {(trial.untried.kernel, trial.untried.backend): trial for trial in trials}
    return lambda name, backend="cpu": by_name[f"k.{name}", backend].run()


def test_the_cuda_kernel_is_compared_with_its_reference(result_of):
    right, wrong = result_of("right"), result_of("wrong")
    assert (right.status, right.path, right.compared_with) == ("pass", "kernels/k.cu", "the reference")
    assert right.is_checked
    assert wrong.status == "fail" and "elements differ" in wrong.detail


@pytest.mark.parametrize(
    ("name", "problem", "lines"),
    [
        ("reads_before", "at byte -4 of the argument x", {9}),
        ("reads_after", "reads 4 bytes out of bounds, at byte 4 of the argument x", {10}),
        ("writes_after", "writes 4 bytes out of bounds", {11}),
        ("lacks_a_barrier", "in a race with", {14, 15}),
        ("partial", "of out were never written", set()),
        ("partial", "list the output in `zeroed`", set()),
    ],
)
def test_a_bug_fails_with_its_lines_even_with_no_reference(result_of, name, problem, lines):
    result = result_of(name)
    assert result.status == "fail" and problem in result.detail
    assert set(map(int, re.findall(r"k\.cu:(\d+)", result.detail))) == lines


@pytest.mark.parametrize("name", ["alone", "races_harmlessly"])
def test_a_pass_with_no_reference_says_that_it_compared_nothing(result_of, name):
    result = result_of(name)
    assert (result.status, result.compared_with, result.error) == ("pass", "", None)
    assert "kernels/k.cu with nothing, checks on" in parity.table([result])


def test_an_op_with_nothing_to_compare_with_is_told_just_what_it_lacks(result_of, monkeypatch):
    monkeypatch.setitem(devices._unavailable, "cuda", "there is no driver")
    monkeypatch.setattr(devices, "_settled", {})
    assert result_of("alone", "cuda").detail == "it has no reference or twin to compare with, and there is no driver"


def test_a_kernel_with_no_calls_is_listed_once_whichever_backends_are_tried(sample):
    package = sample({"kernels/k.cu": "__global__ void k() {}"}, EXTERNAL + ONE_TARGET).module().__name__
    for only, backend in [(None, "cuda"), (["cpu", "cuda"], "cuda"), (["cpu"], "cpu")]:
        assert [(result.backend, result.status) for result in parity.run(package, only)] == [(backend, "untried")]


@pytest.mark.webgpu
def test_with_no_reference_twins_are_compared_with_each_other(result_of):
    on_cpu, on_webgpu = result_of("agreeing"), result_of("agreeing", "webgpu")
    assert (on_cpu.status, on_cpu.compared_with) == ("pass", "kernels/k.wgsl on webgpu")
    assert on_webgpu.status == "pass" and on_webgpu.compared_with.startswith("kernels/k.cu on ")
    for backend in ("cpu", "webgpu"):
        assert "elements differ" in result_of("disagreeing", backend).detail


@pytest.mark.webgpu
def test_a_twin_that_fails_its_checks_is_not_held_against_the_other(result_of, machine):
    machine()
    result = result_of("writes_after", "webgpu")
    assert result.status == "untried" and "no twin ran" in result.detail


def test_a_kernel_that_never_ends_fails_and_the_next_one_runs(result_of, monkeypatch):
    monkeypatch.setenv("LUX_VERIFY_TIMEOUT", "0.1")
    assert "had not ended after 0.1 s" in result_of("never_ends").detail
    monkeypatch.setenv("LUX_VERIFY_TIMEOUT", "soon")
    assert "LUX_VERIFY_TIMEOUT needs a positive number" in result_of("alone").detail
    monkeypatch.delenv("LUX_VERIFY_TIMEOUT")
    assert result_of("alone").status == "pass"


def test_a_kernel_that_cannot_be_translated_is_required_unless_it_is_guarded(result_of):
    unknown, guarded, right = map(result_of, ("unknown", "guarded", "right"))
    assert (unknown.status, guarded.status) == ("untried", "untried")
    assert re.search(r"k.unknown .* ran on no backend: .*k.cu:19.*vadd", parity.unverified([right, guarded, unknown]))
    assert not parity.unverified([right, guarded])
    assert not parity.unverified([unknown, unknown.replace(backend="cuda", status="pass", is_required=False)])


AXPY_OP = AXPY_TABLE + 'op = { inputs = { x = "n", y = "n" }, outputs.out = "n", threads = "n" }\n'


@pytest.mark.webgpu
def test_with_no_c_compiler_a_twin_that_passes_is_not_enough(sample, machine, monkeypatch, capsys):
    machine()
    monkeypatch.setattr(toolchain, "_zig", lambda: None)
    monkeypatch.setattr(toolchain, "_NAMES_ON_PATH", ())
    package = sample(AXPY, EXTERNAL + ONE_TARGET + UNVALIDATED + AXPY_OP).module().__name__
    with pytest.raises(lux.ParityError, match=r"axpy.cu ran on no backend: .*pip install ziglang"):
        lux.verify(package)
    assert [main(["verify", package, *more]) for more in ([], ["--backend", "webgpu"])] == [1, 0]
    assert "pip install ziglang" in capsys.readouterr().err


@pytest.fixture(scope="module")
def bundled(sample):
    """Two packages: a right one with the whole runtime, and a wrong one whose runtime has no compiler."""
    files = {name: text for name, text in AXPY.items() if not name.endswith(".wgsl")}
    right = sample(files, ONE_TARGET + AXPY_OP)
    wrong_files = files | {"kernels/axpy.cu": AXPY_CU.replace("+ y[i]", "- y[i]")}
    wrong = sample(wrong_files, '[tool.lux]\nruntime = "minimal"\n' + ONE_TARGET + AXPY_OP)
    right.module(), wrong.module()
    return right, wrong


def test_a_pass_on_the_cpu_is_recorded_as_no_more_than_that(bundled, monkeypatch, capsys):
    right, _ = bundled
    monkeypatch.chdir(right.root)
    assert main(["verify", right.name, "--backend", "cpu", "--record", "--json"]) == 0
    (result,) = json.loads(capsys.readouterr().out)["results"]
    assert (result["path"], result["compared_with"], result["is_checked"]) == ("kernels/axpy.cu", "the reference", True)
    record = json.loads((right.root / "lux-parity.json").read_text())
    passes = {"device": "the CPU", "digest": result["digest"], "passed": ["default"]}
    assert record == {"format": 1, "kernels": {"axpy.axpy": {"cpu": passes}}}


def test_a_minimal_package_verifies_with_the_installed_runtime(bundled, monkeypatch):
    _, wrong = bundled
    with pytest.raises(wrong.lux.ParityError, match="elements differ"):
        wrong.lux.verify(wrong.module(), ["cpu"])
    monkeypatch.setitem(sys.modules, "lux_runtime", None)
    with pytest.raises(wrong.lux.LuxError, match="install hatch-lux"):
        wrong.lux.verify(wrong.module())


def test_a_pass_that_had_no_reference_is_not_recorded(result_of):
    assert ParityRecord().updated([result_of("alone"), result_of("agreeing")]).kernels == {}


def run_pytest(bundled, *arguments, check):
    path = os.pathsep.join(str(project.root / "src") for project in bundled)
    command = sys.executable, "-m", "pytest", "-p", "no:cacheprovider", "-rA", *arguments
    return run(*command, cwd=bundled[0].root, check=check, PYTHONPATH=path, CUDA_VISIBLE_DEVICES="")


def test_pytest_has_a_test_for_each_variant_and_backend_of_each_package(bundled):
    right, wrong = (project.name for project in bundled)
    printed = run_pytest(bundled, f"--lux={right}", f"--lux={wrong}._kernels", "-n2", check=False)
    assert f"PASSED {right}::axpy.axpy[default-cpu]" in printed
    assert f"FAILED {wrong}._kernels::axpy.axpy[default-cpu]" in printed
    assert "elements differ" in printed and "1 failed, 1 passed, 2 skipped" in printed
    assert "nothing could be verified" not in printed


def test_pytest_fails_if_all_that_was_chosen_is_skipped(bundled):
    option = f"--lux={bundled[0].name}"
    assert "1 passed, 1 deselected" in run_pytest(bundled, option, "-k", "cpu", check=True)
    printed = run_pytest(bundled, option, "-k", "cuda", "-n1", check=False)
    assert "nothing could be verified" in printed and re.search(r"SKIPPED .*(CUDA|driver)", printed)
    assert "cannot import the kernels of absent" in run_pytest(bundled, "--lux=absent", check=False)


def test_the_plugin_imports_nothing_until_it_is_asked_for():
    loaded = python(
        "import sys, hatch_lux.pytest_plugin; print(*sorted(name for name in sys.modules if 'lux' in name))"
    )
    assert loaded.split() == ["hatch_lux", "hatch_lux.pytest_plugin"]
