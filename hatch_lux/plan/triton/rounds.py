"""One round of planning: as far as the results at hand allow, and with a list of the compiles that it still needs."""

import json
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any, NamedTuple

from lux_runtime.model.compilation import Compiled, Request
from lux_runtime.model.errors import ArgumentError, CompileError, LuxError
from lux_runtime.model.timing import Thresholds
from lux_runtime.model.triton import (
    SHARED,
    Texts,
    TritonInterface,
    max_shared_bytes,
    problem_with,
    targets_for,
    without_hints,
)
from lux_runtime.model.variants import Specialization, Variant
from lux_runtime.ops.triton.arguments import constant_text
from lux_runtime.ops.triton.decorators import constants_in

from ...config.variant_record import VARIANT_RECORD
from .. import tuning
from ..model import PlannedCompile, PlannedEntryPoint
from ..recorded import line_of
from . import hints
from .examples import Examples

_MOST_NAMED = 8


class _NeedsResults(Exception):
    """Planning cannot go on until the next round."""


class _Call(NamedTuple):
    """A call that the build knows of."""

    variants: list[Texts]  # What Triton would compile for it. Where a type is a guess, one of them must compile.
    listed: Mapping[str, Any]  # The constants that its table gives.
    dtype: str | None
    origin: str  # For messages.
    record: Thresholds | None = None  # If it is for a winner: only that record's devices need it.


class Round:
    def __init__(self, compiles: Mapping[Request, Compiled], failures: Mapping[Request, LuxError | None]) -> None:
        self._compiles = compiles
        self._failures = failures  # None is for a compile that was cancelled, since its file had failed.
        self.wanted: dict[Request, None] = {}
        self.errors: dict[str, LuxError] = {}  # By file.
        self.notes: list[str] = []
        self.unplanned: list[str] = []  # The kernels of which no call is known.

    def completed(self, entry_point: PlannedEntryPoint) -> PlannedEntryPoint:
        """Return a Triton kernel with its interfaces and its compiles, and any other entry point as it is."""
        planned = entry_point.implementations[0]
        if not planned.is_triton:
            return entry_point
        try:
            kernel = _Kernel(self, entry_point)
            planned = replace(planned, interfaces=kernel.interfaces_as_json(), compiles=kernel.compiles())
        except _NeedsResults:
            pass
        except CompileError as error:
            self.errors.setdefault(planned.file.name, error)
        return replace(entry_point, implementations=(planned,))

    def results(self, requests: Sequence[Request]) -> list[Compiled]:
        for request in requests:
            if error := self._failures.get(request):
                raise error
        missing = [request for request in requests if request not in self._compiles]
        self.wanted |= dict.fromkeys(request for request in missing if request not in self._failures)
        if missing:
            raise _NeedsResults
        return [self._compiles[request] for request in requests]

    def all_notes(self) -> Iterator[str]:
        yield from self.notes
        if self.unplanned:
            named, others = self.unplanned[:_MOST_NAMED], self.unplanned[_MOST_NAMED:]
            names = ", ".join(named) + (f" and {len(others)} more" if others else "")
            yield f"not precompiled, since no table lists dtypes and `lux record` has seen no call: {names}"


class _Kernel:
    def __init__(self, round_: Round, entry_point: PlannedEntryPoint) -> None:
        self._round = round_
        self._entry_point = entry_point
        (self._planned,) = entry_point.implementations
        self._path = self._planned.file.name
        self._name = self._planned.declaration.name
        targets = self._targets(dtype=None)
        dry_runs = [self._request(target).replace(entry_points=(), is_dry_run=True) for target in targets]
        self._interfaces: dict[str, TritonInterface] = {}  # By each target for which its file defines it.
        for target, dry_run in zip(targets, round_.results(dry_runs), strict=True):
            if interface := self._interface_in(dry_run):
                self._interfaces[target] = interface

    def _targets(self, dtype: str | None) -> list[str]:
        targets = list(self._planned.recipe.targets)
        for guard in self._entry_point.guards:
            if guard.covers(self._planned.file.backend, dtype):
                guarded = targets_for(guard.targets) if guard.targets else targets
                targets = [target for target in targets if target not in guarded]
        return targets

    def _request(self, target: str, variant: Texts = ()) -> Request:
        file = self._planned.file
        assert file.sources is not None
        request = self._planned.recipe.request(file.file_type, file.sources, target, Specialization(params=variant))
        return request.replace(entry_points=(self._name,), keeps_failure=bool(variant))

    def _interface_in(self, dry_run: Compiled) -> TritonInterface | None:
        for plain in json.loads(dry_run.data):
            if plain["name"] == self._name:
                interface = TritonInterface.from_plain(plain).replace(targets=())
                if problem := problem_with(interface, self._entry_point.as_info()):
                    raise CompileError(problem, self._path)
                return interface
        return None

    def interfaces_as_json(self) -> str:
        by_interface = defaultdict(list)
        for target, interface in self._interfaces.items():
            by_interface[interface].append(target)
        return json.dumps([key.replace(targets=tuple(targets)).to_plain() for key, targets in by_interface.items()])

    def compiles(self) -> tuple[tuple[Variant, PlannedCompile], ...]:
        requests: dict[Request, None] = {}
        for call in self._calls():
            with suppress(_NeedsResults):  # The other calls ask for what they need in this round too.
                requests |= dict.fromkeys(self._requests_for(call))
        name = self._entry_point.name
        return tuple(
            (Variant(name, params=request.specialization.params), PlannedCompile(request, validate=False))
            for request in requests
        )

    def _calls(self) -> Iterator[_Call]:
        entry_point = self._entry_point
        for interface in list(self._interfaces.values())[:1]:
            examples = Examples(entry_point, interface)
            if not (examples.variants or entry_point.recorded or entry_point.table.op):
                self._round.unplanned.append(entry_point.as_info().label)
            listed = [variant for variant in examples.variants if tuning.is_always_shipped(entry_point, variant)]
            for variant in listed:
                yield from self._listed_call(examples, variant)
            recorded = []
            for variant in entry_point.recorded:
                texts = tuple((path, str(text)) for path, text in variant.params)
                recorded.append(_Call([texts], {}, None, f"{VARIANT_RECORD} has {line_of(entry_point, variant)}"))
            yield from recorded
            for record in tuning.thresholds_of(entry_point):
                for call in self._calls_of_winners(record, examples, listed, recorded, interface):
                    yield call._replace(record=record)

    def _listed_call(self, examples: Examples, variant: Variant) -> Iterator[_Call]:
        specialization = self._entry_point.axes.specialize(variant)
        try:
            variants = examples.of(variant)
        except (ArgumentError, AttributeError, IndexError) as error:  # A heuristic may need a real call.
            if not self._entry_point.recorded:
                self._round.notes.append(f"{self._path}: its table cannot precompile {self._name}: {error}")
        else:
            yield _Call(variants, constants_in(specialization), variant.dtype, f"variant {specialization}")

    def _calls_of_winners(
        self,
        record: Thresholds,
        examples: Examples,
        listed: list[Variant],
        recorded: list[_Call],
        interface: TritonInterface,
    ) -> Iterator[_Call]:
        """Yield each known call that a record is for, once with each winner's constants."""
        default = record.default
        for winner in dict.fromkeys(record.variants):
            changes = [item for item in winner.params if item not in default.params]
            for variant in listed:
                if variant.dtype in (None, default.dtype) and variant.with_values(default.params) == variant:
                    yield from self._listed_call(examples, variant.with_values(changes))
            constants = constants_in(self._entry_point.axes.specialize(winner.replace(params=tuple(changes))))
            config = {name: constant_text(value) for name, value in constants.items()}
            for call in recorded:
                (texts,) = call.variants
                if f"*{default.dtype}" in dict(without_hints(texts)).values():
                    yield call._replace(variants=[hints.with_config(texts, config, interface)], listed=constants)

    def _requests_for(self, call: _Call) -> list[Request]:
        """Return the compiles that serve a call. It is an error if none does, and a warning if a target has none."""
        targets = [target for target in self._targets(call.dtype) if target in self._interfaces]
        if call.record:
            targets = list(tuning.targets_for(call.record, self._planned, targets))
        requests: list[Request] = []
        failures = {}
        is_complete = True
        for variant in call.variants:
            for target in targets:
                try:
                    requests += self._requests_on(target, variant, call, targets)
                except _NeedsResults:
                    is_complete = False
                except _DoesNotCompile as failure:
                    failures[target] = str(failure)
        if not is_complete:
            raise _NeedsResults
        if failures and not requests:
            raise CompileError(
                f"{next(iter(failures.values()))}\n({self._path}, {self._name}, {call.origin})", self._path
            )
        for target in failures.keys() - {request.target for request in requests}:
            lack = f"{self._name} gets no binary for {target} ({call.origin})"
            self._round.notes.append(f"{self._path}: warning: {lack}:\n{failures[target]}")
        return requests

    def _requests_on(self, target: str, variant: Texts, call: _Call, targets: list[str]) -> list[Request]:
        tiers = hints.tiers(self._fastest(variant, call, targets), variant)
        try:
            config, _ = self._first_that_fits(target, tiers[0], call)
        except _DoesNotCompile:
            config, _ = self._first_that_fits(target, tiers[1], call)
        requests = [self._request(target, hints.with_config(tier, config, self._interfaces[target])) for tier in tiers]
        compiles = self._round.results(requests)
        if compiles[1].failure:
            raise _DoesNotCompile(compiles[1].failure)
        return [request for request, compiled in zip(requests, compiles, strict=True) if not compiled.failure]

    def _first_that_fits(self, target: str, variant: Texts, call: _Call) -> tuple[dict[str, str], Compiled]:
        """Return the first config that fits all of a target's GPUs, or else the one that needs least memory."""
        interface = self._interfaces[target]
        tried = []
        for config in hints.config_changes(variant, interface, list(self._interfaces.values()), call.listed):
            (compiled,) = self._round.results([self._request(target, hints.with_config(variant, config, interface))])
            if not compiled.failure and _shared_bytes(compiled) <= max_shared_bytes(target):
                return config, compiled
            tried.append((config, compiled))
        if all(compiled.failure for _, compiled in tried):
            raise _DoesNotCompile(tried[0][1].failure)
        return min((pair for pair in tried if not pair[1].failure), key=lambda pair: _shared_bytes(pair[1]))

    def _fastest(self, variant: Texts, call: _Call, targets: list[str]) -> Texts:
        """Return a variant with each hint that makes it faster, and no other. One target speaks for all."""
        for target in targets:
            interface = self._interfaces[target]
            hinted = hints.with_every_hint(variant, interface)
            with suppress(_DoesNotCompile):
                config, compiled = self._first_that_fits(target, hinted, call)
                return hints.without(
                    hinted, self._idle_hints(target, hints.with_config(hinted, config, interface), compiled)
                )
        return variant

    def _idle_hints(self, target: str, variant: Texts, compiled: Compiled) -> list[str]:
        """Return the integers whose hints change nothing that matters, such as a count of rows."""
        paths = hints.hinted_integers(variant)
        probes = self._round.results([self._request(target, hints.without(variant, [path])) for path in paths])
        idle = [path for path, probe in zip(paths, probes, strict=True) if hints.is_as_fast(probe, compiled)]
        (without_them,) = self._round.results([self._request(target, hints.without(variant, idle))])
        return idle if hints.is_as_fast(without_them, compiled) else []  # Of two hints, either may do.


class _DoesNotCompile(Exception):
    pass


def _shared_bytes(compiled: Compiled) -> int:
    return int(dict(compiled.signatures[0].constants)[SHARED])
