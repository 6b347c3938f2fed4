"""What the runtime reports: every exception that it raises on purpose, and its log."""

from __future__ import annotations

import sys


class LuxError(Exception):
    """The base of every error that the runtime raises on purpose. A damaged installation raises a plain one.

    Example:
        >>> try:
        ...     out = softmax.op(x)
        ... except lux.LuxError as error:
        ...     print(error)
    """


class CompileError(LuxError):
    """A source or a binary could not be read or compiled.

    Attributes:
        path: The file, if that is known.
        line: The line in it, if that is known.

    Example:
        >>> lux.compile(lux.KernelSource.from_string("__global__ void k() { oops; }", "cuda"))
    """

    def __init__(self, message: str, path: str | None = None, line: int | None = None) -> None:
        super().__init__(message)
        self.path = path
        self.line = line

    @classmethod
    def at(cls, path: str, line: int | None, message: str) -> CompileError:
        return cls(f"{path}:{line}: {message}" if line else f"{path}: {message}", path, line)


class ArgumentError(LuxError, TypeError):
    """An argument or a launch option does not fit the kernel.

    Example:
        >>> axpy(2.0, x, threads=n)  # It takes five arguments.
    """


class KernelNotFound(LuxError):
    """There is no such entry point or variable, or no binary and compiling is forbidden.

    Example:
        >>> with lux.options(jit=False):
        ...     matmul.variant(STAGES=7).load("cuda")
    """


class BackendUnavailable(LuxError):
    """This backend cannot run this kernel here. Host arrays move on to the next backend.

    It lacks a driver, a binary or a feature, or a guard forbids it, or its twin or reference cannot stand in.

    Example:
        >>> axpy.load("metal")  # On Linux.
    """


class LaunchError(LuxError):
    """A driver refused or failed, a check on "cpu" found a bug, or the kernel was closed.

    It is also raised for a variable that is not set, a reference that writes nothing, and work that a capture lost.

    Example:
        >>> kernel.close()
        >>> kernel(x, threads=n)
    """


class ParityError(LuxError, AssertionError):
    """A backend disagrees with the reference.

    Example:
        >>> lux.verify("mypkg._kernels")  # With a kernel that is wrong.
    """


def debug(message: str, *values: object) -> None:
    """Tell the logger "lux" of a decision."""
    # Nobody can be listening before `logging` is imported, and importing it takes longer than a kernel's load.
    if logging := sys.modules.get("logging"):
        logging.getLogger("lux").debug(message, *values)
