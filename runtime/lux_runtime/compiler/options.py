"""Compiler options, as people write them."""

from __future__ import annotations

_SHORT_FLAGS_WITH_A_VALUE = ("-D", "-U", "-I")
_LONG_FLAGS_WITH_A_VALUE = ("-Xptxas", "-Xcompiler", "-maxrregcount", "--maxrregcount", "-std", "--std")


def joined_options(options: list[str]) -> tuple[str, ...]:
    """Each option as one word, as NVRTC wants them: `-D N=4` becomes `-DN=4`, and `-Xptxas -v` `-Xptxas=-v`."""
    words = iter(option.strip() for option in options)
    joined = []
    for word in words:
        flag, _, value = word.partition(" ")
        if flag in _SHORT_FLAGS_WITH_A_VALUE:
            word = flag + (value.strip() or next(words, ""))
        elif flag in _LONG_FLAGS_WITH_A_VALUE:
            word = f"{flag}={value.strip() or next(words, '')}"
        joined.append(word.replace("--include-path=", "-I", 1))
    return tuple(joined)
