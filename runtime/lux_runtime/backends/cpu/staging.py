"""The aligned copies of NumPy arrays that the launches of one call share."""

import ctypes
from collections.abc import Sequence
from typing import Any

from ...interop import host
from ...launch.staging import Download, Staging
from .memory import Buffer, recycle, recycled


class CpuStaging(Staging):
    def __init__(self, device: Any, outputs: Sequence[Any], workspaces: Sequence[Any]) -> None:
        super().__init__(device, outputs, workspaces)
        self._buffers: list[Buffer] = []

    def _allocate(self, nbytes: int) -> int:
        self._buffers.append(recycled(nbytes))
        return self._buffers[-1].address

    def _upload(self, memory: int, data: Any) -> None:
        ctypes.memmove(memory, host.address_of(data), data.size)

    def _download(self, downloads: list[Download]) -> None:
        for memory, offset, data in downloads:
            ctypes.memmove(host.address_of(data), memory + offset, data.size)

    def _close(self, has_failed: bool) -> None:
        recycle(self._buffers)
        self._buffers.clear()
