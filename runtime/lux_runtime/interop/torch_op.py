"""A kernel as a `torch.library` custom op."""

from __future__ import annotations

from ..model.errors import ArgumentError
from ..model.signature import Pointer, Scalar, Strided, Vector, dtype_in

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

    from ..model.signature import Field


def _schema_type(parameter: Field, position: int) -> str:
    if isinstance(parameter.type, (Pointer, Strided)):
        return f"Tensor(a{position}!)" if parameter.type.writable else "Tensor"
    dtype = dtype_in(parameter.type)
    if not isinstance(parameter.type, (Scalar, Vector)) or dtype is None:
        raise ArgumentError(f"a PyTorch op takes tensors, numbers and lists of numbers, and not {parameter}")
    if dtype == "bool" or "complex" in dtype:
        number = dtype.rstrip("0123456789")
    else:
        number = "float" if "float" in dtype else "SymInt"
    return f"{number}[]" if isinstance(parameter.type, Vector) else number


def register(name: str, kernel: Callable[..., None], parameters: tuple[Field, ...], options: dict[str, Any]) -> Any:
    import torch

    schema = [f"{_schema_type(parameter, position)} {parameter.name}" for position, parameter in enumerate(parameters)]
    mutated = [each.name for each in parameters if isinstance(each.type, (Pointer, Strided)) and each.type.writable]
    if not mutated:
        raise ArgumentError(f"{name}: the kernel writes none of its arguments, so PyTorch would optimise it away")
    if "threads" not in options and "grid" not in options:
        raise ArgumentError(f"{name}: give threads= or grid=, as a value or a function of the kernel's arguments")

    def launch(*args: Any) -> None:
        kernel(*args, **{key: value(*args) if callable(value) else value for key, value in options.items()})

    # Without this tag, torch.compile may lay an input out its own way. Older versions lack it.
    contiguous = getattr(torch.Tag, "needs_contiguous_strides", None)
    op = torch.library.custom_op(
        name if "::" in name else f"lux::{name}",
        launch,
        mutates_args=mutated,
        schema=f"({', '.join(schema)}) -> ()",
        **({} if contiguous is None else {"tags": (contiguous,)}),
    )
    op.register_fake(lambda *args: None)
    return op
