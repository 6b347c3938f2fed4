"""Variants: the axes that a table configures, and the value that one variant has on each."""

from __future__ import annotations

from . import dtypes
from .record import Record

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable

    from .signature import TemplateParameter

Value = bool | int | float | str
Values = tuple[tuple[str, Value], ...]

INTEGER_KINDS = ("integer", "auto")  # The kinds of template parameter that can take the size.
KINDS_BY_AXIS = {"dtype": ("type",), "size": INTEGER_KINDS}
MACROS_BY_AXIS = {"dtype": "LUX_DTYPE", "size": "LUX_SIZE"}
_FIELDS_WITH_VALUES = ("params", "defines", "labels", "combinations")


class HoldsValues(Record):
    """To Python, 1, 1.0 and True are equal, as are 0.0 and -0.0. In a kernel they are not, nor in these records."""

    def __eq__(self, other: object) -> bool:
        if not super().__eq__(other):
            return False
        ours, theirs = self.__dict__, other.__dict__
        return all(repr(ours[name]) == repr(theirs[name]) for name in _FIELDS_WITH_VALUES if ours.get(name))

    __hash__ = Record.__hash__


class Variant(HoldsValues):
    """The hashable cache key. `flags` are bits, in the order configured."""

    name: str
    dtype: str | None = None
    size_hint: int = 0
    flags: int = 0
    params: Values = ()
    profile: str | None = None
    only_macros: tuple[str, ...] = ()  # "dtype" or "size", if the call has named the template parameter that it fills.

    if not TYPE_CHECKING:

        def __init__(self, name: str, dtype: object = None, *rest: object, **named: object) -> None:
            super().__init__(name, None if dtype is None else dtypes.parse(dtype), *rest, **named)

    def with_values(self, values: Iterable[tuple[str, Value]]) -> Variant:
        """The names are those of params, or "dtype" or "size"."""
        params = dict(self.params)
        params.update(values)
        dtype = params.pop("dtype", self.dtype)
        size = params.pop("size", self.size_hint)
        return self.replace(dtype=dtype, size_hint=size, params=tuple(sorted(params.items())))


class Specialization(HoldsValues):
    """A variant as a compiler needs it, with its flags by name."""

    dtype: str | None = None
    size: int = 0
    flags: tuple[str, ...] = ()
    params: Values = ()  # A labelled one has the value that its label stands for.
    labels: Values = ()  # The label of each of those.
    operands: tuple[str, ...] = ()  # As in `Axes`.
    only_macros: tuple[str, ...] = ()  # As in `Variant`.

    def by_labels(self) -> Specialization:
        """As its user wrote it. That is how a reference is given it."""
        if not self.labels:
            return self
        return self.replace(params=tuple((dict(self.params) | dict(self.labels)).items()), labels=())

    def __str__(self) -> str:
        """Parity records name variants by this text, so it is fixed for good."""
        words = [self.dtype] if self.dtype else []
        if self.size:
            words.append(f"size={self.size}")
        words += self.flags
        words += [f"{name}={value}" for name, value in self.by_labels().params]
        return " ".join(words) or "default"

    def assign(self, parameters: tuple[TemplateParameter, ...]) -> dict[str, Value]:
        """The value of each template parameter that gets one. A dtype stays a name, for the language to spell."""
        by_name: dict[str, Value] = {"LUX_SIZE": self.size} if self.size else {}
        by_name.update(self.params)
        values = {parameter.name: by_name[parameter.name] for parameter in parameters if parameter.name in by_name}
        for axis, value in (("dtype", self.dtype), ("size", self.size)):
            free = [each for each in parameters if each.kind in KINDS_BY_AXIS[axis] and each.name not in values]
            if free and value and axis not in self.only_macros:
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
    params: tuple[tuple[str, tuple[Value, ...]], ...] = ()  # A labelled one lists its labels.
    labels: tuple[tuple[str, Values], ...] = ()  # By param, what each label stands for.
    # All have the same keys, in one order. The fields above list the values that those keys have here.
    combinations: tuple[Values, ...] = ()
    operands: tuple[str, ...] = ()  # The params that the value of another param names.

    def combined_keys(self) -> list[str]:
        return [name for name, _ in self.combinations[0]] if self.combinations else []

    def uncombined(self) -> Axes:
        """The axes that the combinations are multiplied by."""
        if not self.combinations:
            return self
        keys = self.combined_keys()
        return self.replace(
            dtypes=() if "dtype" in keys else self.dtypes,
            sizes=() if "size" in keys else self.sizes,
            params=tuple([(name, values) for name, values in self.params if name not in keys]),
            combinations=(),
        )

    def default(self, name: str) -> Variant:
        return Variant(
            name,
            dtype=self.dtypes[0] if self.dtypes else None,
            size_hint=self.sizes[0] if self.sizes else 0,
            params=tuple(sorted([(param, values[0]) for param, values in self.params])),
        )

    def count(self) -> int:
        if self.combinations:
            return len(self.combinations) * self.uncombined().count()
        total = max(1, len(self.dtypes)) * max(1, len(self.sizes)) * (1 << len(self.flags))
        for _, values in self.params:
            total *= len(values)
        return total

    def variants(self, name: str) -> list[Variant]:
        from itertools import product

        if self.combinations:
            others = self.uncombined().variants(name)
            return [variant.with_values(combination) for variant, combination in product(others, self.combinations)]
        dtypes = self.dtypes or (None,)
        sizes = self.sizes or (0,)
        flags = range(1 << len(self.flags))
        params = product(*([(param, value) for value in values] for param, values in sorted(self.params)))
        return [Variant(name, *values) for values in product(dtypes, sizes, flags, params)]

    def specialize(self, variant: Variant) -> Specialization:
        flags = tuple([flag for bit, flag in enumerate(self.flags) if variant.flags >> bit & 1])
        params = dict(variant.params)
        labels = []
        for name, values_by_label in self.labels:
            if name in params:
                labels.append((name, params[name]))
                params[name] = dict(values_by_label)[str(params[name])]
        return Specialization(
            dtype=variant.dtype,
            size=variant.size_hint,
            flags=flags,
            params=tuple(params.items()),
            labels=tuple(labels),
            operands=self.operands,
            only_macros=variant.only_macros,
        )


def ignored_name_message(who: str, name: str, remedy: str) -> str:
    return (
        f"{who} ignores {name}, and so serves only its first value. {remedy}. "
        f'If {name} changes only the speed, add tuning = ["{name}"] to the kernel\'s table'
    )
