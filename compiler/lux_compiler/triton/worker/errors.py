"""Finds the author's file and line for whatever went wrong."""

import traceback
from collections.abc import Collection
from typing import Any

from triton.compiler.errors import CompilationError


class Refusal(BaseException):
    """Something that we cannot do. It is no Exception, so that an `except Exception` of the author's cannot hide it."""

    def __init__(self, message: str, path: str | None = None, line: int | None = None) -> None:
        super().__init__(message)
        self.path = path
        self.line = line


def located(
    error: BaseException, files: Collection[str], main: str, outside_modules: Collection[str]
) -> dict[str, Any]:
    """Return the path, the line and the message for a CompileError."""
    path, line = main, None
    packages: list[str] = []  # Those that the author's line has led into.
    for frame, number in traceback.walk_tb(error.__traceback__):
        package = str(frame.f_globals.get("__name__")).partition(".")[0]
        if frame.f_code.co_filename in files:
            path, line, packages = frame.f_code.co_filename, number, []
        elif package in outside_modules:
            packages.append(package)
    message = f"{type(error).__name__}: {error}"
    if isinstance(error, Refusal):
        message = str(error)
        if error.path in files:
            path, line = str(error.path), error.line
    elif isinstance(error, SyntaxError) and error.filename in files:
        path, line, message = str(error.filename), error.lineno, f"SyntaxError: {error.msg}"
    elif isinstance(error, NameError) and error.name == "__file__":
        message = "a kernel depends on __file__, and is compiled from its text alone. Pass what it needs as an argument"
    if packages:
        message += f". That is within {packages[0]}: if the kernels can do without it, list it in absent-modules"
    return {"path": path, "line": line, "message": message}


def from_code_generator(error: CompilationError, definitions: dict[str, tuple[str, int]]) -> Refusal:
    """Return Triton's error at the innermost line of the author's. `definitions` has where each of their texts is."""
    path, line, message = None, None, ""
    cause: BaseException | None = error
    while isinstance(cause, CompilationError):
        if cause.src in definitions:
            path, first_line = definitions[cause.src]
            line = first_line + getattr(cause.node, "lineno", 1) - 1
        message = cause.error_message or message or type(cause).__name__
        if cause.__cause__ and not cause.error_message:
            message = repr(cause.__cause__)
        cause = cause.__cause__
    return Refusal(message, path, line)
