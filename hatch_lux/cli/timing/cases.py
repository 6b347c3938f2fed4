"""The calls that are timed: those of `timing.cases`, or else the launches of the kernel's `cases`."""

import json
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy

from lux_runtime.interop import host
from lux_runtime.model import dtypes

from ...config.recorded_variant import RecordedVariant
from ...errors import ConfigError
from .kernels import TimedKernel
from .messages import Unusable

Arguments = dict[str, Any]  # Of an op, by name.


@dataclass(frozen=True)
class RandomArray:
    shape: tuple[int, ...]
    dtype: str


def is_an_array(value: Any) -> bool:
    return isinstance(value, RandomArray) or host.is_array(value)


def calls_of(kernel: TimedKernel, start: RecordedVariant) -> list[Arguments]:
    """Return the calls for one variant, or raise Unusable if there are none."""
    cases = json.loads(kernel.timing.cases or "null")
    if isinstance(cases, list):
        return [_from_the_table(kernel, start, case) for case in cases]
    if cases:
        return [_by_name(kernel, start, *case) for case in _yielded_by(cases, kernel, start)]
    if kernel.table and kernel.info.cases:
        return [_from_a_launch(kernel, *case) for case in _yielded_by(kernel.info.cases, kernel, start)]
    raise Unusable("its table has no timing.cases")


def _from_the_table(kernel: TimedKernel, start: RecordedVariant, case: Arguments) -> Arguments:
    table, arguments = kernel.table, dict(case)
    for name, value in case.items():
        if isinstance(value, list) and (table is None or name in table.specs):
            if not all(type(length) is int and length >= 0 for length in value):
                raise ConfigError(f"{kernel.name}: timing.cases needs a shape for {name}; got {value}")
            dtype = table.dtypes.likely(table.specs[name], kernel.variant(start)) if table else start.dtype
            arguments[name] = RandomArray(tuple(value), dtype or "float32")
    return arguments


def _yielded_by(path: str, kernel: TimedKernel, start: RecordedVariant) -> list[tuple[Any, Any]]:
    """Return the positional and the keyword arguments of each case. The function gets what `lux verify` gives it."""
    info, runtime = kernel.info, kernel.runtime
    choice = runtime.module("package.choice")
    variant = choice.variant_for(info, choice.KernelQuery(kernel.variant(start)), info.implementations[0])
    function = runtime.module("backends.reference").AuthorFunction(path, info.axes.specialize(variant).by_labels())
    dtype = dtypes.to_numpy(variant.dtype) if variant.dtype else None
    try:
        cases = function.call((), dtype=dtype, rng=numpy.random.default_rng(0))
        return [case if isinstance(case, tuple) else (case.args, case.options) for case in cases]
    except Exception as error:  # The author's code runs in here.
        raise ConfigError(f"{kernel.name}: {path} gives no cases: {type(error).__name__}: {error}") from None


def _by_name(kernel: TimedKernel, start: RecordedVariant, args: Any, keywords: Any) -> Arguments:
    try:
        return dict(kernel.definition(start).read(tuple(args), keywords).given)
    except kernel.runtime.lux.ArgumentError as error:
        raise ConfigError(f"timing.cases has a wrong call: {error}") from None


def _from_a_launch(kernel: TimedKernel, args: Any, keywords: Any) -> Arguments:
    """Return the op's call that has a launch's inputs and scalars."""
    table: Any = kernel.table
    given = dict(zip(kernel.info.order, args, strict=False)) | keywords
    arguments = {name: given[name] for name in table.scalars if name in given}
    for path, name in table.binding.arrays.items():
        if name in table.argument_names:
            if path not in given:
                raise Unusable(f"its cases give {name} within a struct, so its table needs timing.cases")
            arguments[name] = given[path]
    return {name: arguments[name] for name in table.argument_names if name in arguments}


def named(calls: list[Arguments]) -> Iterator[str]:
    """Yield a name for each call. The record knows a case by it, so those that differ only in values get numbers."""
    counts: Counter[str] = Counter()
    for text in map(described, calls):
        counts[text] += 1
        yield text if counts[text] == 1 else f"{text} ({counts[text]})"


def described(arguments: Arguments) -> str:
    words = []
    for name, value in arguments.items():
        text = f"{value.dtype}{list(value.shape)}" if is_an_array(value) else str(value)
        words.append(f"{name}={text}")
    return " ".join(words)
