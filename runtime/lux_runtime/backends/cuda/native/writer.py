"""A fast path for the native launcher: the conditions and the values of a Python one, assembled."""

import struct
from collections.abc import Callable, Sequence
from typing import Any

from ....interop.view import ArrayView, FastReader
from ....launch.checked import Launch
from ....launch.fast_source import Attributes, NoFastPath
from ....launch.program import Call, Step
from .. import driver
from ..driver import Context
from ..fast_launch import CudaLaunch
from ..fast_path import Action, CudaWriter
from ..function import WRONG_CONTEXT_STATUSES
from .assembler import MAX_AXES, Assembler, as_words

_KERNEL = struct.Struct("<2Q6I")  # As the launcher's `Kernel`.
_READ_FROM_TENSORS = ("address", "device", "nbytes", "is_contiguous")


def _decline(*args: Any, **keywords: Any) -> Any:
    return NotImplemented


class NativeWriter(CudaWriter):
    def __init__(self, make_function: Callable[..., Any], context: Context) -> None:
        super().__init__(context)
        self._make_function = make_function

    # Reading

    def read_arguments(self, sample: Launch) -> list[str]:
        positional_count = len(sample.args) - len(sample.names)
        self.conditions.append(f"len(args) == {positional_count}")
        self.conditions.append(f"len(keywords) == {len(sample.names) + len(sample.options.given)}")
        for name in sample.options.given:
            self.conditions.append(f"({name} := keywords[{self.constant(name)}]) is not ...")
        places = [f"args[{position}]" for position in range(positional_count)]
        places += [f"keywords[{self.constant(name)}]" for name in sample.names]
        return [self.variable(place) for place in places]

    def read_attributes(
        self, name: str, reader: FastReader, attributes: Attributes, array: Any, view: ArrayView
    ) -> Attributes:
        """Read them all with one call of C, where the array has DLPack's exchange API."""
        if type(array) not in reader.plain_classes or not self._reads_alike(reader.exchange_api, array, view):
            return attributes
        tensor = f"t{len(self.conditions)}"
        if self._classes.get(name) not in reader.plain_classes:
            self.conditions.append(" or ".join(f"type({name}) is {self.constant(cls)}" for cls in reader.plain_classes))
        self.conditions.append(f"({tensor} := read_tensor({self.constant(reader.exchange_api)}, {name}))")
        return attributes | {key: f"{tensor}_{key}" for key in _READ_FROM_TENSORS} | {"tensor": tensor}

    def _reads_alike(self, api: Any, array: Any, view: ArrayView) -> bool:
        """Tell whether there is an API, of a known version, that says of the sample what its attributes do."""
        assembler = Assembler({"api": api}, b"")
        assembler.require("(t := read_tensor(api, args[0]))")
        assembler.returns("t_address, t_device, t_nbytes, t_is_contiguous, t_rank")
        read = self._finished(assembler, [], _decline)(array)
        return bool(read == (view.address, view.device, view.nbytes, view.is_contiguous, view.rank))

    def axes(self, attributes: Attributes, key: str, rank: int) -> list[str]:
        tensor = attributes.get("tensor")
        if tensor is None or rank > MAX_AXES:
            return super().axes(attributes, key, rank)
        self.conditions.append(f"{tensor}_rank == {rank}")
        return [f"{tensor}_{key}{axis}" for axis in range(rank)]

    # Functions

    def launch_function(self, sample: Launch, actions: Sequence[Action], fallback: Call) -> Call:
        self.hold_modules()
        return self._function(self._empty_block(), actions, "None", fallback)

    def op_function(self, actions: Sequence[Action], result: str) -> Callable[..., Any]:
        self.hold_modules()
        return self._function(self._empty_block(), actions, result, _decline, is_op=True)

    def bound_function(self, head: bytes, actions: Sequence[Action], fallback: Step) -> Step:
        self.conditions.insert(0, "not (args or keywords)")
        return self._function(head, actions, "None", fallback, has_its_values=True)

    def _empty_block(self) -> bytes:
        """Return the launcher's block, which has the heads of the launches, one after the other."""
        return bytes(sum(launch.layout.head_bytes for launch in self.launches))

    def _function(
        self,
        block: bytes,
        actions: Sequence[Action],
        result: str,
        fallback: Callable[..., Any],
        is_op: bool = False,
        has_its_values: bool = False,
    ) -> Callable[..., Any]:
        expressions = list(map(self._expression, self.in_full(actions)))
        assembler = Assembler(self.constants, block)
        for condition in self.conditions:
            assembler.require(condition)
        start = 0
        for launch in self.launches:
            values = [] if has_its_values else launch.values()
            for offset, code, source in (*values, (launch.layout.stream_at, "Q", self.stream)):
                assembler.write(start + offset, code, source)
            start += launch.layout.head_bytes
        assembler.accept()
        for expression in expressions:
            assembler.evaluate(expression)
        assembler.returns(result)
        return self._finished(assembler, self.launches, fallback, is_op)

    def _expression(self, action: Action) -> str:
        """Return an action's source. A launch is as with `Function.driver_launch` and `Function.recover`."""
        if not isinstance(action, CudaLaunch):
            return str(action)
        context, plain = self.context, f"launch_kernel({self.launches.index(action)})"
        launch = in_context = f"({self.constant(context.__enter__)}(), {plain}, {self.constant(context.__exit__)}())[1]"
        if context.is_current():
            is_in_another = f"status in {self.constant(WRONG_CONTEXT_STATUSES)}"
            launch = f"(status := {plain}) and ({in_context} if {is_in_another} else status)"
        return f"(failure := ({launch})) and {self.constant(action.function.check)}(failure)"

    def _finished(
        self, assembler: Assembler, launches: list[CudaLaunch], fallback: Callable[..., Any], is_op: bool = False
    ) -> Callable[..., Any]:
        kernels, attributes, start = b"", b"", 0
        offsets: list[int] = []
        for launch in launches:
            layout = launch.layout
            addresses = driver.address_of("cuLaunchKernelEx"), launch.function.address
            ranges = len(offsets), len(layout.parameter_offsets), len(attributes), len(layout.attributes)
            kernels += _KERNEL.pack(*addresses, start + layout.config_at, *ranges, 0)
            offsets += [start + offset for offset in layout.parameter_offsets]
            attributes += layout.attributes
            start += layout.head_bytes
        try:
            function: Callable[..., Any] = self._make_function(
                *assembler.finish(), as_words(offsets), attributes, kernels, fallback, is_op
            )
        except ValueError as error:  # It is past one of the launcher's limits.
            raise NoFastPath(str(error)) from None
        return function
