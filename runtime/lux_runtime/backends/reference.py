"""Calling an author's NumPy reference, and making sure that it has written its results."""

import dis
import inspect
import sys
from collections.abc import Callable, Collection, Mapping, Sequence
from functools import cache, cached_property
from pkgutil import resolve_name
from types import CodeType, FrameType
from typing import Any

from ..interop import host
from ..interop.view import held_values, with_replaced
from ..model.errors import KernelNotFound, LaunchError
from ..model.variants import Specialization

GEOMETRY_KEYWORDS = ("threads", "grid", "block")
_BY_POSITION = (inspect.Parameter.POSITIONAL_ONLY, inspect.Parameter.POSITIONAL_OR_KEYWORD)
_POISONS = (0xA5, 0x5A)
_FLOAT_POISONS = (0xFF, 0x7B)  # A NaN, which `out += x` leaves as it is, and a number too large to notice an addition.
_CHANCE_OF_POISON = 1 / 16  # More than that of any one value among narrow integers.
_MAX_BYTES_TO_SEARCH = 8192  # Up to this, to search an array's bytes is quicker than NumPy's comparison.
_CHANGEABLE = frozenset((dict, list, tuple))  # A reference could replace an array that one of these holds.


class AuthorFunction:
    """A reference or a `cases` function. It gets the variant's values as keywords, as far as it names them."""

    def __init__(self, path: str, specialization: Specialization, names: Sequence[str] = ()) -> None:
        self.path = path
        self._module, _, self._attribute = path.partition(":")
        self.names = names  # Of the kernel's parameters.
        self.keywords = {
            "dtype": specialization.dtype,
            "size": specialization.size,
            "flags": specialization.flags,
            **dict(specialization.params),
        }

    def function(self) -> Callable[..., Any]:
        function: Callable[..., Any] | None = getattr(sys.modules.get(self._module), self._attribute, None)
        try:
            return function or resolve_name(self.path)
        except (ImportError, AttributeError) as error:
            raise KernelNotFound(f"cannot import {self.path}: {error}") from error

    @cached_property
    def _parameters(self) -> Mapping[str, inspect.Parameter]:
        try:
            return inspect.signature(self.function()).parameters
        except ValueError:
            return {}

    @cached_property
    def receivers(self) -> dict[str, int]:
        """The position of the kernel's argument that each of its parameters gets, by the parameter's name.

        One that has the name of a kernel's parameter gets that argument. The others get what is left, in order.
        """
        positions = {}
        for position, name in enumerate(self.names):
            own_name = name if name in self._parameters else f"{name}_"  # As for `in`.
            if own_name in self._parameters and own_name not in positions:
                positions[own_name] = position
        left = [position for position in range(len(self.names)) if position not in positions.values()]
        others = [name for name in self._positional_names() if name not in positions]
        return positions | dict(zip(others, left, strict=False))

    def _positional_names(self) -> list[str]:
        return [name for name, parameter in self._parameters.items() if parameter.kind in _BY_POSITION]

    def takes(self, keyword: str) -> bool:
        takes_any = any(parameter.kind == parameter.VAR_KEYWORD for parameter in self._parameters.values())
        return (takes_any or keyword in self._parameters) and keyword not in self.receivers

    @cached_property
    def takes_only_arguments(self) -> bool:
        """Whether it takes the kernel's arguments, by position and in their order, and no keyword."""
        in_order = {name: position for position, name in enumerate(self._positional_names())}
        return self.receivers == in_order and not any(map(self.takes, (*self.keywords, *GEOMETRY_KEYWORDS)))

    def call(self, args: Sequence[Any], **more: Any) -> Any:
        keywords = {name: value for name, value in (self.keywords | more).items() if self.takes(name)}
        keywords |= {name: args[position] for name, position in self.receivers.items()}
        positional = []
        for name in self._positional_names():
            if name not in keywords:
                break
            positional.append(keywords.pop(name))
        positional += [value for position, value in enumerate(args) if position not in self.receivers.values()]
        return self.function()(*positional, **keywords)

    @cached_property
    def code(self) -> CodeType | None:
        return getattr(inspect.unwrap(self.function()), "__code__", None)

    def _locals_in(self, action: str) -> set[str]:
        """Return the variables that its code has a "LOAD" or a "STORE" of."""
        if self.code is None:
            return set()
        found = set(self.code.co_cellvars if action == "LOAD" else ())
        for instruction in dis.get_instructions(self.code):
            if "_FAST" in instruction.opname or "_DEREF" in instruction.opname:
                names = instruction.argval if isinstance(instruction.argval, tuple) else (instruction.argval,)
                actions = [word for word in instruction.opname.split("_") if word in ("LOAD", "STORE")]
                found.update(name for name, done in zip(names, actions, strict=False) if done == action)
        return found

    def heeds(self, keyword: str) -> bool:
        """Tell whether it takes a keyword, other than into a `**rest` that it never reads."""
        rest = [name for name, parameter in self._parameters.items() if parameter.kind == parameter.VAR_KEYWORD]
        is_read = keyword in self._parameters or not self.code or not self._locals_in("LOAD").isdisjoint(rest)
        return self.takes(keyword) and is_read

    @cached_property
    def assigned(self) -> set[str]:
        """The parameters that it may assign to, as in `out = 2 * x`."""
        return self._locals_in("STORE") & self.receivers.keys()


def run_reference(reference: AuthorFunction, args: Sequence[Any], options: dict[str, Any]) -> None:
    arrays = None if _CHANGEABLE.isdisjoint(map(type, args)) else _arrays_in(args)
    if reference.takes_only_arguments:
        returned = reference.function()(*args)
    else:
        returned = reference.call(args, **{name: options.get(name) for name in GEOMETRY_KEYWORDS})
    if returned is not None:
        results = list(filter(_is_of_numpy, held_values(returned)))
        if results and not any(_is_view_of(result, array) for result in results for array in _arrays_in(args)):
            raise LaunchError(f"{reference.path} returned a new array; a reference writes into its arguments")
    if arrays and not {*map(id, arrays)} <= {*map(id, held_values(args))}:
        raise LaunchError(f'{reference.path} replaced an array in a struct; write into it, as in p["out"][...] = ...')


def _arrays_in(args: Sequence[Any]) -> list[Any]:
    return list(filter(host.is_array, held_values(args)))


def _is_of_numpy(value: Any) -> bool:
    return host.is_array(value) or isinstance(value, getattr(sys.modules.get("numpy"), "generic", ()))


def _is_view_of(value: Any, array: Any) -> bool:
    return value is array or bool(sys.modules["numpy"].may_share_memory(value, array))


def run_checked(
    reference: AuthorFunction,
    args: Sequence[Any],
    options: dict[str, Any],
    written: Collection[int],
    outputs: Mapping[str, Any],
    written_within: Sequence[Any] = (),
) -> None:
    """Run a reference, and raise LaunchError where it has failed to write.

    `written` are the positions of the arguments that the kernel writes, and `written_within` such arrays in structs.
    `outputs` must be written in full.
    """
    before = _contents_of_assigned(reference, args, written) if reference.assigned else {}
    for array in outputs.values():
        array[...] = _poison(array.dtype, 0)[0]
    run_reference(reference, args, options)
    if any(map(_looks_unwritten, outputs.values())):
        outputs = {name: array for name, array in outputs.items() if array.size}
        all_written = _arrays_in([*(args[position] for position in written), *written_within])
        writes_only_outputs = sum(array.size > 0 for array in all_written) == len(outputs)
        _try_another_poison(reference, args, options, outputs, writes_only_outputs)
    for name, content in before.items():
        is_unchanged = args[reference.receivers[name]].tobytes() == content
        if is_unchanged and _is_only_assigned_to(reference, args, options, name):
            raise LaunchError(f"{reference.path} assigns to {name}, which writes nothing; write {name}[...] = ...")


def _contents_of_assigned(reference: AuthorFunction, args: Sequence[Any], written: Collection[int]) -> dict[str, bytes]:
    """Return the bytes of each array that is written, and whose parameter the reference may assign to."""
    contents = {}
    for name in reference.assigned:
        position = reference.receivers[name]
        if position in written and host.is_array(args[position]) and args[position].size:
            contents[name] = args[position].tobytes()
    return contents


@cache
def _poison(dtype: Any, choice: int) -> tuple[Any, bytes]:
    """Return a poisoned element as an array with no axes, and the first bytes of it, by which it is known."""
    byte = bytes([(_POISONS if dtype.kind in "biu" else _FLOAT_POISONS)[choice]])
    element = sys.modules["numpy"].frombuffer(byte * dtype.itemsize, dtype).reshape(())
    return element, byte * min(dtype.itemsize, 8)


def _is_poison(array: Any, choice: int) -> Any:
    _, word = _poison(array.dtype, choice)
    return (host.as_bytes(array).view(f"u{len(word)}") == int.from_bytes(word))[:: array.itemsize // len(word)]


def _looks_unwritten(output: Any) -> bool:
    if output.nbytes <= _MAX_BYTES_TO_SEARCH and output.tobytes().find(_poison(output.dtype, 0)[1]) < 0:
        return False
    is_suspect = _is_poison(output, 0)
    is_narrow = output.dtype.kind in "iu" and output.itemsize < 4
    return bool(is_suspect.mean() >= _CHANCE_OF_POISON if is_narrow else is_suspect.any())


def _try_another_poison(
    reference: AuthorFunction,
    args: Sequence[Any],
    options: dict[str, Any],
    outputs: Mapping[str, Any],
    writes_only_outputs: bool,
) -> None:
    """Tell by a dry run whether a result equals the poison by chance, or keeps it, as a NaN does in `out *= 0`.

    If the reference writes other arrays too, the dry run starts from what it left there, so its results are no use.
    """
    copies = {id(output): output.copy() for output in outputs.values()}
    for copy in copies.values():
        copy[...] = _poison(copy.dtype, 1)[0]
    run_reference(reference, _on_copies(args, copies), options)
    for name, output in outputs.items():
        is_unwritten = _is_poison(output, 0)
        if writes_only_outputs or output.dtype.kind in "biu":
            is_unwritten &= _is_poison(copies[id(output)], 1)
        if count := int(is_unwritten.sum()):
            raise LaunchError(
                f"{reference.path} left {count:,} of the {output.size:,} elements of {name} unwritten, or only added "
                f"to them. Write them all, as in {name}[...] = ..., or list {name} in `zeroed`"
            )
        if writes_only_outputs:
            output[...] = copies[id(output)]


def _is_only_assigned_to(reference: AuthorFunction, args: Sequence[Any], options: dict[str, Any], name: str) -> bool:
    """Tell whether it never tries to write this parameter's array, and ends with another value under that name."""
    from concurrent.futures import ThreadPoolExecutor
    from contextvars import copy_context

    array = args[reference.receivers[name]]
    read_only = last_value = host.read_only(array)

    def note_last_value(frame: FrameType, event: str, _: object) -> None:
        nonlocal last_value
        if event == "return" and frame.f_code is reference.code:
            last_value = frame.f_locals.get(name, read_only)

    dry_run_args = _on_copies(args, {id(array): read_only})
    # This thread may have a profiler, which Python has no way to put back.
    with ThreadPoolExecutor(1, initializer=sys.setprofile, initargs=(note_last_value,)) as thread:
        try:
            thread.submit(copy_context().run, run_reference, reference, dry_run_args, options).result()
        except ValueError:
            return False
    is_new = isinstance(last_value, (int, float, list)) or _is_of_numpy(last_value)
    return is_new and not _is_view_of(last_value, array)


def _on_copies(args: Sequence[Any], substitutes_by_id: Mapping[int, Any]) -> list[Any]:
    """Return the arguments for a dry run, which must change none of the caller's arrays."""

    def replace(value: Any) -> Any:
        if id(value) in substitutes_by_id:
            return substitutes_by_id[id(value)]
        return value.copy() if host.is_array(value) and value.flags.writeable else value

    return [with_replaced(value, replace) for value in args]
