"""The two ways in which a build stops."""

from collections.abc import Iterable
from difflib import get_close_matches

from lux_runtime.model.errors import LuxError


class ConfigError(LuxError):
    """The configuration, the project's layout or the command line is wrong."""

    @classmethod
    def listing(cls, where: str, problems: list[str]) -> "ConfigError":
        count = "a mistake" if len(problems) == 1 else f"{len(problems)} mistakes"
        return cls("\n  ".join((f"{where} has {count}:", *problems)))


class BuildError(LuxError):
    """A kernel failed, or a compiler is missing."""


def nearest(word: str, known: Iterable[str]) -> str:
    """The end of a message about an unknown word."""
    choices = list(known)
    endings = [choice for choice in choices if choice.endswith(f".{word}")]
    if close := endings or get_close_matches(word.replace("_", "-"), choices, 1) or get_close_matches(word, choices, 1):
        return f"did you mean {close[0]}?"
    plain = [choice for choice in choices if "." not in choice] or choices
    return f"there {'are ' + ', '.join(plain[:20]) if plain else 'are none'}{', and more' * (len(plain) > 20)}"
