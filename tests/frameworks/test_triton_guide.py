"""The manual's guide for Triton, as a reader would follow it."""

import pytest

from support import EXTERNAL, ROOT, blocks, program, saved_files

pytest.importorskip("triton")


@pytest.mark.cpu
def test_the_guides_launch_and_op_are_precompiled_and_run(sample):
    page = ROOT / "docs/guides/from-triton.md"
    files = {path.replace("src/mypkg", "PKG"): text for path, text in saved_files(page).items()}
    tables = "".join(blocks(page, "toml")).replace("mypkg", "PKG")
    project = sample(files, tables.replace("[tool.lux]\n", f'{EXTERNAL}cuda.targets = ["compute_80"]\n'))
    with project.lux.options(backend="cpu", jit=False):
        exec(program(page).replace("mypkg", project.name), names := {})
    assert (names["out"] == 2).all()
