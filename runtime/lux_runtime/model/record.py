"""Immutable values, as frozen dataclasses would give them, for none of that module's import time."""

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
    """Annotate the fields in a subclass. Sequences are tuples, so that every record is hashable."""

    _fields: ClassVar[tuple[str, ...]]
    _defaults: ClassVar[dict[str, Any]]
    _nested: ClassVar[dict[str, type[Record]]]

    def __init_subclass__(cls) -> None:
        _classes[cls.__name__] = cls
        annotations = cls.__annotations__
        cls._fields = tuple(annotations)
        cls._defaults = {name: vars(cls)[name] for name in annotations if name in vars(cls)}
        # A field that holds records is annotated `X`, `X | None` or `tuple[X, ...]`.
        heads = {name: text.removeprefix("tuple[").split()[0].rstrip(",") for name, text in annotations.items()}
        cls._nested = {name: _classes[head] for name, head in heads.items() if head in _classes}

    def __init__(self, *values: Any, **named: Any) -> None:
        fields = self.__dict__
        fields.update(self._defaults)
        fields.update(zip(self._fields, values, strict=False), **named)
        if len(values) > len(self._fields) or fields.keys() != set(self._fields):
            raise TypeError(f"{type(self).__name__} has the fields {', '.join(self._fields)}")

    def __setattr__(self, name: str, value: object) -> None:
        raise AttributeError(f"{type(self).__name__} is immutable")

    def __eq__(self, other: object) -> bool:
        return type(other) is type(self) and other.__dict__ == self.__dict__

    def __hash__(self) -> int:
        return hash(tuple(map(self.__dict__.get, self._fields)))

    def __repr__(self) -> str:
        fields = ", ".join(f"{name}={value!r}" for name, value in self._given())
        return f"{type(self).__name__}({fields})"

    def _given(self) -> list[tuple[str, Any]]:
        pairs = ((name, self.__dict__[name]) for name in self._fields)
        return [(name, value) for name, value in pairs if value != self._defaults.get(name, NotImplemented)]

    def replace(self, **changes: Any) -> Self:
        return type(self)(**{**self.__dict__, **changes})

    def to_plain(self) -> dict[str, Any]:
        """Dicts, tuples and constants, with defaults left out: fit for JSON or a Python literal."""
        return {name: _to_plain(value) for name, value in self._given()}

    @classmethod
    def from_plain(cls, plain: dict[str, Any]) -> Self:
        return cls(**{name: _from_plain(value, cls._nested.get(name)) for name, value in plain.items()})


def _to_plain(value: Any) -> Any:
    if isinstance(value, Record):
        return value.to_plain()
    return tuple(map(_to_plain, value)) if isinstance(value, tuple) else value


def _from_plain(value: Any, cls: type[Record] | None) -> Any:
    if isinstance(value, (tuple, list)):
        return tuple([_from_plain(item, cls) for item in value])
    return cls.from_plain(value) if cls and value is not None else value
