"""The fields of the classes that kernels take, from the compiler's debugging information.

That takes one more run of the compiler, with -G. It shows private, inherited and macro-made fields alike.
"""

from __future__ import annotations

import re
from collections.abc import Callable

from ...model.signature import Field, Pointer, Signature, Type
from . import dwarf, dwarf_types, number_types, probe, probe_types
from .dwarf import Attribute, Entry, Tag, Unreadable

OPTIONS = ("-G",)
# nvcc names what has internal linkage after its file, with hashes that differ between the two runs.
_RUN_HASH = re.compile(r"(?<=_GLOBAL__N__)[0-9a-f]{8}|(?<=_INTERNAL_)[0-9a-f]{8}|(?<=_cu_)[0-9a-f]{8}")


def with_fields(signatures: tuple[Signature, ...], ptx: str, debug_ptx: Callable[[], str]) -> tuple[Signature, ...]:
    symbols = {
        probe._ADDRESS.findall(function[0])[-1]: probe_types.class_symbols(function[0])
        for function in probe._FUNCTION.finditer(ptx)
    }
    classes = _Classes(debug_ptx)
    completed = []
    for signature in signatures:
        if any(symbols.get(signature.symbol, ())):
            parameters = tuple(map(classes.completed, signature.parameters, symbols[signature.symbol]))
            signature = signature.replace(parameters=parameters)
        completed.append(signature)
    return tuple(completed)


class _Classes:
    def __init__(self, debug_ptx: Callable[[], str]) -> None:
        self._debug_ptx = debug_ptx
        self._entries: dict[str, Entry | None] | None = None

    def completed(self, parameter: Field, symbol: str | None) -> Field:
        if symbol is None:
            return parameter
        declared = parameter.type
        if isinstance(declared, Pointer):
            element = self._class(symbol, declared.element, is_pointed_to=True)
            return parameter.replace(type=declared.replace(element=element))
        return parameter.replace(type=self._class(symbol, declared, is_pointed_to=False))

    def _class(self, symbol: str, probed: Type, is_pointed_to: bool) -> Type:
        mangled = "_Z" + symbol.partition(probe_types.BEFORE_THE_CLASS)[2]
        type_ = number_types.of_a_library(mangled) or dwarf_types.class_type(
            self._entry(symbol), mangled, is_pointed_to
        )
        if type_.size != probed.size:
            raise Unreadable(f"it gives {type_.spelling} {type_.size} bytes, and sizeof gives {probed.size}")
        return type_.replace(spelling=probed.spelling or type_.spelling, align=probed.align)

    def _entry(self, symbol: str) -> Entry | None:
        if self._entries is None:
            self._entries = {}
            for function in dwarf.entries(self._debug_ptx()):
                name = function.attributes.get(Attribute.LINKAGE_NAME, "")
                if function.tag == Tag.FUNCTION and probe_types.BEFORE_THE_CLASS in name:
                    (pointer,) = function.with_tag(Tag.PARAMETER)
                    self._entries[_RUN_HASH.sub("", name)] = pointer.type and pointer.type.type
        return self._entries.get(_RUN_HASH.sub("", symbol))
