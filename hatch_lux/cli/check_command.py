import json
import os
from argparse import Namespace
from dataclasses import replace
from pathlib import Path
from typing import Any

from lux_runtime.model.compilation import FILE_TYPES, file_type_by_suffix
from lux_runtime.model.signature import Signature

from .. import pipeline
from ..config import load, pyproject
from ..config.model import Config
from ..config.project import Project
from ..config.values import TARGETS
from ..errors import ConfigError
from ..plan import discover
from ..plan.model import KernelFile

_QUICK_TARGET = ("sm_80",)


def run(options: Namespace) -> int:
    project, found = _inputs(options)
    checked = pipeline.check(project, found)
    compiled: dict[str, dict[str, Signature]] = {}
    for request, outcome in checked.results.outcomes.items():
        for signature in outcome.compiled.signatures if outcome.compiled else ():
            compiled.setdefault(request.sources.main, {}).setdefault(signature.name, signature)
    rows = [_row(file, checked, compiled.get(file.name, {})) for file in checked.files]
    if options.json:
        print(json.dumps({"files": rows, "notes": checked.notes}, indent=2))
    else:
        for row in rows:
            entry_points = ", ".join(row["entry_points"]) or "no entry point"
            print(f"{'ok  ' if row['ok'] else 'FAIL'} {row['path']}: {entry_points}")
            for line in (row["error"] or "").splitlines():
                print(f"     {line}")
        print(*checked.notes, f"{len(rows) - len(checked.errors)} of {len(rows)} files are ok", sep="\n")
    return 1 if checked.errors else 0


def _row(file: KernelFile, checked: pipeline.Checked, compiled: dict[str, Signature]) -> dict[str, Any]:
    error = checked.errors.get(file.name)
    return {
        "path": file.name,
        "ok": error is None,
        "entry_points": [it.name for it in file.declarations],
        "error": error and str(error),
        "line": getattr(error, "line", None),
        "language": FILE_TYPES[file.file_type].language,
        "signatures": {
            it.name: [str(part) for part in compiled.get(it.name, it).parameters] for it in file.declarations
        },
    }


def _inputs(options: Namespace) -> tuple[Project, list[KernelFile]]:
    problems = [f"there is no {path}" for path in (*options.paths, *options.include_dirs) if not os.path.exists(path)]
    targets = TARGETS.read([word for given in options.targets for word in given.split(",")], "--target", problems)
    if problems:
        raise ConfigError.listing("The command line", problems)
    first = Path(options.paths[0])
    first = first.parent if first.name == "pyproject.toml" else first
    if (
        len(options.paths) == 1
        and (first / "pyproject.toml").exists()
        and pyproject.is_configured(pyproject.read(first))
    ):
        project = Project.load(first)
        config = project.config
        config = replace(config, cuda=replace(config.cuda, targets=targets or config.cuda.targets))
        config = replace(config, include_dirs=(*config.include_dirs, *map(os.path.abspath, options.include_dirs)))
        project = replace(project, config=config)
        return project, discover.find(project)
    # Nothing is shipped, so files keep the names that they were given by, and each is a family of its own.
    cuda = load.load({})[0].cuda
    config = Config(
        cuda=replace(cuda, targets=targets or cuda.targets or _QUICK_TARGET), include_dirs=tuple(options.include_dirs)
    )
    found = dict(pair for path in options.paths for pair in _files(Path(path)))
    if not found:
        raise discover.no_kernel_error(options.paths)
    files = [
        KernelFile(name, folder, f"file{index}", file_type)
        for index, (name, (folder, file_type)) in enumerate(found.items())
    ]
    return Project(Path.cwd(), config), files


def _files(path: Path) -> list[tuple[str, tuple[str, str]]]:
    folder = path if path.is_dir() else path.parent
    paths = (
        [path / below / leaf for below, leaves in discover.walk(path) for leaf in leaves] if path.is_dir() else [path]
    )
    names = (Path(os.path.normpath(found)).as_posix() for found in paths)
    return [(name, (folder.as_posix(), file_type)) for name in names if (file_type := file_type_by_suffix(name))]
