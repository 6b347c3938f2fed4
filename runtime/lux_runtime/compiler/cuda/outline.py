"""What the text of a CUDA file shows: its kernels, its device variables, and its host code."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from ...model import targets
from ...model.compilation import Request
from ...model.signature import Declaration, Field, Opaque, Pointer, Scalar, Texture, Type
from ..text import cpp
from ..text.preprocessor import macros_of, preprocess
from ..text.tokens import Token, comment_above, spell, split

TYPES = {
    "float16": "__half",
    "bfloat16": "__nv_bfloat16",
    "float32": "float",
    "float64": "double",
    "int8": "signed char",
    "int16": "short",
    "int32": "int",
    "int64": "long long",
    "uint8": "unsigned char",
    "uint16": "unsigned short",
    "uint32": "unsigned int",
    "uint64": "unsigned long long",
    "bool": "bool",
}
_DTYPES = {
    **{spelled: dtype for dtype, spelled in TYPES.items()},
    **{f"{dtype}_t": dtype for dtype in TYPES if "int" in dtype},
    "half": "float16",
    "unsigned": "uint32",
    "uint": "uint32",
    "size_t": "uint64",
    "char": "int8",
}
_HANDLES = {
    "cudaTextureObject_t": "texture",
    "CUtexObject": "texture",
    "cudaSurfaceObject_t": "surface",
    "CUsurfObject": "surface",
}
_NOISE = frozenset(("__restrict__", "__restrict", "__grid_constant__"))
_ON_DEVICE = frozenset(("__global__", "__device__", "__constant__", "__shared__", "__managed__"))
# Statements that act by being there, or that declare names which are not plain to see.
_ALWAYS_KEPT = frozenset(("enum", "namespace", "operator", "static_assert"))


class Entry(NamedTuple):
    """A kernel's definition. The second overload of `name` is declared as `name#2`."""

    declaration: Declaration
    statement: cpp.Statement
    overloaded: bool


def _predefined(target: str) -> dict[str, str]:
    number, suffix = targets.split(target or targets.DEFAULT[0])
    macros = dict.fromkeys(
        ("__CUDACC__", "__NVCC__", "__CUDACC_RTC__", "__DRIVER_TYPES_H__", "__CUDA_RUNTIME_H__"), "1"
    )
    macros |= {"__CUDA_ARCH__": f"{number}0", "__cplusplus": "201703L"}
    # The oldest toolkit that builds ask for. A kernel that this hides from us is reported by the compile.
    macros |= {"__CUDACC_VER_MAJOR__": "12", "__CUDACC_VER_MINOR__": "9"}
    macros |= dict.fromkeys(("CUDA_VERSION", "CUDART_VERSION"), "12090")
    if suffix:
        macros["__CUDA_ARCH_FAMILY_SPECIFIC__"] = f"{number}0"
    if suffix == "a":
        macros |= {"__CUDA_ARCH_SPECIFIC__": f"{number}0", f"__CUDA_ARCH_FEAT_SM{number}_ALL": "1"}
    return macros


def _parameter(tokens: Sequence[Token], index: int) -> Field:
    """As much as the spelling tells. A compile replaces all but the name and the spelling."""
    name, kind = cpp.declarator(tokens)
    words = [token.text for token in kind if token.text not in _NOISE]
    pointer = "*" in words or "[" in words
    element = words[: min((words.index(mark) for mark in "*[" if mark in words), default=len(words))]
    bare = " ".join(word for word in element if word not in ("const", "volatile", "std", "::"))
    dtype = _DTYPES.get(bare) if words.count("*") < 2 else None
    is_const = "const" in element
    spelling = spell([token for token in kind if token.text not in _NOISE]).replace(" *", "*")
    type_: Type = Scalar(dtype=dtype) if dtype else Opaque()
    if pointer:
        type_ = Pointer(element=type_, writable=not is_const)
    elif bare in _HANDLES:
        is_surface = _HANDLES[bare] == "surface"
        type_ = Texture(is_surface=is_surface, writable=is_surface and not is_const)
    return Field(name or f"arg{index}", type_.replace(spelling=spelling))


class Outline:
    def __init__(self, request: Request, keep_dtype: bool = False) -> None:
        """With `keep_dtype`, LUX_DTYPE stays unexpanded, to show which parameters follow the dtype."""
        self.texts = dict(request.sources.files)
        dtype = None if keep_dtype else TYPES.get(request.specialization.dtype or "")
        params = [name for name, _ in request.specialization.params]
        # A param is a macro unless a template has it, which only a first look without them can tell.
        self._read(request, macros_of(request, dtype, params))
        if params:
            knobs = [knob.name for kernel in self.kernels for knob in kernel.declaration.template_parameters]
            if not set(params) <= set(knobs):
                self._read(request, macros_of(request, dtype, knobs))

    def _read(self, request: Request, macros: dict[str, str]) -> None:
        self.macros = macros
        tokens = preprocess(request.sources, _predefined(request.target) | macros, lenient=True)
        self.statements = list(cpp.statements(tokens))
        defined = [item for item in self.statements if "__global__" in item.words and _defines_kernel(item)]
        names = ["::".join((*item.namespace, item.name)) for item in defined]
        total, seen = Counter(names), Counter[str]()
        self.kernels = []
        for name, item in zip(names, defined, strict=True):
            seen[name] += 1
            declaration = Declaration(
                name if seen[name] == 1 else f"{name}#{seen[name]}",
                tuple(_parameter(tokens, index) for index, tokens in enumerate(item.parameters)),
                item.template_parameters,
                doc=comment_above(self.texts[item.tokens[0].file], item.tokens[0].start),
            )
            self.kernels.append(Entry(declaration, item, total[name] > 1))

    def variables(self) -> list[tuple[str, cpp.Statement]]:
        """The `__constant__` and `__device__` variables that a host may write."""
        found = []
        for item in self.statements:
            fixed = item.words & {"const", "constexpr", "extern", "template", "__shared__", "__managed__"}
            if item.call is None and item.words & {"__constant__", "__device__"} and not fixed:
                found += [(name, item) for name in _declared_names(item)]
        return found

    def type_names(self) -> set[str]:
        """The types that the file declares for itself."""
        aliases = (item for item in self.statements if item.words & {"typedef", "using"} and not item.namespace)
        return {name for item in aliases for name in _declared_names(item)}

    def host_code(self, also_used: Iterable[str]) -> list[cpp.Statement]:
        """The statements that have no device annotation, and that no device code refers to."""
        words = [{token.text for token in item.tokens} for item in self.statements]
        by_name: dict[str, list[int]] = {}
        used = list(also_used)
        for index, item in enumerate(self.statements):
            names = _declared_names(item)
            is_host = "__host__" in item.words and "__device__" not in item.words
            kept = words[index] & _ON_DEVICE or item.words & _ALWAYS_KEPT or not names
            if kept and not is_host:
                used += words[index]
            else:
                for name in [""] if is_host else names:
                    by_name.setdefault(name, []).append(index)
        unused = {index for indices in by_name.values() for index in indices}
        while used:
            for index in by_name.pop(used.pop() or " ", ()):
                if index in unused and not launches(self.statements[index]):
                    unused.remove(index)
                    used += words[index]
        return [self.statements[index] for index in sorted(unused)]

    def without(self, removed: Sequence[cpp.Statement]) -> dict[str, str]:
        """The files with these statements blanked. Line numbers and directives stay as they are."""
        gone = {id(item) for item in removed}
        kept = [item for item in self.statements if id(item) not in gone]
        # One macro call, or one header included twice, may stand for a statement that stays as well.
        needed = {(token.file, token.start) for item in kept for token in (item.tokens[0], item.tokens[-1])}
        texts = dict(self.texts)
        for item in removed:
            first, last = item.tokens[0], item.tokens[-1]
            if first.file == last.file and needed.isdisjoint({(first.file, first.start), (last.file, last.start)}):
                text = texts[first.file]
                blank = _BLANK.sub(lambda match: match[1] or " " * len(match[0]), text[first.start : last.end])
                texts[first.file] = text[: first.start] + blank + text[last.end :]
        return texts


_BLANK = re.compile(r"^([ \t]*#(?:\\\n|/\*[\s\S]*?\*/|.)*)|.+", re.MULTILINE)


def launches(statement: cpp.Statement) -> bool:
    return "<<<" in "".join(token.text for token in statement.tokens)


def _defines_kernel(statement: cpp.Statement) -> bool:
    specialises = statement.template is not None and not statement.template_parameters
    return statement.has_body and bool(statement.name) and not specialises


def _declared_names(statement: cpp.Statement) -> list[str]:
    """What a statement declares, or nothing where that is not plain to see."""
    tokens = statement.tokens
    if tokens[0].text == "using":
        return [cpp.before(tokens[:-1], "=")[-1].text] if len(tokens) > 1 else []
    if statement.call is not None:
        name = statement.name
        return [name.rpartition("::")[2], *name.split("::")[:-1]] if name else []
    if statement.has_body and statement.words & {"struct", "class", "union"}:
        if "typedef" in statement.words and [token.text for token in tokens[1:3]] == ["struct", "{"]:
            return [tokens[-2].text] if tokens[-3].text == "}" else []
        head = cpp.before(cpp.before(tokens, "{"), ":")
        plain = len(tokens) > 2 and tokens[-2].text == "}" and head[-1].text.isidentifier()
        return [head[-1].text] if plain and head[-1].text not in ("struct", "union", "final") else []
    heads = [cpp.before(cpp.before(part, "="), "{") for part in split(tokens[:-1], templates=False)]
    later = [next((token.text for token in head if token.text.isidentifier()), "") for head in heads[1:]]
    names = [cpp.declarator(heads[0])[0], *later] if heads else []
    return names if all(names) else []
