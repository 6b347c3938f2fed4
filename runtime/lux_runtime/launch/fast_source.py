"""The conditions of a fast path, as Python source, and the constants that they name."""

from __future__ import annotations

from .checks import TESTS

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterable
    from typing import Any

    from ..interop.view import ArrayView
    from .checks import Check
    from .plan import Slot

    # By the names of ArrayView: an expression for each that can vary, and None for each that is as in the sample.
    Attributes = dict[str, str | None]

_MAX_SMALL_INT = 2**30 - 1  # Python compares larger ones slowly, and a launch of that size has time to be checked.


class NoFastPath(Exception):
    pass


class Source:
    """It keeps nothing of the sample's arguments but their classes, their dtypes and the keys of their dicts."""

    def __init__(self) -> None:
        self.constants: dict[str, Any] = {}
        self.conditions: list[str] = []
        self._assignments: dict[str, tuple[int, str]] = {}  # By variable: its condition's index, and its source.

    def constant(self, value: Any) -> str:
        """An expression for a value. Only integers are written as text."""
        if type(value) is int:
            return str(value)
        name = f"c{len(self.constants)}"
        self.constants[name] = value
        return name

    def variable(self, expression: str) -> str:
        """A name for the value of an expression, which is evaluated here, once."""
        name = f"v{len(self.conditions)}"
        self._assignments[name] = len(self.conditions), f"({name} := {expression})"
        self.conditions.append(f"({name} := {expression}) is not ...")
        return name

    def require_class(self, name: str, cls: type) -> None:
        """A variable is tested where it is assigned. That spares a condition for each of a struct's many fields."""
        if name in self._assignments:
            index, assignment = self._assignments.pop(name)
            self.conditions[index] = f"type{assignment} is {self.constant(cls)}"
        else:
            self.conditions.append(f"type({name}) is {self.constant(cls)}")

    def write_checks(self, checks: Iterable[Check], attributes: Attributes) -> None:
        for check in checks:
            if check.attribute not in attributes:
                raise NoFastPath
            value = attributes[check.attribute]
            if value is None:
                continue
            function, source = TESTS[check.test]
            if source is None:
                raise NoFastPath
            operand = min(check.operand, _MAX_SMALL_INT) if check.test == "is at most" else check.operand
            words = {"function": self.constant(function)} if "{function}" in source else {}
            self.conditions.append(source.format(value=f"({value})", operand=self.constant(operand), **words))


class LaunchWriter(Source):
    """A backend's part of a fast path. Its caller says where the arguments come from. Methods raise NoFastPath."""

    def read_array(self, name: str, array: Any, view: ArrayView, is_new: bool = False) -> Attributes:
        """Require the variable `name` to hold an array like this one. One that was just made is sure to."""
        raise NotImplementedError

    def write_argument(self, name: str, slot: Slot, offset: int, argument: Any) -> None:
        """Check the variable `name`, which is like `argument`, and put it into the parameter block."""
        raise NotImplementedError

    def write_number(self, expression: str, slot: Slot, offset: int, number: Any) -> None:
        """Likewise, for a value that no caller has given."""
        raise NotImplementedError

    def write_options(self, follows_environment: bool) -> None:
        """Each option of the sample must be in a variable of its name, and each array that is not new be read."""
        raise NotImplementedError

    def function(
        self, parameters: str, declining: list[str], before: list[str], after: list[str]
    ) -> Callable[..., Any]:
        """The lines of `declining` run if a condition fails, and must return. The others run around the launch."""
        raise NotImplementedError
