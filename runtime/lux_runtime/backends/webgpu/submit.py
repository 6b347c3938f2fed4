"""Steps that run at once.

Bind groups are cached only where wgpu's internals tell us of a destroyed buffer. Otherwise they are made anew for
each dispatch, which makes wgpu check the buffers.
"""

from __future__ import annotations

import weakref
from _thread import RLock
from contextlib import contextmanager
from functools import cached_property, partial
from typing import NamedTuple

from ...interop.view import WORD_BYTES
from . import encoding, internals
from .alarms import Alarms
from .commands import Dispatch, Range, alarms_in, object_of, unbound_buffers, written_by
from .pipeline import Pipeline

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator, Sequence
    from typing import Any

    from .commands import Clear, Copy, Resources

_MAX_CACHED = 256


class _Cached(NamedTuple):
    bind_groups: list[Any]
    handles: set[Any]  # Of the buffers and textures in them.
    watchers: list[Any]  # Weak references, which drop this entry when one of its resources goes.


class Submitter:
    def __init__(self, device: Any) -> None:
        self._device = device
        self.alarms = Alarms(device)
        self._lock = RLock()
        self._cache: dict[tuple[int, ...], _Cached] = {}
        self._native = internals.native_api(device)
        if self._native:
            internals.listen_for_destruction(self)

    def may_hold(self, handle: Any) -> bool:
        return True

    @contextmanager
    def destroying(self, handle: Any) -> Iterator[None]:
        with self._lock:
            for key, cached in list(self._cache.items()):
                if handle in cached.handles:
                    self._cache.pop(key, None)
            yield

    def run(self, steps: Sequence[Dispatch | Clear | Copy]) -> None:
        self.alarms.watch(partial(self._submit, steps), alarms_in(steps), written_by(steps))

    def _submit(self, steps: Sequence[Dispatch | Clear | Copy]) -> None:
        """Each step has its own submit. Within one, all would see the last values written to a uniform buffer."""
        with self._lock:
            for step in steps:
                for buffer in unbound_buffers(step):
                    self.check_not_destroyed(buffer)
                passes = [[self._bound(step)] if isinstance(step, Dispatch) else step]
                if self._native:
                    self._native.submit(self._device, passes)
                else:
                    encoding.submit(self._device, passes)

    def check_not_destroyed(self, buffer: Any) -> None:
        """Raises wgpu's error. A submit would abort the process, and only the making of a bind group tells."""
        with self._lock:
            self._bind_groups(self._probe, [((0, 0), Range(buffer, 0, WORD_BYTES))])

    @cached_property
    def _probe(self) -> Pipeline:
        """It is never dispatched, so its layout stands in for wgpu's pipeline."""
        entry = {"binding": 0, "visibility": "COMPUTE", "buffer": {"type": "read-only-storage"}}
        layout = self._device.create_bind_group_layout(entries=[entry])
        return Pipeline(layout, [layout], {})

    def _bound(self, dispatch: Dispatch) -> encoding.Bound:
        """With its uniforms written."""
        pipeline, resources, uniforms, grid, _ = dispatch
        groups = self._bind_groups(pipeline, resources)
        for binding, data in uniforms.items():
            if pipeline.uniform_contents.get(binding) != data:
                pipeline.uniform_contents.pop(binding, None)  # An interrupt may come between the next two lines.
                self._write(pipeline.uniform_buffers[binding], bytes(data))
                pipeline.uniform_contents[binding] = data
        return encoding.Bound(pipeline.native, groups, grid)

    def _bind_groups(self, pipeline: Pipeline, resources: Resources) -> list[Any]:
        key = (pipeline.native.uid, *[resource.uid for _, resource in resources])
        if cached := self._cache.get(key):
            return cached.bind_groups
        groups = encoding.bind_groups(self._device, pipeline, [*resources, *pipeline.uniform_buffers.items()])
        if self._native:
            self._remember(key, groups, pipeline, [object_of(resource) for _, resource in resources])
        return groups

    def _remember(self, key: tuple[int, ...], groups: list[Any], pipeline: Pipeline, resources: list[Any]) -> None:
        if len(self._cache) >= _MAX_CACHED:
            oldest = next(iter(self._cache.copy()))  # A watcher may change the cache at any moment.
            self._cache.pop(oldest, None)
        # A bind group keeps its buffers' memory alive, so it goes as soon as the caller drops one of them.
        watchers = [weakref.ref(item, lambda _: self._cache.pop(key, None)) for item in (pipeline, *resources)]
        self._cache[key] = _Cached(groups, set(map(internals.handle_of, resources)), watchers)

    def _write(self, buffer: Any, data: bytes) -> None:
        if self._native:
            self._native.write_buffer(self._device, buffer, data)
        else:
            self._device.queue.write_buffer(buffer, 0, data)
