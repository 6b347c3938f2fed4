"""`lux.EntryPoint`: the callable that a generated module exports."""

from __future__ import annotations

import sys

from ..backends import BACKENDS, ON_GPUS, check_name
from ..launch import OPTION_NAMES, scope
from ..launch.launcher import Launcher
from ..launch.scope import untraced
from ..model.errors import ArgumentError, BackendUnavailable
from ..model.variants import SIZE, Variant
from .choice import KernelQuery, emulator_of, has_code_for, variant_for, written_names
from .loading import explain, resolve
from .stored import imported

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Collection, Mapping
    from typing import Any, Self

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

    It pickles by reference, with its variant, so it can be sent to `multiprocessing` and Dask workers. A process can
    fork after importing it, but not after using a GPU.

    Stubs and `help` show its parameters, and the comment above the kernel. A struct `Params` is a `TypedDict`, which
    you can import from the family as `_Struct_Params` under `TYPE_CHECKING`.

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

    @untraced
    def tuned(self, size: int, /) -> Self:
        """Choose the variant that `lux tune` has found best for a size, on the device where the call runs.

        Args:
            size: The number to pick by, such as `m * n`. In a function, each threshold becomes a guard.

        Returns:
            Another callable, or the default if no record applies. In a function, a dtype that is not named yet is
            that of its first array whose dtype the table lists.

        Raises:
            ArgumentError: The size is no integer, or nothing tells which of several dtypes is meant.

        Example:
            sum_chunks.tuned(x.size)(x, totals, x.size, chunk, grid=chunks)
        """
        info, trace = self._info, scope.current_trace()
        if not isinstance(size, int):
            raise ArgumentError(f"{info.label}.tuned needs an integer; got {type(size).__name__}")
        kernel: Any = self._with_a_dtype(trace.argument_dtypes() if trace else [])
        backend, device = (trace.backend, trace.device()) if trace else (None, None)
        is_triton = info.is_triton
        try:
            kernel = kernel._picked(size, (), backend, device, is_named=True, needs_code=is_triton)  # noqa: SLF001
        except BackendUnavailable:
            pass  # A launch says so, and a tracer needs none.
        return kernel  # type: ignore[no-any-return]

    def _with_a_dtype(self, offered: list[str]) -> EntryPoint:
        """Name the dtype, since each has its own record. So a launch cannot get another variant than `load` does."""
        listed = self._info.axes.dtypes
        if self._variant().dtype or not listed:
            return self
        fitting = [dtype for dtype in offered if dtype in listed] or offered
        if not fitting and len(listed) > 1:
            raise ArgumentError(f"{self._info.label} is tuned for each dtype, so write .variant(dtype=...).tuned(...)")
        return self._variant_by({"dtype": (fitting or listed)[0]})

    def _picked(
        self, size: Any, array_dtypes: ArrayDtypes, backend: str | None, device: Device | None, **call: Any
    ) -> EntryPoint:
        """Return the tuned variant for a call, which is this one if no record applies."""
        from ..launch.kernel import program_of
        from .tuning import picked

        def where_it_runs() -> Any:
            if device and device.is_a_gpu():
                return device
            return program_of(self._kernel(array_dtypes, backend, device, **call)).device

        info = self._info
        default = variant_for(info, self._query(array_dtypes, None), info.implementations[0])
        if named := self._named_tuning():
            variant, reason = default, f"the caller has named {', '.join(named)}"
        else:
            variant, reason = picked(info, default, size, where_it_runs)
        if trace := scope.current_trace():
            trace.plan.reasons.append(f"{info.label} gets ({info.axes.specialize(variant)}): {reason}")
        return self if variant == default else self._with(variant)

    def _named_tuning(self) -> list[str]:
        """Return the tuned names that the caller has chosen values for."""
        named = {*self._named, SIZE} if self._variant().size_hint else self._named
        timing = self._info.timing
        return [name for name in timing.names if name in named] if timing else []

    @property
    def op(self) -> Any:
        """The kernel as a function of arrays: a `lux.Op`. Only a kernel whose table has a contract has one."""
        table = f'[tool.lux.kernels."{self._info.label}".op]'
        raise AttributeError(f"{self._info.label} has no op: give it a contract in {table}, or with lux.op")

    @untraced
    def load(self, backend: str | None = None, device: Any = None) -> Kernel:
        """Load this variant now.

        On CUDA it comes from memory, an embedded cubin, the disk cache, embedded PTX or the source, in that order. On
        "cpu", a library of `cpu.targets` takes the cubin's place.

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
            A heading, a line for each backend, and one for each tuned variant that a call there may pick.

        Example:
            >>> print(axpy.explain())
        """
        query = self._query((), scope.preferred_backend(), is_named=bool(scope.current().backend))
        return explain(self._family, self._info, query)

    def _query(
        self, array_dtypes: ArrayDtypes, backend: str | None, is_our_choice: bool = False, **call: Any
    ) -> KernelQuery:
        """Return the query for a call. `call` has the fields of `KernelQuery` that tell of the call.

        With `is_our_choice`, the backend is one that the runtime has picked for a caller who named none.
        """
        is_a_fallback = backend is None or (is_our_choice and backend != scope.preferred_backend())
        variant = self._variant()
        if (profile := scope.current().profile) is not None:
            variant = variant.replace(profile=profile)
        return KernelQuery(
            variant=variant,
            array_dtypes=array_dtypes,
            backend=backend,
            file_type=self._file_type,
            wants_checks=scope.wants_checks(),
            is_a_fallback=is_a_fallback,
            too_small=scope.too_small.get(),
            **call,
        )

    def _kernel(self, array_dtypes: ArrayDtypes, backend: str | None, device: Device | None, **call: Any) -> Kernel:
        if device and (emulator := self._emulator_for(device, backend)):
            kernel = self._kernel(array_dtypes, emulator, None, is_our_choice=backend is None, **call)
            if backend is None:
                _warn_of_no_gpu(self._info.label, kernel, f"\n  its arrays are on {device.name}")
            return kernel
        if device and backend not in (None, device.backend):
            raise ArgumentError(f"{self._info.label}: its arrays are on {device.backend}, and backend={backend!r}")
        backend = device.backend if device else backend or scope.preferred_backend()
        if backend is not None:
            check_name(backend)
        resolution = resolve(self._family, self._info, self._query(array_dtypes, backend, **call), device)
        kernel = resolution.kernel_or_error()
        if backend is None and kernel.backend not in ON_GPUS:
            _warn_of_no_gpu(self._info.label, kernel, resolution.listed_reasons())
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


def _warn_of_no_gpu(label: str, kernel: Kernel, reasons: str) -> None:
    """Warn once for each set of reasons, at the caller's line."""
    if reasons in _warned_for:
        return
    _warned_for.add(reasons)
    import warnings

    from ..launch.kernel import program_of

    where = "on its NumPy reference" if BACKENDS[kernel.backend].runs_reference else "its CUDA kernel on the CPU"
    message = f"{label} runs {where}, not on a GPU:{reasons}"
    if program_of(kernel).info.has_checks and not scope.wants_checks():
        message += f'\n  It is checked for races, which is slow. For full speed, ask for backend="{kernel.backend}"'
    warnings.warn(message, RuntimeWarning, stacklevel=_callers_level())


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
