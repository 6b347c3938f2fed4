"""A call with the arrays of other libraries. NumPy's arrays take their place on the host, and device arrays on CUDA."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import combinations
from typing import Any

from ..backends import devices
from ..backends.strided import strided_view
from ..interop import cuda_objects, foreign, host
from ..interop.view import ArrayView, Mismatch, describe
from ..launch import capture
from ..launch.array_types import array_type
from ..launch.device_array import DeviceArray
from ..model import dtypes
from ..model.errors import ArgumentError
from .call import Call, has_a_protocol, is_an_array, map_outputs
from .definition import Definition
from .libraries import is_foreign

Route = Callable[[Definition, tuple[Any, ...], dict[str, Any]], Any]


def call(definition: Definition, given: Call, route: Route) -> Any:
    """Call an op again, with each foreign array replaced. An output that the caller has given comes back as it was."""
    label, originals = definition.label, {}
    for name, array in given.arrays.items():
        if is_foreign(array):
            originals[name] = array
    arrays, views = {}, list[ArrayView]()
    for name, array in originals.items():
        with _naming(label, name):
            arrays[name] = _replacement(array, definition.writes(name), views)
    for first, second in combinations(originals, 2):
        with _naming(label, second):
            foreign.check_same_order(originals[second], originals[first], first)

    with _in_order_with(views, label, given.stream) as stream:
        args, keywords = _spelled(definition, given, arrays | stream)
        result = definition.fast_path(args, keywords)
        if result is NotImplemented:
            result = route(definition, args, keywords)
    by_replacement = {id(arrays[name]): array for name, array in originals.items()}
    return map_outputs(lambda output: by_replacement.get(id(output), output), result)


@contextmanager
def _naming(label: str, name: str) -> Iterator[None]:
    try:
        yield
    except Mismatch as mismatch:
        raise ArgumentError(f"{label}: {name} {mismatch}") from mismatch.__cause__


def _replacement(value: Any, is_written: bool, views: list[ArrayView]) -> Any:
    """Return an array that ops have code for. If the value is on CUDA, add its view to `views`."""
    if host.is_array(value):
        return foreign.numpy_array(value, is_written)
    array = foreign.bare(value)
    if not (is_an_array(array) or has_a_protocol(array)):
        raise Mismatch("an array", describe(array))
    if not (is_foreign(array) or host.is_array(array)):
        return array
    view = foreign.cuda_view(array, is_written)  # Before NumPy, which would copy numba's array to the host.
    if view is None:
        return foreign.numpy_array(value, is_written)
    views.append(view)
    return _device_array(array, view)


def _device_array(array: Any, view: ArrayView) -> Any:
    """Return a device array over the memory of a CUDA array, which it keeps alive. The view learns its device."""
    if view.dtype not in dtypes.SIZES:
        raise Mismatch("an array of numbers", describe(array))
    if not view.has_whole_strides or view.start % view.itemsize:
        got = f"one at {view.start:#x} with strides of {view.byte_strides} bytes"
        raise Mismatch(f"an address and strides that are multiples of {view.itemsize} bytes", got)
    device = devices.owner(array)
    assert device is not None
    view.device = device.native
    lowest, nbytes = view.extent
    span = DeviceArray(device, view.start + lowest, array_type((nbytes,), "uint8"), owner=(array, view))
    return strided_view(span, view.dtype, -lowest, tuple(map(int, view.shape)), tuple(map(int, view.element_strides)))


@contextmanager
def _in_order_with(views: list[ArrayView], label: str, given_stream: Any) -> Iterator[dict[str, int]]:
    """Order a call with the streams of foreign CUDA arrays, as one launch would be. Yield its `stream=`, if any."""
    if not views:
        yield {}
        return
    from ..backends.cuda.device import open_device
    from ..backends.cuda.streams import Streams

    capture.refuse(f"a call of {label} on the arrays of another CUDA library", "copy them into device arrays")
    with _naming(label, "stream"):
        handle = None if given_stream is None else cuda_objects.stream_handle(given_stream)
    context = open_device(views[0].device).context
    on_this_device = [view for view in views if view.device == context.ordinal]  # The op refuses any other.
    streams = Streams(handle, on_this_device, context)
    stream, others = streams.choose()
    with context:
        streams.before_launch(stream, others)
        yield {"stream": stream} if stream else {}
        streams.after_launch(stream, others)


def _spelled(definition: Definition, given: Call, changes: dict[str, Any]) -> tuple[tuple[Any, ...], dict[str, Any]]:
    """Return the arguments of a call, with changes by name. One that the call had left out becomes a keyword."""
    names = definition.argument_names[: len(given.args)]
    args = tuple([changes.get(name, value) for name, value in zip(names, given.args, strict=True)])
    meanings = dict(definition.interface[-1])
    by_name = {meanings.get(keyword, keyword): value for keyword, value in given.keywords.items()}
    spellings = {name: keyword for keyword, name in meanings.items()}
    return args, {spellings.get(name, name): value for name, value in (by_name | changes).items() if name not in names}
