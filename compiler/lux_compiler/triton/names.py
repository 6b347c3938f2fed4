"""The names that a piece of Python binds, reads and imports, by Python's rules of scope."""

import ast
from collections.abc import Iterable, Iterator
from functools import lru_cache
from typing import NamedTuple

Path = tuple[str, ...]  # A dotted name: ("tl", "math", "exp").
Function = ast.FunctionDef | ast.AsyncFunctionDef
Definition = Function | ast.ClassDef
STAR = "*"

_Comprehension = ast.ListComp | ast.SetComp | ast.DictComp | ast.GeneratorExp
_Scope = Definition | ast.Lambda | _Comprehension


class Import(NamedTuple):
    """One name of an import statement."""

    module: Path
    level: int = 0  # The dots of a relative import.
    name: str = ""  # Empty for `import module`.
    alias: str = ""

    @property
    def bound_name(self) -> str:
        return self.alias or self.name or self.module[0]

    @property
    def binds_top_package(self) -> bool:
        """Whether it is like `import a.b`, which binds `a`."""
        return not self.alias and not self.name

    def qualified(self, path: Path) -> Path:
        """Return what a path that starts with the bound name is called outside of this module."""
        if self.binds_top_package:
            return path
        if self.name == STAR:
            return (*self.module, *path)
        if self.name:
            return (*self.module, self.name, *path[1:])
        return (*self.module, *path[1:])


class Reads(NamedTuple):
    paths: set[Path]  # Each starts with a global name.
    imports: set[tuple[Import, Path]]  # Those in functions and classes, with each path that is read through one.
    deferred: set[str]  # The names that may be read later, when a function is called.


def imports_of(node: ast.AST) -> list[Import]:
    """Return what a statement imports, which is nothing for any other kind of node."""
    if isinstance(node, ast.Import):
        return [Import(tuple(item.name.split(".")), alias=item.asname or "") for item in node.names]
    if isinstance(node, ast.ImportFrom):
        module = tuple(node.module.split(".")) if node.module else ()
        return [Import(module, node.level, item.name, item.asname or "") for item in node.names]
    return []


def path_of(node: ast.AST) -> Path:
    """Return ("a", "b") for `a.b` or `getattr(a, "b")`, and () for an expression that is no dotted name."""
    match node:
        case ast.Name(name):
            return (name,)
        case ast.Attribute(owner, name) | ast.Call(
            ast.Name("getattr" | "hasattr"), [owner, ast.Constant(str(name)), *_]
        ):
            if path := path_of(owner):
                return (*path, name)
    return ()


def starts_with(path: Path, prefix: Path) -> bool:
    return path[: len(prefix)] == prefix


def parameters_of(function: Function | ast.Lambda) -> list[ast.arg]:
    arguments = function.args
    every = [*arguments.posonlyargs, *arguments.args, arguments.vararg, *arguments.kwonlyargs, arguments.kwarg]
    return list(filter(None, every))


def arguments_of(call: ast.Call, function: Function) -> dict[str, ast.expr]:
    """Return the arguments of a call, by the names of the function's parameters."""
    names = [parameter.arg for parameter in parameters_of(function)]
    arguments = dict(zip(names, call.args, strict=False))
    return arguments | {keyword.arg: keyword.value for keyword in call.keywords if keyword.arg}


def in_scope(nodes: Iterable[ast.AST]) -> Iterator[ast.AST]:
    """Yield these nodes and those within them, apart from the bodies of functions and classes."""
    waiting = list(nodes)
    while waiting:
        node = waiting.pop()
        yield node
        if isinstance(node, Definition | ast.Lambda):
            waiting += _outer_parts(node)
        elif isinstance(node, ast.comprehension):  # Its target is its own.
            waiting += [node.iter, *node.ifs]
        elif not isinstance(node, ast.Name | ast.Constant):
            waiting += ast.iter_child_nodes(node)


def statements_in_scope(nodes: Iterable[ast.AST]) -> Iterator[ast.AST]:
    """Yield what `in_scope` does, but nothing within a simple statement or a header, which is much quicker."""
    for node in nodes:
        yield node
        if isinstance(node, ast.stmt | ast.ExceptHandler | ast.match_case) and not isinstance(node, Definition):
            for field in ("body", "handlers", "cases", "orelse", "finalbody"):
                yield from statements_in_scope(getattr(node, field, ()))


def bound_names(nodes: Iterable[ast.AST]) -> set[str]:
    """Return the names that these nodes bind in the scope where they stand."""
    names = set()
    for node in in_scope(nodes):
        match node:
            case ast.Name(name, ast.Store()):
                names.add(name)
            case ast.FunctionDef(name) | ast.AsyncFunctionDef(name) | ast.ClassDef(name):
                names.add(name)
            case ast.ExceptHandler(name=str(name)) | ast.MatchAs(name=str(name)) | ast.MatchStar(str(name)):
                names.add(name)
            case ast.MatchMapping(rest=str(name)):
                names.add(name)
            case ast.Import() | ast.ImportFrom():
                names.update(item.bound_name for item in imports_of(node))
    return names


def declared_global(function: Function) -> dict[str, int]:
    """Return the names of a function's `global` statements, each with its line."""
    lines: dict[str, int] = {}
    for node in statements_in_scope(function.body):
        if isinstance(node, ast.Global):
            lines |= dict.fromkeys(node.names, node.lineno)
    return lines


@lru_cache(maxsize=512)
def local_names(function: Function) -> set[str]:
    parameters = {parameter.arg for parameter in parameters_of(function)}
    return (parameters | bound_names(function.body)) - declared_global(function).keys()


def reads(nodes: Iterable[ast.AST]) -> Reads:
    """Return what these nodes read from the scope where they stand, now or when their functions are called."""
    found = Reads(set(), set(), set())
    waiting = list(nodes)
    while waiting:
        node = waiting.pop()
        if isinstance(node, _Scope):
            waiting += _outer_parts(node)
            inner = _reads_within(node)
            found.paths.update(inner.paths)
            found.imports.update(inner.imports)
            found.deferred.update(inner.deferred)
        elif isinstance(node, ast.AugAssign) and isinstance(node.target, ast.Name):
            found.paths.add((node.target.id,))
            waiting.append(node.value)
        elif path := path_of(node):
            if not isinstance(node, ast.Name) or isinstance(node.ctx, ast.Load):
                found.paths.add(path)
            waiting += _defaults_in(node)
        else:
            waiting += ast.iter_child_nodes(node)
    return found


def _defaults_in(node: ast.AST) -> list[ast.expr]:
    """Return the third argument of each `getattr` in a dotted name."""
    if isinstance(node, ast.Call):
        return [*node.args[2:], *_defaults_in(node.args[0])]
    return _defaults_in(node.value) if isinstance(node, ast.Attribute) else []


def _outer_parts(node: _Scope) -> list[ast.AST]:
    """Return the parts of a scope that are evaluated outside of it."""
    if isinstance(node, ast.Lambda):
        return [node.args]
    if isinstance(node, ast.ClassDef):
        return [*node.decorator_list, *node.bases, *node.keywords]
    if isinstance(node, Function):
        return [*node.decorator_list, node.args, *filter(None, [node.returns])]
    return [node.generators[0].iter]


def _reads_within(node: _Scope) -> Reads:
    body: list[ast.AST]
    if isinstance(node, Function):
        body, own = list(node.body), local_names(node)
    elif isinstance(node, ast.ClassDef):  # Its methods do not see its names, and `x = x` reads a global.
        body, own = list(node.body), set()
    elif isinstance(node, ast.Lambda):
        body, own = [node.body], {parameter.arg for parameter in parameters_of(node)}
    else:
        body = list(ast.iter_child_nodes(node))
        own = bound_names(generator.target for generator in node.generators)
    found = reads(body)
    for part in statements_in_scope(body):
        for item in imports_of(part):
            found.imports.add((item, ()))
            found.imports.update((item, path) for path in found.paths if path[0] == item.bound_name)
    paths = {path for path in found.paths if path[0] not in own}
    if isinstance(node, ast.ListComp | ast.SetComp | ast.DictComp):
        return Reads(paths, found.imports, found.deferred - own)
    return Reads(paths, found.imports, {path[0] for path in paths})
