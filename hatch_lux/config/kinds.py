"""The kinds of value that a key can have. Each one can read itself, and describe itself in JSON Schema."""

import dataclasses
import json
import re
from collections.abc import Callable, Iterator
from typing import Any

from ..errors import nearest

Schema = dict[str, Any]
Problems = list[str]


@dataclasses.dataclass(frozen=True)
class Kind:
    schema: Schema
    # Takes a value and its key's path. It notes each mistake and reads on, so that all are reported at once.
    read: Callable[[Any, str, Problems], Any]
    keys: tuple[str, ...] = ()  # A table's.


def shown(value: object) -> str:
    return json.dumps(value, default=str, ensure_ascii=False)[:80]


def below(path: str, key: str) -> str:
    return f"{path}.{key if re.fullmatch(r'[A-Za-z0-9_-]+', key) else json.dumps(key)}"


def leaf(
    wanted: str, schema: Schema, accepts: Callable[[Any], object], convert: Callable[[Any], Any] = lambda value: value
) -> Kind:
    """`convert` may refuse a value too, with a ValueError."""

    def read(value: Any, path: str, problems: Problems) -> Any:
        try:
            if accepts(value):
                return convert(value)
            problems.append(f"{path}: needs {wanted}; got {shown(value)}")
        except ValueError as error:
            problems.append(f"{path}: {error}")
        return None

    return Kind(schema, read)


def text(wanted: str = "a string", pattern: str = r"[^\n\r\x00]+", convert: Callable[[str], Any] = str) -> Kind:
    schema = {"type": "string", "pattern": f"^(?:{pattern})$"}
    return leaf(wanted, schema, lambda value: isinstance(value, str) and re.fullmatch(pattern, value), convert)


def one_of(*choices: str | bool) -> Kind:
    def accepts(value: object) -> bool:
        return any(value == choice and type(value) is type(choice) for choice in choices)

    return leaf(" or ".join(map(shown, choices)), {"enum": list(choices)}, accepts)


def list_of(item: Kind, or_one: bool = False, distinct: bool = True, least: int = 0) -> Kind:
    def read(value: Any, path: str, problems: Problems) -> Any:
        if not isinstance(value, list):
            if or_one:
                return tuple(found for found in [item.read(value, path, problems)] if found is not None)
            problems.append(f"{path}: needs a list; got {shown(value)}")
            return None
        if len(value) < least:
            problems.append(f"{path}: needs at least one value")
        items = (item.read(each, f"{path}[{index}]", problems) for index, each in enumerate(value))
        valid = [found for found in items if found is not None]
        return tuple(dict.fromkeys(valid) if distinct else valid)

    schema = {"type": "array", "items": item.schema, "minItems": least}
    return Kind({"anyOf": [schema, item.schema]} if or_one else schema, read)


def mapping(key: Kind, item: Kind) -> Kind:
    def read(value: Any, path: str, problems: Problems) -> Any:
        if not isinstance(value, dict):
            problems.append(f"{path}: needs a table; got {shown(value)}")
            return None
        pairs = [
            [kind.read(part, below(path, name), problems) for kind, part in ((key, name), (item, value[name]))]
            for name in value
        ]
        return tuple((name, found) for name, found in pairs if name is not None and found is not None)

    return Kind({"type": "object", "propertyNames": key.schema, "additionalProperties": item.schema}, read)


def converted(kind: Kind, convert: Callable[[Any], Any]) -> Kind:
    def read(value: Any, path: str, problems: Problems) -> Any:
        found = kind.read(value, path, problems)
        return None if found is None else leaf("", {}, lambda _: True, convert).read(found, path, problems)

    return dataclasses.replace(kind, read=read)


def key(kind: Kind, default: Any, doc: str, required: bool = False) -> Any:
    """A field of a dataclass that `table` can read."""
    return dataclasses.field(default=default, metadata={"kind": kind, "doc": doc, "required": required})


def table(cls: Any) -> Kind:
    fields = {field.name.replace("_", "-"): field for field in dataclasses.fields(cls)}

    def paths() -> Iterator[str]:
        for name, field in fields.items():
            yield from (name, *(f"{name}.{inner}" for inner in field.metadata["kind"].keys))

    def read(value: Any, path: str, problems: Problems) -> Any:
        if not isinstance(value, dict):
            problems.append(f"{path}: needs a table; got {shown(value)}")
            return None
        given = {}
        for name, part in value.items():
            if name not in fields:
                problems.append(f"{below(path, name)}: unknown key; {nearest(name, paths())}")
            elif (found := fields[name].metadata["kind"].read(part, below(path, name), problems)) is not None:
                given[fields[name].name] = found
        problems += [f"{path}: needs the key {name}" for name in required if name not in value]
        return cls(**given)

    required = [name for name, field in fields.items() if field.metadata["required"]]
    properties = {
        name: {"description": field.metadata["doc"], **field.metadata["kind"].schema} for name, field in fields.items()
    }
    schema = {"type": "object", "additionalProperties": False, "properties": properties, "required": required}
    return Kind(schema, read, tuple(paths()))
