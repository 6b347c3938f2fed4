"""Host arrays and images on a CUDA device, for one launch or one call of an op.

The device can only read and write host memory that is pinned, so all goes by way of some that is kept. Small arrays lie
side by side there and on the device, and move as one. A large one moves in chunks, so that the host copies one chunk
while the device moves another.
"""

from __future__ import annotations

import os
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from functools import cache, cached_property, partial
from typing import Any

import numpy

from ...interop import host
from ...interop.view import ArrayView, address_bytes
from ...launch.checked import Placed, is_on_host
from ...launch.staging import ALIGNMENT, Download, Staging
from . import driver
from .driver import Context, Owned, call
from .streams import explicit, wait_for_default

_MAX_SMALL_BYTES = 256 << 10  # Of one array.
_ARENA_BYTES = 1 << 20  # Of all small arrays of a call.
_CHUNK_BYTES = 8 << 20
_CHUNKS = 2
_MIN_BYTES_A_THREAD = 1 << 20
_MAX_THREADS = min(4, os.cpu_count() or 1)
_MAX_SPARE = 2  # Each call at once needs a `PinnedMemory` of its own. So many are kept.


def _pinned_bytes(context: Context, nbytes: int) -> tuple[int, Any]:
    """Return the address of new pinned memory, and an array of bytes that frees it."""
    with context.primary:
        address = int(call("cuMemHostAlloc", nbytes, 0))
    owner = Owned(context, address, "cuMemFreeHost")
    return address, host.array_at(address, numpy.dtype("uint8"), (nbytes,), (1,), owner)


class PinnedMemory:
    """What one call moves its arrays through: an arena for the small ones, with its twin on the device, and chunks."""

    def __init__(self, device: Any) -> None:
        self._context = device.context
        self.arena_address, self.arena = _pinned_bytes(device.context, _ARENA_BYTES)
        self.twin_address, self._twin = device.pool.allocate_with_room(_ARENA_BYTES, device.allocate)

    @cached_property
    def chunks(self) -> list[tuple[int, Any]]:
        return [_pinned_bytes(self._context, _CHUNK_BYTES) for _ in range(_CHUNKS)]


class _Chunk:
    """Pinned memory, and the transfer that was last begun on it."""

    def __init__(self, address: int, data: Any, event: Any) -> None:
        self.address = address
        self.data = data
        self.event = event
        self.target: Any = None  # The part of an array that is being downloaded into it.

    def finish(self) -> None:
        call("cuEventSynchronize", self.event)
        if self.target is not None:
            _copy(self.target, self.data[: self.target.size])
            self.target = None


class CudaStaging(Staging):
    def __init__(self, device: Any, outputs: Sequence[Any], workspaces: Sequence[Any]) -> None:
        super().__init__(device, outputs, workspaces)
        self._stream = explicit(0)
        self._pinned: PinnedMemory | None = None
        self._arena_end = 0
        self._unsent: list[int] = []  # The starts and ends of what has been put into the arena for this launch.
        self._chunks: deque[_Chunk] = deque()  # The one that was used longest ago is first.
        self._leases: list[object] = []
        self._image_downloads: list[Callable[[], None]] = []
        self._cleanup: ExitStack | None = None
        self._is_busy = False  # Whether the stream may still have work of this call.

    def upload(self, placed: list[Placed], stream: int) -> list[Placed]:
        """Return a launch's values, with bytes in place of each that is on the host. The context must be current."""
        self._stream, self._is_busy = explicit(stream), True
        uploaded = []
        for offset, slot, value in placed:
            if type(value) is not bytes and is_on_host(value):
                value = self.encoded(slot, value) if isinstance(value, ArrayView) else self._image_handle(value)
            uploaded.append((offset, slot, value))
        if self._unsent and (pinned := self._pinned):
            start, end = self._unsent[0], self._unsent[-1]
            source = pinned.arena_address + start
            call("cuMemcpyHtoDAsync", pinned.twin_address + start, source, end - start, self._stream)
            self._unsent = []
        self._is_busy = True  # An array that overlaps another may have caused a download.
        return uploaded

    def _image_handle(self, image: Any) -> bytes:
        from . import images

        handle, top_level = images.upload(image, self._cleanup_stack())
        if image.writable:
            self._image_downloads.append(partial(images.download, image, top_level))
        return address_bytes(handle)

    def _cleanup_stack(self) -> ExitStack:
        self._cleanup = self._cleanup or ExitStack()
        return self._cleanup

    def _pinned_memory(self) -> PinnedMemory:
        if self._pinned is None:
            try:
                self._pinned = self._device.spare_pinned_memory.pop()
            except IndexError:
                self._pinned = PinnedMemory(self._device)
        return self._pinned

    def _allocate(self, nbytes: int) -> int:
        device, start = self._device, self._arena_end
        if nbytes <= _MAX_SMALL_BYTES and start + nbytes <= _ARENA_BYTES:
            self._arena_end = start + nbytes + -nbytes % ALIGNMENT
            return int(self._pinned_memory().twin_address + start)
        lease = device.pool.take(device.block_size(nbytes), device.allocate)
        self._leases.append(lease)
        wait_for_default(device.context, self._stream)  # An array that was dropped may still be in use there.
        return int(lease.block.memory)

    def _upload(self, memory: int, data: Any) -> None:
        pinned = self._pinned_memory()
        start = memory - pinned.twin_address
        if 0 <= start < _ARENA_BYTES:
            pinned.arena[start : start + data.size] = data
            self._unsent += start, start + data.size
            return
        for start in range(0, data.size, _CHUNK_BYTES):
            chunk, part = self._free_chunk(), data[start : start + _CHUNK_BYTES]
            _copy(chunk.data[: part.size], part)
            call("cuMemcpyHtoDAsync", memory + start, chunk.address, part.size, self._stream)
            call("cuEventRecord", chunk.event, self._stream)

    def _download(self, downloads: list[Download]) -> None:
        pinned, small = self._pinned_memory(), []
        with self._device.context:
            for memory, offset, data in downloads:
                if 0 <= memory - pinned.twin_address < _ARENA_BYTES:
                    small.append((memory + offset - pinned.twin_address, data))
                else:
                    self._begin_download(memory + offset, data)
            if small:
                first = min([start for start, _ in small])
                nbytes = max([start + data.size for start, data in small]) - first
                target = pinned.arena_address + first
                call("cuMemcpyDtoHAsync", target, pinned.twin_address + first, nbytes, self._stream)
            for chunk in self._chunks:
                chunk.finish()
            call("cuStreamSynchronize", self._stream)
        self._is_busy = False
        for start, data in small:
            data[:] = pinned.arena[start : start + data.size]

    def _begin_download(self, address: int, data: Any) -> None:
        for start in range(0, data.size, _CHUNK_BYTES):
            chunk = self._free_chunk()
            chunk.target = data[start : start + _CHUNK_BYTES]
            call("cuMemcpyDtoHAsync", chunk.address, address + start, chunk.target.size, self._stream)
            call("cuEventRecord", chunk.event, self._stream)

    def _free_chunk(self) -> _Chunk:
        """Return the next chunk, once its last transfer has ended. An event is of one context, so none is kept."""
        if len(self._chunks) < _CHUNKS:
            event = call("cuEventCreate", driver.api().CUevent_flags.CU_EVENT_DISABLE_TIMING)
            self._cleanup_stack().callback(driver.api().cuEventDestroy, event)
            self._chunks.append(_Chunk(*self._pinned_memory().chunks[len(self._chunks)], event))
        else:
            self._chunks.rotate(-1)
            self._chunks[-1].finish()
        return self._chunks[-1]

    def _close(self, has_failed: bool) -> None:
        if self._is_busy or self._cleanup:
            with self._device.context, self._cleanup_stack():
                if has_failed:  # The first error is the one to tell.
                    driver.api().cuStreamSynchronize(self._stream)
                else:
                    call("cuStreamSynchronize", self._stream)
                    for download in self._image_downloads:
                        download()
        self._leases.clear()
        spare = self._device.spare_pinned_memory
        if self._pinned and not has_failed and len(spare) < _MAX_SPARE:  # After a failure, a thread may still copy.
            spare.append(self._pinned)
        self._pinned = None


def _copy(target: Any, source: Any) -> None:
    """Copy between two arrays of bytes. One core cannot keep up with the device, least of all on new pages."""
    count = min(source.size // _MIN_BYTES_A_THREAD, _MAX_THREADS)
    if count <= 1:
        target[:] = source
        return
    step = -(-source.size // count)
    copies = []
    for start in range(step, source.size, step):
        parts = target[start : start + step], source[start : start + step]
        try:
            copies.append(_threads().submit(numpy.copyto, *parts))
        except RuntimeError:  # The system has no more threads, or Python is shutting down.
            numpy.copyto(*parts)
    target[:step] = source[:step]
    for copy in copies:
        copy.result()


@cache
def _threads() -> Any:
    from concurrent.futures import ThreadPoolExecutor

    return ThreadPoolExecutor(_MAX_THREADS - 1, "lux-copy")
