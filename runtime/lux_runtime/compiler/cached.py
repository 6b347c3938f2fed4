"""The one way to a compiler, at build time and at run time: through the disk cache."""

from __future__ import annotations

import json
import os
from functools import cache, lru_cache

from ..model import VERSION
from ..model.compilation import Compiled, Request, Sources
from . import disk_cache, readers

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable


_RUNTIME = os.path.dirname(os.path.dirname(__file__))


@cache
def _front_end_version(file_type: str) -> str:
    """Changes with the code that shapes a compile, whether or not the version number does.

    Even a look at each of its files takes longer than the rest of a cache hit. So the answer is itself kept in the
    cache, and trusted while their folders stay as they are. Installing or generating a file changes its folder.
    """
    if payload := disk_cache.get(_version_key(file_type)):
        version, folders, stamps = json.loads(payload)
        if disk_cache.stamps(folders) == stamps:
            return str(version)
    return _read_front_end(file_type)


def refresh(file_types: Iterable[str]) -> None:
    """Read the front end's code anew, in case it was edited in place. A build does so once, at its start."""
    for file_type in file_types:
        _read_front_end(file_type)
    _front_end_version.cache_clear()


def _version_key(file_type: str) -> str:
    return disk_cache.digest("front end", VERSION, _RUNTIME, file_type)


def _read_front_end(file_type: str) -> str:
    names = ["model", "compiler", "compiler/text", f"compiler/{file_type}"]
    stamps = []
    digests = []
    for name in names:
        folder = f"{_RUNTIME}/{name}"
        stamps += disk_cache.stamps([folder])
        # A small reader has no folder. Nor has a frozen program, where the version number has to do.
        for entry in sorted(os.listdir(folder)) if os.path.isdir(folder) else ():
            if entry.endswith(".py"):
                with open(f"{folder}/{entry}", "rb") as file:
                    digests.append(disk_cache.digest_of(file.read()))
            elif name.startswith("compiler/") and "." not in entry and entry != "__pycache__":
                names.append(f"{name}/{entry}")
    version = disk_cache.digest(VERSION, digests)
    folders = [f"{_RUNTIME}/{name}" for name in names]
    disk_cache.put(_version_key(file_type), json.dumps([version, folders, stamps]).encode())
    return version


def key_of(request: Request, compiler: str) -> str:
    without_sources = {**request.given(), "sources": _digest_of_sources(request.sources)}
    return disk_cache.digest(without_sources, compiler, _front_end_version(request.file_type))


@lru_cache(maxsize=4)
def _digest_of_sources(sources: Sources) -> str:
    """The compiles of a file share it. Where a library lies has no part in it."""
    files = [(name, disk_cache.digest_of(text.encode())) for name, text in sources.files]
    libraries = [(library.path, library.package, library.digest) for library in sources.libraries]
    data = None if sources.data is None else disk_cache.digest_of(sources.data)
    return disk_cache.digest(sources.main, files, sources.include_dirs, data, libraries)


def read(request: Request, key: str) -> Compiled | None:
    payload = disk_cache.get(key)
    if payload is None:
        return None
    entry_points, head, data = payload.split(b"\n", 2)
    rest = Compiled.from_plain({**json.loads(head), "data": data, "signatures": ()})
    shared = _read_entry_points(entry_points)
    compiled = rest.replace(signatures=shared.signatures, declarations=shared.declarations)
    return compiled if readers.get(request.file_type).is_current(request, compiled) else None


@lru_cache(maxsize=16)
def _read_entry_points(line: bytes) -> Compiled:
    """Most of the time of a hit goes here, and the line is the same for each of a file's targets."""
    return Compiled.from_plain({**json.loads(line), "data": b""})


def write(key: str, compiled: Compiled) -> None:
    """The payload is two lines of JSON, and then the data."""
    head = compiled.to_plain()
    del head["data"]
    entry_points = {name: head.pop(name) for name in ("signatures", "declarations") if name in head}
    disk_cache.put(key, b"\n".join((json.dumps(entry_points).encode(), json.dumps(head).encode(), compiled.data)))


def look_up(request: Request) -> Compiled | None:
    return read(request, key_of(request, readers.get(request.file_type).compiler(request)))


def compile(request: Request) -> Compiled:
    """Run the compiler, and keep its result."""
    reader = readers.get(request.file_type)
    key = key_of(request, reader.compiler(request))  # This fails at once if there is no compiler.
    compiled = reader.compile(request)
    write(key, compiled)
    return compiled
