"""What a name means in a macro, a template argument and a constant."""

import pytest

from lux_runtime.model.errors import CompileError
from lux_runtime.model.variants import Specialization
from support import EXTERNAL, compiled, needs_nvrtc, stored_numbers

pytestmark = needs_nvrtc


def compiled_with(source, params, constants=None, **axes):
    specialization = Specialization(params=tuple(params.items()), **axes)
    constants = tuple((constants or {}).items())
    return compiled(source, specialization=specialization, constants=constants, entry_points=("k",))


def test_a_macros_body_stays_as_it_is_written():
    source = """
        typedef int int8;
        constexpr int PING = 1, PONG = 2;
        template <int N> __device__ constexpr int half_of() { return HALF; }
        template <long long N, unsigned U, class T> __global__ void k(int* out) {
          static_assert(WIDE == 1ll << 32 && WRAPPED == 0x7fffffff && half_of<8>() == 4 && PING == 1);
          static_assert(sizeof(ALIAS) == 4 && sizeof(T) == 4);
          *out = 10;
        }
    """
    params = {"N": 65536, "U": 1, "WIDE": "(N << 16)", "WRAPPED": "((U - 2) / 2)", "HALF": "(N / 2)"}
    params |= {"WORD": "int8", "ALIAS": "WORD", "T": "WORD", "PING": "PONG", "PONG": "PING"}
    assert stored_numbers(compiled_with(source, params).data) == [10]


def test_a_template_parameter_has_its_type_in_params_and_constants_alike():
    source = """
        template <class In, int N, unsigned A, long long B, class Out, int M, int D = N + 1, int E = 0, class... Rest>
        __global__ void k(Out, Rest...) {}
    """
    params = {"A": 1, "B": "(A - 2) / 2 + 1", "Out": "In", "M": "N * 2", "E": "D", "Rest": "float16, int32"}
    constants = {"b": "B", "same": params["B"], "m": "M", "e": "E"}
    (signature,) = compiled_with(source, params, constants, dtype="float64", size=64).signatures
    assert dict(signature.constants) == {"b": 2**31, "same": 2**31, "m": 128, "e": 65}
    assert [parameter.type.dtype for parameter in signature.parameters] == ["float64", "float16", "int32"]


def test_a_name_that_may_have_two_meanings_is_warned_of():
    source = """
        constexpr int N = 100;
        #define TILE 8
        #define BYTES (4 * TILE)
        template <int N, int M, int P> __global__ void k(int* out) { constexpr int W = 1; *out = M + W + BYTES; }
        #undef TILE
        #define TILE 2
    """
    result = compiled_with(source, {"N": 4, "M": "N", "P": "W", "W": 5}, {"bytes": "BYTES", "w": "W", "n": "N"})
    assert (stored_numbers(result.data), dict(result.signatures[0].constants)["n"]) == ([133], 4)
    redefined, declared, hidden = result.notes
    assert "constants.bytes has the macro TILE as it is at the end of the file" in redefined
    assert "constants.w has the param W, while the kernel sees" in declared
    assert "N is the one that the source declares outside the kernel" in hidden


def test_a_constant_alone_takes_no_macro_away():
    with pytest.raises(CompileError, match="constexpr int TILE"):
        compiled_with("constexpr int TILE = 8;\n__global__ void k() {}", {"TILE": 16}, {"tile": "TILE"})


def test_a_library_sees_the_macro_of_a_param_unless_it_declares_that_name(sample, machine):
    files = {
        "lib/lib.h": """
            #ifndef TILE
            #define TILE 8
            #endif
            template <int ROWS> struct Tile { static constexpr int size = ROWS * TILE; };
        """,
        "kernels/k.cu": "#include <lib.h>\ntemplate <class Shape> __global__ void k() {}",
    }
    config = """
        system-include-dirs = ["lib"]
        cuda.targets = ["compute_75"]
        [tool.lux.kernels.k]
        params = { TILE = 32, TWICE = "(2 * TILE)", ROWS = 3, Shape = "Tile<ROWS>" }
        constants = { size = "Shape::size", tile = "TILE", twice = "TWICE" }
    """
    machine(90)
    kernel = sample(files, EXTERNAL + config).entry("k").load("cuda")
    assert dict(kernel.constants) == {"size": 96, "tile": 32, "twice": 64}


def test_an_error_in_a_template_argument_quotes_only_the_instance():
    with pytest.raises(CompileError) as caught:
        compiled_with("template <class T> __global__ void k() {}", {"T": "Nope"})
    assert "&k<Nope>" in str(caught.value)
    assert "lux_" not in str(caught.value)
