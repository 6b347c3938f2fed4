"""A kernel's function in a loaded module: its attributes, and the driver call that launches it."""

from __future__ import annotations

from ...model.errors import LaunchError
from . import driver, launch_buffer
from .driver import call

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

    from ...launch.checked import Geometry
    from .context import Context, Owned
    from .launch_buffer import LaunchBuffer

_DEFAULT_SHARED_BYTES = 48 << 10  # A function that needs more must opt in.
_MAX_PORTABLE_CLUSTER = 8  # Likewise.
WRONG_CONTEXT_STATUSES = (201, 400)  # CUDA_ERROR_INVALID_CONTEXT and CUDA_ERROR_INVALID_HANDLE


class Function:
    """It is valid only while its module is loaded, so whoever uses it must hold the module."""

    def __init__(self, context: Context, module: Owned, symbol: str, label: str, device_shared_bytes: int) -> None:
        """The context must be current."""
        self.context = context
        self._label = label
        status, self._handle = driver.api().cuModuleGetFunction(module.handle, symbol.encode())
        if status:
            raise LaunchError(f"{label}: loading {symbol} failed: {driver.explain(status)}")
        self.pointer = launch_buffer.as_pointer(int(self._handle))
        self.max_threads = self.attribute("MAX_THREADS_PER_BLOCK")
        self.static_shared_bytes = self.attribute("SHARED_SIZE_BYTES")
        self.max_dynamic_shared_bytes = device_shared_bytes - self.static_shared_bytes
        # What a launch may ask for now, without opting in first.
        self.allowed_shared_bytes = _DEFAULT_SHARED_BYTES - self.static_shared_bytes

    def attribute(self, name: str) -> int:
        """The context must be current."""
        return int(call("cuFuncGetAttribute", _attribute_key(name), self._handle))

    def _set_attribute(self, name: str, value: int) -> None:
        with self.context.primary:
            call("cuFuncSetAttribute", self._handle, _attribute_key(name), value)

    def opt_in(self, geometry: Geometry) -> None:
        """Allow the shared memory and the cluster size of a launch."""
        if geometry.shared > self.allowed_shared_bytes:
            self._set_attribute("MAX_DYNAMIC_SHARED_SIZE_BYTES", self.max_dynamic_shared_bytes)
            self.allowed_shared_bytes = self.max_dynamic_shared_bytes
        blocks_per_cluster = 1
        for size in geometry.cluster:
            blocks_per_cluster *= size
        if blocks_per_cluster > _MAX_PORTABLE_CLUSTER:
            self._set_attribute("NON_PORTABLE_CLUSTER_SIZE_ALLOWED", 1)

    def occupancy(self, geometry: Geometry) -> int:
        """A block that could not be launched fits no times."""
        threads, shared = geometry.threads_per_block, geometry.shared
        if threads > self.max_threads or shared > self.max_dynamic_shared_bytes:
            return 0
        self.opt_in(geometry)
        with self.context.primary:
            return int(call("cuOccupancyMaxActiveBlocksPerMultiprocessor", self._handle, threads, shared))

    def driver_launch(self) -> Callable[..., int]:
        """The function to call with a buffer's arguments. It returns a status, for `recover`.

        If our context is current now, it most likely will be later too, so launches do not ask again.
        """
        return driver.launch_function() if self.context.is_current() else self._launch_in_context

    def _launch_in_context(self, *arguments: Any) -> int:
        with self.context:
            return int(driver.launch_function()(*arguments))

    def recover(self, status: int, buffer: LaunchBuffer) -> None:
        """After a failed launch. The driver refuses one in the wrong context, and that one is repeated."""
        if status in WRONG_CONTEXT_STATUSES:
            status = self._launch_in_context(*buffer[1])
        self.check(status)

    def check(self, status: int) -> None:
        if status:
            raise LaunchError(f"{self._label}: the launch failed: {driver.explain(status)}")

    @property
    def address(self) -> int:
        return int(self._handle)

    def launch(self, buffer: LaunchBuffer) -> None:
        if status := self.driver_launch()(*buffer[1]):
            self.recover(status, buffer)


def _attribute_key(name: str) -> Any:
    return getattr(driver.api().CUfunction_attribute, f"CU_FUNC_ATTRIBUTE_{name}")
