"""Generated modules of every format import `Family` from this path."""

from __future__ import annotations

from .package.entry_point import EntryPoint
from .package.stored import StoredFamily


class Family(StoredFamily):
    """A generated module makes one from its globals, and asks it for each of its callables."""

    def entry_point(self, name: str, has_op: bool = False) -> EntryPoint:
        if not has_op:
            return EntryPoint(self, name)
        from .ops.op import EntryPointWithOp

        return EntryPointWithOp(self, name)
