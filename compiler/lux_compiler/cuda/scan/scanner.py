"""What the text of a CUDA file shows: its kernels and their instances, its device variables and its own types."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from functools import cached_property, lru_cache
from typing import NamedTuple

from lux_runtime.model import param_text, targets
from lux_runtime.model.compilation import Request, Sources
from lux_runtime.model.signature import Declaration

from ...options.defines import macros_of, variant_names
from ...reading import reachable
from ...text import cpp
from ...text.doc_comments import comment_above
from ...text.preprocessor import DirectiveLocation, Preprocessor
from ...text.statement import Statement
from ...text.tokens import Token, words_of
from ..include import dtype_spellings, needs, shims
from . import operands, preprocessor_probe
from .declarations import DEVICE_WORDS, HOST_WORD, declared_names, defines_a_member, last_name, numbered, parameters_of
from .preprocessor_probe import MacroCall, Report

_NVRTC_MACRO = "__CUDACC_RTC__"
_OWN_MACROS = {"LUX_DEVICE_ONLY": "1"}
_WRITABLE_MEMORY_SPACES = frozenset(("__constant__", "__device__", "__managed__"))
_NOT_WRITABLE_BY_THE_HOST = frozenset(("const", "constexpr", "extern", "__shared__"))
_ATTRIBUTE_LENGTH = 6  # In tokens, as in `__attribute__((global))`.


class Corrections(NamedTuple):
    """Where a compiler has overruled our first guess."""

    branches: Mapping[DirectiveLocation, bool] = {}  # Whether it takes each of these.
    expansions: Mapping[MacroCall, str] = {}  # Of macros from the headers that we do not hold.
    is_a_macro: Mapping[str, bool] = {}  # Whether each of these params can be one.


class KernelDefinition(NamedTuple):
    declaration: Declaration  # The second overload of `name` is declared as `name#2`.
    statement: Statement
    is_overloaded: bool


class Instantiation(NamedTuple):
    """A statement, and a template that it may be an instance of. With overloads, the compiler has to tell which."""

    statement: Statement
    template: Statement
    template_name: str  # That of its declaration.


class Reading:
    """What some files hold, once they are preprocessed with these macros. Scans share it, so it never changes."""

    def __init__(self, sources: Sources, macros: Mapping[str, str], corrections: Corrections) -> None:
        preprocessor = Preprocessor(
            sources, macros, lenient=True, known_branches=corrections.branches, checks_calls=False
        )
        self.preprocessed = preprocessor.run()
        self.tokens = self.preprocessed.tokens
        self.statements = self._unexpanded_statements = list(cpp.statements(self.tokens))
        if corrections.expansions:
            self.tokens = preprocessor_probe.expand(self.statements, self.preprocessed, corrections.expansions)
        self.tokens = _with_annotations_as_words(self.tokens)
        if self.tokens != self.preprocessed.tokens:
            self.statements = list(cpp.statements(self.tokens))
        kernels = _kernel_statements(self.statements)
        self.instantiations = list(_instantiations(self.statements, kernels))
        self.kernels = list(_definitions(kernels, self.instantiations, dict(sources.files)))

    @cached_property
    def macro_calls(self) -> list[MacroCall]:
        """What may be calls of macros from the headers that we do not hold, each once."""
        calls = preprocessor_probe.macro_calls(self._unexpanded_statements, self.preprocessed)
        return list(dict.fromkeys(call for call, _ in calls))

    @cached_property
    def pragma_words(self) -> list[str]:
        """The words of each `unroll` and `pack`, which may name the file's constants."""
        words = [word for tokens in self.preprocessed.pragmas for word in words_of(tokens)]
        return words + [token.text for token in self.tokens if token.text.startswith('"unroll')]  # In a _Pragma.


@lru_cache(maxsize=8)
def _reading(
    sources: Sources,
    macros: tuple[tuple[str, str], ...],
    branches: tuple[tuple[DirectiveLocation, bool], ...],
    expansions: tuple[tuple[MacroCall, str], ...],
) -> Reading:
    return Reading(sources, dict(macros), Corrections(dict(branches), dict(expansions)))


class Scan:
    """One variant of a request's files. `keep_dtype` leaves LUX_DTYPE unexpanded, to show what follows the dtype."""

    def __init__(self, request: Request, corrections: Corrections | None = None, keep_dtype: bool = False) -> None:
        self.request = request
        self.corrections = corrections or Corrections()
        self._dtype = None if keep_dtype else _dtype_spelling(request)
        # A param is a macro unless a template has it, which only a first look without them can tell.
        params = {name for name, _ in request.specialization.params}
        self.only_operands: set[str] = set()  # Params that are neither template parameters nor macros.
        self._read(not_macros=params)
        template_parameters = self._template_parameter_names()
        verdicts = dict.fromkeys(operands.without_macros(request), False) | dict(self.corrections.is_a_macro)
        self.only_operands = {name for name, is_one in verdicts.items() if not is_one} - template_parameters
        self.not_macros = (params & template_parameters) | self.only_operands
        if params != self.not_macros:
            self._read(template_parameters | self.only_operands)

    def _read(self, not_macros: Collection[str]) -> None:
        request = self.request
        self.macros = _OWN_MACROS | self._with_operands_filled_in(macros_of(request, self._dtype, not_macros))
        # Variants share a reading if they differ only in macros that the files turn out not to use.
        blanks = dict.fromkeys(sorted(unnamed_macros(request, self.macros)), "")
        reading = self._reading_with(self.macros | blanks)
        if reading.preprocessed.popped or not reading.preprocessed.expanded_macros.isdisjoint(blanks):
            reading = self._reading_with(self.macros)
        self.reading = reading
        self.preprocessed = reading.preprocessed
        self.tokens = reading.tokens
        self.statements = reading.statements
        self.instantiations = reading.instantiations
        self.kernels = reading.kernels

    def _reading_with(self, macros: dict[str, str]) -> Reading:
        macros = _predefined_macros(self.request) | macros
        branches, expansions, _ = self.corrections
        sources = self.request.sources
        return _reading(sources, tuple(macros.items()), tuple(branches.items()), tuple(expansions.items()))

    def _with_operands_filled_in(self, macros: dict[str, str]) -> dict[str, str]:
        """Put the value of each param that has no macro into the macros that name it."""
        if not self.only_operands:
            return macros
        spellings = dtype_spellings.spellings(self.request)
        params = dict(self.request.specialization.params)
        bodies = {name: param_text.in_cpp(params[name], spellings) for name in self.only_operands}
        return {head: param_text.expanded(body, bodies) for head, body in macros.items()}

    def _template_parameter_names(self) -> set[str]:
        return {parameter.name for kernel in self.kernels for parameter in kernel.declaration.template_parameters}

    def corrections_from(self, report: Report) -> Corrections:
        """Return this scan's corrections, and one for each branch or macro in which it differs from a report."""
        branches = {}
        if report.taken_branches is not None:
            for branch, is_taken in self.preprocessed.branches.items():
                if is_taken != (branch in report.taken_branches):
                    branches[branch] = not is_taken
        known = self.corrections
        return known._replace(
            branches={**branches, **known.branches}, expansions={**report.expansions, **known.expansions}
        )

    def declarations_of(self, name: str, namespace: tuple[str, ...]) -> list[Statement]:
        """Return the statements that declare a name for code in that namespace."""
        visible = {"", *namespace}
        for statement in self.statements:
            if {"using", "namespace"} <= statement.head_words:
                visible.update(words_of(statement.tokens))
        in_reach = [statement for statement in self.statements if visible.issuperset(statement.namespace)]
        return [found for found in in_reach if name in declared_names(found) and not defines_a_member(found)]

    def variables(self) -> Iterator[tuple[str, Statement]]:
        """Yield the `__constant__` and `__device__` variables that a host may write, and the templates of such."""
        for statement in filter(_defines_writable_variables, self.statements):
            for name in declared_names(statement):
                yield name, statement

    def type_names(self) -> set[str]:
        """Return the types that the file declares for itself."""
        names = set()
        for statement in self.statements:
            is_alias = "typedef" in statement.head_words or "using" in statement.head_words
            if is_alias and not statement.namespace:
                names.update(declared_names(statement))
        return names


def without_nvrtcs_macro(request: Request) -> Request:
    """Rename `__CUDACC_RTC__`, unless the user defines it. A library in `include-dirs` keeps it, as CUDA's do."""
    sources = request.sources
    if _NVRTC_MACRO in macros_of(request, dtype=None):
        return request
    folders = tuple(f"{folder}/" for folder in sources.include_dirs if not sources.main.startswith(f"{folder}/"))
    renamed = []
    for name, text in sources.files:
        is_library = name.startswith(folders)
        renamed.append((name, text if is_library else text.replace(_NVRTC_MACRO, _NVRTC_MACRO.lower())))
    return request.replace(sources=sources.replace(files=tuple(renamed)))


def unnamed_macros(request: Request, macros: Mapping[str, str]) -> set[str]:
    """Return those of a variant's macros that its files do not name, even through another. A library still may."""

    def names_in_body(name: str) -> Collection[str]:
        return param_text.names_in(macros.get(name, ""))

    named = macros.keys() & needs.names_in(request.sources)
    used = {found for name in named for found in reachable(name, names_in_body)}
    return (macros.keys() & variant_names(request)) - used


def all_macros(request: Request) -> dict[str, str]:
    """Return the macros that a compile starts with, as far as they are known with no compiler."""
    return _predefined_macros(request) | _OWN_MACROS | macros_of(request, _dtype_spelling(request))


def _dtype_spelling(request: Request) -> str | None:
    return dtype_spellings.spellings(request).get(request.specialization.dtype or "")


def _predefined_macros(request: Request) -> dict[str, str]:
    number, suffix = targets.split(request.target or targets.DEFAULT[0])
    architecture = f"{number}0"
    macros = shims.predefined_macros() | {"__CUDA_ARCH__": architecture}
    if suffix:
        macros["__CUDA_ARCH_FAMILY_SPECIFIC__"] = architecture
    if suffix == "a":
        macros["__CUDA_ARCH_SPECIFIC__"] = architecture
        macros[f"__CUDA_ARCH_FEAT_SM{number}_ALL"] = "1"
    if request.settings.compiler == "nvcc":
        del macros["__CUDACC_RTC__"]
    return macros


def _with_annotations_as_words(tokens: list[Token]) -> list[Token]:
    """Write `__global__` for `__attribute__((global))`, which is how a compiler expands it, and so for its kin."""
    words = words_of(tokens)
    if "__attribute__" not in words:
        return tokens
    rewritten = []
    index = 0
    while index < len(tokens):
        token, length = tokens[index], 1
        if token.text == "__attribute__":
            match words[index + 1 : index + _ATTRIBUTE_LENGTH]:
                case ["(", "(", name, ")", ")"] if (word := f"__{name.strip('_')}__") in (*DEVICE_WORDS, HOST_WORD):
                    length = _ATTRIBUTE_LENGTH
                    token = token._replace(text=word, end=max(token.end, tokens[index + length - 1].end))
        rewritten.append(token)
        index += length
    return rewritten


def _kernel_statements(statements: Sequence[Statement]) -> dict[str, Statement]:
    """Return the statement that defines each kernel, by the name of its declaration."""
    kernels: dict[str, Statement] = {}
    for statement in filter(_defines_kernel, statements):
        kernels[numbered(statement.qualify(statement.name), kernels)] = statement
    return kernels


def _definitions(
    kernels: Mapping[str, Statement], instantiations: Sequence[Instantiation], texts: Mapping[str, str]
) -> Iterator[KernelDefinition]:
    with_instances = {instantiation.template_name for instantiation in instantiations}
    for name, statement in kernels.items():
        declaration = Declaration(
            name=name,
            parameters=parameters_of(statement),
            template_parameters=statement.template_parameters,
            doc=comment_above(statement.tokens[0], texts),
            has_instances=name in with_instances,
        )
        yield KernelDefinition(declaration, statement, is_overloaded="#" in name or f"{name}#2" in kernels)


def _instantiations(statements: Sequence[Statement], kernels: Mapping[str, Statement]) -> Iterator[Instantiation]:
    templates = defaultdict(list)
    for name, kernel in kernels.items():
        if kernel.template_parameters:
            templates[last_name(name)].append((name, kernel))
    for statement in filter(_defines_an_instance, statements):
        for name, template in templates[last_name(statement.name)]:
            if _may_name(statement, template):
                yield Instantiation(statement, template, name)


def _may_name(instance: Statement, template: Statement) -> bool:
    """Return whether an instance fits a template. It is in its namespace, or in an outer one and qualifies the name."""
    full_name = template.qualify(template.name)
    has_a_pack = any("..." in words_of(tokens) for tokens in template.parameters)
    fits_in_number = has_a_pack or len(instance.parameters) == len(template.parameters)
    return fits_in_number and full_name in (instance.qualify(instance.name), instance.name)


def _defines_an_instance(statement: Statement) -> bool:
    if "template" not in statement.head_words or not statement.name:
        return False
    if statement.is_specialization:
        return statement.has_body
    return statement.template_start is None and "extern" not in statement.head_words


def _defines_kernel(statement: Statement) -> bool:
    if "__global__" not in statement.head_words or not statement.has_body or not statement.name:
        return False
    return not statement.is_specialization  # That gives another body to a kernel that is defined already.


def _defines_writable_variables(statement: Statement) -> bool:
    if statement.is_function or statement.head_words & _NOT_WRITABLE_BY_THE_HOST:
        return False
    return bool(statement.head_words & _WRITABLE_MEMORY_SPACES)
