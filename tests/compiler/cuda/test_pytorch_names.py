"""PyTorch's and CuPy's device-side names, with neither installed, and the types that dtype variants get."""

import re
import zipfile
from pathlib import Path

import pytest

from lux_compiler import readers, version
from lux_compiler.text import folders
from lux_runtime import CompileError
from lux_runtime.model.compilation import Library, Request, Settings, Sources
from lux_runtime.model.variants import Specialization
from support import ROOT, compiled, needs_nvrtc, python, stored_numbers, write

pytestmark = needs_nvrtc

MANUAL = (ROOT / "docs/reference/pytorch-names.md").read_text("utf-8")
TORCH = "#include <torch/extension.h>\n"
COPY = "template <class T> __global__ void k(const T* x, T* out) { *out = *x; }\n"
LAUNCHER = """
void launch(torch::Tensor x) {
  TORCH_CHECK(x.is_cuda(), "x must be on a GPU");
  AT_DISPATCH_FLOATING_TYPES_AND_HALF(x.scalar_type(), "k", [&] { k<<<1, 1>>>(x.data_ptr<scalar_t>(), x.data_ptr<scalar_t>()); });
}
"""


def variant(source, dtype, **request):
    return compiled(source, specialization=Specialization(dtype=dtype), **request)


def symbol_of(result):
    return result.signatures[-1].symbol


def listed_names():
    """(header, names) for each table's row that has a header, and once for all of the other table."""
    everywhere, _, rest = MANUAL.partition("## In every header")[2].partition("## In some headers")
    cells = re.findall(r"^\| [^|]+ \|(.+)\|$", everywhere, re.MULTILINE)
    yield "torch/extension.h", re.findall(r"`([\w:]+)`", " ".join(cells))
    for header, cell in re.findall(r"^\| `(\S+)` \|(.+)\|$", rest.partition("\n## ")[0], re.MULTILINE):
        yield header, re.findall(r"`([\w:]+)`", cell)


@pytest.mark.parametrize(("header", "names"), [pytest.param(*row, id=row[0]) for row in listed_names()])
def test_each_name_that_the_manual_lists_is_there(header, names):
    uses = [f"#ifndef {name.split('::')[0]}\n  {{ using ::{name}; }}\n#endif\n" for name in names]
    assert uses
    assert compiled(f"#include <{header}>\n__global__ void k() {{\n{''.join(uses)}}}").notes == ()


@pytest.mark.parametrize(
    ("dtype", "target", "instruction"),
    [
        ("float16", "compute_120", b"atom.add.noftz.f16"),
        ("bfloat16", "compute_75", b"cas.b32"),
        ("int64", "compute_75", b"add.u64"),
    ],
)
def test_the_manuals_example_compiles(dtype, target, instruction):
    example = re.search(r"```cpp\n(.*?)```", MANUAL, re.DOTALL)[1]
    result = variant(example, dtype, target=target)
    assert result.notes == ()
    assert instruction in result.data


def test_operators_have_pytorchs_result_types_and_limits():
    source = """
        #include <ATen/ATen.h>
        template <class A, class B> constexpr bool same = false;
        template <class A> constexpr bool same<A, A> = true;
        __global__ void k(at::Half h, torch::BFloat16 b, c10::complex<float> z, int* out) {
          static_assert(same<decltype(h + 1.f), float> && same<decltype(2. * b), double>);
          static_assert(same<decltype(h * 2), at::Half> && same<decltype(z / 2), c10::complex<float>>);
          static_assert(same<decltype(h < h), bool> && same<decltype(0 == h), bool> && same<decltype(exp(h)), float>);
          static_assert(same<at::acc_type<int, true>, int64_t> && same<at::opmath_type<at::Half>, float>);
          out[0] = std::numeric_limits<at::Half>::lowest().x;
          out[1] = at::Float8_e4m3fn(1000.f).x;
          out[2] = at::Float8_e5m2(-1.125f).x;
          out[3] = at::Float8_e4m3fnuz(1000.f).x;
          out[4] = sizeof(at::PackedTensorAccessor32<float, 3>);
        }"""
    assert sorted(stored_numbers(compiled(source).data)) == sorted([0xFBFF, 0x7E, 0xBC, 0x80, 32])


@pytest.mark.parametrize(
    ("source", "spelled"),
    [
        pytest.param(COPY, "6__half", id="no header"),
        pytest.param(TORCH + COPY, "6__half", id="no sign of either"),
        pytest.param(TORCH + COPY + LAUNCHER, "3c104Half", id="dispatch"),
        pytest.param("#include <c10/util/Half.h>\n" + COPY, "3c104Half", id="the type's header"),
        pytest.param(TORCH + COPY.replace("*out =", "int half = 0; out[half] =") + LAUNCHER, "3c104Half", id="a count"),
        pytest.param(TORCH + COPY.replace("= *x", "= __hadd(*x, *x)") + LAUNCHER, "6__half", id="an intrinsic"),
        pytest.param(
            TORCH + COPY + "void run(at::Tensor x) { k<<<1, 1>>>((half*)x.data_ptr<at::Half>(), (half*)0); }",
            "6__half",
            id="the host casts",
        ),
        pytest.param(
            TORCH + "__global__ void pairs(__half2*) {}\n" + COPY.replace("= *x", "= at::opmath_type<T>(*x)"),
            "3c104Half",
            id="a wider type beside CUDA's",
        ),
        pytest.param(
            TORCH + "__device__ __half raw(at::Half x) { return x; }\n" + COPY, "3c104Half", id="device code names both"
        ),
        pytest.param(
            TORCH + "#ifdef LUX_DEVICE_ONLY\nnamespace at { using Half = __half; }\n#endif\n" + COPY + LAUNCHER,
            "6__half",
            id="its own at::Half",
        ),
    ],
)
def test_a_file_that_uses_pytorchs_types_gets_them(source, spelled):
    result = variant(source, "float16")
    assert spelled in symbol_of(result)
    assert result.notes == ()


@pytest.mark.parametrize(("flags", "expected"), [((), 1), (("WRAPPED",), 2)])
def test_each_branch_gets_the_types_that_it_is_written_for(flags, expected):
    source = """
        #include <torch/extension.h>
        template <class T> __device__ int kind(T*) { return 0; }
        #if WRAPPED
        __device__ int kind(at::Half*) { return 2; }
        #else
        __device__ int kind(__half*) { return 1; }
        #endif
        template <class T> __global__ void k(T* x, int* out) { *out = kind(x); }"""
    result = compiled(source, specialization=Specialization(dtype="float16", flags=flags))
    assert stored_numbers(result.data) == [expected]


@pytest.mark.parametrize(
    ("special", "message"),
    [
        ("template <> struct Lanes<__half> {};\n__device__ at::Half one;", "would be Half here"),
        ("using namespace at;\ntemplate <> struct Lanes<Half> {};\n__device__ __half2 two;", "would be __half here"),
    ],
)
def test_a_specialization_for_the_other_type_alone_needs_a_choice(special, message):
    source = f"{TORCH}template <class T> struct Lanes {{}};\n{special}\n{COPY}"
    assert variant(source, "float16").signatures  # Device code does not use it.
    source = source.replace("*out = *x", "out[sizeof(Lanes<T>)] = *x")
    with pytest.raises(CompileError, match=f"float16 {message}.*Choose: cuda.defines.LUX_PYTORCH_TYPES = 1"):
        variant(source, "float16")


@pytest.mark.parametrize(
    ("value", "source", "spelled"), [(1, COPY, "3c104Half"), (0, TORCH + COPY + LAUNCHER, "6__half")]
)
def test_a_define_chooses_the_types(value, source, spelled):
    settings = Settings(defines=(("LUX_PYTORCH_TYPES", value),))
    assert spelled in symbol_of(variant(source, "float16", settings=settings))


@pytest.mark.parametrize(
    ("source", "spelled", "note"),
    [
        (TORCH + COPY.replace("*out = *x", "++*out") + LAUNCHER, "6__half", "with CUDA's types"),
        (TORCH + COPY.replace("= *x", "= *x * 0.5"), "3c104Half", "with PyTorch's types"),
        (
            "#include <ATen/cuda/Atomic.cuh>\n__device__ float gpuAtomicAdd(float*, float) { return __hisnan(half()); }\n"
            + COPY,
            "6__half",
            "without PyTorch's device-side names",
        ),
    ],
)
def test_a_file_that_compiles_only_another_way_gets_a_note(source, spelled, note):
    result = variant(source, "float16")
    assert spelled in symbol_of(result)
    assert f"k.cu: compiled {note}" in result.notes[0]


@pytest.mark.parametrize(
    "statement",
    ["*raw = *raw * *raw + __half(1.f); *own = *own < 1 ? *own : -*own", "*own = *own + *raw; *raw = (__half)*own"],
    ids=["undefined", "defined"],
)
def test_code_for_either_state_of_pytorchs_build_macros_compiles(statement):
    assert compiled(f"{TORCH}__global__ void k(__half* raw, at::Half* own) {{ {statement}; }}").notes == ()


@pytest.mark.parametrize(
    ("header", "dtype", "spelled"),
    [
        ("cstdint", "complex64", "4cuda3std"),
        ("cstdint", "float8_e5m2", "__nv_fp8_e5m2"),
        ("c10/util/complex.h", "complex128", "3c107complexId"),
        ("c10/util/Float8_e4m3fnuz.h", "float8_e4m3fnuz", "Float8_e4m3fnuz"),
    ],
)
def test_complex_and_float8_dtypes_have_types(header, dtype, spelled):
    assert spelled in symbol_of(variant(f"#include <{header}>\n{COPY}", dtype))


def test_a_dtype_that_only_pytorch_has_says_so():
    with pytest.raises(CompileError, match=r"CUDA has no type for the dtype float8_e5m2fnuz.*Float8_e5m2fnuz\.h"):
        variant(COPY, "float8_e5m2fnuz")


def test_cupys_complex_is_the_type_of_complex_variants():
    source = """
        #include <cupy/complex.cuh>
        template <class T> __global__ void k(T* z, complex<float>* same) {
          z = same;
          z[0] = z[0] < z[1] || isnan(z[2]) ? max(conj(z[0]), exp(z[1])) : real(z[0]) * abs(z[1]) + rint(z[2]);
        }"""
    result = variant(source, "complex64")
    assert "thrust" in symbol_of(result)
    assert result.notes == ()


def test_only_a_call_of_a_complex_function_reads_thrust():
    source = f"{TORCH}__global__ void k(c10::complex<float>* z) {{ *z = FUNCTION(*z); }}\n"
    unread = "#ifdef THRUST_VERSION\n#error read\n#endif\n"
    assert b"neg.f32" in compiled(source.replace("FUNCTION", "std::conj") + unread).data
    assert b"ex2" in compiled(source.replace("FUNCTION", "std::exp")).data


def test_standard_headers_come_for_device_code_alone():
    host = "std::tuple<at::Tensor, at::Tensor> run(at::Tensor x) { return std::make_tuple(x, x); }\n"
    unread = "#ifdef _LIBCUDACXX_CUDA_API_VERSION\n#error read\n#endif\n"
    result = compiled(f"{TORCH}{host}{unread}__global__ void k(int* out) {{ *out = std::clamp(9, 0, 5); }}")
    assert (stored_numbers(result.data), [each.name for each in result.left_out]) == ([5], ["run"])
    device = "__global__ void k(int* out) { *out = std::get<1>(std::make_tuple(3, 4)); }"
    assert stored_numbers(compiled(TORCH + device).data) == [4]


def test_macros_work_in_heads_and_conditions():
    source = """
        #include <c10/macros/Macros.h>
        #if C10_WARP_SIZE == 32
        C10_HOST_DEVICE C10_ALWAYS_INLINE int twice(int n) { return 2 * n; }
        C10_HOST int only_there() { return fgetc(stdin); }
        C10_LAUNCH_BOUNDS_2(512, 8) __global__ void k(int* C10_RESTRICT out) { CUDA_KERNEL_ASSERT(*out); *out = twice(4); }
        #endif"""
    result = compiled(source, settings=Settings(options=("-DNDEBUG", "-DN=2")))
    assert (result.signatures[0].name, result.notes) == ("k", ())
    assert re.search(rb"\.maxntid 512.*\.minnctapersm 2.*__assertfail", result.data, re.DOTALL)


@pytest.mark.parametrize(
    ("statement", "advice"),
    [
        ("at::Philox4_32 engine", r"does not supply at::Philox4_32\..*pytorch-names\.md.*system-include-dirs"),
        ("at::PhiloxCudaState state", r"at::PhiloxCudaState comes with #include <ATen/cuda/PhiloxCudaState\.h>"),
        ("at::cuda::philox::unpack(0)", r"at::cuda::philox::unpack comes with #include <ATen/cuda/PhiloxUtils\.cuh>"),
        ('TORCH_CHECK(true, "")', "does not supply TORCH_CHECK"),
        ("gpuAtomicAdd(out, 1)", r"gpuAtomicAdd comes with #include <ATen/cuda/Atomic\.cuh>"),
        ("at::ceil_div(1, 2)", r"at::ceil_div comes with #include <ATen/ceil_div\.h>"),
    ],
)
def test_a_name_beyond_the_list_gets_an_error_that_says_so(statement, advice):
    with pytest.raises(CompileError, match=advice) as caught:
        compiled(f"{TORCH}__global__ void k(int* out) {{ {statement}; }}")
    assert caught.value.line == 2


def test_another_mistake_is_not_blamed_on_the_list():
    with pytest.raises(CompileError, match='"mispelt" is undefined') as caught:
        compiled(f"{TORCH}__global__ void k(float* out) {{ *out = at::Half(mispelt); }}")
    assert "does not supply" not in str(caught.value)


def test_an_error_does_not_list_each_of_our_operators():
    with pytest.raises(CompileError, match="no operator") as caught:
        compiled(f"{TORCH}__global__ void k(at::Half* out, int2 pair) {{ *out = *out + pair; }}")
    assert "lux_pytorch" not in str(caught.value)


def test_nvcc_gets_our_headers_unless_a_library_has_the_real_ones(nvcc, tmp_path):
    source = "#include <c10/macros/Macros.h>\n__global__ void k(int* out) { *out = C10_WARP_SIZE; CUDA_KERNEL_ASSERT(out[1]) }"
    settings = Settings(compiler="nvcc")
    assert 32 in stored_numbers(compiled(source, settings=settings).data)

    write(tmp_path, {"c10/macros/Macros.h": "#define C10_WARP_SIZE 64\n#define CUDA_KERNEL_ASSERT(condition)\n"})
    library = Library(path="torch", folder=str(tmp_path), digest=folders.contents(str(tmp_path)).digest)
    sources = Sources("k.cu", (("k.cu", source),), libraries=(library,))
    for compiler in ("nvcc", "nvrtc"):
        request = Request("cuda", sources, "compute_75", settings=Settings(compiler=compiler))
        assert stored_numbers(readers.get("cuda").compile(request).data) == [64]


def test_the_headers_count_in_the_cache_key():
    _, paths = version._code()
    headers = {path for path in (ROOT / "compiler/lux_compiler/cuda/include/headers").rglob("*") if path.is_file()}
    assert set(map(Path, paths)) >= headers != set()


def test_a_bundled_runtime_in_a_zip_file_has_the_headers(sample, tmp_path):
    project = sample({"kernels/k.cu": "__global__ void k() {}"}, "[tool.lux.cuda]\ntargets = []")
    project.build()
    with zipfile.ZipFile(tmp_path / "package.zip", "w") as archive:
        for name, data in project.generated().items():
            archive.writestr(f"zipped/{name}", data)
    program = f"""
        from zipped.lux.compiler import cuda
        from zipped.lux.model.compilation import Request, Sources
        text = {TORCH + "__global__ void k(at::Half* x) { *x += 1; }"!r}
        print(cuda.compile(Request("cuda", Sources("k.cu", (("k.cu", text),)), "sm_75")).signatures[0].symbol)"""
    assert "3c104Half" in python(program, PYTHONPATH=tmp_path / "package.zip")
