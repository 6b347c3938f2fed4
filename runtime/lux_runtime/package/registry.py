"""What a generated package holds, by backend."""

from __future__ import annotations

from .. import backends
from .. import compiler as languages
from ..model.description import check_format
from ..model.errors import ArgumentError
from ..model.record import Record
from ..model.signature import Variant
from .entry_point import EntryPoint
from .family import Family, imported
from .loader import Language

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterator
    from typing import Any

    from ..launch.kernel import Kernel
    from ..model.description import Entry, Implementation
    from ..model.signature import Parameter
    from .family import Namespace


class Binary(Record):
    target: str
    variant: Variant
    data: bytes

    def __repr__(self) -> str:
        return f"<Binary {self.target} of {self.variant}, {len(self.data):,} bytes>"


class EmbeddedKernel:
    """One entry point in one language. Calling it launches it on its backend."""

    def __init__(self, family: Family, entry: Entry, implementation: Implementation) -> None:
        self._family, self._entry, self._implementation = family, entry, implementation
        declaration, format = implementation.declaration, languages.FORMATS[implementation.format]
        self.name = family.description.name
        self.entry_point = entry.name if declaration.name == "main" or "#" in declaration.name else declaration.name
        self.language = Language(format.language)
        self.backend = format.backend
        self.stage = declaration.stage
        self._callable = EntryPoint(family, entry.name, format=implementation.format)

    @property
    def source(self) -> str | None:
        sources = self._family.sources(self._implementation)
        return dict(sources.files).get(sources.main) if sources else None

    @property
    def parameters(self) -> tuple[Parameter, ...]:
        return self._entry.parameters(self._implementation)

    @property
    def binaries(self) -> tuple[Binary, ...]:
        builds = self._implementation.builds
        return tuple(Binary(target, b.variant, self._family.binary(key)) for b in builds for target, key in b.binaries)

    def load(self) -> Kernel:
        return self._callable.load(self.backend)

    def __call__(self, *args: Any, **options: Any) -> None:
        self._callable(*args, **{"backend": self.backend, **options})

    def _identity(self) -> tuple[str, str, str]:
        return self._family.module, self._entry.name, self._implementation.format

    def __eq__(self, other: object) -> bool:
        return isinstance(other, EmbeddedKernel) and self._identity() == other._identity()

    def __hash__(self) -> int:
        return hash(self._identity())

    def __reduce__(self) -> tuple[Any, ...]:
        return _restore, self._identity()

    def __repr__(self) -> str:
        return f"<EmbeddedKernel {self.name}.{self.entry_point}, {self.language}>"


def _restore(module: str, name: str, format: str) -> EmbeddedKernel:
    family = imported(module)["_family"]
    entry = family.entry(name)
    return EmbeddedKernel(family, entry, next(found for found in entry.implementations if found.format == format))


def family_names(package: str, backend: str | None = None, read: Callable[[str], Namespace] = imported) -> list[str]:
    index = read(package)
    if "_FAMILIES" not in index:
        raise ArgumentError(f"{package} is not a package that hatch-lux generated")
    check_format(package, index["_FORMAT"])
    listed = (names for key, names in index["_FAMILIES"].items() if backend in (None, key))
    return sorted({name for names in listed for name in names.split()})


def load_family(package: str, name: str, read: Callable[[str], Namespace] = imported) -> Family:
    namespace = read(f"{package}.{name}")
    return namespace.get("_family") or Family(namespace, read)


class Registry:
    """The embedded kernels of one backend. `find` imports only the family that it is asked for."""

    def __init__(self, package: str, backend: str) -> None:
        backends.check_name(backend)
        self.backend = backend
        self._package = package
        self._names = family_names(package, backend)

    def _kernels(self, name: str) -> list[EmbeddedKernel]:
        family = load_family(self._package, name)
        pairs = ((entry, found) for entry in family.description.entries for found in entry.implementations)
        kernels = (EmbeddedKernel(family, entry, found) for entry, found in pairs)
        return [kernel for kernel in kernels if kernel.backend == self.backend]

    def __iter__(self) -> Iterator[EmbeddedKernel]:
        return (kernel for name in self._names for kernel in self._kernels(name))

    def __len__(self) -> int:
        return sum(1 for _ in self)

    def find(self, name: str, entry_point: str | None = None) -> EmbeddedKernel | None:
        """With no entry point: the one that has the family's name, or else the first."""
        kernels = self._kernels(name) if name in self._names else []
        for kernel in kernels:
            if (entry_point or name) in (kernel._entry.name, kernel._implementation.declaration.name):
                return kernel
        return kernels[0] if kernels and entry_point is None else None

    def __repr__(self) -> str:
        return f"<Registry of {self._package}: {len(self._names)} families for {self.backend}>"
