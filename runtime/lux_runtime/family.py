"""Generated modules of every format import `Family` from this path."""

from __future__ import annotations

from .package.entry_point import EntryPoint
from .package.stored import StoredFamily

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


class Family(StoredFamily):
    """A generated module makes one from its globals, and asks it for each of its callables."""

    def __init__(self, namespace: dict[str, Any]) -> None:
        super().__init__(namespace)
        earlier = namespace.get("_family")
        if isinstance(earlier, Family):
            self.reloads = earlier.reloads + 1
            earlier._leave(namespace)  # noqa: SLF001  (its own class)

    def _leave(self, namespace: dict[str, Any]) -> None:
        """A reload is about to run the module again in the same globals."""
        # Callables that a program still holds go on with the old content.
        self._namespace = dict(namespace)
        # A kernel that is no longer in the source must not stay in the module.
        for name in self.entry_point_names():
            namespace.pop(name, None)

    def entry_point(self, name: str, has_op: bool = False) -> EntryPoint:
        if not has_op:
            return EntryPoint(self, name)
        from .ops.op import EntryPointWithOp

        return EntryPointWithOp(self, name)

    def triton_kernel(self, name: str, has_op: bool = False) -> EntryPoint:
        if has_op:
            from .ops.triton.with_op import TritonKernelWithOp

            return TritonKernelWithOp(self, name)
        from .ops.triton import TritonKernel

        return TritonKernel(self, name)

    def declared_program(self, candidate: Any, device: Any) -> Any:
        from .ops.triton.declared import DeclaredProgram

        return DeclaredProgram(self, candidate, device)
