"""A compiled Metal library. Its table of functions gives names and stages; parameters are known once loaded."""

from __future__ import annotations

import struct

from ..model.compilation import Compiled, Request
from ..model.signature import Declaration, Signature
from .reading import compiler as compiler
from .reading import is_current as is_current
from .reading import reads

_STAGES = {0: "vertex", 1: "fragment", 2: "compute"}


@reads("Metal library")
def declarations(request: Request) -> tuple[Declaration, ...]:
    data = request.sources.data or b""
    magic, size, at = struct.unpack_from("<4s12xQQ", data)
    if magic != b"MTLB" or size > len(data):
        raise IndexError
    (count,) = struct.unpack_from("<I", data, at)
    at += 4
    found = []
    for _ in range(count):
        # A function is its length, then tags of four letters, each with a length and a value.
        tags, at = {}, at + 4
        while data[at : at + 4] != b"ENDT":
            tag, length = struct.unpack_from("<4sH", data, at)
            tags[tag] = data[at + 6 : at + 6 + length]
            at += 6 + length
        at += 4
        if stage := _STAGES.get(tags[b"TYPE"][0]):
            found.append(Declaration(tags[b"NAME"].rstrip(b"\0").decode(), stage=stage))
    return tuple(found)


def compile(request: Request) -> Compiled:
    kernels = (Signature(found.name, found.name) for found in declarations(request) if found.stage == "compute")
    return Compiled(request.sources.data or b"", tuple(kernels), ("metallib",))
