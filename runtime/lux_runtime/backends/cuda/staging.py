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
from ...launch.allocator import Lease
from ...launch.checked import Placed, is_on_host
from ...launch.staging import ALIGNMENT, Download, Staging
from . import driver
from .driver import Context, Owned, call
from .streams import explicit, wait_for_default

_MAX_SMALL_BYTES = 256 << 10  # Of one array.
ARENA_BYTES = 1 << 20  # Of all small arrays of a call.
_CHUNK_BYTES = 16 << 20
_CHUNKS = 2
_MIN_BYTES_A_THREAD = 2 << 20
_MAX_THREADS = min(8, os.cpu_count() or 1)


def _pinned_bytes(context: Context, nbytes: int) -> tuple[int, Any]:
    """Return the address of new pinned memory, and an array of bytes that frees it."""
    with context.primary:
        address = int(call("cuMemHostAlloc", nbytes, 0))
    owner = Owned(context, address, "cuMemFreeHost")
    return address, host.array_at(address, numpy.dtype("uint8"), (nbytes,), (1,), owner)


class Arena:
    """What one call moves its arrays through: pinned memory with a twin on the device, and chunks for large arrays."""

    def __init__(self, device: Any, nbytes: int) -> None:
        self._context = device.context
        self.address, self.data = _pinned_bytes(device.context, nbytes)
        self.twin_address, self._twin = device.pool.allocate_with_room(nbytes, device.allocate)

    @cached_property
    def chunks(self) -> list[tuple[int, Any]]:
        return [_pinned_bytes(self._context, _CHUNK_BYTES) for _ in range(_CHUNKS)]


def take_arena(device: Any, nbytes: int) -> Lease:
    """Lease an arena, which is the `memory` of its block."""
    return device.arenas.take(nbytes, lambda size: (Arena(device, size), None))  # type: ignore[no-any-return]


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
        self._arena_lease: Lease | None = None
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
        if self._unsent:
            arena, start, end = self._arena(), self._unsent[0], self._unsent[-1]
            source = arena.address + start
            call("cuMemcpyHtoDAsync", arena.twin_address + start, source, end - start, self._stream)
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

    def _arena(self) -> Arena:
        self._arena_lease = self._arena_lease or take_arena(self._device, ARENA_BYTES)
        return self._arena_lease.block.memory  # type: ignore[no-any-return]

    def _allocate(self, nbytes: int) -> int:
        device, start = self._device, self._arena_end
        if nbytes <= _MAX_SMALL_BYTES and start + nbytes <= ARENA_BYTES:
            self._arena_end = start + nbytes + -nbytes % ALIGNMENT
            return int(self._arena().twin_address + start)
        lease = device.pool.take(device.block_size(nbytes), device.allocate)
        self._leases.append(lease)
        wait_for_default(device.context, self._stream)  # An array that was dropped may still be in use there.
        return int(lease.block.memory)

    def _upload(self, memory: int, data: Any) -> None:
        arena = self._arena()
        start = memory - arena.twin_address
        if 0 <= start < ARENA_BYTES:
            arena.data[start : start + data.size] = data
            self._unsent += start, start + data.size
            return
        for start in range(0, data.size, _CHUNK_BYTES):
            chunk, part = self._free_chunk(), data[start : start + _CHUNK_BYTES]
            _copy(chunk.data[: part.size], part)
            call("cuMemcpyHtoDAsync", memory + start, chunk.address, part.size, self._stream)
            call("cuEventRecord", chunk.event, self._stream)

    def _download(self, downloads: list[Download]) -> None:
        arena, small = self._arena(), []
        with self._device.context:
            for memory, offset, data in downloads:
                if 0 <= memory - arena.twin_address < ARENA_BYTES:
                    small.append((memory + offset - arena.twin_address, data))
                else:
                    self._begin_download(memory + offset, data)
            if small:
                first = min([start for start, _ in small])
                nbytes = max([start + data.size for start, data in small]) - first
                target = arena.address + first
                call("cuMemcpyDtoHAsync", target, arena.twin_address + first, nbytes, self._stream)
            for chunk in self._chunks:
                chunk.finish()
            call("cuStreamSynchronize", self._stream)
        self._is_busy = False
        for start, data in small:
            data[:] = arena.data[start : start + data.size]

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
            self._chunks.append(_Chunk(*self._arena().chunks[len(self._chunks)], event))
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
        if self._arena_lease and has_failed:  # A thread may still be copying.
            self._device.arenas.let_go(self._arena_lease.block)
        self._arena_lease = None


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
