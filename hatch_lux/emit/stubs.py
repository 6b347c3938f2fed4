"""Type stubs: each kernel's parameters, its variant axes and its comment."""

from collections.abc import Iterator

from lux_runtime.model.description import Description, Entry, Implementation
from lux_runtime.model.signature import Parameter

from ..plan import names
from . import literals

# Imports take private names, since a kernel may be called anything.
_IMPORTS = """\
# mypy: disable-error-code="assignment, override, overload-cannot-match, overload-overlap"
# pyright: reportIncompatibleMethodOverride=false, reportIncompatibleVariableOverride=false
# pyright: reportOverlappingOverload=false

import builtins as _b
import typing as _t

from {runtime} import Array as _Array
from {runtime} import EntryPoint as _EntryPoint
from {runtime}.launch import Options as _Options
"""


def family(description: Description, runtime: str) -> str:
    return "\n".join((_IMPORTS.format(runtime=runtime), *("\n".join(_entry(entry)) for entry in description.entries)))


def _entry(entry: Entry) -> Iterator[str]:
    doc = next(filter(None, (found.declaration.doc for found in entry.implementations)), "")
    # Twins that share one call give one signature. Others give an overload each.
    by_names: dict[frozenset[str], list[str]] = {}
    for found in entry.implementations:
        by_names.setdefault(frozenset(it.name for it in found.declaration.parameters), _arguments(found))
    calls = list(by_names.values())
    body = f"\n        {literals.docstring(doc, ' ' * 8)}" if doc else " ..."
    yield f"class _Kernel_{entry.name}(_EntryPoint):"
    if doc:
        yield f"    {literals.docstring(doc, ' ' * 4)}"
    for method, returns in (("__call__", "None"), ("bind", "_t.Callable[[], None]")):
        for arguments in calls:
            yield from ["    @_t.overload"] * (len(calls) > 1)
            yield _method(method, [*arguments, "/", "**_options: _t.Unpack[_Options]"], returns) + body
    axes = list(_axes(entry))
    yield _method("variant", ["*", *axes] if axes else [], "_t.Self") + " ..."
    yield f"\n{entry.name}: _Kernel_{entry.name}"
    yield f"{literals.docstring(doc)}\n" if doc else ""


def _method(name: str, parameters: list[str], returns: str) -> str:
    return (
        f"    def {name}(\n" + "".join(f"        {part},\n" for part in ("self", *parameters)) + f"    ) -> {returns}:"
    )


def _arguments(found: Implementation) -> list[str]:
    signatures = [build.signature.parameters for build in found.builds] or [found.declaration.parameters]
    taken, written = ["self", "_options"], []
    for column in zip(*signatures, strict=False):
        name = names.identifier(column[0].name, taken)
        while name in taken:
            name += "_"
        taken.append(name)
        types = dict.fromkeys(_type(parameter, nullable=not parameter.binding) for parameter in column)
        written.append(f"{name}: {' | '.join(types)}")
    return written


def _type(parameter: Parameter, nullable: bool) -> str:
    if parameter.kind == "buffer":
        return "_Array | None" if nullable else "_Array"
    if parameter.kind != "scalar":
        return "_t.Any"
    if "float" in (parameter.dtype or ""):
        return "_b.float | _t.SupportsFloat"
    return "_b.bool" if parameter.dtype == "bool" else "_b.int | _t.SupportsIndex"


def _axes(entry: Entry) -> Iterator[str]:
    axes = entry.axes
    knobs = {knob.name: knob.kind for found in entry.implementations for knob in found.declaration.knobs}
    if axes.dtypes or "type" in knobs.values():
        yield "dtype: _t.Any = ..."
    if axes.sizes or "integer" in knobs.values():
        yield "size: _b.int = ..."
    if axes.flags:
        yield f"flags: _t.Iterable[_t.Literal[{', '.join(map(literals.plain, axes.flags))}]] = ..."
    params = {name: "_b.int" if kind == "integer" else "_t.Any" for name, kind in knobs.items()}
    params |= {
        name: " | ".join(sorted({f"_b.{type(value).__name__}" for value in values})) for name, values in axes.params
    }
    usable = (name for name in params if name == names.identifier(name, ("self", "dtype", "size", "flags")))
    yield from (f"{name}: {params[name]} = ..." for name in usable)
