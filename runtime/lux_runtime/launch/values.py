"""The checks that every backend applies to arguments, and values as bytes. Nothing here touches a device."""

from __future__ import annotations

import struct
import sys

from ..model import dtypes
from ..model.errors import ArgumentError

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from ..model.signature import Parameter


class Mismatch(Exception):
    """An argument does not fit. The kernel adds its own name and the parameter's."""

    def __init__(self, need: str, got: str) -> None:
        super().__init__(need, got)
        self.need, self.got = need, got

    def of(self, label: str, position: int, parameter: Parameter) -> ArgumentError:
        return ArgumentError(f"{label}: argument {position + 1} ({parameter}) needs {self.need}; got {self.got}")


def describe(value: Any) -> str:
    kind = type(value)
    if value is None or (kind in (bool, int, float, str) and sys.getsizeof(value) < 120):
        return repr(value)
    name = f"{kind.__module__.partition('.')[0]}.{kind.__name__}".removeprefix("builtins.")
    where = f" on {value.device}" if hasattr(value, "data_ptr") else ""
    return f"a {name}{f' of {dtypes.name_of(value.dtype)}' if hasattr(value, 'dtype') else ''}{where}"


def is_host_array(value: object) -> bool:
    numpy = sys.modules.get("numpy")
    return numpy is not None and isinstance(value, numpy.ndarray)


class View:
    """What the checks need to know of an array, whoever made it. A `dtype` of None means untyped memory."""

    __slots__ = ("contiguous", "dtype", "itemsize", "nbytes", "shape", "writable")

    def __init__(
        self, dtype: str | None, shape: tuple[int, ...], nbytes: int, contiguous: bool, writable: bool
    ) -> None:
        self.dtype, self.shape, self.nbytes = dtype, shape, nbytes
        self.contiguous, self.writable = contiguous, writable
        count = 1
        for length in shape:
            count *= length
        self.itemsize = nbytes // count if count else 0


class Resident:
    """A DeviceArray from any copy of the runtime. `device` and `memory` are its backend's own values."""

    __slots__ = ("backend", "device", "memory", "view")

    def __init__(self, backend: str, device: Any, memory: Any, dtype: str, shape: tuple[int, ...], nbytes: int) -> None:
        self.backend, self.device, self.memory = backend, device, memory
        self.view = View(dtype, shape, nbytes, True, True)


def resident(value: Any, backend: str | None = None) -> Resident | None:
    """None unless it is a DeviceArray, and on `backend` if that is given."""
    found = getattr(value, "__lux_array__", None)
    return Resident(*found) if found and backend in (None, found[0]) else None


def host_view(array: Any) -> View:
    if array.dtype.hasobject or not array.dtype.isnative:
        raise Mismatch("an array of plain numbers in this machine's byte order", f"dtype {array.dtype}")
    return View(dtypes.name_of(array.dtype), array.shape, array.nbytes, array.flags.c_contiguous, array.flags.writeable)


def check_buffer(parameter: Parameter, view: View) -> None:
    if not view.contiguous:
        raise Mismatch("a C-contiguous array", f"a strided or transposed view of shape {tuple(view.shape)}")
    if parameter.writable and not view.writable:
        raise Mismatch("a writable array", "a read-only one")
    wanted, size = parameter.dtype, parameter.size
    lane = dtypes.SCALARS.get(wanted or "", (size,))[0]
    if view.dtype == "struct" and (wanted is None or size != lane):
        if size and view.itemsize not in (size, 0):
            raise Mismatch(f"records of {size} bytes", f"records of {view.itemsize}")
    elif wanted and view.dtype not in (wanted, None):
        is_pairs = size == 2 * lane and wanted.startswith("float") and view.dtype == f"complex{size * 8}"
        if not is_pairs and not (view.dtype == "uint8" and parameter.type.removeprefix("const ") == "char*"):
            raise Mismatch(f"an array of {wanted}", f"{view.dtype}")
    elif "vec3" in parameter.type and view.shape[1:][-1:] == (3,) and size == 4 * lane:
        raise Mismatch("rows of 4, since a vec3 is padded", f"shape {tuple(view.shape)}")
    elif size and view.nbytes % size and (wanted is None or parameter.binding):
        raise Mismatch(f"whole elements of {size} bytes", f"{view.nbytes} bytes")
    if view.nbytes < parameter.minimum and (view.nbytes or parameter.minimum > size or "array" not in parameter.type):
        raise Mismatch(f"at least {parameter.minimum} bytes", f"{view.nbytes}")


def check_fields(parameter: Parameter, dtype: Any) -> None:
    """For a buffer of structs whose fields are known, as WGSL's are. Bytes are taken on trust."""
    members = [member for member in parameter.members if member.dtype]
    if not dtype.names:
        allowed = {"uint8", *(member.dtype or "" for member in members)}
        if members and len(members) == len(parameter.members) and dtypes.name_of(dtype) not in allowed:
            raise Mismatch(f"records, or an array of {' or '.join(sorted(allowed))}", dtypes.name_of(dtype))
        return
    found = {offset: (name, dtypes.name_of(kind.base)) for name, (kind, offset, *_) in dtype.fields.items()}
    for member in members:
        name, kind = found.get(member.offset, ("nothing", "no type"))
        if kind not in (member.dtype, "struct") or (name != member.name and member.name in dtype.names):
            raise Mismatch(f"records with {member} at byte {member.offset}", f"{name} of {kind} there")


def pack(parameter: Parameter, value: Any) -> bytes:
    """The bytes of an argument that is passed by value."""
    if parameter.kind == "scalar":
        return _scalar(parameter.dtype or "", value)
    raw = _raw(value)
    if parameter.members and not (raw is not None and parameter.kind == "struct" and _is_untyped(value)):
        return _composite(parameter, value)
    if parameter.kind == "opaque" and raw is None:
        raise Mismatch(
            f"a value of {parameter.size} bytes with a type of its own, such as numpy.int32(1) or "
            "ctypes.c_float(1), since the binary tells only its size",
            describe(value),
        )
    if raw is None or (parameter.size and len(raw) != parameter.size):
        got = describe(value) + (f" of {len(raw)} bytes" if raw is not None else "")
        kinds = "a NumPy record, a ctypes structure or bytes" if parameter.kind == "struct" else "a value"
        raise Mismatch(kinds + (f" of {parameter.size} bytes" if parameter.size else ""), got)
    return raw


def _is_untyped(value: object) -> bool:
    """Bytes and ctypes structures come laid out. NumPy records are packed by their fields' names."""
    return not hasattr(value, "dtype")


def _raw(value: Any) -> bytes | None:
    if type(value).__module__.partition(".")[0] in ("numpy", "ml_dtypes") or is_host_array(value):
        return None if value.dtype.hasobject else bytes(value.tobytes())
    try:
        return bytes(memoryview(value))
    except TypeError:
        return None


def _composite(parameter: Parameter, value: Any) -> bytes:
    members = parameter.members
    if parameter.kind == "struct":
        names = [member.name for member in members]
        keys = value.keys() if isinstance(value, dict) else getattr(getattr(value, "dtype", None), "names", None)
        if keys is not None and set(keys) != set(names):
            raise Mismatch(f"the fields {', '.join(names)}", ", ".join(map(str, keys)))
        value = value if keys is None else [value[name][()] if is_host_array(value) else value[name] for name in names]
        places = [(member, member.offset) for member in members]
    else:
        places = [(members[0], index * members[0].offset) for index in range(parameter.count)]
        if isinstance(value, complex):
            value = value.real, value.imag
    listed = isinstance(value, (tuple, list)) or (is_host_array(value) and value.ndim)
    if not listed or len(value) != len(places):
        raise Mismatch(f"a sequence of {len(places)}", describe(value) + (f" of {len(value)}" if listed else ""))
    packed = bytearray(parameter.size)
    for (member, offset), item in zip(places, value, strict=True):
        part = pack(member, item)
        packed[offset : offset + len(part)] = part
    return bytes(packed)


def _number(value: Any) -> int | float | None:
    if type(value).__module__.partition(".")[0] in ("numpy", "ml_dtypes"):
        value = value.item() if getattr(value, "shape", None) == () else None
    elif not isinstance(value, (int, float)):
        value = getattr(value, "value", None)  # An enum's member, or a ctypes number.
    return value if isinstance(value, (int, float)) else None


def _scalar(dtype: str, value: Any) -> bytes:
    number = value if type(value) in (int, float) else _number(value)
    size, code = dtypes.SCALARS[dtype]
    if "float" not in dtype:
        low = -(1 << 8 * size - 1) if dtype[0] == "i" else 0
        high = 1 if dtype == "bool" else low + (1 << 8 * size) - 1
        if not isinstance(number, int) or not low <= number <= high:
            need = "a bool" if dtype == "bool" else f"an integer from {low} to {high}"
            raise Mismatch(need, describe(value if number is None else number))
        return number.to_bytes(size, "little", signed=low < 0)
    if number is None:
        raise Mismatch("a number", describe(value))
    try:
        packed = _bfloat16(number) if dtype == "bfloat16" else struct.pack(f"<{code}", number)
    except (OverflowError, struct.error):
        raise Mismatch(f"a number within the range of {dtype}", describe(number)) from None
    if isinstance(number, int):
        back = struct.unpack("<f", b"\0\0" + packed) if dtype == "bfloat16" else struct.unpack(f"<{code}", packed)
        if back[0] != number:
            raise Mismatch(f"a float, or an integer that {dtype} holds exactly", describe(number))
    return packed


def _bfloat16(number: float) -> bytes:
    import math

    if number and math.isfinite(number):  # Round once, to nearest even, at 8 bits or at the subnormals' step.
        step = max(math.frexp(number)[1] - 8, -133)
        number = math.copysign(math.ldexp(round(math.ldexp(number, -step)), step), number)
    return struct.pack("<f", number)[2:]


def texture_levels(parameter: Parameter, value: Any) -> list[Any] | None:
    """A texture given on the host: an image (rows, columns[, channels]), or a list of mip levels. Else None."""
    levels = list(value) if isinstance(value, (list, tuple)) and parameter.kind == "texture" else [value]
    if not levels or not all(map(is_host_array, levels)):
        return None
    top = levels[0]
    if top.ndim not in (2, 3) or top.shape[2:] not in ((), (1,), (2,), (4,)) or not top.size:
        raise Mismatch("an image of shape (rows, columns), with 1, 2 or 4 channels", f"shape {top.shape}")
    if len(levels) > max(top.shape[:2]).bit_length():
        raise Mismatch(f"at most {max(top.shape[:2]).bit_length()} levels", f"{len(levels)}")
    for index, level in enumerate(levels):
        view = host_view(level)
        check_buffer(parameter.replace(size=0), view)
        if view.dtype not in ("float32", "int32", "uint32") or level.dtype != top.dtype:
            raise Mismatch("an image of float32, int32 or uint32", f"{view.dtype}")
        shape = (*(max(1, length >> index) for length in top.shape[:2]), *top.shape[2:])
        if level.shape != shape:
            raise Mismatch(f"shape {shape} at level {index}", f"{level.shape}")
    return levels


def overlap(first: Any, second: Any) -> bool:
    return bool(sys.modules["numpy"].may_share_memory(first, second))


def extent(array: Any) -> tuple[int, int]:
    """A contiguous host array's address and size."""
    return array.ctypes.data, array.nbytes


def as_bytes(array: Any) -> Any:
    """A contiguous host array's memory, whatever its dtype."""
    numpy = sys.modules["numpy"]
    return numpy.asarray(array).reshape(-1).view(numpy.uint8)


def fill(array: Any, data: Any) -> None:
    """Copy the start of a buffer into a contiguous host array."""
    as_bytes(array)[:] = sys.modules["numpy"].frombuffer(data, "uint8", array.nbytes)
