"""The function that XLA calls for every op, and the ways in which it finds a call's `Runner`.

It has two names. Under one, XLA may record a call's launches in a CUDA graph, and then replays those with no Python.
Only a settled call gets that name.
"""

import atexit
from collections.abc import Callable, Sequence
from functools import cache, lru_cache
from types import ModuleType
from typing import Any

import jax

from ...model.errors import BackendUnavailable, LaunchError
from ..libraries import require
from .pinned import Ordinal, PinnedRunner, environment, pinned_runner
from .runner import Runner
from .shutdown import finish_pending_calls, running_calls
from .site import Site
from .xla_api import (
    COMMAND_BUFFER_COMPATIBLE,
    Handler,
    XlaError,
    answer_if_asked_for_metadata,
    new_error,
    read_attribute,
    read_buffers,
    read_first_address,
    read_stream,
)

TARGET = __name__.removesuffix(".ops.jax.handler")  # Each copy of the runtime has its own.
REPLAYED_TARGET = f"{TARGET}.replayed"
BY_TICKET = "by ticket"  # The description of a call whose first input is a ticket.
_BY_TICKET = BY_TICKET.encode()
_MAX_REMEMBERED = 4096

# By the address of a ticket's buffer, what gives its runner.
tickets: dict[int, Callable[[], Runner]] = {}
# By attribute. They stay for good, since a program may, and XLA's graphs launch kernels of the modules that they hold.
_kept_runners: dict[bytes, Runner] = {}
_other_runner = lru_cache(_MAX_REMEMBERED)(Runner)


def target_on_cpu(site: Site) -> tuple[str, str]:
    """Return the target and the attribute of a call that is being compiled for the CPU."""
    if not site.is_of_a_function:  # A table reads nothing from outside.
        return TARGET, site.description
    attribute = _attribute_of(site)
    _keep_pinned(site, attribute, [None])
    return TARGET, attribute


def target_on_cuda(site: Site) -> tuple[str, str]:
    """Settle a call that is being compiled for GPUs, if that can be. Return its target, and its attribute."""
    attribute, ordinals = _attribute_of(site), _gpus()
    if site.is_of_a_function:
        _keep_pinned(site, attribute, ordinals)
    runner = _kept_runners.get(attribute.encode()) or Runner(site.description)
    if not (runner.settled or runner.settle(site, ordinals)):
        return TARGET, attribute
    _kept_runners.setdefault(attribute.encode(), runner)
    return REPLAYED_TARGET, attribute


def _attribute_of(site: Site) -> str:
    return f"{site.description}\n{site.types}\n{environment()}"


def _keep_pinned(site: Site, attribute: str, ordinals: Sequence[Ordinal]) -> None:
    runner = _kept_runners.setdefault(attribute.encode(), pinned_runner(site))
    assert isinstance(runner, PinnedRunner)
    runner.pin(ordinals)


def _gpus() -> list[int]:
    try:
        return [device.local_hardware_id for device in jax.local_devices(backend="cuda")]
    except RuntimeError:  # The program is only being exported.
        return []


def _runner_of(attribute: bytes, frame: int) -> Runner:
    """Return the runner of a call that was neither pinned nor settled as it was compiled."""
    if attribute != _BY_TICKET:
        return _other_runner(attribute.partition(b"\n")[0])
    take = tickets.get(read_first_address(frame))
    if take is None:
        raise LaunchError("XLA has moved the array that tells an eager call's arguments. Call the op under jax.jit")
    return take()


@cache
def _driver() -> ModuleType:
    from ...backends.cuda import driver  # A minimal bundle has it only for CUDA.

    return driver


def _ordinal_of(frame: int) -> int:
    address = next((buffer.address for buffer in read_buffers(frame) if 0 not in buffer.shape), 0)
    ordinal = _driver().device_at(address)
    return int(_driver().current_device() if ordinal is None else ordinal)


def _on_cuda(attribute: bytes, frame: int) -> None:
    runner = _kept_runners.get(attribute) or _runner_of(attribute, frame)
    ordinal = 0 if _driver().device_count() == 1 else _ordinal_of(frame)
    settled_call = runner.settled.get(ordinal)
    if settled_call is None or not settled_call(frame):
        runner.on_cuda(ordinal, read_buffers(frame), read_stream(frame))


def _on_cpu(attribute: bytes, frame: int) -> None:
    runner = _kept_runners.get(attribute) or _runner_of(attribute, frame)
    runner.on_cpu(read_buffers(frame))


def _handler(run: Callable[[bytes, int], None], traits: int) -> Any:
    def handle(frame: int) -> Any:
        running_calls.add(frame)
        try:
            attribute = read_attribute(frame)
            if attribute is not None:
                run(attribute, frame)
            elif not answer_if_asked_for_metadata(frame, traits):
                raise LaunchError(f"a call of {TARGET} does not say which op it is")
        except XlaError as error:
            return error.handle
        except BaseException as error:  # ctypes would print it and go on, and XLA would take the outputs for results.
            return new_error(frame, f"{type(error).__name__}: {error}")
        finally:
            running_calls.discard(frame)
        return None

    return Handler(handle)


def _register() -> None:
    try:
        for (target, platform), handler in _handlers.items():
            jax.ffi.register_ffi_target(target, jax.ffi.pycapsule(handler), platform=platform)
    except jax.errors.JaxRuntimeError as error:
        raise BackendUnavailable(
            f"{TARGET} cannot use the FFI of JAX {jax.__version__}. Upgrade its package, or use an older JAX: {error}"
        ) from None


# The CPU's comes first, since XLA judges that one at once.
_handlers = {
    (TARGET, "cpu"): _handler(_on_cpu, 0),
    (TARGET, "CUDA"): _handler(_on_cuda, 0),
    (REPLAYED_TARGET, "CUDA"): _handler(_on_cuda, COMMAND_BUFFER_COMPATIBLE),
}
require("jax")
_register()
atexit.register(finish_pending_calls)
