"""Taking the jit functions of a file and what they reach in its project, and leaving out the host code."""

import ast
import builtins
from collections import deque
from collections.abc import Iterable, Iterator, Sequence

from lux_runtime.model.compilation import Sources
from lux_runtime.model.errors import CompileError

from ..text.tree import Tree
from .blanking import blanked
from .effects import Effects, Variable, functions_in
from .names import STAR, Definition, Function, Path, parameters_of
from .project import NAMESPACE, Module, Project, Step, roots_for
from .statements import END, Loop, Statement, Try
from .worker.files import ABSENT_MODULES

# Environment variables that change what a kernel computes. A statement that sets one stays.
_NUMERIC_SETTINGS = ("TRITON_F32_DEFAULT", "TRITON_DEFAULT_FP_FUSION")


class Slicer:
    """Slices the kernel files of one project, whose modules it reads once. No code is run."""

    def __init__(self, tree: Tree, generated_package: str, absent_modules: Sequence[str] = ()) -> None:
        """Make a slicer.

        Args:
            tree: The project's files.
            generated_package: The dotted name of the package that the build writes. Imports of it are left out.
            absent_modules: The outside modules that the slices are to be compiled without.
        """
        self._tree = tree
        self._generated_package = generated_package
        self._absent_modules = absent_modules
        self._by_roots: dict[tuple[str, ...], tuple[Project, Effects]] = {}

    def gather(self, main: str, roots: Sequence[str]) -> Sources:
        """Return the slice of a kernel file, and of each module that it reaches. Imports resolve from the `roots`."""
        roots = roots_for(self._tree, main, roots)
        if roots not in self._by_roots:
            project = Project(self._tree, roots, self._generated_package)
            self._by_roots[roots] = project, Effects(project)
        sources = _Slice(*self._by_roots[roots]).sources(main)
        if not self._absent_modules:
            return sources
        listed = ABSENT_MODULES, "".join(f"{name}\n" for name in sorted(self._absent_modules))
        return sources.replace(files=tuple(sorted((*sources.files, listed))))


class _Slice:
    def __init__(self, project: Project, effects: Effects) -> None:
        self._project = project
        self._effects = effects
        self._modules: set[Module] = set()
        self._kept: dict[Statement, set[str]] = {}  # For a star import, the names that it must give.
        self._needed: dict[Variable, int] = {}  # With the line from which its own module cannot affect its readers.
        self._waiting: list[Step] = []
        self._changes: dict[Step, set[Variable]] = {}  # What each statement changes, until it is kept for that.
        self._watched: set[Module] = set()
        self._traced: set[tuple[str, Path, int]] = set()

    def sources(self, name: str) -> Sources:
        main = self._project.main(name)
        first = [main, *self._project.on_the_way_to(main.package)]
        self._waiting += map(Step, first)
        for function in main.file.jit_functions:
            self._need(main, (function.name,))
        importers = self._watch_all_imported_by(first)
        while self._waiting:
            while self._waiting:
                self._take(self._waiting.pop())
            for step in list(filter(self._changes_what_is_needed, self._changes)):
                del self._changes[step]
                self._waiting.append(step)
                while step.module not in self._modules:
                    step = importers[step.module]
                    self._waiting.append(step)
        modules = sorted(self._modules, key=lambda module: module.name)
        self._check_globals(modules)
        roots = {module.root for module in modules}
        return Sources(
            main=main.name,
            files=tuple((module.name, blanked(module.file, self._kept)) for module in modules),
            include_dirs=tuple(root for root in self._project.roots if root in roots),
        )

    def _watch_all_imported_by(self, first: list[Module]) -> dict[Module, Step]:
        """Watch each module that runs with these, since it may be imported for its effect. Return each one's import."""
        importers = {module: Step(module) for module in first}
        waiting = deque(importers)
        while waiting:
            module = waiting.popleft()
            self._watch(module)
            for imported, statement in self._project.imports_of(module).items():
                if imported not in importers:
                    importers[imported] = Step(module, (), statement)
                    waiting.append(imported)
        return importers

    def _watch(self, module: Module) -> None:
        if module not in self._watched:
            self._watched.add(module)
            for statement, variables in self._effects.of_module(module).items():
                self._changes[Step(module, (), statement)] = variables

    def _changes_what_is_needed(self, step: Step) -> bool:
        assert step.statement
        for variable in self._changes[step] & self._needed.keys():
            if variable[0] != step.module.name or step.statement.node.lineno < self._needed[variable]:
                return True
        return False

    def _need(self, module: Module, path: Path, before: int = END) -> None:
        if (module.name, path, before) not in self._traced:
            self._traced.add((module.name, path, before))
            self._waiting += self._project.trace(module, path, before)

    def _take(self, step: Step) -> None:
        module, path, statement, before = step
        if module not in self._modules:
            self._modules.add(module)
            self._watch(module)
            self._keep(module, filter(_is_always_kept, module.file.statements))
        for count in range(len(path)):
            variable = module.name, path[: count + 1]
            self._needed[variable] = max(before, self._needed.get(variable, 0))
        if statement is None:
            if path:
                self._check_not_generated(module, path[0])
            return
        if self._project.is_generated(module, statement):
            return
        if statement not in self._kept:
            self._kept[statement] = set()
            self._add_needs_of(module, statement)
        if path and STAR in statement.binds:
            self._name_in_star(module, statement, path[0])

    def _name_in_star(self, module: Module, star: Statement, name: str) -> None:
        """Note a name that a star import gives. It is imported by name, since the `__all__` of a slice is gone."""
        if self._project.star_gives(module, star, name) and STAR not in self._kept[star]:
            self._kept[star].add(name)
        else:
            self._kept[star] = {STAR}

    def _keep(self, module: Module, statements: Iterable[Statement]) -> None:
        self._waiting += [Step(module, (), statement) for statement in statements]

    def _add_needs_of(self, module: Module, statement: Statement) -> None:
        self._keep(module, _control_of(statement, module.file.statements))
        if statement.imported:
            self._waiting += self._project.trace_import(module, statement.imported)
            return
        if statement.binds:  # A name that is computed may be the same.
            self._waiting.append(Step(module, NAMESPACE))
        for path in sorted(statement.reads.paths):
            self._need(module, path, module.file.next_rebinding(statement, path[0]))
            if not module.file.binders(path[0]) and not hasattr(builtins, path[0]):
                self._waiting.append(Step(module, NAMESPACE))
        for name in _names_in_strings(statement):
            if module.file.binders(name):
                self._need(module, (name,))
        for imported, path in sorted(statement.reads.imports):
            self._waiting += self._project.trace_import(module, imported, path)

    def _check_not_generated(self, module: Module, name: str) -> None:
        binders = module.file.binders(name)
        if binders and all(self._project.is_generated(module, binder) for binder in binders):
            message = (
                f"a kernel needs {name}, which comes from the generated package; "
                "import it from the file that defines it"
            )
            raise CompileError.at(module.name, binders[0].node.lineno, message)

    def _check_globals(self, modules: list[Module]) -> None:
        """Refuse a needed global that host code sets, by itself or by handing a value to a function that is kept."""
        host_functions = []
        setters: dict[Function, Variable] = {}
        for module, function, is_kept in self._functions_of(modules):
            if not is_kept:
                host_functions.append((module, function))
            for variable, line in self._effects.set_by(module, function):
                if self._needed.get(variable) != END:
                    continue
                if not is_kept:
                    raise _stale_global(module, line, variable)
                if parameters_of(function):  # One with none fills a cache.
                    setters[function] = variable
        for module, function in host_functions if setters else ():
            for callee, line in self._effects.calls_in(module, function):
                if callee in setters:
                    raise _stale_global(module, line, setters[callee])

    def _functions_of(self, modules: list[Module]) -> Iterator[tuple[Module, Function, bool]]:
        """Yield each function with its module, and whether it is kept."""
        for module in modules:
            for statement in module.file.statements:
                for function in functions_in(statement.parts):
                    yield module, function, statement in self._kept


def _stale_global(module: Module, line: int, variable: Variable) -> CompileError:
    message = (
        f"host code sets the global {'.'.join(variable[1])}, which a kernel depends on. "
        "A precompiled kernel would keep its first value; pass it as an argument instead"
    )
    return CompileError.at(module.name, line, message)


def _is_always_kept(statement: Statement) -> bool:
    match statement.node:
        case ast.ImportFrom("__future__"):
            return True
        case ast.Assign([ast.Subscript(_, ast.Constant(name))]):
            return name in _NUMERIC_SETTINGS
        case ast.Expr(ast.Call(ast.Attribute(_, "setdefault"), [ast.Constant(name), _])):
            return name in _NUMERIC_SETTINGS
    return False


def _names_in_strings(statement: Statement) -> Iterator[str]:
    """Yield the strings of a statement that can look up globals by name."""
    if statement.reads.paths.isdisjoint([("globals",), ("sys", "modules")]):
        return
    for part in statement.parts:
        for node in ast.walk(part):
            if isinstance(node, ast.Constant) and isinstance(node.value, str):
                yield node.value


def _control_of(statement: Statement, statements: list[Statement]) -> Iterator[Statement]:
    """Yield the statements that decide whether one runs, and for a block's header, those that leave the block."""
    for ancestor in statement.ancestors():
        yield ancestor
        if isinstance(ancestor.node, Try) and _depends_on_failure(statement, ancestor.node):
            body = ancestor.node.body
            yield from (other for other in statements if _is_in(other, body) and not isinstance(other.node, Definition))
    if statement.parts == [statement.node]:
        return
    for other in statements:
        raises = isinstance(other.node, ast.Raise) and other.parent is statement
        jumps = isinstance(other.node, ast.Break | ast.Continue) and statement in other.ancestors()
        if raises or (jumps and isinstance(statement.node, Loop)):
            yield other


def _depends_on_failure(statement: Statement, node: Try) -> bool:
    """Tell whether a statement may record that a `try` failed or did not, as `HAS_X = True` after `import x` does."""
    if not node.handlers or statement.parts != [statement.node] or isinstance(statement.node, ast.Raise):
        return False
    is_fallback = any(_is_in(statement, handler.body) for handler in node.handlers)
    return is_fallback or not (statement.imported or isinstance(statement.node, Definition))


def _is_in(statement: Statement, block: list[ast.stmt]) -> bool:
    return any(enclosing.node in block for enclosing in (statement, *statement.ancestors()))
