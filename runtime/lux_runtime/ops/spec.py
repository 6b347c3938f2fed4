"""`OpSpec`: what a table and a function each say of their op."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping
from typing import TYPE_CHECKING, Any

from ..backends.device import Device
from .call import UNNAMED, Argument, Call, Interface

if TYPE_CHECKING:
    from inspect import Signature

CASTABLE = ("float16", "bfloat16", "float32")  # What autocast may change, as for PyTorch's own ops.


class OpSpec:
    name: str
    label: str  # For messages.
    interface: Interface
    input_names: tuple[str, ...]  # The arguments that may be arrays.
    output_names: tuple[str, ...]
    mutated: tuple[str, ...]
    backward_path: str | None
    given_backward: Callable[..., Any] | str | None  # What `lux.op` or `lux.function` was given for it.
    function: Callable[..., Any] | None = None  # Its author's body. A table has none.
    is_large = False
    independent_axes: Mapping[str, tuple[int, int]] = {}  # As `Contract.independent_axes` gives them.
    aliases: Collection[tuple[str, str]] = ()  # Each output with each input that it may be.
    prefers_host = False  # Whether it has a reference, which is quicker than a copy to a GPU and back.

    def read(self, args: tuple[Any, ...], keywords: dict[str, Any]) -> Call:
        """Sort the arguments of a call, and check its scalars."""
        raise NotImplementedError

    def body(self, trace: Any, arrays: dict[str, Any], scalars: dict[str, Any]) -> Any:
        """Do a call's steps in a `Trace`, on placeholders and symbols. Return its result."""
        raise NotImplementedError

    def traced_outputs(self, call: Call, device: Callable[[], Device | None]) -> tuple[Any, int]:
        """Check a call on a framework's tracers. Return its result as layouts, and the bytes of its other arrays."""
        raise NotImplementedError

    def arguments_of(self, call: Call | None) -> tuple[Argument, ...]:
        """Describe the arguments of an operator that can take a call, or else the usual one."""
        raise NotImplementedError

    def casts(self, call: Call, narrow_dtype: str, takes: Callable[[Mapping[str, str]], bool]) -> dict[str, str]:
        """Return, by input, the dtype that autocast gives it. `takes` tries the call with some inputs cast."""
        raise NotImplementedError

    def may_cast(self, call: Call) -> bool:
        """Tell whether autocast could change a call that has run as it is."""
        return False

    def identity(self) -> tuple[str, object]:
        """Return its package, and all else that defines it. That must be the same in any process."""
        raise NotImplementedError

    def signature(self) -> Signature:
        raise NotImplementedError

    def help_text(self) -> str:
        return f"{self.label}{self.signature()}"

    @property
    def argument_names(self) -> tuple[str, ...]:
        return self.interface[1]

    def output_name(self, position: int) -> str:
        return self.output_names[position] if position < len(self.output_names) else f"{UNNAMED}{position}"

    def writes(self, name: str) -> bool:
        return name in self.mutated or name not in self.input_names

    def written(self, plan: Any, call: Call) -> list[str]:
        """Name those of a call's arrays that its plan may write."""
        return list(filter(self.writes, call.arrays))

    def spelled(self, values: tuple[Any, ...]) -> tuple[tuple[Any, ...], dict[str, Any]]:
        """Return the positional and the keyword arguments of a call, from all of its arguments in order."""
        _, names, count, *_ = self.interface
        return values[:count], dict(zip(names[count:], values[count:], strict=True))
