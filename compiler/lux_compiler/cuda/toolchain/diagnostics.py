"""Reading a CUDA compiler's log: its errors and its warnings."""

import re
from collections.abc import Collection, Sequence
from typing import NamedTuple

from lux_runtime.model.compilation import LeftOut, Request, Sources
from lux_runtime.model.errors import CompileError
from lux_runtime.model.variants import Specialization

from ...text import files
from .compilers import MAIN

PROBE_FILE = "<lux>"  # The probes stand in this file, probe n on line n + 1.
CALL_OF_HOST_CODE = re.compile(r"_Z13lux_host_codeILi(?P<number>\d+)EEvv")  # `host_code.cuts` writes these.
UNDEFINED_NAME = re.compile(r'identifier "(\w+)" is undefined')
# The user's files have their own names, so a line of MAIN is one of those that we put before them.
_PRELUDE = "<lux prelude>"
_MAIN_IN_A_LOCATION = re.compile(rf"(?:\./)?{re.escape(MAIN)}(?=[:(]\d)|(?<=\d of ){re.escape(MAIN)}")
_LOCATION_IN_THE_PRELUDE = re.compile(rf"^{_PRELUDE}:\d+: ", re.MULTILINE)
# NVIDIA's front end writes `path(line): `, where other tools write `path:line: `.
_NVIDIA_LOCATION = re.compile(r"^(?P<path>\S.*?)\((?P<line>\d+)\): (?=[\w ]*(?:error|warning|remark))", re.MULTILINE)
_ERROR = re.compile(
    r"^(?P<path>\S.*?):(?P<line>\d+):(?:\d+:)? (?:catastrophic |fatal )?error.*(?:\n(?:[ \t].*|.*\): note.*)?$)*",
    re.MULTILINE,
)
_INSTANTIATED_AT = re.compile(r"^\s.* at line (?P<line>\d+)(?: of (?P<path>.+))?$", re.MULTILINE)
_WARNING_WITH_DETAILS = re.compile(
    r"^(?P<summary>(?:\S[^:\n]*(?::\\[^:\n]*)?:\d+: warning|Remark: ).*)"
    r"(?:\n(?:[ \t].*|.*\): note.*)?$)*\n?",  # Its source line, its notes and its trail of instantiations.
    re.MULTILINE,
)
_NOTABLE_WARNING = re.compile(
    r"^(?P<path>\S.*?):(?P<line>\d+): warning"
    r"(?! #(?:177|550)-D)"  # These are about names that are never used.
    r"(?!.*\n\s*# *pragma +(?:GCC|clang|omp|warning)\b).*",  # These are for the host's compiler.
    re.MULTILINE,
)
_RAW_WARNING = re.compile(r"^(?P<path>\S.*?)\((?P<line>\d+)\): warning.*\n?.*", re.MULTILINE)
# The compiler lists each overload that does not fit, with its source line and a caret. Ours would fill pages.
_NOTE_ON_OUR_OVERLOAD = re.compile(r"^(?:\./)?lux_pytorch/\S+\(\d+\): note .*\n.*\n *\^\n", re.MULTILINE)
# A probe's own line says little to a user. What it names, they have written.
_QUOTED_PROBE = re.compile(
    r"^ .*\blux_(?:probe|report)_\d+\(\) \{ "
    r"(?:::lux_kernel\((?P<address>.*)\); \}+$|constexpr auto lux_value = \((?P<constant>.*?)\); constexpr int)?"
    r".*(?:\n *\^$)?",
    re.MULTILINE,
)
# These only follow from the error before them.
_CONSEQUENCE_IN_A_PROBE = re.compile(
    r'\n+<lux>:\d+: error: (?:an asm operand .*|no instance of function template "lux_kernel".*\n.*<error-type>.*)'
    r"(?:\n(?:[ \t].*|.*\): note.*))*"
)
_CLOSING_SUMMARY = re.compile(r"\n+(?:Compilation terminated\.|\d+ [\w ]*errors? detected in.*)")


class SourceLocation(NamedTuple):
    path: str
    line: int


class Error(NamedTuple):
    location: SourceLocation
    text: str  # With the lines that belong to it.
    instantiated_at: tuple[SourceLocation, ...]  # For an error in a template, from the innermost use to the outermost.

    @property
    def summary(self) -> str:
        return self.text.partition("\n")[0]

    @property
    def source_line(self) -> str:
        return self.text.partition("\n")[2].partition("\n")[0]

    @property
    def trail(self) -> tuple[SourceLocation, ...]:
        return self.location, *self.instantiated_at


class Cause(NamedTuple):
    """Host code that was left out, and that device code turns out to need."""

    left_out: LeftOut
    error: str  # The compiler's message about it, if there is one.


def tidied(log: str, sources: Sources) -> str:
    """Return the log with locations as `path:line:`, the user's name for the main file, and no warnings from libraries.

    Those run to pages, and would bury an error. One that names a file of the user's stays.
    """

    def keep_if_own(warning: re.Match[str]) -> str:
        summary = warning["summary"]
        is_own = any(summary.startswith(f"{name}:") or f" {name})" in summary for name, _ in sources.files)
        return warning[0] if is_own else ""

    log = _NVIDIA_LOCATION.sub(r"\g<path>:\g<line>: ", log)
    log = _NOTE_ON_OUR_OVERLOAD.sub("", log)
    log = _WARNING_WITH_DETAILS.sub(keep_if_own, log)
    return _MAIN_IN_A_LOCATION.sub(_PRELUDE, log).replace(MAIN, sources.main).strip()


def errors_in(log: str) -> list[Error]:
    errors = []
    for match in _ERROR.finditer(log):
        steps = _INSTANTIATED_AT.finditer(match[0])
        instantiated_at = tuple(SourceLocation(step["path"] or match["path"], int(step["line"])) for step in steps)
        errors.append(Error(_location(match), match[0].rstrip(), instantiated_at))
    return errors


def warnings_in(log: str, own_files: Collection[str]) -> list[tuple[SourceLocation, str]]:
    """Return the first line of each warning about the user's files, from a tidied log."""
    return [(_location(match), match[0]) for match in _NOTABLE_WARNING.finditer(log) if match["path"] in own_files]


def warns_of_an_instance(log: str, own_files: Collection[str]) -> bool:
    """Tell whether any of `warnings_in` came up while a template was instantiated."""
    warnings = (match[0] for match in _WARNING_WITH_DETAILS.finditer(log))
    return any(_INSTANTIATED_AT.search(text) and warnings_in(text, own_files) for text in warnings)


def all_warnings(raw_log: str) -> list[tuple[SourceLocation, str]]:
    """Return each warning with the line that it quotes, from a log that is not tidied."""
    return [(_location(match), match[0]) for match in _RAW_WARNING.finditer(raw_log)]


def _location(match: re.Match[str]) -> SourceLocation:
    return SourceLocation(match["path"], int(match["line"]))


def failure(log: str, request: Request, causes: Sequence[Cause] = ()) -> CompileError:
    """Return a tidied log as an error at the first location that it blames."""
    message = _message(log, causes)
    if "LUX_DTYPE" in message and not request.specialization.dtype:
        message += "\nLUX_DTYPE is defined where the kernel's table lists dtypes."
    main = request.sources.main
    context = f"{main}, compiled for {request.target}"
    if request.specialization != Specialization():
        context += f", variant {request.specialization}"

    errors = errors_in(message)
    message = _LOCATION_IN_THE_PRELUDE.sub(lambda _: f"{main}: in the code that hatch-lux puts before it: ", message)
    if not errors or errors[0].location.path == _PRELUDE:
        return CompileError(f"{message}\n({context})", main)
    # For an error in a library's template, the location is where the user's code uses that.
    first, own_files = errors[0], dict(request.sources.files)
    location = next((step for step in first.trail if step.path in own_files), None)
    if location is None and (line := files.line_that_includes(request.sources, first.location.path)):
        location = SourceLocation(main, line)
        message += f"\n{main}:{line}: note: {first.location.path} is included from here"
    return CompileError(f"{message}\n({context})", *(location or first.location))


def _message(log: str, causes: Sequence[Cause]) -> str:
    parts = []
    for code, error in causes:
        parts.append(
            f"{error}\n{code.path}:{code.line}: error: device code uses {code.name}, but {code.reason}".strip()
        )
    only_follows = CALL_OF_HOST_CODE.search(log) or any(cause.error for cause in causes)
    if not only_follows:
        log = _CONSEQUENCE_IN_A_PROBE.sub("", _CLOSING_SUMMARY.sub("", log))
        parts.append(_QUOTED_PROBE.sub(lambda probe: f"  {probe['address'] or probe['constant'] or ''}".rstrip(), log))
    return "\n".join(parts).strip()
