"""The kernels behind an op: the variants of an entry point, or one kernel that is loaded already."""

from __future__ import annotations

from weakref import WeakKeyDictionary

from ..interop.view import describe
from ..launch.kernel import Kernel, program_of
from ..model.compilation import FILE_TYPES
from ..model.description import Build, EntryPointInfo, Implementation
from ..model.errors import ArgumentError
from ..model.signature import Declaration
from ..model.variants import Axes
from ..package.choice import variant_for
from ..package.entry_point import EntryPoint
from .contract.plan import make_plan

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

    from ..backends.device import Device
    from ..launch.program import Program
    from ..model.variants import Variant
    from .contract.description import OpInfo
    from .contract.plan import OpPlan

# This module is the one that reaches into the classes that callers hold.
# ruff: noqa: SLF001


class Variants:
    """`dtype` is what a call's arrays choose. A dtype that `.variant(...)` has named comes before it."""

    info: EntryPointInfo
    package: str  # The generated one, if there is one.
    identity: str  # What tells it from the others of its name, in any process.

    def variant(self, dtype: str | None) -> Variant:
        raise NotImplementedError

    def program(
        self, op: OpInfo, dtype: str | None, params: dict[str, Any], backend: str | None, device: Device | None
    ) -> Program:
        raise NotImplementedError


def variants_of(kernel: Any) -> Variants:
    from ..package.registry import EmbeddedKernel

    if isinstance(kernel, EntryPoint):
        return _OfEntryPoint(kernel)
    if isinstance(kernel, EmbeddedKernel):
        return _OfEntryPoint(kernel._callable, kernel.backend)
    if isinstance(kernel, Kernel):
        return _OfKernel(kernel)
    raise ArgumentError(f"lux.op needs a kernel of the same package as that `lux`; got {describe(kernel)}")


def _check_agrees(label: str, named: dict[str, Any], params: dict[str, Any]) -> None:
    for name, value in params.items():
        if named.get(name, value) != value:
            raise ArgumentError(f"{label}: this variant has {name}={named[name]!r}, and the call needs {value!r}")


class _OfEntryPoint(Variants):
    def __init__(self, entry_point: EntryPoint, only_backend: str | None = None) -> None:
        self.info = entry_point._info
        self.package = entry_point._family.package
        self._entry_point = entry_point
        self._only_backend = only_backend
        self._named = {name: value for name, value in entry_point._variant().params if name in entry_point._named}
        self.identity = repr((entry_point._variant(), sorted(self._named), entry_point._file_type, only_backend))

    def _by_file(self, dtype: str | None) -> tuple[tuple[str, str], ...]:
        files = [file for file in self.info.implementations if file.dtype_from or self.info.axes.dtypes]
        return tuple([(file.path, dtype) for file in files]) if dtype else ()

    def variant(self, dtype: str | None) -> Variant:
        wanted = self._entry_point._wanted(self._by_file(dtype), backend=None)
        return variant_for(self.info, wanted, self.info.implementations[0])

    def program(
        self, op: OpInfo, dtype: str | None, params: dict[str, Any], backend: str | None, device: Device | None
    ) -> Program:
        entry_point = self._entry_point.variant(**params) if params else self._entry_point
        if self._named:
            _check_agrees(self.info.label, self._named, dict(entry_point._variant().params))
        backend = backend or self._only_backend
        kernel = entry_point._kernel(self._by_file(dtype), backend, device, is_named=True, tuning=op.derived_params)
        return program_of(kernel)


class _OfKernel(Variants):
    """It is described as an entry point with one build."""

    def __init__(self, kernel: Kernel) -> None:
        program = program_of(kernel)
        specialization = program.info.specialization
        axes = Axes(
            dtypes=(specialization.dtype,) if specialization.dtype else (),
            params=tuple([(name, (value,)) for name, value in specialization.params]),
        )
        signature = program.signature.replace(parameters=kernel._fields())
        file_types = [name for name, file_type in FILE_TYPES.items() if file_type.backend == kernel.backend]
        implementation = Implementation(
            file_type=next(iter(file_types or FILE_TYPES)),
            path=program.info.path,
            declaration=Declaration(signature.name, signature.parameters),
            builds=(Build(axes.default(kernel.entry_point), signature),),
        )
        self.info = EntryPointInfo(kernel.entry_point, kernel.entry_point, (implementation,), axes=axes)
        self.package = ""
        loaded = program.info.replace(origin="", explanation="", nbytes=0)  # Those tell how a cache stood.
        ordinal = program.device.native if program.device.has_cuda_addresses else None
        self.identity = repr((loaded, kernel.backend, ordinal))
        self._kernel = kernel

    def variant(self, dtype: str | None) -> Variant:
        return self.info.axes.default(self.info.name)

    def program(
        self, op: OpInfo, dtype: str | None, params: dict[str, Any], backend: str | None, device: Device | None
    ) -> Program:
        _check_agrees(self.info.label, dict(self.variant(dtype).params), params)
        return self._kernel._program_for((), {"backend": backend})


class KernelsOn:
    """An op's kernels where one call runs. `device` gives that, or None for host arrays, once a kernel is needed."""

    program: Program  # The last that was loaded.

    def __init__(
        self, op: OpInfo, variants: Variants, backend: str | None, device: Callable[[], Device | None]
    ) -> None:
        self._op = op
        self._variants = variants
        self._backend = backend
        self._device = device

    def variant(self, dtype: str | None) -> Variant:
        return self._variants.variant(dtype)

    def check_backend(self) -> None:
        device = self._device()
        if device and self._backend not in (None, device.backend):
            raise ArgumentError(f"{self._op.label}: its arrays are on {device.backend}, and backend={self._backend!r}")

    def load(self, dtype: str | None, params: dict[str, Any]) -> OpPlan:
        self.program = self._variants.program(self._op, dtype, params, self._backend, self._device())
        return plan_for(self._op, self.program)


def plan_for(op: OpInfo, program: Program) -> OpPlan:
    if program.op_plans is None:
        program.op_plans = WeakKeyDictionary()
    if op not in program.op_plans:
        program.op_plans[op] = make_plan(op, program)
    plan: OpPlan = program.op_plans[op]
    return plan
