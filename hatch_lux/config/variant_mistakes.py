"""The mistakes in `params` and `combinations` that show only once a kernel's tables are laid over each other."""

from collections.abc import Iterator

from ..errors import suggestion
from .tables import KernelTable
from .variant_keys import keys_of, listed_values

_LISTS = {"dtype": "dtypes", "size": "sizes"}


def mistakes_in(own: KernelTable, merged: KernelTable, path: str) -> Iterator[str]:
    """`own` is the table at `path`, and `merged` has those around it too."""
    if own.combinations or (merged.combinations and (own.params or own.flags)):
        where = f"{path}.combinations" if own.combinations else f"{path}: its family's combinations"
        yield from _in_combinations(merged, where)
    if merged.combinations and own.combinations is None:
        yield from _overruled_lists(own, merged, path)


def _key_of_list(name: str) -> str:
    return _LISTS.get(name, f"params.{name}")


def _in_combinations(table: KernelTable, where: str) -> Iterator[str]:
    combinations, axes = table.combinations or (), table.listed_axes()
    keys, listed = keys_of(combinations), listed_values(axes)
    labels = {name: [label for label, _ in pairs] for name, pairs in axes.labels}
    for index, combination in enumerate(map(dict, combinations)):
        for name in keys:
            if name not in combination and name not in listed:
                yield f"{where}[{index}]: needs {name}, since another one has it and {_key_of_list(name)} is not set"
        for name, value in combination.items():
            if name == "flags" or name in axes.flags:
                yield f"{where}[{index}].{name}: flags cannot be combined; make it a param that is 0 or 1"
            elif name in labels and value not in labels[name]:
                yield f"{where}[{index}].{name}: unknown label {value!r}; {suggestion(str(value), labels[name])}"


def _overruled_lists(own: KernelTable, merged: KernelTable, path: str) -> Iterator[str]:
    """The narrower table should win, and here it could not."""
    own_axes = own.listed_axes()
    for name in listed_values(own_axes):
        is_always_given = all(name in dict(combination) for combination in merged.combinations or ())
        if is_always_given and name not in dict(own_axes.labels):
            yield (
                f"{path}.{_key_of_list(name)}: has no effect, since each of its family's combinations gives {name}; "
                "set combinations here too, if only to []"
            )
