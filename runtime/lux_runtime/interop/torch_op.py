"""A kernel as a `torch.library` custom op."""

from __future__ import annotations

import sys
from keyword import iskeyword

from ..model.errors import ArgumentError
from ..model.signature import Pointer, Scalar, Strided, Vector, dtype_in
from .torch import watch_test
from .torch_launch import check_no_gradients, is_tensor

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

    from ..model.signature import Field

# ruff: noqa: SLF001  (a custom op has no public way to refuse a call)

_METHODS_THAT_CHANGE_A_CALL = ("register_kernel", "register_autocast", "set_kernel_enabled")


def _schema_type(parameter: Field, position: int, is_written: bool) -> str:
    if isinstance(parameter.type, (Pointer, Strided)):
        return f"Tensor(a{position}!)" if is_written else "Tensor"
    dtype = dtype_in(parameter.type)
    if not isinstance(parameter.type, (Scalar, Vector)) or dtype is None:
        raise ArgumentError(f"a PyTorch op takes tensors, numbers and lists of numbers, and not {parameter}")
    if dtype == "bool" or "complex" in dtype:
        number = dtype.rstrip("0123456789")
    else:
        number = "float" if "float" in dtype else "SymInt"
    return f"{number}[]" if isinstance(parameter.type, Vector) else number


def schema_name(name: str) -> str:
    """PyTorch's parser and its generated code cannot take every name that C++ can."""
    return f"{name}_" if iskeyword(name) or name in ("NoneType", "Ellipsis") else name


def register(
    name: str, kernel: Callable[..., None], parameters: tuple[Field, ...], written: set[str], options: dict[str, Any]
) -> Any:
    import torch

    types = [_schema_type(each, position, each.name in written) for position, each in enumerate(parameters)]
    names = [schema_name(parameter.name) for parameter in parameters]
    mutated = [position for position, type_ in enumerate(types) if type_.endswith("!)")]
    if not mutated:
        raise ArgumentError(f"{name}: the kernel writes none of its arguments, so PyTorch would optimise it away")
    if "threads" not in options and "grid" not in options:
        raise ArgumentError(f"{name}: give threads= or grid=, as a value or a function of the kernel's arguments")

    def launch(*args: Any) -> None:
        # The dispatcher bumps the versions of these, and `data` has a version of its own.
        given = [value.data if position in mutated else value for position, value in enumerate(args)]
        kernel(*given, **{key: value(*args) if callable(value) else value for key, value in options.items()})

    # Without this tag, torch.compile may lay an input out its own way. Older versions lack it.
    contiguous = getattr(torch.Tag, "needs_contiguous_strides", None)
    op = torch.library.custom_op(
        name if "::" in name else f"lux::{name}",
        launch,
        mutates_args=[names[position] for position in mutated],
        schema=f"({', '.join(f'{type_} {name}' for type_, name in zip(types, names, strict=True))}) -> ()",
        **({} if contiguous is None else {"tags": (contiguous,)}),
    )
    op.register_fake(lambda *args: None)
    _refuse_gradients(op, name, names)
    _skip_dispatcher_for_plain_calls(op, kernel, types, options)
    return op


def _refuse_gradients(op: Any, label: str, names: list[str]) -> None:
    """PyTorch would take an op that returns nothing for one that no gradient flows through."""
    torch = sys.modules["torch"]

    def at_autograd(keys: Any, *args: Any) -> None:
        check_no_gradients(label, {name: value for name, value in zip(names, args, strict=True) if is_tensor(value)})
        with torch._C._AutoDispatchBelowAutograd():
            op._opoverload.redispatch(keys & torch._C._after_autograd_keyset, *args)

    for key in ("AutogradCPU", "AutogradCUDA"):
        op._lib.impl(op._name, at_autograd, key, with_keyset=True)


def _skip_dispatcher_for_plain_calls(
    op: Any, kernel: Callable[..., None], types: list[str], options: dict[str, Any]
) -> None:
    """PyTorch's own layers around a custom op are in Python, and cost three times as much as the launch."""
    torch, base = sys.modules["torch"], type(op)
    classes = {"float": float, "SymInt": int, "bool": bool, "complex": complex}
    plain_classes = [torch.Tensor if type_.startswith("Tensor") else classes.get(type_) for type_ in types]
    mutated = [position for position, type_ in enumerate(types) if type_.endswith("!)")]
    fixed = {key: value for key, value in options.items() if not callable(value)}
    computed = [(key, value) for key, value in options.items() if callable(value)]
    is_traced = torch.compiler.is_dynamo_compiling
    is_watched = watch_test()

    def call(self: Any, /, *args: Any, **keywords: Any) -> Any:
        if is_traced() or keywords or is_watched() or list(map(type, args)) != plain_classes:
            return base.__call__(self, *args, **keywords)
        if not args[mutated[0]].is_cuda:
            return base.__call__(self, *args)
        launch_options = fixed.copy()
        for key, function in computed:
            launch_options[key] = function(*args)
        try:
            kernel(*args, **launch_options)
        except ArgumentError:  # The dispatcher resolves a negated tensor, for one, and else raises this again.
            return base.__call__(self, *args)
        return None

    def after_any_change(method: str) -> Callable[..., Any]:
        def change(self: Any, *args: Any, **keywords: Any) -> Any:
            self.__class__ = base  # What is registered now, only the dispatcher knows of.
            return getattr(self, method)(*args, **keywords)

        return change

    changes = [name for name in _METHODS_THAT_CHANGE_A_CALL if hasattr(base, name)]
    op.__class__ = type(base.__name__, (base,), {"__call__": call} | {name: after_any_change(name) for name in changes})
