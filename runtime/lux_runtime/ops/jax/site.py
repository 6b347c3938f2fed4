"""`Site`: one call of an op in a JAX program, as a plain value. It names the op, and holds nothing of it."""

from __future__ import annotations

import json
from collections.abc import Callable
from typing import Any, NamedTuple

from ...launch import scope
from ...model.errors import KernelNotFound
from ..call import WORKSPACE
from ..definition import Definition
from ..layouts import Ints
from ..watch import Watch

_COMPLEX = "a complex number"  # JSON has none. No scalar can have this name.
# Compiled programs refer to them by name, so the latest of each stays for good.
_definitions: dict[str, Definition] = {}
_versions: dict[str, tuple[int, list[Watch]]] = {}  # By the name of a function.


class Operand(NamedTuple):
    """An input, an output or the workspace."""

    name: str
    shape: Ints
    dtype: Any  # NumPy's.
    # How many axes come before its independent ones, and after. None if it has none.
    around: tuple[int, int] | None = None

    @property
    def independent_axes(self) -> range:
        if self.around is None:
            return range(0)
        before, after = self.around
        return range(before, len(self.shape) - after)

    def with_independent_lengths(self, lengths: Ints) -> Operand:
        if self.around is None:
            return self
        axes = self.independent_axes
        return self._replace(shape=(*self.shape[: axes.start], *lengths, *self.shape[axes.stop :]))


class Site(NamedTuple):
    description: str  # All else that the handler needs, as text. A program from another process would misread an index.
    inputs: tuple[Operand, ...]
    results: tuple[Operand, ...]  # Each output that is not None, and then any workspace.

    @property
    def outputs(self) -> list[Operand]:
        return [result for result in self.results if result.name != WORKSPACE]

    @property
    def is_of_a_function(self) -> bool:
        (name, _), *_ = read_description(self.description)
        return definition_of(name).function is not None

    @property
    def types(self) -> str:
        return " ".join(f"{operand.dtype}{list(operand.shape)}" for operand in (*self.inputs, *self.results))

    @property
    def independent_lengths(self) -> Ints:
        for operand in self.inputs:
            if operand.around:
                return tuple([operand.shape[axis] for axis in operand.independent_axes])
        return ()

    def with_independent_lengths(self, lengths: Ints) -> Site:
        """Return the same call on a larger batch, or on a shard."""
        inputs = [operand.with_independent_lengths(lengths) for operand in self.inputs]
        results = [operand.with_independent_lengths(lengths) for operand in self.results]
        return Site(self.description, tuple(inputs), tuple(results))


def enrolled(op: Definition) -> tuple[str, int]:
    """Let programs find an op. Return its name, and a version that changes with what a function reads from outside."""
    name = "::".join(op.operator_name)
    _definitions[name] = op
    if op.function is None:
        return name, 0
    version, watches = _versions.get(name, (0, []))
    if not watches or not all(map(Watch.is_current, watches)):
        version += 1
        _versions[name] = version, _watches_of(op.function)
    return name, version


def is_current(name: str, version: int) -> bool:
    """Tell whether a function still reads what it did at a version."""
    latest, watches = _versions[name]
    return version == latest and all(map(Watch.is_current, watches))


def watch_too(name: str, found: list[Watch]) -> None:
    """Let a function's version follow the bodies that its trace has called, even by way of code that is not watched."""
    _, watches = _versions[name]
    bodies = [watch.found[0] for watch in watches]
    watches += [watch for watch in found if watch.found[0] not in bodies]


def _watches_of(body: Callable[..., Any]) -> list[Watch]:
    """Watch a body, and those of the functions that it can reach."""
    bodies, watches = [body], list[Watch]()
    while len(watches) < len(bodies):
        watches.append(Watch(bodies[len(watches)]))
        for found in filter(callable, watches[-1].found):
            inner = getattr(found, "__dict__", {}).get("__wrapped__")
            if inner and inner not in bodies:
                bodies.append(inner)
    return watches


def definition_of(name: str) -> Definition:
    if name not in _definitions:
        raise KernelNotFound(f"{name} has not been called with JAX's arrays in this process")
    return _definitions[name]


def describe(op: tuple[str, int], buffers: list[str], scalars: dict[str, Any]) -> str:
    """Return a site's description. `op` is what `enrolled` gave."""
    described = {"op": op, "buffers": buffers, "scalars": scalars, "scope": scope.current().to_plain()}
    return json.dumps(described, default=lambda number: {_COMPLEX: [number.real, number.imag]})


def read_description(text: str | bytes) -> tuple[tuple[str, int], list[str], dict[str, Any], scope.Scope]:
    """Return the op's name and version, the names of the buffers, the scalars and the scope."""
    described = json.loads(text, object_hook=_with_complex_numbers)
    return tuple(described["op"]), described["buffers"], described["scalars"], scope.Scope(**described["scope"])


def _with_complex_numbers(table: dict[str, Any]) -> Any:
    return complex(*table[_COMPLEX]) if _COMPLEX in table else table
