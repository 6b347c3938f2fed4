"""Leaving out the host code of a CUDA file, which NVRTC cannot compile, without changing its device code.

What is marked for the device is never touched. What it does not name, even through others, is left out whole.
The rest is cut down a step at a time, for as long as the compiler finds fault with it. `cuts` has the steps.
"""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property

from ...model.compilation import LeftOut
from ..text.statement import Statement
from . import cuts
from .cuts import Cut
from .diagnostics import Error, Place
from .edits import Changes
from .host_statements import Node

_MAX_ERRORS_OF_A_RUN = 100  # NVRTC stops there.
_UNUSED = "device code does not use it"
_HOST_ONLY = "it can only run on the host"
_HOST_STATE = "it holds host memory, which device code cannot reach; mark it __device__ or __constant__ if it must"
_FAILS = "it does not compile for the device"
# nvcc declares these in every file, and NVRTC does not.
_IMPLICIT_HOST_NAME = re.compile(r"cuda[A-Z]\w*|std|FILE|time\w*|main")


class HostCode:
    def __init__(
        self, statements: Sequence[Statement], also_used: Iterable[str], has_host_headers: bool, has_libraries: bool
    ) -> None:
        """`also_used` are names that device code has from outside the text."""
        self._has_libraries = has_libraries
        self._top_nodes = [Node(statement) for statement in statements]
        self._nodes = [node for top in self._top_nodes for node in top.walk()]
        self._has_host_headers = has_host_headers
        self._used_words: set[str] = set()
        self._unused = self._find_unused(also_used)
        self._has_left_out_the_unused = False
        self._is_written_for_nvcc = any(node.launches_a_kernel or node.is_marked_as_host for node in self._nodes)
        if self._is_written_for_nvcc or self._host_state():
            self._leave_out_the_unused()

    def _find_unused(self, also_used: Iterable[str]) -> list[Node]:
        waiting = [node for node in self._top_nodes if node.matters_unnamed or not node.is_well_formed]
        if self._has_libraries:
            # A library's text, which we do not read, may name a type or a constant of the user's.
            waiting += [node for node in self._top_nodes if not node.statement.is_function and not node.holds_state]
        by_name = defaultdict(list)
        for node in self._top_nodes:
            for name in node.names:
                by_name[name].append(node)
        for word in also_used:
            self._used_words.add(word)
            waiting += by_name.pop(word, ())

        used = set()
        while waiting:
            node = waiting.pop()
            if node not in used:
                used.add(node)
                words = _words_that_stay(node)
                self._used_words |= words
                waiting += [named for word in words for named in by_name.pop(word, ())]
        return [node for node in self._top_nodes if node not in used]

    def _host_state(self) -> list[Node]:
        """The variables that device code names, and that host code or another file may set."""
        host_code = (node for node in self._unused if node.statement.is_function or node.members)
        host_words = {word for node in host_code for word in node.words}
        defined_names = {name for node in self._top_nodes if not node.promises_a_variable for name in node.names}

        def may_be_set(node: Node) -> bool:
            if node.promises_a_variable and defined_names.isdisjoint(node.names):
                return True
            return node.holds_state and (self._is_written_for_nvcc or not host_words.isdisjoint(node.names))

        return [node for node in self._nodes if not self._used_words.isdisjoint(node.names) and may_be_set(node)]

    def _leave_out_the_unused(self) -> None:
        self._has_left_out_the_unused = True
        for node in self._unused:
            if self._may_be_host_code(node):
                node.cut, node.reason = Cut.ALL, _UNUSED
        for node in self._nodes:
            if node.can_only_run_on_the_host and node.cut is Cut.NONE:
                self._cut_further(node, _HOST_ONLY)
        for node in self._host_state():
            if node.cut is Cut.NONE:
                self._cut_further(node, _HOST_STATE)

    def _may_be_host_code(self, node: Node) -> bool:
        """In a file that shows no sign of the host, a declaration that fails is a mistake."""
        statement = node.statement
        if node.is_device_code or "static_assert" in statement.head_words or not node.is_well_formed:
            return False
        if node.specializes_a_constant:
            return False
        if self._is_written_for_nvcc or self._has_host_headers or statement.is_function:
            return True
        return any(map(_IMPLICIT_HOST_NAME.fullmatch, node.words))

    def _cut_further(self, node: Node, reason: str, at_least: Cut = Cut.BODY) -> bool:
        """Return whether there was more to cut. Where a member cannot go, its class does."""
        if reason != _HOST_STATE and not self._may_be_host_code(node):
            return False
        is_named = not self._used_words.isdisjoint(node.names)
        cut = next((cut for cut in node.possible_cuts(is_named) if cut > node.cut and cut >= at_least), None)
        if cut is None:
            return node.parent is not None and self._cut_further(node.parent, reason)
        node.cut, node.reason = cut, node.reason or reason
        if not node.statement.is_function and not node.promises_a_variable:
            for name in node.names[:1]:
                for promise in self._promises.pop(name, ()):
                    promise.cut, promise.reason = max(promise.cut, Cut.DECLARATION), promise.reason or reason
        return True

    @cached_property
    def _promises(self) -> dict[str, list[Node]]:
        """By name, the declarations that must go when the definition of their variable does."""
        by_name = defaultdict(list)
        for node in self._nodes:
            for name in node.names if node.promises_a_variable else ():
                by_name[name].append(node)
        return by_name

    def leave_out_more(self, errors: Sequence[Error]) -> bool:
        """Cut what the compiler found fault with. Return whether there was anything."""
        if not self._has_left_out_the_unused:
            self._leave_out_the_unused()
            if any(node.cut for node in self._nodes):
                return True  # The errors may all have come from those.
        blamed: dict[Node, tuple[Error, Place]] = {}
        for error in errors:
            for node, place in self._to_blame(error):
                blamed.setdefault(node, (error, place))
        cuts_before = {node: node.cut for node in self._nodes}
        for node, (error, place) in blamed.items():
            for each in _with_parents(node):
                each.error = each.error or error.text
            if all(each.cut == cuts_before[each] for each in _with_parents(node)):
                self._cut_further(node, _FAILS, at_least=_least_cut_that_reaches(node, place))
        if blamed and len(errors) >= _MAX_ERRORS_OF_A_RUN:
            self._leave_out_unused_members()
        return any(node.cut != cut for node, cut in cuts_before.items())

    def _leave_out_unused_members(self) -> None:
        """Without this, a file with thousands that fail would take a run for each hundred."""
        kept = [node for node in self._nodes if not node.members and _is_in_the_text(node)]
        called = {word for node in kept for word in node.words.difference(node.names)}
        for node in kept:
            is_plain_member = node.parent and node.statement.is_function and not node.shapes_its_class
            if is_plain_member and not node.cut and not node.matters_unnamed and called.isdisjoint(node.names):
                self._cut_further(node, _UNUSED)

    def _to_blame(self, error: Error) -> list[tuple[Node, Place]]:
        """The statement that an error lies in. If that must stay, the one that had it instantiated."""
        for place in (error.place, *error.instantiated_at[-1:]):
            nodes = [node for node in self._innermost_at(place) if self._may_be_host_code(node)]
            # Where several share a line, those that device code does not name are the first to go.
            unnamed = [node for node in nodes if self._used_words.isdisjoint(node.names)]
            if nodes:
                return [(node, place) for node in unnamed or nodes]
        return []

    def _innermost_at(self, place: Place) -> list[Node]:
        nodes = [node for node in self._nodes_by_line.get(place, ()) if _is_in_the_text(node)]
        parents = {node.parent for node in nodes}
        return [node for node in nodes if node not in parents]

    @cached_property
    def _nodes_by_line(self) -> dict[tuple[str, int], list[Node]]:
        by_line = defaultdict(list)
        for node in self._nodes:
            for place in node.statement.lines():
                by_line[place].append(node)
        return by_line

    def covers(self, place: Place) -> bool:
        """Whether this line lies within code that is left out."""
        return any(node.cut for node in self._nodes_by_line.get(place, ()))

    def changes(self) -> Changes:
        changes: Changes = {}
        for node in self._top_nodes:
            changes |= node.changes()
        return changes

    def left_out(self) -> tuple[LeftOut, ...]:
        return tuple(_left_out(node) for node in self._cut_nodes())

    def called_in(self, output: str) -> list[tuple[LeftOut, str]]:
        """The functions that have lost their bodies, and that this PTX or this log shows device code to call."""
        starts = {int(call["number"]) for call in cuts.CALL_OF_HOST_CODE.finditer(output)}
        return [(_left_out(node), node.error) for node in self._cut_nodes() if node.statement.start in starts]

    def named_in(self, errors: Sequence[Error]) -> list[tuple[LeftOut, str]]:
        """What is left out, and is named on a line that the compiler still finds fault with."""
        words = {word for error in errors for word in re.findall(r"\w+", error.text)} & self._used_words
        return [(_left_out(node), node.error) for node in self._cut_nodes() if not words.isdisjoint(node.names)]

    def _cut_nodes(self) -> list[Node]:
        return [node for node in self._nodes if node.cut and not (node.parent and _is_within_a_cut(node))]


def _words_that_stay(node: Node) -> set[str]:
    statement = node.statement
    if node.can_only_run_on_the_host and statement.is_function:
        return {token.text for token in statement.tokens[: statement.head_end]}
    if not node.members:
        return node.words
    head = {token.text for token in statement.tokens[: statement.head_end]}
    return head.union(*map(_words_that_stay, node.members))


def _with_parents(node: Node) -> Iterator[Node]:
    yield node
    if node.parent:
        yield from _with_parents(node.parent)


def _is_within_a_cut(node: Node) -> bool:
    return any(each.cut for each in _with_parents(node) if each is not node)


def _is_in_the_text(node: Node) -> bool:
    return node.cut is not Cut.ALL and not _is_within_a_cut(node)


def _least_cut_that_reaches(node: Node, place: Place) -> Cut:
    """Cutting a function's body is no help against an error on an earlier line."""
    statement = node.statement
    if not statement.is_function:
        return Cut.BODY
    is_in_the_head = statement.body_start is None or place.line < statement.tokens[statement.body_start].line
    return Cut.RESULT if is_in_the_head else Cut.BODY


def _left_out(node: Node) -> LeftOut:
    first = node.statement.tokens[0]
    own_name = (
        node.statement.name or ", ".join(node.names) or " ".join(token.text for token in node.statement.tokens[:3])
    )
    scopes = [each.names[0] for each in _with_parents(node) if each is not node and each.names]
    return LeftOut(path=first.file, line=first.line, name="::".join([*scopes[::-1], own_name]), reason=node.reason)
