"""The one way to a compiler, at build time and at run time: through the disk cache."""

from __future__ import annotations

import json
import os
from functools import cache, lru_cache

from ..model import VERSION
from ..model.compilation import Compiled, Request, Sources
from . import disk_cache, readers

_RUNTIME = os.path.dirname(os.path.dirname(__file__))
_CODE_SUFFIXES = (".py", ".h", ".cuh")
_IS_BUNDLED = not __name__.startswith("lux_runtime.")


@cache
def _front_end_version(file_type: str) -> str:
    """Changes with the code that shapes a compile, whether or not the version number does.

    Reading that code takes longer than the rest of a cache hit, so the answer is itself kept in the cache.
    """
    key = disk_cache.digest("front end", VERSION, _RUNTIME, file_type)
    if payload := disk_cache.get(key):
        known_version, watched, stamps = json.loads(payload)
        if disk_cache.stamps(watched) == stamps:
            return str(known_version)

    folders, paths = _front_end_files(file_type)
    # A bundled file is only ever replaced whole, and that changes its folder. There are far fewer of those.
    watched = folders if _IS_BUNDLED else folders + paths
    stamps = disk_cache.stamps(watched)
    digests = []
    for path in paths:
        with open(path, "rb") as file:
            digests.append(disk_cache.digest_of(file.read()))
    version = disk_cache.digest(VERSION, digests)
    disk_cache.put(key, json.dumps([version, watched, stamps]).encode())
    return version


def _front_end_files(file_type: str) -> tuple[list[str], list[str]]:
    """Its folders, and the files in them."""
    names = ["model", "compiler", "compiler/text", "compiler/ptx", f"compiler/{file_type}"]
    paths = []
    for name in names:
        try:
            entries = sorted(os.listdir(f"{_RUNTIME}/{name}"))
        except OSError:
            continue  # A small reader has no folder. Nor has a frozen program, where the version number has to do.
        paths += [f"{_RUNTIME}/{name}/{entry}" for entry in entries if entry.endswith(_CODE_SUFFIXES)]
        if name.startswith("compiler/"):
            names += [f"{name}/{entry}" for entry in entries if "." not in entry and entry != "__pycache__"]
    return [f"{_RUNTIME}/{name}" for name in names], paths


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
