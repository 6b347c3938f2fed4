"""Turns a heuristic or a pruner into the plain form of `HostCode`, which runs with no Triton and no PyTorch."""

import ast
import builtins
import copy
import dis
import functools
import inspect
import linecache
import math
import sys
from collections.abc import Iterator
from types import CodeType, FunctionType, ModuleType
from typing import Any

import triton
import triton.language as tl

from .device import Tensor
from .errors import Refusal

Plain = dict[str, Any]
Definition = ast.Lambda | ast.FunctionDef

_HELPERS = (
    (triton.cdiv, "lux_ceil_div"),
    (triton.next_power_of_2, "lux_next_power_of_2"),
    (Tensor, "lux_Array"),
)
_CACHED_FUNCTION = type(functools.cache(len))


def recovered(name: str, value: Any, callers: tuple[FunctionType, ...] = ()) -> Plain:
    """Return a statement that binds `name` to the value, with all that it needs."""
    if isinstance(value, _CACHED_FUNCTION):
        value = value.__wrapped__
    if statement := _import_of(name, value):
        return {"name": name, "text": statement}
    if isinstance(value, FunctionType) and _is_the_authors(value.__code__):
        if value in callers:
            raise Refusal(f"{value.__name__} calls itself through another function")
        return _Function(name, value, (*callers, value)).recovered()
    needs: list[Plain] = []
    return {"name": name, "text": f"{name} = {_expression(name, value, needs, callers)}", "needs": needs}


def line_of_definition(path: str, name: str) -> int | None:
    for node in ast.walk(_tree(path)):
        if isinstance(node, ast.FunctionDef) and node.name == name:
            return node.lineno
    return None


def is_always_defined(path: str, name: str) -> bool:
    return any(isinstance(node, ast.FunctionDef) and node.name == name for node in _tree(path).body)


def _expression(name: str, value: Any, needs: list[Plain], callers: tuple[FunctionType, ...]) -> str:
    """Return an expression for the value of `name`, and add what that names to `needs`."""

    def of(item: Any) -> str:
        return _expression(name, item, needs, callers)

    if helper := _helper_for(value):
        return helper
    if isinstance(value, tl.constexpr):
        return of(value.value)
    if type(value) is float and not math.isfinite(value):
        return f"float('{value}')"
    if value is None or type(value) in (bool, int, float, str, bytes, range):
        return repr(value)
    if type(value) in (tuple, list, set, frozenset):
        return f"{type(value).__name__}([{', '.join(map(of, value))}])"
    if type(value) is dict:
        return f"dict({of(list(value.items()))})"
    if type(value) is functools.partial:
        return f"{of(functools.partial)}({of(value.func)}, *{of(value.args)}, **{of(value.keywords)})"
    is_own_function = isinstance(value, FunctionType) and _is_the_authors(value.__code__)
    if is_own_function or _import_of(name, value):
        needs.append(recovered(f"{name}_{len(needs)}", value, callers))
        return str(needs[-1]["name"])
    raise Refusal(f"it needs {name}, a {type(value).__name__} that does not exist without Triton, PyTorch or the file")


def _helper_for(value: Any) -> str:
    return next((name for original, name in _HELPERS if original is value), "")


def _is_standard(module: str) -> bool:
    return module.partition(".")[0] in sys.stdlib_module_names


def _is_the_authors(code: CodeType) -> bool:
    """Tell whether its file came from memory. Only such a file has no time in `linecache`."""
    entry: tuple[Any, ...] = linecache.cache.get(code.co_filename, ())
    return len(entry) > 1 and entry[1] is None


def _import_of(name: str, value: Any) -> str:
    """Return the statement that imports a module, a function or a class of the standard library, if it is one."""
    if isinstance(value, ModuleType):
        return f"import {value.__name__} as {name}" if _is_standard(value.__name__) else ""
    module = getattr(value, "__module__", None) or ""
    own_name = getattr(value, "__name__", "")
    if _is_standard(module) and getattr(sys.modules.get(module), own_name, None) is value:
        return f"from {module} import {own_name} as {name}"
    return ""


class _Function(ast.NodeTransformer):
    """Rewrites a function of the author's, and collects what it names."""

    def __init__(self, name: str, function: FunctionType, callers: tuple[FunctionType, ...]) -> None:
        self._name = name
        self._function = function
        self._callers = callers
        self._needs: dict[str, Plain] = {}
        self._path = function.__code__.co_filename
        self._outer = _outer_values(function)

    def recovered(self) -> Plain:
        node = copy.deepcopy(_definition_of(self._function.__code__))
        arguments = node.args
        arguments.defaults, arguments.kw_defaults = [], []
        if isinstance(node, ast.FunctionDef):
            node.name, node.decorator_list = self._name, []
        self.visit(node)

        # The defaults were worked out where it was defined, as in `lambda args, axis=axis: ...`.
        for index, value in enumerate(self._function.__defaults__ or ()):
            arguments.defaults.append(self._need(f"default_{index}", value, node))
        keyword_defaults = self._function.__kwdefaults__ or {}
        for keyword in arguments.kwonlyargs:
            default = None
            if keyword.arg in keyword_defaults:
                default = self._need(f"default_{keyword.arg}", keyword_defaults[keyword.arg], node)
            arguments.kw_defaults.append(default)
        text = ast.unparse(node)
        if isinstance(node, ast.Lambda):
            text = f"{self._name} = {text}"
        return {"name": self._name, "text": text, "needs": list(self._needs.values())}

    def visit_Name(self, node: ast.Name) -> ast.expr:
        return self._need(node.id, self._outer[node.id], node) if node.id in self._outer else node

    def visit_Attribute(self, node: ast.Attribute) -> ast.AST:
        """Replace a member of a module that will be absent, such as `triton.cdiv`, by a name."""
        root, *members = ast.unparse(node).split(".")
        if root not in self._outer or not all(map(str.isidentifier, members)):
            return self.generic_visit(node)
        value = self._outer[root]
        for member in members:
            is_absent = isinstance(value, ModuleType) and not _is_standard(value.__name__)
            if not is_absent and not isinstance(value, tl.constexpr):
                return self.generic_visit(node)
            try:
                value = getattr(value, member)
            except (AttributeError, Refusal):
                raise Refusal(f"it needs {ast.unparse(node)}", self._path, node.lineno) from None
        return self._need(ast.unparse(node), value, node)

    def visit_FunctionDef(self, node: ast.FunctionDef) -> ast.AST:
        node.returns = None
        return self.generic_visit(node)

    def visit_arg(self, node: ast.arg) -> ast.arg:
        return ast.arg(node.arg)

    def visit_AnnAssign(self, node: ast.AnnAssign) -> ast.AST:
        node.annotation = ast.Name("object")
        return self.generic_visit(node)

    def visit_Import(self, node: ast.Import) -> ast.AST:
        return self._only_if(all(_is_standard(alias.name) for alias in node.names), node)

    def visit_ImportFrom(self, node: ast.ImportFrom) -> ast.AST:
        return self._only_if(not node.level and _is_standard(node.module or ""), node)

    def visit_Global(self, node: ast.Global) -> ast.AST:
        return self._only_if(False, node)

    def visit_Nonlocal(self, node: ast.Nonlocal) -> ast.AST:
        return self._only_if(self._outer.keys().isdisjoint(node.names), node)

    def _only_if(self, is_portable: bool, node: ast.stmt) -> ast.stmt:
        if not is_portable:
            raise Refusal(f"it has `{ast.unparse(node)}`", self._path, node.lineno)
        return node

    def _need(self, written: str, value: Any, node: ast.expr | ast.stmt) -> ast.Name:
        """Return the name that will have this value."""
        if helper := _helper_for(value):
            return ast.Name(helper)
        if inspect.unwrap(value, stop=inspect.isfunction) is self._function:
            return ast.Name(self._name)
        name = written.replace(".", "__")
        if name == self._name:
            name += "_"
        try:
            self._needs[name] = recovered(name, value, self._callers)
        except Refusal as refusal:
            message = str(refusal).replace(name, written)
            raise Refusal(message, refusal.path or self._path, refusal.line or node.lineno) from None
        return ast.Name(name)


def _outer_values(function: FunctionType) -> dict[str, Any]:
    """Return the globals that a function or anything within it reads, and the values in its closure."""
    values = {}
    inner_names: set[str] = set()
    for code in _codes_in(function.__code__):
        inner_names.update(code.co_varnames, code.co_cellvars)
        for instruction in dis.get_instructions(code):
            name = instruction.argval
            if instruction.opname != "LOAD_GLOBAL":
                continue
            if name in function.__globals__:
                values[name] = function.__globals__[name]
            elif name not in vars(builtins):
                raise Refusal(f"it needs {name}, which is not defined", code.co_filename, code.co_firstlineno)
    values.update(inspect.getclosurevars(function).nonlocals)
    if clashes := sorted(inner_names & values.keys()):
        code = function.__code__
        raise Refusal(f"{clashes[0]} is both local and global in it: rename one", code.co_filename, code.co_firstlineno)
    return values


def _codes_in(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _codes_in(constant)


@functools.cache
def _tree(path: str) -> ast.Module:
    return ast.parse("".join(linecache.getlines(path)))


def _definition_of(code: CodeType) -> Definition:
    """Return a function's syntax. Of several lambdas on one line, that is the one that holds its instructions."""
    candidates: list[Definition] = []
    for node in ast.walk(_tree(code.co_filename)):
        if isinstance(node, ast.Lambda) and (node.lineno, "<lambda>") == (code.co_firstlineno, code.co_name):
            candidates.append(node)
        elif isinstance(node, ast.FunctionDef) and node.name == code.co_name:
            first_line = node.decorator_list[0].lineno if node.decorator_list else node.lineno
            if first_line == code.co_firstlineno:
                return node
    if not candidates:
        raise Refusal(f"the source of {code.co_name} cannot be found", code.co_filename, code.co_firstlineno)
    starts = [(line, column) for line, _, column, _ in code.co_positions() if line and column]

    def merit(node: Any) -> tuple[int, int]:
        body = node.body
        held = sum((body.lineno, body.col_offset) <= start < (body.end_lineno, body.end_col_offset) for start in starts)
        return held, node.col_offset

    return max(candidates, key=merit)
