"""A project's Python modules, and where a name in one of them comes from."""

from __future__ import annotations

import ast
import os
import posixpath
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import NamedTuple

from lux_runtime.model.errors import CompileError

from ..text.tree import Tree
from . import names
from .names import STAR, Import, Path, starts_with
from .statements import END, File, Statement, parse

UNREAD = ""  # It ends a path whose value only has to exist. A module that is read as a whole is kept whole.
NAMESPACE = ("globals()",)  # It stands for the names that a module binds by computing them.
_INIT = "__init__.py"
_Seen = set[tuple[str, Path]]


class Module(NamedTuple):
    name: str  # Its file's portable name.
    path: Path  # Its dotted name.
    root: str
    file: File

    @property
    def package(self) -> Path:
        return self.path if posixpath.basename(self.name) == _INIT else self.path[:-1]

    def absolute(self, imported: Import) -> Import:
        """Return one of its imports with no leading dots."""
        if not imported.level or imported.level > len(self.package):
            return imported
        base = self.package[: len(self.package) + 1 - imported.level]
        return imported._replace(module=(*base, *imported.module), level=0)


class Step(NamedTuple):
    """A place on the way from a use to a definition."""

    module: Module
    path: Path = ()  # What is looked up in it. Empty if it is only imported.
    statement: Statement | None = None  # One that binds the path's first name.
    before: int = END  # What the module does to the path from this line on does not matter.


class Project:
    """The modules that a kernel file can import from its project, apart from the generated ones."""

    def __init__(self, tree: Tree, roots: Sequence[str], generated_package: str) -> None:
        self.roots = roots
        self._tree = tree
        self._generated = tuple(generated_package.split("."))
        self._by_name: dict[str, Module] = {}
        self._by_path: dict[Path, Module | None] = {}
        self._imports: dict[Module, dict[Module, Statement]] = {}

    def main(self, name: str) -> Module:
        """Return the module of a kernel file, which lies under the first root."""
        root = self.roots[0]
        relative_name = posixpath.splitext(name.removeprefix(f"{root}/"))[0].removesuffix("/__init__")
        return self._module(name, tuple(relative_name.split("/")), root)

    def find(self, path: Path) -> Module | None:
        """Return the module of this dotted name. A namespace package has none."""
        if path not in self._by_path:
            self._by_path[path] = self._load(path)
        return self._by_path[path]

    def on_the_way_to(self, path: Path) -> list[Module]:
        """Return the modules that run when this one is imported: its packages, and itself."""
        return list(filter(None, (self.find(path[: count + 1]) for count in range(len(path)))))

    def imports_of(self, module: Module) -> dict[Module, Statement]:
        """Return the modules that a module's own statements import, each with the first that does."""
        if module not in self._imports:
            found = self._imports[module] = {}
            for statement in module.file.statements:
                with suppress(CompileError):  # A file that cannot be read is an error only if a kernel reaches it.
                    for imported in self._run_by(module, statement.imported) if statement.imported else ():
                        found.setdefault(imported, statement)
        return self._imports[module]

    def _run_by(self, module: Module, imported: Import) -> list[Module]:
        imported = module.absolute(imported)
        if imported.level:
            return []
        if imported.name and imported.name != STAR:
            return self.on_the_way_to((*imported.module, imported.name))
        return self.on_the_way_to(imported.module)

    def imports_generated(self, module: Module, imported: Import) -> bool:
        imported = module.absolute(imported)
        return starts_with((*imported.module, imported.name), self._generated)

    def is_generated(self, module: Module, statement: Statement) -> bool:
        """Tell whether a statement imports from the generated package, or assigns something from there."""
        if statement.imported:
            return self.imports_generated(module, statement.imported)
        if not isinstance(statement.node, ast.Assign | ast.AnnAssign):
            return False
        return any(self._leads_to_generated(module, path) for path in statement.reads.paths)

    def trace(self, module: Module, path: Path, before: int = END) -> list[Step]:
        """Return each statement that may give a path its meaning in a module before some line, through any imports."""
        return list(self._look_up(module, path, set(), before))

    def trace_import(self, module: Module, imported: Import, path: Path = ()) -> list[Step]:
        """Return the same for a path that is read through an import. With no path, return what the import needs."""
        return list(self._follow(module, imported, path, set()))

    def _look_in(self, root: str, relative_name: str) -> str | None:
        return self._tree.look_in(root, self._tree.path_of(root), relative_name)

    def _load(self, path: Path) -> Module | None:
        if not path or starts_with(path, self._generated):
            return None
        stem = "/".join(path)
        for root in self._roots_with(path[:-1]):
            if name := self._look_in(root, f"{stem}/{_INIT}") or self._look_in(root, f"{stem}.py"):
                return self._module(name, path, root)
        return None

    def _module(self, name: str, path: Path, root: str) -> Module:
        if name not in self._by_name:
            self._by_name[name] = Module(name, path, root, parse(self._tree.read(name), name))
        return self._by_name[name]

    def _roots_with(self, package: Path) -> list[str]:
        """Return the roots that have a folder for this package."""
        return [root for root in self.roots if os.path.isdir(os.path.join(self._tree.path_of(root), *package))]

    def _leads_to_generated(self, module: Module, path: Path) -> bool:
        imports = [binder.imported for binder in module.file.binders(path[0])]
        return bool(imports) and all(
            imported and starts_with(module.absolute(imported).qualified(path), self._generated) for imported in imports
        )

    def _look_up(self, module: Module, path: Path, seen: _Seen, before: int = END) -> Iterator[Step]:
        if (module.name, path) in seen:
            return
        seen.add((module.name, path))
        yield Step(module, path, before=before)
        for statement in self._binders(module, path):
            if statement.node.lineno < before:
                yield Step(module, path, statement, before)
                if statement.imported:
                    yield from self._follow(module, statement.imported, path, seen)

    def _binders(self, module: Module, path: Path) -> list[Statement]:
        """Return the statements of a module that may bind the first name of a path."""
        binders = [binder for binder in module.file.binders(path[0]) if not self.is_generated(module, binder)]
        stars = [star for star in module.file.binders(STAR) if not self.is_generated(module, star)]
        binders += [star for star in stars if self.star_gives(module, star, path[0])]
        return _without_other_submodules(binders, path) or [star for star in stars if self._is_open(module, star)]

    def _follow(self, module: Module, imported: Import, path: Path, seen: _Seen) -> Iterator[Step]:
        imported = module.absolute(imported)
        if imported.level:
            return
        yield from map(Step, self.on_the_way_to(imported.module))
        if imported.name == STAR:
            if path:
                yield from self._attribute(imported.module, path, seen)
        elif imported.name:
            rest = path[1:] if path else (UNREAD,)
            yield from self._attribute(imported.module, (imported.name, *rest), seen, imports=True)
        elif path:
            qualified = imported.qualified(path)
            count = len(imported.module) if starts_with(qualified, imported.module) else 1
            yield from self._attribute(qualified[:count], qualified[count:], seen)

    def _attribute(self, owner: Path, path: Path, seen: _Seen, imports: bool = False) -> Iterator[Step]:
        """Yield the steps to an attribute of a module, which may be a submodule.

        `imports` tells whether the reader imports such a submodule, as `from owner import name` does.
        """
        module = self.find(owner)
        if module:
            yield Step(module)
        if module and not path:
            yield from self._everything_in(module, seen)
        if not path or path[0] == UNREAD:
            return
        submodule = (*owner, path[0])
        if module:
            yield from self._look_up(module, path, seen)
            binders = self._binders(module, path)
            if any(self._hides(module, binder, submodule) for binder in binders):
                return
            if not binders and not imports:
                yield from _first_import_of(module, submodule)
        if self.find(submodule) or self._roots_with(submodule):
            yield from self._attribute(submodule, path[1:], seen)
        elif module:
            yield from self._look_up(module, ("__getattr__",), seen)
            yield Step(module, NAMESPACE)

    def _hides(self, package: Module, binder: Statement, submodule: Path) -> bool:
        """Tell whether a statement of a package gives the name of a submodule to something else."""
        if not binder.imported:
            return True
        imported = package.absolute(binder.imported)
        if imported.name == STAR:
            return self.star_gives(package, binder, submodule[-1])
        return (*imported.module, imported.name) != submodule

    def _everything_in(self, module: Module, seen: _Seen) -> Iterator[Step]:
        for statement in module.file.statements:
            for name in sorted(statement.binds - {STAR}):
                yield from self._look_up(module, (name,), seen)

    def star_gives(self, module: Module, star: Statement, name: str, seen: tuple[Statement, ...] = ()) -> bool:
        """Tell whether a star import is known to bind a name."""
        source = self._source_of(module, star)
        if source is None or star in seen:
            return False
        listed, is_complete = _listed_names(source.file)
        if name in listed:
            return True
        if is_complete or name.startswith("_"):
            return False
        stars = source.file.binders(STAR)
        is_bound = any(not self.is_generated(source, binder) for binder in source.file.binders(name))
        return is_bound or any(self.star_gives(source, inner, name, (*seen, star)) for inner in stars)

    def _is_open(self, module: Module, star: Statement, seen: tuple[Statement, ...] = ()) -> bool:
        """Tell whether a star import may bind any name, since it leads out of the project."""
        if star in seen or self.is_generated(module, star):
            return False
        source = self._source_of(module, star)
        if source is None:
            return True
        is_open = any(self._is_open(source, inner, (*seen, star)) for inner in source.file.binders(STAR))
        return is_open and not _listed_names(source.file)[1]

    def _source_of(self, module: Module, star: Statement) -> Module | None:
        assert star.imported
        return self.find(module.absolute(star.imported).module)


def roots_for(tree: Tree, main: str, roots: Sequence[str]) -> tuple[str, ...]:
    """Return the folders that a file's imports start from: the one that holds its top package, and then `roots`.

    Each dot of a relative import shows one package around the file, even where that has no __init__.py.
    """
    statements = parse(tree.read(main), main).statements
    dots = max((statement.imported.level for statement in statements if statement.imported), default=0)
    own_roots = _above_packages(tree, main, at_least=dots), _above_packages(tree, main, at_least=0)
    return tuple(dict.fromkeys([*own_roots, *map(posixpath.normpath, roots)]))


def _above_packages(tree: Tree, name: str, at_least: int) -> str:
    """Return the first folder above a file that is no package. The nearest `at_least` count as packages."""
    folder = posixpath.dirname(name) or "."
    depth = 0
    while posixpath.basename(folder).isidentifier():
        if depth >= at_least and not tree.look_in(folder, tree.path_of(folder), _INIT):
            break
        folder = posixpath.dirname(folder) or "."
        depth += 1
    return folder


def _without_other_submodules(binders: list[Statement], path: Path) -> list[Statement]:
    """Leave out `import a.b` for the path `a.c`, if another import serves it."""
    others = []
    is_served = False
    for binder in binders:
        if binder.imported and binder.imported.binds_top_package:
            if starts_with(path, binder.imported.module):
                is_served = True
            else:
                others.append(binder)
    return [binder for binder in binders if not (is_served and binder in others)]


def _first_import_of(package: Module, submodule: Path) -> Iterator[Step]:
    """Yield the import that makes a submodule an attribute of its package, such as `from .submodule import x`."""
    for statement in package.file.statements:
        if statement.imported and starts_with(package.absolute(statement.imported).module, submodule):
            yield Step(package, (), statement)
            return


def _listed_names(file: File) -> tuple[set[str], bool]:
    """Return the names that are written in a file's `__all__`, and whether it is sure to have no others."""
    listed = set()
    is_complete = bool(file.binders("__all__"))
    for statement in file.statements if is_complete else ():
        if not isinstance(statement.node, ast.Assign | ast.AnnAssign | ast.AugAssign | ast.Expr):
            continue
        roots = {path[0] for path in statement.reads.paths} - {"list", "tuple", "str"}
        if "__all__" in statement.binds | roots:
            is_complete &= roots <= {"__all__"}
            listed |= {node.value for node in names.in_scope(statement.parts) if isinstance(node, ast.Constant)}
    return {name for name in listed if isinstance(name, str)}, is_complete
