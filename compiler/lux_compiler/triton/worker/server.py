"""The worker's loop. Each job runs in a fork, so that nothing that a file does to Triton or to Python outlasts it."""

import gc
import json
import os
import sys
import traceback
from pathlib import Path
from typing import Any

from . import binary, device, errors, files, kernels
from .sources import SourceImporter


def serve() -> None:
    binary.prepare_triton()
    gc.freeze()  # A fork's collector then leaves Triton's pages shared.
    for line in sys.stdin:
        child = os.fork()
        if not child:
            _run_and_exit(Path(line.strip()).absolute())
        _, status = os.waitpid(child, 0)
        print(os.waitstatus_to_exitcode(status), flush=True)


def _run_and_exit(folder: Path) -> None:
    status = 1
    try:
        os.dup2(os.open(os.devnull, os.O_RDONLY), sys.stdin.fileno())
        log = os.open(folder / files.LOG, os.O_WRONLY | os.O_CREAT | os.O_APPEND)
        os.dup2(log, sys.stdout.fileno())
        os.dup2(log, sys.stderr.fileno())
        os.environ["TRITON_CACHE_DIR"] = str(folder / "cache")
        job = json.loads((folder / files.JOB).read_text())
        (folder / files.REPLY).write_text(json.dumps(_reply(job, folder)))
        status = 0
    except BaseException:
        traceback.print_exc()
    finally:
        os._exit(status)


def _reply(job: dict[str, Any], folder: Path) -> dict[str, Any]:
    importer = SourceImporter(job["files"], job["roots"], job["main"])
    device.install(job["capability"], job["shared_bytes"])
    reply: dict[str, Any]
    try:
        module = importer.import_main()
        if "params" in job:
            kernel = kernels.innermost(module, job["names"][0])
            reply = binary.compile(kernel, job["params"], job["options"], folder)
        else:
            reply = {"interfaces": kernels.interfaces(module, job["names"], job["options"])}
    except BaseException as error:
        reply = {"error": errors.located(error, job["files"], job["main"], importer.outside_modules)}
    return {**reply, "imports": sorted(importer.outside_modules)}
