"""`lux tune` and `lux bench`. No test counts on which candidate is the fastest."""

import json
import re
import sys
from xml.etree import ElementTree

import numpy as np
import pytest

from hatch_lux.cli import main, tune_command
from hatch_lux.cli.timing import chart, search
from hatch_lux.cli.timing.messages import BenchResult, in_words
from hatch_lux.cli.timing.station import Station
from hatch_lux.config.recorded_variant import RecordedVariant
from hatch_lux.config.variant_record import VARIANT_RECORD, VariantRecord
from support import CPU, CUDA, EXTERNAL, UNVALIDATED, assert_close, needs_nvrtc, tuned

# It adds to an input, so a trial on what the one before has left would give another result.
FAULTY = {
    "kernels/step.cu": """
        enum { FINE, WRONG, CRASHES, OVERSIZED, HANGS, UNWRITTEN, ALSO_FINE };
        __global__ void step(float* state, float* out, int n) {
          int i = blockIdx.x * blockDim.x + threadIdx.x;
          if (i >= n) return;
          if (KIND == CRASHES) __trap();
          while (KIND == HANGS && *(volatile float*)state < 1e30f) {}
          state[i] += 1;
          if (KIND != UNWRITTEN || i != n - 1) out[i] = 2 * state[i] + (KIND == WRONG && i == n - 1);
        }
    """,
    "PKG/reference.py": """
        from ._kernels import lux

        def step(state, out, n):
            state += 1
            out[:] = 2 * state

        def cases(rng):
            state, out = rng.standard_normal((2, 70), "float32")
            yield lux.Case(state, out, 70, threads=70)
    """,
}
FAULTY_TABLE = """
[tool.lux]
cuda.targets = ["compute_80"]
[tool.lux.kernels.step]
params.KIND = { fine = 0, wrong = 1, crashes = 2, oversized = 3, hangs = 4, unwritten = 5, also_fine = 6 }
tuning = ["KIND"]
reference = "PKG.reference:step"
cases = "PKG.reference:cases"
timing.cases = [{ state = [300_000] }, { state = [100] }]
[tool.lux.kernels.step.op]
inputs.state = "n"
mutates = ["state"]
outputs.out = "n"
tune_by = "n"
threads = "n"
shared = "1 << 20 if KIND == 'oversized' else 0"
"""
# With a block of 32, it is wrong for the short arrays of its `cases`. One of 2,048 is over the limit of a workgroup.
SHADER = {
    "kernels/negate.wgsl": """
        @group(0) @binding(0) var<storage, read> x: array<f32>;
        @group(0) @binding(1) var<storage, read_write> out: array<f32>;
        @group(0) @binding(2) var<uniform> n: u32;
        @compute @workgroup_size(LUX_SIZE)
        fn negate(@builtin(global_invocation_id) id: vec3u) {
          if id.x < n { out[id.x] = -x[id.x] + f32(LUX_SIZE == 32 && n < 10); }
        }
    """,
    "PKG/reference.py": """
        from ._kernels import lux

        def negate(x, out, n):
            out[:] = -x

        def cases(rng):
            x, out = rng.standard_normal((2, 7), "float32")
            yield lux.Case(x, out, 7, threads=7)

        def long_cases(rng):
            for n in (100, 1000, 10_000):
                yield lux.Case(rng.standard_normal(n, "float32"))
    """,
}
SHADER_TABLE = f"""{EXTERNAL}{UNVALIDATED}
[tool.lux.kernels.negate]
sizes = [64, 128, 2048, 32]
block = "size"
reference = "PKG.reference:negate"
cases = "PKG.reference:cases"
timing.cases = "PKG.reference:long_cases"
[tool.lux.kernels.negate.op]
inputs.x = "n"
outputs.out = "n"
tune_by = "n"
threads = "n"
"""
# Each is right where n is a multiple of 64, as in all of the cases.
ROUND = {
    "kernels/copy.cu": """
        enum { FINE, OVERRUNS, READS_ON, GUARDED };
        __global__ void copy(const float* x, float* out, int n) {
          int i = blockIdx.x * 64 + threadIdx.x;
          if (i < n) out[i] = x[i] + (KIND >= READS_ON && n % 64 ? x[n] : 0);
          else if (KIND == OVERRUNS) out[i] = 0;
          if (KIND == FINE && n == 640) __trap();
        }
    """,
    "PKG/code.py": """
        from ._kernels import lux
        from ._kernels.copy import copy

        def cases(rng):
            yield lux.Case(*rng.standard_normal((2, 64), "float32"), 64, threads=64)

        def alike(rng):
            return [lux.Case(x) for x in rng.standard_normal((2, 128), "float32")]

        @lux.function
        def copied(x):
            if x.size > 200:
                raise NotImplementedError
            out = lux.empty_like(x)
            copy.tuned(x.size).load()
            copy.tuned(x.size)(x, out, x.size, threads=x.size)
            return out
    """,
}
ROUND_TABLE = f"""{EXTERNAL}cuda.targets = ["compute_80"]
[tool.lux.kernels.copy]
params.KIND = {{ fine = 0, overruns = 1, reads_on = 2, guarded = 3 }}
tuning = ["KIND"]
block = 64
cases = "PKG.code:cases"
timing.cases = "PKG.code:alike"
[tool.lux.kernels.copy.op]
inputs.x = "n"
outputs.out = "n"
requires = ["KIND != 'guarded' or n % 64 == 0"]
threads = "n"
"""


@pytest.fixture
def lux_in(monkeypatch, capsys):
    """Runs a command on a project's package, and returns what it has printed to stdout and to stderr."""

    def run(project, command, *words, status=0):
        project.module()
        with monkeypatch.context() as patch:
            patch.chdir(project.root)
            patch.setattr(sys, "path", list(sys.path))
            got = main([command, project.name, *words])
        printed = capsys.readouterr()
        assert got == status, printed
        return printed

    return run


def record_of(project):
    return VariantRecord.read(project.root / VARIANT_RECORD)


@pytest.mark.parametrize("backend", [CUDA, CPU])
def test_faulty_candidates_are_rejected_and_the_others_are_timed_and_shipped(sample, lux_in, backend):
    project = sample(FAULTY, FAULTY_TABLE)
    line = RecordedVariant("step.step", params=(("KIND", "also_fine"),))
    project.write({VARIANT_RECORD: VariantRecord().with_variants([line]).text()})
    seconds = "15" if backend == "cuda" else "2"  # A GPU that other tests share takes seconds to report a crash.
    printed = lux_in(project, "tune", "--backend", backend, "--timeout", seconds)

    (times,) = record_of(project).times
    reasons = {candidate.variant.params[0][1]: candidate.rejected for candidate in times.candidates}
    assert re.match(r"its result is not the default's: in out .* 1 of 262144 elements differ", reasons.pop("wrong"))
    assert re.match(r"its result is not the default's: .* never written", reasons.pop("unwritten"))
    assert re.match(r"it crashed or hung: LaunchError", reasons.pop("crashes"))
    assert re.match(r"it does not fit: .*shared", reasons.pop("oversized"))
    assert reasons.pop("hangs") == f"it crashed or hung: it had not ended after {seconds} s"
    assert reasons == {"fine": "", "also_fine": ""}
    assert [case.size for case in times.cases] == [300_000, 100]
    assert record_of(project).variants == (line,)
    assert "case 2 of 2" in printed.err and "x as fast as the default" in printed.out

    step = tuned.rebuilt(project, family="step").step
    assert {build.variant.params[0][1] for build in step._info.implementations[0].builds} == {"fine", "also_fine"}
    state, out = np.random.default_rng(0).standard_normal(500, np.float32), np.full(500, np.nan, np.float32)
    expected = 2 * (state + 1)
    assert_close(step.op(state, out=out, backend=backend), expected)
    assert f"the record of {times.device} has it" in step.op.explain(state, backend=backend)


@pytest.mark.cpu
@pytest.mark.parametrize("is_a_function", [False, True])
def test_a_winner_must_match_the_default_on_shapes_that_were_not_timed(sample, lux_in, monkeypatch, is_a_function):
    function = 'timing.function = "PKG.code:copied"\n' if is_a_function else ""
    project = sample(ROUND, ROUND_TABLE.replace("block =", f"{function}block ="))
    monkeypatch.setattr(search, "worth_keeping", lambda cases, candidates: candidates)
    lux_in(project, "tune", "--backend", "cpu")

    (times,) = record_of(project).times
    reasons = {candidate.variant.params[0][1]: candidate.rejected for candidate in times.candidates}
    assert re.match(r"it fails on x=float32.* writes past the end", reasons["overruns"])
    assert re.match(r"it fails on x=float32.* is not the default's", reasons["reads_on"])
    assert bool(reasons["guarded"]) == is_a_function and not reasons["fine"]  # A launch knows of no `requires`.
    assert [case.call for case in times.cases] == ["x=float32[128]", "x=float32[128] (2)"]


@pytest.mark.cpu
def test_with_no_reference_no_candidate_stands_in_for_a_rejected_default(sample, lux_in):
    project = sample(ROUND, ROUND_TABLE.replace('"PKG.code:alike"', "[{ x = [640] }]"))
    printed = lux_in(project, "tune", "--backend", "cpu", status=1)
    assert "no reference tells what is right" in printed.out and not record_of(project).times


@pytest.mark.webgpu
def test_tuning_goes_on_where_it_was_stopped_and_a_winner_must_match_the_reference(sample, lux_in, monkeypatch):
    project, save = sample(SHADER, SHADER_TABLE), tune_command._save

    def save_and_stop(path, times):
        save(path, times)
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(tune_command, "_save", save_and_stop)
        lux_in(project, "tune", status=130)
    project.build()
    assert any("is not finished, so calls get the default" in line for line in project.said)

    # A block of 32 is to win the first case. And `lux record` must leave the times as they are.
    document = json.loads((project.root / VARIANT_RECORD).read_text())
    document["tuning"][0]["candidates"][-1]["microseconds"] = [1e-30]
    project.write({VARIANT_RECORD: json.dumps(document)})
    (stopped,) = record_of(project).times
    call = f"import sys; sys.path.insert(0, 'src'); import {project.name}._kernels.negate as m; m.negate.load('webgpu')"
    with monkeypatch.context() as patch:
        patch.chdir(project.root)
        assert main(["record", "--", sys.executable, "-c", call]) == 0
    assert record_of(project).times == (stopped,) and record_of(project).variants

    printed = lux_in(project, "tune", "--json")
    (times,) = record_of(project).times
    assert "case 1 of 3" not in printed.err and "case 3 of 3" in printed.err
    assert times.candidates[0].microseconds[0] == stopped.candidates[0].microseconds[0]
    reasons = {candidate.variant.size: candidate.rejected for candidate in times.candidates}
    assert reasons[64] == reasons[128] == "" and reasons[2048].startswith("it does not fit")
    assert reasons[32].startswith("it fails the test of `lux verify`: case 1: 7 of 7 elements differ")
    (result,) = json.loads(printed.out)["results"]
    assert {pick["variant"]["size"] for pick in result["picks"]} <= {64, 128}


@pytest.mark.parametrize("backend", [CUDA, CPU])
def test_a_function_is_tuned_and_benched(sample, lux_in, backend, tmp_path):
    config = tuned.CONFIG.replace("block = 32", 'block = 32\ntiming.function = "PKG.functions:double"')
    project = sample(tuned.FILES, config.replace(', "int32"', "").replace("2, 4, 8", "2"))
    lux_in(project, "tune", "--backend", backend)
    (times,) = record_of(project).times
    assert [case.size for case in times.cases] == [100, 10_000] and times.kept
    assert [len(candidate.microseconds) for candidate in times.candidates] == [2, 2]

    printed = lux_in(project, "bench", "--backend", backend, "--json", "--svg", str(tmp_path / "times.svg"))
    results = json.loads(printed.out)["results"]
    assert [(result["variant"], result["nbytes"]) for result in results] == [
        ("float32 ITEMS=1", 800),
        ("float32 ITEMS=1", 80_000),
    ]
    assert len(ElementTree.parse(tmp_path / "times.svg").findall(".//{*}circle")) == 2


@pytest.mark.cpu
def test_bench_takes_the_launches_of_verify_where_a_table_has_no_others(sample, lux_in):
    table = FAULTY_TABLE.replace("timing.cases", "# ").replace("[tool.lux]\n", EXTERNAL)
    project = sample(FAULTY, table)
    headings, row = lux_in(project, "bench", "--backend", "cpu").out.splitlines()
    assert re.fullmatch(r"kernel +backend +variant +call +time \(us\) +GB/s +host \(us\)", headings)
    assert re.fullmatch(r"step.step +cpu +KIND=fine +state=float32\[70\] +[\d,.]+ +[\d.]+", row)
    assert "did you mean step?" in lux_in(project, "tune", "--kernel", "stop", status=2).err


def test_the_chart_keeps_text_as_text():
    name = '</text><script>&"\x00'
    result = BenchResult(name, "cpu", "", name, name, name, 1000, 10.0, 0.1, None)
    root = ElementTree.fromstring(chart.svg([result]))
    assert not root.findall(".//{*}script") and name[:-1] in [text.text for text in root.findall(".//{*}text")]


@needs_nvrtc
@pytest.mark.parametrize("flushes_needed", [1, 8])
def test_on_cuda_events_time_the_kernel_alone_behind_a_flush(sample, machine, monkeypatch, flushes_needed):
    """With `flushes_needed`, the GPU gets to the first event before the host is done, unless it has that many."""
    project = sample(tuned.FILES, tuned.CONFIG.replace("[10_000]", "[300_000]"))
    project.module()
    driver, log = machine(90), []
    memset, query = driver.cuMemsetD8Async, driver.cuEventQuery

    def twice(launch):
        x, out, n = launch.values("QQi")
        driver.memory(out, n, "f")[:] = 2 * driver.memory(x, n, "f")
        driver.microseconds += 7
        log.append("kernel")

    def flush(address, value, count, stream):
        if count == 4 << 16:
            log.append("flush")
            driver.enqueue(stream, lambda: setattr(driver, "microseconds", driver.microseconds + 100))
        return memset(address, value, count, stream)

    def late_query(event):
        if log[-flushes_needed:] != ["flush"] * flushes_needed:
            driver.cuEventSynchronize(event)
        return query(event)

    driver.kernels["twice"] = twice
    driver.cuMemsetD8Async, driver.cuEventQuery = flush, late_query
    station = Station(f"{project.name}._kernels")
    (subject,) = station.subjects([], ["cuda"])
    assert (subject.device, subject.architecture) == ("Fake", "sm_90") and subject.compiler.startswith("NVRTC")
    case = station.cases(subject)[1]
    candidates = list(station.pick(subject, case).candidates)
    station.load(subject, case)
    station.compile_ahead(candidates)
    for candidate in candidates:
        station.prepare(candidate)
        station.check(candidate)
    assert max(size for _, size in driver.transfers) < 300_000  # No whole array has moved.

    log.clear()
    assert station.time(candidates[2]) == pytest.approx([7, 7, 7])
    late_try = ["flush", "flush", "kernel"] if flushes_needed == 8 else []
    assert log == 3 * [*late_try, *["flush"] * max(flushes_needed, 2), "kernel"]
    measurement = station.measure_call()
    assert measurement.microseconds == pytest.approx(7) and measurement.host_microseconds is not None
    assert driver.contexts == []
    driver.finish_all()


@needs_nvrtc
def test_candidates_keep_to_the_combinations_and_to_what_the_call_chooses(sample, machine):
    source = "template <class T> __global__ void k(const T* x, T* out, int n) { out[0] = x[n - TILE - EVEN]; }"
    table = f"""{EXTERNAL}cuda.targets = []
        [tool.lux.kernels.k]
        params.EVEN = [true, false]
        flags = ["UNROLL"]
        combinations = [{{ dtype = "float32", TILE = 1 }}, {{ dtype = "float32", TILE = 2 }}, {{ dtype = "int32", TILE = 3 }}]
        tuning = ["TILE", "UNROLL", "EVEN"]
        timing.cases = [{{ x = [8] }}, {{ x = [9] }}]
        [tool.lux.kernels.k.op]
        inputs.x = "n"
        outputs.out = "1"
        values.EVEN = "n % 2 == 0"
        threads = 1
    """
    project = sample({"kernels/k.cu": source}, table)
    machine(90)
    station = Station(project.module().__name__)
    (subject,) = station.subjects([], ["cuda"])
    found = [sorted(map(in_words, station.pick(subject, case).candidates)) for case in station.cases(subject)]
    expected = [
        sorted(f"{dtype} {flag}EVEN={even} TILE={tile}" for flag in ("", "UNROLL ") for tile in tiles)
        for dtype, tiles in (("float32", (1, 2)), ("int32", (3,)))
        for even in (True, False)
    ]
    assert found == expected
