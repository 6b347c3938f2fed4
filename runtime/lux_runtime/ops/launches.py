"""A plain launch in the body of a function, with the checks that make it a part of an op."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

from ..interop import host
from ..interop.view import held_values, is_tensor_map
from ..launch.checked import GivenArray, arranged, arrays_of, check_count
from ..launch.launcher import Launcher
from ..launch.plan import LaunchPlan, Slot
from ..launch.program import Program
from ..model import dtypes
from ..model.errors import ArgumentError
from ..model.signature import Opaque, Pointer, Strided, Vector, dtype_in
from .layouts import LARGE
from .placeholders import Placeholder
from .plan import KernelLaunch, Run
from .spec import OpSpec
from .symbols import Symbol, Symbols


def kernel_launch(
    op: OpSpec, run: Run, launcher: Launcher, args: tuple[Any, ...], keywords: dict[str, Any]
) -> KernelLaunch:
    program = launcher._choose(*run.argument((args, keywords)))  # noqa: SLF001  (it has handed its call over)
    args, options, _ = arranged(program.plan, args, keywords)
    check_count(program.plan, args)
    arrays = _placeholders_in(op.label, program.plan, args)
    _check_takes_no_values(program.plan, args)
    if not op.is_large:
        _check_index_range(op.label, _narrow_size(run.plan.symbols, program.plan, args), program.plan, arrays)
    return KernelLaunch(program, _as_declared(op.label, program, arrays), args, options)


def _placeholders_in(label: str, plan: LaunchPlan, args: tuple[Any, ...]) -> list[GivenArray]:
    arrays = list(arrays_of(plan, args))
    for array in arrays:
        if host.is_array(array.value) and (array.is_for_an_array or array.value.ndim):
            raise not_its_array(label, f"{array.name} of {plan.label}")
    return [array for array in arrays if type(array.value) is Placeholder]


def _leaves(plan: LaunchPlan, args: tuple[Any, ...]) -> Iterator[tuple[str, Slot, Any]]:
    from ..launch.structs import leaves

    for slot, argument in zip(plan.slots, args, strict=True):
        yield from leaves(slot, argument, slot.parameter.name)


def _check_takes_no_values(plan: LaunchPlan, args: tuple[Any, ...]) -> None:
    """Refuse an array for a parameter that is passed by value, which would be read before any launch has run."""
    for path, leaf, value in _leaves(plan, args):
        takes_arrays = is_tensor_map(value) or isinstance(leaf.parameter.type, (Pointer, Strided, Opaque))
        if not takes_arrays and any(type(item) is Placeholder for item in held_values(value)):
            subject = f"{plan.label}: {path}"
            raise ArgumentError(f"{subject} is no pointer, and in the body of a function an array has no values")


def _as_declared(label: str, program: Program, arrays: list[GivenArray]) -> LaunchPlan:
    """Return the kernel's plan, in which no array is written that the function says is not.

    Code often cannot show that it only reads through a `void*`. Where it shows a write, `mutates` is wrong.
    """
    is_writable = {array.name: array.value.is_writable for array in arrays}
    for array in arrays:
        access = program.signature.access(array.name)
        if access and access.writes and not array.value.is_writable:
            raise not_in_mutates(label, f"{program.info.label} writes its {array.name}", array.value)

    def as_declared(slot: Slot, path: str) -> Slot:
        if is_writable[path]:
            return slot
        checks = [check for check in slot.checks if check.attribute != "writable"]
        return slot.replace(is_written=False, checks=tuple(checks))

    slots = [with_array_slots(slot, slot.parameter.name, is_writable, as_declared) for slot in program.plan.slots]
    return program.plan.replace(slots=tuple(slots))


def _check_index_range(label: str, narrow_size: str | None, plan: LaunchPlan, arrays: list[GivenArray]) -> None:
    """Refuse an array that a kernel with 32-bit sizes may not be able to index."""
    for array in arrays if narrow_size else ():
        if array.value.span() >= LARGE:
            raise ArgumentError(
                f"{label}: {array.name} spans {array.value.span():,} elements, and {plan.label} takes "
                f"{narrow_size} in 32 bits or fewer, so its indices may overflow. If they do not, say `large=True`"
            )


def _narrow_size(symbols: Symbols, plan: LaunchPlan, args: tuple[Any, ...]) -> str | None:
    """Name a parameter of 32 bits or fewer that gets a size. Once a guard has fixed one, any integer may be that."""
    for path, leaf, value in _leaves(plan, args):
        dtype = dtype_in(leaf.parameter.type) or ""
        if "int" not in dtype or dtypes.SIZES.get(dtype, 8) >= 8:
            continue
        for number in held_values(value):
            is_a_size = type(number) is Symbol and number.is_a_size
            if is_a_size or (type(number) is not Placeholder and number is not None and symbols.has_fixed_a_size):
                return path
    return None


def not_its_array(label: str, subject: str) -> ArgumentError:
    return ArgumentError(
        f"{label}: {subject} needs an array that the function was given, or has made. "
        "Make it an argument of the function"
    )


def not_in_mutates(label: str, fact: str, array: Placeholder) -> ArgumentError:
    if array.buffer.name:
        return ArgumentError(f"{label}: {fact}, which is the argument {array.buffer.name}. List that in `mutates`")
    return ArgumentError(f"{label}: {fact}, which is an argument that is not in `mutates`, or the copy of an argument")


def with_array_slots(
    slot: Slot, path: str, is_written: Mapping[str, bool], change: Callable[[Slot, str], Slot]
) -> Slot:
    """Return a slot with a change to each part that holds an array. `is_written` has those, by their paths."""
    type_ = slot.parameter.type
    if isinstance(type_, Vector) and slot.members:
        # All of its elements have one slot. One that holds an array speaks for them, and a written one first.
        def weight(element: str) -> int:
            return max((1 + is_written[inner] for inner in is_written if inner.startswith(element)), default=0)

        speaker = max((f"{path}[{index}]" for index in range(type_.count)), key=weight, default=path)
        return slot.replace(members=(with_array_slots(slot.members[0], speaker, is_written, change),))
    if slot.members:
        members = [
            with_array_slots(member, f"{path}.{member.parameter.name}", is_written, change) for member in slot.members
        ]
        return slot.replace(members=tuple(members))
    return change(slot, path) if path in is_written else slot
