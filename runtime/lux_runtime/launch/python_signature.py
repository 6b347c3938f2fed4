"""What `inspect.signature` and `help` show of a kernel."""

from __future__ import annotations

from inspect import Parameter, Signature
from keyword import iskeyword

from . import options

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence

    from ..model.signature import Field


class Spelled(str):
    """An annotation that is shown without quotes."""

    def __repr__(self) -> str:
        return str(self)


def of_launch(fields: Sequence[Field]) -> Signature:
    """A parameter that cannot be given by name makes the earlier ones positional too."""
    taken, parameters, is_positional = {*options.NAMES}, [], False
    for field in reversed(fields):
        name = field.name if field.name.isidentifier() else "argument"
        while name in taken or iskeyword(name):
            name += "_"
        taken.add(name)
        is_positional = is_positional or name != field.name
        kind = Parameter.POSITIONAL_ONLY if is_positional else Parameter.POSITIONAL_OR_KEYWORD
        parameters.append(Parameter(name, kind, annotation=Spelled(str(field).partition(": ")[2])))
    keywords = [Parameter(name, Parameter.KEYWORD_ONLY, default=None) for name in options.NAMES]
    return Signature([*reversed(parameters), *keywords], return_annotation=None)


def help_text(label: str, signature: Signature, *paragraphs: str) -> str:
    return "\n\n".join(filter(None, (f"{label}{signature}", *paragraphs)))
