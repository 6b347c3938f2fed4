"""An op's contract: the shapes of its arrays, and how all else in a launch follows from them."""

from __future__ import annotations

from typing import Any

from .record import Record

Node = tuple[Any, ...]  # An operator or a function's name, then its operands. See docs/maintainers/formats.md.
NAMED_AXES = ("name", "star")  # The kinds of node for `n` and for `*rows`.


class Expression(Record):
    text: str  # As its author wrote it. It is only ever shown.
    tree: Node


class ArraySpec(Record):
    """An input or an output."""

    name: str
    text: str  # Its shape, as its author wrote it.
    axes: tuple[Node, ...] = ()
    dtype: str | None = None  # Only if the table states one.
    dtype_from: str = ""  # If the table names one for it: "dtype", or a param whose value is a dtype.
    is_optional: bool = False
    is_written: bool = False
    is_zeroed: bool = False
    aliases: tuple[str, ...] = ()  # For an output: the inputs that it may be.

    @property
    def star(self) -> int | None:
        """The index of the axis that stands for any number of axes."""
        return next((index for index, axis in enumerate(self.axes) if axis[0] == "star"), None)


class NamedExpression(Record):
    name: str
    expression: Expression
    backend: str = ""  # For a launch option that holds on one backend only.


class Contract(Record):
    inputs: tuple[ArraySpec, ...] = ()
    outputs: tuple[ArraySpec, ...] = ()
    values: tuple[NamedExpression, ...] = ()
    scalars: tuple[tuple[str, Any], ...] = ()  # Each with its default.
    requires: tuple[Expression, ...] = ()
    options: tuple[NamedExpression, ...] = ()
    backward: str | None = None
    unset: tuple[str, ...] = ()  # Patterns of the fields that nothing fills.
    is_large: bool = False  # Its kernel is right for arrays of 2**31 elements, though it takes 32-bit sizes.
    independent: str | None = None  # The `*name` whose members the kernel keeps apart.
    tune_by: Expression | None = None  # The size by which a call picks among the tuned variants.

    @property
    def arrays(self) -> tuple[ArraySpec, ...]:
        return (*self.inputs, *self.outputs)

    def array_behind(self, name: str) -> str | None:
        """Return the array that a name stands for: itself, or its value, as in `values.x_ptr = "x"`."""
        for value in reversed(self.values):
            if value.name == name and value.expression.tree[0] == "name":
                name = value.expression.tree[1]
        if any(spec.name == name for spec in self.arrays):
            return name
        return None

    def axes(self) -> list[Node]:
        """Return the axes of all of its arrays."""
        return [axis for spec in self.arrays for axis in spec.axes]

    def axis_names(self) -> list[str]:
        """Return the names of the axes that get their lengths from the inputs."""
        names = [axis[1] for spec in self.inputs for axis in spec.axes if axis[0] in NAMED_AXES]
        return list(dict.fromkeys(names))

    def independent_axes(self) -> dict[str, tuple[int, int]]:
        """Return, for each array that has the independent `*name`, how many axes come before it and after it."""
        found = {}
        for spec in self.arrays:
            if ("star", self.independent) in spec.axes:
                position = spec.axes.index(("star", self.independent))
                found[spec.name] = position, len(spec.axes) - 1 - position
        return found

    def names(self) -> list[str]:
        """Return the names of its arrays, axes, values and scalars."""
        arrays = [spec.name for spec in self.arrays]
        values = [value.name for value in self.values]
        return [*arrays, *self.axis_names(), *values, *dict(self.scalars)]

    def options_on(self, *backends: str) -> dict[str, NamedExpression]:
        """Return the launch options by name: the shared ones, with those of each backend laid over them in turn."""
        options: dict[str, NamedExpression] = {}
        for backend in ("", *backends):
            own = {option.name: option for option in self.options if option.backend == backend}
            if "threads" in own or "grid" in own:  # Either takes the place of both.
                options.pop("threads", None)
                options.pop("grid", None)
            options |= own
        return options
