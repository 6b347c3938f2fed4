"""The format of generated modules. Wheels in the wild hold it, so every later release must read it.

A family's module defines, as plain literals:

    _FORMAT       the version below
    _DESCRIPTION  a `Description`, through `Record.to_plain`
    _CONTENT      {key: text, or base64 of zlib-compressed bytes}
    _ELSEWHERE    {key: the module in `_parts` whose own _CONTENT holds it}

and passes its globals to `family.Family`. The index defines _FORMAT and _FAMILIES ({backend: names, separated
by spaces}), and calls `Registry(__name__, backend)`. Any change that an older runtime would misread, a new
field included, raises FORMAT and adds a sample to tests/formats.
"""

from __future__ import annotations

from .. import __version__
from .errors import LuxError
from .record import Record
from .signature import Choice, Declaration, Parameter, Settings, Signature, Value, Variant

FORMAT = 1


def check_format(module: str, version: int) -> None:
    if version > FORMAT:
        raise LuxError(
            f"{module} was generated in format {version}, and lux_runtime {__version__} reads formats up to "
            f'{FORMAT}. Upgrade hatch-lux, or rebuild that package with runtime = "bundled".'
        )


class Axes(Record):
    """The configured values. The first of each is the default; flags are off."""

    dtypes: tuple[str, ...] = ()
    sizes: tuple[int, ...] = ()
    flags: tuple[str, ...] = ()
    params: tuple[tuple[str, tuple[Value, ...]], ...] = ()

    def default(self, name: str) -> Variant:
        params = tuple(sorted((key, values[0]) for key, values in self.params))
        return Variant(name, self.dtypes[0] if self.dtypes else None, self.sizes[0] if self.sizes else 0, 0, params)

    def count(self) -> int:
        total = (len(self.dtypes) or 1) * (len(self.sizes) or 1) << len(self.flags)
        for _, values in self.params:
            total *= len(values)
        return total

    def variants(self, name: str) -> list[Variant]:
        from itertools import product

        params = product(*([(key, value) for value in values] for key, values in sorted(self.params)))
        axes = self.dtypes or (None,), self.sizes or (0,), range(1 << len(self.flags)), params
        return [Variant(name, *values) for values in product(*axes)]

    def choice(self, variant: Variant) -> Choice:
        flags = tuple(flag for bit, flag in enumerate(self.flags) if variant.flags >> bit & 1)
        return Choice(variant.dtype, variant.size_hint, flags, variant.params)


class Guard(Record):
    backend: str
    reason: str
    targets: tuple[str, ...] = ()
    dtypes: tuple[str, ...] = ()


class Profile(Record):
    name: str
    backend: str = ""
    settings: Settings = Settings()


class Build(Record):
    """A variant that compiled. It has no binaries if its language is loaded from source."""

    variant: Variant
    signature: Signature
    binaries: tuple[tuple[str, str], ...] = ()  # (target, key of the content)


class Implementation(Record):
    """An entry point in one file."""

    format: str
    path: str
    declaration: Declaration
    digest: str = ""  # Of its text and settings. A parity record holds for one digest.
    files: tuple[str, ...] = ()  # Keys of the file and its headers. Empty if only binaries are shipped.
    include_dirs: tuple[str, ...] = ()
    settings: Settings = Settings()
    targets: tuple[str, ...] = ()
    group: tuple[str, ...] = ()  # The entry points that are compiled with it, and so share device variables.
    dtype_from: str | None = None  # The parameter whose array chooses the dtype.
    verified: tuple[str, ...] = ()  # The variants that passed, as `str(Choice)`.
    builds: tuple[Build, ...] = ()


class Entry(Record):
    """One callable."""

    name: str
    implementations: tuple[Implementation, ...]
    axes: Axes = Axes()
    block: tuple[int, ...] | str = ()
    profile: str | None = None
    reference: str | None = None
    cases: str | None = None
    tolerances: tuple[tuple[str, float, float], ...] = ()  # (dtype, rtol, atol)
    guards: tuple[Guard, ...] = ()

    @property
    def order(self) -> tuple[str, ...]:
        """The parameter names of the first implementation, which twins with the same names follow."""
        return tuple(parameter.name for parameter in self.implementations[0].declaration.parameters)

    def parameters(self, implementation: Implementation) -> tuple[Parameter, ...]:
        """Those of the default variant, in the order of a call. With nothing compiled, as the text shows them."""
        builds = implementation.builds
        return builds[0].signature.ordered(self.order).parameters if builds else implementation.declaration.parameters


class Description(Record):
    name: str
    entries: tuple[Entry, ...]
    profiles: tuple[Profile, ...] = ()
    require_parity: bool = False

    def settings(self, implementation: Implementation, backend: str, profile: str | None) -> Settings:
        for found in self.profiles:
            if (found.name, found.backend) == (profile, backend):
                return implementation.settings.overlaid(found.settings)
        return implementation.settings
