"""What a build makes of Triton's kernels, and what the result needs to run."""

import json
import os
import sys
import textwrap
import zipfile
from unittest import mock

import numpy as np
import pytest

from hatch_lux.cli import main
from hatch_lux.config.project import Project
from hatch_lux.errors import BuildError, ConfigError
from hatch_lux.hooks import requirements
from hatch_lux.plan import precompilers, wheels
from lux_runtime import KernelNotFound
from support import AXPY_CU, assert_close, python, run

pytest.importorskip("triton")

HEAD = "import triton\nimport triton.language as tl\n"
FILL = """
@triton.jit
def fill(out_ptr, value, N: tl.constexpr):
    tl.store(out_ptr + tl.arange(0, N), value)
"""
WITH_A_HOOK = f"{HEAD}@triton.autotune([triton.Config({{'N': 4}}, pre_hook=print)], key=[]){FILL}"
PTX_ONLY = '[tool.lux]\nruntime = "external"\ncuda.targets = ["compute_80"]\n'
HOPPER_ONLY = PTX_ONLY.replace("compute_80", "sm_90")
CALL_FILL = """
import numpy
from PKG._kernels.fill import fill
out = numpy.zeros(8, "int16")
fill[(1,)](out, 7, N=8, backend="cpu")
assert (out == 7).all()
"""
# Each stage of its pipeline holds two tiles of 32 KiB.
PRODUCT = """
@triton.autotune([triton.Config({}, num_stages=5), triton.Config({}, num_stages=2)], key=[])
@triton.jit
def product(a_ptr, b_ptr, out_ptr, steps):
    tile = tl.arange(0, 128)[:, None] * 128 + tl.arange(0, 128)[None, :]
    total = tl.zeros([128, 128], tl.float32)
    for step in range(steps):
        total += tl.dot(tl.load(a_ptr + step * 16384 + tile), tl.load(b_ptr + step * 16384 + tile))
    tl.store(out_ptr + tl.arange(0, 128), tl.sum(total, 1))
"""


def built(project, family, name=None):
    """The hints, and then the other texts, of each binary."""
    for binary in project.find("cuda", family, name).binaries:
        texts = dict(binary.variant.params)
        yield binary.target, {path: text for path, text in texts.items() if ":" in text}, texts


def test_a_call_gets_a_binary_with_the_hints_that_matter_one_with_none_and_each_target(triton_project):
    hinted = {"x_ptr": "*float32:16", "y_ptr": "*float32:16", "out_ptr": "*float32:16", "n": "int32:16"}
    found = [(target, hints) for target, hints, _ in built(triton_project, "basics", "add")]
    assert sorted(found, key=str) == sorted(
        [(target, hints) for target in ("sm_90a", "compute_80") for hints in (hinted, {})], key=str
    )


def test_a_table_gets_each_optional_input_and_each_result_of_a_heuristic(triton_project):
    scaled = {(texts["bias"][:8], texts["HAS_BIAS"]) for _, _, texts in built(triton_project, "basics", "scale_rows")}
    assert scaled == {("*float32", "True"), ("None", "False")}
    assert {texts["EVEN"] for _, _, texts in built(triton_project, "basics", "total")} == {"True", "False"}
    assert not any("rows" in hints for _, hints, _ in built(triton_project, "basics", "scale_rows"))


def test_the_package_has_no_host_code_and_no_path_and_names_what_it_did_not_precompile(triton_project):
    generated = b"".join(triton_project.generated().values())
    assert b"def scale_rows" in generated
    for word in ("launch_add", "import torch", "SECRET", str(triton_project.root)):
        assert word.encode() not in generated
    assert any(
        "seen no call: basics.store, basics.weigh, basics.double_tiles, " in line for line in triton_project.said
    )


def test_the_tools_show_a_kernel_by_its_own_parameters(triton_project, capsys, monkeypatch):
    monkeypatch.syspath_prepend(triton_project.root / "src")
    assert main(["list", f"{triton_project.name}._kernels", "--json"]) == 0
    add = json.loads(capsys.readouterr().out)["kernels"][0]
    assert (add["language"], len(add["parameters"]), add["gpus"]["H100/H200"]) == ("triton", 5, "cubin")
    assert main(["check", str(triton_project.root)]) == 0
    assert "add: compiled" in capsys.readouterr().out
    stub = triton_project.generated()["basics.pyi"].decode()
    compile(stub, "basics.pyi", "exec")
    assert "-> _Launch_add:" in stub


def test_a_target_gets_the_first_config_that_fits_all_of_its_gpus(sample):
    table = '[tool.lux]\ncuda.targets = ["sm_80"]\n[tool.lux.kernels.product]\ndtypes = ["float16"]\n'
    project = sample({"kernels/product.py": HEAD + PRODUCT}, table)
    assert {texts["num_stages"] for _, _, texts in built(project, "product")} == {"2"}


@pytest.mark.cpu
def test_what_is_recorded_runs_with_no_triton_until_the_kernel_changes(sample, cold_cache, monkeypatch):
    project = sample({"kernels/fill.py": HEAD + FILL}, PTX_ONLY)
    project.build()
    monkeypatch.chdir(project.root / "src")
    command = ["--project", str(project.root), "--", sys.executable, "-c", CALL_FILL.replace("PKG", project.name)]
    assert main(["record", *command]) == 0
    project.build()
    project.python(
        f"import sys; sys.modules['triton'] = None\n{CALL_FILL}", LUX_JIT=0, LUX_CACHE_DIR=cold_cache / "new"
    )

    project.write({"kernels/fill.py": HEAD + FILL.replace("value", "number")})
    project.build()
    assert any("fill.fill has no parameter value, so the build skips" in line for line in project.said)


@pytest.mark.cpu
def test_where_triton_has_no_wheel_the_sources_are_shipped(sample, monkeypatch):
    project = sample({"kernels/fill.py": HEAD + FILL}, PTX_ONLY)
    assert requirements.needed(Project.load(project.root)) == ["triton==3.6.0"]
    monkeypatch.setattr(wheels, "this_system", lambda: wheels.System("macosx-14.0-arm64"))
    monkeypatch.setattr(precompilers, "_installed_version", lambda name: None)
    assert requirements.needed(Project.load(project.root)) == []
    project.build()
    assert any("Triton has no wheel for this system" in line for line in project.said)
    project.python(CALL_FILL)


def test_another_folder_and_a_dask_cluster_give_the_same_package(sample, monkeypatch, cold_cache, tmp_path):
    distributed = pytest.importorskip("distributed")
    table = '[tool.lux]\ncuda.targets = ["9.0+PTX"]\nkernels.fill = { dtypes = ["float16"], params.N = [8] }\n'
    local, remote = (sample({"kernels/fill.py": HEAD + FILL}, table, "triton_with_dask") for _ in range(2))
    assert local.build()["variants"] > 1
    monkeypatch.setenv("LUX_CACHE_DIR", str(tmp_path / "other"))
    options = {"n_workers": 1, "threads_per_worker": 2, "host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with mock.patch.dict(os.environ), distributed.LocalCluster(**options) as cluster:  # It sets variables here.
        monkeypatch.setenv("LUX_SCHEDULER", cluster.scheduler_address)
        with distributed.Client(cluster) as client, distributed.get_task_stream(client) as ran:
            remote.build()
    assert ran.data
    assert remote.generated() == local.generated()


def test_other_python_files_are_passed_over_and_never_run(sample):
    files = {"kernels/axpy.cu": AXPY_CU, "kernels/axpy.py": "import triton\nraise SystemExit(1) )"}
    project = sample(files | {"kernels/latin.py": b"# caf\xe9"}, PTX_ONLY)
    assert not any("triton" in name for name in requirements.needed(Project.load(project.root)))
    assert project.build()["entry_points"] == 1


@pytest.mark.parametrize(
    ("files", "table", "error", "message"),
    [
        ({"kernels/fill.cu": AXPY_CU}, "", ConfigError, "Triton has no twins"),
        ({}, "params.N = [3]", BuildError, r"(?s)kernels/fill.py:6.*power of 2.*variant N=3"),
        (
            {},
            'params.N = [4]\nop = { outputs.out_ptr = "N", threads = "N" }',
            ConfigError,
            "threads: is Triton's to set",
        ),
        (
            {"kernels/fill.py": WITH_A_HOOK},
            'combinations = [{ N = 4 }]\nskip-hooks = ["another"]',
            BuildError,
            "has the pre_hook print, which cannot be kept",
        ),
    ],
)
def test_what_cannot_be_built_is_named(sample, files, table, error, message):
    project = sample({"kernels/fill.py": HEAD + FILL} | files, f"{PTX_ONLY}[tool.lux.kernels.fill]\n{table}")
    with pytest.raises(error, match=message):
        project.build()


@pytest.mark.cpu
def test_the_examples_wheel_runs_with_no_triton(source_tree, tmp_path):
    example = source_tree / "triton_example"
    with (example / "pyproject.toml").open("a") as settings:
        settings.write('[tool.lux.cuda]\ntargets = ["sm_90", "compute_80"]\n')
    run(sys.executable, "-m", "hatchling", "build", "--target", "wheel", "--directory", tmp_path, cwd=example)
    (wheel,) = tmp_path.glob("*-py3-none-any.whl")
    zipfile.ZipFile(wheel).extractall(tmp_path / "site")
    code = """
        import runpy, sys
        sys.modules.update(dict.fromkeys(("triton", "torch", "lux_runtime", "lux_compiler")))
        runpy.run_module("lux_triton_example", run_name="__main__")
    """
    assert float(python(code, PYTHONPATH=tmp_path / "site").split()[-1]) < 1e-5


def test_a_wheel_with_no_sources_keeps_the_python_that_holds_its_kernels(sample, tmp_path):
    project = sample({"PKG/fill.py": HEAD + FILL}, f'{PTX_ONLY}source = "src/PKG"\nembed-sources = false\n')
    run(sys.executable, "-m", "hatchling", "build", "--target", "wheel", "--directory", tmp_path, cwd=project.root)
    assert f"{project.name}/fill.py" in zipfile.ZipFile(next(tmp_path.glob("*.whl"))).namelist()


@pytest.mark.cpu
def test_the_cpu_runs_a_kernel_that_was_built_only_for_hopper(sample):
    project = sample({"kernels/product.py": HEAD + PRODUCT.replace("128", "64").replace("16384", "4096")}, HOPPER_ONLY)
    a, b = np.random.default_rng(0).standard_normal((2, 64, 64)).astype("float16")
    out = np.full(64, np.nan, "float32")
    project.entry("product", "product")[(1,)](a, b, out, 1, backend="cpu")
    assert_close(out, (a.astype("float32") @ b).sum(1), 1e-3)


@pytest.mark.cpu
def test_a_kernel_in_a_branch_that_is_not_taken_fails_only_its_own_calls(sample):
    text = f"{HEAD}if not hasattr(tl, 'gather'):{textwrap.indent(FILL, '    ')}else:\n    fill = tl.gather\n"
    fill = sample({"kernels/fill.py": text}, PTX_ONLY).entry("fill", "fill")
    with pytest.raises(KernelNotFound, match=r"kernels/fill\.py does not define fill for compute_80"):
        fill[(1,)](np.zeros(8, "f"), 1.0, N=8, backend="cpu")


@pytest.mark.cpu
@pytest.mark.parametrize("padding", [0, 130 << 10])
def test_each_family_keeps_its_own_slice_of_a_file_that_several_import(sample, padding):
    helper = "@triton.jit\ndef {}(x):\n    '{}'\n    return x * {}\n"
    files = {"kernels/helpers.py": HEAD + "".join(helper.format(f"times{n}", "." * padding, n) for n in (2, 3))}
    factors = {"first": 2, "second": 2, "third": 3}
    for name, n in factors.items():
        kernel = FILL.replace("N), value)", f"N), times{n}(value))")
        files[f"kernels/{name}.py"] = f"{HEAD}from helpers import times{n}\n{kernel}"
    project = sample(files, PTX_ONLY)
    for name, n in factors.items():
        out = np.full(8, np.nan, "f")
        project.entry(name, "fill")[(1,)](out, 1.5, N=8, backend="cpu")
        assert (out == 1.5 * n).all()


@pytest.mark.cpu
@pytest.mark.cpu
@pytest.mark.parametrize(("folder", "source"), [("kernels", ".helpers"), ("kernels/inner", "..helpers")])
def test_a_relative_import_needs_no_init_file(sample, folder, source):
    files = {"kernels/helpers.py": f"{HEAD}@triton.jit\ndef twice(x):\n    return x * 2\n"}
    kernel = FILL.replace("N), value)", "N), twice(value))")
    files[f"{folder}/fill.py"] = f"{HEAD}from {source} import twice\n{kernel}"
    family = "fill" if folder == "kernels" else "inner_fill"
    out = np.full(8, np.nan, "f")
    sample(files, PTX_ONLY).entry(family, "fill")[(1,)](out, 1.5, N=8, backend="cpu")
    assert (out == 3).all()


def test_a_hook_that_its_table_skips_is_no_error_where_only_sources_are_shipped(sample):
    table = '[tool.lux]\nruntime = "external"\ncuda.targets = []\nkernels.fill.skip-hooks = ["print"]\n'
    out = np.full(4, np.nan, "f")
    sample({"kernels/fill.py": WITH_A_HOOK}, table).entry("fill", "fill")[(1,)](out, 2.5, backend="cpu")
    assert (out == 2.5).all()


@pytest.mark.cpu
def test_an_absent_module_is_absent_even_where_it_is_installed(sample, own_workers, monkeypatch, tmp_path):
    (tmp_path / "extras.py").write_text("import torch.nn")
    monkeypatch.syspath_prepend(tmp_path)
    optional = "try:\n    import extras\n    X = tl.constexpr(2)\nexcept ImportError:\n    X = tl.constexpr(3)\n"
    files = {"kernels/fill.py": HEAD + optional + FILL.replace("N), value)", "N), value * X)")}
    with pytest.raises(BuildError, match=r"torch\.nn.* within extras: .* absent-modules"):
        sample(files, PTX_ONLY).build()
    out = np.full(4, np.nan, "f")
    sample(files, f'{PTX_ONLY}absent-modules = ["extras"]').entry("fill", "fill")[(1,)](out, 2.0, N=4, backend="cpu")
    assert (out == 6).all()
