"""Variants of a template that share one run of NVRTC. Each must get what it gets when it is compiled alone."""

import subprocess
import sys
import textwrap

import numpy as np
import pytest

import lux_runtime as lux
from hatch_lux.compile.dispatch import split_into_batches
from lux_compiler import cuda
from lux_compiler.build_time import cuda_batches, joint_runs
from lux_compiler.cuda.toolchain import compilers
from lux_runtime.model.compilation import Request, Settings
from lux_runtime.model.errors import CompileError
from lux_runtime.model.variants import Specialization
from support import ONE_TARGET, arrays, assert_close, needs_nvrtc, on_cuda_and_cpu

pytestmark = needs_nvrtc
# A header that counts as heavy, and is quick to read. It does not come first, so nothing is precompiled.
HEAD = "#define FIRST\n#include <cuda/std/version>\ntemplate <int W> struct Tile { static constexpr int width = W; };\n"
SUM = "float sum = 0; for (int i = 0; i < T::width * n; i++) sum += x[i]; *out = sum;"


def variants(body=SUM, before="", after="", target="compute_80", widths=(1, 2, 3, 4), options=()):
    kernel = f"template <class T> __global__ void k(const float* x, float* out, int n) {{ {body} }}\n"
    sources = lux.KernelSource.from_string(f"{HEAD}{before}\n{kernel}{after}", "cuda").sources
    request = Request("cuda", sources, target, ("k",), settings=Settings(options), constants=(("w", "T::width"),))
    params = [(("T", "Tile<LANES>"), ("LANES", width)) for width in widths]
    return [request.replace(specialization=Specialization(params=values, operands=("LANES",))) for values in params]


def result_of(compiler, request):
    try:
        return compiler(request)
    except CompileError as error:
        return str(error)


@pytest.fixture
def lone_runs(monkeypatch):
    """Give a function that checks a batch against its compiles alone, and counts the runs that had one variant."""

    def count(requests):
        expected = [result_of(cuda.compile, request) for request in requests]
        mains, run = [], compilers.nvrtc_pass
        monkeypatch.setattr(compilers, "nvrtc_pass", lambda *args: mains.append(args[0][compilers.MAIN]) or run(*args))
        (batch,) = split_into_batches(requests, worker_count=1)
        with cuda_batches.compiler_for(batch) as compiler:
            assert [result_of(compiler, request) for request in batch] == expected
        return sum("void lux_probe_0()" in main for main in mains)

    return count


@pytest.mark.parametrize(
    "case",
    [
        {},
        {"target": "sm_80"},
        {"body": "float own[64]; for (int i = 0; i < 64; i++) own[i] = x[i]; *out = own[n * T::width];"},
        {"body": "__shared__ float s[T::width + 1]; s[n] = *x; __syncthreads(); *out = s[0];"},
        {"body": "extern __shared__ float s[]; *out = s[T::width] * table[n];", "before": "__constant__ int table[4];"},
        {"target": "compute_100"},
        {"before": "int sign(unsigned n) { return n < 0; }"},
    ],
    ids=["PTX", "cubin", "local memory", "shared memory", "variables", "the newer optimizer", "a warning"],
)
def test_only_the_first_variant_runs_alone(lone_runs, case):
    assert lone_runs(variants(**case)) == 1


def test_variants_beside_an_explicit_instance_get_it_too(lone_runs):
    instance = "template __global__ void k<Tile<3>>(const float*, float*, int);"
    assert lone_runs(variants(after=instance)) < 8  # Alone, each has a second run for the instance's constants.


def test_variants_share_the_run_that_finds_host_code(lone_runs):
    assert lone_runs(variants(before="void log() { std::cout << 1; }")) == 2


def test_a_joint_run_has_a_limit(lone_runs, monkeypatch):
    monkeypatch.setattr(joint_runs, "_MAX_PTX_BYTES", 2500)
    joined, join = [], joint_runs._joined
    monkeypatch.setattr(joint_runs, "_joined", lambda *args: joined.append(args) or join(*args))
    assert lone_runs(variants(widths=range(1, 8))) < 3
    assert len(joined) > 1


NOT_INLINED = "__device__ __noinline__ float scaled(float x, int by) { return x * by; }"
WITH_MEMORY = "template <bool> __device__ float put(int n) { __shared__ float s[8]; s[n] = n; return s[0]; }"
PASTING = "#define PASTE(a, b) a##b\n#if PASTE(LA, NES) > 2\n#define SCALE 2\n#else\n#define SCALE 1\n#endif"


@pytest.mark.parametrize(
    ("body", "before", "count"),
    [
        ("*out = scaled(*x, T::width);", NOT_INLINED, 4),
        ("*out = T::width == 3 ? scaled(*x, 3) : T::width == 4 ? scaled(*x, 4) : 0;", NOT_INLINED, 3),
        ('if (T::width == 2) printf("two"); if (T::width == 3) printf("three");', "", 3),
        ("*out = put<true>(n);", WITH_MEMORY, 4),
        ("*out = T::width > 2 ? put<true>(n) : 0;", WITH_MEMORY, 3),
        ("*out = SCALE;", PASTING, 4),
        ("char small = T::width * 100; *out = small;", "", 4),
    ],
    ids=["calls", "calls in some", "strings", "a helper's memory", "that in some", "a pasted macro", "a warning"],
)
def test_a_variant_that_others_could_change_runs_alone(lone_runs, body, before, count):
    assert lone_runs(variants(body, before)) == count


def test_variants_with_line_information_run_alone(lone_runs):
    assert lone_runs(variants(options=("-lineinfo",))) == 4


def test_a_macro_that_only_a_library_tests_keeps_its_effect(sample, monkeypatch, cold_cache, tmp_path):
    (tmp_path / "library").mkdir()
    (tmp_path / "library/scale.h").write_text("#if LUX_SIZE > 2\n#define SCALE 7\n#else\n#define SCALE 5\n#endif\n")
    source = "#include <scale.h>\ntemplate <int N> __global__ void k(int* out) { *out = SCALE; }"
    config = f'[tool.lux]\nsystem-include-dirs = ["{(tmp_path / "library").as_posix()}"]\n'
    config += '[tool.lux.cuda]\ntargets = ["compute_80"]\n[tool.lux.kernels.k]\nsizes = [1, 2, 3]'
    monkeypatch.setenv("LUX_JOBS", "1")
    project = sample({"kernels/k.cu": source}, config)
    project.build()
    assert sorted(b", 7;" in binary.data for binary in project.find("cuda", "k").binaries) == [False, False, True]


def test_an_error_names_its_own_variant():
    batch = variants('static_assert(T::width != 3, "not three");')
    with cuda_batches.compiler_for(batch) as compiler:
        results = [result_of(compiler, request) for request in batch]
    assert [isinstance(result, str) for result in results] == [False, False, True, False]
    assert "not three" in results[2]
    assert "LANES=3" in results[2]


@on_cuda_and_cpu
def test_variants_from_one_run_match_numpy(sample, monkeypatch, cold_cache, backend):
    source = HEAD + "template <int N> __global__ void k(const float* x, float* out) { out[threadIdx.x] = x[N]; }"
    monkeypatch.setenv("LUX_JOBS", "1")
    project = sample({"kernels/k.cu": source}, f"{ONE_TARGET}[tool.lux.kernels.k]\nsizes = [1, 2, 3]")
    for size in (1, 2, 3):
        x, _, out = arrays(32)
        with project.lux.options(jit=False):
            project.entry("k").variant(size=size)(x, out, grid=1, block=32, backend=backend)
        assert_close(out, np.full(32, x[size]), 1e-6)


def test_reading_a_struct_does_not_change_later_compiles():
    """NVRTC keeps settings from a run with -G. After one, it copies a struct parameter in another way."""
    text = """
        struct P { int n, at, on, by; float *a, *b, *c; long steps[20]; };
        __global__ void k(P p) {
          for (int i = 0; i < p.n; i++) {
            p.a[i * p.steps[3]] = p.b[i + p.at];
            __syncthreads();
            if (p.on) p.c[i] = p.by * p.steps[7];
          }
        }
    """
    program = f"""
        import lux_runtime as lux
        from lux_compiler import cuda
        from lux_runtime.model.compilation import Request
        request = Request("cuda", lux.KernelSource.from_string({text!r}, "cuda").sources, "compute_90")
        first = cuda.compile(request)
        assert first.signatures[0].parameters[0].type.fields
        assert cuda.compile(request) == first
    """
    subprocess.run([sys.executable, "-c", textwrap.dedent(program)], check=True)
