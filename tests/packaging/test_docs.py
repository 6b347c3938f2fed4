"""The README's demo, the tutorial and the manual's examples, as a reader would run them."""

import re
import runpy
import shutil
import sys
import tomllib
import zipfile
from functools import cache

import numpy as np
import pytest

from hatch_lux.cli import main
from hatch_lux.config import pyproject
from support import (
    EXTERNAL,
    ONE_TARGET,
    ROOT,
    UNVALIDATED,
    blocks,
    needs_nvrtc,
    on_cuda_and_cpu,
    program,
    run,
    saved_files,
    write,
)

DOCS = ROOT / "docs"
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(DOCS.rglob("*.md"))]
MAX_WORDS = 25_000
# A block that is fenced as `python` runs. One that is fenced as `py` is a fragment, unless a test below names it.
ON_THE_EXAMPLE = [page for page in PAGES if "lux_example" in program(page)]
WITH_OWN_KERNELS = [DOCS / f"guides/{name}.md" for name in ("from-cupy", "wgsl-twin", "debugging", "tuning")]
NO_BACKEND = {
    "VK_DRIVER_FILES": "none",
    "VK_ICD_FILENAMES": "none",
    "WGPU_BACKEND_TYPE": "Vulkan",
    "CUDA_VISIBLE_DEVICES": "",
}


def name_of(page):
    return page.relative_to(ROOT).as_posix()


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
@pytest.mark.parametrize("page", ON_THE_EXAMPLE, ids=name_of)
def test_the_manuals_examples_run(demo, page):
    assert "done" in run(demo[2], "-c", f"{program(page)}print('done')")


def test_each_page_with_python_has_a_test_that_runs_it():
    with_python = {page for page in PAGES if program(page) and DOCS in page.parents}
    triton = DOCS / "guides/from-triton.md"  # In tests/frameworks/test_triton_guide.py
    assert with_python == {*ON_THE_EXAMPLE, *WITH_OWN_KERNELS, triton}


@pytest.fixture(scope="module")
def guides(sample):
    """One project, with the files and the tables of each guide that has kernels of its own."""
    files = {}
    tables = EXTERNAL + ONE_TARGET + UNVALIDATED
    for page in WITH_OWN_KERNELS:
        files |= {path.replace("src/mypkg", "PKG"): text for path, text in saved_files(page).items()}
        tables += "".join(blocks(page, "toml")).replace("mypkg", "PKG")
    project = sample(files, tables)
    project.module()
    return project


def printed_by(page, project, capsys):
    """Run a guide's Python, and return its output with single spaces between the words."""
    exec(program(page).replace("mypkg", project.name), {})
    return " ".join(capsys.readouterr().out.split())


@needs_nvrtc
@pytest.mark.cpu
@pytest.mark.webgpu
@pytest.mark.parametrize(("name", "kernel"), [("from-cupy", "box_blur.box_blur"), ("wgsl-twin", "clip.clip")])
@pytest.mark.filterwarnings("ignore:.* not on a GPU")
def test_a_guides_kernel_runs_and_is_verified(guides, name, kernel, capsys):
    printed_by(DOCS / f"guides/{name}.md", guides, capsys)
    results = [result for result in verified(guides) if result.kernel == kernel and result.backend == "cpu"]
    assert results and all(result.status == "pass" and result.compared_with for result in results)


@cache
def verified(project):
    return project.lux.verify(project.module(), ["cpu", "webgpu"])


@needs_nvrtc
@pytest.mark.cpu
@pytest.mark.filterwarnings("ignore:.* not on a GPU")
def test_the_debugging_guide_shows_what_is_printed(guides, capsys):
    page = DOCS / "guides/debugging.md"
    race, _, plan = (" ".join(block.split()) for block in blocks(page, "text"))
    printed = printed_by(page, guides, capsys)
    assert race in printed and plan in printed


@needs_nvrtc
@pytest.mark.cpu
@pytest.mark.filterwarnings("ignore:.* not on a GPU")
def test_the_tuning_guides_kernel_runs_and_is_tuned(guides, capsys, monkeypatch):
    page = DOCS / "guides/tuning.md"
    assert "launch twice" in printed_by(page, guides, capsys)
    monkeypatch.chdir(guides.root)
    assert main(["tune", guides.name, "--kernel", "twice", "--backend", "cpu"]) == 0
    assert "twice" in (guides.root / "lux-variants.json").read_text("utf-8")


@on_cuda_and_cpu
def test_the_example_with_no_build_runs(backend):
    (example,) = blocks(DOCS / "guides/without-a-build.md", "py")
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
    write(
        tmp_path, {path: text.replace("https://example.org/hatch-lux", url) for path, text in saved_files(page).items()}
    )
    script = "".join(blocks(page, "sh")).replace("python -m venv", f"'{sys.executable}' -m venv")
    printed = run("sh", "-ec", script, cwd=tmp_path, PIP_COMPILE="false")
    assert "correct: True" in printed
    assert set(re.findall(r"(\w+\.py):\d+: RuntimeWarning", printed)) <= {"try_it.py"}


def anchors(page):
    """Those that GitHub gives a page's headings. It drops punctuation, and numbers repeats."""
    prose = re.sub(r"(?ms)^```.*?^```", "", page.read_text("utf-8"))
    found = []
    for heading in re.findall(r"(?m)^#+ (.+)", prose):
        anchor = re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-")
        found.append(f"{anchor}-1" if anchor in found else anchor)
    return found


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_configuration_in_the_manual_is_valid_and_links_lead_somewhere(page):
    for block in blocks(page, "toml"):
        assert pyproject.load(tomllib.loads(block))[1] == []
    for path, anchor in re.findall(r"\]\((?!\.\.\.)([\w./-]*)(?:#([^)]+))?\)", page.read_text("utf-8")):
        target = page.parent / path if path else page
        assert target.is_file()
        assert not anchor or anchor in anchors(target)


def test_the_pages_that_the_source_names_exist():
    named = set()
    for folder in ("hatch_lux", "compiler", "runtime"):
        for path in (ROOT / folder).rglob("*.py"):
            named.update(re.findall(r"docs/[\w/-]+\.md", path.read_text("utf-8")))
    assert named and named <= set(map(name_of, PAGES))


def test_the_api_pages_are_current():
    """`python docs/maintainers/make_api_pages.py` makes them anew."""
    made = runpy.run_path(str(DOCS / "maintainers/make_api_pages.py"))["pages"]()
    assert made == {page.name: page.read_text("utf-8") for page in (DOCS / "reference/api").glob("*.md")}


def test_the_manual_stays_short():
    """The API pages and those for maintainers do not count."""
    pages = [page for page in DOCS.rglob("*.md") if page.parent.name not in ("api", "maintainers")]
    assert sum(len(page.read_text("utf-8").split()) for page in pages) <= MAX_WORDS
