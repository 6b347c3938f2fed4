"""Reads `[tool.lux.kernels]`, where a table inside a family's table may be a key or an entry point."""

from dataclasses import dataclass
from difflib import get_close_matches
from typing import Any

from .kinds import Kind, Mistakes, key_path, mapping, table, text
from .tables import KernelTable

_KERNEL_TABLE = table(KernelTable)
_FLAT_TABLES = mapping(text(), _KERNEL_TABLE)
_MIN_SIMILARITY = 0.75  # A name that is this much like a key is probably that key, misspelled.


@dataclass(frozen=True)
class NestedKernelTable(KernelTable):
    """`[kernels.axpy.main]`, taken as `[kernels."axpy.main"]`. Only the file can tell whether that was meant."""

    mistakes_as_key: tuple[str, ...] = ()  # These are reported if the file has no such entry point.


def _read(given: Any, path: str, mistakes: Mistakes) -> Any:
    """The kernel tables by name. A nested table is an entry point's, unless it is valid as a key of its family's."""
    if not isinstance(given, dict):
        return _FLAT_TABLES.read(given, path, mistakes)
    flat = dict(given)
    nested = []
    for family, keys in given.items():
        if isinstance(keys, dict):
            flat[family], entry_point_tables = _take_nested(keys, key_path(path, family), mistakes)
            nested += [(f"{family}.{name}", kernel_table) for name, kernel_table in entry_point_tables.items()]
    return (*_FLAT_TABLES.read(flat, path, mistakes), *nested)


def _take_nested(
    keys: dict[str, Any], family_path: str, mistakes: Mistakes
) -> tuple[dict[str, Any], dict[str, NestedKernelTable]]:
    """Split a family's table into its own keys, not yet read, and the tables of its entry points."""
    own_keys = {}
    entry_point_tables = {}
    for name, value in keys.items():
        as_key: Mistakes = []
        if isinstance(value, dict):
            _KERNEL_TABLE.read({name: value}, family_path, as_key)
        if not as_key and _reads_better_as_a_table(name, value):
            as_key.append(f"{key_path(family_path, name)}: it holds only keys of a kernel's table; rename one")
        if not as_key:
            own_keys[name] = value
            continue
        as_table: Mistakes = []
        kernel_table = _KERNEL_TABLE.read(value, key_path(family_path, name), as_table)
        if as_table:
            mistakes += _likelier_mistakes(name, as_key, as_table)
        else:
            entry_point_tables[name] = NestedKernelTable(**vars(kernel_table), mistakes_as_key=tuple(as_key))
    return own_keys, entry_point_tables


def _reads_better_as_a_table(name: str, value: Any) -> bool:
    """An entry point may be called `constants` or `params`, and its keys may look like constants or labels."""
    if name not in ("constants", "params") or not isinstance(value, dict) or not value:
        return False
    if name == "params" and not any(isinstance(inner, dict) for inner in value.values()):
        return False
    as_table: Mistakes = []
    _KERNEL_TABLE.read(value, name, as_table)
    return not as_table


def _likelier_mistakes(name: str, as_key: Mistakes, as_table: Mistakes) -> Mistakes:
    """What to say of a nested table that is wrong both as a key and as an entry point. Only the wording is at stake."""
    if name in _KERNEL_TABLE.keys:
        return as_key
    undotted_keys = [key.rpartition(".")[2] for key in _KERNEL_TABLE.keys]
    if get_close_matches(name, undotted_keys, cutoff=_MIN_SIMILARITY):
        return [f"{as_key[0]} If {name} is an entry point: {'; '.join(as_table)}"]
    return as_table


_PROPERTIES = _KERNEL_TABLE.schema["properties"]
_FAMILY_SCHEMA = {
    **_KERNEL_TABLE.schema,
    "properties": {**_PROPERTIES, "op": {"anyOf": [_PROPERTIES["op"], _KERNEL_TABLE.schema]}},  # An entry point's name?
    "additionalProperties": _KERNEL_TABLE.schema,
}
KERNEL_TABLES = Kind({**_FLAT_TABLES.schema, "additionalProperties": _FAMILY_SCHEMA}, _read)
