"""Each version of lux-variants.json must open in this release. Never edit a sample: add the next one beside it."""

from hatch_lux.config.variant_record import VARIANT_RECORD, VERSION, VariantRecord
from support import ROOT

SAMPLES = ROOT / "tests/stored/variants"


def test_version_1_opens_with_each_value_in_its_own_type():
    full, typed, of_triton, bare = VariantRecord.read(SAMPLES / "1" / VARIANT_RECORD).variants
    assert full.given() == {
        "kernel": "fill.fill",
        "dtype": "float16",
        "size": 64,
        "flags": ("CLAMP", "RELU"),
        "params": (("TILE", "wide"),),
        "profile": "fast",
    }
    assert repr(list(dict(typed.params).values())) == "[1, 1.0, True, '1', -inf, nan, -0.0]"
    assert of_triton.params == (("BLOCK", "128"), ("t[0]", "int32"), ("x_ptr", "*float32:16"))
    assert bare.given() == {"kernel": "other.other"}


def test_the_current_version_is_written_as_its_sample_is():
    path = SAMPLES / str(VERSION) / VARIANT_RECORD
    assert VariantRecord.read(path).text() == path.read_text("utf-8")


def test_the_times_of_version_1_open_and_are_written_as_they_were():
    path = SAMPLES / "1/with-tuning.json"
    record = VariantRecord.read(path)
    (times,) = record.times
    assert [(candidate.variant.size, candidate.microseconds) for candidate in times.kept] == [(64, (2.5, 9.0))]
    assert record.text() == path.read_text("utf-8")
