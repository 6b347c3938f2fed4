"""What a build makes of the times in lux-variants.json, and which variant a call then gets."""

import json
import re
from dataclasses import replace

import numpy as np
import pytest

import lux_runtime as lux
from hatch_lux.config.project import Project
from hatch_lux.config.recorded_times import TimedCandidate, TimedCase
from hatch_lux.config.recorded_variant import RecordedVariant
from hatch_lux.config.variant_record import VARIANT_RECORD, VariantRecord
from hatch_lux.errors import ConfigError
from hatch_lux.plan.thresholds import best_choice, worth_keeping
from lux_runtime.tools import parity
from support import assert_close, needs_nvrtc, tuned

pytestmark = needs_nvrtc
FAKE = "cuda", "Fake", "sm_90"


@pytest.fixture(scope="module")
def project(sample):
    return sample(tuned.FILES, tuned.CONFIG)


@pytest.fixture(scope="module")
def info(project):
    return project.entry("twice")._info


def items_for(driver, op, n, dtype="float32"):
    """The ITEMS of the kernel that a call launches, whose grid must be that kernel's."""
    op(lux.empty(n, dtype, "cuda"))
    launch = driver.launches[-1]
    items = int(re.search(r"Li(\d)E", launch.symbol)[1])
    assert launch.grid[0] == -(-n // (32 * items))
    return items


def test_few_candidates_are_kept_and_a_gain_within_the_noise_makes_no_threshold():
    cases = [TimedCase("", size) for size in (4096, 16, 256, 65536)]
    times = {"default": (10, 10, 10, 10), "small": (11, 5, 6, 20), "large": (5, 9, 5.95, 4), "near": (4.95, 5.1, 7, 5)}
    candidates = [TimedCandidate(RecordedVariant(name), own) for name, own in times.items()]
    kept = worth_keeping(cases, candidates)
    starts, winners = best_choice(cases, kept).steps()
    assert [winner.variant.kernel for winner in winners] == ["near", "large"] and starts == [64]

    alike = [TimedCandidate(RecordedVariant(str(time)), (time,) * 4) for time in (10, 9.95, 10.5)]
    assert worth_keeping(cases, alike) == alike[:1]


def test_an_op_and_a_function_pick_by_size_on_their_fast_paths_too(project, info, machine, launcher):
    driver = machine(90)
    module = tuned.rebuilt(project, tuned.times(info, *FAKE))
    for op in (module.twice.op, tuned.function_of(project)):
        sizes = [2, 998, 1000, 50_000] * 3
        with lux.options(jit=False):
            assert [items_for(driver, op, n) for n in sizes] == [2, 2, 4, 4] * 3
            assert op._fast_path((lux.empty(1002, "float32", "cuda"),), {}) is not NotImplemented
            assert items_for(driver, op, 1000, "int32") == 1  # No record has that dtype.


def test_a_value_that_is_named_is_not_tuned_and_the_default_takes_what_a_winner_refuses(project, info, machine):
    driver = machine(90)
    twice = tuned.rebuilt(project, tuned.times(info, *FAKE)).twice
    assert items_for(driver, twice.variant(ITEMS=1).op, 2000) == 1
    assert [items_for(driver, twice.op, n) for n in (2001, 2000) * 3] == [1, 4] * 3
    assert twice.variant(dtype="float32").tuned(1000) is twice.variant(dtype="float32", ITEMS=4)
    with pytest.raises(lux.ArgumentError, match=r"tuned for each dtype, so write \.variant\(dtype"):
        twice.tuned(1000)
    with pytest.raises(lux.ArgumentError, match="needs an integer; got float"):
        twice.tuned(1e3)


@pytest.mark.parametrize(
    ("capability", "models", "items", "said"),
    [
        (90, ["A", "Fake"], 8, "the record of Fake has (float32 ITEMS=8) for any size"),
        (90, ["A"], 4, "the record of A, another sm_90, has (float32 ITEMS=4) for sizes from 1,000"),
        (80, ["A", "Fake"], 1, None),
    ],
)
def test_a_gpu_has_its_own_record_or_its_architectures_or_none(project, info, machine, capability, models, items, said):
    driver = machine(capability)
    winners = {"A": tuned.WINNERS, "Fake": {100: 8}}
    twice = tuned.rebuilt(project, *(tuned.times(info, "cuda", name, "sm_90", winners[name]) for name in models)).twice
    assert items_for(driver, twice.op, 2000) == items
    assert f"tuning: {said}" in twice.explain() if said else "tuning" not in twice.explain()


def test_a_build_ships_the_default_for_each_target_and_a_winner_for_its_gpu(project, info):
    tuned.rebuilt(project, tuned.times(info, *FAKE))
    builds = project.entry("twice")._info.implementations[0].builds
    shipped = {
        (build.variant.dtype, *build.variant.params[0], target) for build in builds for target, _ in build.binaries
    }
    defaults = {(dtype, "ITEMS", 1, target) for dtype in ("float32", "int32") for target in ("sm_90", "compute_80")}
    assert shipped == defaults | {("float32", "ITEMS", 2, "sm_90"), ("float32", "ITEMS", 4, "sm_90")}
    assert len(list(parity.trials(f"{project.name}._kernels", ["cpu"]))) == 4
    assert not [line for line in project.said if "warning" in line]


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        ({"compiler": "NVRTC 11.0"}, "is stale, since it is for NVRTC 11.0 and this build has NVRTC 1"),
        ({"digest": "0"}, "is stale, since the kernel or its table has changed"),
        ({"kernel": "twice.gone"}, "is for no kernel that is tuned now"),
        ({"architecture": "hopper"}, "has the unknown architecture 'hopper'"),
    ],
)
def test_a_stale_record_gives_the_default_and_the_build_says_so(project, info, machine, change, reason):
    driver = machine(90)
    twice = tuned.rebuilt(project, replace(tuned.times(info, *FAKE), **change)).twice
    assert items_for(driver, twice.op, 2000) == 1
    assert any(f"on Fake {reason}" in line for line in project.said)


def test_another_contract_gets_a_winner_only_if_it_has_a_tune_by(project, info, machine):
    driver, twice = machine(90), tuned.rebuilt(project, tuned.times(info, *FAKE)).twice
    table = {"inputs": {"x": "n"}, "outputs": {"out": "n"}}
    assert items_for(driver, lux.op(twice, **table, grid="ceil_div(n, 32)"), 2000) == 1
    assert items_for(driver, lux.op(twice, **table, grid="ceil_div(n, per_block)", tune_by="n"), 2000) == 4


def test_a_winner_from_the_entry_of_another_dtype_is_not_used(project, info, machine):
    own, other = tuned.times(info, *FAKE), tuned.times(info, *FAKE, dtype="int32")
    twice = tuned.rebuilt(project, replace(own, candidates=own.candidates[:2] + other.candidates[2:])).twice
    assert items_for(machine(90), twice.op, 2000) == 1
    assert any("differs from its default in more than what is tuned" in line for line in project.said)


@pytest.mark.parametrize(
    ("old", "new", "is_stale"),
    [
        ("x[i] + x[i]", "2 * x[i]", True),
        ('tune_by = "n"', 'tune_by = "2 * n"', True),
        ("block = 32", "block = 32\ncuda.defines.A = 1", True),
        ("[100]", "[200]", False),
        ("block = 32", 'block = 32\nreference = "PKG.reference:twice"', False),
    ],
)
def test_the_kernel_and_its_table_count_and_neither_its_cases_nor_its_targets_do(sample, info, old, new, is_stale):
    files = {name: text.replace(old, new) for name, text in tuned.FILES.items()}
    changed = sample(files, tuned.CONFIG.replace(old, new).replace('"sm_90", "compute_80"', ""))
    changed.write({VARIANT_RECORD: VariantRecord().with_times([tuned.times(info, *FAKE)]).text()})
    changed.build()
    assert any("is stale" in line for line in changed.said) == is_stale


@pytest.mark.cpu
def test_host_arrays_get_the_record_of_the_device_that_they_go_to(project, info):
    twice = tuned.rebuilt(project, tuned.times(info, "cpu", "the CPU", "the CPU")).twice
    for n, items in ((334, 2), (5000, 4)):
        x, out = np.random.default_rng(n).standard_normal(n, np.float32), np.full(n, np.nan, np.float32)
        with lux.options(backend="cpu", jit=False):
            assert_close(twice.op(x, out=out), 2 * x)
            assert_close(tuned.function_of(project)(x), 2 * x)
            assert f"twice gets (float32 ITEMS={items}): the record of the CPU has it for" in twice.op.explain(x)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('tune_by = "n"', 'tune_by = "n / 2"', "tune_by: needs an integer, and is a float"),
        ('tune_by = "n"', 'tune_by = "n * ITEMS"', "tune_by: chooses the variant, and so cannot depend on ITEMS"),
        ('out = "n"', 'out = "n*ITEMS"', "tune_by: a shape reads a param or a constant"),
        ("[{ x = [100] },", "[100,", "timing.cases: needs a list of calls"),
    ],
)
def test_a_wrong_table_is_an_error(sample, old, new, message):
    with pytest.raises(ConfigError, match=message):
        sample(tuned.FILES, tuned.CONFIG.replace(old, new).replace('"sm_90", "compute_80"', "")).build()


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda entry: entry.pop("digest"), 'a str for "digest"'),
        (lambda entry: entry["cases"].pop(), "a positive number for each case"),
        (lambda entry: entry["candidates"][0].update(microseconds=[0, 1]), "a positive number for each case"),
        (lambda entry: entry["candidates"].clear(), "needs a case and a candidate"),
    ],
)
def test_damaged_times_are_an_error(sample, info, damage, message):
    document = json.loads(VariantRecord().with_times([tuned.times(info, *FAKE)]).text())
    damage(document["tuning"][0])
    with pytest.raises(ConfigError, match=f"is damaged: .*{message}"):
        Project.load(sample(tuned.FILES | {VARIANT_RECORD: json.dumps(document)}, tuned.CONFIG).root)


def test_the_digest_that_committed_records_hold_never_changes(info):
    assert [fingerprint.digest for fingerprint in info.timing.fingerprints] == ["5d2ba373dd590c3a"]
