"""A generated module, as the runtime reads it."""

from __future__ import annotations

from .. import compiler as languages
from ..model.description import Description, check_format
from ..model.signature import Sources
from .entry_point import EntryPoint

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Mapping
    from typing import Any

    from ..model.description import Entry, Implementation

    Namespace = Mapping[str, Any]


def imported(module: str) -> Namespace:
    return vars(__import__(module, None, None, ["_FORMAT"]))


class Family:
    def __init__(self, namespace: Namespace, read: Callable[[str], Namespace] = imported) -> None:
        """`read` gives another generated module's names. A tool may parse them instead of importing."""
        self.module: str = namespace["__name__"]
        check_format(self.module, namespace["_FORMAT"])
        self._namespace = namespace
        self._read = read
        self._description: Description | None = None
        self._entry_points: dict[str, EntryPoint] = {}

    @property
    def description(self) -> Description:
        if self._description is None:
            self._description = Description.from_plain(self._namespace["_DESCRIPTION"])
        return self._description

    def entry(self, name: str) -> Entry:
        return next(entry for entry in self.description.entries if entry.name == name)

    def entry_point(self, name: str) -> EntryPoint:
        return self._entry_points.setdefault(name, EntryPoint(self, name))

    def _content(self, key: str) -> Any:
        namespace = self._namespace
        if key not in namespace["_CONTENT"]:
            namespace = self._read(f"{self.module.rpartition('.')[0]}._parts.{namespace['_ELSEWHERE'][key]}")
        return namespace["_CONTENT"][key]

    def binary(self, key: str) -> bytes:
        import binascii
        import zlib

        return zlib.decompress(binascii.a2b_base64(self._content(key)))

    def sources(self, implementation: Implementation) -> Sources | None:
        if not implementation.files:
            return None
        if languages.FORMATS[implementation.format].magic:
            return Sources(implementation.path, data=self.binary(implementation.files[0]))
        files = tuple((name, self._content(name)) for name in implementation.files)
        return Sources(implementation.path, files, implementation.include_dirs)
