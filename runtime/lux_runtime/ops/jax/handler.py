"""The function that XLA calls for every op, and the ways in which it finds a call's `Runner`.

It has two names. Under one, XLA may record a call's launches in a CUDA graph, and then replays those with no Python.
Only a settled call gets that name.
"""

import atexit
from collections.abc import Callable
from functools import cache, lru_cache, partial
from types import ModuleType
from typing import Any

import jax

from ...model.errors import BackendUnavailable, LaunchError
from ..libraries import require
from . import shutdown
from .runner import Runner
from .site import Site
from .xla_api import COMMAND_BUFFER_COMPATIBLE, Frame, Handler, XlaError

TARGET = __name__.removesuffix(".ops.jax.handler")  # Each copy of the runtime has its own.
REPLAYED_TARGET = f"{TARGET}.replayed"
BY_TICKET = "by ticket"  # The description of a call whose first input is a ticket.
_BY_TICKET = BY_TICKET.encode()
_MAX_REMEMBERED = 4096

# By the address of a ticket's buffer, what gives its runner.
tickets: dict[int, Callable[[], Runner]] = {}
# By attribute. They stay for good, since XLA's graphs launch kernels of the modules that they hold.
_settled_runners: dict[bytes, Runner] = {}
_other_runner = lru_cache(_MAX_REMEMBERED)(Runner)


def target_on_cuda(site: Site) -> tuple[str, str]:
    """Settle a call that is being compiled for GPUs, if that can be. Return its target, and its attribute."""
    types = " ".join(f"{operand.dtype}{list(operand.shape)}" for operand in (*site.inputs, *site.results))
    attribute = f"{site.description}\n{types}"
    if attribute.encode() not in _settled_runners:
        runner = Runner(site.description)
        if not runner.settle(site, _gpus()):
            return TARGET, site.description
        _settled_runners.setdefault(attribute.encode(), runner)
    return REPLAYED_TARGET, attribute


def _gpus() -> list[int]:
    try:
        return [device.local_hardware_id for device in jax.local_devices(backend="cuda")]
    except RuntimeError:  # The program is only being exported.
        return []


def _runner_for(frame: Frame) -> tuple[Runner, int, list[int]]:
    """Return a call's runner, the index of the op's first buffer, and the addresses from that one on."""
    attribute, addresses = frame.attribute(), frame.addresses()
    if attribute != _BY_TICKET:
        return _settled_runners.get(attribute) or _other_runner(attribute.partition(b"\n")[0]), 0, addresses
    if addresses[0] not in tickets:
        raise LaunchError("XLA has moved the array that tells an eager call's arguments. Call the op under jax.jit")
    return tickets[addresses[0]](), 1, addresses[1:]


@cache
def _driver() -> ModuleType:
    from ...backends.cuda import driver  # A minimal bundle has it only for CUDA.

    return driver


def _ordinal_of(frame: Frame) -> int:
    driver = _driver()
    if driver.device_count() == 1:
        return 0
    address = next((buffer.address for buffer in frame.buffers() if 0 not in buffer.shape), 0)
    ordinal = driver.device_at(address)
    return int(driver.current_device() if ordinal is None else ordinal)


def _on_cuda(frame: Frame) -> None:
    runner, first, addresses = _runner_for(frame)
    ordinal, stream = _ordinal_of(frame), frame.stream()
    settled = runner.settled.get(ordinal)
    if settled is None or not settled.run(addresses, stream):
        runner.on_cuda(ordinal, frame.buffers()[first:], stream)


def _on_cpu(frame: Frame) -> None:
    runner, first, _ = _runner_for(frame)
    runner.on_cpu(frame.buffers()[first:])


def _handle(run: Callable[[Frame], None], traits: int, address: int) -> int | None:
    shutdown.running_calls.add(address)
    frame = Frame(address)
    try:
        if not frame.answer_if_asked_for_metadata(traits):
            run(frame)
    except XlaError as error:
        return error.handle
    except BaseException as error:  # ctypes would print it and go on, and XLA would take the outputs for results.
        return frame.error(f"{type(error).__name__}: {error}")
    finally:
        shutdown.running_calls.discard(address)
    return None


def _register() -> None:
    try:
        for (target, platform), handler in _handlers.items():
            jax.ffi.register_ffi_target(target, jax.ffi.pycapsule(handler), platform=platform)
    except jax.errors.JaxRuntimeError as error:
        raise BackendUnavailable(
            f"{TARGET} cannot use the FFI of JAX {jax.__version__}. Upgrade its package, or use an older JAX: {error}"
        ) from None


# The CPU's comes first, since XLA judges that one at once.
_handlers: dict[tuple[str, str], Any] = {
    (TARGET, "cpu"): Handler(partial(_handle, _on_cpu, 0)),
    (TARGET, "CUDA"): Handler(partial(_handle, _on_cuda, 0)),
    (REPLAYED_TARGET, "CUDA"): Handler(partial(_handle, _on_cuda, COMMAND_BUFFER_COMPATIBLE)),
}
require("jax")
_register()
atexit.register(shutdown.finish_pending_calls)
