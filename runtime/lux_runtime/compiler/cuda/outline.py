"""What the text of a CUDA file shows: its kernels, its device variables and its own types."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

from ...model import targets
from ...model.compilation import Request
from ...model.signature import Declaration
from ..defines import macros_of
from ..text import cpp
from ..text.doc_comments import comment_above
from ..text.preprocessor import preprocess
from . import stand_ins
from .declared_names import declared_names
from .parameters import SPELLINGS, parameter

_WRITABLE_MEMORY_SPACES = frozenset(("__constant__", "__device__"))
_NOT_WRITABLE_BY_THE_HOST = frozenset(("const", "constexpr", "extern", "template", "__shared__", "__managed__"))


class KernelDefinition(NamedTuple):
    declaration: Declaration  # The second overload of `name` is declared as `name#2`.
    statement: cpp.Statement
    is_overloaded: bool


class Outline:
    def __init__(self, request: Request, keep_dtype: bool = False) -> None:
        """With `keep_dtype`, LUX_DTYPE stays unexpanded, to show which parameters follow the dtype."""
        self.texts = dict(request.sources.files)
        dtype = None if keep_dtype else SPELLINGS.get(request.specialization.dtype or "")
        # A param is a macro unless a template has it, which only a first look without them can tell.
        params = {name for name, _ in request.specialization.params}
        self._read(request, dtype, not_macros=params)
        template_parameters = self._template_parameter_names()
        if not params <= template_parameters:
            self._read(request, dtype, not_macros=template_parameters)

    def _read(self, request: Request, dtype: str | None, not_macros: Collection[str]) -> None:
        self.macros = macros_of(request, dtype, excluded=not_macros)
        all_macros = stand_ins.MACROS | _target_macros(request.target) | self.macros
        self.statements = list(cpp.statements(preprocess(request.sources, all_macros, lenient=True)))
        self.kernels = _kernels(self.statements, self.texts)

    def _template_parameter_names(self) -> set[str]:
        return {parameter.name for kernel in self.kernels for parameter in kernel.declaration.template_parameters}

    def variables(self) -> list[tuple[str, cpp.Statement]]:
        """The `__constant__` and `__device__` variables that a host may write."""
        statements = filter(_defines_writable_variables, self.statements)
        return [(name, statement) for statement in statements for name in declared_names(statement)]

    def type_names(self) -> set[str]:
        """The types that the file declares for itself."""
        names = set()
        for statement in self.statements:
            is_alias = "typedef" in statement.head_words or "using" in statement.head_words
            if is_alias and not statement.namespace:
                names.update(declared_names(statement))
        return names


def _target_macros(target: str) -> dict[str, str]:
    number, suffix = targets.split(target or targets.DEFAULT[0])
    architecture = f"{number}0"
    macros = {"__CUDA_ARCH__": architecture}
    if suffix:
        macros["__CUDA_ARCH_FAMILY_SPECIFIC__"] = architecture
    if suffix == "a":
        macros["__CUDA_ARCH_SPECIFIC__"] = architecture
        macros[f"__CUDA_ARCH_FEAT_SM{number}_ALL"] = "1"
    return macros


def _kernels(statements: Sequence[cpp.Statement], texts: Mapping[str, str]) -> list[KernelDefinition]:
    definitions = [statement for statement in statements if _defines_kernel(statement)]
    names = [statement.qualify(statement.name) for statement in definitions]
    overload_counts = Counter(names)
    seen: Counter[str] = Counter()
    kernels = []
    for name, statement in zip(names, definitions, strict=True):
        seen[name] += 1
        declaration = Declaration(
            name=name if seen[name] == 1 else f"{name}#{seen[name]}",
            parameters=tuple(parameter(tokens, position) for position, tokens in enumerate(statement.parameters)),
            template_parameters=statement.template_parameters,
            doc=comment_above(statement.tokens[0], texts),
        )
        kernels.append(KernelDefinition(declaration, statement, is_overloaded=overload_counts[name] > 1))
    return kernels


def _defines_kernel(statement: cpp.Statement) -> bool:
    if "__global__" not in statement.head_words or not statement.has_body or not statement.name:
        return False
    # `template <>` gives another body to a kernel that is defined already.
    has_empty_template_head = statement.template_start is not None and not statement.template_parameters
    return not has_empty_template_head


def _defines_writable_variables(statement: cpp.Statement) -> bool:
    if statement.is_function or statement.head_words & _NOT_WRITABLE_BY_THE_HOST:
        return False
    return bool(statement.head_words & _WRITABLE_MEMORY_SPACES)
