"""The functions in PTX, and the instructions in each."""

import re
from collections.abc import Iterator, Mapping
from typing import NamedTuple

COMMENT_OR_STRING = re.compile(r'//[^\n]*|/\*.*?(?:\*/|\Z)|"[^"\n]*"?', re.DOTALL)
DECLARATOR = re.compile(r"(?<![.\w$%])(?P<name>[A-Za-z_$%][\w$]*+)\s*+(?:\[\s*(?P<count>\d+)\s*\])?\s*$")
NAME = re.compile(r"[%\w$]+")

_FUNCTION_HEAD = re.compile(
    r"\.(?P<kind>entry|func)\s++(?:\((?P<results>[^(){};]*+)\)\s*+)?(?P<symbol>[\w$%]++)\s*+"
    r"(?:\((?P<parameters>[^(){};]*+)\))?"
    r"(?P<directives>[^{;()]{0,500}+)\{"
)
_BRACE = re.compile(r"[{}]")
_BRACE_OR_LABEL = re.compile(r"[{}]|[\w$]+")
# It ends with no semicolon. With -lineinfo, it has the label of the name of the function that was inlined there.
_LINE_DIRECTIVE = re.compile(
    r"^[ \t]*\.loc\b[ \t]*(?P<position>[\d \t]*)"
    r"(?:.*function_name\s+(?P<label>[\w$]+))?(?:.*inlined_at[ \t]+(?P<caller>[\d \t]+))?.*",
    re.MULTILINE,
)
_FILE_DIRECTIVE = re.compile(r'^[ \t]*\.file\s+(?P<number>\d+)\s+"(?P<path>[^"\n]*)"', re.MULTILINE)
_STATEMENT = re.compile(
    r"(?P<labels>(?:[\s{}]|[\w$]++\s*+:(?!:))*+)"
    r"(?:@\s*(?P<predicate>!?\s*[%\w$]+)\s+)?"
    r"(?P<opcode>\.?[a-z][\w:]*+)(?P<modifiers>(?:\s*+\.[\w:]++)*+)\s*(?P<operands>.*)",
    re.DOTALL,
)
_OPERAND = re.compile(r"\[[^\]]*\]|\{[^}]*\}|\([^)]*\)|[^,\s][^,]*")
_TYPE = re.compile(r"(?:b|s|u|f|bf)(?P<bits>\d+)(?P<pair>x2)?")
_LANES = {"v2": 2, "v4": 4, "v8": 8}


class PtxFunction(NamedTuple):
    is_kernel: bool
    parameter_names: list[str]
    body: str  # With no comments.
    parameters: str  # Their declarations.
    results: str
    directives: str  # Such as `.maxntid 256, 1, 1`.
    line: int  # Of the PTX, where the body begins.


class SourceLine(NamedTuple):
    file: int  # A key of `source_files`.
    line: int


class PtxInstruction(NamedTuple):
    """An instruction, or a declaration. The opcode of a declaration begins with a dot, as in `.param`."""

    opcode: str
    modifiers: list[str]
    operand_text: str
    marks: list[str]  # The labels, and the braces of scopes, between the last instruction and this one.
    predicate: str  # Such as `!%p1`, or empty.
    inlined_from: str  # The label of that function's name, where there is line information.
    source: tuple[SourceLine, ...]  # Its own line, and then that of each call that it was inlined at.
    line: int  # Of the PTX.

    @property
    def labels(self) -> list[str]:
        return [mark for mark in self.marks if mark not in "{}"]

    @property
    def braces(self) -> list[str]:
        return [mark for mark in self.marks if mark in "{}"]

    @property
    def operands(self) -> list[str]:
        return [operand.strip() for operand in _OPERAND.findall(self.operand_text)]

    @property
    def lanes(self) -> int:
        return next((_LANES[modifier] for modifier in self.modifiers if modifier in _LANES), 1)

    @property
    def lane_bytes(self) -> int:
        """The size of the instruction's first type, or 0 if it has none."""
        for modifier in self.modifiers:
            if type_ := _TYPE.fullmatch(modifier):
                return int(type_["bits"]) // (4 if type_["pair"] else 8)
        return 0


def functions(text: str) -> dict[str, PtxFunction]:
    """Return the kernels and the device functions that the text defines, by symbol."""
    code = _without_comments(text)
    by_symbol = {}
    line, counted_to = 1, 0
    for head in _FUNCTION_HEAD.finditer(code):
        line += code.count("\n", counted_to, head.end())
        counted_to = head.end()
        declarators = map(DECLARATOR.search, (head["parameters"] or "").split(","))
        by_symbol[head["symbol"]] = PtxFunction(
            is_kernel=head["kind"] == "entry",
            parameter_names=[declarator["name"] for declarator in declarators if declarator],
            body=_block_from(code, head.end()),
            parameters=head["parameters"] or "",
            results=head["results"] or "",
            directives=head["directives"],
            line=line,
        )
    return by_symbol


def outside_functions(text: str) -> str:
    """Return the text without its comments, and with a semicolon in the place of each function."""
    code = _without_comments(text)
    pieces = []
    start = 0
    for head in _FUNCTION_HEAD.finditer(code):
        pieces.append(code[start : head.start()])
        start = head.end() + len(_block_from(code, head.end())) + 1
    return ";".join([*pieces, code[start:]])


def source_files(text: str) -> dict[int, str]:
    """Return the paths that line information refers to, by number."""
    return {int(match["number"]): match["path"] for match in _FILE_DIRECTIVE.finditer(text)}


def _without_comments(text: str) -> str:
    """Blank the comments and the strings, and keep the numbers of the lines."""
    return COMMENT_OR_STRING.sub(lambda match: " " + "\n" * match[0].count("\n"), text)


def _block_from(code: str, start: int) -> str:
    """Return the text up to the brace that closes the one before `start`."""
    depth = 1
    for brace in _BRACE.finditer(code, start):
        depth += 1 if brace[0] == "{" else -1
        if not depth:
            return code[start : brace.start()]
    return code[start:]


def instructions(function: PtxFunction) -> Iterator[PtxInstruction]:
    """Yield each statement. One that cannot be read has all of its text for an opcode."""
    inlined_from = ""
    source: tuple[SourceLine, ...] = ()
    sources: dict[tuple[str, ...], tuple[SourceLine, ...]] = {}  # The latest at each file, line and column.
    marks: list[str] = []
    line = function.line
    for statement in function.body.split(";"):
        line += statement.count("\n")
        if ".loc" in statement:
            for position, label, caller in _LINE_DIRECTIVE.findall(statement):
                inlined_from = label
                callers = sources.get(tuple(caller.split())) or _source_line(caller)
                source = sources[tuple(position.split())] = _source_line(position) + callers
            statement = _LINE_DIRECTIVE.sub("", statement)
        match = _STATEMENT.match(statement)
        marks += _BRACE_OR_LABEL.findall(match["labels"]) if match else _BRACE.findall(statement)
        if match:
            _, predicate, opcode, modifiers, operand_text = match.groups("")
            words = modifiers.replace(".", " ").split()
            yield PtxInstruction(opcode, words, operand_text, marks, predicate, inlined_from, source, line)
            marks = []
        elif unread := statement.strip("{} \t\r\n"):
            yield PtxInstruction(unread, [], "", marks, "", inlined_from, source, line)
            marks = []


def _source_line(position: str) -> tuple[SourceLine, ...]:
    """Read the file and the line of a `.loc`. Line 0 is that of code that the compiler made up."""
    numbers = [int(word) for word in position.split()]
    return (SourceLine(*numbers[:2]),) if len(numbers) > 1 and numbers[1] else ()


def callees(kernel: PtxFunction, all_functions: Mapping[str, PtxFunction]) -> dict[str, PtxFunction]:
    """Return the device functions that a kernel may call, at any depth, by symbol."""
    device_functions = {symbol: function for symbol, function in all_functions.items() if not function.is_kernel}
    called: dict[str, PtxFunction] = {}
    waiting = [kernel]
    while waiting:
        body = waiting.pop().body
        if ".callprototype" in body or ".calltargets" in body:  # It calls through a pointer.
            return device_functions
        if "call" not in body:
            continue
        for symbol in sorted((device_functions.keys() - called.keys()).intersection(NAME.findall(body))):
            called[symbol] = device_functions[symbol]
            waiting.append(called[symbol])
    return called
