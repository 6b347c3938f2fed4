"""Code and directives that nvcc takes as they are written, and NVRTC only in another spelling."""

import re
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from itertools import pairwise

from ..text import cpp, files
from ..text.brackets import closing, inside, split
from ..text.pieces import Piece
from ..text.statement import CLASS_KEYS, Statement
from ..text.tokens import Token, spell, word_at, words_of
from .host_code import cuts
from .include.shims import RENAMED
from .scan.declarations import HOST_WORD, declares_variables, head_of
from .scan.flattening import Changes
from .scan.preprocessor_probe import BRANCH_DIRECTIVES
from .scan.scanner import Reading, Scan

_ATTRIBUTES = ("__attribute__", "__align__")
_TRAIT = re.compile(r"numeric_limits|common_type|iterator_traits|make_(?:un)?signed|is_\w+")
_END_OF_STATEMENT = (";", "{", "}")
_SHAPING_ATTRIBUTES = ("aligned", "packed", "mode", "may_alias")
_USING_LIMITS = re.compile(r"using (?:namespace std|std :: numeric_limits) ;")
_OTHER_LIMITS = re.compile(r"(?:struct|class) numeric_limits|using (?:namespace )?cuda :: std")
_IN_THE_GLOBAL_STD = re.compile(r"(?<!cuda :: )(?<!struct )(?<!class )\bstd ::$")
_GNU_ATTRIBUTE_QUERY = re.compile(r"__has_cpp_attribute\s*\(\s*(?:gnu|__gnu__)\s*::")
_QUERY_THAT_GCC_AFFIRMS = re.compile(r"__has_cpp_attribute\s*\(\s*no_unique_address\s*\)")


@lru_cache(maxsize=4)
def of_code(reading: Reading, has_narrow_types: bool) -> Sequence[Changes]:
    """Return changes, each to be made whole or not at all. The narrow types are `__half` and its kin."""
    words = words_of(reading.tokens)
    changes = list(_attributes_moved_to_the_front(reading.tokens, words))
    changes += _gnu_attributes(reading.tokens, words)
    changes += _variables_without_host(reading.statements)
    changes += filter(None, map(_moved_to_libcudacxx, reading.statements))
    if has_narrow_types:
        changes += _limits_of_the_hosts_library(words)
    return changes


def _gnu_attributes(tokens: Sequence[Token], words: list[str]) -> Iterator[Changes]:
    """Write `__attribute__((packed))` for `[[gnu::packed]]`, which NVRTC ignores, and so for all that shape a type."""
    for start, pair in enumerate(pairwise(words)):
        if pair != ("[", "["):
            continue
        listed, prefix = inside(tokens, start + 1), []
        if word_at(listed, 0) == "using":  # As in `[[using gnu: packed]]`.
            listed, prefix = listed[3:], [listed[1], Token("::")]
        gnu, others = [], []
        for attribute in split(listed, templates=False):
            attribute = [*prefix, *attribute]
            if word_at(attribute, 0).strip("_") == "gnu" and word_at(attribute, 2).strip("_") in _SHAPING_ATTRIBUTES:
                gnu.append(spell(attribute[2:]))
            else:
                others.append(spell(attribute))
        if gnu:
            standard = f"[[{', '.join(others)}]] " if others else ""
            removed = dict.fromkeys(range(start, closing(tokens, start) + 1), "")
            yield removed | {start: f"{standard}__attribute__(({', '.join(gnu)}))"}


def _variables_without_host(statements: Iterable[Statement]) -> Iterator[Changes]:
    """Drop `__host__` from variables, where nvcc ignores it and NVRTC refuses it."""
    for statement in statements:
        if HOST_WORD in statement.head_words and declares_variables(statement):
            yield cuts.without_host_annotation(statement)
        yield from _variables_without_host(cpp.members(statement))


def _limits_of_the_hosts_library(words: list[str]) -> Iterator[Changes]:
    """Lead each use of `::std::numeric_limits` to `lux_limits`, which answers as the host's library does."""
    if "numeric_limits" not in words:
        return
    code = " ".join(words)
    is_visible = bool(_USING_LIMITS.search(code)) and not _OTHER_LIMITS.search(code)
    for index, word in enumerate(words[:-1]):
        if word != "numeric_limits" or words[index + 1] != "<":
            continue
        before = " ".join(words[max(index - 4, 0) : index])
        if _IN_THE_GLOBAL_STD.search(before):
            yield {index: "lux_limits"}
        elif is_visible and not before.endswith("::"):
            yield {index: "::std::lux_limits"}


def _moved_to_libcudacxx(statement: Statement) -> Changes:
    """Move a trait's specialization to `cuda::std`, since our `std` only shows libcu++'s traits."""
    if statement.template_start is None or not statement.is_class:
        return {}
    head = head_of(statement)
    traits = (index for index, (word, after) in enumerate(pairwise(head)) if after == "<" and _TRAIT.fullmatch(word))
    trait = next(traits, 0)
    if not trait or ":" in head[:trait]:
        return {}
    qualifiers = [word for word in head[:trait] if word in ("cuda", "std")]
    if not statement.namespace and qualifiers == ["std"]:
        return {statement.start + statement.head[head.index("std")]: "cuda::std"}
    if statement.namespace != ("std",) or qualifiers:
        return {}
    return {
        statement.start: "} namespace cuda { namespace std { template",
        statement.start + len(statement.tokens) - 1: "; } } namespace std {",
    }


def _attributes_moved_to_the_front(tokens: Sequence[Token], words: list[str]) -> Iterator[Changes]:
    """Move the attribute of `struct S { ... } __attribute__((packed))` to after `struct`, where NVRTC applies it."""
    open_braces = []
    for index, word in enumerate(words):
        if word == "{":
            open_braces.append(index)
        elif word == "}" and open_braces:
            opening = open_braces.pop()
            end = _end_of_attributes(tokens, index + 1)
            if end > index + 1 and (key := _class_key(words, opening)) is not None:
                moved = f"{words[key]} {spell(tokens[index + 1 : end])}"
                yield {key: moved} | dict.fromkeys(range(index + 1, end), "")


def _end_of_attributes(tokens: Sequence[Token], start: int) -> int:
    while word_at(tokens, start) in _ATTRIBUTES and word_at(tokens, start + 1) == "(":
        start = closing(tokens, start + 1) + 1
    return start


def _class_key(words: list[str], opening: int) -> int | None:
    """Return the index of the `struct` whose body opens here, or None for any other brace."""
    parentheses = 0
    for index in range(opening - 1, -1, -1):
        word = words[index]
        parentheses += (word == ")") - (word == "(")
        opens_parameters = word == "(" and not parentheses and words[index - 1] not in (*_ATTRIBUTES, "alignas")
        if word in _END_OF_STATEMENT or opens_parameters:
            return None
        if word in CLASS_KEYS and not parentheses:
            return index
    return None


def of_directive(piece: Piece, text: str, scan: Scan) -> str:
    """Return the directive's `text`, or the lines that take its place."""
    # Our prelude makes macros of these, which nvcc does not. `lux_own_NAME` is defined where the user's is.
    functions = RENAMED.keys() - scan.macros.keys()
    name = word_at(piece.operands, 0)
    if piece.directive in BRANCH_DIRECTIVES:
        for function in functions.intersection(words_of(piece.operands)):
            text = re.sub(rf"\b{function}\b(?!\s*\()", f"lux_own_{function}", text)
        return _QUERY_THAT_GCC_AFFIRMS.sub("1", _GNU_ATTRIBUTE_QUERY.sub("__has_attribute(", text))
    if piece.directive == "define" and name in functions:
        return _defined(name, text)
    if piece.directive == "undef" and name in functions:
        return _undefined(name)
    if piece.directive == "include" and scan.request.sources.libraries:  # It may have undefined ours.
        return f"{text}\n#ifndef pow\n#define pow {RENAMED['pow']}\n#endif"
    if piece.directive != "pragma":
        return text
    match words_of(piece.operands):
        case ["push_macro", "(", quoted_name, ")"]:
            name = files.unquoted(quoted_name)
            return f"#ifdef {name}\n#define lux_pushed_{name}\n#endif"
        case ["pop_macro", "(", quoted_name, ")"]:
            return _popped(files.unquoted(quoted_name), piece, scan)
    return text


def _defined(name: str, directive: str) -> str:
    mark = f"#define lux_own_{name} 1\n" if name in RENAMED else ""
    return f"#undef {name}\n{mark}{directive}"


def _undefined(name: str) -> str:
    if name in RENAMED:
        return f"#undef {name}\n#undef lux_own_{name}\n#define {name} {RENAMED[name]}"
    return f"#undef {name}"


def _popped(name: str, piece: Piece, scan: Scan) -> str:
    """Define what the scan has found a `pop_macro` to bring back, since NVRTC ignores it."""
    definitions = scan.preprocessed.popped.get((piece.file, piece.start), {None})
    if len(definitions) > 1:
        return f"#error this brings back another {name} each time that it is read, and that needs nvcc"
    (definition,) = definitions
    if definition is None:
        return ""
    if definition:
        return _defined(name, f"#define {definition}")
    if name in RENAMED:
        return _undefined(name)
    # It may have been the macro of a header that we do not read. If the file has changed that, any use must fail.
    is_changed = name in scan.preprocessed.macro_directives
    lost = f"#undef {name}\n#define {name} lux_only_nvcc_can_pop_{name}()" if is_changed else ""
    return f"#ifdef lux_pushed_{name}\n{lost}\n#else\n#undef {name}\n#endif"
