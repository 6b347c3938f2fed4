"""Every exception that the runtime raises on purpose."""

from __future__ import annotations


class LuxError(Exception):
    """The base of them all."""


class CompileError(LuxError):
    """A source or a binary could not be read or compiled. `path` and `line` say where, if that is known."""

    def __init__(self, message: str, path: str | None = None, line: int | None = None) -> None:
        super().__init__(message)
        self.path = path
        self.line = line

    @classmethod
    def at(cls, path: str, line: int | None, message: str) -> CompileError:
        return cls(f"{path}:{line}: {message}" if line else f"{path}: {message}", path, line)


class ArgumentError(LuxError, TypeError):
    """An argument or a launch option does not fit the kernel."""


class KernelNotFound(LuxError):
    """There is no such entry point or variable, or no binary and compiling is forbidden."""


class BackendUnavailable(LuxError):
    """This backend cannot run this kernel here. Host arrays move on to the next backend."""


class LaunchError(LuxError):
    """A driver refused or failed, or the kernel was closed."""


class ParityError(LuxError, AssertionError):
    """A backend disagrees with the reference."""
