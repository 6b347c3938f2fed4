"""What the files of a request ask of the stand-ins, and where the stand-ins may fall short of it."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Iterator
from functools import lru_cache

from ...model import param_text
from ...model.compilation import Request, Sources
from ...model.variants import Specialization
from .. import folders, libraries
from ..text import files
from ..text.pieces import without_comments_and_literals
from ..text.preprocessor import Preprocessed
from ..text.tokens import Token
from . import stand_ins, toolkit
from .diagnostics import Place
from .stand_ins import pytorch

_64_BIT_DTYPES = frozenset(("int64", "uint64"))
_NAME = re.compile(r"\w+")
_NAME_IN_STD = re.compile(r"(?<!cuda::)\bstd\s*::\s*(\w+)")


def names_in(sources: Sources) -> frozenset[str]:
    """As `stand_ins.Usage` has them. Arms that are skipped count too, since the compiler may take them."""
    return frozenset().union(*(_names_in(text) for _, text in sources.files))


@lru_cache(maxsize=512)
def _names_in(text: str) -> frozenset[str]:
    code = without_comments_and_literals(text)
    return frozenset((*_NAME.findall(code), *(f"std::{name}" for name in _NAME_IN_STD.findall(code))))


def usage_of(request: Request, own_types: Iterable[str] = (), computed_headers: Iterable[str] = ()) -> stand_ins.Usage:
    """`computed_headers` are those that macros name, and that the files do not have."""
    sources = request.sources
    headers = included_headers(sources, computed_headers)
    return stand_ins.Usage(
        names=names_in(sources),
        headers=frozenset(header for header in headers if not libraries.has(sources.libraries, header)),
        own_types=frozenset(own_types),
        has_64_bit_dtype=not _64_BIT_DTYPES.isdisjoint(dtypes_of(request.specialization)),
    )


def included_headers(sources: Sources, computed_headers: Iterable[str]) -> set[str]:
    """Those that the files include and do not have, and all that their libraries include."""
    headers = {*computed_headers, *_outside_headers(sources)}
    for library in sources.libraries:
        headers.update(folders.contents(library.folder).included)
    return headers


def dtypes_of(specialization: Specialization) -> set[str | None]:
    """A param's value may be a dtype too, or a pack of them."""
    texts = [value for _, value in specialization.params if isinstance(value, str)]
    return {specialization.dtype, *(element for text in texts for element in param_text.elements(text))}


def _outside_headers(sources: Sources) -> Iterator[str]:
    gathered = files.Gathered(sources)
    for includer, text in sources.files:
        names = files.header_names(text)
        standard = [name for name in names.queried if "." not in name]
        for spelled in filter(files.is_header_name, (*names.included, *standard)):
            if not gathered.find(spelled, includer):
                yield files.unquoted(spelled)


def doubtful_conditions(
    request: Request, preprocessed: Preprocessed, usage: stand_ins.Usage
) -> Iterator[tuple[Place, str]]:
    """A warning for each condition that may come out another way under nvcc."""
    for token, doubt in (*_doubtful_names(preprocessed, usage), *_doubtful_queries(request, preprocessed)):
        warning = f"{token.file}:{token.line}: warning: {doubt}, so nvcc may take another branch"
        yield Place(token.file, token.line), warning


def _doubtful_queries(request: Request, preprocessed: Preprocessed) -> Iterator[tuple[Token, str]]:
    for token, spelled in dict.fromkeys(preprocessed.outside_queries):
        header = files.unquoted(spelled)
        is_from_cpp = "." not in header and "/" not in header
        is_the_users = spelled.startswith('"') and not stand_ins.host_headers([header])
        is_known = stand_ins.is_standard(header) or libraries.has(request.sources.libraries, header)
        is_cudas = any(os.path.isfile(os.path.join(folder, header)) for folder in toolkit.include_dirs())
        if not (is_from_cpp or is_the_users or is_known or is_cudas):
            yield token, f"NVRTC cannot tell whether the host has {spelled}"


def _doubtful_names(preprocessed: Preprocessed, usage: stand_ins.Usage) -> Iterator[tuple[Token, str]]:
    included = list(preprocessed.outside_headers)
    for token, header_count in dict.fromkeys(preprocessed.undefined_names):
        headers = [header for header in included[:header_count] if header in usage.headers]
        if usage.has_pytorch_names and pytorch.defines(token.text, headers):
            continue
        if origin := stand_ins.may_lack(token.text, headers):
            source = origin if origin == "nvcc" else f"the real <{origin}>"
            yield token, f"{token.text} is undefined here, though {source} may define it (see cuda.defines)"
