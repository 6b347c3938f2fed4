"""A Triton kernel as its source declares it, loaded on a device. Tables and `verify` see this, and no binary."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any

from ...launch import scope
from ...launch.checked import ArgumentReader, Launch
from ...launch.plan import Slot, make_plan
from ...launch.program import Program
from ...model.description import KernelInfo
from ...model.errors import ArgumentError
from ...model.signature import Scalar, Signature
from ...model.triton import OPTIONS
from ..placeholders import Placeholder
from . import TritonKernel
from .arguments import constant_text, normalized
from .binaries import binaries_of
from .decorators import ByName, configs_for, constants_in, defaults_of
from .launches import TritonLaunch

if TYPE_CHECKING:
    from ...backends.device import Device
    from ...package.choice import Candidate
    from ...package.stored import StoredFamily
    from ..plan import KernelLaunch
    from ..trace import Trace

_TRITONS_OWN_OPTIONS = ("threads", "block", "shared", "cluster", "cooperative", "pdl")


class _AnyArgument(ArgumentReader):
    """Leaves each argument to the checks of the binary that it chooses."""

    def is_array(self, slot: Slot, value: Any) -> bool:
        return False

    def value(self, slot: Slot, value: Any) -> None:
        return None


class DeclaredProgram(Program):
    """One variant of a table, with one config. Each launch chooses its own binary."""

    def __init__(self, family: StoredFamily, candidate: Candidate, device: Device) -> None:
        info, file = candidate.info, candidate.implementation
        self._binaries = binaries_of(family, info.name)
        self._kernel = TritonKernel(family, info.name)
        self._device = device
        self.listed = constants_in(candidate.specialization)  # Those of its table, and of `.variant(...)`.
        self._constants = self._with_a_config(self.listed, candidate.variant.dtype)
        constants = defaults_of(self._binaries.interface_on(device)) | self._constants
        signature = Signature(info.name, "", file.declaration.parameters, constants=tuple(constants.items()))
        kernel_info = KernelInfo(
            label=info.label,
            entry_point=info.name,
            origin="embedded" if self._binaries.built_for(device) else "compiled",
            path=file.path,
            explanation=f"the binary that each call chooses, on {device.name}",
            specialization=candidate.specialization.by_labels(),
            package=family.package,
            has_checks=candidate.has_checks,
        )
        plan = make_plan(f"{info.label} on {device.backend}", signature)
        super().__init__(
            device=device, info=kernel_info, signature=signature, plan=plan, reader=_AnyArgument(), code=self._kernel
        )
        self.delegate = self._record

    def _with_a_config(self, constants: ByName, dtype: str | None) -> ByName:
        """Add the config that most of this variant's binaries have, since a table needs it to work out its grid."""
        built = [OPTIONS | dict(skeleton) for skeleton in self._binaries.built_for(self._device)]
        built = [texts for texts in built if dtype is None or f"*{dtype}" in texts.values()]

        def count_builds(config: ByName) -> int:
            wanted = {name: constant_text(value) for name, value in (config | constants).items()}
            return sum(wanted.items() <= texts.items() for texts in built)

        for decorator in self._binaries.interface_on(self._device).decorators:
            constants = max(configs_for(decorator, constants), key=count_builds) | constants
        return constants

    def _given(self, constants: ByName, args: tuple[Any, ...], options: dict[str, Any]) -> ByName:
        for name in _TRITONS_OWN_OPTIONS:
            if options.get(name) is not None:
                raise ArgumentError(f"{self.plan.label}: Triton sets {name} itself, so give only a grid")
        given = dict(constants)
        for parameter, value in zip(self.signature.parameters, args, strict=True):
            # A scalar whose default is a float is always one, so that `scale=2` needs no binary of its own.
            given[parameter.name] = value * 1.0 if isinstance(parameter.type, Scalar) else value
        return given

    def bind(self, launch: Launch) -> Callable[[], None]:
        options = launch.options.given
        given = self._given(self._constants, launch.given or launch.args, options)
        if options.get("stream") is not None:
            given["stream"] = options["stream"]
        return partial(self._launch, launch.options.grid, given)

    def _launch(self, grid: tuple[int, ...], given: ByName) -> None:
        with scope.entered(scope.Scope(backend=self.device.backend, check=self.info.has_checks)):
            self._kernel[grid](**given)

    def needs_generic_path(self, sample: Launch) -> bool:
        return False

    def _record(self, trace: Trace, step: KernelLaunch) -> None:
        # A table tells what it has read, so any config may serve that agrees with that, and is not pruned.
        constants = self._constants if step.relied_on is None else self.listed
        given = {name: normalized(value) for name, value in self._given(constants, step.args, step.options).items()}
        names_read = (step.relied_on or {}).items()
        relied_on = {name: self._constants.get(name, value) for name, value in names_read}
        launch = TritonLaunch(trace, self._binaries, self._device, given, relied_on)
        for name, output in step.outputs.items():
            if _must_start_at_zero(launch, output):
                others = [value for value in step.args if type(value) is Placeholder and value is not output]
                if any(map(output.overlaps, others)):
                    problem = f"{name} must start at zero, so it cannot be an input until it is in `zeroed`"
                    raise ArgumentError(f"{trace.label}: {problem}")
                trace.cleared(output)
        launch.record(step.options["grid"])


def _must_start_at_zero(launch: TritonLaunch, output: Placeholder) -> bool:
    """Tell whether a binary may read an op's output before it has a value, or never writes it."""
    accesses = [launch.signature.access(path) for path, value in launch.arguments.values.items() if value is output]
    if any(access and (access.is_atomic or access.may_read_first) for access in accesses):
        return True
    return all(access and not access.may_write for access in accesses)
