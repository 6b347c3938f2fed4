"""Reading a generated package, in whichever format it was stored. docs/maintainers/formats.md defines those."""

from __future__ import annotations

from ..model import VERSION, format3
from ..model.compilation import FILE_TYPES, Sources
from ..model.errors import ArgumentError, LuxError

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Mapping
    from typing import Any, TypeVar

    from ..model.compilation import Library
    from ..model.description import EntryPointInfo, Implementation

    Namespace = Mapping[str, Any]
    # Gives a generated module's names. A tool may parse the module instead of importing it.
    ReadModule = Callable[[str], Namespace]
    T = TypeVar("T")

FORMAT = 3


def imported(module: str) -> Namespace:
    return vars(__import__(module, None, None, ["_FORMAT"]))


def _check_format(module: str, version: int) -> None:
    if version > FORMAT:
        raise LuxError(
            f"{module} was generated in format {version}, and lux_runtime {VERSION} reads formats up to "
            f'{FORMAT}. Upgrade hatch-lux, or rebuild that package with runtime = "bundled".'
        )


def _reading(module: str, read: Callable[..., T], *args: Any) -> T:
    """Call `read`. However a missing or truncated file shows itself, the error says what to do about it."""
    try:
        return read(*args)
    except (LuxError, MemoryError):
        raise
    except Exception as error:
        if hasattr(error, "is_a_failed_rebuild"):  # The import hook of an editable install has met a mistake.
            raise LuxError(str(error)) from None
        cause = f"{type(error).__name__}: {error}"
        raise LuxError(f"{module} is damaged, or a part of it is missing ({cause}); reinstall its package") from error


class StoredFamily:
    """One generated module. Each entry point, binary and header is read when it is first needed."""

    def __init__(self, namespace: Namespace, read_module: ReadModule = imported) -> None:
        self.module: str = namespace["__name__"]
        self.package = self.module.rpartition(".")[0]
        self.reloads = 0
        self._version: int = namespace["_FORMAT"]
        _check_format(self.module, self._version)
        self._namespace = namespace
        self._read_module = read_module
        self._infos: dict[str, EntryPointInfo] = {}

    def _format(self) -> Any:
        """Return the module that reads this version."""
        if self._version > 1:
            return format3
        from ..model import format1

        return format1

    def entry_point_names(self) -> list[str]:
        return _reading(self.module, lambda: list(self._format().entry_point_names(self._namespace["_DESCRIPTION"])))

    def info(self, name: str) -> EntryPointInfo:
        if name not in self._infos:
            read = self._format().read_entry_point
            info = _reading(self.module, lambda: read(self._namespace["_DESCRIPTION"], name))
            self._infos[name] = info if self._version == FORMAT else format3.migrated(info)
        return self._infos[name]

    def declared_program(self, candidate: Any, device: Any) -> Any:
        """Load a Triton kernel as its table sees it. Only the runtime that its module imports can do that."""
        raise LuxError(f"{self.module} has Triton kernels, which only its own `lux` can load")

    def _content(self, key: str) -> Any:
        namespace = self._namespace
        if key not in namespace["_CONTENT"]:
            namespace = self._read_module(f"{self.package}._parts.{namespace['_ELSEWHERE'][key]}")
        return namespace["_CONTENT"][key]

    def binary(self, key: str) -> bytes:
        data: bytes = _reading(self.module, self._format().read_binary, self._content, key)
        return data

    def sources(self, implementation: Implementation) -> Sources:
        if FILE_TYPES[implementation.file_type].magic:
            return Sources(implementation.path, data=self.binary(implementation.files[0]))
        files = _reading(self.module, self._texts, implementation)
        return Sources(
            implementation.path, files, implementation.include_dirs, libraries=self._libraries(implementation)
        )

    def text(self, implementation: Implementation) -> str | None:
        """Return the text of the file, without its headers, or None if it is a binary, or is not shipped."""
        if not implementation.files or FILE_TYPES[implementation.file_type].magic:
            return None
        return dict(_reading(self.module, self._texts, implementation))[implementation.path]

    def _texts(self, implementation: Implementation) -> tuple[tuple[str, str], ...]:
        files = [(name, self._content(name)) for name in implementation.files]
        if implementation.archive:
            files += format3.read_headers(self._content(implementation.archive), implementation.path)
        return tuple(sorted(files))

    def _libraries(self, implementation: Implementation) -> tuple[Library, ...]:
        if not implementation.libraries:
            return ()
        import os

        folder = os.path.dirname(self._namespace.get("__file__") or "")
        return tuple(
            library.replace(folder=os.path.join(folder, library.folder)) for library in implementation.libraries
        )


def family_names(package: str, backend: str | None = None, read_module: ReadModule = imported) -> list[str]:
    index = read_module(package)
    if "_FAMILIES" not in index:
        raise ArgumentError(f"{package} is not a package that hatch-lux generated")
    _check_format(package, index["_FORMAT"])
    names: set[str] = set()
    for listed_backend, listed in index["_FAMILIES"].items():
        if backend in (None, listed_backend):
            names.update(listed.split())
    return sorted(names)


def load_family(module: str, read_module: ReadModule = imported) -> StoredFamily:
    """Return a module's family. It may belong to another copy of the runtime, of any release."""
    namespace = _reading(module, read_module, module)
    own = namespace.get("_family")
    return own if isinstance(own, StoredFamily) else _reading(module, StoredFamily, namespace, read_module)


def load_families(package: str, read_module: ReadModule = imported) -> list[StoredFamily]:
    from ..model.file_names import module_of

    names = family_names(package, None, read_module)
    return [load_family(f"{package}.{module_of(name)}", read_module) for name in names]
