"""The runtime of the package that is timed. A function's body can call the kernels of no other."""

from importlib import import_module
from typing import Any

from lux_runtime import __version__

from ...errors import ConfigError


class Runtime:
    def __init__(self, package: str) -> None:
        self.lux: Any = import_module(package).lux
        try:
            self.module("package.tuning")
            self.module("tools.trial")
            is_whole = True
        except ModuleNotFoundError:
            is_whole = False
        if not is_whole or self.lux.__version__ != __version__:
            raise ConfigError(f'to time {package}, build it with this hatch-lux, and without runtime = "minimal"')

    def module(self, name: str) -> Any:
        return import_module(f"{self.lux.__name__}.{name}")
