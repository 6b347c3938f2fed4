"""Bind groups and dispatches. This is the one file that knows wgpu's internals, and it can do without them.

It wants two things from them. A dispatch through wgpu's Python objects spends most of its time making those
objects. And submitting a bind group whose buffer was destroyed aborts the process, while nothing public tells
that it was. With a wgpu whose internals are not known, bind groups are made anew for each dispatch, which
makes wgpu check the buffers, and the public classes are used.
"""

from __future__ import annotations

import weakref
from _thread import RLock

import wgpu

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence
    from typing import Any

    from ...launch.options import Triple
    from .pipeline import Pipeline

    Resources = Sequence[tuple[tuple[int, ...], Any]]  # ((group, binding), wgpu object)

KNOWN_VERSIONS = ((0, 33),)
_MOST_BIND_GROUPS = 256


class Submitter:
    def __init__(self, device: Any) -> None:
        self._device = device
        self._lock = RLock()
        # key: (bind groups, native handles in them, weak references that drop the entry)
        self._cache: dict[tuple[int, ...], tuple[list[Any], set[Any], list[Any]]] = {}
        self._api: Any = None
        if wgpu.version_info[:2] in KNOWN_VERSIONS and type(device).__module__.startswith("wgpu.backends.wgpu_native"):
            from wgpu.backends.wgpu_native import _api

            self._api = _api
            self._watch("wgpuBufferDestroy")
            self._watch("wgpuTextureDestroy")

    def _watch(self, name: str) -> None:
        destroy = getattr(self._api.libf, name)

        def watched(handle: Any) -> None:
            with self._lock:
                for key, (_, handles, _) in list(self._cache.items()):
                    if handle in handles:
                        self._cache.pop(key, None)
                destroy(handle)

        setattr(self._api.libf, name, watched)

    def _bind_groups(self, code: Pipeline, resources: Resources) -> list[Any]:
        key = (code.pipeline.uid, *(resource.uid for _, resource in resources))
        if found := self._cache.get(key):
            return found[0]
        entries: list[list[dict[str, Any]]] = [[] for _ in code.layouts]
        for (group, binding), resource in (*resources, *code.uniforms.items()):
            entries[group].append({"binding": binding, "resource": resource})
        make = self._device.create_bind_group
        groups = [make(layout=layout, entries=listed) for layout, listed in zip(code.layouts, entries, strict=True)]
        if self._api:
            if len(self._cache) >= _MOST_BIND_GROUPS:
                self._cache.pop(next(iter(self._cache.copy())), None)
            # A bind group keeps its buffers' memory alive, so it goes as soon as the caller drops one of them.
            watched = (code, *(resource for _, resource in resources))
            drops = [weakref.ref(item, lambda _: self._cache.pop(key, None)) for item in watched]
            owners: list[Any] = [getattr(item, "texture", item) for _, item in resources]
            self._cache[key] = groups, {item._internal for item in owners}, drops
        return groups

    def dispatch(
        self, code: Pipeline, resources: Resources, uniforms: dict[tuple[int, ...], bytearray], grid: Triple
    ) -> None:
        """One submit a dispatch: within a submit, all would see the last values written to a uniform buffer."""
        with self._lock:
            groups = self._bind_groups(code, resources)
            for binding, data in uniforms.items():
                if code.written.get(binding) != data:
                    self._write(code.uniforms[binding], bytes(data))
                    code.written[binding] = data
            (self._submit_directly if self._api else self._submit)(code.pipeline, groups, grid)

    def _write(self, buffer: Any, data: bytes) -> None:
        if self._api:
            self._api.libf.wgpuQueueWriteBuffer(self._device.queue._internal, buffer._internal, 0, data, len(data))
        else:
            self._device.queue.write_buffer(buffer, 0, data)

    def _submit(self, pipeline: Any, groups: list[Any], grid: Triple) -> None:
        encoder = self._device.create_command_encoder()
        compute = encoder.begin_compute_pass()
        compute.set_pipeline(pipeline)
        for index, group in enumerate(groups):
            compute.set_bind_group(index, group)
        compute.dispatch_workgroups(*grid)
        compute.end()
        self._device.queue.submit([encoder.finish()])

    def _submit_directly(self, pipeline: Any, groups: list[Any], grid: Triple) -> None:
        # `lib` is the bare library. `libf` raises errors, which an encoder keeps until it is finished.
        lib, libf, null = self._api.lib, self._api.libf, self._api.ffi.NULL
        encoder = lib.wgpuDeviceCreateCommandEncoder(self._device._internal, null)
        compute = lib.wgpuCommandEncoderBeginComputePass(encoder, null)
        try:
            lib.wgpuComputePassEncoderSetPipeline(compute, pipeline._internal)
            for index, group in enumerate(groups):
                lib.wgpuComputePassEncoderSetBindGroup(compute, index, group._internal, 0, null)
            lib.wgpuComputePassEncoderDispatchWorkgroups(compute, *grid)
            libf.wgpuComputePassEncoderEnd(compute)
            commands = libf.wgpuCommandEncoderFinish(encoder, null)
            libf.wgpuQueueSubmit(self._device.queue._internal, 1, [commands])
            lib.wgpuCommandBufferRelease(commands)
        finally:
            lib.wgpuComputePassEncoderRelease(compute)
            lib.wgpuCommandEncoderRelease(encoder)
