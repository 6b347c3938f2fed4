import pytest

from lux_compiler.triton import scan
from lux_runtime.model.compilation import Request, Sources
from lux_runtime.model.errors import CompileError
from lux_runtime.model.signature import Pointer
from lux_runtime.model.triton import OPTIONS

HEAD = "import triton\nimport triton.language as tl\n"


def declarations(text, **others):
    files = (("k.py", HEAD + text), *((f"{name}.py", HEAD + other) for name, other in others.items()))
    return scan.declarations(Request("triton", Sources("k.py", files)))


def pointers(declaration):
    return [field.name for field in declaration.parameters if isinstance(field.type, Pointer)]


@pytest.mark.parametrize(
    "text",
    [
        "import triton\n@triton.jit\ndef k(x): pass",
        "import triton as t\n@t.jit(debug=True)\ndef k(x): return",
        "from triton import jit as j\n@outer\n@j\ndef k(x): return None",
        "from triton import *\n@jit\ndef k(x): pass",
        "from triton.runtime.jit import jit\n@jit\ndef k(x): pass",
        "from pkg.compat import triton\n@triton.jit\ndef k(x): pass",
        "import triton\nkernel = triton.jit\n@kernel\ndef k(x): pass",
        "import triton\ntry:\n  if a:\n    @triton.jit\n    def k(x): pass\nexcept E: pass",
        "\ufeffimport triton\r\n\f\r\n@triton.jit\r\ndef k(x):\r\n\t'\\d'\r\n",
    ],
)
def test_a_jit_function_that_returns_nothing_makes_a_kernel_file(text):
    assert scan.has_kernels(text)


@pytest.mark.parametrize(
    "text",
    [
        "import triton\n@triton.jit\ndef helper(x):\n  if x: return x",
        "import triton\nfrom numba import jit\n@jit\ndef k(x): pass",
        "import triton\ndef make():\n  @triton.jit\n  def k(x): pass",
        "import triton\nif __name__ == '__main__':\n  @triton.jit\n  def k(x): pass",
        "'''@triton.jit\ndef k(x): pass'''",
        "print 'no triton, no jit'",
    ],
)
def test_other_files_are_passed_over(text):
    assert not scan.has_kernels(text)


def test_a_kernel_file_that_does_not_parse_is_an_error_at_its_line():
    text = HEAD + "@triton.jit\ndef k(x) pass"
    assert scan.has_kernels(text)
    with pytest.raises(CompileError, match=r"^k\.py:4: is not valid Python"):
        scan.declarations(Request("triton", Sources("k.py", (("k.py", text),))))


def test_a_declaration_has_every_parameter_and_what_a_variant_can_set():
    text = "@triton.jit\ndef k(x_ptr, n, A: 'tl.constexpr', B: tl.constexpr = 2 * 8):\n  'Add.'"
    (kernel,) = declarations(text)
    spellings = [(field.name, field.type.spelling) for field in kernel.parameters]
    assert spellings == [("x_ptr", ""), ("n", ""), ("A", "constexpr"), ("B", "constexpr")]
    settable = [(parameter.name, parameter.default) for parameter in kernel.template_parameters]
    assert settable == [("A", None), ("B", "2 * 8"), *OPTIONS.items()]
    assert (kernel.name, kernel.doc) == ("k", "Add.")


def test_a_constexpr_with_the_name_of_an_option_is_listed_once():
    (kernel,) = declarations("@triton.jit\ndef k(num_stages: tl.constexpr): pass")
    assert sorted(parameter.name for parameter in kernel.template_parameters) == sorted(OPTIONS)


def test_a_kernel_in_two_branches_is_declared_once():
    text = "if a:\n  @triton.jit\n  def k(x): pass\nelse:\n  @triton.jit\n  def k(x): pass"
    assert [kernel.name for kernel in declarations(text)] == ["k"]


def test_pointers_are_guessed_from_their_use_and_through_helpers():
    text = """
from other import read as fetch
@triton.jit
def k(a, b, c, d, e, f, stride, n, value):
    row = a + tl.program_id(0) * stride
    tl.store(row[:, None] + n, value)
    tl.atomic_add(stride * 2 + b, value)
    tl.make_block_ptr(base=c, shape=(n,))
    tl.make_tensor_descriptor(d, [n], [1], [16]).load([n])
    fetch(n, source=e)
    k(f, b, c, d, e, f, stride, n, value)
    tl.load(f - n)
"""
    (kernel,) = declarations(text, other="@triton.jit\ndef read(i, source): return tl.load(source + i)")
    assert pointers(kernel) == ["a", "b", "c", "d", "e", "f"]
