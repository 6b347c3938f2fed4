"""`lux.EntryPoint`: the callable that a generated module exports."""

from __future__ import annotations

import sys

from ..backends import BACKENDS, check_name
from ..launch import scope
from ..launch.launcher import Launcher
from ..model import dtypes
from ..model.errors import ArgumentError
from .call_arrays import device_of_arrays, dtypes_of_arrays
from .choice import Wanted
from .loading import resolve
from .stored import imported

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable
    from typing import Any

    from ..backends.device import Device
    from ..launch.kernel import Kernel
    from ..launch.program import Program
    from ..model.description import EntryPointInfo
    from ..model.signature import Field
    from ..model.variants import Value, Variant
    from .stored import StoredFamily

_warned_for: set[str] = set()


class EntryPoint(Launcher):
    """Call it with the kernel's arguments, then launch options as keywords."""

    def __init__(
        self, family: StoredFamily, name: str, variant: Variant | None = None, file_type: str | None = None
    ) -> None:
        super().__init__()
        self.__name__ = name
        self._family = family
        self._chosen = variant  # Its dtype is None until one is asked for. Until then the arrays choose.
        self._file_type = file_type  # An EmbeddedKernel runs its own file, and none of its twins.
        self._variants: dict[Variant, EntryPoint] = {}

    @property
    def _info(self) -> EntryPointInfo:
        return self._family.info(self.__name__)

    def _variant(self) -> Variant:
        return self._chosen or self._info.axes.replace(dtypes=()).default(self.__name__)

    def variant(
        self, *, dtype: Any = None, size: int | None = None, flags: Iterable[str] | None = None, **params: Any
    ) -> EntryPoint:
        """Another callable. What is not named keeps its value."""
        info, variant = self._info, self._variant()
        if params:
            variant = variant.replace(params=_merged_params(info, variant, params))
        if dtype is not None:
            if not info.axes.dtypes and not _has_template_parameter(info, "type"):
                raise ArgumentError(f"{info.label} has no dtype to choose: it is no template, and lists no dtypes")
            variant = variant.replace(dtype=dtype)
        if size is not None:
            variant = variant.replace(size_hint=_checked_size(info, size))
        if flags is not None:
            variant = variant.replace(flags=_flag_bits(info, flags))
        return self._with(variant)

    def _with(self, variant: Variant) -> EntryPoint:
        if known := self._variants.get(variant):
            return known
        return self._variants.setdefault(variant, EntryPoint(self._family, self.__name__, variant))

    def load(self, backend: str | None = None, device: Any = None) -> Kernel:
        """The kernel that host arrays would run, or that of a backend or a device."""
        from ..backends import devices

        return self._kernel((), backend, None if device is None else devices.default_device(backend, device))

    def explain(self) -> str:
        """What would run here for host arrays, and why each other choice would not. It loads kernels to know."""
        from .explain import explain

        return explain(self._family, self._info, self._wanted((), scope.preferred_backend()))

    def _wanted(self, args: tuple[Any, ...], backend: str | None) -> Wanted:
        variant = self._variant()
        if (profile := scope.current().profile) is not None:
            variant = variant.replace(profile=profile)
        return Wanted(
            variant=variant,
            array_dtypes=() if variant.dtype else dtypes_of_arrays(self._info, args),
            backend=backend,
            file_type=self._file_type,
            jit_ban=scope.jit_ban(),
        )

    def _kernel(self, args: tuple[Any, ...], backend: str | None, device: Device | None) -> Kernel:
        backend = device.backend if device else backend or scope.preferred_backend()
        if backend is not None:
            check_name(backend)
        resolution = resolve(self._family, self._info, self._wanted(args, backend), device)
        kernel = resolution.kernel_or_error()
        if backend is None and BACKENDS[kernel.backend].runs_reference:
            _warn_of_reference(self._info.label, resolution.listed_reasons())
        return kernel

    def _program_for(self, args: tuple[Any, ...], backend: str | None) -> Program:
        from ..launch.kernel import program_of

        device = device_of_arrays(args)
        if device and backend not in (None, device.backend):
            raise ArgumentError(f"{self._info.label}: its arrays are on {device.backend}, and backend={backend!r}")
        return program_of(self._kernel(args, backend, device))

    def _follows_environment(self, args: tuple[Any, ...]) -> bool:
        return device_of_arrays(args) is None

    def _fields(self) -> tuple[Field, ...]:
        return self._info.implementations[0].parameters

    def _label(self) -> str:
        return self._info.label

    def __reduce__(self) -> tuple[Any, ...]:
        return _restore, (self._family.module, self.__name__, self._chosen)

    def __repr__(self) -> str:
        return f"<entry point {self._info.label}({', '.join(map(str, self._fields()))})>"


def _restore(module: str, name: str, variant: Variant | None) -> EntryPoint:
    entry_point: EntryPoint = imported(module)[name]
    return entry_point._with(variant) if variant else entry_point  # noqa: SLF001  (this module's own class)


def _has_template_parameter(info: EntryPointInfo, kind: str) -> bool:
    return any(each.kind == kind for file in info.implementations for each in file.declaration.template_parameters)


def _check_known(info: EntryPointInfo, what: str, names: Iterable[str], known: Iterable[str]) -> None:
    listed = list(dict.fromkeys(known))
    for name in names:
        if name not in listed:
            raise ArgumentError(f"{info.label} has no {what} {name!r}; it has {', '.join(listed) or 'none'}")


def _merged_params(info: EntryPointInfo, variant: Variant, params: dict[str, Any]) -> tuple[tuple[str, Value], ...]:
    in_templates = [each.name for file in info.implementations for each in file.declaration.template_parameters]
    _check_known(info, "parameter", params, [*dict(info.axes.params), *in_templates])
    merged = dict(variant.params) | {name: _checked_value(info, name, value) for name, value in params.items()}
    return tuple(sorted(merged.items()))


def _checked_value(info: EntryPointInfo, name: str, value: Any) -> Value:
    if getattr(value, "shape", None) == () and hasattr(value, "item"):
        value = value.item()
    elif not isinstance(value, (int, float, str)) and dtypes.name_of(value) in dtypes.SIZES:
        value = dtypes.name_of(value)
    if not isinstance(value, (int, float, str)) or "\n" in str(value):
        raise ArgumentError(f"{info.label}: {name} needs a number, a bool, a dtype or one line; got {value!r}")
    return value


def _checked_size(info: EntryPointInfo, size: Any) -> int:
    if not info.axes.sizes and not _has_template_parameter(info, "integer"):
        raise ArgumentError(f"{info.label} has no size to choose: it is no template, and lists no sizes")
    value = _checked_value(info, "size", size)
    if type(value) is not int or value < 1:
        raise ArgumentError(f"{info.label}: size needs a positive integer; got {size!r}")
    return value


def _flag_bits(info: EntryPointInfo, flags: Any) -> int:
    is_one_flag = isinstance(flags, str) or not hasattr(flags, "__iter__")
    names = {str(flags)} if is_one_flag else set(flags)
    _check_known(info, "flag", names, info.axes.flags)
    return sum(1 << info.axes.flags.index(name) for name in names)


def _warn_of_reference(label: str, reasons: str) -> None:
    """Once for each set of reasons, at the caller's line."""
    if reasons in _warned_for:
        return
    _warned_for.add(reasons)
    import warnings

    runtime = __name__.removesuffix("package.entry_point")
    level, frame = 1, sys._getframe()  # noqa: SLF001  (documented, and `inspect` is slow to import)
    while frame.f_back and frame.f_globals.get("__name__", "").startswith(runtime):
        level, frame = level + 1, frame.f_back
    warnings.warn(f"{label} runs on its NumPy reference, not on a GPU:{reasons}", RuntimeWarning, stacklevel=level)
