"""`TimedKernel`: an entry point's op, the variants that callers name, and the candidates for each."""

from collections.abc import Iterator
from importlib import import_module
from pkgutil import resolve_name
from typing import Any

from lux_runtime.model.timing import Timing, without_names
from lux_runtime.model.triton import OPTIONS

from ...config.recorded_variant import RecordedVariant
from ...errors import ConfigError
from .runtime import Runtime

# ruff: noqa: SLF001  (`Runtime` has made sure that these are this release's own classes)


def timed_kernels(runtime: Runtime, package: str) -> Iterator["TimedKernel"]:
    """Yield each entry point that has an op, or that a function launches."""
    for family in runtime.module("package.stored").load_families(package):
        for name in family.entry_point_names():
            info = family.info(name)
            if info.contract or (info.timing and info.timing.function):
                yield TimedKernel(runtime, getattr(import_module(family.module), name))


class TimedKernel:
    def __init__(self, runtime: Runtime, entry_point: Any) -> None:
        self.runtime = runtime
        self._entry_point = entry_point
        self.family = entry_point._family
        self.info = info = entry_point._info
        self.name = f"{self.family.module.rpartition('.')[2]}.{info.name}"
        self.timing: Timing = info.timing or Timing()
        self.table = None if self.timing.function else self.definition(self.recorded(info.axes.unnamed(""))).op

    def is_tuned(self) -> bool:
        has_candidates = bool(self.timing.names) or self.info.is_triton
        return has_candidates and (self.table is None or self.table.is_tuned())

    def recorded(self, variant: Any) -> RecordedVariant:
        return RecordedVariant.of(self.name, variant, self.info.axes)

    def variant(self, recorded: RecordedVariant) -> Any:
        return self.runtime.lux.Variant(**recorded.as_variant(self.info.name, self.info.axes).given())

    def starts(self) -> list[RecordedVariant]:
        """Return the listed variants, less all that a call decides. A function decides all but the dtype."""
        axes = self.info.axes
        if self.table is None:
            return [RecordedVariant(self.name, dtype) for dtype in axes.dtypes or (None,)]
        decided = tuple(self.table.chosen_params)
        if self.is_tuned():
            decided += self.timing.names
        starts = [without_names(variant, decided, axes) for variant in axes.variants(self.info.name)]
        return list(dict.fromkeys(map(self.recorded, starts)))

    def op(self, start: RecordedVariant) -> Any:
        path = self.timing.function
        if not path:
            return self._entry_point._with(self.variant(start)).op
        try:
            function = resolve_name(path)
        except (ImportError, AttributeError) as error:
            raise ConfigError(f"{self.name}: cannot import {path}, its timing.function: {error}") from None
        if not isinstance(function, self.runtime.lux.Op):
            raise ConfigError(f"{self.name}: {path}, its timing.function, is no lux.function of this package")
        return function

    def definition(self, start: RecordedVariant) -> Any:
        """Return what stands behind the op, with no plan yet."""
        return self.op(start)._define()

    def candidates(self, default: Any, device: Any) -> tuple[RecordedVariant, ...]:
        """Return the default, and then the same with each other mix of the tuned values."""
        variants = [default, *self._listed_mixes(default)]
        if self.info.is_triton:
            variants += [with_config for variant in variants for with_config in self._with_configs(variant, device)]
        return tuple(dict.fromkeys(map(self.recorded, variants)))

    def _listed_mixes(self, default: Any) -> Iterator[Any]:
        axes, names = self.info.axes, self.timing.names
        own = default.by_axis()
        tied = [name for name in axes.combined_names if name not in names]
        own_flags = without_names(default, names, axes).flags
        for listed in axes.variants(self.info.name):
            values = listed.by_axis()
            if all(repr(values[name]) == repr(own.get(name)) for name in tied):
                flags = axes.flag_bits(flag for flag in axes.flags_of(listed) if flag in names)
                tuned = [(name, value) for name, value in values.items() if name in names]
                yield default.with_values(tuned).replace(flags=own_flags | flags)

    def _with_configs(self, variant: Any, device: Any) -> Iterator[Any]:
        """Yield a variant with each of Triton's configs. What the table gives, a config cannot change."""
        decorators = self.runtime.module("ops.triton.decorators")
        binaries = self.runtime.module("ops.triton.binaries").binaries_of(self.family, self.info.name)
        listed = decorators.constants_in(self.info.axes.specialize(variant))
        for decorator in binaries.interface_on(device).decorators:
            # An option that only some configs set is at its default in the others.
            options = {name for config in decorator.configs for name, _ in config if name in OPTIONS}
            defaults = decorators.defaults_of(binaries.interface_on(device))
            for config in decorators.configs_for(decorator, listed) if len(decorator.configs) > 1 else ():
                values = {name: defaults[name] for name in options} | config
                yield variant.with_values((name, _as_a_param(values[name])) for name in values.keys() - listed.keys())


def _as_a_param(constant: Any) -> Any:
    """Spell one of Triton's constants as a table does."""
    return constant if type(constant) in (bool, int, float) else str(constant)
