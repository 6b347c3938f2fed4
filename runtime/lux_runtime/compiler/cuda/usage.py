"""What the files of a request ask of the stand-ins, and where the stand-ins may fall short of it."""

from __future__ import annotations

import re
from collections.abc import Iterator
from functools import lru_cache

from ...model.compilation import Sources
from .. import libraries
from ..text import files
from ..text.pieces import without_comments_and_literals
from ..text.preprocessor import Preprocessed
from . import stand_ins
from .diagnostics import Place

_NAME = re.compile(r"\w+")
_NAME_IN_STD = re.compile(r"(?<!cuda::)\bstd\s*::\s*(\w+)")


def names_in(sources: Sources) -> frozenset[str]:
    """As `stand_ins.Usage` has them. Arms that are skipped count too, since the compiler may take them."""
    return frozenset().union(*(_names_in(text) for _, text in sources.files))


@lru_cache(maxsize=512)
def _names_in(text: str) -> frozenset[str]:
    code = without_comments_and_literals(text)
    return frozenset((*_NAME.findall(code), *(f"std::{name}" for name in _NAME_IN_STD.findall(code))))


def outside_headers(sources: Sources, preprocessed: Preprocessed) -> frozenset[str]:
    """The headers that the files include, and that neither they nor a library have."""
    gathered = files.Gathered(sources)
    headers = set(preprocessed.outside_headers)
    for includer, text in sources.files:
        direct, indirect = files.header_names(text)
        standard = [name for name in indirect if name.startswith("<") and "." not in name]
        for spelled in filter(files.is_header_name, (*direct, *standard)):
            if not gathered.find(spelled, includer):
                headers.add(files.unquoted(spelled))
    return frozenset(header for header in headers if not libraries.has(sources.libraries, header))


def doubtful_conditions(preprocessed: Preprocessed, usage: stand_ins.Usage) -> Iterator[tuple[Place, str]]:
    """A warning for each name in a condition that is undefined here, and may be defined under nvcc."""
    included = list(preprocessed.outside_headers)
    for token, header_count in dict.fromkeys(preprocessed.undefined_names):
        headers = [header for header in included[:header_count] if header in usage.headers]
        if origin := stand_ins.may_lack(token.text, headers):
            source = origin if origin == "nvcc" else f"the real <{origin}>"
            message = (
                f"{token.text} is undefined here, though {source} may define it, so nvcc may take another branch. "
                "Give it a value in cuda.defines"
            )
            yield Place(token.file, token.line), f"{token.file}:{token.line}: warning: {message}"
