"""`lux build`: generates the kernels' package in the source tree."""

import json
from argparse import Namespace

from .. import pipeline
from ..config import backends, pyproject
from ..config.project import Project


def run(options: Namespace) -> int:
    project = Project.load(options.project)
    built = pipeline.build(project)
    _warn_of_a_backend_that_skips_the_kernels(pyproject.read(project.root))
    if options.json:
        report = {"module": project.module, "output": str(project.output), **built.summary}
        print(json.dumps(report, indent=2))
    return 0


def _warn_of_a_backend_that_skips_the_kernels(document: pyproject.TomlTable) -> None:
    backend = backends.named(document)
    if backend == backends.WRAPPER or backends.has_a_hook(backend) or backends.is_in_the_tree(document):
        return
    pipeline.to_stderr(
        f"warning: {backend} does not build kernels, so its wheel may have none, or stale ones. "
        f'Set build-backend = "{backends.WRAPPER}", and wraps = {json.dumps(backend)} in [tool.lux]'
    )
