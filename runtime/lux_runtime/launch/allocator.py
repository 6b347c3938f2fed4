"""`Allocator`: a device, as far as arrays and captures need it."""

from __future__ import annotations

from . import capture
from .pool import Pool
from .shared import devices_in_use

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from ..interop.view import ArrayView

_USUAL_MULTIPROCESSORS = 32


class Allocator(capture.InTurn):
    """`memory` is whatever its backend has for a buffer. Unless the backend says otherwise, a command is a function.

    No array or view that is given to these methods is empty.
    """

    backend: str
    is_software = False  # Whether it is a driver that imitates a GPU on the CPU.
    has_cuda_addresses = False  # Whether `memory` is an address that other CUDA libraries can use.

    def __init__(self, native: Any, name: str) -> None:
        self.native = native  # The backend's own value for the device.
        self.name = name
        self.pool = Pool()
        devices_in_use.add(self)

    def allocate(self, nbytes: int) -> tuple[Any, object]:
        """The memory, and an object that frees it when dropped."""
        raise NotImplementedError

    def block_size(self, nbytes: int) -> int:
        """What the pool allocates for an array. Arrays that get the same can take each other's place."""
        return nbytes

    def empty_cache(self) -> None:
        self.pool.free_idle()

    def hand_over(self, memory: Any) -> None:
        """Prepare for another library's use of the memory. Raises LaunchError if work on it is known to have failed."""

    def write(self, memory: Any, array: Any) -> None:
        """Into the start of the memory."""
        raise NotImplementedError

    def read(self, memory: Any, array: Any) -> None:
        raise NotImplementedError

    def upload(self, view: ArrayView, array: Any) -> None:
        """As `write`, for a view that may be a slice."""
        raise NotImplementedError

    def download(self, view: ArrayView, array: Any) -> None:
        raise NotImplementedError

    def fill_command(self, view: ArrayView, element: bytes) -> Any:
        """It keeps the view alive."""
        raise NotImplementedError

    def copy_command(self, target: ArrayView, source: ArrayView) -> Any:
        """The two have the same size, and are not in one buffer."""
        raise NotImplementedError

    def run(self, command: Any) -> None:
        command()

    def submit(self, command: Any) -> None:
        """Run it, or keep it if a capture is open."""
        if open_capture := capture.current():
            open_capture.add(self, command)
        else:
            self.run(command)

    def clear(self, view: ArrayView, stream: int) -> None:
        """Write zeros, in order with the launches of a stream, where the backend has streams."""
        self.submit(self.fill_command(view, b"\0"))

    def make_stream_wait(self, stream: int) -> None:
        """For the work so far on its arrays."""

    def is_in_a_graph_capture(self, stream: int | None) -> bool:
        """Whether another library is making a graph of what a stream gets. None stands for its current one."""
        return False

    def synchronize(self) -> None:
        """Wait for all its work. Raises LaunchError for any that has failed."""

    def multiprocessors(self) -> int:
        """Only CUDA tells. A kernel that is sized by this number has to be right for any."""
        return _USUAL_MULTIPROCESSORS
