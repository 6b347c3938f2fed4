"""What the arrays of a call choose: the device, and the dtype variant."""

from __future__ import annotations

from ..model import dtypes
from ..model.signature import in_order

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from ..backends.device import Device
    from ..model.description import EntryPointInfo


def device_of_arrays(args: tuple[Any, ...]) -> Device | None:
    """The first argument that is on a device decides."""
    from ..backends import devices

    return next(filter(None, map(devices.owner, args)), None)


def dtypes_of_arrays(info: EntryPointInfo, args: tuple[Any, ...]) -> tuple[tuple[str, str], ...]:
    """The dtype that the arrays choose, by the path of each implementation for which they choose one."""
    chosen = []
    for implementation in info.implementations:
        names = [parameter.name for parameter in in_order(implementation.declaration.parameters, info.order)]
        arguments = dict(zip(names, args, strict=False))
        if implementation.dtype_from in arguments:
            from ..backends import devices

            dtype = devices.dtype_of(arguments[implementation.dtype_from])
            if dtype in dtypes.SIZES:
                chosen.append((implementation.path, dtype))
    return tuple(chosen)
