"""What PyTorch and JAX both need of an op: a name, its outputs while they trace, and its author's `backward`."""

import hashlib
import inspect
import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial
from pkgutil import resolve_name
from typing import Any

from ..interop.view import describe
from ..model import dtypes
from ..model.contract import Contract
from ..model.description import EntryPointInfo
from ..model.errors import ArgumentError, KernelNotFound
from .layouts import ArrayLayout, Ints, differ
from .tables.info import Call, OpInfo, python_name
from .tables.kernels import KernelsOn, Variants
from .tables.values import CallValues

_DIGEST_LENGTH = 16


def name_of(variants: Variants, contract: Contract) -> tuple[str, str]:
    """Return a namespace, and a name in it. Two ops that have one name compute the same outputs.

    Cached and exported programs know an op by nothing else. So the name holds a digest of all that defines the op,
    and of nothing that differs between processes.
    """
    definition = variants.package, _for_any_target(variants.info), variants.identity, contract
    namespace = _plain(variants.package or __name__.removesuffix(".ops.frameworks"))
    return namespace, f"{_plain(variants.info.label)}_{digest(definition)}"


def digest(value: object) -> str:
    return hashlib.sha256(ascii(value).encode()).hexdigest()[:_DIGEST_LENGTH]


def _for_any_target(info: EntryPointInfo) -> EntryPointInfo:
    """Leave out what differs between two builds of one source, so that a program exported with one loads with both."""
    implementations = []
    for implementation in info.implementations:
        builds = tuple([build.replace(binaries=()) for build in implementation.builds])
        implementations.append(implementation.replace(builds=builds, targets=(), verified=()))
    return info.replace(implementations=tuple(implementations))


def _plain(text: str) -> str:
    """Return a name that the frameworks take: an ASCII one, and none of their own, which begin with an underscore."""
    name = re.sub(r"\W", "_", text, flags=re.ASCII).strip("_")
    return name if name[:1].isalpha() else f"op_{name}"


def traced_outputs(op: OpInfo, kernels: KernelsOn, call: Call, inputs: Mapping[str, Any]) -> dict[str, ArrayLayout]:
    """Check a call on a tracer's inputs, and return the shape and the dtype of each output."""
    layouts = {name: ArrayLayout(dtypes.name_of(array.dtype), tuple(array.shape)) for name, array in inputs.items()}
    values = CallValues(op, layouts, call.scalars, kernels)
    values.check_while_tracing()
    return {spec.name: ArrayLayout(shape=values.shape(spec), dtype=values.dtype(spec)) for spec in op.contract.outputs}


def gradient_name(output: str) -> str:
    return f"grad_{output}"


def no_backward(op: OpInfo) -> ArgumentError:
    return ArgumentError(f"{op.label} cannot be differentiated, since its contract has no `backward`")


class Backward:
    """An author's `backward` function: what it needs, and the checks of what it returns.

    `given` is the function or the path that `lux.op` was given, if any.
    """

    def __init__(self, op: OpInfo, given: Callable[..., Any] | str | None) -> None:
        function = given or op.contract.backward
        self._op = op
        self._function = _imported(function) if isinstance(function, str) else function
        self._subject = f"{op.label}: its backward, {op.contract.backward},"
        self._keywords = self._needed(self._function) if self._function else {}  # Each with the name that it means.
        needed = self._keywords.values()
        self.saved = [name for name in op.specs if name in needed]  # Only these are kept for the backward pass.
        outputs = op.output_names if self._function else ()
        self.outputs_with_no_gradient = [name for name in outputs if gradient_name(name) not in needed]
        if outputs and len(self.outputs_with_no_gradient) == len(outputs):
            raise ArgumentError(f"{self._subject} needs to take {' or '.join(map(gradient_name, outputs))}")

    def _needed(self, function: Callable[..., Any]) -> dict[str, str]:
        op = self._op
        offered = {python_name(name): name for name in (*op.specs, *op.scalars, *map(gradient_name, op.output_names))}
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
        if self._function is None:
            raise no_backward(self._op)
        returned = self._function(**{keyword: values.get(name) for keyword, name in self._keywords.items()})
        subject = self._subject
        inputs = [spec.name for spec in self._op.contract.inputs]
        if not isinstance(returned, dict):
            raise ArgumentError(f"{subject} needs to return a dict by the inputs' names; got {describe(returned)}")
        for name in returned:
            if name not in inputs:
                listed = ", ".join(inputs)
                raise ArgumentError(f"{subject} returned {name!r}, which is not one of the inputs ({listed})")
        for name, shape in shapes.items():
            if name not in returned:
                raise ArgumentError(f"{subject} returned no gradient for {name}. If it has none, return None for it")
            given = getattr(returned[name], "shape", None)
            if returned[name] is not None and (given is None or differ(given, shape)):
                got = describe(returned[name]) if given is None else f"shape {tuple(given)}"
                raise ArgumentError(f"{subject} needs to return shape {tuple(shape)} for {name}; got {got}")
        return {name: returned[name] for name in shapes}


def definition_of(function: Any) -> list[Any]:
    """List what tells a function from others of its name: its code, if it has no path, and the values that it holds."""
    if isinstance(function, partial):
        return [*definition_of(function.func), *function.args, *function.keywords, *function.keywords.values()]
    if inspect.ismethod(function):
        return [*definition_of(function.__func__), function.__self__]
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
