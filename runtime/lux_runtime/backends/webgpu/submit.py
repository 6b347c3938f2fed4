"""Submitting work to a device: bind groups, compute passes, and the alarms that tell of faults."""

import struct
import weakref
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property, partial
from threading import RLock, local
from typing import Any, NamedTuple

import wgpu

from ...interop.view import WORD_BYTES
from ...model.errors import LaunchError
from . import internals
from .commands import (
    Alarm,
    Bound,
    BufferClear,
    BufferCopy,
    Dispatch,
    Operation,
    Pass,
    Range,
    Resources,
    alarms_in,
    object_of,
    unbound_buffers,
    written_by,
)
from .pipeline import Pipeline

_MAX_CACHED = 256

_ALARM_WORDS = struct.Struct("<4I")


class _Cached(NamedTuple):
    bind_groups: list[Any]
    handles: set[Any]  # Of the buffers and textures in them.
    watchers: list[Any]  # Weak references, which drop this entry when one of its resources goes.


class Submitter:
    """Runs operations at once.

    Bind groups are cached only where wgpu's internals tell us of a destroyed buffer. Otherwise they are made anew for
    each dispatch, which makes wgpu check the buffers.
    """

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

    def run(self, steps: Sequence[Operation]) -> None:
        self.alarms.watch(partial(self._submit, steps), alarms_in(steps), written_by(steps))

    def _submit(self, steps: Sequence[Operation]) -> None:
        """Submit each step by itself. Within one submit, all would see the last values written to a uniform buffer."""
        with self._lock:
            for step in steps:
                for buffer in unbound_buffers(step):
                    self.check_not_destroyed(buffer)
                self._submit_passes([[self._bound(step)] if isinstance(step, Dispatch) else step])

    def read(self, words: Range, mappable: Any, take: Callable[[memoryview], None]) -> None:
        """Copy words into a buffer that can be mapped, and show `take` their bytes. It must not keep those."""
        self._submit_passes([BufferCopy(Range(mappable, 0, words.size), words)])
        mappable.map_sync("READ")
        take(mappable.read_mapped(copy=False))
        mappable.unmap()

    def _submit_passes(self, passes: Sequence[Pass]) -> None:
        if self._native:
            self._native.submit(self._device, passes)
        else:
            submit_publicly(self._device, passes)

    def check_not_destroyed(self, buffer: Any) -> None:
        """Raise wgpu's error for a destroyed buffer. A submit would abort, and only making a bind group tells."""
        with self._lock:
            self._bind_groups(self._probe, [((0, 0), Range(buffer, 0, WORD_BYTES))])

    @cached_property
    def _probe(self) -> Pipeline:
        """A pipeline that only makes bind groups. It is never dispatched, so its layout stands in for wgpu's."""
        entry = {"binding": 0, "visibility": "COMPUTE", "buffer": {"type": "read-only-storage"}}
        layout = self._device.create_bind_group_layout(entries=[entry])
        return Pipeline(layout, [layout], {})

    def _bound(self, dispatch: Dispatch) -> Bound:
        """Make a dispatch's bind groups, and write its uniforms."""
        pipeline, resources, uniforms, grid, _ = dispatch
        groups = self._bind_groups(pipeline, resources)
        for binding, data in uniforms.items():
            if pipeline.uniform_contents.get(binding) != data:
                pipeline.uniform_contents.pop(binding, None)  # An interrupt may come between the next two lines.
                self._write(pipeline.uniform_buffers[binding], bytes(data))
                pipeline.uniform_contents[binding] = data
        return Bound(pipeline.native, groups, grid)

    def _bind_groups(self, pipeline: Pipeline, resources: Resources) -> list[Any]:
        key = (pipeline.native.uid, *[resource.uid for _, resource in resources])
        if cached := self._cache.get(key):
            return cached.bind_groups
        groups = bind_groups(self._device, pipeline, [*resources, *pipeline.uniform_buffers.items()])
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


def new_alarm(device: Any, words: tuple[int, int, int], message: Callable[..., str]) -> Alarm:
    """Make an alarm whose buffer holds a zero, and then these words."""
    buffer = device.create_buffer_with_data(data=_ALARM_WORDS.pack(0, *words), usage="STORAGE|COPY_SRC|COPY_DST")
    set_private(buffer, True)
    return Alarm(buffer, message)


def set_private(buffer: Any, is_private: bool) -> None:
    """Note whether a buffer is private, which is that the caller cannot read it but through a runtime."""
    vars(buffer)["_lux_is_private"] = is_private


class Alarms:
    """The alarms of one device that work may have raised since the host last looked.

    Only the device can see some faults, so a shader notes one in a small buffer. The host looks there before a result
    can reach the caller: at a read, a wait or a handover, and at once after work that writes to a resource that the
    caller can read through wgpu.

    One package may read what another's kernel wrote. So the state is plain data on wgpu's device, for every copy of
    the runtime, and its form is fixed for good.
    """

    def __init__(self, device: Any) -> None:
        self._device = device
        shared = vars(device).setdefault("_lux_alarms", (RLock(), {}, local()))
        self._lock = shared[0]
        # For each (buffer, message), the inboxes of the threads that have submitted work with it, by their ids.
        self._armed: dict[Alarm, dict[int, dict[str, str]]] = shared[1]
        self._per_thread = shared[2]  # Its attributes are the thread's inbox, which may hold an "error".

    def watch(self, submit: Callable[[], None], alarms: Collection[Alarm], written: Iterable[Any]) -> None:
        """Submit work that may raise these alarms, and may write these resources."""
        if alarms:
            inbox = vars(self._per_thread)
            with self._lock:
                for alarm in alarms:
                    self._armed.setdefault(alarm, {})[id(inbox)] = inbox
                submit()
        else:
            submit()
        if self._armed and not all(getattr(resource, "_lux_is_private", False) for resource in written):
            self.check()

    def check(self) -> None:
        """Raise LaunchError for a fault in the work so far. This waits for the device only if an alarm is armed."""
        inbox = vars(self._per_thread)
        if self._armed:
            with self._lock:
                for alarm in list(self._armed):
                    self._collect(alarm, inbox)
        if "error" in inbox:
            raise LaunchError(inbox.pop("error"))

    def _collect(self, alarm: Alarm, own_inbox: dict[str, str]) -> None:
        """Read an alarm, and disarm it. Each thread that may have caused a fault is told, whichever thread finds it."""
        buffer, message = alarm
        is_raised, *words = _ALARM_WORDS.unpack(self._device.queue.read_buffer(buffer))
        if is_raised:
            for inbox in (own_inbox, *self._armed[alarm].values()):
                inbox.setdefault("error", message(*words))
            self._device.queue.write_buffer(buffer, 0, _ALARM_WORDS.pack(0, *words))
        del self._armed[alarm]


def bind_groups(device: Any, pipeline: Pipeline, resources: Resources) -> list[Any]:
    """Make a pipeline's bind groups from its resources, which include its uniform buffers."""
    entries: list[list[dict[str, Any]]] = [[] for _ in pipeline.layouts]
    for (group, binding), resource in resources:
        if type(resource) is Range:
            resource = resource._asdict()
        entries[group].append({"binding": binding, "resource": resource})
    return [
        device.create_bind_group(layout=layout, entries=group_entries)
        for layout, group_entries in zip(pipeline.layouts, entries, strict=True)
    ]


def in_passes(steps: Sequence[Bound | BufferClear | BufferCopy]) -> list[Pass]:
    """Put dispatches that follow each other in one compute pass. Each still sees all that the ones before it wrote."""
    passes: list[Pass] = []
    for step in steps:
        if not isinstance(step, Bound):
            passes.append(step)
        elif passes and isinstance(passes[-1], list):
            passes[-1].append(step)
        else:
            passes.append([step])
    return passes


def submit_publicly(device: Any, passes: Sequence[Pass]) -> None:
    """Encode and submit passes through wgpu's public interface."""
    encoder = device.create_command_encoder()
    for work in passes:
        if isinstance(work, BufferClear):
            encoder.clear_buffer(*work.target)
        elif isinstance(work, BufferCopy):
            target, source = work
            encoder.copy_buffer_to_buffer(source.buffer, source.offset, *target)
        else:
            _encode_pass(encoder, work)
    device.queue.submit([encoder.finish()])


def _encode_pass(encoder: Any, dispatches: list[Bound]) -> None:
    compute = encoder.begin_compute_pass()
    for pipeline, groups, grid in dispatches:
        compute.set_pipeline(pipeline)
        for index, group in enumerate(groups):
            compute.set_bind_group(index, group)
        if isinstance(grid, Range):
            compute.dispatch_workgroups_indirect(grid.buffer, grid.offset)
        else:
            compute.dispatch_workgroups(*grid)
    compute.end()


def launch_error(label: str, error: wgpu.GPUError) -> LaunchError:
    message = " ".join(str(error).split())
    return LaunchError(f"{label}: {type(error).__name__}: {message}")
