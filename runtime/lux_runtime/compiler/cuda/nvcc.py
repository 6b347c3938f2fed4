"""Running nvcc on files held in memory, by way of a temporary folder."""

from __future__ import annotations

import os
import re
import subprocess
import tempfile
from collections.abc import Mapping, Sequence

from ...model import targets
from . import probe, toolkit
from .compilers import MAIN, Output

_MACROS_FILE = "lux-macros.h"
_DEPENDENCY_FILE = "lux.d"
_PTX_FILE = "lux.ptx"
_CUBIN_FILE = "lux.cubin"

_TO_PTX = (
    "-ptx",
    *("-MD", "-MF", _DEPENDENCY_FILE),
    "--expt-relaxed-constexpr",
    "--extended-lambda",
    "--frandom-seed=0",
    f"-include={_MACROS_FILE}",
    "-I.",
    MAIN,
    *("-o", _PTX_FILE),
)
_TO_CUBIN = ("-cubin", _PTX_FILE, "-o", _CUBIN_FILE)

_FOLDER_HASH = re.compile(r"(?P<prefix>_GLOBAL__N__|_INTERNAL_)[0-9a-f]{8}")
_PATH_IN_MAKE_RULE = re.compile(r"(?:\\ |\S)+")


def compile(files: Mapping[str, str], target: str, options: Sequence[str]) -> Output:
    toolkit.nvcc_version()  # This raises if there is no nvcc.
    # nvcc passes its command line through a shell, which would reinterpret a macro's text. So macros go in a file.
    macros = "".join(_as_directive(option) for option in options if option.startswith("-D"))
    other_options = [option for option in options if not option.startswith("-D")]
    command = [toolkit.nvcc() or "nvcc", f"-arch={target}", *other_options]

    with tempfile.TemporaryDirectory(prefix="lux-") as folder:
        _write_files(folder, {**files, _MACROS_FILE: macros})
        succeeded, log = _run([*command, *_TO_PTX], folder)
        if not succeeded:
            return Output(log)
        ptx = _read_ptx(folder)
        system_headers = tuple((path, toolkit.header_digest(path)) for path in _system_headers(folder))
        if targets.is_ptx(target):
            return Output(log=log, ptx=ptx, system_headers=system_headers)

        _write_files(folder, {_PTX_FILE: probe.strip(ptx)})
        succeeded, assembler_log = _run([*command, *_TO_CUBIN], folder)
        log += assembler_log
        if not succeeded:
            return Output(log)
        with open(os.path.join(folder, _CUBIN_FILE), "rb") as cubin:
            return Output(log=log, ptx=ptx, cubin=cubin.read(), system_headers=system_headers)


def _as_directive(define_option: str) -> str:
    definition = define_option.removeprefix("-D").replace("=", " ", 1)
    return f"#define {definition}\n"


def _write_files(folder: str, files: Mapping[str, str]) -> None:
    for name, text in files.items():
        path = os.path.normpath(os.path.join(folder, name))
        is_within_folder = path.startswith(os.path.join(folder, ""))
        if is_within_folder:
            os.makedirs(os.path.dirname(path), exist_ok=True)
            with open(path, "w", encoding="utf-8") as file:
                file.write(text)


def _run(command: list[str], folder: str) -> tuple[bool, str]:
    """Whether it succeeded, and what it printed."""
    process = subprocess.run(command, cwd=folder, capture_output=True, check=False)
    log = (process.stdout + process.stderr).decode(errors="replace")
    return process.returncode == 0, log.replace(folder, ".")


def _read_ptx(folder: str) -> str:
    """The PTX without the folder's name, and without the hash of it in internal names. Each build would differ."""
    with open(os.path.join(folder, _PTX_FILE), encoding="utf-8", errors="replace") as file:
        ptx = file.read().replace(folder, ".")
    return _FOLDER_HASH.sub(r"\g<prefix>00000000", ptx)


def _system_headers(folder: str) -> tuple[str, ...]:
    """The files outside the folder that nvcc has read."""
    with open(os.path.join(folder, _DEPENDENCY_FILE), encoding="utf-8", errors="surrogateescape") as rule:
        paths = {path.replace("\\ ", " ") for path in _PATH_IN_MAKE_RULE.findall(rule.read())}
    return tuple(sorted(path for path in paths if os.path.isabs(path) and not path.startswith(folder)))
