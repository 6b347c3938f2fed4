"""NVRTC's precompiled headers, made by the first compile of a batch and used by all of them."""

import os
import re
from collections.abc import Collection, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory

from lux_runtime.model.compilation import Request
from lux_runtime.model.variants import MACROS

from ..cuda import unit
from ..cuda.toolchain import code_page, compilers, nvrtc_library, toolkit
from ..text.pieces import without_comments_and_literals

_HEAP_BYTES = 1 << 30  # This is only address space. CUDA 13's libcu++ overflows NVRTC's default of 256 MiB.
_PREAMBLE_HEADER = "lux-preamble.h"
_USER_TEXT_PREFIX = "lux-"  # The front end gives such names to the main file and to the user's headers.
# No library looks at these macros. They can be defined after the headers, so that variants can share those.
_MACROS_OF_AXES = tuple(MACROS.values())
_OPEN_FILES = "/proc/self/fd"


def late_macros(request: Request, macros: frozenset[str]) -> frozenset[str]:
    """Return the macros that no header of CUDA's mentions. Variants that differ only in those can share headers."""
    if request.sources.libraries or not macros:  # With a library of the user's, none is known to be safe.
        return frozenset()
    names = frozenset(name for name in macros if not name.startswith("_"))
    return names - _in_cudas_headers(names)


@cache
def _in_cudas_headers(names: frozenset[str]) -> frozenset[str]:
    mentioned: set[str] = set()
    for folder in toolkit.include_dirs():
        for path in filter(Path.is_file, Path(folder).rglob("*")):
            text = path.read_text("latin-1")
            mentioned.update([name for name in names - mentioned if _is_in_the_code(name, text)])
    return frozenset(mentioned)


def _word(name: str) -> re.Pattern[str]:
    return re.compile(rf"{name}\b(?<!\w{name})")  # One that begins with the name is searched for far faster.


def _is_in_the_code(name: str, text: str) -> bool:
    word = _word(name)
    # The quick tests come first.
    return name in text and bool(word.search(text)) and bool(word.search(without_comments_and_literals(text)))


@dataclass(frozen=True)
class _Preamble:
    """All that shapes the precompiled headers. They serve only a compile whose preamble is equal."""

    text: str
    # A shim for one file's host code may hide a header that the library wants too, so these count as well.
    supplied_texts: dict[str, str]
    target: str
    options: list[str]

    def compile(self, texts: Mapping[str, str], body: str, pch_option: str) -> compilers.Output:
        main = f'#include "{_PREAMBLE_HEADER}"\n#pragma nv_hdrstop\n{body}'
        all_texts = {**texts, _PREAMBLE_HEADER: self.text, compilers.MAIN: main}
        return compilers.nvrtc_pass(all_texts, self.target, [*self.options, pch_option])


class PrecompiledHeaders:
    """The headers of one batch: these #include lines, read before the params in `late_macros` are defined."""

    def __init__(self, includes: str, late_macros: Collection[str], cleanup: ExitStack) -> None:
        self._late_macros = late_macros
        self._includes = includes
        self._cleanup = cleanup
        # The first compile's preamble and its file, which is None if the headers could not be precompiled.
        # A run for debugging information has its own, so the key is whether it is such a run.
        self._precompiled: dict[bool, tuple[_Preamble, str | None]] = {}
        self._has_run_for_debugging = False

    def nvrtc_pass(self, texts: Mapping[str, str], target: str, options: Sequence[str]) -> compilers.Output:
        """Run NVRTC with the precompiled headers. If that fails, run it without, for the user's line numbers."""
        prelude, library, body = texts[compilers.MAIN].partition(unit.LIBRARY)
        text = prelude + library + self._includes
        supplied_texts = {name: text for name, text in texts.items() if not name.startswith(_USER_TEXT_PREFIX)}
        late_options = self._late_options(options, [text, *supplied_texts.values()])
        preamble = _Preamble(
            text=text,
            supplied_texts=supplied_texts,
            target=target,
            options=[option for option in options if option not in late_options],
        )
        is_debug = "-G" in options
        if is_debug and not self._has_run_for_debugging:  # Most batches have only one such run, for their classes.
            self._has_run_for_debugging = True
            return compilers.nvrtc_pass(texts, target, options)
        if is_debug not in self._precompiled:
            self._precompiled[is_debug] = preamble, self._precompile(preamble, texts)
        first_preamble, path = self._precompiled[is_debug]
        if path and preamble == first_preamble:
            macros = "".join(map(_as_define, late_options))
            output = preamble.compile(texts, macros + body, f"--use-pch={path}")
            if output.ptx is not None:
                return output
        return compilers.nvrtc_pass(texts, target, options)

    def _late_options(self, options: Sequence[str], own_texts: list[str]) -> list[str]:
        """Return the options whose macros can be defined after the headers, since none of our texts needs them."""
        starts = _starts_of([*_MACROS_OF_AXES, *self._late_macros])
        other_options = [option for option in options if not option.startswith(starts)]
        earlier = "\n".join(own_texts + other_options)
        if any(_word(name).search(earlier) for name in self._late_macros):
            starts = _starts_of(_MACROS_OF_AXES)
        return [option for option in options if option.startswith(starts)]

    def _precompile(self, preamble: _Preamble, texts: Mapping[str, str]) -> str | None:
        """Return the path of the precompiled headers, or None if NVRTC made none."""
        nvrtc_library.for_options(preamble.options).reserve_for_precompiled_headers(_HEAP_BYTES)
        code_page.shorten_temporary_folder()
        folder = TemporaryDirectory(prefix="lux-", ignore_cleanup_errors=True)
        path = Path(self._cleanup.enter_context(folder), "headers.pch")
        output = preamble.compile(texts, body="", pch_option=f"--create-pch={path}")
        if output.ptx is None or not path.exists():
            return None
        if os.name == "nt" or not Path(_OPEN_FILES).is_dir():  # Wine shows the /proc of its host.
            return str(path)
        # The file is deleted while it is open, so that a worker that is killed leaves no hundreds of megabytes behind.
        file = self._cleanup.enter_context(path.open("rb"))
        folder.cleanup()
        return f"{_OPEN_FILES}/{file.fileno()}"


def _starts_of(macros: Collection[str]) -> tuple[str, ...]:
    return tuple(f"-D{name}=" for name in macros)


def _as_define(option: str) -> str:
    name, _, value = option.removeprefix("-D").partition("=")
    return f"#define {name} {value}\n"
