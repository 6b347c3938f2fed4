"""PyObjC, and what this backend needs of it and of macOS."""

from __future__ import annotations

import os

import Metal as Metal
import objc

from ...model.errors import BackendUnavailable

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

# Earlier versions retain the result of each `new...` method once too often, so no buffer is ever freed.
OLDEST_PYOBJC = (13, 1)
_FIRST_MACOS_BY_LANGUAGE_VERSION = {(3, 1): 14, (3, 2): 15, (4, 0): 26, (4, 1): 27}
_OLDEST_MACOS = min(_FIRST_MACOS_BY_LANGUAGE_VERSION.values())
_PROCESS_ID = os.getpid()

# Python has no event loop that drains one. So each use of Metal needs its own, or its objects would never be freed.
autorelease_pool = objc.autorelease_pool


def check_versions() -> None:
    version = tuple([int(part) for part in objc.__version__.split(".")[:2] if part.isdecimal()])
    if version < OLDEST_PYOBJC:
        remedy = "pip install --upgrade pyobjc-framework-Metal"
        raise BackendUnavailable(f"PyObjC {objc.__version__} never frees a Metal buffer: {remedy}")
    if not objc.macos_available(_OLDEST_MACOS, 0):
        raise BackendUnavailable(f"the Metal backend needs macOS {_OLDEST_MACOS} or later")


def check_process() -> None:
    """Metal's connections to the system do not survive a fork, and using them would crash."""
    if os.getpid() != _PROCESS_ID:
        raise BackendUnavailable("Metal cannot be used in a fork of a process that has used it: start it with spawn")


def language_version(version: tuple[int, int], path: str) -> int:
    """Metal's constant for it."""
    major, minor = version
    constant: int | None = getattr(Metal, f"MTLLanguageVersion{major}_{minor}", None)
    if constant is None:
        raise BackendUnavailable(f"{path}: PyObjC knows no Metal {major}.{minor}: check -std in its options")
    macos = _FIRST_MACOS_BY_LANGUAGE_VERSION.get(version, _OLDEST_MACOS)
    if not objc.macos_available(macos, 0):
        raise BackendUnavailable(f"{path}: Metal {major}.{minor} needs macOS {macos} or later")
    return constant


def message_of(error: Any) -> str:
    """Of an NSError, which may be nil."""
    return "Metal gives no reason" if error is None else str(error.localizedDescription())
