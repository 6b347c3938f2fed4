"""The functions of an op's table, for the body of a function. They take plain numbers too."""

from ..backends import devices
from ..launch.scope import current_trace
from . import arithmetic
from .symbols import apply


def ceil_div(dividend: int, divisor: int) -> int:
    """Divide, and round up.

    Args:
        dividend, divisor: Integers.

    Returns:
        The quotient.

    Example:
        assert lux.ceil_div(1000, 256) == 4
    """
    return apply(arithmetic.ceil_div, dividend, divisor)  # type: ignore[no-any-return]


def next_power_of_2(number: int) -> int:
    """Round up to a power of two.

    Args:
        number: An integer.

    Returns:
        The least power of two that is at least as large.

    Example:
        assert lux.next_power_of_2(1000) == 1024
    """
    return apply(arithmetic.next_power_of_2, number)  # type: ignore[no-any-return]


def multiprocessors() -> int:
    """Count the multiprocessors of the device that a function's call runs on, or else of the default device.

    Returns:
        The GPU's count on CUDA, and 32 on other backends.

    Example:
        blocks = min(lux.ceil_div(n, 256), 4 * lux.multiprocessors())
    """
    trace = current_trace()
    return trace.multiprocessors() if trace else devices.device_for(None).multiprocessors()
