"""`lux check`: compiles a project, a folder or files, and writes nothing."""

import json
import os
from argparse import Namespace
from collections import defaultdict
from dataclasses import replace
from pathlib import Path
from typing import Any

from lux_runtime.model.compilation import file_type_by_suffix
from lux_runtime.model.errors import CompileError
from lux_runtime.model.signature import Signature

from .. import pipeline
from ..config import load, pyproject
from ..config.model import Config
from ..config.project import Project
from ..config.values import TARGETS
from ..errors import ConfigError
from ..plan import discover
from ..plan.model import KernelFile

Row = dict[str, Any]

_QUICK_TARGETS = ("sm_80",)


def run(options: Namespace) -> int:
    project, files = _inputs(options)
    checked = pipeline.check(project, files)
    signatures = _compiled_signatures(checked)
    rows = [_row(file, checked, signatures[file.name]) for file in checked.files]
    if options.json:
        print(json.dumps({"files": rows, "notes": checked.notes}, indent=2))
    else:
        for row in rows:
            _print_row(row)
        for note in checked.notes:
            print(note)
        print(f"{len(rows) - len(checked.errors)} of {len(rows)} files are ok")
    return 1 if checked.errors else 0


def _inputs(options: Namespace) -> tuple[Project, list[KernelFile]]:
    mistakes = [f"there is no {path}" for path in (*options.paths, *options.include_dirs) if not os.path.exists(path)]
    target_words = [word for given in options.targets for word in given.split(",")]
    targets = TARGETS.read(target_words, "--target", mistakes)
    if mistakes:
        raise ConfigError.listing("The command line", mistakes)
    if root := _project_root(options.paths):
        project = _with_options(Project.load(root), targets, options.include_dirs)
        return project, discover.find(project)
    return _stand_in_project(targets, options.include_dirs), _loose_files(options.paths)


def _project_root(paths: list[str]) -> Path | None:
    """The root of a project that configures hatch-lux, if the only path is that root or its pyproject.toml."""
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


def _stand_in_project(targets: tuple[str, ...], include_dirs: list[str]) -> Project:
    """A project in the current folder, for files that belong to none."""
    from_environment, _ = load.load({})
    config = Config(include_dirs=tuple(include_dirs))
    return Project(Path.cwd(), config.with_cuda_targets(targets or from_environment.cuda.targets or _QUICK_TARGETS))


def _loose_files(paths: list[str]) -> list[KernelFile]:
    """Nothing is shipped, so files keep the names that they were given by, and each is a family of its own."""
    folders_by_name: dict[str, Path] = {}
    for path in map(Path, paths):
        if path.is_dir():
            folders_by_name |= {_name_of(path / file): path for file in discover.files_below(path)}
        else:
            folders_by_name[_name_of(path)] = path.parent
    files: list[KernelFile] = []
    for name, folder in folders_by_name.items():
        if file_type := file_type_by_suffix(name):
            family = f"file{len(files)}"
            files.append(KernelFile(name=name, folder=folder.as_posix(), family=family, file_type=file_type))
    if not files:
        raise discover.no_kernel_error(paths)
    return files


def _name_of(path: Path) -> str:
    return Path(os.path.normpath(path)).as_posix()


def _compiled_signatures(checked: pipeline.Checked) -> dict[str, dict[str, Signature]]:
    """For each file's name, the first signature that each of its entry points was compiled with."""
    signatures: dict[str, dict[str, Signature]] = defaultdict(dict)
    for request, outcome in checked.results.outcomes.items():
        if outcome.compiled:
            for signature in outcome.compiled.signatures:
                signatures[request.sources.main].setdefault(signature.name, signature)
    return signatures


def _row(file: KernelFile, checked: pipeline.Checked, signatures: dict[str, Signature]) -> Row:
    error = checked.errors.get(file.name)
    parameters = {}
    for declaration in file.declarations:
        best_known = signatures.get(declaration.name, declaration)
        parameters[declaration.name] = [str(parameter) for parameter in best_known.parameters]
    return {
        "path": file.name,
        "ok": error is None,
        "entry_points": [declaration.name for declaration in file.declarations],
        "error": str(error) if error else None,
        "line": error.line if isinstance(error, CompileError) else None,
        "language": file.language,
        "signatures": parameters,
    }


def _print_row(row: Row) -> None:
    verdict = "ok" if row["ok"] else "FAIL"
    entry_points = ", ".join(row["entry_points"]) or "no entry point"
    print(f"{verdict:4} {row['path']}: {entry_points}")
    if row["error"]:
        for line in row["error"].splitlines():
            print(f"     {line}")
