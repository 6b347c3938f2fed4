"""CUDA compiles that begin with the same heavy headers run as one batch, which reads those headers once.

Reading CUB or libcu++ is four fifths of such a compile. NVRTC can precompile headers, for about the cost of
reading them, but the result serves only the process that made it, one target and one set of options.
The compiler sees the same tokens either way, so a binary does not depend on the batch that it was in.
"""

import re
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from functools import lru_cache, partial
from pathlib import Path
from tempfile import TemporaryDirectory

from lux_runtime.compiler import readers
from lux_runtime.compiler.cuda import compilers, front_end, probe, stand_ins, toolkit
from lux_runtime.compiler.text import files
from lux_runtime.compiler.text.preprocessor import macros_of
from lux_runtime.compiler.text.tokens import lines, spell
from lux_runtime.model.compilation import Compiled, Request, Sources

_LONGEST = 24  # Longer ones gain little more, and report progress late.
_HEAP_BYTES = 1 << 30  # Address space for NVRTC's use. CUDA 13's libcu++ overflows its default of 256 MiB.
# These have include guards, so the user's own #include of one that is precompiled does nothing.
_GUARDED = re.compile(r"(?:cuda|cub|thrust|cooperative_groups)[/_.].*|mma\.h")
_GUARD = re.compile(r"# ?ifndef (\w+_(?:H|HPP|CUH)_*)\n# ?define \1")


def split(requests: Iterable[Request], workers: int) -> list[list[Request]]:
    """Batches, longest first, and never so long that a worker would be left idle."""
    kin: dict[Hashable, list[Request]] = defaultdict(list)
    for request in requests:
        kin[_kinship(request) or request].append(request)
    longest = min(_LONGEST, -(-sum(len(group) for group in kin.values() if len(group) > 1) // workers)) or 1
    counts = ((group, -(-len(group) // longest)) for group in kin.values())
    return sorted((group[start::count] for group, count in counts for start in range(count)), key=len, reverse=True)


def _kinship(request: Request) -> Hashable:
    """What the compiles of a batch have in common. None for one that has nothing to share."""
    if request.file_type != "cuda" or request.settings.compiler == "nvcc":
        return None
    includes, choice = _leading_includes(request), request.specialization
    if not compilers.HEAVY.search(includes):
        return None
    architecture, dtype_header = request.target.partition("_")[2], front_end.DTYPE_HEADERS.get(choice.dtype or "")
    supplied = _stand_ins(request.sources)
    return includes, supplied, architecture, request.settings, choice.flags, choice.params, dtype_header


@lru_cache(maxsize=1)
def _stand_ins(sources: Sources) -> Hashable:
    """What the front end will most likely supply. A wrong guess costs only time."""
    text = "\n".join(text for _, text in sources.files)
    return stand_ins.prelude(text, ()), frozenset(stand_ins.for_host_code(text, is_program=False))


def _leading_includes(request: Request) -> str:
    """The library headers that come before anything of the user's, which might change what they mean."""
    sources, macros = request.sources, set(macros_of(request, None))
    texts, found, seen = dict(sources.files), [], set()

    def has_only_includes(name: str) -> bool:
        seen.add(name)
        rows = lines(texts[name], name)
        if (guard := _GUARD.fullmatch("\n".join(map(spell, rows[:2])))) and guard[1] not in macros:
            rows = rows[2:]
            macros.add(guard[1])
        for row in map(spell, rows):
            if re.fullmatch(r"# ?pragma once", row):
                continue
            spelled = match["name"] if (match := files.INCLUDE.fullmatch(row)) else ""
            if not spelled.startswith(("<", '"')):
                return False
            if own := files.resolve(spelled, name, sources.include_dirs, texts):
                if own in seen or not has_only_includes(own):
                    return False
            elif spelled[1:-1] in stand_ins.HEADERS or _GUARDED.fullmatch(spelled[1:-1]):
                found.append(f"#include <{spelled[1:-1]}>\n")
            else:
                return False
        return True

    has_only_includes(sources.main)
    return "".join(found)


@contextmanager
def compiler_for(batch: Sequence[Request]) -> Iterator[Callable[[Request], Compiled]]:
    if len(batch) == 1:
        yield readers.get(batch[0].file_type).compile
        return
    with ExitStack() as cleanup:
        yield partial(front_end.compile, first_pass=_Precompiled(_leading_includes(batch[0]), cleanup).nvrtc)


class _Precompiled:
    def __init__(self, includes: str, cleanup: ExitStack) -> None:
        self._includes, self._cleanup = includes, cleanup
        self._made_for: object = None
        self._path: str | None = None

    def nvrtc(self, texts: Mapping[str, str], target: str, options: Sequence[str]) -> compilers.Output:
        """Whatever goes wrong, a compile without these headers has the last word, and the user's line numbers."""
        prelude, library, rest = texts[compilers.MAIN].partition(probe.LIBRARY)
        preamble = prelude + library + self._includes
        # No library looks at our own macros, so they can wait, and variants can share the headers.
        ours = [option for option in options if option.startswith(("-DLUX_DTYPE=", "-DLUX_SIZE="))]
        common = [option for option in options if option not in ours]

        def run(body: str, option: str) -> compilers.Output:
            main = f'#include "lux-preamble.h"\n#pragma nv_hdrstop\n{body}'
            given = {**texts, "lux-preamble.h": preamble, compilers.MAIN: main}
            return compilers.nvrtc_pass(given, target, [*common, option])

        # A stand-in for one file's host code may hide a header that the library wants too.
        supplied = {name: text for name, text in texts.items() if not name.startswith("lux-")}
        wanted = preamble, supplied, target, common
        if self._made_for is None:
            self._made_for, self._path = wanted, self._make(run)
        if self._path and self._made_for == wanted:
            macros = "".join(f"#define {option[2:].replace('=', ' ', 1)}\n" for option in ours)
            output = run(macros + rest, f"--use-pch={self._path}")
            if output.ptx is not None:
                return output
        return compilers.nvrtc_pass(texts, target, options)

    def _make(self, run: Callable[[str, str], compilers.Output]) -> str | None:
        with suppress(AttributeError, RuntimeError):  # Before CUDA 12.8 there is no such function.
            toolkit.nvrtc().nvrtcSetPCHHeapSize(_HEAP_BYTES)
        folder = TemporaryDirectory(prefix="lux-", ignore_cleanup_errors=True)
        path = Path(self._cleanup.enter_context(folder), "headers.pch")
        if run("", f"--create-pch={path}").ptx is None or not path.exists():
            return None
        if not Path("/proc/self/fd").is_dir():
            return str(path)
        # The file does without a name, so that a worker that is killed leaves no hundreds of megabytes behind.
        file = self._cleanup.enter_context(path.open("rb"))
        folder.cleanup()
        return f"/proc/self/fd/{file.fileno()}"
