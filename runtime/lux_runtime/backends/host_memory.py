"""`HostMemoryDevice`: a device whose buffers the processor can read and write."""

from __future__ import annotations

from ..interop import host
from .device import Device

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from ..interop.view import ArrayView
    from ..launch.program import Step


class HostMemoryDevice(Device):
    """Its launches have finished when they return."""

    def bytes_of(self, memory: Any, nbytes: int) -> memoryview:
        """The start of a buffer."""
        raise NotImplementedError

    def _bytes_in(self, view: ArrayView) -> memoryview:
        return self.bytes_of(view.memory, view.offset + view.nbytes)[view.offset :]

    def write(self, memory: Any, array: Any) -> None:
        self.bytes_of(memory, array.nbytes)[:] = array.tobytes()

    def read(self, memory: Any, array: Any) -> None:
        host.fill(array, self.bytes_of(memory, array.nbytes))

    def upload(self, view: ArrayView, array: Any) -> None:
        self._bytes_in(view)[:] = array.tobytes()

    def download(self, view: ArrayView, array: Any) -> None:
        host.fill(array, self._bytes_in(view))

    def fill_command(self, view: ArrayView, element: bytes) -> Step:
        def fill() -> None:
            self._bytes_in(view)[:] = element * (view.nbytes // len(element))

        return fill

    def copy_command(self, target: ArrayView, source: ArrayView) -> Step:
        def copy() -> None:
            self._bytes_in(target)[:] = self._bytes_in(source)

        return copy
