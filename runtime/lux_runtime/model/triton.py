"""What the compiler and the runtime both know of a Triton kernel: its interface, its variants and its signatures.

A variant's params have a text for each of the kernel's parameters, and for each option that is not at its default:

    *float32   int32   bool          a pointer or a number
    *float32:16   int32:16   int32:1 the same, with a hint: it is a multiple of 16, or it is 1
    128   'relu'   None   (1, 2)     a constant, as a Python literal. `inf` and `nan` are floats.
    tl.float32                       a constant that is a dtype, by our name for it
    tuple[3]   tuple[m,n]            a tuple or a named one. Its items are the params `name[0]`, `name[1]` and so on.
    descriptor<float16[128,64]>      a tensor descriptor, with its block

A signature has the parameters that the binary takes, each named by its path. A descriptor `d` gives `d` itself, as a
tensor map or a pointer, and any of `d.shape[i]`, `d.strides[i]` and `d.pads_with_nan`, which may come twice. Triton's
own pointers come last. The signature's constants are SHARED, CLUSTER and SCRATCH, and `d.swizzle` and `d.box[i]` for
each tensor map.
"""

from __future__ import annotations

from functools import lru_cache
from typing import TYPE_CHECKING, Any

from . import dtypes
from .record import Record
from .signature import Field, Opaque, Pointer, Scalar
from .variants import DTYPE, Axes, Axis

if TYPE_CHECKING:
    from .contract import Contract
    from .description import EntryPointInfo

Texts = tuple[tuple[str, str], ...]  # By name, sorted.

ALIGNMENT = 16
ALIGNED = "16"
ONE = "1"
# The options that a call may give, with their defaults. Those are ours, so that they stay as Triton's change.
OPTIONS = {
    "num_warps": "4",
    "num_stages": "3",
    "num_ctas": "1",
    "maxnreg": "None",
    "enable_fp_fusion": "True",
    "launch_cooperative_grid": "False",
    "launch_pdl": "False",
    "debug": "False",
}
SHARED = "shared"  # Bytes of dynamic shared memory.
CLUSTER = "cluster"  # The blocks that make one program.
SCRATCH = "scratch"  # Bytes of global memory for each block.
SCRATCH_POINTER = "lux:scratch"
PROFILE_POINTER = "lux:profile"  # It is always null.
PTX_TARGET = "compute_80"  # The only PTX that is made: that of Triton's oldest GPU, which the CPU runs too.

CONSTEXPR = "constexpr"  # The spelling of such a parameter's type in a declaration.
DTYPES_BY_TRITONS_NAME = {
    **{name: name for name in dtypes.SIZES if "int" in name},
    "int1": "bool",
    "fp16": "float16",
    "bf16": "bfloat16",
    "fp32": "float32",
    "fp64": "float64",
    "fp8e4nv": "float8_e4m3fn",
    "fp8e5": "float8_e5m2",
    "fp8e4b8": "float8_e4m3fnuz",
    "fp8e5b16": "float8_e5m2fnuz",
}

_ANY_ARRAY = Pointer(spelling="void*", element=Opaque(), writable=True)
_FLOAT = Scalar(spelling="float", dtype="float32", size=4, align=4)
_OLDEST_GPU = 80
_FIRST_WITH_A_SUFFIX = 90
# By generation, the shared memory that each of its GPUs gives a block.
_SHARED_BYTES = {9: 227 << 10, 10: 227 << 10, 11: 227 << 10}
_LEAST_SHARED_BYTES = 99 << 10


class TritonParameter(Record):
    name: str
    is_constexpr: bool = False
    annotation: str = ""  # Such as "int64" or "*float32", if it gives a type.
    default: str | None = None  # As a constant.
    hints: tuple[str, ...] = (ONE, ALIGNED)  # Those that `do_not_specialize` and its kin leave.


class HostCode(Record):
    """Python that runs with no Triton: a heuristic, a function that prunes configs, or something that one names.

    `text` is a statement that binds `name`. It runs in a namespace of its own, which has what its `needs` bind, and
    the helpers `ceil_div`, `next_power_of_2` and `Array`, each with the prefix `lux_`.
    """

    name: str
    text: str
    needs: tuple[HostCode, ...] = ()


class TritonDecorator(Record):
    """`@triton.heuristics` or `@triton.autotune`."""

    heuristics: tuple[HostCode, ...] = ()  # In order. Each has the name of what it gives.
    configs: tuple[Texts, ...] = ()  # Each has constants and options.
    prune: HostCode | None = None  # `early_config_prune`
    hooks: tuple[str, ...] = ()  # The names of its configs' `pre_hook` functions, which cannot be kept.


class TritonInterface(Record):
    """How a call of a kernel becomes its arguments. It can depend on the target, as a list of configs may."""

    name: str
    parameters: tuple[TritonParameter, ...] = ()
    decorators: tuple[TritonDecorator, ...] = ()  # The outermost first.
    targets: tuple[str, ...] = ()
    problem: str = ""  # What cannot be kept, with its file and line. Such a kernel cannot be called.

    @property
    def computed_names(self) -> set[str]:
        """The arguments that its heuristics give."""
        return {heuristic.name for decorator in self.decorators for heuristic in decorator.heuristics}


class Dtype(str):
    """A constant that is one of Triton's dtypes, by our name for it."""

    def __repr__(self) -> str:
        return f"tl.{self}"


@lru_cache(maxsize=1024)  # A trace reads each config anew.
def constant_value(text: str) -> Any:
    """Return the constant that a text stands for, or raise ValueError."""
    import ast

    def value_of(node: ast.expr) -> Any:
        match node:
            case ast.Tuple(items):
                return tuple(map(value_of, items))
            case ast.Attribute(ast.Name("tl"), name) if name in dtypes.SIZES:
                return Dtype(name)
            case ast.Name("inf" | "nan" as name):
                return float(name)
            case ast.UnaryOp(ast.USub(), ast.Name("inf")):
                return float("-inf")
        return ast.literal_eval(node)

    try:
        return value_of(ast.parse(text, mode="eval").body)
    except SyntaxError:
        raise ValueError(f"{text} is no constant") from None


def split_hint(text: str) -> tuple[str, str]:
    """Return ("int32", "16") for "int32:16". A text with no hint comes back whole, with an empty one."""
    type_, _, hint = text.rpartition(":")
    return (type_, hint) if type_ and hint in (ONE, ALIGNED) else (text, "")


def without_hints(params: Texts) -> Texts:
    """Return a variant's skeleton, which decides what it computes. Hints change only its speed."""
    return tuple([(path, split_hint(text)[0]) for path, text in params])


def problem_with(interface: TritonInterface, info: EntryPointInfo) -> str:
    """Return why a kernel cannot be launched as it would be under Triton, or an empty string."""
    for decorator in interface.decorators:
        for hook in decorator.hooks:
            if hook not in info.skipped_hooks:
                return (
                    f"{info.implementations[0].path}: a config of {interface.name} has the pre_hook {hook}, which "
                    f'cannot be kept. Do its work before each launch, and give its table skip-hooks = ["{hook}"]'
                )
    return interface.problem


def as_declared(info: EntryPointInfo, contract: Contract | None) -> EntryPointInfo:
    """Return a Triton kernel as a table sees it: a template with no builds, whose constexprs are its params."""
    (file,) = info.implementations
    declaration = file.declaration
    parameters = [field for field in declaration.parameters if field.type.spelling != CONSTEXPR]
    # A heuristic or a config may give a constant that has no default.
    constants = [constant.replace(default="") for constant in declaration.template_parameters]
    axes = _without_examples(info.axes, {field.name for field in parameters})
    taken = {*axes.params, *(contract.names() if contract else ())}
    declared = file.replace(
        declaration=declaration.replace(
            parameters=tuple([_typed(field, contract) for field in parameters]), template_parameters=tuple(constants)
        ),
        constants=tuple([(constant.name, "") for constant in constants if constant.name not in taken]),
        builds=(),
        is_chosen_by_calls=True,
    )
    return info.replace(implementations=(declared,), axes=axes)


def _without_examples(axes: Axes, arguments: set[str]) -> Axes:
    """Drop the params that only show the build what a call's arguments are like. With no dtypes, there is one."""
    kept = [axis for axis in axes.axes if axis.name not in arguments or axis.name == DTYPE]
    if not axes.dtypes:
        kept.insert(0, Axis(DTYPE, ("float32",)))
    rows = [tuple([item for item in row if item[0] not in arguments]) for row in axes.combinations]
    return axes.replace(axes=tuple(kept), combinations=tuple(dict.fromkeys(filter(None, rows))))


def _typed(field: Field, contract: Contract | None) -> Field:
    """Return a parameter with what a contract shows of its type. The source only suggests which ones are pointers."""
    if contract and field.name in contract.names():
        if contract.array_behind(field.name):
            return field.replace(type=_ANY_ARRAY)
        return field.replace(type=_FLOAT if type(dict(contract.scalars).get(field.name)) is float else Opaque())
    return field.replace(type=_ANY_ARRAY) if isinstance(field.type, Pointer) else field


def targets_for(cuda_targets: tuple[str, ...]) -> tuple[str, ...]:
    """Return what Triton compiles for, in place of these."""
    from .targets import is_ptx, split

    found = []
    for target in cuda_targets:
        number, _ = split(target)
        if is_ptx(target):
            found.append(PTX_TARGET)
        elif number >= _OLDEST_GPU:
            found.append(f"sm_{number}{'a' * (number >= _FIRST_WITH_A_SUFFIX)}")
    return tuple(dict.fromkeys(found))


def max_shared_bytes(target: str) -> int:
    """Return the shared memory that a block can have on each GPU that can load a binary for the target."""
    from .targets import split

    return _SHARED_BYTES.get(split(target)[0] // 10, _LEAST_SHARED_BYTES)
