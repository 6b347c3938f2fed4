"""Runs a `Station` in a child process, and starts another when a kernel has crashed or hung."""

from collections.abc import Callable
from typing import Any, Concatenate, ParamSpec, Self, TypeVar

from lux_runtime.model.errors import LuxError

from ...compile.workers import ChildProcesses, WorkerDied
from ...errors import ConfigError
from .messages import Unusable
from .station import Station

P = ParamSpec("P")
T = TypeVar("T")

_SETUP_SECONDS = 600.0  # For a step that runs no kernel of the author's, but may compile many.
_stations: dict[str, Station] = {}  # In the child.


class Crashed(LuxError):
    """A step has failed or not ended. The station's process is gone, and with it the case that it had loaded."""


class Supervisor:
    def __init__(self, package: str, timeout: float) -> None:
        self._package = package
        self.timeout = timeout  # For a step that runs kernels.
        self._child = ChildProcesses(1)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._child.shutdown()

    def ask(self, step: Callable[Concatenate[Station, P], T], /, *args: P.args, **keywords: P.kwargs) -> T:
        """Have the station do a step. Raise its ConfigError or its Unusable, and for any other end Crashed."""
        return self.within(_SETUP_SECONDS, step, *args, **keywords)

    def within(
        self, seconds: float, step: Callable[Concatenate[Station, P], T], /, *args: P.args, **keywords: P.kwargs
    ) -> T:
        try:
            outcome: T | Exception = self._child.submit(_do, self._package, step, args, keywords).result(seconds)
        except TimeoutError:
            outcome = Crashed(f"it had not ended after {seconds:g} s")
        except WorkerDied as death:
            outcome = Crashed(f"it ended its process: {death}")
        if isinstance(outcome, Crashed):  # After a fault, CUDA serves a process no more.
            self._child.shutdown()
            self._child = ChildProcesses(1)
        if isinstance(outcome, Exception):
            raise outcome
        return outcome


def _do(package: str, step: Callable[..., Any], args: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
    """Do a step in the child. An error is its result too."""
    try:
        if package not in _stations:
            _stations[package] = Station(package)
        return step(_stations[package], *args, **keywords)
    except (ConfigError, Unusable) as error:
        return error
    except Exception as error:  # The author's code runs in here.
        return Crashed(f"{type(error).__name__}: {error}")
