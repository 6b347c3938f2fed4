"""`ArrayView`: what a launch needs to know of an array, whichever library made it. And `lux.pointer`."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterable, Iterator
from math import prod
from typing import Any

from ..model import dtypes
from ..model.errors import BackendUnavailable

Location = tuple[int | None, int]  # A CUDA device's ordinal; or None, and an address that tells it.
RecordField = tuple[str, int, str, int, "RecordFields"]  # (name, offset, dtype, size in bytes, its own fields)
RecordFields = tuple[RecordField, ...]


LEGACY_STREAM = 1  # Stream 0, as the driver, DLPack and the array interface all name it.
WORD_BYTES = 4
ADDRESS_BYTES = 8


class Mismatch(Exception):
    """An argument does not fit. The launch turns this into an ArgumentError that names kernel and parameter."""

    def __init__(self, need: str, got: str, path: str = "", limit_of: str = "") -> None:
        super().__init__(f"needs {need}; got {got}")
        self.need = need
        self.limit_of = limit_of  # The backend, if the argument is only too large for its device.
        self.path = path  # From the argument to the part of it that does not fit, such as ".layers[2].bias".
        self.spelling = ""  # The type of that part.

    def within(self, step: str, spelling: str) -> Mismatch:
        """Return this error as seen from the struct or the array that reaches the part by `step`."""
        self.spelling = self.spelling if self.path else spelling
        self.path = step + self.path
        return self


class pointer:
    """Pass an array by the address of its first element. The caller answers for its layout and its dtype.

    Its device, its alignment and whether it is writable are still checked, and the launch still follows its stream.
    WebGPU and Metal need a contiguous array, so there it skips only the check of the dtype. Of a NumPy view, only
    its own elements are copied back.

    Args:
        array: Any array that a kernel takes. On CUDA it may have any strides.

    Example:
        row_sums(lux.pointer(x[:, :64]), x.stride(0), out, grid=len(x))
    """

    __slots__ = ("array",)
    __lux_pointer__ = True  # Each bundled runtime has this class. They know each other's by this, and read `array`.

    def __init__(self, array: Any) -> None:
        self.array = array

    @property
    def shape(self) -> Any:
        """The array's shape. Having one makes this a `lux.Array` to type checkers."""
        return self.array.shape

    def __repr__(self) -> str:
        return f"lux.pointer({self.array!r})"


def is_tensor_map(value: Any) -> bool:
    return hasattr(type(value), "__lux_tensor_map__")


def unwrapped(value: Any) -> Any:
    """Return the array within a `lux.pointer` or a `lux.tensor_map`, and any other value as it is."""
    return value.array if hasattr(type(value), "__lux_pointer__") or is_tensor_map(value) else value


def held_values(value: Any) -> Iterator[Any]:
    """Yield what a dict or a sequence holds, at any depth, in order. It may hold itself."""
    waiting, seen = [value], set()
    while waiting:
        item = waiting.pop()
        if not isinstance(item, (dict, tuple, list)):
            yield unwrapped(item)
        elif id(item) not in seen:
            seen.add(id(item))
            waiting += reversed(item.values() if isinstance(item, dict) else item)


def with_replaced(value: Any, replace: Callable[[Any], Any]) -> Any:
    """Return an argument with each thing that it holds put through `replace`. It must not hold itself."""
    if is_tensor_map(value):
        return value.with_array(replace(value.array))
    if unwrapped(value) is not value:
        return type(value)(replace(value.array))
    if isinstance(value, dict):
        return {name: with_replaced(item, replace) for name, item in value.items()}
    if isinstance(value, (tuple, list)):
        items = [with_replaced(item, replace) for item in value]
        return type(value)(*items) if hasattr(value, "_fields") else type(value)(items)
    return replace(value)


def describe(value: Any) -> str:
    """Name a value in a few words, however large it is."""
    kind = type(value)
    if value is None or (kind in (bool, int, float, str) and sys.getsizeof(value) < 120):
        return repr(value)
    if unwrapped(value) is not value:
        return f"lux.{kind.__name__} of {describe(value.array)}"
    package = kind.__module__.partition(".")[0]
    words = f"a {kind.__name__}" if package == "builtins" else f"a {package}.{kind.__name__}"
    if hasattr(value, "dtype"):
        words += f" of {dtypes.name_of(value.dtype)}"
    if hasattr(value, "data_ptr"):
        words += f" on {value.device}"
    return words


class Stream:
    """How a launch is ordered with the other work on a CUDA array. Each library has one of these ways."""

    __slots__ = ("announce", "current", "is_default", "must_finish", "pending")

    def __init__(
        self,
        *,
        current: Callable[[int], int] | None = None,
        pending: Callable[[], int | None] | None = None,
        announce: Callable[[int], object] | None = None,
        must_finish: bool = False,
        is_default: bool = False,
    ) -> None:
        self.current = current  # Gives the library's current stream on a device. A launch goes there by default.
        self.pending = pending  # Gives the stream that may still be working on the array.
        self.announce = announce  # Tells the library the launch's stream, so that it makes that stream wait.
        self.must_finish = must_finish  # The library cannot wait for a launch, so the call does before it returns.
        self.is_default = is_default  # The array belongs to the default stream, wherever the launch goes.


def address_bytes(address: int) -> bytes:
    return address.to_bytes(ADDRESS_BYTES, "little")


class ArrayView:
    """An array as a plan's checks read it, by name. An attribute that is None is not known, or does not apply."""

    __slots__ = (
        "address", "array", "device", "dtype", "encode", "fields", "is_copy", "is_last", "itemsize", "memory", "offset",
        "shape", "stream", "strides", "writable",
    )  # fmt: skip

    def __init__(
        self,
        *,
        address: int | None,
        device: Any,
        dtype: str | None,
        itemsize: int,
        shape: tuple[int, ...],
        strides: tuple[int, ...] | None = None,
        writable: bool = True,
        is_copy: bool = False,
        stream: Stream | None = None,
        fields: RecordFields | None = None,
        memory: Any = None,
        offset: int = 0,
        is_last: bool = True,
        array: Any = None,
    ) -> None:
        self.address = address  # None for a host array, which is copied, and for a backend that has no addresses.
        self.device = device  # The backend's own value for it.
        self.dtype = dtype  # None for untyped memory.
        self.itemsize = itemsize
        self.shape = shape
        self.strides = strides  # In bytes. None stands for those of a C-contiguous array.
        self.writable = writable
        self.is_copy = is_copy  # Whether its library handed over a copy, and not the array's own memory.
        self.stream = stream
        self.fields = fields
        self.memory = memory  # What holds the values: a NumPy array, a backend's buffer, or a DLPack capsule.
        self.offset = offset  # The bytes before it in a backend's buffer.
        self.is_last = is_last  # Whether no other array's bytes follow it there.
        self.array = array  # If this is given, the view keeps it alive.
        self.encode: Callable[[int], bytes] = address_bytes  # It gives what a kernel gets, from the array's address.

    @property
    def is_numpy(self) -> bool:
        """Whether `memory` is a NumPy array, which a GPU's backend copies for the launch."""
        return self.address is None and self.device is None

    @property
    def start(self) -> int:
        """Its address, or else its offset in memory that is aligned. The copy of a NumPy array is aligned too."""
        return self.address or self.offset

    @property
    def size(self) -> int:
        return prod(self.shape)

    @property
    def nbytes(self) -> int:
        return prod(self.shape) * self.itemsize

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def is_contiguous(self) -> bool:
        if self.strides is None or 0 in self.shape:
            return True
        expected = self.itemsize
        for length, stride in zip(reversed(self.shape), reversed(self.strides), strict=True):
            if length > 1 and stride != expected:
                return False
            expected *= length
        return True

    @property
    def byte_strides(self) -> tuple[int, ...]:
        if self.strides is not None:
            return self.strides
        strides = [self.itemsize]
        for length in reversed(self.shape):
            strides.insert(0, strides[0] * max(length, 1))
        return tuple(strides[1:])

    @property
    def element_strides(self) -> tuple[int, ...]:
        return tuple([stride // self.itemsize for stride in self.byte_strides])

    @property
    def steps(self) -> list[tuple[int, int]]:
        """The length and the stride in bytes of each axis along which an index can move."""
        axes = zip(self.shape, self.byte_strides, strict=True)
        return [(length, stride) for length, stride in axes if length > 1 and 0 not in self.shape]

    @property
    def has_whole_strides(self) -> bool:
        return not any(stride % self.itemsize for _, stride in self.steps)

    @property
    def has_negative_stride(self) -> bool:
        return any(stride < 0 for _, stride in self.steps)

    @property
    def is_column_major(self) -> bool:
        expected = self.itemsize
        for length, stride in self.steps:
            if stride != expected:
                return False
            expected *= length
        return True

    @property
    def index_range(self) -> int:
        """What an index must hold: the number of elements, the distance from the first to the last, and each size."""
        distance = sum((length - 1) * abs(stride) for length, stride in self.steps) // self.itemsize
        return max(self.size, distance, *self.shape)

    @property
    def extent(self) -> tuple[int, int]:
        """Where its lowest byte lies, counted from its first element, and the bytes from there to its highest."""
        if self.is_contiguous:
            return 0, self.nbytes
        reaches = [(length - 1) * stride for length, stride in self.steps]
        return sum(min(reach, 0) for reach in reaches), sum(map(abs, reaches)) + self.itemsize

    @property
    def nonzero_bytes(self) -> int | None:
        return self.nbytes or None

    @property
    def padded_bytes(self) -> int | None:
        """Its bytes rounded up to whole 32-bit words, if it has any."""
        return self.nbytes + -self.nbytes % WORD_BYTES or None

    @property
    def first_byte(self) -> int | None:
        """Its offset, if it has any bytes."""
        return self.offset if self.nbytes else None

    @property
    def shares_last_word(self) -> bool:
        """Whether its last 32-bit word holds bytes of the array that it was cut from."""
        return not self.is_last and bool((self.offset + self.nbytes) % WORD_BYTES and self.nbytes)

    @property
    def record_bytes(self) -> int | None:
        return self.itemsize if self.dtype == dtypes.RECORDS else None

    @property
    def last_axis_bytes(self) -> int | None:
        """The bytes along the last axis, if its elements are numbers other than raw bytes."""
        if self.number_dtype in (None, "uint8"):
            return None
        return self.itemsize * self.shape[-1] if self.shape else 0

    @property
    def number_dtype(self) -> str | None:
        return None if self.dtype == dtypes.RECORDS else self.dtype

    @property
    def field_summary(self) -> str:
        return ", ".join(f"{name} of {dtype} at byte {offset}" for name, offset, dtype, *_ in self.fields or ())

    @property
    def spans(self) -> tuple[int, ...] | None:
        """The bytes of one number, of the last axis, of the last two, and so on, if it has any numbers."""
        if not self.number_dtype or not self.nbytes:
            return None
        spans = [self.itemsize]
        for length in reversed(self.shape or (1,)):
            spans.append(spans[-1] * length)
        return tuple(spans)


# The attributes of a view that are the same for all arrays of one library and dtype, if it has a FastReader.
SAME_FOR_ONE_DTYPE = frozenset(("dtype", "fields", "is_copy", "itemsize", "number_dtype", "record_bytes", "writable"))


class FastReader:
    """Python source that reads arrays like a sample without making views. A fast path is assembled from it.

    In the source, `{array}` is the argument, and any other `{name}` is one of `values`.
    """

    def __init__(
        self,
        *,
        guard: str,
        attributes: dict[str, str],
        values: dict[str, Any],
        stream: str = "",
        address_guard: str = "{address} is not None",
        exchange_api: Any = None,
        plain_classes: tuple[type, ...] = (),
    ) -> None:
        self.guard = guard  # True only for an array that gives a view, of the sample's library and dtype.
        self.attributes = attributes  # By the names of ArrayView. `element_strides` has only those that are whole.
        self.values = values
        self.stream = stream  # The library's current stream on `{device}`.
        self.address_guard = address_guard  # The rest of the guard. It must evaluate `{address}` first, and once.
        self.exchange_api = exchange_api  # The capsule of DLPack's C exchange API, if the library has that.
        self.plain_classes = plain_classes  # Those that it may read. A subclass may have its own answers.


def tuple_source(items: Iterable[str]) -> str:
    """Return the source of a tuple, from that of its items."""
    return f"({''.join(f'{item}, ' for item in items)})"


def fields_of(dtype: Any) -> RecordFields | None:
    """Return the fields of a NumPy dtype, if it is one of records."""
    if not dtype.names:
        return None
    return tuple(_field_of(name, *dtype.fields[name][:2]) for name in dtype.names)


def _field_of(name: str, dtype: Any, offset: int) -> RecordField:
    return name, offset, dtypes.name_of(dtype.base), dtype.itemsize, fields_of(dtype.base) or ()


def on_an_amd_gpu(library: str, to_the_host: str) -> BackendUnavailable:
    """Make the error for an array of a ROCm build, which calls its GPU "cuda" too."""
    return BackendUnavailable(
        f"this {library} is a ROCm build, so its arrays are on an AMD GPU, where CUDA kernels cannot run. "
        f"Pass `{to_the_host}` of each, to run the kernel's WGSL twin or its reference"
    )
