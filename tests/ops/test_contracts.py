"""Reading a contract, and checking it against the compiler's signatures."""

import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import lux_runtime as lux
from hatch_lux.cli import main
from hatch_lux.errors import ConfigError
from lux_runtime.ops.arithmetic import source_of
from lux_runtime.ops.symbols import Symbol, Symbols
from lux_runtime.ops.tables import expressions
from lux_runtime.ops.tables.reader import parse_expression
from support import AXPY, AXPY_CU, AXPY_TABLE, EXTERNAL, assert_close, needs_nvrtc, on_devices

pytestmark = needs_nvrtc
HEAD = f'{EXTERNAL}cuda.targets = ["compute_75"]\n'
AXPY_OP = '[tool.lux.kernels.axpy.op]\ninputs = { x = "n", y = "n" }\noutputs.out = "n"\nthreads = "n"\n'
SQUARE = {"inputs": {"x": "n"}, "outputs": {"out": "n"}, "threads": "n"}


def build_error(project):
    with pytest.raises(ConfigError) as caught:
        project.build()
    return str(caught.value)


def test_a_build_and_lux_check_report_all_errors_at_once(sample, capsys):
    table = (
        '[tool.lux.kernels.axpy.op]\ninputs.x = "n"\noutputs.out = "count"\nvalues.spare = "2 * n"\nthreads = "n / 2"\n'
    )
    project = sample({"kernels/axpy.cu": AXPY_CU}, HEAD + table)
    assert build_error(project).splitlines() == [
        "The configuration of hatch-lux has 4 mistakes:",
        "  tool.lux.kernels.axpy.op.outputs.out: unknown name count; did you mean out?",
        "  tool.lux.kernels.axpy.op.threads: needs an integer, and is a float; divide with // or ceil_div",
        "  tool.lux.kernels.axpy.op.inputs: the array y (const float*, in kernels/axpy.cu) has no shape; list it in `inputs` or `outputs`",
        "  tool.lux.kernels.axpy.op.values.spare: nothing uses it, and no parameter, field or param has its name; there are a, y",
    ]
    assert not project.output.exists()
    assert (main(["check", str(project.root)]), "has 4 mistakes" in capsys.readouterr().err) == (2, True)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"input": {}}, "input: unknown key; did you mean inputs?"),
        ({"webgpu": {"gird": "n"}}, "webgpu.gird: unknown key; did you mean grid?"),
        ({"inputs": {"x": 3}}, "inputs.x: needs a shape in quotes"),
        ({"inputs": {"x": "*a *n"}}, "two names for any number of axes"),
        ({"inputs": {"x": "m, n"}}, "Spaces part the axes"),
        ({"inputs": {"x": "#n"}}, "would broadcast"),
        ({"inputs": {"x": "float: n"}}, "unknown dtype 'float'"),
        (
            {"inputs": {"x": "int32: n"}},
            "inputs.x: is stated to be int32, and x (const T*, in kernels/k.cu) holds float32",
        ),
        ({"inputs": {"x": "n", "out": "n"}}, "out: is both an input and an output; rename one. To write into an input"),
        ({"inputs": {"x": "n", "z": "n"}}, "inputs.z: nothing uses it"),
        ({"inputs": {"out": "n"}, "outputs": {"x": "n"}}, "outputs.x: is to be written, and x (const T*"),
        ({"inputs": {"x": "n", "out": "n"}, "outputs": {}}, "the op writes nothing"),
        ({"outputs": {"out": "*n"}}, "outputs.out: no input has *n"),
        ({"outputs": {"out": "x.stride(0)"}}, "a shape cannot depend on a stride"),
        ({"outputs": {"out": "n", "more": "n"}}, "outputs.more: no parameter or field in kernels/k.cu has its name"),
        ({"optional": ["out"]}, "optional: out is not one of the inputs"),
        ({"independent": "n"}, "independent: no input has *n; there are none"),
        ({"independent": "*n"}, "independent: needs the name of a *name"),
        ({"inputs": {"x": "*n"}, "independent": "n"}, "independent: out is written and has no *n"),
        ({"inputs": {"x": "*n"}, "outputs": {"out": "*n n//2"}, "independent": "n"}, "an axis that depends on n"),
        ({"zeroed": "x"}, "zeroed: x is not one of the outputs"),
        ({"values": {"factor": "later", "later": 2}}, "values.factor: uses later, which must come before it"),
        ({"values": {"factor": "factor + 1"}}, "values.factor: uses factor, which must come before it"),
        ({"values": {"factor": "x"}}, "factor: is an array, and so cannot fill factor"),
        ({"values": {"factor": "x + 1"}}, "`+` cannot take x, which is an array"),
        ({"values": {"factor": "x.stride(1)"}}, 'x.stride(1) is out of range for the shape "n"'),
        ({"values": {"factor": "x is None"}}, "x is never None"),
        ({"values": {"factor": "y.itemsize"}}, "unknown array y in y.itemsize"),
        ({"values": {"n": "3"}}, "n: is both an axis and a value"),
        ({"inputs": {"x": "m"}, "values": {"n": "m / 2"}}, "n: is a float, and so cannot fill n"),
        (
            {"scalars": {"factr": 1.0}},
            "scalars.factr: nothing uses it, and no parameter, field or param has its name; did you mean factor?",
        ),
        ({"scalars": {"factor": float("nan")}}, "scalars.factor: needs a number"),
        ({"scalars": {"stream": 1}, "values": {"factor": "stream"}}, "stream: is an option of every op"),
        ({"grid": "n"}, "give either `threads` (how many in all) or `grid` (how many blocks), for cuda"),
        ({"threads": ["n", 1, 1, 1]}, "threads: has 4 sizes"),
        ({"threads": "n +"}, "is not an expression"),
        ({"threads": "__import__('os').getpid()"}, "is not allowed"),
        ({"threads": "ceil_div(n)"}, "ceil_div takes 2 arguments"),
        ({"threads": "-" * 50 + "n"}, "is nested more than 40 deep"),
        ({"threads": "n + " * 5000 + "n"}, "the limit is 1,000"),
        ({"backward": "gradients.square"}, 'backward: needs "package.module:function"'),
    ],
)
def test_each_error_is_named_with_its_key(ops, changes, message):
    with pytest.raises(lux.ArgumentError) as caught:
        lux.op(ops.square, **SQUARE | changes)
    assert message in str(caught.value)


def test_a_grid_that_counts_other_blocks_than_a_twin_has_is_an_error(ops):
    table = {"inputs": {"x": "n"}, "outputs": {"out": "n"}, "grid": "ceil_div(n, 128)", "block": 128}
    with pytest.raises(
        lux.ArgumentError,
        match=r"seems to count blocks of \(128, 1, 1\), and kernels/k\.wgsl fixes its block at \(64, 1, 1\)",
    ):
        lux.op(ops.square, **table)
    with pytest.raises(lux.ArgumentError, match=r"seems to count blocks of \(256, 1, 1\)"):
        lux.op(ops.square, inputs={"x": "n"}, outputs={"out": "n"}, grid="ceil_div(n, 256)")
    assert lux.op(ops.square, **table, webgpu={"threads": "n"})(np.ones(3, "f"), 2, backend="host").tolist() == [2] * 3


@on_devices
def test_a_block_that_a_source_fixes_comes_before_the_contracts(ops, backend):
    op = lux.op(ops.square, **SQUARE, block="128 if n <= 1024 else 512", shared="n")
    assert (op(np.ones(700, "f"), 2, backend=backend) == 2).all()


def test_errors_in_filling_structs_and_variants(sample):
    source = """
        struct Side { const void* data; int n; };
        struct Options { float gain; };
        template <int TILE> __global__ void k(Side left, Side right, Options options, float* out) {}
    """
    table = """
        [tool.lux.kernels.k]
        params.TILE = [4]
        constants.team = "TILE"
        [tool.lux.kernels.k.op]
        inputs.x = "n"
        outputs.out = "n"
        values = { left.data = "x", TILE = "team" }
        threads = "n"
    """
    message = build_error(sample({"kernels/k.cu": source}, HEAD + table))
    for expected in (
        'n: may mean left.n or right.n in kernels/k.cu; fill each field by its path: values."left.n"',
        "values.TILE: chooses the variant, and so cannot depend on team",
        "nothing fills any field of options",
        'inputs.x: has no dtype, since its type is const void*; state one, as in "float32: n"',
    ):
        assert expected in message


def test_a_twin_must_fit_the_contract_too(sample):
    files = AXPY | {
        "kernels/axpy.wgsl": AXPY["kernels/axpy.wgsl"].replace("n: i32", "count: i32").replace(".n", ".count")
    }
    files["kernels/axpy.cu"] = AXPY_CU.replace("float* out", "double* out")
    message = build_error(sample(files, HEAD + AXPY_OP))
    assert "nothing fills count (i32, in kernels/axpy.wgsl)" in message
    assert "outputs.out: is of float64 in kernels/axpy.cu, and of float32 in kernels/axpy.wgsl" in message


def test_an_entry_point_called_op_has_a_quoted_table(sample):
    files = {"kernels/k.cu": "__global__ void op(float* out) {}"}
    project = sample(files, HEAD + '[tool.lux.kernels."k.op"]\nblock = 32')
    assert project.entry("k", "op")._info.block == (32,)
    for table in ("k.op", '"k.op".op'):
        project = sample(files, HEAD + f'[tool.lux.kernels.{table}]\noutputs.out = "1"\ngrid = 1')
        assert hasattr(project.entry("k", "op"), "op")


def test_a_familys_contract_is_for_its_namesake_or_else_for_all(sample):
    kernels = "".join(f"__global__ void {name}(float* out) {{}}\n" for name in ("first", "second"))
    tables = "".join(f'[tool.lux.kernels.{name}.op]\noutputs.out = "1"\ngrid = 1\n' for name in ("first", "both"))
    project = sample({"kernels/first.cu": kernels, "kernels/both.cu": kernels}, HEAD + tables)
    entries = [project.entry(family, name) for family in ("first", "both") for name in ("first", "second")]
    assert [hasattr(entry, "op") for entry in entries] == [True, False, True, True]


def test_with_nothing_precompiled_the_contract_is_checked_when_the_kernel_is_loaded(sample, machine):
    source = "struct P { const float* x; float* out; int n; }; __global__ void good(P p) {} __global__ void bad(P p, float* more) {}"
    table = '[tool.lux.kernels.k.op]\ninputs.x = "n"\noutputs.out = "n"\nthreads = "n"'
    project, driver = sample({"kernels/k.cu": source}, f"{EXTERNAL}cuda.targets = []\n{table}"), machine(90)
    x = lux.to_device(np.zeros(5, "f"))
    assert project.entry("k", "good").op(x).shape == (5,) and driver.launches[0].parameters[0][16] == 5
    with pytest.raises(lux.ArgumentError, match=r"the array more .* has no shape"):
        project.entry("k", "bad").op(x)


def test_a_contracts_text_stays_text_and_its_defaults_survive(sample):
    extra = 'scalars.a = -inf\nrequires = [\'\'\'"\\\\""" " != "x"\'\'\']\n'.replace('"""', "'")
    project = sample(AXPY, HEAD + AXPY_TABLE + AXPY_OP + extra)
    x = np.ones(2, "f")
    assert project.entry("axpy").op(x, x, backend="host").tolist() == [-np.inf] * 2
    compile((project.output / "axpy.pyi").read_text(), "axpy.pyi", "exec")


def test_lux_list_shows_contracts(op_project, capsys):
    assert main(["list", f"{op_project.name}._kernels"]) == 0
    shown = capsys.readouterr().out
    assert (
        "    op(total: Array[*n], x: Array[*n], *, stream=None, backend=None) -> None\n        mutates: total\n"
        in shown
    )
    assert "launch: grid = [batch, dim]; block = team; shared = smem" in shown and "fields left zero: p.unused" in shown
    assert main(["list", f"{op_project.name}._kernels", "--json"]) == 0
    rows = {row["entry_point"]: row["op"] for row in json.loads(capsys.readouterr().out)["kernels"]}
    assert (rows["conv"]["requires"], rows["rotate"]) == (["2 <= taps <= 4"], None)


def test_shapes_may_have_expressions_and_axes_with_no_name(ops):
    op = lux.op(
        ops.add_bias,
        inputs={"x": "rows columns", "bias": "... _ (columns + 1)"},
        outputs={"out": "rows columns"},
        values={"x_row": "columns", "out_row": "columns", "has_bias": "false"},
        threads="rows * columns",
    )
    x = np.ones((2, 3), "f")
    assert_close(op(x, np.zeros((7, 5, 4), "f"), backend="host"), x)
    with pytest.raises(lux.ArgumentError, match="axis 2 needs to be 4, with columns = 3, but is 3 in bias"):
        op(x, x, backend="host")


@pytest.mark.parametrize(
    ("text", "problem"), [("1 // (n - 3)", "by zero"), ("log2(n - 3)", "log2(0)"), ("n ** 9 ** 9", "256 bits")]
)
def test_an_expression_that_has_no_value_is_shown_with_its_names(ops, text, problem):
    with pytest.raises(lux.ArgumentError) as caught:
        lux.op(ops.square, **SQUARE | {"threads": text})(np.ones(3, "f"), 1, backend="host")
    assert f"cannot work out {text}, with n = 3: " in str(caught.value) and problem in str(caught.value)


def _expressions(inner):
    binary = st.sampled_from("+ - * // % >> & | == != < <= > >= and or".split())
    return st.one_of(
        st.builds("{} {} {}".format, inner, binary, inner),
        st.builds("({} if {} else {})".format, inner, inner, inner),
        st.builds("{}({}, {})".format, st.sampled_from(["min", "max", "ceil_div"]), inner, inner),
        st.builds("({}({}))".format, st.sampled_from(["", "-", "not ", "log2", "next_power_of_2"]), inner),
        st.builds("({} {} 2)".format, st.sampled_from(["a", "-b", "(-b)"]), st.sampled_from(["**", "<<"])),
    )


@given(
    st.recursive(st.sampled_from(["a", "b", "0", "3", "16"]), _expressions, max_leaves=8),
    st.integers(0, 40),
    st.integers(0, 5),
)
def test_an_expression_means_what_it_does_in_python_on_both_paths(text, a, b):
    def outcome(work_out):
        try:
            return work_out()
        except (ZeroDivisionError, ValueError):
            return "undefined"

    def constant(value):
        names[f"c{len(names)}"] = value
        return f"c{len(names) - 1}"

    functions = {
        "ceil_div": lambda x, y: x // y + (x % y != 0),
        "log2": lambda x: max(bits for bits in range(200) if 2**bits <= x),
        "next_power_of_2": lambda x: min(2**bits for bits in range(200) if 2**bits >= x),
    }
    names, tree = {"a": a, "b": b}, parse_expression(text)
    expected = outcome(lambda: eval(text, names | functions))
    assert outcome(lambda: expressions.evaluate(tree, lambda leaf: names[leaf[1]])) == expected

    def source(value):
        if type(value) is not Symbol:
            return constant(value)
        return (
            source_of(value.function, list(map(source, value.operands)), constant)
            if value.function
            else value.operands[0]
        )

    symbols = Symbols()
    traced = {name: symbols.read((name, "value"), names[name]) for name in "ab"}
    assert outcome(lambda: eval(source(expressions.evaluate(tree, lambda leaf: traced[leaf[1]])), names)) == expected


@pytest.fixture(scope="module")
def typed(sample):
    """Its builds suggest that `mean` has the dtype of `x`, and that `packed` is always of int8. Neither is so."""
    source = """
        template <class T> struct Sum { using type = float; };
        template <> struct Sum<double> { using type = double; };
        template <int BITS> struct Word { using type = signed char; };
        template <> struct Word<16> { using type = int; };
        template <class T, int BITS, class U = typename Sum<T>::type>
        __global__ void k(const T* x, U* mean, typename Word<BITS>::type* packed, int n) {}
    """
    table = """
        [tool.lux.kernels.k]
        dtypes = ["float32", "float64"]
        params.BITS = [4, 8]
        reference = "PKG.reference:k"
        op = { inputs.x = "n", outputs = { mean = "n", packed = "n" }, scalars.BITS = 4, grid = 1, shared = "mean.itemsize" }
    """
    reference = "def k(x, mean, packed, n, BITS):\n    mean[:] = packed[:] = 0"
    return sample({"kernels/k.cu": source, "PKG/reference.py": reference}, HEAD + table).entry("k")


def test_an_output_has_the_dtype_of_the_variant_that_runs_and_no_guess(typed, machine):
    driver, x = machine(90), lux.to_device(np.zeros(3, "e"))
    for empty_or_not in (lux.to_device(np.zeros(0, "e")), x, x, x):
        assert [output.dtype for output in typed.op(empty_or_not, 16)] == [np.float32, np.int32]
    assert [launch.shared for launch in driver.launches] == [4, 4, 4]
    with pytest.raises(lux.BackendUnavailable, match="only a compiler can tell the dtype of mean for float16 BITS=4"):
        typed.op(np.zeros(3, "e"), backend="host")


def test_a_call_cannot_overrule_a_variant_that_was_named(typed):
    with pytest.raises(lux.ArgumentError, match="this variant has BITS=8, and the call needs 4"):
        typed.variant(BITS=8).op(np.zeros(3, "f"), backend="host")
    assert len(typed.variant(BITS=8).op(np.zeros(3, "f"), 8, backend="host")) == 2
