"""Loads the launcher that a generated package embeds, or says why Python serves in its place."""

import os
import sys
from collections.abc import Callable
from functools import cache
from importlib import import_module
from typing import Any

from ....model.errors import BackendUnavailable

# Of the instructions, and of what they do. A launcher of another version is not used.
VERSION = 3
PROCESSORS = ("x86_64", "aarch64")
PART = "_launcher"  # The module in a generated package's `_parts` that holds it.
_EXTENSION_NAME = "lux_launcher"
# A bundled runtime is the subpackage `lux` of a generated package.
_BUNDLING_PACKAGE = __name__.rpartition(".lux.backends.")[0]


def launcher_for(package: str) -> Callable[..., Any] | str:
    """Return the launcher's `make_function`, or why there is none. `package` is empty for a kernel from none."""
    setting = os.environ.get("LUX_LAUNCHER", "").strip().lower()
    if setting == "python":
        return "LUX_LAUNCHER=python"
    if setting not in ("", "native"):
        return f'LUX_LAUNCHER is {setting!r}, which is neither "native" nor "python"'
    return _of_package(package or _BUNDLING_PACKAGE)


def describe(package: str) -> str:
    launcher = launcher_for(package)
    return f"Python, since {launcher}" if isinstance(launcher, str) else "native"


@cache
def _of_package(package: str) -> Callable[..., Any] | str:
    try:
        return load(_binary_in(package))
    except BackendUnavailable as error:
        return str(error)


def _binary_in(package: str) -> bytes:
    if not package:
        raise BackendUnavailable("the kernel is from no generated package")
    try:
        embedded = import_module(f"{package}._parts.{PART}")
    except ModuleNotFoundError:
        raise BackendUnavailable(f'{package} was not built with cuda.launcher = "native"') from None
    if embedded.VERSION != VERSION:
        raise BackendUnavailable(f"{package} has version {embedded.VERSION} of the launcher, and not {VERSION}")
    import binascii
    import zlib

    try:
        return zlib.decompress(binascii.a2b_base64(embedded.BINARIES[_processor()]))
    except (zlib.error, binascii.Error) as error:
        raise BackendUnavailable(f"the launcher in {package} is damaged: {error}") from None


def _processor() -> str:
    """Return this process's processor. Raises BackendUnavailable unless the launcher is built for it."""
    if sys.platform != "linux" or sys.implementation.name != "cpython":
        raise BackendUnavailable("the native launcher is for CPython on Linux")
    if "t" in sys.abiflags or hasattr(sys, "getobjects"):  # In these, an object has another layout.
        raise BackendUnavailable("the native launcher is not for a Python that is free-threaded or traces references")
    processor = os.uname().machine
    if processor not in PROCESSORS or sys.maxsize < 2**32:
        raise BackendUnavailable(f"the native launcher is for 64-bit Python on {' and '.join(PROCESSORS)}")
    return processor


def load(binary: bytes) -> Callable[..., Any]:
    """Load the launcher through a file. Some systems run none from the temporary folder, so the cache is next."""
    try:
        return _load_from(None, binary)
    except (OSError, ImportError) as first_error:
        from .... import disk_cache

        try:
            return _load_from(disk_cache.private_folder("launchers", create=True), binary)
        except (OSError, ImportError):
            raise BackendUnavailable(f"the native launcher did not load: {first_error}") from None


def _load_from(folder: str | None, binary: bytes) -> Callable[..., Any]:
    import tempfile
    from importlib.machinery import ExtensionFileLoader, ModuleSpec

    # The system knows a loaded library by its path, so each needs a path of its own.
    with tempfile.NamedTemporaryFile(prefix="lux-launcher-", suffix=".so", dir=folder) as file:
        file.write(binary)
        file.flush()
        loader = ExtensionFileLoader(_EXTENSION_NAME, file.name)
        extension = loader.create_module(ModuleSpec(_EXTENSION_NAME, loader, origin=file.name))
    make_function: Callable[..., Any] = extension.make_function
    return make_function
