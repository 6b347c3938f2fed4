"""The files of a request under plain names, so that no compiler needs the real tree."""

from __future__ import annotations

import re
from collections.abc import Mapping

from ...model.compilation import Sources
from ..text import files
from ..text.tokens import string_literal
from .compilers import MAIN


def flatten(sources: Sources, texts: Mapping[str, str]) -> dict[str, str]:
    """`texts` takes the place of those in `sources`. Includes are resolved, and messages keep the user's names."""
    plain_names = {name: f"lux-header-{index}.h" for index, name in enumerate(texts)}

    def plain_include(spelled: str, includer: str) -> str | None:
        header = files.resolve(spelled, includer, sources.include_dirs, texts)
        return f'#include "{plain_names[header]}"' if header else None

    def with_plain_includes(includer: str) -> str:
        def redirect(match: re.Match[str]) -> str:
            if not files.is_header_name(match["name"]):
                return match[0]
            return plain_include(match["name"], includer) or match[0]

        return files.INCLUDE.sub(redirect, texts[includer])

    flat = {}
    for name, text in texts.items():
        flat[plain_names[name]] = f"#line 1 {string_literal(name)}\n{with_plain_includes(name)}\n"
        # An #include of a macro cannot be rewritten, so the name that it may ask for leads to the plain one.
        for spelled in files.indirect_includes(text):
            if include := plain_include(spelled, name):
                flat[files.unquoted(spelled)] = f"{include}\n"
    flat[MAIN] = f'#include "{plain_names[sources.main]}"\n'
    return flat
