"""The order in which to try combinations of guesses."""

from collections.abc import Iterator, Sequence
from typing import TypeVar

T = TypeVar("T")


def mixes(choices: Sequence[Sequence[T]]) -> Iterator[tuple[T, ...]]:
    """Yield each way to take one of every list of choices. Those that stray least from the first ones come first."""
    for distance in range(sum(len(options) - 1 for options in choices) + 1):
        yield from _mixes_at(choices, distance)


def _mixes_at(choices: Sequence[Sequence[T]], distance: int) -> Iterator[tuple[T, ...]]:
    """Yield the mixes whose indices add up to `distance`."""
    if not choices:
        if distance == 0:
            yield ()
        return
    for index, option in enumerate(choices[0][: distance + 1]):
        for rest in _mixes_at(choices[1:], distance - index):
            yield (option, *rest)
