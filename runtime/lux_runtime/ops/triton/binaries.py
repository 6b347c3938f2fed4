"""The variants of one Triton kernel: which of them serves a launch on a device, precompiled or not."""

from __future__ import annotations

import json
import os
from collections import defaultdict
from collections.abc import Iterator
from itertools import tee
from typing import TYPE_CHECKING
from weakref import WeakKeyDictionary

from ...launch import scope
from ...launch.kernel import Kernel, program_of
from ...model.compilation import Request
from ...model.description import CompiledVariant, EntryPointInfo
from ...model.errors import ArgumentError, CompileError, KernelNotFound
from ...model.signature import Declaration
from ...model.triton import SHARED, Texts, TritonInterface, as_declared, max_shared_bytes, problem_with, without_hints
from ...model.variants import Axes, Variant
from ...package.choice import KernelQuery
from ...package.loading import resolve
from .arguments import Arguments, hints_in

if TYPE_CHECKING:
    from ...backends.device import Device
    from ...package.stored import StoredFamily

_by_family: WeakKeyDictionary[StoredFamily, dict[str, Binaries]] = WeakKeyDictionary()


def binaries_of(family: StoredFamily, name: str) -> Binaries:
    by_name = _by_family.setdefault(family, {})
    return by_name.get(name) or by_name.setdefault(name, Binaries(family, family.info(name)))


class Binaries:
    def __init__(self, family: StoredFamily, info: EntryPointInfo) -> None:
        self._family = family
        self._file = file = info.implementations[0]
        self.declared = as_declared(info, info.contract)
        # The kernel as its loader sees it, to which a variant's params are only a key.
        as_loaded = file.replace(declaration=Declaration(file.declaration.name), group=(file.declaration.name,))
        self._as_loaded = info.replace(implementations=(as_loaded,), axes=Axes(), guards=(), require_parity=False)

        self._interfaces: dict[str, TritonInterface] = {}  # By target.
        for interface in map(TritonInterface.from_plain, json.loads(file.interfaces or "[]")):
            self._interfaces |= dict.fromkeys(interface.targets, interface)
        # By target and by skeleton, with the most hints first.
        self._builds: dict[str, dict[Texts, list[CompiledVariant]]] = defaultdict(lambda: defaultdict(list))
        for build in sorted(file.builds, key=lambda build: -len(list(hints_in(_texts(build))))):
            for target, _ in build.binaries:
                self._builds[target][without_hints(_texts(build))].append(build)

    def interface_on(self, device: Device) -> TritonInterface:
        if fitting := device.rank(self._interfaces):
            return self._interfaces[fitting[0]]
        target = device.native_target(self._file.targets)
        interface = self._ask_the_compiler(target)
        if problem := problem_with(interface, self.declared):
            raise ArgumentError(problem)
        return self._interfaces.setdefault(target, interface)

    def _ask_the_compiler(self, target: str) -> TritonInterface:
        from ... import compiling

        info, file = self.declared, self._file
        if not file.files:
            raise KernelNotFound(f"{info.label} has no binary for {target}, and no source to compile")
        compiler = compiling.compiler("a device that has no binary")
        request = Request(
            file_type=file.file_type,
            sources=self._family.sources(file),
            target=target,
            entry_points=(file.declaration.name,),
            settings=info.settings(file, info.profile),
            is_dry_run=True,
        )
        compiled = compiler.look_up(request)
        if compiled is None and (ban := scope.jit_ban()):
            raise KernelNotFound(f"{info.label} has no binary for {target}, and {ban} forbids compiling it")
        interfaces = json.loads((compiled or compiler.compile(request)).data)
        if not interfaces:
            raise KernelNotFound(f"{file.path} does not define {file.declaration.name} for {target}")
        return TritonInterface.from_plain(interfaces[0])

    def built_for(self, device: Device) -> list[Texts]:
        """Return the skeletons that were precompiled for the device's best target, and that any call may get."""
        return [skeleton for target in device.rank(self._builds)[:1] for skeleton in self._usual_builds(target)]

    def _usual_builds(self, target: str) -> dict[Texts, list[CompiledVariant]]:
        """Leave out what fits only some of the target's GPUs, as a tuned config may, unless that is all there is."""
        fitting = {}
        for skeleton, builds in self._builds[target].items():
            if dict(builds[0].signature.constants)[SHARED] <= max_shared_bytes(target):
                fitting[skeleton] = builds
        return fitting or self._builds[target]

    def load(self, choices: Iterator[Arguments], device: Device) -> tuple[Arguments, Kernel]:
        """Return the first of a call's choices that was precompiled, or else the first that compiles and fits."""
        choices, others = tee(choices)
        arguments, kernel = self._precompiled(choices, device) or self._compiled(others, device)
        if "LUX_RECORD" in os.environ:
            from ...package.recording import note

            name = self.declared.name
            note(self._family.module, name, Variant(name, params=arguments.with_all_hints()))
        return arguments, kernel

    def _precompiled(self, choices: Iterator[Arguments], device: Device) -> tuple[Arguments, Kernel] | None:
        for target in device.rank(self._builds):
            for builds in (self._usual_builds(target), self._builds[target]):
                choices, attempts = tee(choices)
                for arguments in attempts:
                    for build in builds.get(arguments.skeleton, ()):
                        if arguments.have_hints_of(_texts(build)):
                            return arguments, self._load(_texts(build), device)
        return None

    def _compiled(self, choices: Iterator[Arguments], device: Device) -> tuple[Arguments, Kernel]:
        errors: list[Exception] = []
        for arguments in choices:
            try:
                kernel = self._load(arguments.with_all_hints(), device)
                _check_fits(kernel)
            except (ArgumentError, CompileError) as error:
                errors.append(error)
            else:
                return arguments, kernel
        raise errors[0]

    def _load(self, params: Texts, device: Device) -> Kernel:
        variant = Variant(self.declared.name, params=params, profile=scope.current().profile)
        query = KernelQuery(variant, backend=device.backend, is_named=True, wants_checks=scope.wants_checks())
        return resolve(self._family, self._as_loaded, query, device).kernel_or_error()


def _texts(build: CompiledVariant) -> Texts:
    return build.variant.params  # type: ignore[return-value]


def _check_fits(kernel: Kernel) -> None:
    plan, needed = program_of(kernel).plan, kernel.constants[SHARED]
    for check in plan.geometry_checks:
        if check.attribute == "shared" and needed > check.operand:
            raise ArgumentError(
                f"{plan.label}: {check.need}, and it needs {needed}. Use smaller blocks or fewer stages"
            )
