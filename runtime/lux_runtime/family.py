"""Generated modules of every format import this path."""

from .package.family import Family as Family
