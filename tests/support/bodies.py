"""Draws the source of functions, for the kernels in `FILES`. Each body writes an array before it reads it."""

from typing import NamedTuple

from support import EXTERNAL

FILES = {
    "kernels/k.cu": """
#include <torch/extension.h>
template <class T> struct View { T* data; int itemsize; long long lengths[4], strides[4]; };
using Matrix = torch::PackedTensorAccessor32<float, 2>;

__global__ void strided(View<const void> x, View<void> out, double a) {}
template <int N> __global__ void dense(const void* x, void* out, int x_bytes, int out_bytes, float a, short k) {}
__global__ void matrices(const Matrix x, Matrix out) {}
template <int SIZE> __global__ void sized() {}
__global__ void twice(const float* x, float* out, int n) {}
"""
}
CONFIG = f"""{EXTERNAL}cuda.targets = ["compute_75"]
[tool.lux.kernels."k.dense"]
params.N = [1, 2]
[tool.lux.kernels."k.sized"]
sizes = [1]
[tool.lux.kernels."k.twice"]
op = {{ inputs.x = "*n", outputs.out = "*n", threads = "n" }}
"""

# An axis of one element, and an empty array, may have any stride and any address.
_PRELUDE = """
import math
from types import SimpleNamespace

GAIN = 2
table = {"shift": 1, "steps": [1, 2]}
settings = SimpleNamespace(scale=0.5)

def closure():
    offset = 3
    def set_offset(value):
        nonlocal offset
        offset = value
    return lambda: offset, set_offset

get_offset, set_offset = closure()

def stride(x, axis):
    return x.stride(axis) if x.size and x.shape[axis] > 1 else 0

def alignment(x):
    return x.alignment if x.size else 0

def view_of(x):
    padding = [1] * (4 - x.ndim)
    lengths, strides = [*x.shape, *padding], [*x.stride(), *padding]
    return {"data": lux.pointer(x), "itemsize": x.itemsize, "lengths": lengths, "strides": strides}

def filled(out, x, a):
    strided(view_of(x), view_of(out), a, grid=1)
    return out
"""
CHANGES = [
    "GAIN += 1",
    "GAIN = -GAIN",
    "table['shift'] += 1",
    "table['shift'] = True if table['shift'] is not True else 1",
    "table['steps'].reverse()",
    "table = {'shift': 0, 'steps': [2, 3]}",
    "settings.scale *= -2",
    "set_offset(get_offset() + 1)",
]
_DTYPES = ["'float32'", "'float32'", "'int32'", "'uint16'"]
_FLOATS = ["a", "a", "settings.scale", "0.25", "float(table['shift'] is True)"]
_INTEGERS = ["n", "n", "pair[0]", "pair[-1]", "GAIN", "table['shift']", "table['steps'][0]", "get_offset()"]


class Array(NamedTuple):
    name: str
    is_writable: bool
    is_new: bool


def source(random):
    """A module with `function(x, y, total, n, a, pair, flag)`, which calls `inner`."""
    inner, outer = _Body(random, may_nest=False), _Body(random, may_nest=True)
    return _PRELUDE + inner.function("inner", 2) + outer.function("function", random.randint(2, 7))


class _Body:
    """In a template, {i} is an integer, {f} a float, {p} 1 to 3, {c} a condition, {x} an array and {d} a dtype."""

    def __init__(self, random, may_nest):
        self.random = random
        self.may_nest = may_nest
        self.arrays = [Array("x", False, False), Array("y", False, False), Array("total", True, False)]
        self.depth = 0

    def one_of(self, *templates, **given):
        self.depth += 1
        text = self.random.choice(templates).format_map(_Fields(self, given))
        self.depth -= 1
        return text

    def array(self, **traits):
        fitting = [array for array in self.arrays if all(getattr(array, name) for name in traits)]
        return self.random.choice(fitting)

    def integer(self):
        if self.depth > 3 or self.random.random() < 0.4:
            layouts = "{x}.shape[0]", "{x}.shape[-1]", "{x}.size", "stride({x}, 0)", "stride({x}, -1)", "{x}.ndim"
            return self.one_of(*layouts, *_INTEGERS, "1", "2", "3", "alignment({x})", "lux.multiprocessors()")
        return self.one_of(
            *("({i} + {i})", "({i} - {i})", "({i} * {i})", "({i} // {p})", "({i} % {p})", "({i} // {i})", "(-{i})"),
            *("({i} & {i})", "({i} | {i})", "({i} ^ {i})", "({i} << {p})", "({i} >> {p})", "({p} ** 2)", "abs({i})"),
            *("min({i}, {i})", "max({i}, {i})", "lux.ceil_div({i}, {p})", "lux.next_power_of_2({i})", "int({i})"),
            *("math.ceil({f})", "round({f})", "int({f})", "({i}).bit_length()", "divmod({i}, {p})[0]", "len({x})"),
            *("({i} if {c} else {i})", "({c})", "(4, 5, 6)[{i} % 3]", "{{1: 7, 2: 8}}.get({i}, 0)"),
        ).join(("(0 + ", ")"))

    def number(self):
        if self.depth > 3 or self.random.random() < 0.4:
            return self.one_of(*_FLOATS)
        return self.one_of(
            *("({f} * {i})", "({f} + {f})", "({i} / {p})", "({f} / {f})", "({p} ** -0.5)", "(-{f})", "min({f}, {i})"),
            *("math.sqrt(abs({f}))", "math.copysign(1, {f})", "(2 ** ({i} % 5 - 2))", "({f} % 2)", "float({i})"),
        )

    def condition(self):
        comparisons = "{i} < {i}", "{i} >= {i}", "{i} == {i}", "{i} != {i}", "{f} > {f}", "bool({i} % 2)", "flag"
        layouts = "{x}.is_contiguous", "{x}.shape == {x}.shape", "{x}.dtype == 'float32'", "isinstance({f}, int)"
        return self.one_of(*comparisons, *layouts, "{i} in (1, 4)", "not {i}")

    def view(self):
        base = self.array()
        text = self.one_of(
            *("{v}.transpose()", "{v}.transpose(0, -1)", "{v}.reshape(-1)", "{v}.reshape({v}.shape[0] or 1, -1)"),
            *("{v}.reshape(-1, 2, 1) if {v}.size % 2 == 0 else {v}", "{v}.reshape({p}, -1)", "{v}[{i}:]", "{v}[:{p}]"),
            *("{v}[..., ::{p}]", "{v}[::{p}]", "{v}[..., 1:].reshape(-1)", "{v}.transpose().reshape(1, -1)"),
            *("{v}[..., {i} % 3:{i}]", "{v}[{i} % 2] if {v}.ndim > 1 else {v}[None]", "{v}[-{p}:]"),
            "{v}.view({d}) if {v}.size else {v}",
            v=base.name,
        )
        return text, base.is_writable, base.is_new

    def new_array(self):
        made = ["filled(lux.empty(({p}, {p}), {d}), {x}, {f})", "filled(lux.empty_like({x}), {x}, {f})"]
        made += ["lux.zeros_like({x}, {d})", "lux.zeros(({i} % 7, {p}), {d})", "lux.zeros({i} % 9 - 1, {d})"]
        made += ["twice.op({v}) if {v}.size and {v}.dtype == 'float32' else lux.zeros_like({v})"]
        if self.may_nest:
            made += ["lux.contiguous(inner({x}, {x}, lux.zeros_like({x}), {i}, {f}, [{i}, 2], {c})[0])"]
            made += ["lux.contiguous(inner(x, y, total, {i}, a, pair, flag)[0])"]
        return self.one_of(*made, v=self.array().name), True, True

    def contiguous(self):
        return self.one_of("lux.contiguous({x})"), False, True

    def assignment(self):
        text, is_writable, is_new = self.random.choice([self.view, self.view, self.new_array, self.contiguous])()
        self.arrays.append(Array(f"v{len(self.arrays)}", is_writable, is_new))
        name = self.arrays[-1].name
        return [f"{name} = {text}", f"filled(total, {name}, 0)"]

    def launch(self):
        options = self.one_of(
            *("grid={p}", "grid=({p}, {p}), block=32 * {p}", "threads=100 * {p}, shared=16 * {p}"),
            *("grid={i} or 1", "threads=({p}, 3), block=({p}, 2), cooperative={c}"),
        )
        text = self.one_of(
            "strided(view_of({v}), view_of({u}), {f}, {o})",
            "strided(out=view_of({u}), x=tuple(view_of({v}).values()), a={i}, {o})",
            "dense.variant(N={p} % 2 + 1)(lux.contiguous({v}), {u}, {v}.nbytes, {u}.nbytes, {f}, {i} * 50, {o})",
            "if {v}.ndim == {u}.ndim == 2 and {v}.dtype == {u}.dtype == 'float32': matrices({v}, {u}, {o})",
            v=self.array().name,
            u=self.array(is_writable=True).name,
            o=options,
        )
        return [text]

    def check(self):
        text = self.one_of(
            "if {i} == 4: raise ValueError(f'{{x.shape}} and {{n:03}}')",
            "assert {i} != 5, (x.shape, n + 1)",
            "n = {i}",
            "{i} // (n - 2), 1 / a",
            "filled(total, x, math.copysign(1, a))",
            "a = {f}",
            "try: n = 12 // {i}\nexcept ZeroDivisionError: n = 2",
            "try: n = x.reshape({p}, -1).shape[1]\nexcept lux.ArgumentError: n = 3",
        )
        return text.splitlines()

    def compound(self):
        head = self.one_of("if {c}:", "for n in range({i} % 3):")
        return [head, *self.block(2), "else:", *self.block(1)]

    def block(self, count):
        """What it assigns is not used after it."""
        known = list(self.arrays)
        kinds = [self.assignment, self.launch, self.launch, self.check]
        lines = [f"    {line}" for _ in range(count) for line in self.random.choice(kinds)()]
        self.arrays = known
        return lines

    def function(self, name, count):
        kinds = [self.assignment] * 4 + [self.launch, self.launch, self.check, self.compound]
        lines = [line for _ in range(count) for line in self.random.choice(kinds)()]
        lines.append(self.one_of("made = filled(lux.empty_like({x}), {x}, {f})"))
        self.arrays.append(Array("made", True, True))
        new = [array.name for array in self.arrays if array.is_new and array.is_writable]
        outputs = [self.one_of("{v}", "{v}", "{v}.transpose()", "{v}[1:]", v=self.random.choice(new)) for _ in range(2)]
        lines.append(self.one_of("return {a}, made, {b} if {c} else None", a=outputs[0], b=outputs[1]))
        head = f"\n@lux.function(mutates=['total'])\ndef {name}(x, y, total, n, a, pair, flag=False):"
        return "\n    ".join([head, *lines]) + "\n"


class _Fields(dict):
    """Draws each field of a template anew."""

    def __init__(self, body, given):
        super().__init__(given)
        self.draws = {
            "i": body.integer,
            "p": lambda: f"({body.integer()} % 3 + 1)",
            "f": body.number,
            "c": lambda: f"({body.condition()})",
            "x": lambda: body.array().name,
            "d": lambda: body.random.choice(_DTYPES),
        }

    def __missing__(self, key):
        return self.draws[key]()
