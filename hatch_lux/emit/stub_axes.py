"""The keywords of `.variant` in a type stub."""

from collections.abc import Iterator

from lux_runtime.model.description import EntryPointInfo
from lux_runtime.model.variants import INTEGER_KINDS

from ..plan import names
from . import literals


def keywords(info: EntryPointInfo) -> Iterator[str]:
    axes = info.axes
    kinds = {each.name: each.kind for file in info.implementations for each in file.declaration.template_parameters}
    if axes.dtypes or "type" in kinds.values():
        yield "dtype: _t.Any = ..."
    if axes.sizes or any(kind in INTEGER_KINDS for kind in kinds.values()):
        yield "size: _b.int = ..."
    if axes.flags:
        yield f"flags: _t.Iterable[_t.Literal[{', '.join(map(literals.plain, axes.flags))}]] = ..."
    annotations = {name: "_b.int" if kind in INTEGER_KINDS else "_t.Any" for name, kind in kinds.items()}
    for name, values in axes.params:
        annotations[name] = " | ".join(sorted({f"_b.{type(value).__name__}" for value in values}))
    for name, labels in axes.labels:
        annotations[name] = f"_t.Literal[{', '.join(literals.plain(label) for label, _ in labels)}]"
    for name, annotation in annotations.items():
        if name == names.identifier(name, reserved=("self", "dtype", "size", "flags")):
            yield f"{name}: {annotation} = ..."
