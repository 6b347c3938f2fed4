"""The kernels behind an op, and `BoundKernel`: what its contract puts into each slot of one of them."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any
from weakref import WeakKeyDictionary

from ...backends import BACKENDS, backend_of_files
from ...backends.device import Device
from ...interop.view import describe
from ...launch.checks import checks_of
from ...launch.kernel import Kernel, program_of
from ...launch.plan import ABOUT_ELEMENTS, LaunchPlan, Slot
from ...launch.program import Program
from ...model import dtypes
from ...model.compilation import FILE_TYPES
from ...model.contract import ArraySpec, Expression
from ...model.description import CompiledVariant, EntryPointInfo, Implementation
from ...model.errors import ArgumentError, BackendUnavailable
from ...model.record import Record
from ...model.signature import Declaration, Field, Opaque, Pointer, Strided, Vector, dtype_in, packed_with
from ...model.variants import Axes, Variant
from ...package.choice import variant_for
from ...package.entry_point import EntryPoint
from ..launches import with_array_slots
from .binding import Binding
from .info import MULTIPROCESSORS, OpInfo

# This module is the one that reaches into the classes that callers hold.
# ruff: noqa: SLF001

_ONE_BLOCK = Expression("1", ("literal", 1))


class BoundKernel(Record):
    launch: LaunchPlan  # The kernel's own, less the checks that the contract's take the place of.
    binding: Binding
    slots: dict[str, Slot]  # By path.
    numbers: dict[str, str]  # By path, the name that fills it, for each that takes no array.
    dtypes: dict[str, str]  # By array.
    known: dict[str, Any]  # The values of `OpInfo.kernel_names`.
    conditions: tuple[Expression, ...]  # The conditions of `requires` that read one of those.
    options: dict[str, Expression]
    cleared: tuple[str, ...]  # The outputs that start at zero.
    narrow_size: str | None  # The path of a size that has 32 bits or fewer, if that limits the arrays.

    def arguments(self, numbers: dict[str, Any], arrays: dict[str, Any], empty: Callable[..., Any]) -> tuple[Any, ...]:
        """Return the arguments of the launch. `numbers` are by path, and `arrays` by name."""
        by_path = dict(numbers)
        for path, name in self.binding.arrays.items():
            by_path[path] = arrays.get(name)
            # A buffer's binding cannot be null, so it gets an empty array in place of None.
            if name not in arrays and path in self.slots and self.slots[path].parameter.binding:
                by_path[path] = empty((0,), self.dtypes[name])
        return self.binding.arguments(by_path)


def bound_kernel(op: OpInfo, program: Program) -> BoundKernel:
    """Bind an op's contract to a loaded kernel. The program keeps the result while the op lives."""
    if program.bound_contracts is None:
        program.bound_contracts = WeakKeyDictionary()
    if op not in program.bound_contracts:
        program.bound_contracts[op] = _Binder(op, program).bound()
    plan: BoundKernel = program.bound_contracts[op]
    return plan


class _Binder:
    """Works out the fields of an `BoundKernel`, with a method for each."""

    def __init__(self, op: OpInfo, program: Program) -> None:
        self.op = op
        self.program = program
        self.backend = program.device.backend
        self.runs_reference = BACKENDS[self.backend].runs_reference
        self.binding = Binding(op.contract, [self.with_known_fields(slot.parameter) for slot in program.plan.slots])
        self.known = {
            **dict(program.info.specialization.params),
            **dict(program.signature.constants),
            MULTIPROCESSORS: program.device.multiprocessors,  # A function, since it may differ between calls.
        }

    def bound(self) -> BoundKernel:
        self.check_contract()
        launch_slots = list(map(self.under_contract, self.program.plan.slots))
        slots = dict([inner for slot in launch_slots for inner in _slots_in(slot, slot.parameter.name)])
        return BoundKernel(
            launch=self.program.plan.replace(label=f"{self.op.label} on {self.backend}", slots=tuple(launch_slots)),
            binding=self.binding,
            slots=slots,
            numbers=self.numbers(),
            dtypes=self.array_dtypes(),
            known=self.known,
            conditions=self.conditions(),
            options=self.reference_options() if self.runs_reference else self.options(),
            cleared=tuple([spec.name for spec in self.op.contract.outputs if self.starts_at_zero(spec)]),
            narrow_size=self.narrow_size(),
        )

    def with_known_fields(self, parameter: Field) -> Field:
        """Return a parameter as the first build has it, if it is a struct that the host knows nothing of."""
        if isinstance(parameter.type, Opaque) and parameter.name not in self.op.binding.paths:
            for built in self.op.binding.parameters:
                if built.name == parameter.name:
                    return built
        return parameter

    def check_contract(self) -> None:
        """Check the contract against the kernel's signature, unless the build has done that."""
        op, signature = self.op, self.program.signature
        if self.binding.has_hidden_fields:
            problem = "no compiler has told the fields of its struct"
            raise ArgumentError(f"{op.label}: {problem}, so it cannot run on the host")
        built = [build.signature for file in op.entry_point.implementations for build in file.builds]
        if signature not in built and not self.runs_reference:
            from .checks import check_variant

            check_variant(op, self.binding, signature, self.program.info.path)

    def under_contract(self, slot: Slot) -> Slot:
        """Return a slot in which each array of the op is as its contract says."""
        specs = {path: self.op.specs[name] for path, name in self.binding.arrays.items()}
        is_written = {path: spec.is_written for path, spec in specs.items()}
        return with_array_slots(
            slot, slot.parameter.name, is_written, lambda part, path: _array_slot(part, specs[path])
        )

    def numbers(self) -> dict[str, str]:
        # A parameter that nothing fills gets the op's argument of its name.
        numbers: dict[str, str] = {path: path.name for path in self.binding.unfilled_parameters()}
        for path, name in self.binding.fillers.items():
            if path not in self.binding.arrays:
                numbers[path] = name
        return numbers

    def array_dtypes(self) -> dict[str, str]:
        op, chosen, found = self.op, self.program.info.specialization, {}
        flags = op.entry_point.axes.flag_bits(chosen.flags) if op.entry_point.axes.flags else 0
        variant = Variant(op.entry_point.name, chosen.dtype, chosen.size, flags, chosen.params)
        for spec in op.contract.arrays:
            if self.runs_reference and spec in op.contract.outputs and op.dtypes.needs_a_compiler(spec, variant):
                problem = f"only a compiler can tell the dtype of {spec.name} for {chosen}, which was not precompiled"
                raise BackendUnavailable(f"{op.label} cannot run on the host: {problem}")
            dtype = op.dtypes.named(spec, variant) or op.dtypes.in_signature(spec, self.binding, variant.dtype)
            if dtype is None:
                raise ArgumentError(f'{op.label}: {spec.name} has no dtype; state one, as in "float32: {spec.text}"')
            found[spec.name] = dtype
        return found

    def can_work_out(self, expression: Expression) -> bool:
        """Tell whether this kernel has each constant and param that an expression reads."""
        return self.op.kernel_names_in(expression.tree) <= self.known.keys()

    def conditions(self) -> tuple[Expression, ...]:
        late = [condition for condition in self.op.contract.requires if condition not in self.op.early_conditions]
        return tuple(filter(self.can_work_out, late))

    def options(self) -> dict[str, Expression]:
        options = self.op.contract.options_on(backend_of_files(self.backend), self.backend)
        if self.program.signature.fixed_block and "block" in options and not options["block"].backend:
            del options["block"]  # The source's comes first, as it does before the `block` of a kernel's table.
        if not BACKENDS[self.backend].sizes_shared_memory:
            options.pop("shared", None)
        return {name: option.expression for name, option in options.items()}

    def reference_options(self) -> dict[str, Expression]:
        """Return the geometry for a reference that asks for it: its own, or the first twin's if that can be had."""
        options = self.op.contract.options_on(self.backend)
        if not any(option.backend == self.backend for option in options.values()):
            options = self.op.contract.options_on(self.op.entry_point.implementations[0].backend)
        usable: dict[str, Expression] = {}
        for name in ("threads", "grid", "block"):
            if name in options and self.can_work_out(options[name].expression):
                usable[name] = options[name].expression
        if "threads" in usable or "grid" in usable:
            return usable
        return {"grid": _ONE_BLOCK}

    def starts_at_zero(self, output: ArraySpec) -> bool:
        accesses = [self.program.signature.access(path) for path in self.binding.paths_of(output.name)]
        # A kernel that reads or updates an output may count on zeros, even if it stores into it too.
        if output.is_zeroed or any(access and (access.is_atomic or access.may_read_first) for access in accesses):
            return True
        # What a kernel never writes must not be left as its memory was.
        return not self.runs_reference and all(access and not access.may_write for access in accesses)

    def narrow_size(self) -> str | None:
        if self.op.contract.is_large or self.runs_reference:
            return None
        for path in self.binding.paths.values():
            dtype = dtype_in(path.type) or ""
            is_narrow = not path.takes_an_array and "int" in dtype and dtypes.SIZES.get(dtype, 8) < 8
            if is_narrow and self.op.depends_on_a_size(self.binding.fillers.get(path, path.name)):
                return path
        return None


def _array_slot(slot: Slot, spec: ArraySpec) -> Slot:
    """Return an array's slot without the checks that an op makes itself: of its dtype, layout and writability."""
    if not isinstance(slot.parameter.type, (Pointer, Strided)):
        return slot
    parameter, checks = packed_with(slot.parameter, spec.dtype), list(slot.checks)
    if parameter != slot.parameter:  # A packed array has other general checks, and the same ones of its backend.
        general = list(checks_of(slot.parameter))
        checks = [*checks_of(parameter), *(check for check in checks if check not in general)]
    waived = ["writable"]
    if isinstance(parameter.type, Pointer):
        waived += ["is_contiguous", "dtype"]
        if spec.dtype:
            waived += ABOUT_ELEMENTS
    return slot.replace(
        parameter=parameter.replace(type=parameter.type.replace(writable=spec.is_written)),
        checks=tuple([check for check in checks if check.attribute not in waived]),
        is_written=spec.is_written,
    )


def _slots_in(slot: Slot, path: str) -> Iterator[tuple[str, Slot]]:
    """Yield a slot and all within it, each with its path."""
    yield path, slot
    type_ = slot.parameter.type
    for member in slot.members:
        if not isinstance(type_, Vector):
            yield from _slots_in(member, f"{path}.{member.parameter.name}")
        elif member.members or isinstance(member.parameter.type, (Pointer, Strided)):
            for index in range(type_.count):
                yield from _slots_in(member, f"{path}[{index}]")


class Variants:
    """The kernels that an op can run: those of an entry point, or one that is loaded already.

    `dtype` is what a call's arrays choose, unless `.variant(...)` has named one.
    """

    def __init__(self, kernel: Any) -> None:
        self._only_backend = None
        if not isinstance(kernel, (EntryPoint, Kernel)):
            from ...package.registry import EmbeddedKernel

            if not isinstance(kernel, EmbeddedKernel):
                raise ArgumentError(f"lux.op needs a kernel of the same package as that `lux`; got {describe(kernel)}")
            kernel, self._only_backend = kernel._callable, kernel.backend
        self._kernel: EntryPoint | Kernel = kernel
        self.info = _as_an_entry_point(kernel) if isinstance(kernel, Kernel) else kernel._info

    def identity(self) -> tuple[str, object]:
        """Return the generated package, if there is one, and what tells these kernels from all others."""
        kernel = self._kernel
        if isinstance(kernel, Kernel):
            program = program_of(kernel)
            loaded = program.info.replace(origin="", explanation="", nbytes=0)  # Those tell how a cache stood.
            ordinal = program.device.native if program.device.has_cuda_addresses else None
            return "", (self.info, loaded, kernel.backend, ordinal)
        choice = kernel._variant(), sorted(kernel._named), kernel._file_type, self._only_backend
        return kernel._family.package, (_for_any_target(self.info), choice)

    def _by_file(self, dtype: str | None) -> tuple[tuple[str, str], ...]:
        files = [file for file in self.info.implementations if file.dtype_from or self.info.axes.dtypes]
        return tuple([(file.path, dtype) for file in files if dtype])

    def variant(self, dtype: str | None) -> Variant:
        if isinstance(self._kernel, Kernel):
            return self.info.axes.default(self.info.name)
        query = self._kernel._query(self._by_file(dtype), backend=None)
        return variant_for(self.info, query, self.info.implementations[0])

    def program(
        self,
        op: OpInfo,
        dtype: str | None,
        params: dict[str, Any],
        backend: str | None,
        device: Device | None,
        size: Any = None,
    ) -> Program:
        """Load a call's kernel. With a `size`, that is the one that is tuned for it."""
        kernel = self._kernel
        if isinstance(kernel, Kernel):
            self._check_agrees(dict(self.variant(dtype).params), params)
            return kernel._program_for((), {"backend": backend})
        chosen = kernel.variant(**params) if params else kernel
        named = {name: value for name, value in kernel._variant().params if name in kernel._named}
        self._check_agrees(named, dict(chosen._variant().params))
        backend = backend or self._only_backend
        by_file, call = self._by_file(dtype), {"is_named": True, "tuning": op.derived_params}
        picked = chosen if size is None else chosen._picked(size, by_file, backend, device, **call)
        if picked is not chosen and device is None:  # It was picked for the default's backend, and must get no other.
            of_the_default = chosen._kernel(by_file, backend, device, **call).backend
            return program_of(picked._kernel(by_file, of_the_default, device, is_our_choice=backend is None, **call))
        return program_of(picked._kernel(by_file, backend, device, **call))

    def _check_agrees(self, named: dict[str, Any], params: dict[str, Any]) -> None:
        for name, value in params.items():
            if named.get(name, value) != value:
                problem = f"this variant has {name}={named[name]!r}, and the call needs {value!r}"
                raise ArgumentError(f"{self.info.label}: {problem}")


def _as_an_entry_point(kernel: Kernel) -> EntryPointInfo:
    """Describe a loaded kernel as an entry point with one build."""
    program = program_of(kernel)
    specialization = program.info.specialization
    axes = Axes.listed(
        dtypes=(specialization.dtype,) if specialization.dtype else (),
        params=tuple([(name, (value,)) for name, value in specialization.params]),
    )
    signature = program.signature.replace(parameters=kernel._fields())
    backend = backend_of_files(kernel.backend)
    file_types = [name for name, file_type in FILE_TYPES.items() if file_type.backend == backend]
    implementation = Implementation(
        file_type=next(iter(file_types or FILE_TYPES)),
        path=program.info.path,
        declaration=Declaration(signature.name, signature.parameters),
        builds=(CompiledVariant(axes.default(kernel.entry_point), signature),),
    )
    return EntryPointInfo(kernel.entry_point, kernel.entry_point, (implementation,), axes=axes)


def _for_any_target(info: EntryPointInfo) -> EntryPointInfo:
    """Leave out what differs between two builds of one source, so that a program exported with one loads with both."""
    implementations = []
    for implementation in info.implementations:
        builds = tuple([build.replace(binaries=()) for build in implementation.builds])
        implementations.append(implementation.replace(builds=builds, targets=(), verified=()))
    return info.replace(implementations=tuple(implementations), timing=None)
