"""Keeps modules and device arrays alive for as long as another library's CUDA graph uses them.

The driver calls a C function when the last graph that holds a "user object" is destroyed. It does so in a thread of
its own, and maybe while the interpreter goes down. So that function only releases a lock, which is looked at later.
"""

from __future__ import annotations

import ctypes
from _thread import allocate_lock

from . import driver
from .driver import call

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable

_new_lock = ctypes.PYFUNCTYPE(ctypes.c_void_p)(("PyThread_allocate_lock", ctypes.pythonapi))
_acquire = ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.c_void_p, ctypes.c_int)(("PyThread_acquire_lock", ctypes.pythonapi))
_RELEASE = ctypes.cast(ctypes.pythonapi.PyThread_release_lock, ctypes.c_void_p).value
_WITHOUT_WAITING = 0

_guard = allocate_lock()
_kept: dict[int, tuple[int, dict[int, object]]] = {}  # By capture: the lock that its graph holds, and what it uses.
_idle_locks: list[int] = []  # They are held.


def keep(stream: int, used: Iterable[object]) -> None:
    """The stream is being captured, and its context is current."""
    release_unused()
    _, capture_id, graph, *_ = call("cuStreamGetCaptureInfo", stream)
    with _guard:
        if int(capture_id) not in _kept:
            _kept[int(capture_id)] = _lock_held_by(graph), {}
        _, kept = _kept[int(capture_id)]
        kept |= {id(thing): thing for thing in used}


def release_unused() -> None:
    with _guard:
        unused = [capture_id for capture_id, (lock, _) in _kept.items() if _acquire(lock, _WITHOUT_WAITING)]
        released = [_kept.pop(capture_id) for capture_id in unused]
        _idle_locks.extend(lock for lock, _ in released)


def _lock_held_by(graph: object) -> int:
    api = driver.api()
    lock: int = _idle_locks.pop() if _idle_locks else _new_lock()
    _acquire(lock, _WITHOUT_WAITING)
    user_object = call(
        "cuUserObjectCreate", lock, _RELEASE, 1, api.CUuserObject_flags.CU_USER_OBJECT_NO_DESTRUCTOR_SYNC
    )
    call("cuGraphRetainUserObject", graph, user_object, 1, api.CUuserObjectRetain_flags.CU_GRAPH_USER_OBJECT_MOVE)
    return lock
