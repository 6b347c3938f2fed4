"""The callable that a generated module exports: it chooses a backend and a variant for each call."""

from __future__ import annotations

import sys

from .. import backends
from .. import compiler as languages
from ..launch import scope
from ..launch.kernel import Launcher
from ..model import dtypes
from ..model.errors import ArgumentError, BackendUnavailable, LuxError
from ..model.log import debug
from .choice import Resolution, qualified

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterable
    from typing import Any, TypeVar

    from ..backends import Device
    from ..backends.host import Reference
    from ..launch.kernel import Kernel
    from ..model.description import Entry, Implementation
    from ..model.signature import Parameter, Value, Variant
    from .family import Family

    T = TypeVar("T")

_warned: set[str] = set()


class EntryPoint(Launcher):
    """Call it with the kernel's arguments, then launch options as keywords."""

    def __init__(self, family: Family, name: str, chosen: Variant | None = None, format: str | None = None) -> None:
        super().__init__()
        self.__name__ = name
        self._family = family
        self._chosen = chosen  # Its dtype is None until one is asked for: then the arrays choose.
        self._format = format  # An EmbeddedKernel runs its own file, and none of its twins.
        self._variants: dict[Variant, EntryPoint] = {}

    @property
    def _entry(self) -> Entry:
        return self._family.entry(self.__name__)

    @property
    def _label(self) -> str:
        return qualified(self._family, self._entry)

    def _base(self) -> Variant:
        return self._chosen or self._entry.axes.default(self.__name__).replace(dtype=None)

    def variant(
        self, *, dtype: Any = None, size: int | None = None, flags: Iterable[str] | None = None, **params: Any
    ) -> EntryPoint:
        """Another callable. What is not named keeps its value."""
        entry, base = self._entry, self._base()
        axes = entry.axes
        knobs = [knob for found in entry.implementations for knob in found.declaration.knobs]
        kinds = {knob.kind for knob in knobs}
        self._check_known("parameter", params, [*dict(axes.params), *(knob.name for knob in knobs)])
        changes: dict[str, Any] = {}
        if params:
            merged = {**dict(base.params), **{key: self._value(key, value) for key, value in params.items()}}
            changes["params"] = tuple(sorted(merged.items()))
        if dtype is not None:
            if not axes.dtypes and "type" not in kinds:
                raise ArgumentError(f"{self._label} has no dtype to choose: it is no template, and lists no dtypes")
            changes["dtype"] = dtype
        if size is not None:
            if not axes.sizes and "integer" not in kinds:
                raise ArgumentError(f"{self._label} has no size to choose: it is no template, and lists no sizes")
            changes["size_hint"] = self._value("size", size)
            if type(changes["size_hint"]) is not int or size < 1:
                raise ArgumentError(f"{self._label}: size needs a positive integer; got {size!r}")
        if flags is not None:
            names = set(flags) if hasattr(flags, "__iter__") and not isinstance(flags, str) else {str(flags)}
            self._check_known("flag", names, axes.flags)
            changes["flags"] = sum(1 << axes.flags.index(name) for name in names)
        return self._with(base.replace(**changes))

    def _with(self, chosen: Variant) -> EntryPoint:
        return self._variants.setdefault(chosen, EntryPoint(self._family, self.__name__, chosen))

    def _check_known(self, what: str, names: Iterable[str], known: Iterable[str]) -> None:
        listed = list(dict.fromkeys(known))
        for name in names:
            if name not in listed:
                raise ArgumentError(f"{self._label} has no {what} {name!r}; it has {', '.join(listed) or 'none'}")

    def _value(self, name: str, value: Any) -> Value:
        if getattr(value, "shape", None) == () and hasattr(value, "item"):
            value = value.item()
        elif not isinstance(value, (int, float, str)) and dtypes.name_of(value) in dtypes.SCALARS:
            value = dtypes.name_of(value)
        if not isinstance(value, (int, float, str)) or "\n" in str(value):
            raise ArgumentError(f"{self._label}: {name} needs a number, a bool, a dtype or one line; got {value!r}")
        return value

    def load(self, backend: str | None = None, device: Any = None) -> Kernel:
        """The kernel that host arrays would run, or that of a backend or a device."""
        return self._choose((), backend, None if device is None else backends.first_available(backend, device))

    def explain(self) -> str:
        """What would run here for host arrays, and why each other choice would not."""
        asked = scope.preferred_backend()
        lines, taken = [], None
        for name in backends.NAMES:
            try:
                words = self._foresee(name, explicit=name == asked)
            except LuxError as error:
                lines.append(f"  {name}: no: {error}")
                continue
            if taken is None and (name == asked if asked else name in backends.AUTOMATIC):
                taken = name
            lines.append(f"  {name}: {'runs' if taken == name else 'could run'} {words}")
        variant = self._entry.axes.choice(self._variant_for(self._entry.implementations[0], (), None))
        verdict = f"runs on {taken}" if taken else "cannot run here"
        return "\n".join((f"{self._label} ({variant}) {verdict}{f' ({asked} was asked for)' if asked else ''}", *lines))

    def _foresee(self, backend: str, explicit: bool) -> str:
        if backend == "host":
            return f"the reference {self._reference(()).reference}"
        return self._first(Resolution.foresee, (), backend, None, explicit or backend not in backends.AUTOMATIC)

    def _kernel_for(self, args: tuple[Any, ...], backend: str | None) -> Kernel:
        device = next(filter(None, map(backends.owner, args)), None)
        if device and backend not in (None, device.backend):
            raise ArgumentError(f"{self._label}: its arrays are on {device.backend}, and backend={backend!r}")
        return self._choose(args, backend, device)

    def _choose(self, args: tuple[Any, ...], backend: str | None, device: Device | None) -> Kernel:
        backend = device.backend if device else backend or scope.preferred_backend()
        if backend:
            backends.check_name(backend)
            return self._load(args, backend, device, explicit=True)
        reasons = ""
        for name in backends.AUTOMATIC:
            try:
                kernel = self._load(args, name, None, explicit=False)
            except BackendUnavailable as error:
                debug("%s: not on %s: %s", self._label, name, error)
                reasons += f"\n  {name}: {error}"
                continue
            if name == "host" and reasons not in _warned:
                _warned.add(reasons)
                _warn(f"{self._label} runs on its NumPy reference, not on a GPU:{reasons}")
            return kernel
        raise BackendUnavailable(f"{self._label} has no backend to run on:{reasons}")

    def _load(self, args: tuple[Any, ...], backend: str, device: Device | None, explicit: bool) -> Kernel:
        if backend == "host":
            return self._reference(args).load()
        return self._first(Resolution.load, args, backend, device, explicit)

    def _first(
        self, use: Callable[[Resolution], T], args: tuple[Any, ...], backend: str, device: Device | None, explicit: bool
    ) -> T:
        """A backend may have two files, such as a cubin and its PTX. The first that is available serves."""
        reasons = []
        for found in self._entry.implementations:
            if languages.FORMATS[found.format].backend == backend and self._format in (None, found.format):
                try:
                    return use(self._resolution(found, args, device or backends.open_device(backend), explicit))
                except BackendUnavailable as error:
                    reasons.append(str(error))
        raise BackendUnavailable("; ".join(dict.fromkeys(reasons)) or f"{self._label} has no source for {backend}")

    def _reference(self, args: tuple[Any, ...]) -> Reference:
        from ..backends.host import Reference

        first = self._entry.implementations[0]
        return Reference(self._family, self._entry, self._variant_for(first, args, backends.open_device("host")))

    def _resolution(self, found: Implementation, args: tuple[Any, ...], device: Device, explicit: bool) -> Resolution:
        if found.declaration.stage != "compute":
            raise ArgumentError(f"{self._label} is a {found.declaration.stage} entry point; only compute ones launch")
        resolution = Resolution(self._family, self._entry, found, self._variant_for(found, args, device), device)
        resolution.check_allowed()
        if not explicit:
            resolution.check_parity()
        if missing := resolution.choice.missing(found.declaration.knobs):
            raise ArgumentError(f"{self._label} needs a value for {', '.join(missing)}: choose with .variant(...)")
        return resolution

    def _variant_for(self, implementation: Implementation, args: tuple[Any, ...], device: Device | None) -> Variant:
        entry, base, profile = self._entry, self._base(), scope.current().profile
        if profile is not None:
            self._check_known("profile", [profile], (found.name for found in self._family.description.profiles))
        dtype = base.dtype
        if dtype is None and device and implementation.dtype_from:
            names = [parameter.name for parameter in implementation.declaration.parameters]
            position = (entry.order if sorted(entry.order) == sorted(names) else names).index(implementation.dtype_from)
            dtype = device.dtype_of(args[position]) if position < len(args) else None
        return base.replace(
            dtype=dtype if dtype in dtypes.SCALARS else next(iter(entry.axes.dtypes), None), profile=profile
        )

    def _parameters(self) -> tuple[Parameter, ...]:
        return self._entry.parameters(self._entry.implementations[0])

    def __reduce__(self) -> tuple[Any, ...]:
        return _restore, (self._family.module, self.__name__, self._chosen)

    def __repr__(self) -> str:
        return f"<entry point {self._label}({', '.join(map(str, self._parameters()))})>"


def _restore(module: str, name: str, chosen: Variant | None) -> EntryPoint:
    from .family import imported

    entry_point: EntryPoint = imported(module)[name]
    return entry_point._with(chosen) if chosen else entry_point


def _warn(message: str) -> None:
    import warnings

    level, frame = 1, sys._getframe()
    while frame.f_back and frame.f_globals["__name__"].startswith(__name__.rpartition(".package.")[0] + "."):
        level, frame = level + 1, frame.f_back
    warnings.warn(message, RuntimeWarning, stacklevel=level)
