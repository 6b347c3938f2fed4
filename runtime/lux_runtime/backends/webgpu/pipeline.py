"""From compiled WGSL or SPIR-V to a compute pipeline. Builds validate with the same code."""

from __future__ import annotations

import re
import sys

import wgpu

from ...compiler import disk_cache
from ...model.errors import BackendUnavailable, LuxError
from . import aborted

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from ...model.signature import Compiled, Parameter, Signature

# Some valid WGSL and some damaged SPIR-V make wgpu abort the process. In WGSL it takes a pointer parameter.
_RISKY_WGSL = re.compile(rb"\bptr\s*<")
_REHEARSAL = """\
import sys, wgpu
adapter = wgpu.gpu.request_adapter_sync(power_preference="high-performance")
device = adapter.request_device_sync(required_features=[f for f in sys.argv[3:] if f in adapter.features])
code = sys.stdin.buffer.read()
print("ready", flush=True)
try:
    module = device.create_shader_module(code=code if sys.argv[2] == "spirv" else code.decode())
    device.create_compute_pipeline(layout="auto", compute={"module": module, "entry_point": sys.argv[1]})
except wgpu.GPUError:
    pass
"""


class Pipeline:
    def __init__(self, pipeline: Any, layouts: list[Any], uniforms: dict[tuple[int, ...], Any]) -> None:
        self.pipeline, self.layouts, self.uniforms = pipeline, layouts, uniforms
        self.uniform_sizes = {binding: buffer.size for binding, buffer in uniforms.items()}
        self.written: dict[tuple[int, ...], bytearray] = {}  # What each uniform buffer holds now.


def check_fits(device: Any, signature: Signature, label: str) -> None:
    """wgpu lets a workgroup over the limits through, to fail or misbehave later."""
    if missing := [name for name in signature.features if name not in device.features]:
        has_them = all(name in device.adapter.features for name in missing)
        mend = f"request it with required_features={missing}" if has_them else "its adapter does not offer that"
        raise BackendUnavailable(f"{label} needs {', '.join(missing)}, which the device lacks: {mend}")
    for parameter in signature.parameters:
        if parameter.kind == "opaque":
            raise BackendUnavailable(f"{label} takes {parameter}, which cannot be passed on WebGPU")
    x, y, z = signature.block
    bound = {it.binding: it.kind for it in signature.parameters}
    needs = {
        **{f"max-compute-workgroup-size-{axis}": size for axis, size in zip("xyz", (x, y, z), strict=True)},
        "max-compute-invocations-per-workgroup": x * y * z,
        "max-compute-workgroup-storage-size": signature.shared,
        "max-bind-groups": max((group + 1 for group, _ in bound), default=0),
        "max-storage-buffers-per-shader-stage": list(bound.values()).count("buffer"),
        "max-uniform-buffer-binding-size": max(
            (it.minimum for it in signature.parameters if is_uniform(it)), default=0
        ),
    }
    for name, need in needs.items():
        if need > device.limits[name]:
            raise BackendUnavailable(f"{label} needs {need}, over the device's {name} of {device.limits[name]}")


def is_uniform(parameter: Parameter) -> bool:
    return parameter.kind in ("scalar", "vector", "struct")


def rehearse(compiled: Compiled, signature: Signature, path: str) -> None:
    """Make the pipeline in a child process first, if it could abort this one. The verdict is cached."""
    if not (compiled.targets or _RISKY_WGSL.search(compiled.data)) or getattr(sys, "frozen", False):
        return
    key = disk_cache.digest("rehearsal", wgpu.__version__, compiled.data, signature.symbol)
    if disk_cache.get(key) is not None:
        return
    import os
    import subprocess

    command = [sys.executable, "-P", "-c", _REHEARSAL, signature.symbol, "".join(compiled.targets), *signature.features]
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join(filter(None, sys.path)), "RUST_BACKTRACE": "0"}
    done = subprocess.run(command, input=compiled.data, capture_output=True, env=environment, check=False)
    if b"ready" in done.stdout:
        if done.returncode:
            raise aborted(path, signature.name, done.stderr.decode(errors="replace"))
        disk_cache.put(key, b"")


def _located(error: Exception, compiled: Compiled, path: str) -> LuxError:
    from ...compiler.wgsl import locate

    located = locate("" if compiled.targets else compiled.data.decode(), str(error), path)
    # Then the source is not at fault, and another device may take it.
    lacks_feature = re.search(r"Capabilit|not supported in the current environment", str(error))
    return BackendUnavailable(f"the device lacks a feature: {located}") if lacks_feature else located


def shader(device: Any, compiled: Compiled, path: str) -> Any:
    try:
        return device.create_shader_module(code=compiled.data if compiled.targets else compiled.data.decode())
    except wgpu.GPUError as error:
        raise _located(error, compiled, path) from None


def create(device: Any, module: Any, compiled: Compiled, signature: Signature, path: str) -> Pipeline:
    bound = {parameter.binding: parameter for parameter in signature.parameters}
    filters = any(parameter.kind == "sampler" for parameter in signature.parameters)
    groups: list[list[dict[str, Any]]] = [[] for _ in range(max((group + 1 for group, _ in bound), default=0))]
    for (group, binding), parameter in bound.items():
        groups[group].append({"binding": binding, "visibility": "COMPUTE", **_layout(parameter, filters)})
    try:
        layouts = [device.create_bind_group_layout(entries=entries) for entries in groups]
        stage = {"module": module, "entry_point": signature.symbol}
        pipeline = device.create_compute_pipeline(
            layout=device.create_pipeline_layout(bind_group_layouts=layouts), compute=stage
        )
    except wgpu.GPUError as error:
        raise _located(error, compiled, path) from None
    sizes = {binding: it.minimum + -it.minimum % 16 for binding, it in bound.items() if is_uniform(it)}
    uniforms = {binding: device.create_buffer(size=size, usage="UNIFORM|COPY_DST") for binding, size in sizes.items()}
    return Pipeline(pipeline, layouts, uniforms)


def type_arguments(parameter: Parameter) -> list[str]:
    return parameter.type.partition("<")[2].rstrip(">").split(", ")


def _layout(parameter: Parameter, filters: bool) -> dict[str, Any]:
    if parameter.kind == "sampler":
        return {"sampler": {"type": "comparison" if "comparison" in parameter.type else "filtering"}}
    if parameter.kind not in ("texture", "surface"):
        kind = "uniform" if is_uniform(parameter) else "storage" if parameter.writable else "read-only-storage"
        return {"buffer": {"type": kind, "min_binding_size": parameter.minimum}}
    named = re.search(r"(\dd|cube)(_array)?", parameter.type)
    dimension, first, *access = named[0].replace("_", "-") if named else "2d", *type_arguments(parameter)
    if parameter.kind == "surface":
        mode = {"read": "read-only", "write": "write-only"}.get("".join(access), "read-write")
        return {"storage_texture": {"access": mode, "format": first, "view_dimension": dimension}}
    multisampled = "multisampled" in parameter.type
    floats = "float" if filters and not multisampled else "unfilterable-float"
    sample = {"f32": floats, "i32": "sint", "u32": "uint"}.get(first, "depth")
    return {"texture": {"sample_type": sample, "view_dimension": dimension, "multisampled": multisampled}}
