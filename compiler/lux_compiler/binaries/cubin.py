"""Cubins and fatbins: targets, entry points, parameter sizes and register use.

The driver is handed a bare pointer and trusts every offset behind it, so those are checked here.
"""

import re
import struct
from collections.abc import Iterator

from lux_runtime.model import targets
from lux_runtime.model.compilation import Compiled, Request
from lux_runtime.model.signature import Declaration, Field, Opaque, Signature

from .. import ptx
from ..reading import checked_slice, declarations_of, reads
from ..reading import compiler as compiler
from ..reading import is_current as is_current
from ..reading import macros as macros
from ..text.mangling import source_names
from . import elf, fatbin

# From ABI 8 on, the architecture has moved within the flags, and only the assembler's recorded command line tells
# the suffixes `a` and `f`.
_NEW_FLAGS_ABI_VERSION = 8
_NEW_ARCHITECTURE_SHIFT = 8
_ARCHITECTURE_MASK = 0xFF
_OLD_ARCHITECTURE_SPECIFIC_FLAG = 0x800
_RECORDED_TARGET = re.compile(rb"-arch sm_\d+(?P<suffix>[af])")

# The .nv.info sections are lists of attributes.
_ATTRIBUTE_HEADER = struct.Struct("<BBH")  # Its form, its tag, and the size of its value.
_FORM_WITH_SIZE = 4  # The other forms hold their value in place of a size.

_REQUIRED_BLOCK_TAG = 0x10
_PARAMETER_TAG = 0x17
_REGISTERS_TAG = 0x2F
_LARGE_PARAMETER_TAG = 0x45

_REQUIRED_BLOCK = struct.Struct("<3I")
_REGISTERS = struct.Struct("<II")  # The index of a symbol, and the number of registers that it uses.
_PARAMETER = struct.Struct("<4xH2xI")  # Its position, and bit fields that hold its size.
_PARAMETER_SIZE_SHIFT = 18
_LARGE_PARAMETER_SIZE_MASK = 0xFFFF


@reads("CUDA machine code")
def compile(request: Request) -> Compiled:
    data = request.sources.data or b""
    # PTX says a little more about parameters than machine code does, so it comes last and its signatures win.
    images = sorted(_images(data), key=lambda image: targets.is_ptx(image[0]))
    by_symbol = {signature.symbol: signature for _, kernels in images for signature in kernels}
    signatures = tuple(signature.replace(may_wait_for_grid=True) for signature in by_symbol.values())
    distinct_targets = dict.fromkeys(target for target, _ in images)
    return Compiled(data=data, signatures=signatures, targets=tuple(distinct_targets))


def declarations(request: Request) -> tuple[Declaration, ...]:
    return declarations_of(compile(request))


def _images(data: bytes) -> Iterator[tuple[str, tuple[Signature, ...]]]:
    """Yield each target that a binary has code for, with the kernels in that code."""
    if not data.startswith(fatbin.MAGIC):
        cubin = Cubin(data)
        yield cubin.target, cubin.signatures()
        return
    for header, content in fatbin.images(data):
        if header.kind == fatbin.PTX_KIND:
            yield ptx.read(content.rstrip(b"\0").decode("latin-1"))
        elif header.kind == fatbin.CUBIN_KIND:
            yield header.cubin_target, Cubin(content).signatures()


class Cubin:
    """What NVIDIA's own sections and flags say about the machine code in a cubin."""

    def __init__(self, data: bytes) -> None:
        self._elf = elf.read(data)
        self.target = _target(self._elf)

    def registers(self) -> dict[str, int]:
        """The number of registers that each kernel uses, by its symbol."""
        counts = {}
        for tag, value in _attributes(self._elf.sections.get(".nv.info", b"")):
            if tag == _REGISTERS_TAG:
                index, count = _REGISTERS.unpack(value)
                if index in self._elf.kernels:
                    counts[self._elf.kernels[index]] = count
        return counts

    def signatures(self) -> tuple[Signature, ...]:
        names = source_names(sorted(self._elf.kernels.values()))
        return tuple(self._signature(name, symbol) for symbol, name in names.items())

    def _signature(self, name: str, symbol: str) -> Signature:
        sizes = {}
        block: tuple[int, ...] = ()
        for tag, value in _attributes(self._elf.sections[f".nv.info.{symbol}"]):
            if tag == _PARAMETER_TAG:
                position, bit_fields = _PARAMETER.unpack(value)
                sizes[position] = bit_fields >> _PARAMETER_SIZE_SHIFT
            elif tag == _LARGE_PARAMETER_TAG:
                position, bit_fields = _PARAMETER.unpack(value)
                sizes[position] = bit_fields & _LARGE_PARAMETER_SIZE_MASK
            elif tag == _REQUIRED_BLOCK_TAG:
                block = _REQUIRED_BLOCK.unpack(value)
        parameters = tuple(Field(f"arg{position}", Opaque(size=sizes[position])) for position in range(len(sizes)))
        return Signature(name=name, symbol=symbol, parameters=parameters, fixed_block=block)


def _target(file: elf.Elf) -> str:
    if file.abi_version >= _NEW_FLAGS_ABI_VERSION:
        architecture = (file.flags >> _NEW_ARCHITECTURE_SHIFT) & _ARCHITECTURE_MASK
        recorded = _RECORDED_TARGET.search(file.sections.get(".note.nv.tkinfo", b""))
        suffix = recorded["suffix"].decode() if recorded else ""
    else:
        architecture = file.flags & _ARCHITECTURE_MASK
        suffix = "a" if file.flags & _OLD_ARCHITECTURE_SPECIFIC_FLAG else ""
    return f"sm_{architecture}{suffix}"


def _attributes(section: bytes) -> Iterator[tuple[int, bytes]]:
    """Yield the tag and the value of each attribute."""
    offset = 0
    while offset < len(section):
        form, tag, size = _ATTRIBUTE_HEADER.unpack_from(section, offset)
        if form != _FORM_WITH_SIZE:
            size = 0
        offset += _ATTRIBUTE_HEADER.size
        yield tag, checked_slice(section, offset, size)
        offset += size
