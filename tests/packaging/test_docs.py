"""The README's demo, the tutorial and the manual's examples, as a reader would run them."""

import re
import shutil
import sys
import tomllib
import zipfile

import numpy as np
import pytest

from hatch_lux.config import pyproject
from support import ROOT, blocks, needs_nvrtc, on_cuda_and_cpu, run, write

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
NO_BACKEND = {
    "VK_DRIVER_FILES": "none",
    "VK_ICD_FILENAMES": "none",
    "WGPU_BACKEND_TYPE": "Vulkan",
    "CUDA_VISIBLE_DEVICES": "",
}


@pytest.fixture(scope="module")
def demo(checkout, tmp_path_factory):
    """A fresh clone in which the README's first command has run, with no backend. Two targets stand for all six."""
    clone = tmp_path_factory.mktemp("clone")
    run("git", "clone", checkout, clone)
    command = blocks(ROOT / "README.md", "sh")[0].partition("#")[0].split()
    printed = run(sys.executable, *command[1:], cwd=clone, LUX_CUDA_TARGETS="sm_120,compute_75", **NO_BACKEND)
    for folder in ("kernels", "example_project", "runtime", "compiler", "hatch_lux"):
        shutil.rmtree(clone / folder)
    return (
        clone,
        printed,
        next(clone.glob(".tools/demo/*/python")) if sys.platform != "win32" else clone / ".tools/demo/Scripts/python",
    )


@needs_nvrtc
@pytest.mark.packaging
def test_with_no_gpu_the_demo_runs_the_cuda_kernels_on_the_cpu_and_says_how_to_get_one(demo):
    clone, printed, _ = demo
    for expected in (
        "compiled for sm_120, compute_75",
        "runs on host",
        "the real CUDA kernels from the wheel",
        "cpu     differs from NumPy in 0 pixels",
        "All results agree with NumPy.",
        "apt install mesa-vulkan-drivers",
    ):
        assert expected in printed
    for picture in ("pyramid.png", "pipeline.png"):
        assert (clone / picture).read_bytes().startswith(b"\x89PNG")
    with zipfile.ZipFile(next(clone.glob(".tools/wheels/*-py3-none-any.whl"))) as wheel:
        assert "lux_example/_kernels/matmul.pyi" in wheel.namelist()


@needs_nvrtc
@pytest.mark.packaging
@pytest.mark.webgpu
def test_the_same_wheel_runs_on_webgpu_with_compiling_forbidden(demo):
    clone, _, python = demo
    printed = run(python, "-m", "lux_example", cwd=clone, LUX_JIT=0)
    assert re.search(r"webgpu .*run straight from the wheel", printed)
    assert printed.startswith("This package") and printed.endswith("All results agree with NumPy.\n")
    assert "error:" not in printed


@needs_nvrtc
@pytest.mark.packaging
@pytest.mark.parametrize("name", ["arrays", "calling", "loader", "ops", "portability", "testing"])
def test_the_manuals_examples_run(demo, name):
    """Those fenced as `python`. Those fenced as `py` need an NVIDIA GPU, or a project of the reader's."""
    examples = blocks(ROOT / f"docs/{name}.md", "python")
    assert len(examples) >= 2
    assert "done" in run(demo[2], "-c", "\n".join((*examples, "print('done')")))


@on_cuda_and_cpu
def test_the_loaders_cuda_example_runs(backend):
    (example,) = blocks(ROOT / "docs/loader.md", "py")
    assert "True" in run(sys.executable, "-c", f"{example}print((out == 3).all())", LUX_BACKEND=backend)


@needs_nvrtc
def test_the_migrated_extension_has_each_variant_precompiled(migrated_extension, machine):
    machine(90)
    project, _ = migrated_extension
    module = project.module("rms_norm")
    assert len(project.find("cuda", "rms_norm").binaries) == 2 * 12
    assert dict(module.rms_norm.variant(WARPS=8).load("cuda").constants) == {"threads": 256, "shared": 1024}


@needs_nvrtc
@on_cuda_and_cpu
def test_the_migrated_launcher_is_verified(migrated_extension, backend):
    project, python = migrated_extension
    exec(python, names := {})

    def reference(x, relu=False):
        out = x / np.sqrt((x.astype("d") ** 2).mean(axis=1, keepdims=True) + 1e-6)
        return out.clip(0) if relu else out

    x, lux = np.random.default_rng(0).standard_normal((3, 400), np.float32), project.lux
    with lux.options(jit=False):
        lux.verify(names["forward"], [backend], reference=reference, cases=[lux.Case(x, True), lux.Case(x[:, 3:70])])


@needs_nvrtc
@pytest.mark.packaging
@pytest.mark.skipif(sys.platform == "win32", reason="its commands are for a POSIX shell")
def test_the_tutorial_works_from_a_git_url(checkout, tmp_path, own_workers):
    page = ROOT / "docs/tutorial.md"
    local_url = re.search(r"`(file:\S*)/path/to/clone`", page.read_text("utf-8"))[1]
    url = checkout.as_uri().replace("file://", local_url)
    text = page.read_text("utf-8").replace("https://example.org/hatch-lux", url)
    write(tmp_path, dict(re.findall(r"Save this as `(.+?)`:\n\n```\w+\n(.*?)^```", text, re.MULTILINE | re.DOTALL)))
    script = "".join(blocks(page, "sh")).replace("python -m venv", f"'{sys.executable}' -m venv")
    printed = run("sh", "-ec", script, cwd=tmp_path, PIP_COMPILE="false")
    assert "correct: True" in printed
    assert set(re.findall(r"(\w+\.py):\d+: RuntimeWarning", printed)) <= {"try_it.py"}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_configuration_in_the_manual_is_valid_and_links_lead_somewhere(page):
    for block in blocks(page, "toml"):
        assert pyproject.load(tomllib.loads(block))[1] == []
    for path, anchor in re.findall(r"\]\((?!\.\.\.)([\w./-]*)(?:#([\w-]+))?\)", page.read_text("utf-8")):
        target = (page.parent / path if path else page).read_text("utf-8")
        assert not anchor or re.search(rf"(?im)^#+ {anchor.replace('-', '[- ]')}\??$", target)
