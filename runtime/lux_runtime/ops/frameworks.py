"""What PyTorch and JAX both need of an op: a name, and its author's `backward`."""

import hashlib
import inspect
import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial
from pkgutil import resolve_name
from typing import Any

from ..interop.view import describe
from ..model.errors import ArgumentError, KernelNotFound
from .call import python_name
from .layouts import Ints, differ
from .spec import OpSpec

_DIGEST_LENGTH = 16
_owners: dict[tuple[str, str], object] = {}  # By a name, the body that has it. A table has none.


def operator_name(op: OpSpec) -> tuple[str, str]:
    """Return a namespace, and a name in it. Two ops that have one name compute the same outputs.

    Cached and exported programs know an op by nothing else. So the name holds a digest of all that defines the op,
    and of nothing that differs between processes. Two functions that are equal now may read other values later.
    """
    package, identity = op.identity()
    namespace = _plain(package or __name__.removesuffix(".ops.frameworks"))
    name = f"{_plain(op.name)}_{digest((package, identity))}"
    while _owners.setdefault((namespace, name), op.function) is not op.function:
        name += "_"
    return namespace, name


def digest(value: object) -> str:
    return hashlib.sha256(ascii(value).encode()).hexdigest()[:_DIGEST_LENGTH]


def _plain(text: str) -> str:
    """Return a name that the frameworks take: an ASCII one, and none of their own, which begin with an underscore."""
    name = re.sub(r"\W", "_", text, flags=re.ASCII).strip("_")
    return name if name[:1].isalpha() else f"op_{name}"


def gradient_name(output: str) -> str:
    return f"grad_{output}"


class Backward:
    """An author's `backward` function: what it needs, and the checks of what it returns."""

    def __init__(self, op: OpSpec) -> None:
        function = op.given_backward or op.backward_path
        owner = "it" if op.function else "its contract"
        self._lack = f"{op.label} cannot be differentiated, since {owner} has no `backward`"
        self._inputs = op.input_names
        self.function = _imported(function) if isinstance(function, str) else function
        self._subject = f"{op.label}: its backward, {op.backward_path},"
        self.keywords = self._needed(op, self.function) if self.function else {}  # Each with the name that it means.
        self.needed = tuple(self.keywords.values())  # Only these are kept for the backward pass.
        outputs = op.output_names if self.function else ()
        self.outputs_with_no_gradient = [name for name in outputs if gradient_name(name) not in self.needed]
        if outputs and len(self.outputs_with_no_gradient) == len(outputs):
            raise ArgumentError(f"{self._subject} needs to take {' or '.join(map(gradient_name, outputs))}")

    def _needed(self, op: OpSpec, function: Callable[..., Any]) -> dict[str, str]:
        scalars = [name for name in op.argument_names if name not in op.input_names]
        names = *op.input_names, *op.output_names, *scalars, *map(gradient_name, op.output_names)
        offered = {python_name(name): name for name in names}
        parameters = inspect.signature(function).parameters
        if any(parameter.kind == parameter.VAR_KEYWORD for parameter in parameters.values()):
            return offered
        for name, parameter in parameters.items():
            is_offered = name in offered and parameter.kind != parameter.POSITIONAL_ONLY
            if not is_offered and parameter.default is parameter.empty:
                advice = f"It can be given these by name: {', '.join(offered)}"
                raise ArgumentError(f"{self._subject} takes {parameter}. {advice}")
        return {name: offered[name] for name in parameters if name in offered}

    def gradients(self, values: Mapping[str, Any], shapes: Mapping[str, Ints]) -> dict[str, Any]:
        """Return the gradient of each input in `shapes`. None stands for one that the author says has none."""
        return self.checked(self.call(values), shapes)

    def call(self, values: Mapping[str, Any]) -> Any:
        if self.function is None:
            raise ArgumentError(self._lack)
        return self.function(**{keyword: values.get(name) for keyword, name in self.keywords.items()})

    def checked(self, returned: Any, shapes: Mapping[str, Ints]) -> dict[str, Any]:
        if not isinstance(returned, dict):
            raise ArgumentError(
                f"{self._subject} needs to return a dict by the inputs' names; got {describe(returned)}"
            )
        for name in returned:
            if name not in self._inputs:
                listed = ", ".join(self._inputs)
                raise ArgumentError(f"{self._subject} returned {name!r}, which is not one of the inputs ({listed})")
        gradients = {}
        for name, shape in shapes.items():
            if name not in returned:
                raise ArgumentError(
                    f"{self._subject} returned no gradient for {name}. If it has none, return None for it"
                )
            gradient = gradients[name] = returned[name]
            given = getattr(gradient, "shape", None)
            if gradient is not None and (given is None or differ(given, shape)):
                got = describe(gradient) if given is None else f"shape {tuple(given)}"
                raise ArgumentError(f"{self._subject} needs to return shape {tuple(shape)} for {name}; got {got}")
        return gradients


def parts_of_function(function: Any) -> list[Any]:
    """List what tells a function from others of its name: its code, if it has no path, and the values that it holds."""
    if isinstance(function, partial):
        return [*parts_of_function(function.func), *function.args, *function.keywords, *function.keywords.values()]
    if inspect.ismethod(function):
        return [*parts_of_function(function.__func__), function.__self__]
    if not inspect.isfunction(function):
        return [function]
    code = function.__code__
    parts = [function.__qualname__, code, *(function.__defaults__ or ()), *(function.__kwdefaults__ or {}).values()]
    if "<" in function.__qualname__:
        parts += [code.co_code, *code.co_consts, *code.co_names]
    for cell in function.__closure__ or ():
        with suppress(ValueError):  # It is not assigned yet.
            parts.append(cell.cell_contents)
    return parts


def _imported(path: str) -> Callable[..., Any]:
    try:
        function: Callable[..., Any] = resolve_name(path)
    except (ImportError, AttributeError) as error:
        raise KernelNotFound(f"cannot import {path}: {error}") from error
    return function
