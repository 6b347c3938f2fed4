"""The outputs that PyTorch is promised for a function are right for all sizes that pass its guards."""

import os
from random import Random

import pytest

import lux_runtime as lux
from lux_runtime.ops.op import definition_of
from support import bodies, needs_nvrtc

torch = pytest.importorskip("torch")
pytestmark = needs_nvrtc
BODIES = int(os.environ.get("BODIES_TO_DRAW", 8))
VIEWS = [lambda x: x, lambda x: x, lambda x: x.T, lambda x: x[:, ::2]]


@pytest.fixture(scope="module")
def kernels(sample):
    return vars(sample(bodies.FILES, bodies.CONFIG).module("k"))


def layouts_of(function, arguments):
    definition = definition_of(function)
    return definition.traced_outputs(definition.read(arguments, {}), lambda: None)[0]


def check_layouts(function, arguments_for, numbers, others):
    """Trace with a symbol for each of the numbers. Count the others that pass the guards, whose outputs it checks."""
    from torch._dynamo.source import ConstantSource
    from torch._subclasses import FakeTensorMode
    from torch.fx.experimental.symbolic_shapes import DimDynamic, ShapeEnv

    shapes = ShapeEnv()
    sources = [ConstantSource(f"n{index}") for index in range(len(numbers))]
    symbols = [shapes.create_symbol(*pair, DimDynamic.DYNAMIC) for pair in zip(numbers, sources, strict=True)]
    sizes = [shapes.create_symintnode(symbol, hint=hint) for symbol, hint in zip(symbols, numbers, strict=True)]
    with FakeTensorMode(shape_env=shapes):
        promised = layouts_of(function, arguments_for(*sizes))

    count = 0
    for other in [numbers, *others]:
        values = dict(zip(symbols, other, strict=True))
        if not all(guard.expr.subs(values) for guard in shapes.guards):
            continue
        try:
            expected = layouts_of(function, arguments_for(*other))
        except Exception:  # So will the compiled call.
            continue
        assert [described(layout, values) for layout in promised] == [described(item, {}) for item in expected], other
        count += 1
    return count - 1


def described(layout, values):
    def number(size):
        return size if isinstance(size, int) else int(size.node.expr.subs(values))

    return layout and (layout.dtype, list(map(number, layout.shape)), list(map(number, layout.strides or ())))


def test_drawn_functions(kernels):
    checked = 0
    for number in range(BODIES):
        random = Random(number)
        source, variables = bodies.source(random), {**kernels, "lux": lux, "__name__": __name__}
        exec(source, variables)
        views = [random.choice(VIEWS) for _ in range(3)]

        def arguments_for(rows, columns, length, n, first, views=views):
            shapes = (rows, columns), (length, columns), (rows, length)
            arrays = [view(torch.empty(shape)) for view, shape in zip(views, shapes, strict=True)]
            return *arrays, n, 1.5, (first, 2)

        numbers, *others = [[random.randint(3, 8) for _ in range(5)] for _ in range(6)]
        others += [[*numbers[:at], size, *numbers[at + 1 :]] for at in range(5) for size in (3, 4, 6, 9)]
        try:
            layouts_of(variables["function"], arguments_for(*numbers))
        except Exception:
            continue
        try:
            checked += check_layouts(variables["function"], arguments_for, numbers, others)
        except Exception as error:
            error.add_note(f"Body {number}, with {numbers}:{source[source.index('@lux') - 1 :]}")
            raise
    assert checked > 5 * BODIES


def with_a_workspace(kernels, x):
    if x.size > 100:
        lux.empty((x.size - 100, 4), "float32").reshape(-1, 2)[1]
    return [lux.empty_like(x)]


def with_a_loop_that_needs_its_branch(kernels, x):
    rest = x.size - 100 if x.size > 100 else 0
    while rest:
        rest //= 2
    return [lux.empty_like(x)]


def with_a_variant_that_needs_its_branch(kernels, x):
    if x.size > 100:
        kernels["sized"].variant(size=x.size - 100)
        return [lux.empty(1, "float32")]
    return [lux.empty_like(x)]


@pytest.mark.parametrize(
    ("body", "count"),
    [(with_a_workspace, 2), (with_a_loop_that_needs_its_branch, 1), (with_a_variant_that_needs_its_branch, 1)],
)
def test_the_way_that_the_sizes_do_not_take(kernels, body, count):
    function = lux.function(lambda x: body(kernels, x))
    assert check_layouts(function, lambda n: (torch.empty(n),), [5], [[7], [200]]) == count
