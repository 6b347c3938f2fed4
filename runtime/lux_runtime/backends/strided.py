"""Views of device arrays with any strides, and their copies. Only the body of a function can make such a view."""

from math import gcd
from typing import Any

from ..interop import resident
from ..interop.view import ArrayView
from ..launch import capture
from ..launch.allocator import Allocator, Gather
from ..launch.array_types import ArrayType, array_type
from ..model.errors import ArgumentError


class StridedArray:
    """A view that is not contiguous. Every copy of the runtime may read it: see `interop.resident`."""

    def __init__(self, span: Any, first: int, type_: ArrayType, strides: tuple[int, ...]) -> None:
        self.span = span  # A device array of its bytes, from the lowest to the highest.
        self.first = first  # The bytes before its first element there.
        self.dtype, self._dtype_name, self.shape, self.size, self.nbytes = type_
        self.strides = strides  # In bytes.

    @property
    def __lux_strided__(self) -> tuple[Any, ...]:
        backend, device, memory, _, _, _, offset, *rest = self.span.__lux_resident__
        if isinstance(memory, int):
            memory += self.first
        else:
            offset += self.first
        return backend, device, memory, self._dtype_name, self.shape, self.nbytes, offset, *rest

    @property
    def native(self) -> Any:
        """The memory of its span, which is handed over."""
        return self.span.native

    def numpy(self) -> Any:
        """Copy it to the host, with its strides."""
        return self._within(self.span.numpy())

    def write(self, values: Any) -> None:
        """Replace its elements with those of a host array, and keep what lies between them."""
        data = self.span.numpy()
        self._within(data)[...] = values
        self.span.write(data)

    def _within(self, data: Any) -> Any:
        import numpy

        return numpy.ndarray(self.shape, self.dtype, data, self.first, self.strides)


def strided_view(base: Any, dtype: str, offset: int, shape: tuple[int, ...], strides: tuple[int, ...]) -> Any:
    """View a device array of any copy of the runtime. The result is of the base's class if it is contiguous.

    `offset` is in bytes from the base's first element. `strides` are in elements, and may be zero or negative.
    """
    if not hasattr(base, "__lux_resident__"):
        raise ArgumentError("an array from a package of the first hatch-lux has no views: make it with this `lux`")
    type_ = array_type(shape, dtype)
    itemsize = type_[0].itemsize
    byte_strides = tuple([stride * itemsize for stride in strides])
    layout = ArrayView(address=None, device=None, dtype=dtype, itemsize=itemsize, shape=shape, strides=byte_strides)
    lowest, nbytes = layout.extent
    start = offset + lowest if nbytes else 0
    if not 0 <= start <= base.nbytes - nbytes:
        raise ArgumentError(f"a view of bytes {start} to {start + nbytes} does not lie within {base!r}")
    span = base.reshape(-1).view("uint8")[start : start + nbytes]
    elements = span.view(dtype)  # This refuses a start that is not aligned.
    return elements.reshape(shape) if layout.is_contiguous else StridedArray(span, -lowest, type_, byte_strides)


def copy_into(device: Allocator, target: Any, source: Any, stream: int = 0) -> None:
    """Copy a view into a contiguous array of its shape and dtype, which it does not overlap.

    The copy is in order with the launches of `stream`, where the backend has streams. A capture keeps it.
    """
    if (target.shape, target.dtype) != (source.shape, source.dtype):
        raise ArgumentError(f"{target!r} cannot hold a copy of {source.dtype}{list(source.shape)}")
    if not target.nbytes:
        return
    gather = gather_of(device, target, source)
    if capture.open_captures:
        written = capture.use_of(gather.target, target, is_written=True)
        capture.note((written, capture.use_of(gather.span, source, is_written=False)), is_a_launch=False)
    device.gather(gather, stream)


def gather_of(device: Allocator, target: Any, source: Any) -> Gather:
    """Describe what `copy_into` does, for arrays that are not empty."""
    target_view, source_view, span = [_view_on(device, array) for array in (target, source, resident.span_of(source))]
    return _gather_for(target_view, source_view, span, device.widest_move)


def _view_on(device: Allocator, array: Any) -> ArrayView:
    view = resident.view_of(array, device.backend)
    if view is None or view.device != device.native:
        raise ArgumentError(f"a copy on {device.name} needs arrays that are there; got {resident.span_of(array)!r}")
    return view


def _gather_for(target: ArrayView, source: ArrayView, span: ArrayView, widest: int) -> Gather:
    """Describe a copy with as few axes, and as wide a move, as the layouts allow."""
    axes = [(source.itemsize, 1)]  # The bytes of an element are the innermost axis.
    for length, stride in reversed(source.steps):
        inner_length, inner_stride = axes[-1]
        if stride == inner_length * inner_stride:
            axes[-1] = inner_length * length, inner_stride
        else:
            axes.append((length, stride))
    (row_bytes, _), *outer = axes
    width = gcd(widest, target.start, source.start, row_bytes, *[stride for _, stride in outer])
    if row_bytes == width and outer:
        return Gather(target, span, source.start - span.start, width, tuple(outer))
    return Gather(target, span, source.start - span.start, width, ((row_bytes // width, width), *outer))
