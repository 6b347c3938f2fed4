"""The fields of the classes that kernels take, from the compiler's debugging information.

That takes one more run of the compiler, with -G. It shows private, inherited and macro-made fields alike.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Hashable, Mapping, Sequence
from functools import cache

from ...model.signature import Field, Pointer, Signature, Strided, Struct, Type, Vector
from . import data_model, dwarf, dwarf_types, number_types
from .dwarf import Attribute, Entry, Tag, Unreadable
from .probe_types import BEFORE_THE_CLASS

OPTIONS = ("-G",)
FIRST_LINE = "#undef __CUDACC_DEBUG__\n"  # A struct must not have other fields in that run than in the real one.

# nvcc names what has internal linkage after its file, with hashes that differ between the two runs.
_RUN_HASH = re.compile(r"(?<=_GLOBAL__N__)[0-9a-f]{8}|(?<=_INTERNAL_)[0-9a-f]{8}|(?<=_cu_)[0-9a-f]{8}")
_UNSIGNED_CHAR_ENCODING = 8

_MAX_SHARED = 1024
_shared: dict[Hashable, Type] = {}  # What earlier compiles in this process have read, by their context and the class.


class Layouts:
    """For one compile. A class whose fields cannot be read keeps just its size, and gets a warning."""

    def __init__(
        self,
        class_symbols: Mapping[str, Sequence[str | None]],
        debug_ptx: Callable[[], str],
        context: Callable[[], Hashable],
    ) -> None:
        """`class_symbols` are by a kernel's symbol. `debug_ptx` is called at most once, and raises Unreadable.

        Compiles with an equal `context` have the same classes, so the variants of a template can share one run.
        """
        self._class_symbols = class_symbols
        self._debug_ptx = debug_ptx
        self._context = cache(context)
        self._entries: dict[str, Entry | None] | Unreadable | None = None
        self.warnings: list[str] = []

    def with_fields(self, signature: Signature) -> Signature:
        symbols = self._class_symbols.get(signature.symbol, ())
        if not any(symbols):
            return signature
        return signature.replace(parameters=tuple(map(self._parameter, signature.parameters, symbols)))

    def _parameter(self, parameter: Field, symbol: str | None) -> Field:
        if symbol is None:
            return parameter
        probed = parameter.type
        try:
            if isinstance(probed, Pointer):
                element = self._class(symbol, probed.element, is_pointed_to=True)
                return parameter.replace(type=probed.replace(element=element))
            return parameter.replace(type=self._class(symbol, probed, is_pointed_to=False))
        except Unreadable as reason:
            self.warnings.append(f"the fields of {parameter} are not known, so they are not checked: {reason}")
            return parameter

    def _class(self, symbol: str, probed: Type, is_pointed_to: bool) -> Type:
        mangled = "_Z" + symbol.partition(BEFORE_THE_CLASS)[2]
        key = self._context(), symbol, is_pointed_to, probed.size, probed.align
        type_ = number_types.of_a_library(mangled) or _shared.get(key)
        if type_ is None:
            type_ = dwarf_types.class_type(self._entry(symbol), mangled, is_pointed_to)
            if len(_shared) >= _MAX_SHARED:
                _shared.clear()
            if not _points_to_a_class(type_):
                _shared[key] = type_
        if type_.size != probed.size:
            raise Unreadable(f"its debugging information has {type_.size} bytes, and sizeof gives {probed.size}")
        return type_.replace(spelling=probed.spelling or type_.spelling, align=probed.align)

    def _entry(self, symbol: str) -> Entry | None:
        if self._entries is None:
            try:
                self._entries = _classes_in(self._debug_ptx())
            except Unreadable as reason:
                self._entries = reason
        if isinstance(self._entries, Unreadable):
            raise self._entries
        return self._entries.get(_RUN_HASH.sub("", symbol))


def _points_to_a_class(type_: Type) -> bool:
    """DWARF describes that other class only if some code uses it, which may differ from one variant to the next."""
    if isinstance(type_, (Pointer, Strided)):
        return isinstance(type_.element, Struct) and type_.element.spelling != "void"
    if isinstance(type_, Vector):
        return _points_to_a_class(type_.element)
    return isinstance(type_, Struct) and any(_points_to_a_class(field.type) for field in type_.fields)


def _classes_in(ptx: str) -> dict[str, Entry | None]:
    """By the symbol of the function that takes a pointer to each."""
    classes = {}
    entries = dwarf.entries(ptx)
    if data_model.has_unsigned_char(ptx):  # DWARF calls it signed all the same.
        for entry in entries:
            if entry.tag == Tag.BASE_TYPE and entry.name == "char":
                entry.attributes[Attribute.ENCODING] = _UNSIGNED_CHAR_ENCODING
    for function in entries:
        symbol = function.attributes.get(Attribute.LINKAGE_NAME, "")
        if function.tag == Tag.FUNCTION and BEFORE_THE_CLASS in symbol:
            for parameter in function.with_tag(Tag.PARAMETER):
                classes[_RUN_HASH.sub("", symbol)] = parameter.type and parameter.type.type
    return classes
