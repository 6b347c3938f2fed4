"""Metal source: entry points read from the text, and a .metallib where xcrun works."""

from __future__ import annotations

import os
import re
import subprocess
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from functools import cache

from ..model.compilation import Compiled, Request, Sources
from ..model.dtypes import SIZES
from ..model.errors import BackendUnavailable, CompileError
from ..model.signature import Declaration, Field, Opaque, Pointer, Scalar, Signature, Struct
from .reading import is_current as is_current
from .reading import reads
from .text import cpp, files
from .text.macros import quoted
from .text.preprocessor import macros_of, preprocess
from .text.tokens import Token, comment_above, inside, outermost, spell, split

LIBRARY = "metallib"  # The target of a precompile. With no target, the result is one self-contained source.
TYPES = {
    "float16": "half",
    "bfloat16": "bfloat",
    "float32": "float",
    "bool": "bool",
    "int8": "char",
    "int16": "short",
    "int32": "int",
    "int64": "long",
    "uint8": "uchar",
    "uint16": "ushort",
    "uint32": "uint",
    "uint64": "ulong",
}
_DTYPES = {
    **{spelled: dtype for dtype, spelled in TYPES.items()},
    **{f"{dtype}_t": dtype for dtype in TYPES if "int" in dtype},
    "unsigned int": "uint32",
    "unsigned": "uint32",
    "size_t": "uint64",
    "atomic_int": "int32",
    "atomic_uint": "uint32",
    "atomic_float": "float32",
}
_STAGES = {"kernel": "compute", "vertex": "vertex", "fragment": "fragment"}
_SPACES = ("device", "constant", "threadgroup")
_XCRUN = ("xcrun", "-sdk", "macosx")


def _attributes(tokens: Sequence[Token]) -> dict[str, str]:
    """Each `[[name(argument)]]` outside other brackets."""
    groups = (inside(tokens, index) for index in outermost(tokens) if tokens[index].text == "[")
    parts = (part for group in groups if group and group[0].text == "[" for part in split(group[1:-1]))
    return {part[0].text: "".join(token.text.strip('"') for token in part[2:-1]) for part in parts}


def _parameters(statement: cpp.Statement, types: Mapping[str, str]) -> Iterator[Field]:
    taken = {int(n) for part in statement.parameters if (n := _attributes(part).get("buffer", "")).isdecimal()}
    for tokens in statement.parameters:
        attributes = _attributes(tokens)
        name, kind = cpp.declarator(cpp.before(tokens, "["))
        words = [types.get(token.text, token.text) for token in kind]
        spelled = spell([token._replace(text=word) for token, word in zip(kind, words, strict=True)])
        if not {"device", "constant"} & set(words):
            if not attributes or attributes.keys() & {"texture", "sampler", "threadgroup"}:
                yield Field(name, Opaque(spelling=spelled))
            continue  # A built-in, such as the thread's position.
        given = attributes.get("buffer", "")
        index = int(given) if given.isdecimal() else min(set(range(len(taken) + 1)) - taken)
        taken.add(index)
        element = " ".join(w for w in words if w.isidentifier() and w not in (*_SPACES, "const", "metal", "volatile"))
        shaped = re.fullmatch(r"(?:packed_)?([a-z]+)([234])", element)
        dtype = _DTYPES.get(shaped[1] if shaped else element)
        writable = "device" in words and "const" not in words
        if "&" not in words or writable:
            pointee = Scalar(dtype=dtype) if dtype else Opaque()
            yield Field(name, Pointer(spelling=spelled, element=pointee, writable=writable), binding=(index,))
        elif dtype and not shaped:
            yield Field(name, Scalar(dtype=dtype, spelling=spelled, size=SIZES[dtype]), binding=(index,))
        else:
            yield Field(name, Struct(spelling=spelled), binding=(index,))  # Only a compiler knows its size.


def _macros(request: Request) -> dict[str, str]:
    return macros_of(request, TYPES.get(request.specialization.dtype or ""))


@reads("Metal")
def declarations(request: Request) -> tuple[Declaration, ...]:
    macros = {"__METAL_VERSION__": "310", **_macros(request)}
    texts = dict(request.sources.files)
    found: dict[str, Declaration] = {}
    templates: dict[str, tuple[str, cpp.Statement]] = {}
    statements = list(cpp.statements(preprocess(request.sources, macros, lenient=True)))
    for statement in statements:
        tokens, types = statement.tokens, {}
        attributes = _attributes(cpp.before(tokens, "{"))
        stage = next((_STAGES[word] for word in _STAGES if word in statement.words or word in attributes), None)
        name = attributes.get("host_name") or "::".join((*statement.namespace, statement.name))
        if stage and statement.template_parameters:
            templates[statement.name] = stage, statement
            continue
        if "host_name" in attributes and "template" in statement.words:
            at = next((at for at in outermost(tokens) if tokens[at].text in templates), len(tokens))
            if at + 1 >= len(tokens):
                continue
            stage, statement = templates[tokens[at].text]
            given = map(spell, split(inside(tokens, at + 1)) if tokens[at + 1].text == "<" else ())
            types = dict(zip((knob.name for knob in statement.template_parameters), given, strict=False))
        if stage and statement.has_body and statement.name:
            first = statement.tokens[0]
            doc = comment_above(texts[first.file], first.start)
            found[name] = Declaration(name, tuple(_parameters(statement, types)), (), stage, doc)
    if not found:
        cpp.check_not_swallowed(statements, "kernel")
    return tuple(found.values())


def _inlined(sources: Sources, stack: tuple[str, ...]) -> str:
    """One text, as Metal compiles at run time, with the user's file names and line numbers."""
    texts, name = dict(sources.files), stack[-1]
    text, once = re.subn(r"(?m)^[ \t]*#[ \t]*pragma[ \t]+once\b", "", texts[name])
    size = 0

    def inline(match: re.Match[str]) -> str:
        nonlocal size
        found = files.resolve(match["name"], name, sources.include_dirs, texts)
        if not found:
            return match[0]
        included = "" if found in stack else _inlined(sources, (*stack, found))
        size += len(included)
        files.check_size(name, size, files.MAX_TEXT_BYTES)
        line = text.count("\n", 0, match.start()) + 1
        return f"{included}\n#line {line} {quoted(name)}\n"

    body = f"#line 1 {quoted(name)}\n{files.INCLUDE.sub(inline, text)}\n"
    guard = f"LUX_ONCE_{list(texts).index(name)}"
    return f"#ifndef {guard}\n#define {guard}\n{body}#endif\n" if once else body


@reads("Metal")
def compile(request: Request) -> Compiled:
    head = "".join(f"#define {name} {value}\n" for name, value in _macros(request).items())
    text = head + _inlined(request.sources, (request.sources.main,))
    kernels = (found for found in declarations(request) if found.stage == "compute")
    signatures = tuple(Signature(found.name, found.name, found.parameters) for found in kernels)
    if request.target != LIBRARY:
        return Compiled(text.encode(), signatures)
    options = [option for option in request.settings.options if not option.startswith("-D")]
    return Compiled(_library(text, options, request.sources.main), signatures, (LIBRARY,), toolchain())


def _library(text: str, options: Sequence[str], name: str) -> bytes:
    with tempfile.TemporaryDirectory(prefix="lux-") as folder:
        with open(os.path.join(folder, "lux.metal"), "w", encoding="utf-8") as source:
            source.write(text)
        # Metal's default is fast math, and ours is not.
        first = ("metal", "-fno-fast-math", *options, "-c", "lux.metal", "-o", "lux.air")
        for step in (first, ("metallib", "lux.air", "-o", "lux.metallib")):
            done = subprocess.run([*_XCRUN, *step], cwd=folder, capture_output=True, text=True, check=False)
            if done.returncode:
                raise locate(done.stderr, name)
        with open(os.path.join(folder, "lux.metallib"), "rb") as library:
            return library.read()


def locate(log: str, name: str) -> CompileError:
    place = re.search(r"(?m)^(.+?):(\d+):\d+: (?:fatal )?error", log)
    return CompileError(log.strip(), place[1], int(place[2])) if place else CompileError.at(name, None, log.strip())


@cache
def toolchain() -> str:
    """The compiler's version. Xcode can be there without it, so only a compile tells."""
    try:
        _library("kernel void probe() {}\n", (), "probe.metal")
        printed = subprocess.run([*_XCRUN, "metal", "--version"], capture_output=True, text=True, check=False)
    except (OSError, CompileError) as error:
        raise BackendUnavailable(
            f"xcrun cannot compile Metal here ({error}). It needs macOS with Xcode, "
            "and from Xcode 26 on `xcodebuild -downloadComponent MetalToolchain`"
        ) from None
    return printed.stdout.partition("\n")[0]


def compiler(request: Request) -> str:
    return toolchain() if request.target == LIBRARY else ""
