"""The two ways in which a build stops, and the wording that their messages share."""

import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from lux_runtime.model.errors import LuxError

_MAX_LISTED_WORDS = 20


class ConfigError(LuxError):
    """The configuration, the project's layout or the command line is wrong."""

    @classmethod
    def listing(cls, where: str, errors: list[str]) -> "ConfigError":
        """Return one exception that lists all of these errors."""
        count = "a mistake" if len(errors) == 1 else f"{len(errors)} mistakes"
        return cls("\n  ".join((f"{where} has {count}:", *errors)))


class BuildError(LuxError):
    """A kernel failed, or a compiler is missing."""


@contextmanager
def exiting_on_an_error() -> Iterator[None]:
    """End the process with the message of any error of hatch-lux. A frontend would show a traceback."""
    try:
        yield
    except LuxError as error:
        sys.exit(f"lux: error: {error}")


def counted(count: int, plural: str) -> str:
    """Return a count with its noun, such as "1 family" or "1,024 variants"."""
    if count != 1:
        return f"{count:,} {plural}"
    if plural.endswith("ies"):
        return f"1 {plural.removesuffix('ies')}y"
    return f"1 {plural.removesuffix('s')}"


def suggestion(word: str, known: Iterable[str]) -> str:
    """Return the end of a message about an unknown word: the nearest known word, or else a list of them."""
    from difflib import get_close_matches  # The hooks import this module for every project.

    known_words = list(known)
    nearest = (
        [dotted for dotted in known_words if dotted.endswith(f".{word}")]
        or get_close_matches(word.replace("_", "-"), known_words, n=1)
        or get_close_matches(word, known_words, n=1)
    )
    if nearest:
        return f"did you mean {nearest[0]}?"
    if not known_words:
        return "there are none"
    undotted = [known_word for known_word in known_words if "." not in known_word]
    listed = undotted or known_words
    ending = ", and more" if len(listed) > _MAX_LISTED_WORDS else ""
    return f"there are {', '.join(listed[:_MAX_LISTED_WORDS])}{ending}"
