"""CUDA compiles that have heavy headers in common run as one batch, which reads those headers once.

Reading CUB or libcu++ is four fifths of such a compile. NVRTC can precompile headers, for about the cost of
reading them, but the result serves only the process that made it, one target and one set of options.
The compiler sees the same tokens either way, so a binary does not depend on the batch that it was in.
Within a batch, the variants of a template share more than that: see `joint_runs`.
"""

import re
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import lru_cache

from lux_runtime.model.compilation import Compiled, Request
from lux_runtime.model.errors import LuxError
from lux_runtime.model.variants import Specialization, Values

from ..cuda.include import dtype_spellings, host_headers, shims
from ..cuda.include.needs import usage_of
from ..cuda.include.shims import is_standard
from ..cuda.scan.operands import named_by_params
from ..cuda.scan.scanner import Scan, unnamed_macros
from ..cuda.toolchain import compilers
from ..options.defines import macros_of
from ..text import files
from ..text.pieces import pieces
from ..text.tokens import Token, spell
from .joint_runs import JointRuns
from .precompiled_headers import PrecompiledHeaders, late_macros

# These have include guards, so the user's own #include of one that is precompiled does nothing.
_GUARDED_LIBRARY_HEADER = re.compile(r"(?:cuda|cub|thrust|cooperative_groups)[/_.].*|mma\.h")
_INCLUDE_GUARD = re.compile(r"# ?ifndef (?P<macro>\w+_(?:H|HPP|CUH)_*)\n# ?define (?P=macro)")
_INCLUDE_GUARD_LINES = 2
_IF_NOT_DEFINED = re.compile(r"# ?ifndef (?P<macro>[A-Za-z]\w*)")  # The compiler's own macros begin with `_`.
_PYTORCH_FOLDERS = ("ATen/", "c10/", "torch/")
_PRAGMA_ONCE = re.compile(r"# ?pragma once")


def key_of(request: Request) -> Hashable:
    """Return what the compiles of a batch have in common, or None for a compile that has nothing to share."""
    if request.settings.compiler == "nvcc":
        return None
    includes = _leading_includes(request)
    if not compilers.HEAVY.search(includes):
        return _key_of_variants(request)
    specialization = request.specialization
    architecture = request.target.partition("_")[2]  # sm_80 and compute_80 can share headers.
    return (
        includes,
        _likely_shims(request),
        request.sources.libraries,
        architecture,
        request.settings,
        specialization.flags,
        repr(_params_that_headers_may_see(request)),
        dtype_spellings.includes(request),
    )


def _key_of_variants(request: Request) -> Hashable:
    """Return what the variants of a joint run have in common, for a file whose headers cannot be precompiled."""
    sources = request.sources
    if not sources.libraries and not any(compilers.HEAVY.search(text) for _, text in sources.files):
        return None
    macros = _likely_macros(request)
    unnamed = unnamed_macros(request, macros)
    named = tuple((name, body) for name, body in macros.items() if name not in unnamed)
    return request.replace(specialization=Specialization()), named, dtype_spellings.includes(request)


def _likely_macros(request: Request) -> dict[str, str]:
    not_macros = dict(request.specialization.params).keys() - _macros_among_params(request)
    return macros_of(request, request.specialization.dtype, excluded=not_macros)


def _params_that_headers_may_see(request: Request) -> Values:
    """Guess which params the headers depend on. A wrong guess costs only time."""
    macros = _macros_among_params(request)
    early = macros - late_macros(request, macros)
    if request.sources.libraries:  # None is late, and a joint run shows whether a library looks at these.
        early -= unnamed_macros(request, _likely_macros(request)) & named_by_params(request)
    return tuple((name, value) for name, value in request.specialization.params if name in early)


def _macros_among_params(request: Request) -> frozenset[str]:
    specialization = request.specialization
    if not specialization.params:
        return frozenset()
    # One reading of the file serves all of its variants, so it is made without their values.
    names = tuple((name, 1) for name, _ in specialization.params)
    nameless = Specialization(flags=specialization.flags, params=names, operands=specialization.operands)
    return frozenset(dict(names)) - _not_macros(request.replace(target="", specialization=nameless))


@lru_cache(maxsize=16)
def _not_macros(request: Request) -> frozenset[str]:
    try:
        return frozenset(Scan(request).not_macros)
    except LuxError:
        return frozenset()  # Its compile will report that.


def _likely_shims(request: Request) -> Hashable:
    """Guess what the front end will supply. A wrong guess costs only time."""
    usage = usage_of(request)
    return shims.prelude(usage), frozenset(host_headers.shims_for(usage.headers))


@contextmanager
def compiler_for(batch: Sequence[Request]) -> Iterator[Callable[[Request], Compiled]]:
    """Give a function that compiles the requests of this batch."""
    with ExitStack() as cleanup:
        run: compilers.NvrtcPass = compilers.nvrtc_pass
        includes = _leading_includes(batch[0])
        if compilers.HEAVY.search(includes):
            late = {name for request in batch for name in late_macros(request, _macros_among_params(request))}
            run = PrecompiledHeaders(includes, late, cleanup).nvrtc_pass
        yield JointRuns(batch, run).compile


def _leading_includes(request: Request) -> str:
    """Return the libraries' #include lines, up to the first line that might change what a later header means."""
    reader = _IncludeReader(request)
    reader.read_file(request.sources.main)
    includes = "".join(f"#include <{header}>\n" for header in reader.library_headers)
    # If a header defines such a macro after all, nothing is precompiled, and each compile reads its own headers.
    checks = "".join(f"#ifdef {macro}\n#error\n#endif\n" for macro in reader.taken_for_undefined)
    return includes + checks


def _leading_lines(text: str, name: str) -> list[list[Token]]:
    """Return the tokens of each directive, up to and with those of the first run of code."""
    lines = []
    for piece in pieces(text, name):
        if piece.tokens:
            lines.append(piece.tokens)
            if not piece.is_directive:
                break
    return lines


class _IncludeReader:
    """Reads a file and the user's headers in the compiler's order, for as long as they do nothing but include."""

    def __init__(self, request: Request) -> None:
        self.library_headers: list[str] = []
        self.taken_for_undefined: list[str] = []  # The macros of each `#ifndef` that was entered.
        self._has_libraries = bool(request.sources.libraries)
        self._texts = dict(request.sources.files)
        self._include_dirs = request.sources.include_dirs
        self._macros = set(macros_of(request, None))
        self._seen: set[str] = set()
        self._entered: list[str] = []

    def read_file(self, name: str) -> bool:
        """Return whether the file holds only includes, so that reading may go on after it."""
        self._seen.add(name)
        token_lines = _leading_lines(self._texts[name], name)
        opening = "\n".join(map(spell, token_lines[:_INCLUDE_GUARD_LINES]))
        guard = _INCLUDE_GUARD.fullmatch(opening)
        if guard and guard["macro"] not in self._macros:
            self._macros.add(guard["macro"])
            token_lines = token_lines[_INCLUDE_GUARD_LINES:]
        return all(self._read_line(spell(tokens), name) for tokens in token_lines)

    def _read_line(self, line: str, includer: str) -> bool:
        """Return whether reading may go on after this line."""
        if _PRAGMA_ONCE.fullmatch(line):
            return True
        if (condition := _IF_NOT_DEFINED.fullmatch(line)) and condition["macro"] not in self._macros:
            self._entered.append(condition["macro"])
            return True
        include = files.INCLUDE.fullmatch(line)
        if not include:
            return False
        spelled = include["name"]
        if not files.is_header_name(spelled):
            return False
        if own_header := files.resolve(spelled, includer, self._include_dirs, self._texts):
            return own_header not in self._seen and self.read_file(own_header)
        header = files.unquoted(spelled)
        is_a_pytorch_shim = header.startswith(_PYTORCH_FOLDERS) and not self._has_libraries
        if is_standard(header) or is_a_pytorch_shim or _GUARDED_LIBRARY_HEADER.fullmatch(header):
            self.library_headers.append(header)
            self.taken_for_undefined = list(self._entered)
            return True
        return False
