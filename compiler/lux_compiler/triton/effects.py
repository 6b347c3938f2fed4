"""What a module-level statement changes in place when it runs, by itself or through the functions that it calls."""

import ast
from collections.abc import Iterable, Iterator
from functools import lru_cache
from typing import NamedTuple

from lux_runtime.model.errors import CompileError

from . import names
from .names import Definition, Function, Path
from .project import Module, Project, Step
from .statements import Statement

Variable = tuple[str, Path]  # A file's name, and a global of it. For an imported module, an attribute of that.
_Aliases = dict[str, set[Path]]  # For a name, the objects that it may be, or be a part of.

_METHODS_THAT_CHANGE = (
    "append extend insert remove pop popitem clear sort reverse update setdefault add discard".split()
)
_METHODS_THAT_LOG = "debug info warning warn error exception critical".split()
_FUNCTIONS_THAT_CHANGE = "setattr delattr shuffle heappush heapify insort".split()  # Their first argument.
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

    def of_module(self, module: Module) -> dict[Statement, set[Variable]]:
        """Return the variables that each statement may change, other than by binding them."""
        statements = [statement for statement in module.file.statements if not statement.imported]
        aliases = _aliases(statement.node for statement in statements)
        effects = {}
        for statement in statements:
            nodes = list(_run_on_import(statement.parts))
            effects[statement] = self._outcome(module, nodes, aliases, set()).variables
        return effects

    def set_by_functions(self, module: Module, statement: Statement) -> Iterator[tuple[Variable, int]]:
        """Yield each global that the functions of a statement set, in its module or another, with the line."""
        for function in _functions_in(statement):
            facts = _facts(function)
            for name, line in facts.assigned_globals.items():
                imports = [item for item in facts.imports if item.bound_name == name]
                if not any(self._project.imports_generated(module, item) for item in imports):
                    yield (module.name, (name,)), line
            for path, line in facts.assigned_attributes.items():
                for step in self._trace(module, path):
                    if len(step.path) == 1:
                        yield (step.module.name, step.path), line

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
            facts = _facts(function)
            outcome = self._outcome(module, nodes, _aliases(nodes), facts.local_names)
            outcome.variables.update((module.name, (name,)) for name in facts.assigned_globals)
            self._outcomes[function] = outcome
        return self._outcomes[function]

    def _callees(self, module: Module, call: ast.Call, local: set[str]) -> Iterator[tuple[Module, Function]]:
        """Yield the project's functions that a call may run: those within the callee too, such as a class's methods."""
        path = names.path_of(call.func)
        if not path or path[0] in local:
            return
        for step in self._trace(module, path):
            if step.statement and step.statement.node not in step.module.file.jit_functions:
                for function in _functions_in(step.statement):
                    yield step.module, function

    def _variables(self, module: Module, change: _Change) -> Iterator[Variable]:
        for step in self._trace(module, change.path):
            if step.statement is None:
                if change.is_certain:
                    yield step.module.name, step.path
            elif not step.statement.imported and (change.is_certain or not isinstance(step.statement.node, Function)):
                yield step.module.name, step.path[:1]

    def _trace(self, module: Module, path: Path) -> list[Step]:
        try:
            return self._project.trace(module, path)
        except CompileError:  # A file that cannot be read is an error only if a kernel reaches it.
            return []


class _Facts(NamedTuple):
    local_names: set[str]
    assigned_globals: dict[str, int]  # With the line of the `global` statement.
    assigned_attributes: dict[Path, int]  # Of globals.
    imports: list[names.Import]


@lru_cache(maxsize=4096)
def _facts(function: Function) -> _Facts:
    declared = names.declared_global(function)
    assigned = {name: declared[name] for name in names.bound_names(function.body) & declared.keys()}
    facts = _Facts(names.local_names(function), assigned, {}, [])
    for node in names.in_scope(function.body):
        facts.imports.extend(names.imports_of(node))
        if isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Store):
            path = names.path_of(node)
            if path and path[0] not in facts.local_names:
                facts.assigned_attributes[path] = node.lineno
    return facts


@lru_cache(maxsize=4096)
def _functions_in(statement: Statement) -> list[Function]:
    if not isinstance(statement.node, Definition):
        return []
    return [node for node in ast.walk(statement.node) if isinstance(node, Function)]


def _run_on_import(parts: Iterable[ast.AST]) -> Iterator[ast.AST]:
    """Yield the nodes that run with a statement. A decorator is given as a call."""
    for node in names.in_scope(parts):
        yield node
        if isinstance(node, Definition):
            for decorator in node.decorator_list:
                yield ast.Call(decorator, [], [])
        if isinstance(node, ast.ClassDef):
            yield from _run_on_import(node.body)


def _changes_by(node: ast.AST) -> list[_Change]:
    changed = []
    match node:
        case ast.Attribute(owner, ctx=ast.Store() | ast.Del()):
            changed = _objects_in(node)
        case ast.Subscript(owner, ctx=ast.Store() | ast.Del()):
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
