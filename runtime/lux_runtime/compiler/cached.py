"""The one way to a compiler, at build time and at run time: through the disk cache."""

from __future__ import annotations

import json
import os
from functools import cache

from ..model import VERSION
from ..model.compilation import Compiled, Request
from . import disk_cache, readers

_PAYLOAD_VERSION = 2  # Raise it when `Compiled`, or a record in it, changes its fields.


@cache
def _front_end_version(file_type: str) -> str:
    """Changes with the code that shapes a compile, whether or not the version number does."""
    # In a zip file or a frozen program there are no paths, and the version numbers have to do.
    root = os.path.dirname(__file__)
    folders = [root, os.path.join(root, "text"), os.path.join(root, file_type)]
    paths = [
        os.path.join(folder, name)
        for folder in filter(os.path.isdir, folders)
        for name in sorted(os.listdir(folder))
        if name.endswith(".py")
    ]
    digests = []
    for path in paths:
        with open(path, "rb") as file:
            digests.append(disk_cache.digest_of(file.read()))
    return disk_cache.digest(VERSION, _PAYLOAD_VERSION, digests)


def key_of(request: Request, compiler: str) -> str:
    return disk_cache.digest(request, compiler, _front_end_version(request.file_type))


def read(request: Request, key: str) -> Compiled | None:
    payload = disk_cache.get(key)
    if payload is None:
        return None
    head, _, data = payload.partition(b"\n")
    compiled = Compiled.from_plain({**json.loads(head), "data": data})
    return compiled if readers.get(request.file_type).is_current(compiled) else None


def write(key: str, compiled: Compiled) -> None:
    head = compiled.to_plain()
    del head["data"]
    disk_cache.put(key, json.dumps(head).encode() + b"\n" + compiled.data)


def look_up(request: Request) -> Compiled | None:
    return read(request, key_of(request, readers.get(request.file_type).compiler(request)))


def compile(request: Request) -> Compiled:
    """Run the compiler, and keep its result."""
    reader = readers.get(request.file_type)
    key = key_of(request, reader.compiler(request))  # This fails at once if there is no compiler.
    compiled = reader.compile(request)
    write(key, compiled)
    return compiled
