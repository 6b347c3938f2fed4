"""What a generated package holds, by backend."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from ..backends import BACKENDS, check_name
from ..model import targets
from ..model.compilation import FILE_TYPES
from ..model.description import EntryPointInfo, Implementation
from ..model.errors import ArgumentError
from ..model.parameter import Language, Parameter, summarize
from ..model.record import Record
from ..model.variants import Variant
from .entry_point import EntryPoint
from .stored import StoredFamily, family_names, imported, load_family

if TYPE_CHECKING:
    from ..launch.kernel import Kernel


class Binary(Record):
    """The code of one variant for one target, as a package holds it.

    Attributes:
        target: Such as "sm_90" or "compute_75".
        variant: The variant that it was compiled for.
        data: A cubin, PTX, SPIR-V or a metallib.

    Example:
        >>> [binary.target for binary in registry("cuda").find("axpy").binaries]
    """

    target: str
    variant: Variant
    data: bytes

    def __repr__(self) -> str:
        return f"<Binary {self.target} of {self.variant}, {len(self.data):,} bytes>"


class EmbeddedKernel:
    """One entry point in one language, from a `Registry`. Calling it launches it on its backend.

    Attributes:
        name: Its family's name.
        entry_point: Its name in its source.
        language: A `Language`.
        backend: "cuda", "webgpu" or "metal".
        stage: "compute", or a shader's "vertex" or "fragment".

    Example:
        >>> kernel = registry("webgpu").find("axpy")
        >>> kernel(2.0, x, y, out, n, threads=n)
    """

    def __init__(self, family: StoredFamily, info: EntryPointInfo, implementation: Implementation) -> None:
        declared = implementation.declaration.name
        has_no_name_of_its_own = declared == "main" or "#" in declared  # "k#2" is the second overload of k.
        self.name = info.family
        self.entry_point = info.name if has_no_name_of_its_own else declared
        self.language = Language(FILE_TYPES[implementation.file_type].language)
        self.backend = implementation.backend
        self.stage = implementation.declaration.stage
        self._family = family
        self._info = info
        self._implementation = implementation
        self._identity = family.module, info.name, implementation.file_type
        self._callable = EntryPoint(family, info.name, file_type=implementation.file_type)
        if self.language == Language.TRITON:  # It has no twins.
            self._callable = imported(family.module)[info.name]

    @property
    def source(self) -> str | None:
        """The text of its file, or None if that is a binary or was not embedded."""
        return self._family.text(self._implementation)

    @property
    def parameters(self) -> tuple[Parameter, ...]:
        """Its parameters, in the order of a call."""
        return tuple(map(summarize, self._info.parameters(self._implementation)))

    @property
    def binaries(self) -> tuple[Binary, ...]:
        """What was precompiled for GPUs: one for each variant and target."""
        return tuple(
            Binary(target=target, variant=build.variant, data=self._family.binary(key))
            for build in self._implementation.builds
            for target, key in build.binaries
            if target not in targets.CPU
        )

    def load(self) -> Kernel:
        """Load its default variant on its backend's default device.

        Returns:
            The kernel.

        Example:
            >>> registry("cuda").find("axpy").load().origin
            'embedded'
        """
        return self._callable.load(self.backend)

    def __call__(self, *args: Any, **options: Any) -> None:
        self._callable(*args, **{"backend": self.backend, **options})

    def __eq__(self, other: object) -> bool:
        return isinstance(other, EmbeddedKernel) and self._identity == other._identity

    def __hash__(self) -> int:
        return hash(self._identity)

    def __reduce__(self) -> tuple[Any, ...]:
        return _restore, self._identity

    def __repr__(self) -> str:
        return f"<EmbeddedKernel {self.name}.{self.entry_point}, {self.language}>"


def _restore(module: str, name: str, file_type: str) -> EmbeddedKernel:
    family = load_family(module)
    info = family.info(name)
    (implementation,) = (twin for twin in info.implementations if twin.file_type == file_type)
    return EmbeddedKernel(family, info, implementation)


class Registry:
    """A package's kernels for one backend. It has a length, and yields each as an `EmbeddedKernel`.

    Args:
        package: The generated package's name.
        backend: "cuda", "webgpu" or "metal".

    Example:
        >>> from mypkg._kernels import registry
        >>> [kernel.name for kernel in registry("cuda")]
    """

    def __init__(self, package: str, backend: str) -> None:
        check_name(backend)
        if emulated := BACKENDS[backend].emulates:
            remedy = f"ask for registry({emulated!r}), and call its kernels with backend={backend!r}"
            raise ArgumentError(f"{backend} runs the kernels of {emulated}: {remedy}")
        self.backend = backend
        self._package = package
        self._family_names = family_names(package, backend)

    def _in_family(self, name: str) -> Iterator[tuple[StoredFamily, EntryPointInfo, Implementation]]:
        family = load_family(f"{self._package}.{name}")
        for info in map(family.info, family.entry_point_names()):
            for implementation in info.implementations:
                if implementation.backend == self.backend:
                    yield family, info, implementation

    def __iter__(self) -> Iterator[EmbeddedKernel]:
        for name in self._family_names:
            for family, info, implementation in self._in_family(name):
                yield EmbeddedKernel(family, info, implementation)

    def __len__(self) -> int:
        return sum(1 for name in self._family_names for _ in self._in_family(name))

    def find(self, name: str, entry_point: str | None = None) -> EmbeddedKernel | None:
        """Look up a kernel. Only its own family is imported.

        Args:
            name: The family.
            entry_point: The default is the one that has the family's name, or else the first.

        Returns:
            The kernel, or None if there is no such one.

        Example:
            >>> registry("cuda").find("attention", "forward")
        """
        if name not in self._family_names:
            return None
        for family, info, implementation in self._in_family(name):
            if (entry_point or name) in (info.name, implementation.declaration.name):
                return EmbeddedKernel(family, info, implementation)
        return EmbeddedKernel(*next(self._in_family(name))) if entry_point is None else None

    def __repr__(self) -> str:
        return f"<Registry of {self._package}: {len(self._family_names)} families for {self.backend}>"
