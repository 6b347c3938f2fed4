"""`lux.EntryPoint`: the callable that a generated module exports."""

from __future__ import annotations

import sys

from ..backends import BACKENDS, ON_GPUS, check_name
from ..launch import OPTION_NAMES, scope
from ..launch.launcher import Launcher
from ..launch.scope import untraced
from ..model.errors import ArgumentError
from ..model.variants import Variant
from .choice import KernelQuery, emulator_of, has_code_for, written_names
from .loading import explain, resolve
from .stored import imported

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Collection, Mapping
    from typing import Any

    from ..backends.device import Device
    from ..launch.kernel import Kernel
    from ..launch.program import Program
    from ..model.description import EntryPointInfo
    from ..model.signature import Field
    from .stored import StoredFamily

    ArrayDtypes = tuple[tuple[str, str], ...]  # As in `KernelQuery`.

_MAX_REMEMBERED_CALLS = 1024  # Of `variant`, for each callable.
_warned_for: set[str] = set()


class EntryPoint(Launcher):
    """A kernel of a generated module. Call it with the kernel's arguments, and then launch options as keywords.

    Its arrays choose the backend, the device and the dtype. The call writes into them, and returns None.

    Example:
        >>> from mypkg._kernels.axpy import axpy
        >>> axpy(2.0, x, y, out, n, threads=n)
    """

    def __init__(
        self, family: StoredFamily, name: str, variant: Variant | None = None, file_type: str | None = None
    ) -> None:
        super().__init__()
        self.__name__ = name
        self._family = family
        # It lacks the dtype, the size and the keys of `combinations` until they are named. Each call chooses those.
        self._chosen = variant
        self._file_type = file_type  # An EmbeddedKernel runs its own file, and none of its twins.
        self._named: frozenset[str] = frozenset()  # The params that `variant` was given, be it only their defaults.
        self._variants: dict[object, EntryPoint] = {}  # All the callables of one entry point share this.

    @property
    def _info(self) -> EntryPointInfo:
        return self._family.info(self.__name__)

    def _variant(self) -> Variant:
        return self._chosen or self._info.axes.unnamed(self.__name__)

    def variant(self, /, **arguments: Any) -> EntryPoint:
        """Choose a variant. What is not named keeps its value.

        Args:
            **arguments: `dtype`, `size`, `flags` (the names of those that are on), params and template parameters.

        Returns:
            Another callable. The same arguments give the same one.

        Raises:
            ArgumentError: The kernel has no such name, label or flag.

        Example:
            >>> matmul.variant(dtype="float16", STAGES=1)(a, b, out, m, n, k, grid=tiles)
        """
        return self._variant_by(arguments)

    def _variant_by(self, arguments: dict[str, Any]) -> EntryPoint:
        if trace := scope.current_trace():
            arguments = {name: trace.choice_of(value) for name, value in arguments.items()}
        if "flags" in arguments and type(arguments["flags"]) in (list, set):
            arguments["flags"] = tuple(arguments["flags"])
        try:
            return self._remembered(**arguments)
        except TypeError:
            pass  # An argument cannot be a key. If it is wrong too, the next line says how.
        from .variants import with_arguments

        return self._with(with_arguments(self._info, self._variant(), arguments), arguments)

    @untraced
    def _remembered(self, /, **arguments: Any) -> EntryPoint:
        """Put a cache in this method's place, and ask it. The cache is written in C, and tells 1 from 1.0 and True."""
        from functools import lru_cache

        from .variants import can_be_a_key, with_arguments

        @untraced
        def choose(**arguments: Any) -> EntryPoint:
            if not all(map(can_be_a_key, arguments.values())):
                raise TypeError
            return self._with(with_arguments(self._info, self._variant(), arguments), arguments)

        vars(self)["_remembered"] = lru_cache(_MAX_REMEMBERED_CALLS, typed=True)(choose)
        return self._remembered(**arguments)

    def _with(self, variant: Variant, names: Collection[str] = ()) -> EntryPoint:
        defaults = self._info.axes.unnamed(self.__name__).params
        given = {*self._named, *names}
        named = frozenset([name for name, value in variant.params if name in given or (name, value) not in defaults])
        if known := self._variants.get((variant, named)):
            return known
        entry_point = type(self)(self._family, self.__name__, variant, self._file_type)
        entry_point._named, entry_point._variants = named, self._variants  # noqa: SLF001  (its own class)
        return self._variants.setdefault((variant, named), entry_point)

    @property
    def op(self) -> Any:
        """The kernel as a function of arrays: a `lux.Op`. Only a kernel whose table has a contract has one."""
        table = f'[tool.lux.kernels."{self._info.label}".op]'
        raise AttributeError(f"{self._info.label} has no op: give it a contract in {table}, or with lux.op")

    @untraced
    def load(self, backend: str | None = None, device: Any = None) -> Kernel:
        """Load this variant now.

        Args:
            backend: "cuda", "webgpu", "metal", "host" or "cpu". The default is where host arrays would run,
                or in the body of a function, where its call runs.
            device: A CUDA ordinal or a wgpu device. The default is the backend's default device.

        Returns:
            The kernel, which is loaded only once for each device.

        Raises:
            BackendUnavailable: It cannot run there.

        Example:
            >>> axpy.load("cuda").origin
            'embedded'
        """
        from ..backends import devices

        trace = scope.current_trace()
        if trace:
            trace.guard_variants()
        if trace and backend is None and device is None:
            kernel: Kernel = trace.kernel_of(
                self, lambda: self._kernel((), trace.backend, trace.device(), is_named=True)
            )
            return kernel
        opened = None if device is None else devices.device_for(backend, device)
        backend = opened.backend if opened else backend
        return self._kernel((), backend, opened, is_named=bool(backend or scope.current().backend))

    @untraced
    def explain(self) -> str:
        """Say what would run here for host arrays, and why each other choice would not. It loads kernels to know.

        Returns:
            A heading, and a line for each backend.

        Example:
            >>> print(axpy.explain())
        """
        query = self._query((), scope.preferred_backend(), is_named=bool(scope.current().backend))
        return explain(self._family, self._info, query)

    def _query(self, array_dtypes: ArrayDtypes, backend: str | None, **call: Any) -> KernelQuery:
        """Return the query for a call. `call` has the fields of `KernelQuery` that tell of the call."""
        variant = self._variant()
        if (profile := scope.current().profile) is not None:
            variant = variant.replace(profile=profile)
        return KernelQuery(
            variant=variant,
            array_dtypes=array_dtypes,
            backend=backend,
            file_type=self._file_type,
            wants_checks=scope.wants_checks(),
            too_small=scope.too_small.get(),
            **call,
        )

    def _kernel(self, array_dtypes: ArrayDtypes, backend: str | None, device: Device | None, **call: Any) -> Kernel:
        if device and (emulator := self._emulator_for(device, backend)):
            kernel = self._kernel(array_dtypes, emulator, None, **call)
            if backend is None:
                _warn_of_no_gpu(self._info.label, emulator, f"\n  its arrays are on {device.name}")
            return kernel
        if device and backend not in (None, device.backend):
            raise ArgumentError(f"{self._info.label}: its arrays are on {device.backend}, and backend={backend!r}")
        backend = device.backend if device else backend or scope.preferred_backend()
        if backend is not None:
            check_name(backend)
        resolution = resolve(self._family, self._info, self._query(array_dtypes, backend, **call), device)
        kernel = resolution.kernel_or_error()
        if backend is None and kernel.backend not in ON_GPUS:
            _warn_of_no_gpu(self._info.label, kernel.backend, resolution.listed_reasons())
        return kernel

    def _emulator_for(self, device: Device, backend: str | None) -> str | None:
        """Return the emulator, if it is to borrow this device's arrays. With no GPU, `to_device` gives such ones."""
        if device.is_a_gpu():
            return None
        emulator = emulator_of(self._info)
        is_wanted = backend == emulator if backend else not has_code_for(self._info, device.backend)
        return emulator if is_wanted else None

    def _program_for(self, args: tuple[Any, ...], keywords: Mapping[str, Any]) -> Program:
        from ..launch.kernel import program_of

        info, device, backend = self._info, _device_of_arrays(args), keywords.get("backend")
        array_dtypes = () if self._variant().dtype else _array_dtypes(info, args)
        if len(info.implementations) == 1:
            return program_of(self._kernel(array_dtypes, backend, device))
        grid = keywords.get("grid")
        kernel = self._kernel(
            array_dtypes,
            backend,
            device,
            is_named=bool(backend or scope.current().backend or _is_of_one_backend(args)),
            argument_count=len(args),
            keywords=tuple([name for name in keywords if name not in OPTION_NAMES]),
            counts_blocks=grid is not None and keywords.get("block") is None and not _device_of_arrays((grid,)),
        )
        return program_of(kernel)

    def _follows_environment(self, args: tuple[Any, ...]) -> bool:
        return _device_of_arrays(args) is None

    def _fields(self) -> tuple[Field, ...]:
        return self._info.implementations[0].parameters

    def _written_names(self) -> set[str]:
        return written_names(self._info, self._query((), None))

    def _label(self) -> str:
        return self._info.label

    def _comment(self) -> str:
        return self._info.doc

    def _parameter_names(self, some: Collection[str]) -> list[str]:
        twins = [[field.name for field in self._info.parameters(twin)] for twin in self._info.implementations]
        return next((names for names in twins if set(some) <= set(names)), twins[0])

    def __reduce__(self) -> tuple[Any, ...]:
        return _restore, (self._family.module, self.__name__, self._chosen, tuple(self._named))

    def __repr__(self) -> str:
        return f"<entry point {self._info.label}({', '.join(map(str, self._fields()))})>"


def _restore(module: str, name: str, variant: Variant | None, named: tuple[str, ...] = ()) -> EntryPoint:
    entry_point: EntryPoint = imported(module)[name]
    if variant is None:
        return entry_point
    own = Variant(**variant.given())  # The process that pickled it may have another release.
    return entry_point._with(own, named)  # noqa: SLF001  (this module's own class)


def _device_of_arrays(args: tuple[Any, ...]) -> Device | None:
    from ..backends import devices

    return devices.first_owner(args)


def _is_of_one_backend(args: tuple[Any, ...]) -> bool:
    """Tell whether the caller holds a backend's own objects. A device array may lie anywhere without its knowing."""
    from ..backends import devices
    from ..interop import resident
    from ..interop.view import held_values

    return any(not resident.place_of(value) and devices.owner(value) for value in held_values(args))


def _array_dtypes(info: EntryPointInfo, args: tuple[Any, ...]) -> ArrayDtypes:
    if not args or not any(implementation.dtype_from for implementation in info.implementations):
        return ()
    from .dtype_choice import dtypes_of_arrays

    return dtypes_of_arrays(info, args)


def _warn_of_no_gpu(label: str, backend: str, reasons: str) -> None:
    """Warn once for each set of reasons, at the caller's line."""
    if reasons in _warned_for:
        return
    _warned_for.add(reasons)
    import warnings

    where = "on its NumPy reference" if BACKENDS[backend].runs_reference else "its CUDA kernel on the CPU"
    warnings.warn(f"{label} runs {where}, not on a GPU:{reasons}", RuntimeWarning, stacklevel=_callers_level())


def _callers_level() -> int:
    """Return the `stacklevel` of the line that has entered the runtime, be it by way of a framework.

    Any code may lie between two frames of the runtime, such as PyTorch's dispatcher or the body of a function.
    """
    modules = []
    frame: Any = sys._getframe(1)  # noqa: SLF001  (documented, and `inspect` is slow to import)
    while frame:
        is_generated = frame.f_code.co_filename.startswith(("<lux", "<eval_with_key"))  # A fast path, or an FX graph.
        modules.append(__name__ if is_generated else frame.f_globals.get("__name__", ""))
        frame = frame.f_back
    runtime = __name__.removesuffix("package.entry_point")
    outermost = max(index for index, module in enumerate(modules) if module.startswith(runtime))
    for index in range(outermost + 1, len(modules)):
        if not modules[index].startswith(("torch.", "jax.")):
            return index + 1
    return len(modules)
