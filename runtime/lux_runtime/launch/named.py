"""Arguments that are given by name."""

from __future__ import annotations

from ..model.errors import ArgumentError
from . import options

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence
    from typing import Any


def arranged(label: str, names: Sequence[str], args: tuple[Any, ...], named: dict[str, Any]) -> tuple[Any, ...]:
    """All of a call's arguments, in order. `names` are the parameters', and `named` holds no launch option."""
    for name in named:
        if name not in names:
            raise ArgumentError(
                f"{label}: unknown option {name!r}, and no parameter has that name. The options are "
                f"{', '.join(options.NAMES)}. The parameters are {', '.join(names) or 'none'}"
            )
        if name in names[: len(args)]:
            raise ArgumentError(f"{label}: {name} is given twice, by position and by name")
    if missing := [name for name in names[len(args) :] if name not in named]:
        message = f"{label}: no argument is given for {', '.join(missing)}"
        if option := next((name for name in missing if name in options.NAMES), None):
            message += f". {option}= is a launch option, so give that argument and those before it by position"
        raise ArgumentError(message)
    return (*args, *[named[name] for name in names[len(args) :]])
