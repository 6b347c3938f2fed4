"""The one way to a compiler, at build time and at run time: through the disk cache."""

from __future__ import annotations

import json
import os

from .. import __version__
from .. import compiler as languages
from ..model.signature import Compiled, Request
from . import disk_cache

_front_end: list[str] = []


def _front_end_version() -> str:
    """Changes with the code that shapes a compile, whether or not the version number does."""
    if not _front_end:
        root = os.path.dirname(languages.__file__)
        paths = sorted(os.path.join(folder, name) for folder, _, names in os.walk(root) for name in names)
        texts = []
        # In a zip file or a frozen program there are no paths, and the version number has to do.
        for path in (path for path in paths if path.endswith(".py")):
            with open(path, "rb") as file:
                texts.append(disk_cache.digest_of(file.read()))
        _front_end.append(disk_cache.digest(__version__, texts))
    return _front_end[0]


def key(request: Request, compiler: str) -> str:
    return disk_cache.digest(request, compiler, _front_end_version())


def lookup(request: Request, key: str) -> Compiled | None:
    payload = disk_cache.get(key)
    if payload is None:
        return None
    head, _, data = payload.partition(b"\n")
    compiled = Compiled.from_plain({**json.loads(head), "data": data})
    return compiled if languages.get(request.language).is_current(compiled) else None


def store(key: str, compiled: Compiled) -> None:
    head = compiled.to_plain()
    del head["data"]
    disk_cache.put(key, json.dumps(head).encode() + b"\n" + compiled.data)


def cached(request: Request) -> Compiled | None:
    return lookup(request, key(request, languages.get(request.language).compiler(request)))


def compile(request: Request) -> Compiled:
    language = languages.get(request.language)
    compiled = language.compile(request)
    store(key(request, language.compiler(request)), compiled)
    return compiled
