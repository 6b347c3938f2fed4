"""`Op.explain`: what a call would do, and why. It traces the call as any other, so the two cannot disagree."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from typing import Any

from ..backends import BACKENDS, ON_GPUS, devices
from ..interop import cuda_objects, host
from ..launch import capture, scope
from ..model import dtypes
from ..model.errors import ArgumentError
from . import foreign
from .call import Call
from .definition import Definition
from .libraries import ArrayLibrary, BorrowedArrays, NumpyArrays, is_foreign
from .placeholders import Placeholder
from .plan import Clear, Copy, KernelLaunch, Run
from .routing import library_of


def explain(definition: Definition, args: tuple[Any, ...], keywords: dict[str, Any]) -> str:
    """`definition` is a new one. A plan of an earlier call would lack the reasons for this one."""
    capture.refuse("explain")
    call = definition.read(args, keywords)
    if any(map(is_foreign, call.arrays.values())):
        return str(foreign.call(definition, call, explain))
    library = _library_for(definition, call)
    with definition.stream_of(call, library):
        run = definition.prepared(call, library)

    backends = dict.fromkeys(step.program.device.backend for step in run.launches)
    outcome = f"runs on {' and '.join(backends)}" if backends else "launches nothing"
    lines = [f"{definition.label} {outcome}"]
    lines += [f"  {reason}" for reason in dict.fromkeys(run.plan.reasons)]
    for step in run.plan.steps:
        if isinstance(step, KernelLaunch):
            lines += _launch(run, step)
        elif isinstance(step, Copy):
            lines.append(f"  copy {_named(run, step.source)} to {_named(run, step.target)}{_why_copied(run, step)}")
        elif isinstance(step, Clear):
            lines.append(f"  clear {_named(run, step.target)}")
    if library.device is None and any(backend in ON_GPUS for backend in backends):
        lines.append("  its arrays are on the host, so they are copied to the device, and what is written comes back")
    return "\n".join(lines)


def _library_for(definition: Definition, call: Call) -> ArrayLibrary:
    """Return the library of a call's arrays, and put plain ones in place of those that a framework would first see."""
    first = next((name for name, array in call.arrays.items() if not host.is_array(array)), None)
    if first is None:
        return NumpyArrays()
    array = call.arrays[first]
    if cuda_objects.library_of(array) == "torch":
        return _torch_library(definition, call, first)
    if cuda_objects.library_of(array) == "jax":
        return _library_behind_jax(definition, call, array)
    library = library_of(definition.label, first, array)
    library.check_owns(definition.label, call.arrays, first)
    return library


def _torch_library(definition: Definition, call: Call, first: str) -> ArrayLibrary:
    from .torch.tensors import TorchArrays, device_of

    library = TorchArrays(call.arrays[first].device)
    library.check_owns(definition.label, call.arrays, first)
    library.device = device_of(library.torch_device)
    call.arrays = {name: tensor.detach() for name, tensor in call.arrays.items()}
    return library


def _library_behind_jax(definition: Definition, call: Call, first: Any) -> ArrayLibrary:
    from .jax.runner import backend_for_cpu

    if isinstance(first, sys.modules["jax"].core.Tracer):
        raise ArgumentError(f"{definition.label}: explain needs real arrays, so call it outside of jax.jit")
    device = min(first.sharding.addressable_devices, key=lambda device: device.id)
    if device.platform == "gpu":
        library = BorrowedArrays(devices.open_device("cuda", device.local_hardware_id)).for_tracing()
    else:
        library = NumpyArrays()
        call.backend = call.backend or backend_for_cpu(definition, scope.current())
    call.arrays = {name: library.empty(array.shape, dtypes.parse(array.dtype)) for name, array in call.arrays.items()}
    return library


def _launch(run: Run, step: KernelLaunch) -> Iterator[str]:
    info, geometry = step.program.info, run.launches[step].geometry
    heading = f"  launch {info.label} ({info.specialization})"
    if BACKENDS[step.program.device.backend].runs_reference:
        yield heading
    else:
        shared = f", {geometry.shared:,} bytes of dynamic shared memory" if geometry.shared else ""
        yield f"{heading} with grid {geometry.grid}, block {geometry.block}{shared}"
    yield f"    from {info.explanation}"


def _why_copied(run: Run, step: Copy) -> str:
    if step.target.buffer.name:
        return ", which could not be written in place"
    if step.source.own_strides:
        return f", since its strides are {tuple(map(run.number, step.source.own_strides))}"
    return ""


def _named(run: Run, array: Placeholder) -> str:
    shape = [run.number(length) for length in array.shape]
    return f"{array.buffer.name or 'a new array'} ({array.dtype}{shape})"
