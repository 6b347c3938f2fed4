"""Faults that only the device can see. A shader notes one in a small buffer, and the host looks there later.

The host looks before a result can reach the caller: at a read, a wait or a handover, and at once after work that
writes to a resource that the caller can read through wgpu.
"""

from __future__ import annotations

import struct
import threading
from typing import TYPE_CHECKING, Any

from ...model.errors import LaunchError
from .commands import Alarm

if TYPE_CHECKING:
    from collections.abc import Callable, Collection, Iterable

_WORDS = struct.Struct("<4I")


def new_alarm(device: Any, words: tuple[int, int, int], message: Callable[..., str]) -> Alarm:
    """Make one whose buffer holds a zero, and then these words."""
    buffer = device.create_buffer_with_data(data=_WORDS.pack(0, *words), usage="STORAGE|COPY_SRC|COPY_DST")
    set_private(buffer, True)
    return Alarm(buffer, message)


def set_private(buffer: Any, is_private: bool) -> None:
    """A private buffer is one that the caller cannot read but through a runtime."""
    vars(buffer)["_lux_is_private"] = is_private


class Alarms:
    """The alarms of one device that work may have raised since the host last looked.

    One package may read what another's kernel wrote. So the state is plain data on wgpu's device, for every copy of
    the runtime, and its form is fixed for good.
    """

    def __init__(self, device: Any) -> None:
        self._device = device
        shared = vars(device).setdefault("_lux_alarms", (threading.RLock(), {}, threading.local()))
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
        """Each thread that may have caused the fault is told too, whichever thread finds it."""
        buffer, message = alarm
        is_raised, *words = _WORDS.unpack(self._device.queue.read_buffer(buffer))
        if is_raised:
            for inbox in (own_inbox, *self._armed[alarm].values()):
                inbox.setdefault("error", message(*words))
            self._device.queue.write_buffer(buffer, 0, _WORDS.pack(0, *words))
        del self._armed[alarm]
