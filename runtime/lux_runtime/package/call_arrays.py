"""What the arrays of a call choose: the device, and the dtype variant."""

from __future__ import annotations

from ..interop.view import unwrapped
from ..model import dtypes
from ..model.signature import in_order

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator
    from typing import Any

    from ..backends.device import Device
    from ..model.description import EntryPointInfo, Implementation


def _leaves(value: Any) -> Iterator[Any]:
    """What a dict or a sequence holds, at any depth, in order. It may hold itself."""
    waiting, seen = [value], set()
    while waiting:
        item = waiting.pop()
        if not isinstance(item, (dict, tuple, list)):
            yield unwrapped(item)
        elif id(item) not in seen:
            seen.add(id(item))
            waiting += reversed(item.values() if isinstance(item, dict) else item)


def device_of_arrays(args: tuple[Any, ...]) -> Device | None:
    """The first array that is on a device decides, be it an argument or a field of one."""
    from ..backends import devices

    return next(filter(None, map(devices.owner, _leaves(args))), None)


def dtypes_of_arrays(info: EntryPointInfo, args: tuple[Any, ...]) -> tuple[tuple[str, str], ...]:
    """The dtype that the arrays choose, by the path of each implementation for which they choose one."""
    chosen = [(each.path, _dtype(info, each, args)) for each in info.implementations if each.dtype_from]
    return tuple([(path, dtype) for path, dtype in chosen if dtype and dtype in dtypes.SIZES])


def _dtype(info: EntryPointInfo, implementation: Implementation, args: tuple[Any, ...]) -> str | None:
    """Most often it is that of the parameter `dtype_from`, which is an array."""
    from ..backends import devices

    names = [parameter.name for parameter in in_order(implementation.declaration.parameters, info.order)]
    arguments = dict(zip(names, args, strict=False))
    dtype = devices.dtype_of(unwrapped(arguments.get(implementation.dtype_from or "")))
    if dtype in dtypes.SIZES and dtype not in dtypes.PARTS:
        return dtype
    from . import dtype_choice

    if implementation.builds:
        return dtype_choice.from_builds(info, implementation, arguments)
    if dtype is None:  # No compiler has shown the fields yet. A typed one will check this guess.
        arrays = [
            leaf for leaf in _leaves(arguments.get(implementation.dtype_from or "")) if getattr(leaf, "shape", ())
        ]
        return next(filter(None, map(devices.dtype_of, arrays)), None)
    return dtype_choice.from_spelling(implementation, dtype)
