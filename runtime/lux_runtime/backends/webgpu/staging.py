"""Host arrays and images, on the device for the length of one dispatch."""

from __future__ import annotations

from functools import partial

from ...interop import host
from ...launch.images import HostImage
from ...model.signature import is_writable
from .images import texture_format

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

    from ...interop.view import ArrayView
    from ...launch.allocator import Allocator
    from ...model.signature import Field


class Staging:
    def __init__(self, device: Allocator) -> None:
        self._device = device
        self._resources: dict[object, Any] = {}
        self._copies_back: list[Callable[[], None]] = []

    def upload(self, parameter: Field, value: ArrayView | HostImage) -> Any:
        """A buffer or a texture's view. An array that is both read and written gets two, as WebGPU demands."""
        writable = is_writable(parameter.type)
        key: object
        if isinstance(value, HostImage):
            levels = tuple((host.extent(level), level.shape) for level in value.levels)
            key = levels, writable, value.is_surface, value.dimension, texture_format(value)
            make = partial(self._texture_view, value)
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

    def _texture_view(self, image: HostImage) -> Any:
        device = self._device.native
        binding = "STORAGE_BINDING" if image.is_surface else "TEXTURE_BINDING"
        texture = device.create_texture(
            size=image.size_of(image.top),
            dimension=image.dimension.removesuffix("_array"),
            format=texture_format(image),
            usage=f"{binding}|COPY_SRC|COPY_DST",
            mip_level_count=len(image.levels),
        )
        for index, level in enumerate(image.levels):
            destination = {"texture": texture, "mip_level": index}
            device.queue.write_texture(destination, host.as_bytes(level), _layout(image, level), image.size_of(level))
        if image.writable:
            self._copies_back.append(partial(self._read_texture, texture, image))
        return texture.create_view(dimension=image.dimension.replace("_", "-"))

    def _read_texture(self, texture: Any, image: HostImage) -> None:
        """wgpu pads the rows to 256 bytes for the copy, and takes the padding out again."""
        queue, top = self._device.native.queue, image.top
        host.fill(top, queue.read_texture({"texture": texture}, _layout(image, top), image.size_of(top)))


def _layout(image: HostImage, level: Any) -> dict[str, int]:
    width, height, _ = image.size_of(level)
    return {"bytes_per_row": width * image.texel_bytes, "rows_per_image": height}
