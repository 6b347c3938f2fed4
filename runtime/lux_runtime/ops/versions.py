"""The oldest PyTorch and JAX that ops work with."""

from __future__ import annotations

import re
import sys

from ..model.errors import BackendUnavailable

# PyTorch 2.5 lets Inductor transpose an input that is written. JAX 0.8.1 lacks what `shard_map` needs.
_OLDEST = {"torch": "2.6", "jax": "0.8.2"}


def require(framework: str) -> None:
    """Raise if the framework, which the program has imported, is too old."""
    found, oldest = str(sys.modules[framework].__version__), _OLDEST[framework]
    if _numbers(found) < _numbers(oldest):
        needed = f"{framework}>={oldest}"
        raise BackendUnavailable(f"ops need {needed}, and this is {found}. Run: pip install --upgrade '{needed}'")


def _numbers(version: str) -> list[int]:
    return [int(number) for number in re.findall(r"\d+", version)]
