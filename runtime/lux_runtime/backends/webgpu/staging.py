"""Host arrays and images, on the device for the length of one dispatch."""

from __future__ import annotations

from functools import partial

from ...interop import host
from ...launch.images import HostImage
from ...model.signature import is_writable

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

    from ...interop.view import ArrayView
    from ...launch.allocator import Allocator
    from ...model.signature import Field

SCALAR_TYPES = {"float32": "f32", "int32": "i32", "uint32": "u32"}
_CHANNELS = {1: "r", 2: "rg", 4: "rgba"}
_TEXEL_FORMATS = {"float32": "32float", "int32": "32sint", "uint32": "32uint"}


def texture_format(image: HostImage) -> str:
    return _CHANNELS[image.channels] + _TEXEL_FORMATS[image.dtype]


class Staging:
    def __init__(self, device: Allocator) -> None:
        self._device = device
        self._resources: dict[object, Any] = {}
        self._copies_back: list[Callable[[], None]] = []

    def upload(self, parameter: Field, value: ArrayView | HostImage) -> Any:
        """A buffer or a texture. An array that is both read and written gets two, as WebGPU demands."""
        writable = is_writable(parameter.type)
        key: object
        if isinstance(value, HostImage):
            key = host.extent(value.top), writable, value.is_surface, len(value.levels)
            make = partial(self._texture, value)
        else:
            key = host.extent(value.memory), writable, writable and value.writable
            make = partial(self._buffer, value.memory, writable and value.writable)
        if key not in self._resources:
            self._resources[key] = make()
        return self._resources[key]

    def copy_back(self) -> None:
        for copy in self._copies_back:
            copy()

    def _buffer(self, array: Any, is_output: bool) -> Any:
        buffer, _ = self._device.allocate(array.nbytes)
        self._device.write(buffer, array)
        if is_output:
            self._copies_back.append(partial(self._device.read, buffer, array))
        return buffer

    def _texture(self, image: HostImage) -> Any:
        device = self._device.native
        binding = "STORAGE_BINDING" if image.is_surface else "TEXTURE_BINDING"
        texture = device.create_texture(
            size=_size(image.top),
            format=texture_format(image),
            usage=f"{binding}|COPY_SRC|COPY_DST",
            mip_level_count=len(image.levels),
        )
        for index, level in enumerate(image.levels):
            device.queue.write_texture({"texture": texture, "mip_level": index}, level, _layout(level), _size(level))
        if image.writable:
            self._copies_back.append(partial(self._read_texture, texture, image.top))
        return texture

    def _read_texture(self, texture: Any, array: Any) -> None:
        host.fill(array, self._device.native.queue.read_texture({"texture": texture}, _layout(array), _size(array)))


def _size(level: Any) -> tuple[int, int, int]:
    rows, columns = level.shape[:2]
    return columns, rows, 1


def _layout(level: Any) -> dict[str, int]:
    return {"bytes_per_row": level.nbytes // len(level)}
