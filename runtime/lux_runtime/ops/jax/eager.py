"""An eager call. Its program depends only on the types of its arrays, so a new scalar costs no compile.

XLA runs a program when it likes, and has no way to hand the handler a value from the host. So the program takes one
more input, a *ticket*: a tiny array whose address stands for the call until the handler has seen it.
"""

from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cached_property, lru_cache, partial
from typing import Any

import jax
import numpy

from . import handler
from .pinned import ordinal_of, pinned_runner
from .runner import Runner
from .site import Operand, Site

_MAX_REMEMBERED = 1024
_TICKET = Operand("lux:ticket", (), numpy.dtype("uint8"))
_idle_tickets: dict[object, list["_Ticket"]] = {}  # By placement.


@partial(jax.jit, keep_unused=True)
def _new_array_beside(*arrays: Any) -> Any:
    """Make a ticket's array. JAX puts it where it would run a program of these arrays, and so need never move it."""
    return jax.numpy.zeros(_TICKET.shape, _TICKET.dtype)


class _Ticket:
    def __init__(self, inputs: Sequence[Any], idle: list["_Ticket"]) -> None:
        # To ask for an address may wait with the GIL held, which an earlier call's handler needs.
        self.array = _new_array_beside(*inputs).block_until_ready()
        self._idle = idle
        shards = self.array.addressable_shards
        self.ordinals = [ordinal_of(shard.device) for shard in shards]
        for shard in shards:
            handler.tickets[shard.data.unsafe_buffer_pointer()] = self._take

    def issue(self, runner: Runner) -> None:
        self._runner = runner
        self._are_last = [True] + [False] * (len(self.ordinals) - 1)  # Each device's thread pops one.

    def _take(self) -> Runner:
        runner = self._runner
        if self._are_last.pop():
            self._idle.append(self)
        return runner


class _EagerCall:
    """The calls of one site, on arrays that are placed alike."""

    def __init__(self, primitive: Any, site: Site, placement: object) -> None:
        self._site = site
        self._runner = Runner(site.description, skipped=1)
        self._program = _program(primitive, Site(handler.BY_TICKET, (_TICKET, *site.inputs), site.results))
        self._idle = _idle_tickets.setdefault(placement, [])
        self._count = 0

    def __call__(self, inputs: Sequence[Any]) -> Any:
        ticket = self._ticket(inputs)
        self._count += 1
        if self._is_of_a_function and ticket.ordinals[0] not in self._runner.settled:
            self._runner = runner = pinned_runner(self._site, skipped=1)
            runner.pin(ticket.ordinals)
        if self._count == 2:  # A scalar that changes at each step would pay for this in vain.
            ordinal, *others = ticket.ordinals
            if ordinal is not None and not others:
                self._runner.settle(self._site, [ordinal])
        ticket.issue(self._runner)
        return self._program(ticket.array, *inputs)

    @cached_property
    def _is_of_a_function(self) -> bool:
        return self._site.is_of_a_function

    def _ticket(self, inputs: Sequence[Any]) -> _Ticket:
        try:
            ticket = self._idle.pop()
        except IndexError:
            return _Ticket(inputs, self._idle)
        return self._ticket(inputs) if ticket.array.is_deleted() else ticket  # Some delete all of `jax.live_arrays()`.


_eager_call = lru_cache(_MAX_REMEMBERED)(_EagerCall)


@lru_cache(_MAX_REMEMBERED)
def _program(primitive: Any, site: Site) -> Callable[..., Any]:
    def lux_op(*inputs: Any) -> Any:
        return primitive.bind(*inputs, site=site)

    return jax.jit(lux_op)  # type: ignore[no-any-return]


def _current_mesh() -> Any:
    mesh = jax.sharding.get_abstract_mesh()
    if not mesh.empty:
        with suppress(ValueError):  # Under a transformation, JAX may not tell the devices.
            return jax.sharding.get_mesh()
    return mesh


def run(primitive: Any, *inputs: Any, site: Site) -> Any:
    if site.description == handler.BY_TICKET:  # JAX runs a program again, step by step, to find where a NaN came from.
        raise FloatingPointError("invalid value (nan or inf) encountered in an op")
    if jax.config.jax_disable_jit:
        with jax.disable_jit(False):
            return run(primitive, *inputs, site=site)
    places = [(array.sharding, array.committed) if isinstance(array, jax.Array) else None for array in inputs]
    placement = *places, jax.config.jax_default_device, _current_mesh()
    return _eager_call(primitive, site, placement)(inputs)
