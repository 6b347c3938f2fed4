"""What of a loaded kernel has to outlive it: its file's variables, and its module, should a graph use that."""

from __future__ import annotations

from weakref import WeakValueDictionary

TYPE_CHECKING = False
if TYPE_CHECKING:
    from ...launch.device_array import DeviceArray
    from ...launch.program import Program
    from ...model.compilation import Compiled
    from .context import Context, Owned
    from .variables import FileVariables, KernelVariables


class Kept:
    """What a device keeps, whatever its memory cache does."""

    def __init__(self) -> None:
        # By a package's file, or else by binary.
        self.variables: WeakValueDictionary[object, FileVariables] = WeakValueDictionary()
        self.pinned: set[object] = set()  # Modules, and the variables that something may have changed.


class Holdings:
    def __init__(self, program: Program, context: Context, compiled: Compiled, kept: Kept) -> None:
        info = program.info
        self._label = program.plan.label
        self._device = program.device
        self._context = context
        self._module: Owned | None = program.code
        self._kept = kept
        self._is_of_a_package = bool(info.package)
        self._key = (info.package, info.path) if info.package else compiled.data
        self._all_variables = compiled.variables
        self._accesses = program.signature.variables
        self.is_pinned = False
        used = {access.name for access in self._accesses}
        uses_variables = any(variable.symbol in used for variable in compiled.variables)
        self.variables = self._new_variables() if uses_variables else None
        if self.variables and self.variables.file.homes and self._is_of_a_package:
            kept.pinned.add(self.variables.file)

    def _new_variables(self) -> KernelVariables:
        from .variables import FileVariables, KernelVariables

        assert self._module is not None
        file = self._kept.variables.setdefault(self._key, FileVariables())
        return KernelVariables(self._label, file, self._context, self._module, self._all_variables, self._accesses)

    def variable(self, name: str) -> DeviceArray:
        variables = self.variables or self._new_variables()
        array = variables.array(self._device, name)
        self._kept.pinned.add(variables.file)
        return array

    def is_plain_on(self, stream: int, has_device_arrays: bool) -> bool:
        """Tell whether a launch on this stream leaves nothing that a graph would have to keep alive.

        To ask the driver takes time. So the module of a package, which has only so many, is pinned instead.
        """
        if self._is_of_a_package and self._module and not (has_device_arrays or self.variables):
            self._kept.pinned.add(self._module)
            self.is_pinned = True
            return True
        return not self._device.is_in_a_graph_capture(stream)

    def release(self) -> None:
        """A package's variables keep their values. Those of `lux.compile` go with their kernel."""
        if not self._is_of_a_package:
            self._kept.pinned.discard(self._kept.variables.get(self._key))
        self._module = self.variables = None
