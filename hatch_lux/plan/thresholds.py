"""From times to the few candidates that matter, and to the sizes at which one gives way to the next. Pure.

A cost is a sum of logarithms of times. So each case counts alike, however long it takes.
"""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

from ..config.recorded_times import TimedCandidate, TimedCase

_MOST_WINNERS = 4  # Besides the first candidate.
_COST_OF_A_THRESHOLD = 0.02  # A gain of under 2% in one case may be noise.
_COST_OF_A_WINNER = 0.03


@dataclass(frozen=True)
class Choice:
    """The candidate for each size that was timed, in rising order."""

    cost: float
    by_size: tuple[tuple[int, TimedCandidate], ...] = ()

    def steps(self) -> tuple[list[int], list[TimedCandidate]]:
        """Return the thresholds, and the candidates around them. Each lies at the geometric mean of two sizes."""
        starts, candidates = [], [self.by_size[0][1]]
        for (smaller, _), (larger, candidate) in pairwise(self.by_size):
            if candidate is not candidates[-1]:
                middle = math.isqrt(max(smaller, 0) * max(larger, 0))
                starts.append(min(max(middle, smaller + 1), larger))
                candidates.append(candidate)
        return starts, candidates


def best_choice(cases: Sequence[TimedCase], candidates: Sequence[TimedCandidate]) -> Choice:
    """Return the cheapest way to give each size a candidate. A tie goes to the earlier one."""
    indices_by_size = defaultdict(list)
    for index, case in enumerate(cases):
        indices_by_size[case.size].append(index)

    ending_with = [Choice(0.0) for _ in candidates]  # For each candidate, the best choice so far that ends with it.
    for size, indices in sorted(indices_by_size.items()):
        best = min(ending_with, key=_cost)
        after_a_threshold = Choice(best.cost + _COST_OF_A_THRESHOLD, best.by_size)
        for position, candidate in enumerate(candidates):
            before = min(ending_with[position], after_a_threshold, key=_cost)
            cost = sum(math.log(candidate.microseconds[index]) for index in indices)
            ending_with[position] = Choice(before.cost + cost, (*before.by_size, (size, candidate)))
    return min(ending_with, key=_cost)


def _cost(choice: Choice) -> float:
    return choice.cost


def worth_keeping(cases: Sequence[TimedCase], candidates: Sequence[TimedCandidate]) -> list[TimedCandidate]:
    """Start with the first candidate, and add the one that gains most, for as long as that is worth a binary."""
    kept, others = list(candidates[:1]), list(candidates[1:])
    while others and len(kept) <= _MOST_WINNERS:
        costs = [best_choice(cases, [*kept, other]).cost for other in others]
        if min(costs) + _COST_OF_A_WINNER > best_choice(cases, kept).cost:
            break
        kept.append(others.pop(costs.index(min(costs))))
    _, in_use = best_choice(cases, kept).steps()
    return [candidate for candidate in candidates if candidate in in_use]
