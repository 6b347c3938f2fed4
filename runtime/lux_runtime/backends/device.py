"""`Device`: what each backend makes of one GPU. And the modules of a device that runs CUDA's kernels."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING, Any
from weakref import WeakValueDictionary

from ..interop import host
from ..interop.view import ArrayView
from ..launch.allocator import Allocator, Gather
from ..launch.kernel import DeviceCache
from ..launch.program import Program, Step
from ..model.compilation import Compiled, Settings
from ..model.description import KernelInfo
from ..model.signature import Signature

if TYPE_CHECKING:
    from ..launch.device_array import DeviceArray
    from .variables import FileVariables, KernelVariables

Using = Callable[[int, int], AbstractContextManager[Any]]  # It makes a stream of a device a library's current one.


class Device(Allocator):
    is_always_the_default = True  # Whether a backend that has given it for no device in particular always will.
    reaches_host_memory = False  # Whether its kernels can run on a host array itself.
    settings = Settings()  # What it adds to a run-time compile.

    def __init__(self, native: Any, name: str) -> None:
        super().__init__(native, name)
        self.cache = DeviceCache()
        self.model = name  # Its name on any machine.
        self.architecture = name  # Models that share this can share a record of `lux tune`.

    def describe(self) -> str:
        return self.name

    def is_a_gpu(self) -> bool:
        return not self.is_software

    def rank(self, targets: Iterable[str]) -> list[str]:
        """List the targets that it can load, best first."""
        return list(targets)

    def is_covered_by(self, targets: Iterable[str]) -> bool:
        """Tell whether a guard with these targets is meant for it."""
        return True

    def native_target(self, configured: Iterable[str]) -> str:
        """Return its own target, for a run-time compile."""
        return ""

    def check_tools(self, target: str) -> None:
        """Raise BackendUnavailable if this machine lacks what it takes to load any code for the target."""

    def load(self, compiled: Compiled, signature: Signature, info: KernelInfo) -> Program:
        """Load a kernel. Raises BackendUnavailable if this device cannot take the code, and another might."""
        raise NotImplementedError

    def refusing_work(self, libraries: Sequence[Using]) -> AbstractContextManager[None]:
        """Return a block that ends with LaunchError if these libraries have put work on their current streams."""
        raise NotImplementedError


class HostMemoryDevice(Device):
    """A device whose buffers the processor can read and write. Its launches have finished when they return."""

    def bytes_of(self, memory: Any, nbytes: int) -> memoryview:
        """View the start of a buffer."""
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

    def gather(self, gather: Gather, stream: int) -> None:
        import numpy

        shape, strides = zip(*reversed(gather.axes), strict=True)
        dtype = f"u{gather.width}"

        def copy() -> None:
            source = numpy.ndarray(shape, dtype, self._bytes_in(gather.span), gather.first, strides)
            numpy.ndarray(shape, dtype, self._bytes_in(gather.target))[...] = source

        self.submit(copy)


class Modules:
    """What a device has loaded, whatever its memory cache does.

    Both maps are by a kernel's *file*: that of a package, or else the binary itself. The kernels of one binary of a
    file share its module, and all of its binaries share its variables. Two files never do.
    """

    def __init__(self) -> None:
        self._loaded: WeakValueDictionary[tuple[object, bytes], Any] = WeakValueDictionary()
        self.variables: WeakValueDictionary[object, FileVariables] = WeakValueDictionary()
        self.pinned: set[object] = set()  # Modules that a graph may use, and variables that may have been changed.

    def load(self, file: object, compiled: Compiled, path: str) -> Any:
        """Return a binary's module."""
        if module := self._loaded.get((file, compiled.data)):
            return module
        return self._loaded.setdefault((file, compiled.data), self._new_module(compiled, path))

    def _new_module(self, compiled: Compiled, path: str) -> Any:
        raise NotImplementedError

    def locate(self, module: Any, symbol: str) -> tuple[int, int]:
        raise NotImplementedError

    def copy(self, target: int, source: int, nbytes: int, stream: int) -> None:
        raise NotImplementedError


class ModuleFunction:
    """A kernel in a module, with its variables. It holds the module until `release`, so a launch must hold that too."""

    def __init__(
        self, modules: Modules, compiled: Compiled, signature: Signature, info: KernelInfo, label: str
    ) -> None:
        self._modules = modules
        self._label = label
        self._is_of_a_package = bool(info.package)
        self._file = (info.package, info.path) if info.package else compiled.data
        self.module = modules.load(self._file, compiled, info.path)
        self._find(signature.symbol)

        self._all_variables = compiled.variables
        self._accesses = signature.variables
        used = {access.name for access in self._accesses}
        uses_variables = any(variable.symbol in used for variable in compiled.variables)
        self.variables = self._new_variables() if uses_variables else None
        if self.variables and self.variables.file.homes and self._is_of_a_package:
            modules.pinned.add(self.variables.file)

    def _find(self, symbol: str) -> None:
        """Find the kernel in its module, or raise."""
        raise NotImplementedError

    def _new_variables(self) -> KernelVariables:
        from .variables import FileVariables, KernelVariables

        file = self._modules.variables.setdefault(self._file, FileVariables())
        return KernelVariables(self._label, file, self._modules, self.module, self._all_variables, self._accesses)

    def variable(self, device: Allocator, name: str) -> DeviceArray:
        variables = self.variables or self._new_variables()
        array = variables.array(device, name)
        self._modules.pinned.add(variables.file)
        return array

    def release(self) -> None:
        """Let go of the module. A package's variables keep their values. Those of `lux.compile` go with it."""
        if not self._is_of_a_package:
            self._modules.pinned.discard(self._modules.variables.get(self._file))
        self.module = self.variables = None
