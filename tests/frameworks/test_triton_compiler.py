"""The reader of Triton files, which compiles them with no GPU and no PyTorch."""

import json
import math
import os
import signal
import subprocess
import sys
import zipfile
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest

from hatch_lux.emit import bundle
from lux_compiler import interface, readers
from lux_compiler.triton import installed, pool
from lux_runtime.model.compilation import Request, Settings, Sources
from lux_runtime.model.errors import BackendUnavailable, CompileError
from lux_runtime.model.triton import (
    CLUSTER,
    PROFILE_POINTER,
    SCRATCH,
    SCRATCH_POINTER,
    SHARED,
    TritonInterface,
    TritonParameter,
)
from lux_runtime.model.variants import Specialization

pytest.importorskip("triton")

reader = readers.get("triton")

MAIN = "src/pkg/ops.py"
HEAD = "import torch, triton, triton.language as tl\n"  # So each text below begins on line 2, with an empty line.
HIDDEN = [SCRATCH_POINTER, PROFILE_POINTER]
AXPY = """
@triton.jit
def k(x, y, a, n, BLOCK: tl.constexpr):
    i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(y + i, a * tl.load(x + i, i < n) + tl.load(y + i, i < n), i < n)
"""
AXPY_PARAMS = {"x": "*float32:16", "y": "*float32:16", "a": "float32", "n": "int32:16", "BLOCK": "512"}
MATMUL = """
@triton.jit
def k(a, b, c, M, N, K, a_rows, b_rows, c_rows, B: tl.constexpr):
    m = tl.program_id(0) * B + tl.arange(0, B)
    n = tl.program_id(1) * B + tl.arange(0, B)
    total = tl.zeros((B, B), tl.float32)
    for start in range(0, K, B):
        i = start + tl.arange(0, B)
        left = tl.load(a + m[:, None] * a_rows + i[None, :], (m[:, None] < M) & (i[None, :] < K), 0.0)
        right = tl.load(b + i[:, None] * b_rows + n[None, :], (i[:, None] < K) & (n[None, :] < N), 0.0)
        total = tl.dot(left, right, total)
    tl.store(c + m[:, None] * c_rows + n[None, :], total.to(tl.float16), (m[:, None] < M) & (n[None, :] < N))
"""
MATMUL_PARAMS = {
    **dict.fromkeys("abc", "*float16:16"),
    **dict.fromkeys(("M", "N", "K", "a_rows", "b_rows", "c_rows"), "int32:16"),
    "B": "32",
}
STORE = """
@triton.jit
def k(out):
    tl.store(out, VALUE)
"""
OUT = {"out": "*int32"}


def request(text, params=None, target="sm_80", files=None, **fields):
    files = {"src/pkg/__init__.py": "", MAIN: HEAD + text, **(files or {})}
    sources = Sources(MAIN, tuple(files.items()), ("src",))
    if params is None:
        return Request("triton", sources, target, is_dry_run=True, **fields)
    return Request("triton", sources, target, ("k",), Specialization(params=tuple(params.items())), **fields)


def compiled(*arguments, **fields):
    return reader.compile(request(*arguments, **fields))


def ptx(text, params, target="compute_80", **fields):
    return compiled(text, params, target, **fields).data.decode()


def interfaces(text, **fields):
    plain = json.loads(compiled(text, **fields).data)
    return {found.name: found for found in map(TritonInterface.from_plain, plain)}


def answer(expression, before="", **fields):
    """Return the text of what an expression gives while the file is imported."""
    text = f"{before}\n@triton.jit\ndef k(A: tl.constexpr = {expression}): pass"
    return interfaces(text, **fields)["k"].parameters[0].default


def value_of(code):
    helpers = {
        "lux_ceil_div": lambda a, b: -(-a // b),
        "lux_next_power_of_2": lambda n: 1 << (n - 1).bit_length(),
        "lux_Array": bytearray,
    }
    namespace = helpers | {need.name: value_of(need) for need in code.needs}
    exec(code.text, namespace)
    return namespace[code.name]


def names(result):
    return [parameter.name for parameter in result.signatures[0].parameters]


def written(result):
    return [parameter.name for parameter in result.signatures[0].parameters if getattr(parameter.type, "writable", 0)]


def test_a_kernel_compiles_to_a_cubin_with_two_hidden_pointers():
    result = interface.compile(request(AXPY, AXPY_PARAMS | {"num_warps": "2"}))
    (signature,) = result.signatures
    assert result.data.startswith(b"\x7fELF") and result.targets == ("sm_80",)
    assert result.compiler == interface.toolchains()["triton"]() == "triton 3.6.0"
    assert (signature.name, signature.symbol, signature.fixed_block) == ("k", "k", (64, 1, 1))
    assert list(map(str, signature.parameters[:4])) == ["x: *float32", "y: *float32", "a: float32", "n: int32"]
    assert names(result)[4:] == HIDDEN
    assert dict(signature.constants) == {SHARED: 0, CLUSTER: 1, SCRATCH: 0}
    assert written(result) == ["y"] and signature.access("y").may_read_first
    assert not signature.may_wait_for_grid
    assert interface.look_up(request(AXPY, AXPY_PARAMS | {"num_warps": "2"})) == result


def test_a_plain_target_from_hopper_on_is_built_with_its_suffix():
    assert compiled(AXPY, AXPY_PARAMS, "sm_90").targets == ("sm_90a",)
    assert compiled(AXPY, AXPY_PARAMS, "sm_120a").targets == ("sm_120a",)
    assert compiled(AXPY, AXPY_PARAMS, "compute_80").targets == ("compute_80",)


EVERY_KIND = """
@triton.jit
def k(x: tl.const, out, bias, one, wide: tl.int64, flag, big, half: tl.float16, pair, shape, MODE: tl.constexpr, T: tl.constexpr):
    i = tl.arange(0, 512) * one
    value = tl.load(x + i, i < wide) * half + pair[0] + pair[1][0] + tl.load(pair[1][1] + i) + shape.m * shape.n
    if bias is None and MODE == "relu":
        value = tl.maximum(value, big)
    tl.store(out + i, value.to(T), flag)
"""
WITH_THE_JIT = """
import collections, sys, types, triton, triton.language as tl
from triton.backends.compiler import GPUTarget
from triton.runtime.jit import MockTensor
triton.runtime.cache.triton_key = str
triton.runtime.driver.set_active(types.SimpleNamespace(
    get_current_target=lambda: GPUTarget("cuda", 80, 32), get_current_device=int, get_current_stream=int))
from ops import k
x, shape = MockTensor(tl.float32), collections.namedtuple("Shape", "m n")(32, 5)
kernel = k.run(x, x, None, 1, 1, True, 2**40, 0.5, (1, (2.0, x)), shape, "relu", tl.float16, grid=(1,), warmup=True)
sys.stdout.buffer.write(kernel.asm["cubin"])
"""


def test_each_kind_of_argument_gives_the_cubin_of_tritons_own_jit(tmp_path):
    params = {
        **dict.fromkeys(("x", "out", "pair[1][1]"), "*float32:16"),
        "bias": "None",
        "one": "int32:1",
        "wide": "int64:1",
        "flag": "bool",
        "big": "int64:16",
        "half": "float16",
        "pair": "tuple[2]",
        "pair[0]": "int32:1",
        "pair[1]": "tuple[2]",
        "pair[1][0]": "float32",
        "shape": "tuple[m,n]",
        "shape[0]": "int32:16",
        "shape[1]": "int32",
        "MODE": "'relu'",
        "T": "tl.float16",
    }
    result = compiled(EVERY_KIND, params)
    expected = "x out wide flag big half pair[1][0] pair[1][1] shape[0] shape[1]".split()
    assert names(result) == expected + HIDDEN

    (tmp_path / "ops.py").write_text(HEAD.replace("torch, ", "") + EVERY_KIND)
    variables = {**os.environ, "TRITON_DISABLE_LINE_INFO": "1", "TRITON_CACHE_DIR": str(tmp_path)}
    variables["PYTHONPATH"] = os.path.dirname(installed.triton_folder())
    assert result.data == subprocess.check_output([sys.executable, "-c", WITH_THE_JIT], cwd=tmp_path, env=variables)


def test_a_descriptor_is_a_tensor_map_only_where_there_is_tma():
    text = "@triton.jit\ndef k(a, b):\n    b.store([0, 0], a.load([0, 0]))"
    params = dict.fromkeys("ab", "descriptor<float16[16,128]>")
    axes = ["a.shape[0]", "a.shape[1]", "a.strides[0]", "a.strides[1]"]

    plain = compiled(text, params, "sm_80")
    assert names(plain)[:11] == ["a", *axes, "a.pads_with_nan", *axes, "b"]
    assert [field.type.size for field in plain.signatures[0].parameters[:10]] == [8, 8, 8, 8, 8, 1, 4, 4, 8, 8]

    with_tma = compiled(text, params, "sm_90a")
    (signature,) = with_tma.signatures
    assert names(with_tma)[:6] == ["a", *axes, "b"]
    assert (signature.parameters[0].type.size, signature.parameters[0].type.align) == (128, 64)
    assert {"a.swizzle": 128, "a.box[0]": 16, "a.box[1]": 64}.items() <= dict(signature.constants).items()
    assert written(plain) == written(with_tma) == ["b"]


def test_a_descriptor_made_on_the_device_needs_scratch_and_writes_its_array():
    text = """
@triton.jit
def k(x, y, n):
    source = tl.make_tensor_descriptor(x, [n, 64], [64, 1], [16, 64])
    tl.make_tensor_descriptor(y, [n, 64], [64, 1], [16, 64]).store([0, 0], source.load([0, 0]))
"""
    result = compiled(text, {"x": "*float16:16", "y": "*float16:16", "n": "int32"}, "sm_90a")
    assert dict(result.signatures[0].constants)[SCRATCH] == 256
    assert written(result) == ["y", SCRATCH_POINTER]
    chosen = text.replace("tl.make_tensor_descriptor(y,", "tl.make_tensor_descriptor(y if n > 4 else x,")
    result = compiled(chosen, {"x": "*float16:16", "y": "*float16:16", "n": "int32"}, "sm_90a")
    assert written(result) == ["x", "y", SCRATCH_POINTER]


def test_a_wait_for_the_grid_shows_in_the_signature():
    text = "@triton.jit\ndef k(out):\n    tl.extra.cuda.gdc_wait()\n    tl.store(out, 1)"
    assert compiled(text, OUT | {"launch_pdl": "True"}, "sm_90a").signatures[0].may_wait_for_grid


def test_num_ctas_is_the_cluster_and_needs_hopper():
    params = AXPY_PARAMS | {"num_ctas": "2"}
    assert dict(compiled(AXPY, params, "sm_90a").signatures[0].constants)[CLUSTER] == 2
    with pytest.raises(CompileError, match=r"ops.py:4: k: .*num_ctas > 1 requires"):
        compiled(AXPY, params, "sm_80")


def test_shared_memory_differs_by_target():
    results = [compiled(MATMUL, MATMUL_PARAMS | {"B": "64"}, target) for target in ("sm_80", "sm_90a")]
    on_ampere, on_hopper = [dict(result.signatures[0].constants)[SHARED] for result in results]
    assert 0 < on_ampere < on_hopper
    assert list(map(written, results)) == [["c"], ["c"]]


def test_only_the_hint_on_a_matmuls_rows_can_be_dropped():
    hinted = compiled(MATMUL, MATMUL_PARAMS)

    def costs_nothing(name):
        dropped = compiled(MATMUL, MATMUL_PARAMS | {name: "int32"})
        return dropped.layouts == hinted.layouts and dropped.wide_bytes >= hinted.wide_bytes

    assert list(filter(costs_nothing, ("M", "K", "a_rows"))) == ["M"]


def test_target_info_takes_the_targets_branch():
    text = "@triton.jit\ndef k(old, new):\n    tl.store(new if tl.target_info.cuda_capability_geq(9) else old, 1)"
    params = dict.fromkeys(("old", "new"), "*int32")
    assert written(compiled(text, params, "sm_80")) == ["old"]
    assert written(compiled(text, params, "sm_90a")) == ["new"]


def test_the_fake_torch_and_driver_answer_for_each_target():
    questions = """(
        torch.cuda.get_device_capability(), triton.runtime.driver.active.get_current_target().arch,
        triton.runtime.driver.active.utils.get_device_properties(0)["max_shared_mem"] >> 10,
        torch.version.hip, torch.xpu.is_available(), hasattr(torch, "npu"), torch.__version__ >= "2.4", str(torch.half))"""
    assert answer(questions, target="sm_80") == "((8, 0), 80, 99, None, False, False, True, 'torch.float16')"
    assert answer(questions, target="sm_90a").startswith("((9, 0), 90, 227,")


@pytest.mark.parametrize(
    ("statement", "named"),
    [
        ("torch.zeros(3)", "torch.zeros"),
        ("import torch.nn.functional", "torch.nn"),
        ("torch.cuda.get_device_properties(0).multi_processor_count", "multi_processor_count"),
    ],
)
def test_the_rest_of_torch_is_an_error_that_no_except_hides(statement, named):
    with pytest.raises(CompileError, match=rf"^{MAIN}:3: a kernel depends on \S*{named}"):
        compiled(f"try:\n    {statement}\nexcept Exception:\n    pass")


def test_floats_are_fused_unless_the_variant_says_otherwise():
    assert "fma.rn" in ptx(AXPY, AXPY_PARAMS)
    assert "fma.rn" not in ptx(AXPY, AXPY_PARAMS | {"enable_fp_fusion": "False"})
    assert "fma.rn" in ptx("triton.knobs.language.default_fp_fusion = False" + AXPY, AXPY_PARAMS)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"num_wraps": "8"}, "num_wraps is neither a parameter nor an option"),
        ({"BLOCK": "int32"}, "BLOCK must be a constant"),
        ({"n": "open('x')"}, "neither a type nor a constant"),
        ({"n": "tuple[1]"}, r"no value for n\[0\]"),
        ({"x": "*complex64"}, "Triton has no complex64"),
        ({"num_warps": "3"}, "num_warps must be a power of 2"),
    ],
)
def test_a_wrong_param_is_an_error(change, message):
    with pytest.raises(CompileError, match=message):
        compiled(AXPY, AXPY_PARAMS | change)


def test_an_error_is_at_the_innermost_line_of_the_authors():
    helper = HEAD + "\n@triton.jit\ndef total(x):\n    x += 1\n    return tl.sum(x, axis=3)\n"
    text = "from .helper import total\n@triton.jit\ndef k(out):\n    tl.store(out, total(tl.arange(0, 4)))"
    with pytest.raises(CompileError, match="axis") as raised:
        compiled(text, OUT, files={"src/pkg/helper.py": helper})
    assert (raised.value.path, raised.value.line) == ("src/pkg/helper.py", 6)


def test_a_failure_can_be_kept_as_a_result():
    text = "@triton.jit\ndef k(out):\n    tl.static_assert(False, 'too wide')"
    result = compiled(text, OUT, keeps_failure=True)
    assert (result.data, result.signatures, result.failure) == (b"", (), f"{MAIN}:4: k: too wide")


def test_the_assemblers_error_names_no_temporary_file():
    text = "@triton.jit\ndef k(out):\n    tl.store(out, tl.inline_asm_elementwise('oops $0;', '=r', [], tl.int32, True, 1))"
    failure = compiled(text, OUT, keeps_failure=True).failure
    assert failure.startswith(f"{MAIN}:3: k: ") and "oops" in failure and "lux-triton" not in failure


def test_a_file_with_a_bom_crlf_and_form_feeds_gives_the_same_binary():
    saved = "\ufeff" + (HEAD + "\f\n" + AXPY).replace("\n", "\r\n").replace("    ", "\t")
    assert compiled("", AXPY_PARAMS, files={MAIN: saved}).data == compiled(AXPY, AXPY_PARAMS).data


@pytest.mark.parametrize("main", ["kernels/math.py", "triton.py", "kernels/01-add.v2.py"])
def test_a_file_under_no_root_is_a_top_level_module_whatever_its_name(main):
    sibling = main.replace(os.path.basename(main), "sibling.py")
    text = f"{HEAD}import math, sibling\n@triton.jit\ndef k(A: tl.constexpr = math.floor(sibling.A)): pass"
    result = reader.compile(
        Request("triton", Sources(main, ((main, text), (sibling, "A = 2.5"))), "sm_80", is_dry_run=True)
    )
    assert json.loads(result.data)[0]["parameters"][0]["default"] == "2"


def test_nothing_that_a_file_does_outlasts_its_compile():
    assert answer("triton.MARK", "triton.MARK = 1") == "1"
    assert answer("hasattr(triton, 'MARK')") == "False"


def test_a_dry_run_gives_parameters_and_decorators():
    text = """
class Tuner(triton.runtime.Autotuner): pass
def clear(args): pass
configs = [triton.Config({"B": 16, "T": tl.int1}, num_warps=2, pre_hook=clear), triton.Config({"B": 32}, maxnreg=64)]
@triton.heuristics({"E": lambda args: args["n"] % 2 == 0})
@(lambda fn: Tuner(fn, fn.arg_names, configs, ["n"], ["x"], None))
@triton.jit(do_not_specialize=["n"], do_not_specialize_on_alignment=["x"])
def k(x, n, m: tl.int64, B: tl.constexpr, E: tl.constexpr, T: tl.constexpr = (tl.float8e4nv, -float("inf"))): pass
"""
    found = interfaces(text)["k"]
    assert (found.problem, found.targets) == ("", ("sm_80",))
    assert found.parameters[:3] == (
        TritonParameter("x", hints=("1",)),
        TritonParameter("n", hints=()),
        TritonParameter("m", annotation="int64", hints=("16",)),
    )
    assert found.parameters[5] == TritonParameter("T", is_constexpr=True, default="(tl.float8_e4m3fn, -inf)")
    heuristics, tuner = found.decorators
    assert [code.name for code in heuristics.heuristics] == ["E"]
    assert dict(tuner.configs[0]) == {"B": "16", "T": "tl.bool", "num_ctas": "1", "num_stages": "3", "num_warps": "2"}
    assert (dict(tuner.configs[1])["maxnreg"], tuner.hooks) == ("64", ("clear",))


def test_heuristics_and_pruners_run_with_no_triton():
    text = """
import functools, math
from math import gcd
from triton import cdiv
from . import limits
A = 100
SIZES = {"small": (1, math.inf), "large": [tl.constexpr(3)]}
@functools.cache
def steps(n: torch.Tensor) -> tl.tensor:
    return 0 if n < 2 else 1 + steps(n // 2)
def times(factor):
    return lambda args, extra=factor + 1: args["n"] * factor + extra
def prune(configs, named_args, *, most=A, **kwargs):
    return [config for config in configs if config.num_warps <= min(most, limits.WARPS)]
@triton.autotune([triton.Config({}, num_warps=w) for w in (2, 8)], [], prune_configs_by={"early_config_prune": prune})
@triton.heuristics({
    "A": lambda args: triton.cdiv(A, args["n"]), "B": lambda args: triton.next_power_of_2(cdiv(args["n"], 2)),
    "C": lambda args: True, "D": lambda args: isinstance(args["x"], torch.Tensor),
    "E": times(3),
    "F": lambda args: (steps(args["n"]), gcd(args["n"], 4), math.floor(2.5), SIZES),
    "G": functools.partial(lambda key, args: args[key], "n"),
})
@triton.jit
def k(x, n, A, B, C, D, E, F, G): pass
"""
    found = interfaces(text, files={"src/pkg/limits.py": "WARPS = 4"})["k"]
    assert found.problem == ""
    tuner, heuristics = found.decorators
    values = {code.name: value_of(code)({"x": None, "n": 10}) for code in heuristics.heuristics}
    sizes = {"small": (1, math.inf), "large": [3]}
    assert values == {"A": 10, "B": 8, "C": True, "D": False, "E": 34, "F": (3, 2, 2, sizes), "G": 10}
    configs = [SimpleNamespace(num_warps=2), SimpleNamespace(num_warps=8)]
    assert value_of(tuner.prune)(configs, {}) == configs[:1]


@pytest.mark.parametrize(
    ("decorator", "line", "named"),
    [
        ("@triton.heuristics({'A': lambda args: torch.numel(args['x'])})", 2, "torch.numel"),
        ("@triton.heuristics({'A': lambda args: tl.float32})", 2, "tl.float32"),
        ("@triton.autotune([triton.Config({})], [], post_hook=print)", 4, "post_hook print"),
        ("@triton.autotune([triton.Config({'waves': 2})], [])", 4, "waves"),
        ("@__import__('functools').cache", 4, "_lru_cache_wrapper"),
        ("@(lambda kernel: lambda: kernel)", 4, "function"),
    ],
)
def test_what_cannot_be_kept_is_a_problem_of_that_kernel_alone(decorator, line, named):
    text = f"{decorator}\n@triton.jit\ndef k(x, A): pass\n@triton.jit\ndef other(x): pass"
    found = interfaces(text, entry_points=("k", "other"))
    assert found["k"].problem.startswith(f"{MAIN}:{line}: k: ") and named in found["k"].problem
    assert found["other"].problem == ""


def test_a_crash_is_an_error_and_the_next_compile_works():
    with pytest.raises(CompileError, match=f"Triton crashed .* signal {signal.SIGABRT:d}"):
        compiled("import os, resource\nresource.setrlimit(resource.RLIMIT_CORE, (0, 0))\nos.abort()")
    with pytest.raises(CompileError, match=f"Triton crashed .* signal {signal.SIGKILL:d}"):
        compiled("import os\nos.kill(os.getppid(), 9)", keeps_failure=True)
    assert answer("1") == "1"


@pytest.mark.filterwarnings("ignore:.*fork")
def test_threads_and_forks_each_get_their_own_answer():
    with ThreadPoolExecutor(2) as threads:
        assert list(threads.map(answer, "1234")) == list("1234")
    ours = [str(worker.child.process.pid) for worker in pool._workers]
    child = os.fork()
    if not child:
        try:
            os._exit(answer("os.getppid()", "import os") in ours)
        finally:
            os._exit(2)
    assert os.waitpid(child, 0)[1] == 0
    assert answer("os.getppid()", "import os") in ours


def test_only_defines_reach_the_environment_and_tritons_cache_is_private(monkeypatch, tmp_path):
    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path))
    monkeypatch.setenv("TRITON_INTERPRET", "1")
    monkeypatch.setenv("USERS", "1")
    text = "import os\nVALUE = tl.constexpr(7000 + int(os.environ['FAST'] + os.environ.get('USERS', '0')))" + STORE
    assert "7010" in ptx(text, OUT, settings=Settings(defines=(("FAST", True),)))
    assert not list(tmp_path.iterdir())


def test_line_information_comes_only_on_request_and_holds_no_path_of_this_machine():
    text = "@triton.jit\ndef k(out):\n    tl.store(out, tl.sum(tl.load(out + tl.arange(0, 64))))"
    assert ".loc" not in ptx(text, OUT, settings=Settings(options=("-O3", "--use_fast_math")))
    settings = Settings(options=("-lineinfo",))
    with_lines = ptx(text, OUT, settings=settings)
    assert f'"{MAIN}"' in with_lines and '"triton/language/standard.py"' in with_lines
    first = compiled(text, OUT, settings=settings)
    pool.stop_idle_workers()
    assert compiled(text, OUT, settings=settings) == first
    assert b"lux-triton" not in first.data and installed.triton_folder().encode() not in first.data


def test_other_packages_are_checked_by_version_and_never_hide_a_source(monkeypatch, tmp_path):
    metadata = tmp_path / "sizes-1.0.dist-info" / "METADATA"
    metadata.parent.mkdir()
    metadata.write_text("Name: sizes\nVersion: 1.0\n")
    (tmp_path / "sizes.py").write_text("try:\n    import extras\nexcept ImportError:\n    pass")
    (tmp_path / "pkg.py").write_text("raise SystemExit")
    monkeypatch.syspath_prepend(tmp_path)
    asked = request("import sizes")
    result = reader.compile(asked)
    assert result.system_headers == (("extras", ""), ("sizes", "1.0")) and reader.is_current(asked, result)
    metadata.write_text("Name: sizes\nVersion: 2.0\n")
    assert not reader.is_current(asked, result)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("import extras", "extras to build-system.requires"),
        ("try: import extras\nexcept Exception: pass", "list it in absent-modules"),
        ("import importlib.util; importlib.util.find_spec('extras')", "list it in absent-modules"),
        ("import importlib.util; importlib.util.find_spec('pkg.other')", "pkg.other by its name"),
        ("X = __file__", "depends on __file__"),
    ],
)
def test_what_a_build_may_lack_and_a_user_may_have_is_an_error(text, message):
    with pytest.raises(CompileError, match=rf"{MAIN}:2: .*{message}"):
        compiled(text)


def test_with_no_triton_the_error_says_what_to_install(monkeypatch):
    monkeypatch.setitem(sys.modules, "triton", None)
    with pytest.raises(BackendUnavailable, match="pip install triton"):
        reader.compiler(request(AXPY))


FROM_A_BUNDLE = """
import sys
sys.path[:0] = sys.argv[1:]
from made.lux.compiler import readers
from made.lux.model.compilation import Request, Sources
sources = Sources("k.py", (("k.py", "import triton\\n@triton.jit\\ndef k(x): pass"),))
print(readers.get("triton").compile(Request("triton", sources, "sm_80", is_dry_run=True)).data.decode())
assert "triton" not in sys.modules
"""


def test_the_worker_starts_from_a_zipped_bundle_and_leaves_nothing_behind(tmp_path):
    archive, scratch = tmp_path / "made.zip", tmp_path / "scratch"
    scratch.mkdir()
    with zipfile.ZipFile(archive, "w") as zipped:
        for path, text in {"__init__.py": "", **bundle.full()}.items():
            zipped.writestr(f"made/{path}", text)
    command = [sys.executable, "-IS", "-c", FROM_A_BUNDLE, archive, os.path.dirname(installed.triton_folder())]
    output = subprocess.check_output(command, env={**os.environ, "TMPDIR": str(scratch)})
    assert json.loads(output)[0]["name"] == "k"
    assert not list(scratch.iterdir())
