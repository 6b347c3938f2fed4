"""A Triton kernel as a generated module exports it. A family's import loads this, so all else waits for a call.

A table names some of a kernel's constants, and each call decides the rest of its variant: the types of its arguments,
and the hints that hold for them. So a launch is always traced, and what it has tested are the guards of its plan.
"""

from __future__ import annotations

from functools import partial
from operator import index
from types import MethodType

from ...launch import scope
from ...model.errors import ArgumentError
from ...package.entry_point import EntryPoint

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

    from ...model.description import EntryPointInfo
    from ...model.variants import Variant
    from ...package.stored import StoredFamily
    from ..call import FastCall
    from .plain import PlainLaunch


def _decline(args: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
    return NotImplemented


def grid_for_call(grid: Callable[..., Any], args: Any, keywords: Any, names: Any, others: Any, *values: Any) -> Any:
    """Call a grid's function with a launch's arguments by name. `others` names the `values` that the call lacks."""
    arguments = dict(zip(names, args, strict=False), **keywords)
    arguments.update(zip(others, values, strict=False))
    return (*map(index, grid(arguments)), 1, 1)


class TritonKernel(EntryPoint):
    """A Triton kernel of a generated module. Launch it as in Triton.

    Example:
        add[lambda meta: (lux.ceil_div(n, meta["BLOCK"]),)](x, y, out, n, BLOCK=1024)
    """

    def __init__(
        self, family: StoredFamily, name: str, variant: Variant | None = None, file_type: str | None = None
    ) -> None:
        super().__init__(family, name, variant, file_type)
        self.__call__ = self._call_with_a_grid
        self._fast_path: FastCall = _decline
        self._plain_launch: PlainLaunch | None = None

    @property
    def _info(self) -> EntryPointInfo:
        from .binaries import binaries_of

        return binaries_of(self._family, self.__name__).declared

    def __getitem__(self, grid: Any) -> Callable[..., None]:
        """Return the launch for a grid: one to three numbers, or a function of the arguments that gives those."""
        return MethodType(self._launch, () if grid is None else grid)

    __iter__ = None  # With `__getitem__` alone, Python would iterate for ever.

    def _call_with_a_grid(self, /, *args: Any, grid: Any = None, **keywords: Any) -> None:
        self[grid](*args, **keywords)

    def _launch(self, grid: Any, /, *args: Any, **keywords: Any) -> None:
        if scope.has_dynamo() and scope.is_dynamo_compiling():
            self._checked_launch(grid, args, keywords)
            return
        given_grid = partial(grid_for_call, grid, args, keywords) if callable(grid) else grid
        if self._fast_path((given_grid, *args), keywords) is NotImplemented:
            self._checked_launch(grid, args, keywords)

    @scope.untraced
    def _checked_launch(self, grid: Any, args: tuple[Any, ...], keywords: dict[str, Any]) -> None:
        if trace := scope.current_trace():
            from .launches import record_call

            record_call(trace, self, grid, args, keywords)
            return
        if self._plain_launch is None:
            from .plain import PlainLaunch

            self._plain_launch = PlainLaunch(self)
            self._plain_launch.on_fast_path = partial(setattr, self, "_fast_path")
        given_grid = partial(grid_for_call, grid, args, keywords) if callable(grid) else grid
        self._plain_launch.launch((given_grid, *args), keywords)

    def bind(self, /, *args: Any, **keywords: Any) -> Callable[[], None]:
        """Return a function that launches the kernel with these arguments and `grid`. Each launch checks them."""
        return partial(self, *args, **keywords)

    def torch_op(self, name: str, **options: Any) -> Any:
        """Refuse, since only a call tells which of a Triton kernel's arguments are arrays."""
        raise ArgumentError(f"{self._label()} is a Triton kernel: launch it in a lux.function, which is a PyTorch op")

    def _fields(self) -> Any:
        return self._family.info(self.__name__).implementations[0].declaration.parameters

    def _option_names(self) -> list[str]:
        from ...model.triton import OPTIONS
        from ..call import CALL_OPTIONS

        parameters = {field.name for field in self._fields()}
        return [name for name in ("grid", *OPTIONS, *CALL_OPTIONS) if name not in parameters]
