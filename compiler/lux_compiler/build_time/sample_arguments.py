"""Values that a CUDA template may compile with, judged by how its text uses each parameter. They are only guesses."""

import re
from collections.abc import Iterator, Sequence
from itertools import islice

from lux_runtime.model.compilation import Request
from lux_runtime.model.signature import TemplateParameter
from lux_runtime.model.variants import Value

from ..cuda.reflect.dry_run import SAMPLE_VALUES
from ..cuda.scan.declarations import declared_names
from ..cuda.scan.scanner import Scan
from ..text.brackets import before, inside, split
from ..text.statement import Statement
from ..text.tokens import Token, words_of
from .mixes import mixes

_NUMBER_TYPES = ("float32", "int32", "float2", "float3", "float4")
_VECTOR_TYPES = {"float2": {"x", "y"}, "float3": {"x", "y", "z"}, "float4": {"x", "y", "z", "w"}}
_COMPLEX_MEMBERS = {"real", "imag"}
_MOST_INSTANCES_OF_A_CLASS = 4


def choices(request: Request, kernel_name: str) -> dict[str, list[Value]]:
    """Return the values to try for each of a kernel's template parameters, likeliest first."""
    scan = Scan(request)
    for kernel in scan.kernels:
        if kernel.declaration.name == kernel_name:
            chooser = _Chooser(scan.statements, kernel.statement)
            return {parameter.name: chooser.of_kernel(parameter, head) for parameter, head in _heads(kernel.statement)}
    return {}  # Only the compiler has seen it.


def _heads(template: Statement) -> list[tuple[TemplateParameter, Sequence[Token]]]:
    """Return each template parameter with its declaration, less its default."""
    if template.template_start is None:
        return []
    heads = [before(tokens, "=") for tokens in split(inside(template.tokens, template.template_start))]
    return list(zip(template.template_parameters, heads, strict=True))


class _Chooser:
    def __init__(self, statements: Sequence[Statement], kernel: Statement) -> None:
        self._text = " ".join(words_of(kernel.tokens))
        # The nearest above the kernel come first.
        self._statements = sorted(statements, key=lambda found: (found.start > kernel.start, -found.start))
        self._classes = [found for found in self._statements if _defines_a_class(found)]

    def of_kernel(self, parameter: TemplateParameter, head: Sequence[Token]) -> list[Value]:
        if parameter.kind == "type":
            return list(dict.fromkeys(self._types(parameter.name)))
        if head[0].text == "template":
            return [_name_of(found) for found in self._classes if found.template_start is not None]
        if parameter.kind == "value":
            return self._values(head)
        return [SAMPLE_VALUES[parameter.kind], 4]

    def _values(self, head: Sequence[Token]) -> list[Value]:
        """Return values for a parameter that is neither a type nor an integer."""
        type_words = words_of(head)
        if "bool" in type_words:
            return [False, True]
        for found in self._statements:
            if "enum" in found.head_words and found.body_start is not None and _own_name(found) in type_words:
                return [f"{_name_of(found)}::{found.tokens[found.body_start + 1].text}"]
        return [SAMPLE_VALUES["value"]]

    def _types(self, name: str) -> Iterator[str]:
        # A kernel that only hands a type on shows nothing. Its helpers tend to call that type by the same name.
        for text in (self._text, self._text_with_helpers()):
            static_members = set(re.findall(rf"\b{name} :: (?:template )?(\w+)", text))
            members = _members_of_objects(name, text)
            if static_members or members:
                yield from self._types_with(static_members, members)
                break
        if f" {name} :: " not in self._text:
            yield from _NUMBER_TYPES

    def _types_with(self, static_members: set[str], members: set[str]) -> Iterator[str]:
        if not static_members:
            yield from (vector for vector, components in _VECTOR_TYPES.items() if members <= components)
            if members <= _COMPLEX_MEMBERS:
                yield "complex64"
        for found in self._classes:
            if static_members | members <= self._words_in(found):
                yield from islice(self._instances(found), _MOST_INSTANCES_OF_A_CLASS)

    def _text_with_helpers(self) -> str:
        words = self._text.split()
        for found in self._statements:  # A helper stands above its caller, and so comes after it here.
            if found.is_function and found.name in words and "__global__" not in found.head_words:
                words += words_of(found.tokens)
        return " ".join(words)

    def _words_in(self, class_: Statement) -> set[str]:
        """Return the words of a class's definition, and of those of its direct bases."""
        words = set(words_of(class_.tokens))
        for other in self._classes:
            if _own_name(other) in class_.head_words:
                words.update(words_of(other.tokens))
        return words

    def _instances(self, class_: Statement) -> Iterator[str]:
        if class_.template_start is None:
            yield _name_of(class_)
            return
        required = [(parameter, head) for parameter, head in _heads(class_) if parameter.default is None]
        for arguments in mixes([self._of_class(parameter, head) for parameter, head in required]):
            yield f"{_name_of(class_)}<{', '.join(arguments)}>"

    def _of_class(self, parameter: TemplateParameter, head: Sequence[Token]) -> list[str]:
        if parameter.kind == "type":
            return ["LUX_DTYPE"]
        if parameter.kind == "value":
            return [str(value).lower() if isinstance(value, bool) else str(value) for value in self._values(head)[:1]]
        return ["128"] if "thread" in parameter.name.lower() else ["4", "64"]


def _members_of_objects(type_name: str, text: str) -> set[str]:
    """Return the members that the text uses of objects of this type. `operator` stands for a call of one."""
    objects = re.findall(rf"\b{type_name}(?: (?:const|__restrict__|[*&]))* (\w+) [^(]", text)
    members = set()
    for name in objects:
        members.update(re.findall(rf"(?<![.>] )\b{name}(?: \[[^\]]*\])* (?:\.|- ?>) (\w+)", text))
    for callee in (*objects, rf"{type_name} \( \)", rf"{type_name} \{{ \}}"):
        if re.search(rf"(?<![.>] )\b{callee} \(", text):
            members.add("operator")
    return members


def _defines_a_class(statement: Statement) -> bool:
    """Tell whether it defines a class or a primary template, and not a specialization."""
    head = [statement.tokens[index].text for index in statement.head]
    name = _own_name(statement) if statement.is_class else ""
    is_specialized = name in head and head[head.index(name) + 1 : head.index(name) + 2] == ["<"]
    return bool(name) and not is_specialized


def _own_name(statement: Statement) -> str:
    return next(iter(declared_names(statement)), "")


def _name_of(statement: Statement) -> str:
    return "::".join(filter(None, (*statement.namespace, _own_name(statement))))
