"""Layouts, constants and signatures of a WGSL module, by the rules of the specification's "Memory Layout"."""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Sequence

from ...model.errors import CompileError
from ...model.signature import Field, Opaque, Signature, TemplateParameter, Type
from .. import bindings
from ..bindings import DTYPES, round_up
from ..text.expressions import Number, evaluate
from ..text.tokens import Token, closing, inside, outermost, spell, split
from .module import Item, Module, read_attributes

_SHAPED = re.compile(r"(?:vec([234])|mat([234])x([234]))([fhiu]?)")
_SUFFIXES = {"f": "float32", "h": "float16", "i": "int32", "u": "uint32"}
_FUNCTIONS: dict[str, Callable[..., Number]] = {
    **dict.fromkeys(("i32", "u32"), int),
    **dict.fromkeys(("f16", "f32"), float),
    "bool": bool,
    "abs": abs,
    "min": min,
    "max": max,
    "pow": math.pow,
    "sqrt": math.sqrt,
    "log2": math.log2,
    "ceil": lambda x: float(math.ceil(x)),
    "floor": lambda x: float(math.floor(x)),
    "round": lambda x: float(round(x)),
    "clamp": lambda x, low, high: min(max(x, low), high),
    "select": lambda false, true, condition: true if condition else false,
    "countOneBits": int.bit_count,
    "firstLeadingBit": lambda x: int.bit_length(x) - 1,
    "countTrailingZeros": lambda x: int.bit_length(x & -x) - 1,
}
# wgpu checks a whole module against the device, so a feature used anywhere is needed everywhere.
_FEATURES = {
    "shader-f16": r"\bf16\b|\b(?:vec|mat\dx)\dh\b|\b\d[\d.]*h\b",
    "shader-f64": r"\bf64\b",
    "shader-int64": r"\b[iu]64\b",
    "shader-float32-atomic": r"\batomic < f32\b",
    "subgroup": r"\b(?:subgroup|quad)[A-Z]\w+ \(|builtin \( (?:subgroup_|num_subgroups)",
    "subgroup-barrier": r"\bsubgroupBarrier\b",
}


class Reflection:
    def __init__(self, module: Module) -> None:
        self.module = module
        self._shapes: dict[str, Type] = {}
        self._constants: dict[str, Number] = {}
        # A module may give a built-in's name to something of its own.
        code = " ".join(token.text for token in module.tokens() if token.text not in module.items)
        self.features = tuple(name for name, pattern in _FEATURES.items() if re.search(pattern, code))

    def template_parameters(self, entry: str) -> tuple[TemplateParameter, ...]:
        used = set(self.module.reach(entry))
        return tuple(knob for knob in self.module.template_parameters if knob.name in used)

    def parameters(self, entry: str) -> tuple[Field, ...]:
        found = [parameter for name, item in self._variables(entry) for parameter in self._arguments(name, item)]
        return tuple(sorted(found, key=lambda parameter: parameter.binding))

    def signature(self, entry: str) -> Signature:
        item = self.module.items[entry]
        sizes = split(item.attributes.get("workgroup_size", ()), templates=False)
        if not 1 <= len(sizes) <= 3:
            raise item.tokens[0].error(f"{entry} needs a @workgroup_size of one to three numbers")
        shared = sum(self._workgroup_bytes(item) for _, item in self._variables(entry))
        used = (self.module.items[name] for name in self.module.reach(entry))
        return Signature(
            entry,
            entry,
            self.parameters(entry),
            (*(self._count(size, item.tokens[0]) for size in sizes), 1, 1)[:3],
            shared,
            self.features,
            any(token.text == "arrayLength" for item in used for token in item.tokens),
        )

    def _variables(self, entry: str) -> list[tuple[str, Item]]:
        items = self.module.items
        return [(name, items[name]) for name in self.module.reach(entry) if items[name].kind == "var"]

    def _workgroup_bytes(self, item: Item) -> int:
        try:
            return round_up(self._shape(item.type, item.tokens[0]).size, 16) if "workgroup" in item.qualifiers else 0
        except CompileError:
            return 0  # Only a limit check needs it, and wgpu evaluates more than we do.

    def _arguments(self, name: str, item: Item) -> list[Field]:
        where, space = item.tokens[0], next(iter(item.qualifiers), "handle")
        if space in ("workgroup", "private"):
            return []
        if space not in ("handle", "uniform", "storage") or spell(item.type).startswith("binding_array"):
            return [Field(name, Opaque(spelling=f"var<{space}> {spell(item.type)}"))]
        if not {"group", "binding"} <= item.attributes.keys():
            raise where.error(f"{name} needs a @group and a @binding")
        group, binding = (self._count(item.attributes[key], where, least=0) for key in ("group", "binding"))
        if space == "uniform":
            return bindings.uniform(name, self._shape(item.type, where), (group, binding))
        if space == "storage":
            shape = self._shape(item.type, where)
            return [bindings.storage(name, shape, (group, binding), "read_write" in item.qualifiers)]
        head, arguments = self._type(item.type, where)
        listed = ", ".join(self._type(argument, where)[0] for argument in arguments)
        return [bindings.handle(name, f"{head}<{listed}>" if listed else head, (group, binding))]

    def _type(self, tokens: Sequence[Token], where: Token) -> tuple[str, list[Sequence[Token]]]:
        """A type's name and template arguments, past any aliases."""
        if not tokens:
            raise where.error("a type is missing")
        item = self.module.items.get(tokens[0].text)
        if item and item.kind == "alias":
            return self._type(item.value, where)
        return tokens[0].text, split(tokens[2:-1])

    def _shape(self, tokens: Sequence[Token], where: Token) -> Type:
        head, arguments = self._type(tokens, where)
        item = self.module.items.get(head)
        if item and item.kind == "struct":
            if head not in self._shapes:
                self._shapes[head] = self._struct(head, item)
            return self._shapes[head]
        if head in DTYPES:
            return bindings.scalar(DTYPES[head])
        shaped = _SHAPED.fullmatch(head)
        element: Type
        if shaped and shaped[4]:
            element = bindings.scalar(_SUFFIXES[shaped[4]])
        elif arguments and (shaped or head in ("atomic", "array")):
            element = self._shape(arguments[0], where)
        else:
            raise tokens[0].error(f"unknown type {spell(tokens)}")
        if head == "atomic":
            return element.replace(spelling=f"atomic<{element.spelling}>")
        if shaped and shaped[1]:
            return bindings.vector(element, int(shaped[1]))
        if shaped:
            column = bindings.vector(element, int(shaped[3]))
            return bindings.sequence(column, int(shaped[2]), column.align, f"{head[:6]}<{element.spelling}>")
        count = self._count(arguments[1], where) if arguments[1:] else 0
        spelled = f"array<{element.spelling}, {count}>" if count else f"array<{element.spelling}>"
        return bindings.sequence(element, count, round_up(element.size, element.align), spelled)

    def _struct(self, name: str, item: Item) -> Type:
        members, end, widest = [], 0, 1
        for field in split(inside(item.value, 0)):
            attributes, at = read_attributes(field, 0)
            if [token.text for token in field[at + 1 : at + 2]] != [":"]:
                raise field[0].error(f"expected `name: type` in struct {name}, and found `{spell(field)}`")
            shape = self._shape(field[at + 2 :], field[0])
            align = self._count(attributes["align"], field[0]) if "align" in attributes else shape.align
            members.append(Field(field[at].text, shape, offset=round_up(end, align)))
            end = members[-1].offset + (
                self._count(attributes["size"], field[0]) if "size" in attributes else shape.size
            )
            widest = max(widest, align)
        if not members:
            raise item.tokens[0].error(f"struct {name} is empty")
        return bindings.struct(name, members, round_up(end, widest), widest)

    def _count(self, tokens: Sequence[Token], where: Token, least: int = 1) -> int:
        value = self._value(tokens[:-1] if tokens and tokens[-1].text == "," else tokens, where)
        if isinstance(value, float) or value < least:
            raise where.error(f"{spell(tokens)} is {value}, where an integer of at least {least} is needed")
        return value

    def _value(self, tokens: Sequence[Token], where: Token) -> Number:
        flat = list(tokens)
        for index in reversed(range(len(flat) - 2)):  # TILE.x, where TILE is a constant vector.
            item = self.module.items.get(flat[index].text)
            if item and flat[index + 1].text == "." and flat[index + 2].text in ("x", "y", "z", "w"):
                call = next((at for at in outermost(item.value) if item.value[at].text == "("), 0)
                lanes = split(item.value[call + 1 : closing(item.value, call)], templates=False)
                lane = lanes["xyzw".index(flat[index + 2].text) if len(lanes) > 1 else 0]
                flat[index : index + 3] = [flat[index]._replace(text=str(self._value(lane, where)))]
        return evaluate(flat, self._lookup, where)

    def _lookup(self, name: Token, arguments: Sequence[Number] | None) -> Number:
        item = self.module.items.get(name.text)
        if arguments is not None and (head := self._type([name], name)[0]) in _FUNCTIONS:
            return _FUNCTIONS[head](*arguments)
        if arguments is not None or not item or item.kind not in ("const", "override") or not item.value:
            raise name.error(f"{name.text} has no constant value")
        if name.text not in self._constants:
            value = self._value(item.value, name)
            self._constants[name.text] = float(value) if spell(item.type) in ("f16", "f32") else value
        return self._constants[name.text]
