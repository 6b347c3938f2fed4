import json
import sys
from argparse import Namespace
from collections import Counter
from importlib import import_module
from pathlib import Path

from lux_runtime.tools import parity

from ..config.project import PARITY_RECORD
from ..emit import output
from ..emit.parity_record import ParityRecord
from ..errors import ConfigError
from .packages import importable


def run(options: Namespace) -> int:
    package = importable(options.package)
    path = _project_root(package) / PARITY_RECORD if options.record else None
    record = ParityRecord.read(path) if path else ParityRecord()
    # The package's own runtime is the one that its users get, and the one whose Case its cases are.
    own = import_module(import_module(package).lux.verify.__module__)
    results: list[parity.Result] = list(own.run(package, options.backends))
    counts = Counter(result.status for result in results)
    if options.json:
        print(json.dumps({"results": [vars(result) for result in results]}, indent=2))
    else:
        print(parity.table(results))
        print(f"{counts['pass']} passed, {counts['fail']} failed, {counts['untried']} untried")
    if path:
        output.replace_file(path, record.updated(results).text().encode())
        print(f"lux: wrote {path}; commit it, and build again", file=sys.stderr)
    return 1 if counts["fail"] else 0


def _project_root(package: str) -> Path:
    """That of the current folder, or else of a package that is installed in place."""
    for start in (Path.cwd(), Path(import_module(package).__path__[0])):
        for folder in (start, *start.parents):
            if (folder / "pyproject.toml").exists():
                return folder
    raise ConfigError("--record writes beside pyproject.toml: run it in the project's folder")
