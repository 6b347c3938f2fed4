"""Finds the one fast path, among an op's, that may take a call.

Each fast path comes with questions about a call, such as an array's dtype or the way that a guard goes, and with the
answers of the calls that it takes. A dispatcher asks only those that tell fast paths apart, and looks the answers up.
It need not be right, since a fast path checks all for itself.
"""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from types import MethodType
from typing import Any

from ..interop import host
from ..launch import scope
from ..launch.fast_source import fast_reader_of
from .arithmetic import source_of
from .call import Call, FastCall
from .plan import Run
from .symbols import Guard, Symbol

_MAX_QUESTION = 2000  # Characters.
_TEMPLATE = """\
def dispatch(args, keywords):
    try:
        chosen = by_answers[{questions}]
    except Exception:
        return NotImplemented
    return chosen(args, keywords)
"""


class FastPath:
    """A generated function, with its questions. `places` has the position or the keyword of each argument."""

    def __init__(self, function: FastCall, sample: Run, places: dict[str, int | str]) -> None:
        self.function = function
        self.answers: dict[str, object] = {}  # By question, which is an expression of `args` and `keywords`.
        self.constants: dict[str, Any] = {}
        self._given = {}
        for name, place in places.items():
            self._given[name] = f"{'args' if type(place) is int else 'keywords'}[{self._constant(place)}]"
        for question in (*self._about_arguments(sample.call), *self._about_guards(sample)):
            with suppress(Exception):  # It is too long, or its answer cannot be a key.
                answer = eval(question, self.constants | {"args": sample.call.args, "keywords": sample.call.keywords})
                hash(answer)
                self.answers[question] = answer

    def _constant(self, value: Any) -> str:
        """Return an expression for a value, which is the same in all fast paths."""
        if type(value) is int:
            return f"({value})"
        if type(value) in (float, str, tuple):
            name = f"c{repr(value).encode().hex()}"
        elif type(value) is MethodType:  # Each plan has bound it anew.
            name = f"id{id(value.__self__)}_{value.__name__}"
        else:
            name = f"id{id(value)}"
        self.constants[name] = value
        return name

    def _about_arguments(self, call: Call) -> Iterator[str]:
        yield from ("len(args)", "len(keywords)", "tuple(keywords)")
        for name, given in self._given.items():
            yield f"type({given})"
            if name in call.arrays:
                yield from (f"{given}.dtype", f"len({given}.shape)", self._read(call, name, "device"))
            elif type(call.scalars.get(name)) is tuple:
                yield f"len({given})"
            elif type(call.scalars.get(name)) in (bool, str):
                yield given
        yield f"id({self._constant(scope.current)}())"

    def _about_guards(self, sample: Run) -> Iterator[str]:
        by_key: dict[int, str] = {}
        for step in sample.plan.symbols.steps:
            if isinstance(step, Guard):
                yield self._for_these_classes(sample.call, by_key[step.symbol.key])
            elif step.function is None:
                by_key[step.key] = self._read(sample.call, *step.operands)
            else:
                operands = [
                    by_key[item.key] if type(item) is Symbol else self._constant(item) for item in step.operands
                ]
                expression = source_of(step.function, operands, self._constant)
                by_key[step.key] = expression if len(expression) < _MAX_QUESTION else "too_long"

    def _for_these_classes(self, call: Call, question: str) -> str:
        """Keep a question from a fake tensor. To compare its lengths would tie a compiled graph to them."""
        names = [name for name, given in self._given.items() if given in question]
        tests = [f"type({self._given[name]}) is {self._constant(type(call.given[name]))}" for name in names]
        return f"({' and '.join([*tests, question])})"

    def _read(self, call: Call, name: str, attribute: str, *index: int) -> str:
        if name not in self._given:
            return self._constant(call.read(name, attribute, *index))
        value = self._given[name]
        if attribute != "value":
            array = call.arrays[name]
            reader = host.fast_reader(array) if host.is_array(array) else fast_reader_of(array)
            words = {key: self._constant(word) for key, word in reader.values.items()}
            value = reader.attributes[attribute].format(array=value, **words)
        return value + "".join(f"[{position}]" for position in index)


def dispatcher(fast_paths: list[FastPath]) -> FastCall:
    if len(fast_paths) == 1:
        return fast_paths[0].function
    questions: list[str] = []
    groups: dict[object, list[FastPath]] = {(): fast_paths}
    for question in fast_paths[0].answers:
        if all(question in fast_path.answers for fast_path in fast_paths):
            finer = _grouped(fast_paths, [*questions, question])
            if len(finer) > len(groups):
                questions.append(question)
                groups = finer
    if not questions:
        return in_turn([fast_path.function for fast_path in fast_paths])
    by_answers = {answers: dispatcher(group) for answers, group in groups.items()}
    namespace: dict[str, Any] = fast_paths[0].constants | {"by_answers": by_answers}
    exec(_TEMPLATE.format(questions=", ".join(questions)), namespace)
    function: FastCall = namespace["dispatch"]
    return function


def _grouped(fast_paths: list[FastPath], questions: list[str]) -> dict[object, list[FastPath]]:
    groups = defaultdict(list)
    for fast_path in fast_paths:
        answers = tuple([fast_path.answers[question] for question in questions])
        groups[answers if len(answers) > 1 else answers[0]].append(fast_path)
    return groups


def in_turn(functions: list[FastCall]) -> FastCall:
    if len(functions) == 1:
        return functions[0]

    def dispatch(args: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
        for function in functions:
            result = function(args, keywords)
            if result is not NotImplemented:
                return result
        return NotImplemented

    return dispatch
