"""`lux record`, the lux-variants.json that it writes, and the builds that read that."""

import json
import os
import signal
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from textwrap import dedent

import numpy as np
import pytest

import lux_runtime as lux
from hatch_lux.cli import main, record_command, record_file
from hatch_lux.config.project import Project
from hatch_lux.config.recorded_variant import RecordedVariant
from hatch_lux.config.variant_record import VARIANT_RECORD, VariantRecord
from hatch_lux.errors import BuildError, ConfigError
from hatch_lux.hooks import archives, editable
from lux_runtime.tools import parity
from support import EXTERNAL, ONE_TARGET, UNVALIDATED, needs_nvrtc

SHADER = """
    override N: u32;
    @group(0) @binding(0) var<storage, read_write> out: array<f32>;
    @compute @workgroup_size(1) fn fill() {
        out[0] = f32(N);
    #if RELU || CLAMP
        out[0] += f32(TILE);
    #endif
    }
"""
TEMPLATE = """
    struct Pair { float a, b; };
    template <class T, int N> __global__ void fill(T* out) { static_assert(N < 100, "too long"); out[N] = T{}; }
"""
REFERENCE = {"PKG/reference.py": "def fill(out, N=0, TILE=0, flags=()):\n    out[:] = N\n"}
TABLE = '[tool.lux.kernels.fill]\nreference = "PKG.reference:fill"\n'
SHADER_TABLE = EXTERNAL + UNVALIDATED + TABLE + 'flags = ["RELU", "CLAMP"]\nparams.TILE = { narrow = 1, wide = 8 }\n'
on_posix = pytest.mark.skipif(sys.platform == "win32", reason="needs forks and signals")


def text_of(*rows):
    return json.dumps({"version": 1, "variants": [{"kernel": "fill.fill", **row} for row in rows]})


def rows_in(project):
    return json.loads((project.root / VARIANT_RECORD).read_text())["variants"]


def built_variants(project, backend="cuda"):
    project.module("fill")
    (twin,) = [twin for twin in project.entry("fill")._info.implementations if twin.backend == backend]
    return [build.variant for build in twin.builds]


def record(project, code, *words):
    """Record Python that has `load`, which loads a variant on the host. Return the status."""
    head = f"""
        import os, sys
        sys.path.insert(0, {str(project.root / "src")!r})
        def load(**arguments):
            from {project.name}._kernels.fill import fill
            fill.variant(**arguments).load("host")
    """
    command = [sys.executable, "-c", dedent(head) + dedent(code), *words]
    return main(["record", "--project", str(project.root), "--", *command])


@pytest.fixture(scope="module")
def built_shader(sample):
    project = sample({"kernels/fill.wgsl": SHADER, **REFERENCE}, SHADER_TABLE)
    project.build()
    return project


@pytest.fixture
def shader(built_shader):
    (built_shader.root / VARIANT_RECORD).unlink(missing_ok=True)
    return built_shader


@pytest.fixture
def noted(monkeypatch, tmp_path):
    """Records this process, and returns a function that gives a project's variants so far."""
    folder = tmp_path / "logs"
    folder.mkdir()
    monkeypatch.setenv("LUX_RECORD", str(folder))
    return lambda project: VariantRecord().with_variants(record_command._read_logs(folder)[f"{project.name}._kernels"])


def test_runs_merge_into_sorted_lines_with_flags_by_name_and_the_status_is_the_commands(shader, capsys):
    shader.write({VARIANT_RECORD: '\ufeff{"version": 1,\r\n"notes": {"a": [1]}, "variants": [{"kernel": "z.z"}]}'})
    code = """
        assert sys.argv[1:] == ["$HOME *", "--", "--project"]
        load(N=2, TILE="wide", flags=["RELU", "CLAMP"])
        for value in (1, 1.0, True, "1", float("inf"), 1):
            load(N=value)
        sys.exit(7)
    """
    assert record(shader, code, "$HOME *", "--", "--project") == 7
    assert "needed 6 variants; added 6 to" in capsys.readouterr().err
    assert (shader.root / VARIANT_RECORD).read_text() == dedent("""\
        {
          "version": 1,
          "variants": [
            {"kernel": "fill.fill", "flags": ["CLAMP", "RELU"], "params": {"N": 2, "TILE": "wide"}},
            {"kernel": "fill.fill", "params": {"N": "1", "TILE": "narrow"}},
            {"kernel": "fill.fill", "params": {"N": 1, "TILE": "narrow"}},
            {"kernel": "fill.fill", "params": {"N": 1.0, "TILE": "narrow"}},
            {"kernel": "fill.fill", "params": {"N": true, "TILE": "narrow"}},
            {"kernel": "fill.fill", "params": {"N": {"float": "inf"}, "TILE": "narrow"}},
            {"kernel": "z.z"}
          ],
          "notes": {
            "a": [
              1
            ]
          }
        }
    """)


@on_posix
def test_forks_threads_and_killed_processes_are_recorded(shader):
    code = """
        import signal, threading
        load(N=1)
        if not os.fork():
            load(N=2)
            os._exit(0)
        os.wait()
        thread = threading.Thread(target=load, kwargs={"N": 3})
        thread.start()
        thread.join()
        with open(os.path.join(os.environ["LUX_RECORD"], "cut-short"), "w") as log:
            log.write('{"kernel": "fi')
        os.kill(os.getpid(), signal.SIGKILL)
    """
    assert record(shader, code) == 128 + signal.SIGKILL
    assert [row["params"]["N"] for row in rows_in(shader)] == [1, 2, 3]


@on_posix
def test_a_signal_goes_to_the_command_and_what_was_recorded_is_kept(shader):
    code = "import time; load(N=1); os.kill(os.getppid(), 15); time.sleep(30)"
    assert (record(shader, code), len(rows_in(shader))) == (128 + signal.SIGTERM, 1)


def test_merges_at_once_lose_nothing_even_after_one_was_killed(tmp_path, monkeypatch):
    def merge(size):
        seen = [RecordedVariant("k.k", size=size)]
        earlier, merged = record_file.update(tmp_path / VARIANT_RECORD, lambda record: record.with_variants(seen))
        return merged != earlier

    with ThreadPoolExecutor(8) as pool:
        assert sum(pool.map(merge, [*range(1, 9)] * 2)) == 8
    (tmp_path / f".{VARIANT_RECORD}.lock").mkdir()
    monkeypatch.setattr(record_file, "_ABANDONED_SECONDS", 0)
    merge(9)
    assert len(VariantRecord.read(tmp_path / VARIANT_RECORD).variants) == 9
    assert os.listdir(tmp_path) == [VARIANT_RECORD]


def test_it_says_why_nothing_was_recorded(shader, sample, capsys):
    assert record(shader, "") == 0
    assert f"loaded no kernel of {shader.name}._kernels" in capsys.readouterr().err
    assert record(shader, "sys.exit(3)") == 3
    assert "failed before it loaded a kernel" in capsys.readouterr().err
    other = sample({"kernels/fill.wgsl": SHADER})
    other.name, other_name = shader.name, other.name
    assert record(other, f"sys.path.append({str(shader.root / 'src')!r}); load(N=1)") == 0
    assert f"only of {shader.name}._kernels, and none of {other_name}._kernels" in capsys.readouterr().err
    assert not (other.root / VARIANT_RECORD).exists()


@pytest.mark.parametrize(
    ("words", "message"), [(["--"], "needs a command"), (["--", "./absent"], "cannot run ./absent")]
)
def test_a_command_that_cannot_start_is_an_error(shader, capsys, words, message):
    assert main(["record", "--project", str(shader.root), *words]) == 2
    assert message in capsys.readouterr().err


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", ":1: is not JSON"),
        ('{"version": 1,\n<<<<<<< HEAD\n', ":2: has the markers of a merge conflict"),
        ("[]", 'positive integer for "version"'),
        ('{"version": 2}', "has version 2, and this hatch-lux reads up to 1"),
        ('{"version": 1, "variants": {}}', '"variants" needs a list'),
        ('{"version": 1, "variants": [], "variants": []}', 'has "variants" twice'),
        ('{"version": 1, "variants": [3]}', 'an object with "kernel"'),
        (text_of({"flags": 3}), '"flags" needs a list of names'),
        (text_of({"dtype": "float"}), '"dtype" needs the name of a dtype'),
        (text_of({"params": {"N": None}}), '"params" needs an object of numbers'),
        (text_of({"parms": {}}), 'no key "parms"'),
    ],
)
def test_a_damaged_record_is_refused_before_the_command_runs(shader, capsys, text, message):
    shader.write({VARIANT_RECORD: text})
    assert main(["record", "--project", str(shader.root), "--", "./absent"]) == 2
    error = capsys.readouterr().err
    assert error.startswith(f"lux: error: {VARIANT_RECORD}") and message in error
    assert (shader.root / VARIANT_RECORD).read_text() == text


def test_a_record_that_is_damaged_meanwhile_is_left_alone_and_the_variants_are_kept(shader, capsys):
    assert record(shader, f"load(N=1); open({str(shader.root / VARIANT_RECORD)!r}, 'w').write('=======')") == 2
    assert (shader.root / VARIANT_RECORD).read_text() == "======="
    spare = Path(capsys.readouterr().err.partition("variants are in ")[2].strip())
    assert len(VariantRecord.read(spare).variants) == 1
    spare.unlink()


def test_a_build_skips_what_is_gone_with_a_warning_and_follows_the_record(sample):
    project = sample({"kernels/fill.wgsl": SHADER, **REFERENCE}, SHADER_TABLE)
    assert project.build()["variants"] == 0
    stale = {
        "there is no kernel fill.gone": {"kernel": "fill.gone"},
        "has no flag FAST": {"flags": ["FAST"]},
        "has no label 'huge' for TILE": {"params": {"TILE": "huge"}},
        "has no param M": {"params": {"M": 1}},
        "has no dtype": {"dtype": "int32"},
        "has no profile fast": {"profile": "fast"},
        "needs a value for N": {},
    }
    project.write({VARIANT_RECORD: text_of({"flags": ["CLAMP"], "params": {"N": 2}}, *stale.values())})
    project.build()
    warnings = "\n".join(line for line in project.said if line.startswith(f"{VARIANT_RECORD}: warning"))
    assert [reason for reason in stale if reason not in warnings] == []
    assert built_variants(project, "webgpu") == [lux.Variant("fill", flags=2, params=(("N", 2), ("TILE", "narrow")))]

    loaded = Project.load(project.root)
    assert VARIANT_RECORD in archives.copy_inputs(loaded, project.root / "sdist")
    assert str(project.root / VARIANT_RECORD) in editable._package_inputs(loaded)


def test_recorded_variants_count_towards_the_limit(shader):
    shader.write({VARIANT_RECORD: text_of(*({"params": {"N": n}} for n in range(1020)))})
    with pytest.raises(ConfigError, match=f"has 1,028 variants with those of {VARIANT_RECORD}"):
        shader.build()


@needs_nvrtc
def test_after_recording_and_rebuilding_nothing_is_left_to_compile(sample, machine, noted, monkeypatch, capsys):
    def calls(project):
        fill = project.entry("fill")
        origins = [fill.variant(dtype="int32", N=2).load("cuda").origin]
        with lux.options(profile="fast"):
            origins.append(fill.variant(T="float32", N=3).load("cuda").origin)
        return origins

    machine(90)
    files = {"kernels/fill.cu": TEMPLATE, **REFERENCE}
    rest = ONE_TARGET + TABLE + '[tool.lux.profiles.fast]\ncuda.options = ["--use_fast_math"]\n'
    before = sample(files, EXTERNAL + rest)
    assert calls(before) == ["compiled"] * 2
    with pytest.raises(lux.CompileError):
        before.entry("fill").variant(dtype="int32", N=100).load("cuda")
    before.entry("fill").variant(N=4)(np.zeros(5), threads=1, backend="host")

    after = sample({**files, VARIANT_RECORD: noted(before).text()}, EXTERNAL + "embed-sources = false\n" + rest)
    monkeypatch.setenv("LUX_JIT", "0")
    assert calls(after) == ["ptx"] * 2
    assert not any("not precompiled" in line for line in after.said)
    expected = ["float32 N=3", "float64 N=4", "int32 N=2"]
    assert [trial.untried.variant for trial in parity.trials(f"{after.name}._kernels", ["cuda"])] == expected
    assert main(["list", after.name]) == main(["check", str(after.root)]) == 0
    printed = capsys.readouterr().out
    assert "float32 N=3 (profile fast): compute_75" in printed and "fill: compiled" in printed


@needs_nvrtc
def test_a_variant_that_no_longer_compiles_is_an_error_that_shows_its_line(sample):
    row = {"dtype": "int32", "params": {"N": 100}}
    project = sample({"kernels/fill.cu": TEMPLATE, VARIANT_RECORD: text_of(row)}, EXTERNAL + ONE_TARGET)
    with pytest.raises(BuildError, match=f'(?s)too long.*{VARIANT_RECORD}.*"N": 100'):
        project.build()


@needs_nvrtc
def test_a_twin_may_lack_a_variant_that_the_first_file_has(sample):
    twin = "#if N > 2\n#error too long\n#endif\n@compute @workgroup_size(1) fn fill() {}"
    rows = [{"dtype": "float32", "params": {"N": n}} for n in (2, 3)]
    files = {"kernels/fill.cu": TEMPLATE, "kernels/fill.wgsl": twin, VARIANT_RECORD: text_of(*rows)}
    project = sample(files, EXTERNAL + UNVALIDATED + ONE_TARGET)
    assert [variant.params for variant in built_variants(project, "cuda")] == [(("N", 2),), (("N", 3),)]
    assert [variant.params for variant in built_variants(project, "webgpu")] == [(), (("N", 2),)]
    assert any("fill.wgsl: warning" in line and VARIANT_RECORD in line for line in project.said)


@needs_nvrtc
def test_a_recorded_type_does_not_change_the_dtype_that_an_op_chooses(sample):
    table = 'dtypes = ["float32", "float64"]\nsizes = [1]\nop = { outputs.out = "2", threads = 1 }\n'
    row = {"dtype": "float32", "size": 1, "params": {"T": "Pair"}}
    files = {"kernels/fill.cu": TEMPLATE, VARIANT_RECORD: text_of(row), **REFERENCE}
    project = sample(files, EXTERNAL + ONE_TARGET + TABLE + table)
    assert len(built_variants(project)) == 3
    assert project.entry("fill").op(out=np.zeros(2), backend="host").dtype == np.float64


@needs_nvrtc
def test_an_explicit_instance_is_not_recorded(sample, noted):
    source = f"{TEMPLATE}template __global__ void fill<long, 1>(long*);"
    project = sample({"kernels/fill.cu": source, **REFERENCE}, EXTERNAL + ONE_TARGET + TABLE)
    for n in (1, 2):
        project.entry("fill").variant(dtype="int64", N=n).load("host")
    assert [variant.params for variant in noted(project).variants] == [(("N", 2),)]


@needs_nvrtc
def test_a_recorded_argument_does_not_stand_in_for_a_default_on_the_reference(sample):
    source = "template <int N, class T = float> __global__ void fill(T* out) { out[0] = N; }"
    text = text_of({"params": {"N": 2, "T": "double"}})
    project = sample({"kernels/fill.cu": source, VARIANT_RECORD: text, **REFERENCE}, EXTERNAL + ONE_TARGET + TABLE)
    out = np.zeros(1, "float32")
    project.entry("fill").variant(N=2)(out, threads=1, backend="host")
    assert out[0] == 2
