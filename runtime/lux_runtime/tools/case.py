"""`lux.Case`."""

from typing import Any


class Case:
    """One call for `verify`, of a kernel or of a function. Their `cases` give these.

    Args:
        *args: The arguments, with NumPy's arrays.
        **options: Any arguments by name, and a kernel's launch options, as in a call.

    Example:
        yield lux.Case(2.5, x, y, out, n, threads=n)
    """

    def __init__(self, *args: Any, **options: Any) -> None:
        self.args = args
        self.options = options
