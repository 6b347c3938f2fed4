"""`lux.pointer`: an array that is passed by its address, whatever its layout and dtype."""

from __future__ import annotations

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


class pointer:
    """Pass an array by the address of its first element. The caller answers for its layout and its dtype.

    Its device, its alignment and whether it is writable are still checked, and the launch still follows its stream.
    """

    __slots__ = ("array",)
    __lux_pointer__ = True  # Each bundled runtime has this class. They know each other's by this, and read `array`.

    def __init__(self, array: Any) -> None:
        self.array = array

    @property
    def shape(self) -> Any:
        """With this, it is a `lux.Array` to type checkers."""
        return self.array.shape

    def __repr__(self) -> str:
        return f"lux.pointer({self.array!r})"
