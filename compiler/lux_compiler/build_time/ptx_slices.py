"""The PTX of a run that served several variants, cut into what each variant's own run would give.

A slice has what the variant's probes lead to, and what no probe leads to. Its labels are numbered afresh.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from itertools import count, pairwise
from typing import NamedTuple

from ..cuda.toolchain.compilers import BEFORE_THE_CLASS
from ..reading import reachable

_SYMBOL = r"[A-Za-z_$][\w$]*+"
# The first line of a function, of a variable, or of a comment on either.
_START_OF_A_PART = re.compile(
    rf"\n(?:\t// \.(?:weak|globl)\t(?P<comment>{_SYMBOL})|// (?P<demoted>{_SYMBOL}) has been demoted"
    rf"|(?:\.\w+ )?\.entry (?P<kernel>{_SYMBOL})|(?:\.\w+ )?\.func +(?:\([^)]*\) )?(?P<function>{_SYMBOL})"
    rf"|(?:\.\w+ )?\.(?:global|const|shared) (?:[.\d]\S* )*(?P<variable>{_SYMBOL}))"
)
_OPERAND_THAT_IS_A_NAME = re.compile(rf"[\s\[({{,]({_SYMBOL})(?!\.)")
_NUMBERED_NAME = re.compile(r"\blux_[a-z]+_\d+\b")  # All that a variant's probes define has such a name.
_TAG = re.compile(r"_of_variant_(?P<variant>\d+)")
_NUMBER_OF_THE_FUNCTION = re.compile(r"(\$L__BB|__local_depot)\d+")
_START_OF_A_BODY = "\n{\n"


class Slice(NamedTuple):
    ptx: str
    # What its kernels have around them, in order, with None for each kernel that is the variant's alone.
    frame: tuple[str | None, ...]

    @property
    def has_own_kernel(self) -> bool:
        return None in self.frame


class _Part(NamedTuple):
    kind: str  # A group of `_START_OF_A_PART`, or empty for the text between such parts.
    symbol: str
    text: str

    @property
    def is_of_a_probe(self) -> bool:
        return bool(_TAG.search(self.symbol)) or BEFORE_THE_CLASS in self.symbol


def tagged(probes: str, variant: int) -> str:
    """Return the C++ of a variant's probes, with names that no other variant's have."""
    return _NUMBERED_NAME.sub(rf"\g<0>_of_variant_{variant}", probes)


def slices(ptx: str, variant_count: int) -> list[Slice]:
    """Return the slice of each variant, from the PTX of probes that were `tagged`."""
    parts = list(_parts(ptx))
    references = _references(parts)
    reached: list[set[str]] = [set() for _ in range(variant_count)]
    for symbol in references:
        if tag := _TAG.search(symbol):
            reached[int(tag["variant"])] |= reachable(symbol, references.__getitem__)
    user_counts = Counter(symbol for symbols in reached for symbol in symbols)

    def slice_of(symbols: set[str]) -> Slice:
        kept = [part for part in parts if part.symbol in symbols or part.symbol not in user_counts]
        code = [part for part in kept if part.kind in ("kernel", "function", "variable") and not part.is_of_a_probe]
        own_kernels = {part.symbol for part in code if part.kind == "kernel" and user_counts[part.symbol] == 1}
        variables = {part.symbol for part in code if part.kind == "variable"}
        frame: list[str | None] = []
        for part in code:
            frame.append(None if part.symbol in own_kernels else part.symbol)
            frame += [symbol for symbol in references[part.symbol] if symbol in variables]
        return Slice("".join(_renumbered(kept)), tuple(frame))

    return list(map(slice_of, reached))


def _parts(ptx: str) -> Iterator[_Part]:
    """Yield all of the text. A part begins with its line break, and the empty lines after it stand apart."""
    starts = list(_START_OF_A_PART.finditer(ptx))
    offsets = [*(start.start() for start in starts), len(ptx)]
    yield _Part("", "", ptx[: offsets[0]])
    for start, (begin, end) in zip(starts, pairwise(offsets), strict=True):
        assert start.lastgroup
        text = ptx[begin:end].rstrip("\n")
        yield _Part(start.lastgroup, start[start.lastgroup], text)
        if empty_lines := ptx[begin + len(text) : end]:
            yield _Part("", "", empty_lines)


def _references(parts: list[_Part]) -> dict[str, list[str]]:
    """Return the symbols that each symbol's parts name, in the order of their first use."""
    texts: dict[str, str] = defaultdict(str)
    for part in parts:
        if part.symbol:
            texts[part.symbol] += part.text
    references = {}
    for symbol, text in texts.items():
        names = dict.fromkeys(_OPERAND_THAT_IS_A_NAME.findall(text))
        references[symbol] = [name for name in names if name in texts]
    return references


def _renumbered(parts: Iterable[_Part]) -> Iterator[str]:
    """Yield each text without its tags. A function's labels hold its position among the functions of the module."""
    positions = count()
    for part in parts:
        text = _TAG.sub("", part.text) if part.is_of_a_probe else part.text
        if _START_OF_A_BODY in text:
            text = _NUMBER_OF_THE_FUNCTION.sub(rf"\g<1>{next(positions)}", text)
        yield text
