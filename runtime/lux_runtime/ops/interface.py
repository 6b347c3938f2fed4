"""An op as Python sees it: its signature, its help, and how the arguments of a call are matched to their names."""

from __future__ import annotations

from enum import Enum
from inspect import Parameter, Signature

from ..backends import check_name
from ..interop.view import describe
from ..launch import python_signature
from ..launch.python_signature import Spelled
from ..model.errors import ArgumentError
from .contract.axes import is_concrete
from .contract.description import python_name
from .contract.keys import CALL_OPTIONS
from .contract.kinds import WORDS

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from .contract.description import Argument, OpInfo

    # In constants that torch.compile can follow: the label, the arguments in order, their defaults, and each keyword
    # with the name that it stands for.
    Interface = tuple[str, tuple[str, ...], tuple[tuple[str, Any], ...], tuple[tuple[str, str], ...]]

_CLASSES_BY_KIND: dict[str, tuple[type, ...]] = {
    "bool": (bool, int),
    "int": (bool, int),
    "float": (bool, int, float),
    "complex": (bool, int, float, complex),
    "number": (bool, int, float, complex),
    "str": (str,),
}


def interface_of(op: OpInfo) -> Interface:
    names = tuple([argument.name for argument in op.arguments])
    defaults = tuple([(argument.name, argument.default) for argument in op.arguments if argument.has_default])
    all_names = (*names, *(spec.name for spec in op.contract.outputs), *CALL_OPTIONS)
    keywords = {spelling: name for name in all_names for spelling in (python_name(name), name)}
    return op.label, names, defaults, tuple(keywords.items())


def by_name(interface: Interface, args: tuple[Any, ...], keywords: dict[str, Any]) -> dict[str, Any]:
    """Each argument, and those outputs and options that are given."""
    label, names, defaults, spellings = interface
    if len(args) > len(names):
        raise ArgumentError(
            f"{label} takes {len(names)} arguments ({', '.join(names)}), and outputs only by name; got {len(args)}"
        )
    given = {names[position]: value for position, value in enumerate(args)}
    meanings = dict(spellings)
    for keyword, value in keywords.items():
        if keyword not in meanings:
            raise ArgumentError(f"{label} has no argument {keyword!r}; it has {', '.join(meanings)}")
        if meanings[keyword] in given:
            raise ArgumentError(f"{label}: {keyword} is given twice")
        given[meanings[keyword]] = value
    complete = {**dict(defaults), **given}
    missing = [name for name in names if name not in complete]
    if missing:
        raise ArgumentError(f"{label}: no argument is given for {', '.join(missing)}")
    return complete


class Call:
    """The arguments of one call, sorted by what they are."""

    def __init__(self, op: OpInfo, interface: Interface, args: tuple[Any, ...], keywords: dict[str, Any]) -> None:
        self.args = args
        self.keywords = keywords
        self.given = by_name(interface, args, keywords)
        for spec in op.contract.inputs:
            if self.given[spec.name] is None and not spec.is_optional:
                raise ArgumentError(f"{op.label}: {spec.name} needs an array; got None")
        # The inputs and the outputs that are given, and are not None.
        self.arrays = {name: self.given[name] for name in op.specs if self.given.get(name) is not None}
        self.scalars = {scalar.name: _checked_scalar(op, scalar, self.given[scalar.name]) for scalar in op.scalars}
        self.stream = self.given.get("stream")
        self.backend = self.given.get("backend")
        if self.backend is not None:
            check_name(self.backend)


def _checked_scalar(op: OpInfo, argument: Argument, value: Any) -> Any:
    if not argument.is_list:
        return _checked_number(op, argument, value)
    if not isinstance(value, (tuple, list)):
        raise ArgumentError(f"{op.label}: {argument.name} needs a sequence; got {describe(value)}")
    return tuple([_checked_number(op, argument, item) for item in value])


def _checked_number(op: OpInfo, argument: Argument, value: Any) -> Any:
    number = value.value if isinstance(value, Enum) else value
    if type(number).__module__ in ("numpy", "ml_dtypes") and getattr(number, "shape", None) == ():
        number = number.item()
    if type(number) in _CLASSES_BY_KIND[argument.kind] or not is_concrete(number):
        return number
    advice = ""
    if hasattr(value, "shape"):
        advice = ". A scalar is passed by value, so it cannot be an array, nor be traced or differentiated"
    raise ArgumentError(f"{op.label}: {argument.name} needs {WORDS[argument.kind]}; got {describe(value)}{advice}")


def shown_defaults(op: OpInfo) -> list[Argument]:
    """Python's signatures have no room for a default before an argument that lacks one."""
    last_required = max((index for index, each in enumerate(op.arguments) if not each.has_default), default=-1)
    return list(op.arguments[last_required + 1 :])


def signature(op: OpInfo) -> Signature:
    parameters = []
    for argument in op.arguments:
        spec = op.specs.get(argument.name)
        annotation = f"Array[{spec.text}]" if spec else f"list[{argument.kind}]" if argument.is_list else argument.kind
        default = argument.default if argument in shown_defaults(op) else Parameter.empty
        name = python_name(argument.name)
        parameters.append(
            Parameter(name, Parameter.POSITIONAL_OR_KEYWORD, default=default, annotation=Spelled(annotation))
        )
    returned = [Spelled(f"Array[{spec.text}]") for spec in op.contract.outputs]
    keywords = [python_name(spec.name) for spec in op.contract.outputs] + list(CALL_OPTIONS)
    parameters += [Parameter(name, Parameter.KEYWORD_ONLY, default=None) for name in keywords]
    return Signature(parameters, return_annotation=as_result(returned))


def as_result(outputs: list[Any]) -> Any:
    """What an op returns: its one output, a tuple of several, or None."""
    if len(outputs) > 1:
        return tuple(outputs)
    return outputs[0] if outputs else None


def as_outputs(result: Any) -> list[Any]:
    """The reverse."""
    if result is None:
        return []
    return list(result) if isinstance(result, (tuple, list)) else [result]


def notes(op: OpInfo) -> list[str]:
    """What a caller should know of the contract, beyond its shapes."""
    contract = op.contract
    lines = [f"Requires {condition.text}." for condition in contract.requires]
    if mutated := [spec.name for spec in contract.inputs if spec.is_written]:
        lines.append(f"Writes into {', '.join(mutated)}.")
    if contract.backward:
        lines.append(f"Its gradient is {contract.backward}.")
    return lines


def help_text(op: OpInfo) -> str:
    return python_signature.help_text(op.label, signature(op), op.entry_point.doc, "\n".join(notes(op)))
