"""`lux.tensor_map`: an array, and how TMA is to cut it into boxes."""

from __future__ import annotations

from collections.abc import Sequence
from operator import index
from typing import Any, NamedTuple, NoReturn, SupportsIndex

from ..model.errors import ArgumentError


class Tiling(NamedTuple):
    """The options of a tensor map. Its axes are in the array's order."""

    box: tuple[int, ...]
    swizzle: int
    steps: tuple[int, ...]
    l2_promotion: int
    nan_fill: bool


class tensor_map:
    """Pass an array as a `CUtensorMap`, through which a kernel copies boxes of it with TMA.

    The launch checks the array and encodes the map. So it follows the array's device and stream, and keeps it alive.
    A kernel's coordinates begin with the last axis, and everything here with the first.

    The parameter, or its struct, must be `const __grid_constant__`. Nothing checks that `box` and the dtype are those
    that the kernel expects. For im2col, interleaved layouts and maps in global memory, use cuda-bindings.

    Args:
        array: An array of one to five axes. The last one is contiguous, and none is empty. Its address and its other
            strides are multiples of 16 bytes. So is its last axis, unless the code shows that nothing is stored there.
        box: The elements of one box along each axis, from 1 to 256. The last comes to a multiple of 16 bytes.
        swizzle: The span of the swizzle in shared memory: 32, 64 or 128 bytes, or 0 for none. A box's row fits in it.
        steps: The step along each axis within a box, from 1 to 8, and 1 last. The default takes every element.
        l2_promotion: The size in which L2 fetches from memory: 64, 128 or 256 bytes, or 0 to leave it.
        nan_fill: Whether a load gives NaN outside the array, and not zero. It needs floats of 16 bits or more.

    Raises:
        ArgumentError: A size is no integer.

    Example:
        source, target = lux.tensor_map(x, box=(64, 32), swizzle=128), lux.tensor_map(out, box=(64, 32), swizzle=128)
        copy(source, target, grid=(x.shape[1] // 32, x.shape[0] // 64), block=1)
    """

    __lux_tensor_map__ = True  # Each bundled runtime has this class. They know each other's by this.
    array: Any
    tiling: Tiling

    def __init__(
        self,
        array: Any,
        box: Sequence[SupportsIndex],
        *,
        swizzle: SupportsIndex = 0,
        steps: Sequence[SupportsIndex] | None = None,
        l2_promotion: SupportsIndex = 0,
        nan_fill: bool = False,
    ) -> None:
        try:
            lengths = tuple(map(index, box))
            step_sizes = (1,) * len(lengths) if steps is None else tuple(map(index, steps))
            tiling = Tiling(lengths, index(swizzle), step_sizes, index(l2_promotion), bool(nan_fill))
        except TypeError:
            raise ArgumentError(
                "lux.tensor_map needs sequences of integers for box and steps, and integers for swizzle and "
                f"l2_promotion; got {box=}, {steps=}, {swizzle=} and {l2_promotion=}"
            ) from None
        vars(self).update(array=array, tiling=tiling)

    def __setattr__(self, name: str, value: object) -> NoReturn:
        raise AttributeError("a lux.tensor_map cannot be changed: make another")

    @property
    def shape(self) -> Any:
        """The array's shape. Having one makes this a `lux.Array` to type checkers."""
        return self.array.shape

    def with_array(self, array: Any) -> tensor_map:
        """Return the same map of another array."""
        return tensor_map(array, **self.tiling._asdict())

    def __repr__(self) -> str:
        options = ", ".join(f"{name}={value}" for name, value in self.tiling._asdict().items())
        return f"lux.tensor_map({self.array!r}, {options})"
