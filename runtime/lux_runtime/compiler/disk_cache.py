"""Compiled results on disk, by content. Builds and run-time compiles share it.

An entry is one file, written aside and renamed into place, so there are no locks. It holds MAGIC, a checksum
of its key and payload, then the payload. Whatever goes wrong here only costs a compile.
"""

from __future__ import annotations

import os
import sys
import time
from _blake2 import blake2b  # hashlib would load OpenSSL, which takes longer than a cache hit.

from ..model.log import debug

MAGIC = b"lux-cache 1\n"
DEFAULT_LIMIT_MB = 1024
_DIGEST = 20
_HEX = frozenset("0123456789abcdef")
_ABANDONED_AFTER_S = 3600


def digest(*parts: object) -> str:
    """A key for values whose `repr` is complete and stable: records, tuples and constants.

    Parity records hold such digests too, so the formula is fixed for good.
    """
    return digest_of(ascii(parts).encode())


def digest_of(data: bytes) -> str:
    return blake2b(data, digest_size=_DIGEST).hexdigest()


def home() -> str:
    if folder := os.environ.get("LUX_CACHE_DIR"):
        return os.path.abspath(os.path.expanduser(folder))
    if sys.platform == "win32":
        base = os.environ.get("LOCALAPPDATA") or "~/AppData/Local"
    elif sys.platform == "darwin":
        base = "~/Library/Caches"
    else:
        base = os.environ.get("XDG_CACHE_HOME") or "~/.cache"
    return os.path.join(os.path.expanduser(base), "hatch-lux")


def private_folder(name: str, create: bool) -> str:
    """A folder of the cache that only this user can write: what it holds will be run."""
    if not os.path.isabs(home()):
        raise FileNotFoundError("this user has no home folder; set LUX_CACHE_DIR")
    folder = os.path.join(home(), name)
    if create:
        os.makedirs(home(), mode=0o700, exist_ok=True)
        os.makedirs(folder, mode=0o700, exist_ok=True)
    status = os.stat(folder)
    if sys.platform != "win32" and (status.st_uid != os.geteuid() or status.st_mode & 0o022):
        raise PermissionError(f"other users can write to {folder}")
    return folder


def limit() -> int:
    setting = os.environ.get("LUX_CACHE_MB", "").strip()
    return (int(setting) if setting.isdecimal() else DEFAULT_LIMIT_MB) << 20


def _seal(key: str, payload: bytes) -> bytes:
    return MAGIC + blake2b(key.encode() + payload, digest_size=_DIGEST).digest()


def get(key: str) -> bytes | None:
    try:
        path = os.path.join(private_folder("entries", create=False), f"{key}.lux")
        with open(path, "rb") as file:
            seal, payload = file.read(len(MAGIC) + _DIGEST), file.read()
    except OSError as error:
        debug("disk cache: miss: %s", error)
        return None
    if seal != _seal(key, payload):
        debug("disk cache: %s is damaged", path)
        return None
    try:
        os.utime(path)  # Eviction goes by last use.
    except OSError:
        pass
    return payload


_room: dict[str, int] = {}  # Bytes that this process may add to a folder before it looks at the total again.


def put(key: str, payload: bytes) -> None:
    try:
        folder = private_folder("entries", create=True)
        aside = os.path.join(folder, f"{key}.{os.urandom(8).hex()}.tmp")
        try:
            with open(aside, "xb", opener=lambda path, flags: os.open(path, flags, 0o600)) as file:
                file.write(_seal(key, payload) + payload)
            os.replace(aside, os.path.join(folder, f"{key}.lux"))
        finally:
            _remove(aside)
        _room[folder] = min(_room.get(folder, 0), limit() // 10) - len(payload)
        if _room[folder] < 0:
            _room[folder] = _evict()
    except OSError as error:
        debug("disk cache: not written: %s", error)


def entries() -> list[tuple[float, int, str]]:
    """(last use, bytes, path) of each file that the cache wrote, oldest first."""
    found = []
    try:
        listing = list(os.scandir(os.path.join(home(), "entries")))
    except OSError:
        return []
    for file in listing:
        key = file.name.partition(".")[0]
        if len(key) == 2 * _DIGEST and _HEX.issuperset(key) and file.name.endswith((".lux", ".tmp")):
            try:
                found.append((file.stat().st_mtime, file.stat().st_size, file.path))
            except OSError:
                continue  # Another process removed it.
    return sorted(found)


def clear() -> int:
    return sum(_remove(path) for _, _, path in entries())


def _evict() -> int:
    """Bring the cache under its limit, and return the room that is left."""
    files = entries()
    room = limit() - sum(size for _, size, _ in files)
    wanted = limit() // 10 if room < 0 else 0  # With some slack, so that the next write need not evict.
    for used, size, path in files:
        abandoned = path.endswith(".tmp") and time.time() - used > _ABANDONED_AFTER_S
        if (room < wanted or abandoned) and _remove(path):
            room += size
    return room


def _remove(path: str) -> bool:
    try:
        os.unlink(path)
    except OSError:
        return False
    return True
