"""Finding the kernels of a Python file, with no Triton and without running the file."""

import ast
import re

from lux_runtime.model.compilation import Request, Sources
from lux_runtime.model.errors import CompileError
from lux_runtime.model.signature import Declaration, Field, Opaque, Pointer, TemplateParameter, Type
from lux_runtime.model.triton import CONSTEXPR, OPTIONS

from . import names
from .statements import File, parse

_NAMES_JIT = re.compile(r"\btriton\.jit\b|\bfrom\s+triton\s+import\b.*\bjit\b")
_TAKES_AN_ADDRESS = re.compile(r"load|store|atomic_\w+|make_block_ptr|\w*make_tensor_descriptor")
_ADDRESS_KEYWORDS = ("pointer", "base")
_RETURNS_ITS_ARGUMENT = ("multiple_of", "max_contiguous", "advance")


def has_kernels(text: str) -> bool:
    """Tell whether a Python file defines a kernel. One that does not parse may, if it names `triton.jit`."""
    if "triton" not in text or "jit" not in text:
        return False
    try:
        return bool(_kernels(parse(text, "<source>")))
    except CompileError:
        return bool(_NAMES_JIT.search(text))


def declarations(request: Request) -> tuple[Declaration, ...]:
    """Return the kernels of the main file. Which parameters are pointers is a guess, for stubs and listings."""
    sources = request.sources
    file = parse(dict(sources.files)[sources.main], sources.main)
    pointers = _Pointers(sources)
    return tuple(_declaration(kernel, file, pointers.of(kernel, file)) for kernel in _kernels(file))


def _kernels(file: File) -> list[ast.FunctionDef]:
    """Return the jit functions that return no value. Of several with one name, the last counts."""
    by_name = {function.name: function for function in file.jit_functions if not _returns_a_value(function)}
    return list(by_name.values())


def _returns_a_value(function: ast.FunctionDef) -> bool:
    for node in names.statements_in_scope(function.body):
        match node:
            case ast.Return(None | ast.Constant(None)):
                pass
            case ast.Return():
                return True
    return False


def _declaration(kernel: ast.FunctionDef, file: File, pointers: set[str]) -> Declaration:
    defaults = _defaults(kernel.args)
    fields = []
    settable: dict[str, str | None] = {}
    for parameter in names.parameters_of(kernel):
        type_: Type = Opaque()
        if _is_constexpr(parameter, file):
            type_ = Opaque(spelling=CONSTEXPR)
            default = defaults.get(parameter.arg)
            settable[parameter.arg] = ast.get_source_segment(file.text, default) if default else None
        elif parameter.arg in pointers:
            type_ = Pointer(element=Opaque(), writable=True)
        fields.append(Field(parameter.arg, type_))
    for option, text in OPTIONS.items():
        settable.setdefault(option, text)  # A kernel may take `num_stages` as a constexpr too.
    return Declaration(
        name=kernel.name,
        parameters=tuple(fields),
        template_parameters=tuple(TemplateParameter(name, "value", text) for name, text in settable.items()),
        doc=ast.get_docstring(kernel) or "",
    )


def _defaults(arguments: ast.arguments) -> dict[str, ast.expr | None]:
    positional = [*arguments.posonlyargs, *arguments.args]
    pairs = [
        *zip(reversed(positional), reversed(arguments.defaults), strict=False),
        *zip(arguments.kwonlyargs, arguments.kw_defaults, strict=True),
    ]
    return {parameter.arg: default for parameter, default in pairs}


def _is_constexpr(parameter: ast.arg, file: File) -> bool:
    if parameter.annotation is None:
        return False
    meanings = file.meanings(names.path_of(parameter.annotation))
    return "constexpr" in ast.unparse(parameter.annotation) or any("constexpr" in path for path in meanings)


class _Pointers:
    """Guesses which parameters of jit functions are pointers. It finds a helper by its name alone, in any file."""

    def __init__(self, sources: Sources) -> None:
        self._helpers: dict[str, tuple[ast.FunctionDef, File]] = {}
        self._found: dict[ast.FunctionDef, set[str]] = {}
        for name, text in sorted(sources.files, key=lambda item: item[0] == sources.main):
            file = parse(text, name)
            self._helpers |= {function.name: (function, file) for function in file.jit_functions}

    def of(self, function: ast.FunctionDef, file: File) -> set[str]:
        if function in self._found:
            return self._found[function]
        parameters = [parameter.arg for parameter in names.parameters_of(function)]
        found = self._found[function] = set(filter(_is_named_as_a_pointer, parameters))
        bases = {name: {name} for name in parameters}  # For each variable, the parameters that it may point into.
        for node in _in_order(function):
            if isinstance(node, ast.Assign):
                for target in node.targets:
                    _assign(target, node.value, bases)
            elif isinstance(node, ast.Call):
                for address in self._addresses(node, file):
                    found |= _bases_of(address, bases)
        return found

    def _addresses(self, call: ast.Call, file: File) -> list[ast.expr]:
        """Return the arguments of a call that are addresses."""
        for path in sorted(filter(None, file.meanings(names.path_of(call.func)))):
            if path[-1] in self._helpers and path[0] not in ("tl", "triton"):
                helper, its_file = self._helpers[path[-1]]
                pointers = self.of(helper, its_file)
                if pointers:
                    return [value for name, value in names.arguments_of(call, helper).items() if name in pointers]
            if _TAKES_AN_ADDRESS.fullmatch(path[-1]):
                return call.args[:1] or [item.value for item in call.keywords if item.arg in _ADDRESS_KEYWORDS]
        return []


def _is_named_as_a_pointer(name: str) -> bool:
    return name.lower().endswith("ptr")


def _in_order(function: ast.FunctionDef) -> list[ast.Assign | ast.Call]:
    nodes = [node for node in ast.walk(function) if isinstance(node, ast.Assign | ast.Call)]
    return sorted(nodes, key=lambda node: (node.lineno, node.col_offset))


def _assign(target: ast.expr, value: ast.expr, bases: dict[str, set[str]]) -> None:
    if isinstance(target, ast.Name):
        bases[target.id] = bases.get(target.id, set()) | _bases_of(value, bases)
    elif isinstance(target, ast.Tuple) and isinstance(value, ast.Tuple):
        for item, its_value in zip(target.elts, value.elts, strict=False):
            _assign(item, its_value, bases)


def _bases_of(address: ast.expr, bases: dict[str, set[str]]) -> set[str]:
    """Return the parameters that an address may point into. Of a sum, that is the first term that can be one."""
    match address:
        case ast.Name(name):
            return bases.get(name, set())
        case ast.BinOp(left, ast.Add(), right):
            on_the_right = _bases_of(right, bases)
            return set(filter(_is_named_as_a_pointer, on_the_right)) or _bases_of(left, bases) or on_the_right
        case ast.BinOp(base, ast.Sub()) | ast.Subscript(base):
            return _bases_of(base, bases)
        case ast.IfExp(_, first, second):
            return _bases_of(first, bases) | _bases_of(second, bases)
        case ast.Call(ast.Attribute(_, name), [base, *_]) if name in _RETURNS_ITS_ARGUMENT:
            return _bases_of(base, bases)
    return set()
