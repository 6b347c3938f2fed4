"""What the shims promise, with no nvcc to compare them with."""

import re
import shutil

import pytest

from lux_compiler.cuda import advice
from lux_compiler.cuda.include import host_headers, missing_macros, shims
from lux_compiler.cuda.include.needs import Usage
from lux_compiler.cuda.toolchain import compilers, toolkit
from support import ROOT, needs_nvrtc, python


def compile(source, options=(), own_types=()):
    usage = Usage(
        names=frozenset(re.findall(r"std::\w+|\w+", source)),
        headers=frozenset(re.findall(r"#include <(.*)>", source)),
        own_types=frozenset(own_types),
    )
    main = shims.prelude(usage) + source
    return compilers.nvrtc_pass({**shims.headers(usage), compilers.MAIN: main}, "compute_80", options)


def assert_compiles(source, **how):
    output = compile(source, **how)
    assert output.ptx, output.log


ACCEPTED_BY_NVCC = {
    "nvccs-branch": """
        #if !(__NVCC__ && __GNUC__ && __x86_64__ && __CUDACC_RELAXED_CONSTEXPR__) || BYTE_ORDER == BIG_ENDIAN
        #error
        #endif""",
    "complex-in-a-struct": """
        #include <complex>
        struct S { float w; std::complex<float> z; };
        static_assert(sizeof(S) == 12);""",
    "pow": "static_assert(sizeof(pow(1.f, 2)) == 8 && sizeof(std::pow(1.f, 2)) == 8 && sizeof(pow(1.f, 2.f)) == 4);",
    "size_t-as-uint64_t": "__device__ void f(uint64_t&); __device__ void g(size_t n, off_t) { f(n); }",
    "own-math-functions": """
        __global__ void exp(float* x) { *x = exp(*x); }
        __global__ void pow(float* x, int n) { *x = pow(*x, n); }
        __global__ void min(int* x) { *x = min(*x, 1); }
        __device__ float2 pow(float2 v, float n) { return {pow(v.x, n), std::pow(v.y, n)}; }""",
    "gnu": """
        __global__ void k(int* x) {
            if (__builtin_expect(*x < 0, 0)) __builtin_unreachable();
            __typeof__(*x) ones = __builtin_popcount(*x);
            __asm__ __volatile__("" ::: "memory");
            *x = ones + __builtin_clz(*x) + __builtin_sqrtf(*x) + __PRETTY_FUNCTION__[0];
        }""",
    "nvidias-libraries": """
        #include <cooperative_groups.h>
        #include <cuda_awbarrier.h>
        #include <cuda/barrier>
        #include <cuda/std/complex>
        #include <thrust/iterator/counting_iterator.h>
        static_assert(cuda::std::is_same<cuda::std::uint64_t, size_t>::value && alignof(cuda::std::complex<float>) == 8);
        __global__ void k(int* x) { *x = thrust::counting_iterator<int>(1)[2]; }""",
}


@needs_nvrtc
@pytest.mark.parametrize("source", ACCEPTED_BY_NVCC.values(), ids=ACCEPTED_BY_NVCC)
def test_what_nvcc_accepts_compiles(source):
    assert_compiles(source)


@needs_nvrtc
def test_a_users_macro_wins_with_no_warning():
    output = compile("static_assert(__NVCC__ == 9 && BYTE_ORDER == 7);", options=["-D__NVCC__=9", "-DBYTE_ORDER=7"])
    assert (bool(output.ptx), output.log) == (True, "")


@needs_nvrtc
def test_a_users_own_integer_type_does_not_clash_where_stdint_is_implied():
    source = "typedef unsigned long long uint64_t; static_assert(INT32_MAX > sizeof(std::uint64_t));"
    assert_compiles(source, own_types=["uint64_t"])


@needs_nvrtc
@pytest.mark.parametrize("options", [[], ["-DNDEBUG"]])
def test_ndebug_as_an_option_needs_no_include(options):
    ptx = compile("__global__ void k(int x) { assert(x); }", options).ptx
    assert ("__assertfail" in ptx) == (not options)


@needs_nvrtc
def test_an_attribute_that_nvrtc_would_ignore_is_an_error():
    assert not compile("struct P { char a; int b; } __attribute__((packed));").ptx


@needs_nvrtc
def test_complex_numbers_have_their_arithmetic_and_functions():
    functions = "sqrt exp log log10 sin cos tan sinh cosh tanh asin acos atan asinh acosh atanh conj proj".split()
    calls = " + ".join(f"std::{name}(*z)" for name in functions)
    assert_compiles(f"""
        #include <complex>
        using Z = std::complex<float>;
        static_assert(Z(1, 2) * Z(3, 4) == Z(-5, 10) && Z(-4, 8) / Z(2, 4) == Z(1.2f, 1.6f) && 1.f - Z(1, 2) == Z(0, -2));
        static_assert(sizeof(std::pow(Z(), 2.0)) == 16 && sizeof(std::pow(Z(), 2.f)) == 8);
        __global__ void k(Z* z) {{ *z = {calls} + pow(*z, *z) + pow(*z, 2) + std::polar(abs(*z), arg(*z)); }}""")


def test_a_toolkit_header_that_cannot_be_amended_becomes_an_error(monkeypatch, tmp_path):
    (tmp_path / "cuda_pipeline_helpers.h").write_text("typedef unsigned long long uint64_t;")
    monkeypatch.setattr(toolkit, "include_dirs", lambda: (str(tmp_path),))
    assert shims.headers(Usage())["cuda_pipeline_helpers.h"].startswith("#error")


def test_only_real_host_headers_get_a_shim():
    host = "iostream sys/time.h omp.h GL/glew.h vulkan/vulkan.h immintrin.h cublas_v2.h npp.h torch/extension.h".split()
    others = "iostraem sys/mine.h cublas_mine.h cmath curand_kernel.h thrust/tuple.h cub/block/block_scan.cuh".split()
    assert set(host_headers.shims_for(host + others)) == set(host)


def test_assert_is_not_among_the_guarded_headers():
    assert list(map(shims.is_standard, ["cassert", "assert.h", "cmath"])) == [False, False, True]


@pytest.mark.parametrize(
    ("macro", "origin"),
    [
        ("TORCH_VERSION_MAJOR", "torch/extension.h"),
        ("PY_VERSION_HEX", "torch/extension.h"),
        ("CUBLAS_VERSION", "cublas_v2.h"),
        ("__GLIBCXX__", "nvcc"),
        ("_POSIX_C_SOURCE", "nvcc"),
        ("__SSE2__", "nvcc"),
        ("__OPTIMIZE__", "nvcc"),
        *((macro, None) for macro in "__USE_FAST_MATH__ __cpp_lib_bit_cast TORCH_HIP_VERSION C10_MOBILE".split()),
        *((macro, None) for macro in "NCCL_MAJOR DEBUG USE_FOO CUBLAS_CHECK TORCH_UTILS_H _WIN32 __HIPCC__".split()),
        *((macro, None) for macro in "__APPLE__ __clang__ __AVX2__ _OPENMP NDEBUG __CUDA_ARCH__".split()),
    ],
)
def test_a_macro_that_a_real_header_may_define_is_traced_to_it(macro, origin):
    assert missing_macros.may_lack(macro, ["iostream", "torch/extension.h", "cublas_v2.h"], ["-O3"]) == origin


def test_the_functions_that_the_prelude_renames_can_be_spelled_as_written():
    assert shims.as_written("ops::lux_pow(lux_power)") == "ops::pow(lux_power)"


@needs_nvrtc
def test_a_compiler_in_a_zip_file_reads_its_headers_but_not_for_a_cache_hit(tmp_path):
    archive = shutil.make_archive(tmp_path / "compiler", "zip", ROOT / "compiler")
    program = """
        import sys
        from lux_compiler import cached
        from lux_runtime.model.compilation import Request, Sources
        request = Request("cuda", Sources("k.cu", (("k.cu", "__global__ void k(int64_t* x) {}"),)), "compute_75")
        cached.look_up(request) or cached.compile(request)
        print(".zip" in cached.__file__, "lux_compiler.header_files" in sys.modules)"""
    environment = {"PYTHONPATH": archive, "LUX_CACHE_DIR": tmp_path / "cache"}
    assert [python(program, **environment).split() for _ in range(2)] == [["True", "True"], ["True", "False"]]


def test_a_missing_nvfunctional_is_not_taken_for_the_users_header():
    assert "remove the include" in advice._for_missing_header("nvfunctional")
