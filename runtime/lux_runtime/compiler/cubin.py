"""Cubins and fatbins: targets, entry points, parameter sizes and register use.

The driver is handed a bare pointer and trusts every offset behind it, so those are checked here.
"""

from __future__ import annotations

import re
import struct
import sys
from collections.abc import Iterator

from ..model.compilation import Compiled, Request
from ..model.signature import Declaration, Field, Opaque, Signature
from . import ptx
from .reading import compiler as compiler
from .reading import declared, reads, source_names
from .reading import is_current as is_current
from .text.files import MAX_BINARY_BYTES

_EM_CUDA, _SYMTAB, _FUNCTION, _ENTRY = 190, 2, 2, 0x10
_WITHOUT_CONTENT = (8, 0x70000007, 0x70000009, 0x7000000A, 0x70000015)  # NOBITS, and its kin for GPU memory.
_REQUIRED_BLOCK, _PARAMETER, _REGISTERS, _LARGE_PARAMETER = 0x10, 0x17, 0x2F, 0x45
_FATBIN_PTX, _FATBIN_ELF = 1, 2
_LZ4, _ZSTD, _ARCH_SPECIFIC, _FAMILY_SPECIFIC = 0x2000, 0x8000, 0x100000, 0x200000


def _slice(data: bytes, start: int, size: int) -> bytes:
    if start + size > len(data):
        raise IndexError
    return data[start : start + size]


def _string(table: bytes, offset: int) -> str:
    return table[offset : table.index(b"\0", offset)].decode()


def _attributes(section: bytes) -> Iterator[tuple[int, bytes]]:
    at = 0
    while at < len(section):
        form, attribute, size = struct.unpack_from("<BBH", section, at)
        size *= form == 4  # The other forms hold their value in place of a size.
        yield attribute, _slice(section, at + 4, size)
        at += 4 + size


class Cubin:
    def __init__(self, data: bytes) -> None:
        if data[:6] != b"\x7fELF\x02\x01" or struct.unpack_from("<H", data, 18)[0] != _EM_CUDA:
            raise ValueError("it is not a 64-bit ELF file for a GPU")
        segments, table, flags, _, width, count, _, sections, names = struct.unpack_from("<QQI6H", data, 32)
        _slice(data, segments, width * count)
        headers = list(struct.iter_unpack("<IIQQQQIIQQ", _slice(data, table, 64 * sections)))
        contents = [b"" if row[1] in _WITHOUT_CONTENT else _slice(data, row[4], row[5]) for row in headers]
        self.sections = {_string(contents[names], row[0]): contents[at] for at, row in enumerate(headers)}
        self.kernels: dict[int, str] = {}
        for row, content in zip(headers, contents, strict=True):
            symbols = struct.iter_unpack("<IBB18x", content) if row[1] == _SYMTAB else ()
            for index, (name, info, other) in enumerate(symbols):
                if info & 0xF == _FUNCTION and other & _ENTRY:
                    self.kernels[index] = _string(contents[row[6]], name)
        # From ABI 8 on, the flags moved, and only the assembler's recorded command line tells `a` and `f`.
        if data[8] >= 8:
            note = re.search(rb"-arch sm_\d+([af])", self.sections.get(".note.nv.tkinfo", b""))
            self.target = f"sm_{flags >> 8 & 0xFF}{note[1].decode() if note else ''}"
        else:
            self.target = f"sm_{flags & 0xFF}{'a' if flags & 0x800 else ''}"

    def registers(self) -> dict[str, int]:
        found = (value for tag, value in _attributes(self.sections.get(".nv.info", b"")) if tag == _REGISTERS)
        pairs = (struct.unpack("<II", value) for value in found)
        return {self.kernels[index]: count for index, count in pairs if index in self.kernels}

    def signatures(self) -> tuple[Signature, ...]:
        names = source_names(sorted(self.kernels.values()))
        return tuple(self._signature(name, symbol) for symbol, name in names.items())

    def _signature(self, name: str, symbol: str) -> Signature:
        sizes, block = {}, ()
        for tag, value in _attributes(self.sections[f".nv.info.{symbol}"]):
            if tag in (_PARAMETER, _LARGE_PARAMETER):
                ordinal, word = struct.unpack("<4xH2xI", value)
                sizes[ordinal] = word >> 18 if tag == _PARAMETER else word & 0xFFFF
            elif tag == _REQUIRED_BLOCK:
                block = struct.unpack("<3I", value)
        parameters = tuple(Field(f"arg{at}", Opaque(size=sizes[at])) for at in range(len(sizes)))
        return Signature(name, symbol, parameters, block)


def _fatbin(data: bytes) -> Iterator[tuple[str, tuple[Signature, ...]]]:
    at, total = struct.unpack_from("<6xHQ", data)
    body = _slice(data, 0, at + total)
    while at < len(body):
        kind, header, size, packed, number, flags, unpacked = struct.unpack_from("<H2xIQI8xI8xQ8xQ", body, at)
        if header < 64 or unpacked > MAX_BINARY_BYTES:
            raise IndexError
        image = _slice(body, at + header, size)
        at += header + size
        if flags & (_LZ4 | _ZSTD):
            image = (_lz4 if flags & _LZ4 else _zstd)(image[:packed], unpacked)
        if kind == _FATBIN_PTX:
            yield ptx.read(image.rstrip(b"\0").decode("latin-1"))
        elif kind == _FATBIN_ELF:
            suffix = "a" if flags & _ARCH_SPECIFIC else "f" if flags & _FAMILY_SPECIFIC else ""
            yield f"sm_{number}{suffix}", Cubin(image).signatures()


def _zstd(data: bytes, size: int) -> bytes:
    try:
        if sys.version_info >= (3, 14):
            from compression import zstd
        else:
            from backports import zstd
    except ImportError:
        raise ValueError("it is compressed, and reading it needs `pip install backports.zstd`") from None
    try:
        return zstd.ZstdDecompressor().decompress(data, size)
    except zstd.ZstdError:
        raise IndexError from None


def _lz4(data: bytes, size: int) -> bytes:
    """One LZ4 block, as CUDA 12 writes them: too little to ask users for a compiled dependency."""
    out, at = bytearray(), 0

    def length(nibble: int) -> int:
        nonlocal at
        more = nibble == 15
        while more:
            nibble, more, at = nibble + data[at], data[at] == 255, at + 1
        return nibble

    while True:
        token, at = data[at], at + 1
        count = length(token >> 4)
        out += _slice(data, at, count)
        if len(out) >= size:
            return bytes(out)
        (distance,) = struct.unpack_from("<H", data, at + count)
        at += count + 2
        count = length(token & 15) + 4
        if not 0 < distance <= len(out) or len(out) + count > size:
            raise IndexError
        out += (out[-distance:][:count] * (count // distance + 1))[:count]


@reads("CUDA machine code")
def compile(request: Request) -> Compiled:
    data = request.sources.data or b""
    if data.startswith(b"\x50\xed\x55\xba"):
        images = list(_fatbin(data))
    else:
        cubin = Cubin(data)
        images = [(cubin.target, cubin.signatures())]
    # PTX says a little more about parameters than machine code does, so its word counts.
    images.sort(key=lambda image: image[0].startswith("compute"))
    signatures = {signature.symbol: signature for _, found in images for signature in found}
    return Compiled(data, tuple(signatures.values()), tuple(dict.fromkeys(target for target, _ in images)))


def declarations(request: Request) -> tuple[Declaration, ...]:
    return declared(compile(request))
