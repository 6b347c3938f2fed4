"""What a module-level statement changes in place when it runs, by itself or through the functions that it calls."""

import ast
from collections.abc import Iterable, Iterator
from functools import cache, lru_cache
from typing import NamedTuple

from lux_runtime.model.errors import CompileError

from . import names
from .names import Definition, Function, Path
from .project import NAMESPACE, UNREAD, Module, Project, Step
from .statements import Statement

Variable = tuple[str, Path]  # A file's name, and a global of it. For an imported module, an attribute of that.
_Aliases = dict[str, set[Path]]  # For a name, the objects that it may be, or be a part of.

_METHODS_THAT_CHANGE = (
    "append extend insert remove pop popitem clear sort reverse update setdefault add discard".split()
)
_METHODS_THAT_LOG = "debug info warning warn error exception critical".split()
_FUNCTIONS_THAT_CHANGE = "setattr delattr next shuffle heappush heapify insort".split()  # Their first argument.
_FUNCTIONS_THAT_ITERATE = "enumerate zip reversed sorted list tuple".split()
_METHODS_THAT_GIVE_ITEMS = "values items get setdefault".split()


class _Change(NamedTuple):
    path: Path
    is_certain: bool = True  # Otherwise a method is called for its effect, which counts only for a plain variable.


class _Outcome(NamedTuple):
    variables: set[Variable]
    local_names: set[str]  # Of the parameters and other locals whose objects are changed.


class Effects:
    """Follows calls through a project. It does not see what an outside function does to its arguments."""

    def __init__(self, project: Project) -> None:
        self._project = project
        self._outcomes: dict[Function, _Outcome] = {}
        self.of_module = cache(self._of_module)

    def _of_module(self, module: Module) -> dict[Statement, set[Variable]]:
        """Return the statements that may change variables, other than by binding them, each with those."""
        statements = [statement for statement in module.file.statements if not statement.imported]
        aliases = _aliases(statement.node for statement in statements)
        effects = {}
        for statement in statements:
            nodes = list(_run_on_import(statement.parts))
            if variables := self._outcome(module, nodes, aliases, set()).variables:
                effects[statement] = variables
        return effects

    def set_by(self, module: Module, function: Function) -> Iterator[tuple[Variable, int]]:
        """Yield each global that a function itself assigns or changes in place, with the line."""
        for name, line in self._assigned_globals(module, function).items():
            yield (module.name, (name,)), line
        for path, line in _changed_in_place(function):
            if module.file.binders(path[0]) and path[0] not in names.local_names(function):
                for variable in self._variables(module, _Change(path)):
                    yield variable, line

    def calls_in(self, module: Module, function: Function) -> Iterator[tuple[Function, int]]:
        """Yield each function of the project that a function calls by name, with the line."""
        local = names.local_names(function)
        for node in names.in_scope(function.body):
            if isinstance(node, ast.Call):
                for _, callee in self._callees(module, node, local):
                    yield callee, node.lineno

    def _assigned_globals(self, module: Module, function: Function) -> dict[str, int]:
        lines = names.declared_global(function)
        if not lines:
            return {}
        assigned = names.bound_names(function.body)
        for node in names.statements_in_scope(function.body):
            for imported in names.imports_of(node):
                if self._project.imports_generated(module, imported):
                    assigned.discard(imported.bound_name)
        return {name: line for name, line in lines.items() if name in assigned}

    def _outcome(self, module: Module, nodes: list[ast.AST], aliases: _Aliases, local: set[str]) -> _Outcome:
        outcome = _Outcome(set(), set())
        changes = []
        for node in nodes:
            changes += _changes_by(node)
            if isinstance(node, ast.Call):
                for home, function in self._callees(module, node, local):
                    inner = self._of_function(home, function)
                    outcome.variables.update(inner.variables)
                    for name, argument in names.arguments_of(node, function).items():
                        if name in inner.local_names:
                            changes += map(_Change, _objects_in(argument))
        for change in _through_aliases(changes, aliases):
            if change.path[0] not in local:
                outcome.variables.update(self._variables(module, change))
            elif change.is_certain:
                outcome.local_names.add(change.path[0])
        return outcome

    def _of_function(self, module: Module, function: Function) -> _Outcome:
        if function not in self._outcomes:
            self._outcomes[function] = _Outcome(set(), set())  # For a call that leads back to it.
            nodes = list(names.in_scope(function.body))
            outcome = self._outcome(module, nodes, _aliases(nodes), names.local_names(function))
            outcome.variables.update((module.name, (name,)) for name in self._assigned_globals(module, function))
            self._outcomes[function] = outcome
        return self._outcomes[function]

    def _callees(self, module: Module, call: ast.Call, local: set[str]) -> Iterator[tuple[Module, Function]]:
        """Yield the project's functions that a call may run: those within the callee too, such as a class's methods."""
        path = names.path_of(call.func)
        if not path or path[0] in local:
            return
        for step in self._trace(module, path):
            if step.statement and step.statement.node not in step.module.file.jit_functions:
                for function in functions_in([step.statement.node]):
                    yield step.module, function

    def _variables(self, module: Module, change: _Change) -> Iterator[Variable]:
        if change.is_certain:
            for step in self._trace(module, change.path):
                if step.path:
                    is_own = step.statement and not step.statement.imported
                    yield step.module.name, step.path[:1] if is_own else step.path
            return
        for step in self._trace(module, (*change.path, UNREAD)):
            if step.statement and not step.statement.imported and not isinstance(step.statement.node, Function):
                yield step.module.name, step.path[:1]

    def _trace(self, module: Module, path: Path) -> list[Step]:
        try:
            return self._project.trace(module, path)
        except CompileError:  # A file that cannot be read is an error only if a kernel reaches it.
            return []


def functions_in(block: Iterable[ast.AST]) -> Iterator[Function]:
    """Yield the functions of a block, with methods and inner functions."""
    for node in names.statements_in_scope(block):
        if isinstance(node, Function):
            yield node
        if isinstance(node, Definition):
            yield from functions_in(node.body)


@lru_cache(maxsize=4096)
def _changed_in_place(function: Function) -> list[tuple[Path, int]]:
    changed = []
    for node in names.in_scope(function.body):
        if isinstance(node, ast.stmt | ast.expr):
            changed += [(change.path, node.lineno) for change in _changes_by(node) if change.is_certain]
    return changed


def _run_on_import(parts: Iterable[ast.AST]) -> Iterator[ast.AST]:
    """Yield the nodes that run with a statement. A decorator is given as a call, and so are a base and a metaclass."""
    for node in names.in_scope(parts):
        yield node
        if isinstance(node, Definition):
            for decorator in node.decorator_list:
                yield ast.Call(decorator, [], [])
        if isinstance(node, ast.ClassDef):
            for parent in (*node.bases, *(keyword.value for keyword in node.keywords)):
                yield ast.Call(parent, [parent], [])  # Such as by `__init_subclass__`.
            yield from _run_on_import(node.body)


def _changes_by(node: ast.AST) -> list[_Change]:
    changed = []
    match node:
        case ast.Attribute(ctx=ast.Store() | ast.Del()):
            changed = _objects_in(node)
        case ast.Subscript(owner, ctx=ast.Store() | ast.Del()):
            changed = _objects_in(owner)
        case ast.AugAssign(owner, _, ast.List() | ast.ListComp() | ast.Dict() | ast.DictComp()):
            changed = _objects_in(owner)
        case ast.Call(ast.Attribute(owner, name)) if name in _METHODS_THAT_CHANGE:
            changed = _objects_in(owner)
        case ast.Call(ast.Name(name) | ast.Attribute(_, name), [owner, *_]) if name in _FUNCTIONS_THAT_CHANGE:
            changed = _objects_in(owner)
        case ast.Expr(ast.Call(ast.Attribute(owner, name))) if name not in _METHODS_THAT_LOG:
            return [_Change(path, is_certain=False) for path in _objects_in(owner)]
    return list(map(_Change, changed))


def _objects_in(node: ast.expr) -> list[Path]:
    """Return the named objects that an expression may be, or be a part of."""
    if path := names.path_of(node):
        return [path]
    match node:
        case ast.Call(ast.Name("globals")) | ast.Subscript(ast.Attribute(_, "modules"), ast.Name("__name__")):
            return [NAMESPACE]
        case ast.Attribute(owner) | ast.Subscript(owner):
            return _objects_in(owner)
        case ast.Call(ast.Attribute(owner, name)) if name in _METHODS_THAT_GIVE_ITEMS:
            return _objects_in(owner)
        case ast.Call(ast.Name(name), items) if name in _FUNCTIONS_THAT_ITERATE:
            return [path for item in items for path in _objects_in(item)]
        case ast.Tuple(items) | ast.List(items):
            return [path for item in items for path in _objects_in(item)]
    return []


def _aliases(nodes: Iterable[ast.AST]) -> _Aliases:
    aliases: _Aliases = {}
    for node in nodes:
        match node:
            case (
                ast.Assign([target, *_], value) | ast.AnnAssign(target, _, ast.expr() as value) | ast.For(target, value)
            ):
                targets = node.targets if isinstance(node, ast.Assign) else [target]
                bound = names.bound_names(targets)
                for name in bound:
                    aliases.setdefault(name, set()).update(_objects_in(value))
                    if len(targets) > 1:  # As in `a = b = []`.
                        aliases[name].update((other,) for other in bound)
    return aliases


def _through_aliases(changes: list[_Change], aliases: _Aliases) -> set[_Change]:
    found = set()
    waiting = list(changes)
    while waiting:
        change = waiting.pop()
        if change not in found:
            found.add(change)
            waiting += [change._replace(path=path) for path in aliases.get(change.path[0], ())]
    return found
