"""`lux.Op`, `lux.op`, and the entry point that has one.

A family with an op imports this, so all else is imported at the first call. torch.compile reads `Op.__call__` and
`EntryPointWithOp.variant`, so those never change, and hand over at once to code that it can trace.
"""

from __future__ import annotations

from _weakref import ref
from itertools import count

from ..launch import scope
from ..launch.launcher import PerInstance
from ..package.entry_point import EntryPoint

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from ..launch.kernel import Kernel
    from ..model.variants import Variant
    from ..package.registry import EmbeddedKernel
    from ..package.stored import StoredFamily
    from .call import FastCall
    from .definition import Definition

# ruff: noqa: SLF001  (they are this module's own classes, and an attribute would be a public name for good)

_numbers = count()
_by_key: dict[str, ref[Op]] = {}  # torch.compile can hand a function an op's key, which is a string, and not the op.


def _decline(args: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
    return NotImplemented


def _op_with(key: str) -> Op:
    found = _by_key[key]()
    assert found is not None
    return found


def _definition_with(key: str) -> Definition:
    return definition_of(_op_with(key))


def definition_of(op: Op) -> Definition:
    if op._definition is None:
        definition = op._definition = op._define()
        definition.on_fast_path = op._set_fast_path
    return op._definition


def _variant_with(key: str, arguments: dict[str, Any]) -> EntryPoint:
    kernel = _op_with(key)._kernel
    assert isinstance(kernel, EntryPoint)
    return kernel.variant(**arguments)


class Op:
    """A kernel as a function: it checks its arrays, and makes its outputs.

    A kernel with an `op` table has one as `kernel.op`, `lux.op` makes one for any kernel, and `lux.function` makes one
    of several launches. `help(kernel.op)` shows its own arguments.

    An argument whose name is a keyword of Python, such as `in`, is `in_`.

    Args:
        kernel: An entry point, an embedded kernel or a loaded one.
        table: The keys of an op's table. With None, the op has the contract that its kernel was built with.

    Example:
        y = softmax.op(x)
    """

    __doc__ = PerInstance("_help", __doc__)
    __signature__ = PerInstance("_signature")

    def __init__(self, kernel: EntryPoint | Kernel | EmbeddedKernel, table: dict[str, Any] | None = None) -> None:
        self._kernel = kernel
        self._table = table
        self._fast_path: FastCall = _decline
        self._definition: Definition | None = None
        # No key comes twice, since a compiled graph that is guarded by one may outlive its op.
        key = self._key = str(next(_numbers))
        _by_key[key] = ref(self, lambda _: _by_key.pop(key))

    def __call__(self, /, *args: Any, **keywords: Any) -> Any:
        """Run the kernel on arrays of one library, on their device.

        Args:
            *args: The inputs in the table's order, and then the scalars in the kernel's order.
            **keywords: Any of those by name, arrays to write the outputs into, `stream` and `backend`.

        Returns:
            The op's one output, a tuple of several, or None.

        Raises:
            ArgumentError: The arguments do not meet the contract.

        Example:
            softmax.op(x, out=y)
        """
        if scope.has_dynamo() and scope.is_dynamo_compiling():
            from .torch.dynamo import traced_call

            return traced_call(self, _definition_with, self._key, args, keywords)
        result = self._fast_path(args, keywords)
        if result is NotImplemented:
            from .routing import call

            return call(definition_of(self), args, keywords)
        return result

    def _define(self) -> Definition:
        from .tables.table import Table

        return Table(self._kernel, self._table)

    def _set_fast_path(self, fast_path: FastCall) -> None:
        self._fast_path = fast_path

    @scope.untraced
    def explain(self, /, *args: Any, **keywords: Any) -> str:
        """Say what a call would do, and why. It loads the kernels to know, and launches and writes nothing.

        It shows the forward call on the arrays as they are, with no autocast, and takes no tracers.

        Args:
            *args, **keywords: The arguments of the call.

        Returns:
            Its backend, the record that picks any tuned variant, and each copy, clear and launch with its grid.

        Raises:
            ArgumentError: The call would raise it.

        Example:
            print(softmax.op.explain(x))
        """
        from .explaining import explain

        return explain(self._define(), args, keywords)

    def torch_op(self, /, *args: Any, **keywords: Any) -> Any:
        """Register the op with `torch.library`, if it is not yet. Call this before `torch.export.load`.

        A new process needs it before `torch.jit.load` and `aoti_load_package` too, so such a program cannot run in C++
        alone. The operator's name holds a digest of the kernels and of the table or the body. After any of those
        changes, export again.

        Through the operator, an integer must fit in `int64`. `torch.jit.trace` cannot record a list of floats, nor a
        scalar that is a size, so use `torch.export` for those. `torch.jit.script` cannot compile an op.

        Args:
            *args, **keywords: For a function, the arguments of a call, unless its signature tells what they are.

        Returns:
            The operator, which takes the inputs and the scalars by position, and makes all of the outputs.

        Example:
            torch.library.opcheck(softmax.op.torch_op(), (x,))
        """
        from .torch.operator import operator_for

        definition = definition_of(self)
        return operator_for(definition, definition.read(args, keywords) if args or keywords else None)[0].overload

    @property
    def __name__(self) -> str:
        return definition_of(self).name.rpartition(".")[2]

    def _signature(self) -> Any:
        return definition_of(self).signature()

    def _help(self) -> str:
        return definition_of(self).help_text()

    def __reduce__(self) -> Any:
        return (getattr, (self._kernel, "op")) if self._table is None else (Op, (self._kernel, self._table))

    def __deepcopy__(self, memo: object) -> Op:
        """Return the op itself, as for a function. Each copy of a layer would otherwise cost a compile."""
        return self

    def __repr__(self) -> str:
        return f"<op {definition_of(self).name}{self._signature()}>"


@scope.untraced
def op(kernel: EntryPoint | Kernel | EmbeddedKernel, /, **table: Any) -> Op:
    """Give a kernel a contract at run time.

    Args:
        kernel: An entry point, an embedded kernel or a loaded one.
        **table: The keys of an op's table. `backward` may be the function itself.

    Returns:
        The op.

    Raises:
        ArgumentError: The table has errors, or does not fit the kernel. The message lists them all.

    Example:
        twice_plus = lux.op(axpy, inputs={"x": "n", "y": "n"}, outputs={"out": "n"}, values={"a": 2.0}, threads="n")
    """
    made = Op(kernel, table)
    definition_of(made)  # So that an error in the table is reported here.
    return made


class EntryPointWithOp(EntryPoint):
    """Call its `op` with arrays, or call it with the kernel's arguments and launch options."""

    op: Any = None  # Each instance has its own from the start, since torch.compile could not trace the making of it.

    def __init__(
        self, family: StoredFamily, name: str, variant: Variant | None = None, file_type: str | None = None
    ) -> None:
        super().__init__(family, name, variant, file_type)
        self.op = Op(self)

    def variant(self, /, **arguments: Any) -> EntryPoint:
        if scope.has_dynamo() and scope.is_dynamo_compiling():
            from .torch.dynamo import traced_variant

            return traced_variant(_variant_with, self.op._key, arguments)
        return self._variant_by(arguments)
