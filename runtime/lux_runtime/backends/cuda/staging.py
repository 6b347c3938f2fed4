"""Host arrays and images, on the device for the length of one launch."""

from __future__ import annotations

from contextlib import ExitStack
from functools import partial

from ...interop import host
from ...interop.view import ArrayView
from ...launch.images import HostImage
from . import driver, images
from .arguments import address_bytes
from .driver import call
from .streams import explicit

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

    from ...launch.checked import Placed


class Staging(ExitStack):
    """Leaving it frees all that it made on the device. The context must be current."""

    def __init__(self, stream: int) -> None:
        super().__init__()
        self._stream = explicit(stream)
        self._addresses: dict[tuple[int, int], int] = {}  # An array that is given twice is one on the device too.
        self._copies_back: list[Callable[[], object]] = []
        self._has_uploads = False

    def upload(self, placed: list[Placed]) -> list[Placed]:
        """The values, with the bytes of an address or a handle in place of each that is on the host."""
        uploaded = []
        for offset, slot, value in placed:
            if isinstance(value, HostImage):
                value = address_bytes(self._upload_image(value))
            elif isinstance(value, ArrayView) and value.is_numpy:
                value = address_bytes(self._upload_array(value.memory, slot.is_written and value.writable))
            uploaded.append((offset, slot, value))
        return uploaded

    def copy_back(self) -> None:
        if self._has_uploads:
            call("cuStreamSynchronize", self._stream)
        for copy in self._copies_back:
            copy()

    def _upload_array(self, array: Any, is_output: bool) -> int:
        self._has_uploads = True
        extent = host_address, nbytes = host.extent(array)
        if not nbytes:
            return 0
        if extent not in self._addresses:
            self._addresses[extent] = int(call("cuMemAlloc", nbytes))
            self.callback(driver.api().cuMemFree, self._addresses[extent])
            call("cuMemcpyHtoDAsync", self._addresses[extent], host_address, nbytes, self._stream)
        if is_output:
            self._copies_back.append(partial(_download, array, self._addresses[extent]))
        first_element = array.ctypes.data - host_address  # Others lie before it, where a stride is negative.
        return self._addresses[extent] + int(first_element)

    def _upload_image(self, image: HostImage) -> int:
        self._has_uploads = True
        handle, top_level = images.upload(image, cleanup=self)
        if image.writable:
            self._copies_back.append(partial(images.download, image, top_level))
        return handle


def _download(array: Any, address: int) -> None:
    host_address, nbytes = host.extent(array)
    if array.flags.forc:
        call("cuMemcpyDtoH", host_address, address, nbytes)
        return
    import numpy

    with_gaps = numpy.empty(nbytes, numpy.uint8)
    call("cuMemcpyDtoH", with_gaps.ctypes.data, address, nbytes)
    host.fill_strided(array, with_gaps)
