"""A kernel as a `torch.library` custom op."""

from __future__ import annotations

from ..model.errors import ArgumentError

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from ..launch.kernel import Launcher
    from ..model.signature import Parameter


def _schema_type(parameter: Parameter, position: int) -> str:
    if parameter.kind == "buffer":
        return f"Tensor(a{position}!)" if parameter.writable else "Tensor"
    dtype = parameter.dtype
    if parameter.kind not in ("scalar", "vector") or dtype is None:
        raise ArgumentError(f"a PyTorch op takes tensors, numbers and lists of numbers, and not {parameter}")
    number = "bool" if dtype == "bool" else "float" if "float" in dtype else "SymInt"
    return number + "[]" * (parameter.kind == "vector")


def register(launcher: Launcher, name: str, options: dict[str, Any]) -> Any:
    import torch

    parameters = launcher._parameters()
    schema = ", ".join(
        f"{_schema_type(parameter, index)} {parameter.name}" for index, parameter in enumerate(parameters)
    )
    mutated = [parameter.name for parameter in parameters if parameter.kind == "buffer" and parameter.writable]
    if not mutated:
        raise ArgumentError(f"{name}: the kernel writes none of its arguments, so PyTorch would optimise it away")
    if "threads" not in options and "grid" not in options:
        raise ArgumentError(f"{name}: give threads= or grid=, as a value or a function of the kernel's arguments")

    def launch(*args: Any) -> None:
        launcher(*args, **{key: value(*args) if callable(value) else value for key, value in options.items()})

    op = torch.library.custom_op(
        name if "::" in name else f"lux::{name}",
        launch,
        mutates_args=mutated,
        schema=f"({schema}) -> ()",
        # Otherwise torch.compile may lay an input out its own way, and kernels need them contiguous.
        **({"tags": (torch.Tag.needs_contiguous_strides,)} if hasattr(torch.Tag, "needs_contiguous_strides") else {}),
    )
    op.register_fake(lambda *args: None)
    return op
