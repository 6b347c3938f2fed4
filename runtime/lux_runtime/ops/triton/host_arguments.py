"""A call's arguments as its heuristics and its pruner see them. Those are written for Triton, and so for PyTorch."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NoReturn

from ...interop.view import with_replaced
from ...model import dtypes
from ...model.errors import ArgumentError
from ..placeholders import Placeholder


class TensorDtype:
    """It equals that dtype of any library, and is spelled as PyTorch's."""

    def __init__(self, name: str) -> None:
        self._name = name
        self.itemsize = dtypes.SIZES[name]
        self.is_floating_point = "float" in name

    def __eq__(self, other: object) -> bool:
        return self._name == dtypes.name_of(other)

    def __hash__(self) -> int:
        return hash(self._name)

    def __repr__(self) -> str:
        return f"torch.{self._name}"


class Tensor:
    """The layout of an array, under PyTorch's names."""

    def __init__(self, array: Placeholder) -> None:
        self.placeholder = array
        self.dtype = TensorDtype(str(array.dtype))
        self.shape = array.shape
        self.ndim = array.ndim
        self.itemsize = array.itemsize
        self.stride = array.stride

    def size(self, dim: int | None = None) -> Any:
        return self.shape if dim is None else self.shape[dim]

    def dim(self) -> int:
        return self.ndim

    def numel(self) -> Any:
        return self.placeholder.size

    def element_size(self) -> int:
        return self.itemsize

    def is_contiguous(self) -> bool:
        return self.placeholder.is_contiguous

    def __len__(self) -> int:
        return len(self.placeholder)

    def _refuse(self, *args: Any) -> NoReturn:
        raise ArgumentError("in a heuristic or a pruner an array has no values. Pass what it needs as an argument")

    __bool__ = __eq__ = __getitem__ = __int__ = _refuse
    __hash__ = object.__hash__

    def __getattr__(self, name: str) -> NoReturn:
        raise AttributeError(
            f"in a heuristic or a pruner an array has no {name}. It has shape, ndim, dtype, itemsize, stride(), "
            "size(), dim(), numel(), element_size() and is_contiguous()"
        )


class HostArguments(dict[str, Any]):
    """It has only what a call gives, as under Triton, so `get` and `in` see no default. An index finds one too."""

    def __init__(self, given: Mapping[str, Any], defaults: Mapping[str, Any]) -> None:
        super().__init__(with_replaced(given, lambda value: Tensor(value) if type(value) is Placeholder else value))
        self._defaults = defaults

    def __missing__(self, name: str) -> Any:
        return self._defaults[name]


def without_tensors(value: Any) -> Any:
    """Return the result of a heuristic, with the call's own arrays."""
    return with_replaced(value, lambda item: item.placeholder if type(item) is Tensor else item)
