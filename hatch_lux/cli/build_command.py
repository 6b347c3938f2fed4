"""`lux build`: generates the kernels' package in the source tree."""

import json
from argparse import Namespace

from .. import pipeline
from ..config.project import Project


def run(options: Namespace) -> int:
    project = Project.load(options.project)
    built = pipeline.build(project)
    if options.json:
        report = {"module": project.module, "output": str(project.output), **built.summary}
        print(json.dumps(report, indent=2))
    return 0
