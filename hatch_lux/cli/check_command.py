"""`lux check`: compiles a project, a folder or files, writes nothing, and reports on each file and entry point."""

import json
import os
import posixpath
import re
from argparse import Namespace
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from lux_compiler.build_time.inputs import line_that_includes
from lux_runtime.model.compilation import LeftOut
from lux_runtime.model.errors import CompileError, LuxError
from lux_runtime.model.variants import Values

from .. import pipeline
from ..config import pyproject
from ..config.model import Config
from ..config.project import Project
from ..config.values import TARGETS
from ..errors import ConfigError
from ..pipeline import Checked
from ..plan import discover, names
from ..plan.dry_runs import QUICK_TARGET
from ..plan.model import KernelFile, PlannedImplementation
from . import samples

Plain = dict[str, Any]

_COMPILED = "compiled"
_NEEDS_VALUES = "needs values"
_NOT_COMPILED = "not compiled"  # Its file failed, a guard keeps it off, or this machine has no compiler for it.
_INDENT = " " * 5
_DEFINITION = re.compile(r"(?P<name>[A-Za-z_]\w*(?:\([\w, .]*\))?)(?:=(?P<body>.*))?", re.ASCII)


def run(options: Namespace) -> int:
    project, files = _inputs(options)
    checked = pipeline.check(project, files, is_thorough=True)
    report = _CheckReport(checked, samples.find(project.config, checked)).to_plain()
    if options.json:
        print(json.dumps(report, indent=2))
    else:
        print(*_as_lines(report, options.verbose), sep="\n")
    return 1 if checked.errors else 0


def _inputs(options: Namespace) -> tuple[Project, list[KernelFile]]:
    errors = [f"there is no {path}" for path in (*options.paths, *options.include_dirs) if not os.path.exists(path)]
    target_words = [word for given in options.targets for word in given.split(",")]
    targets = TARGETS.read(target_words, "--target", errors)
    defines = _defines(options.defines, errors)
    if errors:
        raise ConfigError.listing("The command line", errors)
    if root := _project_root(options.paths):
        project = _with_options(Project.load(root), targets, options.include_dirs)
        files = discover.find(project)
    else:
        project, files = _project_for_loose_files(targets, options.include_dirs), _loose_files(options.paths)
    return replace(project, config=project.config.with_defines(defines)), files


def _defines(definitions: list[str], errors: list[str]) -> Values:
    defines = []
    for definition in definitions:
        if match := _DEFINITION.fullmatch(definition):
            defines.append((match["name"], "1" if match["body"] is None else match["body"]))
        else:
            errors.append(f"-D needs NAME or NAME=VALUE; got {definition!r}")
    return tuple(defines)


def _project_root(paths: list[str]) -> Path | None:
    """Return the root of a project that configures hatch-lux, if the only path is that root or its pyproject.toml."""
    if len(paths) != 1:
        return None
    path = Path(paths[0])
    root = path.parent if path.name == "pyproject.toml" else path
    if (root / "pyproject.toml").exists() and pyproject.is_configured(pyproject.read(root)):
        return root
    return None


def _with_options(project: Project, targets: tuple[str, ...], include_dirs: list[str]) -> Project:
    config = project.config
    if targets:
        config = config.with_cuda_targets(targets)
    config = replace(config, include_dirs=(*config.include_dirs, *map(os.path.abspath, include_dirs)))
    return replace(project, config=config)


def _project_for_loose_files(targets: tuple[str, ...], include_dirs: list[str]) -> Project:
    """Return a project in the current folder, for files that belong to none."""
    from_environment, _ = pyproject.load({})
    config = Config(include_dirs=tuple(include_dirs))
    return Project(Path.cwd(), config.with_cuda_targets(targets or from_environment.cuda.targets or (QUICK_TARGET,)))


def _loose_files(paths: list[str]) -> list[KernelFile]:
    """Return the kernel files at these paths. Nothing is shipped, so each keeps its path and is a family of its own."""
    folders_by_name: dict[str, Path] = {}
    for path in map(Path, paths):
        if path.is_dir():
            folders_by_name |= {_name_of(path / file): path for file in discover.files_below(path)}
        else:
            folders_by_name[_name_of(path)] = path.parent
    files: list[KernelFile] = []
    taken: set[str] = set()
    for name, folder in folders_by_name.items():
        if file_type := discover.file_type_of(Path(name)):
            family = names.family(name)  # No message shows it.
            while family.casefold() in taken:
                family += f"_{len(files)}"
            taken.add(family.casefold())
            files.append(KernelFile(name=name, folder=folder.as_posix(), family=family, file_type=file_type))
    if not files:
        raise discover.no_kernel_error(paths)
    return files


def _name_of(path: Path) -> str:
    return Path(os.path.normpath(path)).as_posix()


class _CheckReport:
    def __init__(self, checked: Checked, values: dict[samples.Key, list[str]]) -> None:
        self._checked = checked
        self._values = values
        self._implementations: dict[tuple[str, str], PlannedImplementation] = {
            (twin.file.name, twin.declaration.name): twin
            for entry_point in checked.entry_points
            for twin in entry_point.implementations
        }
        self._signatures = checked.signatures()
        self._compiled: set[tuple[str, str]] = set()
        self._left_out: dict[str, dict[LeftOut, None]] = defaultdict(dict)
        for request, outcome in checked.results.outcomes.items():
            if compiled := outcome.compiled:
                path = request.sources.main
                self._left_out[path] |= dict.fromkeys(compiled.left_out)
                signatures = [*compiled.signatures, *(instance.signature for instance in compiled.instances)]
                if not outcome.error and (compiled.targets or outcome.is_validated):
                    self._compiled.update((path, signature.name) for signature in signatures)

    def to_plain(self) -> Plain:
        rows = list(map(self._row, self._checked.files))
        counts = Counter(status for row in rows for status in row["status"].values())
        return {
            "files": rows,
            "notes": self._checked.notes,
            "compiled": counts[_COMPILED],
            "need_values": counts[_NEEDS_VALUES],
            "not_compiled": counts[_NOT_COMPILED],
        }

    def _row(self, file: KernelFile) -> Plain:
        error = self._checked.errors.get(file.name)
        parameters = {}
        status = {}
        tables = {}
        for declaration in file.declarations:
            name, key = declaration.name, (file.name, declaration.name)
            implementation = self._implementations[key]
            shown = declaration if implementation.is_triton else self._signatures.get(key, declaration)
            parameters[name] = list(map(str, shown.parameters))
            has_compiled_instances = implementation.has_only_instances and key in self._compiled
            if implementation.missing_parameters and not has_compiled_instances and not implementation.recorded:
                status[name] = _NEEDS_VALUES
                tables[name] = _table(implementation, self._values.get(key))
            else:
                status[name] = _COMPILED if key in self._compiled else _NOT_COMPILED
        return {
            "path": file.name,
            "ok": error is None,
            "entry_points": list(status),
            "error": str(error) if error else None,
            "line": _line_of(error, file),
            "language": file.language,
            "signatures": parameters,
            "status": status,
            "tables": tables,
            "left_out": [host_code.to_plain() for host_code in self._left_out[file.name]],
        }


def _line_of(error: LuxError | None, file: KernelFile) -> int | None:
    """Return the line of this file that has the error, or that includes the header that has it."""
    if not isinstance(error, CompileError) or not error.path:
        return None
    if error.path == file.name:
        return error.line
    return line_that_includes(file.sources, error.path) if file.texts and file.sources else None


def _table(implementation: PlannedImplementation, lines: list[str] | None) -> str:
    """Return the table that would have an entry point compiled. Its values are only examples."""
    file = implementation.file
    family = names.family(posixpath.relpath(file.name, file.folder))
    python_name = names.entry_points(file.declarations, family)[implementation.declaration.name]
    head = f"[tool.lux.kernels.{json.dumps(f'{family}.{python_name}', ensure_ascii=False)}]"
    return "\n".join((head, *(lines or samples.blanks(implementation))))


def _as_lines(report: Plain, is_verbose: bool) -> Iterator[str]:
    for row in report["files"]:
        verdict = "ok" if row["ok"] else "FAIL"
        yield f"{verdict:4} {row['path']}: {', '.join(row['entry_points']) or 'no entry point'}"
        yield from (_INDENT + line for line in _details(row, is_verbose))
    yield from report["notes"]

    ok_count = sum(row["ok"] for row in report["files"])
    counts = f"{report['compiled']} compiled, {report['need_values']} need values"
    if report["not_compiled"]:
        counts += f", {report['not_compiled']} not compiled"
    yield f"{ok_count} of {len(report['files'])} files are ok; entry points: {counts}"


def _details(row: Plain, is_verbose: bool) -> Iterator[str]:
    if row["error"]:
        yield from row["error"].splitlines()
    else:
        for name, status in row["status"].items():
            if status == _NEEDS_VALUES:
                yield f"{name}: {status}, such as"
                yield from (f"  {line}" for line in row["tables"][name].splitlines())
            else:
                yield f"{name}: {status}"
    if is_verbose:
        for host_code in row["left_out"]:
            yield "{path}:{line}: left out {name}: {reason}".format_map(host_code)
