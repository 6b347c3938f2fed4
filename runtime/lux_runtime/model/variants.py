"""Variants: the axes that a table configures, and the value that one variant has on each."""

from __future__ import annotations

from . import dtypes
from .record import Record

TYPE_CHECKING = False
if TYPE_CHECKING:
    from .signature import TemplateParameter

Value = bool | int | float | str
Values = tuple[tuple[str, Value], ...]


class HoldsValues(Record):
    """To Python, 1, 1.0 and True are equal, as are 0.0 and -0.0. In a kernel they are not, nor in these records.

    Their values are in a field that is called `params` or `defines`.
    """

    def __eq__(self, other: object) -> bool:
        if not super().__eq__(other):
            return False
        ours, theirs = self.__dict__, other.__dict__
        return all(repr(ours[name]) == repr(theirs[name]) for name in ("params", "defines") if ours.get(name))

    __hash__ = Record.__hash__


class Variant(HoldsValues):
    """The hashable cache key. `flags` are bits, in the order configured."""

    name: str
    dtype: str | None = None
    size_hint: int = 0
    flags: int = 0
    params: Values = ()
    profile: str | None = None

    if not TYPE_CHECKING:

        def __init__(self, name: str, dtype: object = None, *rest: object, **named: object) -> None:
            super().__init__(name, None if dtype is None else dtypes.parse(dtype), *rest, **named)


class Specialization(HoldsValues):
    """A variant as a compiler needs it, with its flags by name."""

    dtype: str | None = None
    size: int = 0
    flags: tuple[str, ...] = ()
    params: Values = ()

    def __str__(self) -> str:
        """Parity records name variants by this text, so it is fixed for good."""
        words = [self.dtype] if self.dtype else []
        if self.size:
            words.append(f"size={self.size}")
        words += self.flags
        words += [f"{name}={value}" for name, value in self.params]
        return " ".join(words) or "default"

    def assign(self, parameters: tuple[TemplateParameter, ...]) -> dict[str, Value]:
        """The value of each template parameter that gets one. A dtype stays a name, for the language to spell."""
        by_name: dict[str, Value] = {"LUX_SIZE": self.size} if self.size else {}
        by_name.update(self.params)
        values = {parameter.name: by_name[parameter.name] for parameter in parameters if parameter.name in by_name}
        for kind, value in (("type", self.dtype), ("integer", self.size)):
            free = [parameter for parameter in parameters if parameter.kind == kind and parameter.name not in values]
            if free and value:
                values[free[0].name] = value
        return values

    def missing(self, parameters: tuple[TemplateParameter, ...]) -> list[str]:
        """The template parameters that get no value, and have no default."""
        values = self.assign(parameters)
        return [
            parameter.name for parameter in parameters if parameter.default is None and parameter.name not in values
        ]


class Axes(HoldsValues):
    """The configured values. The first of each is the default, and flags are off by default."""

    dtypes: tuple[str, ...] = ()
    sizes: tuple[int, ...] = ()
    flags: tuple[str, ...] = ()
    params: tuple[tuple[str, tuple[Value, ...]], ...] = ()

    def default(self, name: str) -> Variant:
        return Variant(
            name,
            dtype=self.dtypes[0] if self.dtypes else None,
            size_hint=self.sizes[0] if self.sizes else 0,
            params=tuple(sorted([(param, values[0]) for param, values in self.params])),
        )

    def count(self) -> int:
        total = max(1, len(self.dtypes)) * max(1, len(self.sizes)) * (1 << len(self.flags))
        for _, values in self.params:
            total *= len(values)
        return total

    def variants(self, name: str) -> list[Variant]:
        from itertools import product

        dtypes = self.dtypes or (None,)
        sizes = self.sizes or (0,)
        flags = range(1 << len(self.flags))
        params = product(*([(param, value) for value in values] for param, values in sorted(self.params)))
        return [Variant(name, *values) for values in product(dtypes, sizes, flags, params)]

    def specialize(self, variant: Variant) -> Specialization:
        flags = tuple([flag for bit, flag in enumerate(self.flags) if variant.flags >> bit & 1])
        return Specialization(dtype=variant.dtype, size=variant.size_hint, flags=flags, params=variant.params)
