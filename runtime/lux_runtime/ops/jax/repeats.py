"""The calls that have passed their checks, and a fast path that finds an eager one by its bare arguments.

A scalar is known by its `repr`, since 1 == 1.0 and 0.0 == -0.0.
"""

from typing import Any

import jax

from ...launch import scope
from ...launch.capture import open_captures
from ..call import Call, FastCall, map_outputs
from ..definition import Definition
from .primitive import primitive
from .site import Site, enrolled

Checked = tuple[Site, Any]  # With the op's result, as layouts.

_MAX_REMEMBERED = 2048
_SCALARS = frozenset((bool, int, float, str, type(None)))
_array_classes: set[type] = set()  # Of JAX's arrays that are not tracers.
checked: dict[object, Checked] = {}


def environment() -> object:
    return id(scope.current()), scope.preferred_backend(), jax.config.jax_enable_x64


def keep(key: object, call: Checked) -> None:
    if len(checked) >= _MAX_REMEMBERED:
        checked.clear()
    checked[key] = call


def remember(op: Definition, given: Call, site: Site, result: Any) -> None:
    """Let the fast path take calls like this one, whose arrays go to the primitive as they are."""
    _array_classes.update(map(type, given.arrays.values()))
    key, arrays = _key_and_arrays(op, given.args, given.keywords)
    if len(arrays) == len(site.inputs):
        keep(key, (site, result))
        op.wrap_fast_path(_with_eager_calls)


def _key_and_arrays(op: Definition, args: tuple[Any, ...], keywords: dict[str, Any]) -> tuple[object, list[Any]]:
    """Return no arrays unless a call has only JAX's, by position, and plain scalars."""
    kinds: list[object] = []
    arrays = []
    for value in args:
        if type(value) in _array_classes:
            kinds += value.shape, value.dtype, value.sharding
            arrays.append(value)
        elif type(value) in _SCALARS:
            kinds.append(repr(value))
        else:
            return None, []
    if not arrays or not _SCALARS.issuperset(map(type, keywords.values())):
        return None, []
    return (*kinds, repr(keywords), enrolled(op), environment()), arrays


def _with_eager_calls(op: Definition, fast_path: FastCall) -> FastCall:
    def call(args: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
        key, arrays = _key_and_arrays(op, args, keywords)
        known = checked.get(key)
        if known is None or open_captures:
            return fast_path(args, keywords)
        site, result = known
        outputs = iter(primitive.bind(*arrays, site=site))
        return map_outputs(lambda _: next(outputs), result)

    return call
