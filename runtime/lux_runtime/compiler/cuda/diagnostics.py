"""Reading a CUDA compiler's log: its errors, its warnings, and what the user can do about a failure."""

from __future__ import annotations

import re
from collections.abc import Collection
from typing import NamedTuple

from ...model.compilation import Request
from ...model.errors import CompileError
from ...model.variants import Specialization
from . import probe, toolkit
from .compilers import MAIN

# NVIDIA's front end writes `path(line): `, where other tools write `path:line: `.
_NVIDIA_PLACE = re.compile(r"^(?P<path>\S.*?)\((?P<line>\d+)\): (?=[\w ]*(?:error|warning|remark))", re.MULTILINE)
_ERROR = re.compile(r"^(?P<path>\S.*?):(?P<line>\d+):(?:\d+:)? (?:catastrophic |fatal )?error", re.MULTILINE)
_WARNING_WITH_DETAILS = re.compile(
    r"^(?P<summary>(?:\S[^:\n]*(?::\\[^:\n]*)?:\d+: warning|Remark: ).*)"
    r"(?:\n(?:[ \t].*|.*\): note.*)?$)*\n?",  # Its source line, its notes and its trail of instantiations.
    re.MULTILINE,
)
# 177 and 550 are about names that are never used.
_NOTABLE_WARNING = re.compile(r"^\S.*?:\d+: warning(?! #(?:177|550)-D).*", re.MULTILINE)
_CLOSING_SUMMARY = re.compile(r"\n+(?:Compilation terminated\.|\d+ [\w ]*errors? detected in.*)")

_MISSING_HEADER = re.compile(r'(?:cannot|could not) open source file "(?P<name>[^"]+)"')
_MENTION_OF_HOST_CODE = re.compile(r'__host__|host code|namespace "std"|calling a __global__|kernel launch')
_CUDA_HEADER_PREFIXES = ("cuda", "cub/", "crt/", "nv/", "mma.h", "cooperative_groups")
_HOST_HEADER_PREFIXES = ("sys/", "thrust/")
_HOST_CODE_ADVICE = (
    "NVRTC cannot compile this much host code; nvcc would take it. Put nvcc on PATH with "
    'compiler = "auto", or move the host code to another file.'
)


class Place(NamedTuple):
    path: str
    line: int


def tidied(log: str, main: str, own_files: Collection[str]) -> str:
    """The log with places as `path:line:`, the user's name for the main file, and no warnings from libraries.

    Those run to pages, and would bury an error. One that names a file of the user's stays.
    """

    def keep_if_own(warning: re.Match[str]) -> str:
        summary = warning["summary"]
        is_own = any(summary.startswith(f"{name}:") or f" {name})" in summary for name in own_files)
        return warning[0] if is_own else ""

    log = _NVIDIA_PLACE.sub(r"\g<path>:\g<line>: ", log)
    log = _WARNING_WITH_DETAILS.sub(keep_if_own, log)
    return log.replace(MAIN, main).strip()


def error_places(log: str) -> list[Place]:
    return [Place(error["path"], int(error["line"])) for error in _ERROR.finditer(log)]


def warnings_in(log: str, own_files: Collection[str]) -> list[str]:
    """The first line of each warning about the user's files."""
    return [warning for warning in _NOTABLE_WARNING.findall(log) if warning.partition(":")[0] in own_files]


def failure(log: str, request: Request) -> CompileError:
    """The log as an error at the first place that it blames."""
    message = _CLOSING_SUMMARY.sub("", log)
    if "LUX_DTYPE" in message and not request.specialization.dtype:
        message += "\nLUX_DTYPE is defined where the kernel's table lists dtypes."
    context = f"{request.sources.main}, compiled for {request.target}"
    if request.specialization != Specialization():
        context += f", variant {request.specialization}"
    message += f"\n({context})"

    places = error_places(log)
    if not places:
        return CompileError(message, request.sources.main)
    return CompileError(message, places[0].path, places[0].line)


def may_be_nvrtcs_fault(error: CompileError, own_files: Collection[str]) -> bool:
    """Whether the error can come from what NVRTC lacks, rather than from a mistake in the file."""
    message = str(error)
    is_in_a_library = error.path != probe.FILE and error.path not in own_files
    lacks_an_overload = "instance of overloaded function" in message  # The stand-ins have fewer overloads.
    lacks_a_header = _MISSING_HEADER.search(message) is not None
    mentions_host_code = _MENTION_OF_HOST_CODE.search(message) is not None
    return is_in_a_library or lacks_an_overload or lacks_a_header or mentions_host_code


def with_advice(error: CompileError) -> CompileError:
    """For an error of NVRTC's, when nvcc cannot take over."""
    if missing := _MISSING_HEADER.search(str(error)):
        advice = _advice_for_missing_header(missing["name"])
    elif _MENTION_OF_HOST_CODE.search(str(error)):
        advice = _HOST_CODE_ADVICE
    else:
        return error
    return CompileError(f"{error}\n{advice}", error.path, error.line)


def _advice_for_missing_header(name: str) -> str:
    if name.startswith(_CUDA_HEADER_PREFIXES):
        _, major, _ = toolkit.nvrtc().nvrtcVersion()
        return f"If that is one of CUDA's headers, install them: {toolkit.INSTALL.get(str(major))}"
    if name.startswith("curand"):
        return "Add nvidia-curand-cu12 (nvidia-curand for toolkit 13) to the build's requirements."
    is_from_cpp_library = "." not in name
    if is_from_cpp_library or name.startswith(_HOST_HEADER_PREFIXES):
        return _HOST_CODE_ADVICE
    return "If that header is yours, list its folder in include-dirs. If it is the host's, nvcc would take it."
