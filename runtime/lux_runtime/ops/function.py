"""`Function`: an op whose body is its author's Python function."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping, Sequence
from types import FunctionType
from typing import Any

from ..backends.device import Device
from ..interop.view import describe
from ..launch.kernel import Kernel
from ..model import dtypes
from ..model.errors import ArgumentError
from ..package.entry_point import EntryPoint
from .arithmetic import class_of
from .bytecode import codes_in
from .call import CALL_OPTIONS, Argument, Call, as_outputs, has_a_protocol, is_an_array
from .definition import Definition, plain_number
from .layouts import MAX_ALIGNMENT
from .op import Op, definition_of
from .placeholders import Buffer, DtypeName, Placeholder
from .plan import Copy
from .spec import CASTABLE
from .trace import Trace
from .watch import Watch

_SCALARS = (bool, int, float, complex, str, type(None))
_KINDS = {bool: "bool", int: "int", float: "float", complex: "complex", str: "str"}
_MAX_DEPTH = 8  # Of tuples within tuples.


class Function(Definition):
    def __init__(
        self,
        body: Callable[..., Any],
        backward: Callable[..., Any] | str | None,
        mutates: Sequence[str],
        outputs: Sequence[str] | None,
        large: bool,
    ) -> None:
        super().__init__(backward)
        self.function: Callable[..., Any] = body
        self.name = self.label = getattr(body, "__name__", "function")
        self.parameters = inspect.signature(body).parameters
        self.input_names = tuple(self.parameters)
        self.mutated = tuple(mutates)
        self.has_named_outputs = outputs is not None
        self.output_names = tuple(sorted({"out"} - self.parameters.keys()) if outputs is None else outputs)
        self.backward_path = backward if isinstance(backward, str | None) else getattr(backward, "__name__", "backward")
        self.is_large = large
        self._check_declaration()
        self._casts: dict[object, dict[str, str]] = {}

        parameters = self.parameters.values()
        count = sum(parameter.kind != parameter.KEYWORD_ONLY for parameter in parameters)
        defaults = [(item.name, item.default) for item in parameters if item.default is not item.empty]
        keywords = [(name, name) for name in dict.fromkeys((*self.input_names, *self.output_names, *CALL_OPTIONS))]
        self.interface = self.label, self.input_names, count, tuple(defaults), tuple(keywords)

    def _check_declaration(self) -> None:
        for name, parameter in self.parameters.items():
            if parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
                raise ArgumentError(f"{self.label} takes {parameter}, and each argument of an op needs a name")
            if name in CALL_OPTIONS:
                raise ArgumentError(f"{self.label} takes {name}, which is an option of every op: rename or remove it")
        for name in self.mutated:
            if name not in self.parameters:
                raise ArgumentError(f"{self.label}: mutates has {name!r}, which is none of its parameters")
        for index, name in enumerate(self.output_names):
            is_taken = name in (*self.parameters, *CALL_OPTIONS, *self.output_names[:index])
            if is_taken or not (isinstance(name, str) and name.isidentifier()):
                raise ArgumentError(f"{self.label}: outputs needs names that nothing else has; got {name!r}")

    def read(self, args: tuple[Any, ...], keywords: dict[str, Any]) -> Call:
        call = Call(self.interface, args, keywords)
        for name in self.input_names:
            value = call.given[name]
            if class_of(value) in _SCALARS:
                call.scalars[name] = value
            elif type(value) is Placeholder or is_an_array(value) or has_a_protocol(value):
                call.arrays[name] = value
            else:
                call.scalars[name] = self._scalar(name, value)
        for name, value in call.given.items():
            if name not in self.parameters and name not in CALL_OPTIONS and value is not None:
                call.arrays[name] = value
        return call

    def _scalar(self, name: str, value: Any, depth: int = 0) -> Any:
        if class_of(value) in _SCALARS:
            return value
        if isinstance(value, (tuple, list)) and not hasattr(value, "_fields") and depth < _MAX_DEPTH:
            return tuple([self._scalar(name, item, depth + 1) for item in value])
        if type(value) is not Placeholder and class_of(plain_number(value)) in _SCALARS:
            return plain_number(value)
        is_a_dtype = isinstance(value, (type, DtypeName)) or "dtype" in type(value).__name__.lower()
        if is_a_dtype and dtypes.name_of(value) in dtypes.SIZES:
            return dtypes.name_of(value)
        need = "a number, a bool, a string, a dtype, None, or a tuple of those" + ("" if depth else "; or an array")
        raise ArgumentError(f"{self.label}: {name} needs {need}; got {describe(value)}")

    # The body

    def body(self, trace: Trace, arrays: dict[str, Placeholder], scalars: dict[str, Any]) -> Any:
        if trace.run and not any(watch.found[0] is self.function for watch in trace.plan.watches):
            trace.plan.watches.append(Watch(self.function))
        first_buffer = len(trace.buffers)
        given = arrays | {name: _with_dtype_names(value) for name, value in scalars.items()}
        args, keywords = self.spelled(tuple([given[name] for name in self.input_names]))
        result = self.function(*args, **keywords)

        returned = as_outputs(result) or [None] * (not isinstance(result, (tuple, list)))
        self._check_count(result, returned)
        unused = trace.buffers[first_buffer:]
        outputs = []
        for position, array in enumerate(returned):
            name = self.output_name(position)
            outputs.append(self._output(trace, name, array, arrays.get(name), unused))
        return tuple(outputs) if isinstance(result, (tuple, list)) else outputs[0]

    def _check_count(self, result: Any, returned: list[Any]) -> None:
        needs_names = self.has_named_outputs or self.backward_path
        if needs_names and result is not None and len(returned) != len(self.output_names):
            names = f"`outputs` has {len(self.output_names)} names"
            raise ArgumentError(f"{self.label} returns {len(returned)} values, and {names}. Give one for each")

    def _output(
        self, trace: Trace, name: str, array: Any, target: Placeholder | None, unused: list[Buffer]
    ) -> Placeholder | None:
        """Return an array that has its memory to itself, or else `target` with its values."""
        if array is None and target is None:
            return None
        if type(array) is not Placeholder:
            raise ArgumentError(
                f"{self.label} needs to return an array that it has made for {name}; got {describe(array)}"
            )
        trace.check_owns(name, array)
        is_its_own = array.buffer in unused and array.is_whole
        if array.buffer.name and not array.may_be_a_copy:
            raise ArgumentError(
                f"{self.label} returns its argument {array.buffer.name}, or a view of it. It can return only arrays "
                "that it has made: the caller has those in `mutates` already"
            )
        if is_its_own:
            unused.remove(array.buffer)
        if target is not None:
            return self._into(trace, name, array, target, is_its_own)
        can_be_returned = is_its_own and (not trace.run or trace.run.library.has_strides or array.is_contiguous)
        return (array if can_be_returned else trace.copy(array)).changed(is_writable=True)

    def _into(self, trace: Trace, name: str, array: Placeholder, target: Placeholder, is_its_own: bool) -> Placeholder:
        if target.dtype != array.dtype or target.shape != array.shape or not target.is_contiguous:
            raise ArgumentError(
                f"{self.label}: {name} needs to be a contiguous array of {array.dtype} with the shape {array.shape}; "
                f"got one of {target.dtype} with the shape {target.shape} and the strides {target.stride()}"
            )
        if is_its_own and array.is_contiguous and target.buffer.name and target.is_aligned_to(MAX_ALIGNMENT):
            trace.plan.homes[array.buffer] = target
        else:
            trace.add_step(Copy(target, array))
        return target

    # For frameworks

    def traced_outputs(self, call: Call, device: Callable[[], Device | None]) -> tuple[Any, int]:
        from .shapes import traced_outputs

        return traced_outputs(self, call, device)

    def arguments_of(self, call: Call | None) -> tuple[Argument, ...]:
        arguments = []
        for name, parameter in self.parameters.items():
            usual = _usual_argument(parameter)
            is_an_array = call is not None and (name in call.arrays or call.scalars[name] is None)
            if call is None or (is_an_array and usual.kind == "array" and (usual.has_default or name in call.arrays)):
                arguments.append(usual)
            elif is_an_array:
                arguments.append(Argument(name, "array", has_default=True))
            else:
                own = _scalar_argument(name, call.scalars[name])
                arguments.append(
                    usual if (usual.kind, own.kind, own.is_list) == ("float", "int", usual.is_list) else own
                )
        return tuple(arguments)

    def casts(self, call: Call, narrow_dtype: str, takes: Callable[[Mapping[str, str]], bool]) -> dict[str, str]:
        """Cast nothing if the body takes the call as it is. Otherwise try float32, and then autocast's own dtype."""
        given = {name: dtypes.name_of(array.dtype) for name, array in call.arrays.items()}
        key = tuple(given.items()), call.kinds_of_scalars(), narrow_dtype
        castable = [name for name, dtype in given.items() if dtype in CASTABLE and not self.writes(name)]
        for dtype in (None, "float32", narrow_dtype):
            casts = {name: dtype for name in castable if dtype and dtype != given[name]}
            if key not in self._casts and (casts or not dtype) and takes(casts):
                self._casts[key] = casts
        return self._casts.get(key, {})

    def identity(self) -> tuple[str, object]:
        found = list(map(_identity_of, Watch(self.function).found))
        package = getattr(self.function, "__module__", None) or "functions"
        return package, (found, self.mutated, self.output_names, self.backward_path)

    def signature(self) -> inspect.Signature:
        return inspect.signature(self.function)


def _with_dtype_names(value: Any) -> Any:
    if type(value) is tuple:
        return tuple(map(_with_dtype_names, value))
    return DtypeName(value) if type(value) is str and value in dtypes.SIZES else value


def _usual_argument(parameter: inspect.Parameter) -> Argument:
    """Guess what a parameter takes, from its annotation or its default. With neither, it is an array."""
    annotation = getattr(parameter.annotation, "__name__", parameter.annotation)
    if annotation in _KINDS.values():
        return Argument(parameter.name, annotation)
    if parameter.default is None or parameter.default is parameter.empty:
        return Argument(parameter.name, "array", has_default=parameter.default is None)
    return _scalar_argument(parameter.name, parameter.default)


def _scalar_argument(name: str, value: Any) -> Argument:
    if class_of(value) in _KINDS:
        return Argument(name, _KINDS[class_of(value)])
    classes = set(map(class_of, value)) if isinstance(value, (tuple, list)) else set()
    if classes and classes <= {int, float}:
        return Argument(name, "int" if classes == {int} else "float", is_list=True)
    return Argument(name, "constant")


def _identity_of(value: Any) -> object:
    """Describe something that a body reads, in terms that are the same in any process."""
    if type(value) in _SCALARS:
        return value
    if isinstance(value, FunctionType):
        codes = codes_in(value.__code__)
        return [
            (code.co_code, code.co_names, [item for item in code.co_consts if type(item) in _SCALARS]) for code in codes
        ]
    if isinstance(value, (EntryPoint, Kernel)):
        from .tables.kernels import Variants

        return Variants(value).identity()
    if isinstance(value, Op) and not isinstance(definition_of(value), Function):
        return definition_of(value).identity()
    return getattr(value, "__name__", type(value).__name__)
