"""Immutable values, like frozen dataclasses. Importing `dataclasses` would take longer than loading a kernel."""

from __future__ import annotations

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, ClassVar, Self, dataclass_transform
else:

    def dataclass_transform(**_: object) -> object:
        return lambda cls: cls


_classes: dict[str, type[Record]] = {}


@dataclass_transform(frozen_default=True)
class Record:
    """Annotate the fields in a subclass. Use tuples for sequences, so that every record is hashable."""

    _annotations: ClassVar[dict[str, str]] = {}
    _defaults: ClassVar[dict[str, Any]] = {}

    def __init_subclass__(cls, kw_only: bool = False) -> None:
        """`kw_only` is for type checkers, which otherwise want no required field after an inherited default."""
        _classes[cls.__name__] = cls
        own = cls.__annotations__
        cls._annotations = cls._annotations | own
        cls._defaults = cls._defaults | {name: value for name, value in vars(cls).items() if name in own}

    def __init__(self, *values: Any, **named: Any) -> None:
        names = self._annotations
        fields = self.__dict__
        fields |= self._defaults
        if values:
            fields |= zip(names, values)  # noqa: B905  (the lengths are checked below, and a keyword is slow)
        fields |= named
        if len(values) > len(names) or fields.keys() != names.keys():
            raise TypeError(f"{type(self).__name__} has the fields {', '.join(names)}")

    def __setattr__(self, name: str, value: object) -> None:
        raise AttributeError(f"{type(self).__name__} is immutable")

    def __eq__(self, other: object) -> bool:
        return type(other) is type(self) and other.__dict__ == self.__dict__

    def __hash__(self) -> int:
        return hash(tuple(map(self.__dict__.get, self._annotations)))

    def __repr__(self) -> str:
        fields = ", ".join(f"{name}={value!r}" for name, value in self.given().items())
        return f"{type(self).__name__}({fields})"

    def given(self) -> dict[str, Any]:
        """The fields that differ from their defaults, in order."""
        fields = self.__dict__
        return {name: fields[name] for name in self._annotations if fields[name] != self._defaults.get(name, Record)}

    def replace(self, **changes: Any) -> Self:
        return type(self)(**(self.__dict__ | changes))

    def to_plain(self) -> dict[str, Any]:
        """Dicts, tuples and constants, with defaults left out: fit for JSON or a Python literal."""
        return {name: _to_plain(value) for name, value in self.given().items()}

    @classmethod
    def from_plain(cls, plain: dict[str, Any]) -> Self:
        fields = {name: _from_plain(value, _class_in(cls._annotations[name])) for name, value in plain.items()}
        return cls(**fields)


def _class_in(annotation: str) -> type[Record] | None:
    """The record class X, for a field that is annotated `X`, `X | None` or `tuple[X, ...]`."""
    first_word = annotation.removeprefix("tuple[").split()[0]
    return _classes.get(first_word.rstrip(","))


def _to_plain(value: Any) -> Any:
    if isinstance(value, Record):
        return value.to_plain()
    if isinstance(value, tuple):
        return tuple(map(_to_plain, value))
    return value


def _from_plain(value: Any, cls: type[Record] | None) -> Any:
    if isinstance(value, (tuple, list)):
        return tuple([_from_plain(item, cls) for item in value])
    if cls is not None and value is not None:
        return cls.from_plain(value)
    return value
