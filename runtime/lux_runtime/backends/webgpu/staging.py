"""Host arrays on a WebGPU device, in buffers of its pool. Images get a texture for each launch."""

from collections.abc import Sequence
from typing import Any

from ...interop.view import ArrayView
from ...launch.allocator import Lease
from ...launch.plan import Slot
from ...launch.staging import Download, Staging
from ...model.signature import is_writable
from .commands import Range, padded


class WebGpuStaging(Staging):
    def __init__(self, device: Any, outputs: Sequence[Any], workspaces: Sequence[Any]) -> None:
        super().__init__(device, outputs, workspaces)
        self._leases: list[Lease] = []
        self._texture_views: dict[object, tuple[Any, Any]] = {}  # Each with its image.

    def resource_for(self, slot: Slot, value: Any) -> Any:
        """Return what to bind for an array or an image. One that is both read and written gets two, as WebGPU needs."""
        writable = is_writable(slot.parameter.type)
        if not isinstance(value, ArrayView):
            return self._texture_view(value, writable)
        is_written = writable and value.writable
        buffer, offset = self.place(value.memory, is_written, access=(writable, is_written))
        size = padded(value.nbytes)
        return buffer if size == buffer.size else Range(buffer, offset, size)

    def _texture_view(self, image: Any, writable: bool) -> Any:
        from . import images

        key = images.key_of(image), writable
        if key not in self._texture_views:
            self._texture_views[key] = images.upload(self._device.native, image), image
        return self._texture_views[key][0]

    def _allocate(self, nbytes: int) -> Any:
        lease = self._device.pool.take(self._device.block_size(nbytes), self._device.allocate)
        self._leases.append(lease)
        return lease.block.memory

    def _upload(self, memory: Any, data: Any) -> None:
        self._device.write(memory, data)

    def _download(self, downloads: list[Download]) -> None:
        for buffer, offset, data in downloads:
            self._device.read(buffer, data, offset)

    def _close(self, has_failed: bool) -> None:
        self._leases.clear()
        for view, image in self._texture_views.values():
            if image.writable and not has_failed:
                from . import images

                images.download(self._device.native, view.texture, image)
