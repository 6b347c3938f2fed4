"""A family's `_DESCRIPTION` in format 3, which `lux_runtime.model.format3` reads. See docs/maintainers/formats.md.

Whatever entry points or variants share stands once in a table, and they refer to it by its index.
"""

import math
from collections.abc import Hashable, Mapping
from typing import Any

from lux_runtime.model.description import CompiledVariant, EntryPointInfo, Implementation
from lux_runtime.model.format3 import COLUMNS
from lux_runtime.model.signature import Field, Signature, Struct, Type
from lux_runtime.model.variants import SIZE, Axes

from .assemble import Assembled

Plain = dict[str, Any]


def describe(family: Assembled, stored_keys: Mapping[str, str]) -> Plain:
    """`stored_keys` has the key that each blob is stored under."""
    writer = _Writer(stored_keys)
    entry_points = {info.name: writer.entry_point(info) for info in family.entry_points}
    first = family.entry_points[0]
    return _without_empty(
        name=family.name,
        require_parity=first.require_parity,
        profiles=tuple(profile.to_plain() for profile in first.profiles),
        entry_points=entry_points,
        **{name: tuple(rows) for name, rows in writer.tables.items()},
    )


def _without_empty(**fields: Any) -> Plain:
    """What is empty or false is left to the reader's defaults."""
    return {name: value for name, value in fields.items() if value}


class _Writer:
    def __init__(self, stored_keys: Mapping[str, str]) -> None:
        self.stored_keys = stored_keys
        self.tables: dict[str, list[Plain]] = {"types": [], "files": [], "groups": [], "builds": []}
        self.indices: dict[Hashable, int] = {}

    def index(self, table: str, row: Plain, identity: Hashable) -> int:
        """The index of the row in its table. It is added unless one with that identity is there."""
        index = self.indices.setdefault((table, identity), len(self.tables[table]))
        if index == len(self.tables[table]):
            self.tables[table].append(row)
        return index

    def entry_point(self, info: EntryPointInfo) -> Plain:
        return _without_empty(
            axes=_axes(info.axes),
            block=info.block,
            profile=info.profile,
            reference=info.reference,
            cases=info.cases,
            tolerances=info.tolerances,
            doc=info.doc,
            tuning=info.tuning,
            allowed_races=info.allowed_races,
            skipped_hooks=info.skipped_hooks,
            timing=info.timing and info.timing.to_plain(),
            contract=info.contract and info.contract.to_plain(),
            guards=tuple(guard.to_plain() for guard in info.guards),
            implementations=tuple(map(self.implementation, info.implementations)),
        )

    def implementation(self, implementation: Implementation) -> Plain:
        declaration, builds = implementation.declaration, implementation.builds
        first = builds[0].signature if builds else Signature(declaration.name, "", declaration.parameters)
        signatures = [self.signature(build.signature) for build in builds] or [self.signature(first)]
        common = _without_empty(**signatures[0])
        # The compiler names a kernel's parameters by position where their number is not that of the text.
        has_other_names = _names(declaration.parameters) != _names(first.parameters) or implementation.interfaces
        return {
            "group": self.group(implementation),
            "signature": common,
            **_without_empty(
                declared=self.columns(declaration.parameters) if has_other_names else None,
                template_parameters=tuple(
                    (parameter.name, parameter.kind, parameter.default) for parameter in declaration.template_parameters
                ),
                stage=None if declaration.stage == "compute" else declaration.stage,
                dtype_from=implementation.dtype_from,
                digest=implementation.digest,
                verified=implementation.verified,
                verified_on_cpu=implementation.verified_on_cpu,
                constants=implementation.constants,
                only_in_arguments=implementation.only_in_arguments,
                ignores=implementation.ignores,
                interfaces=implementation.interfaces,
                builds=tuple(
                    (self.build(build), _changes(signatures[0], signature))
                    for build, signature in zip(builds, signatures, strict=False)
                ),
            ),
        }

    def group(self, implementation: Implementation) -> int:
        file = _without_empty(
            file_type=implementation.file_type,
            path=implementation.path,
            files=tuple(self.stored_keys.get(key, key) for key in implementation.files),
            archive=implementation.archive,
            include_dirs=implementation.include_dirs,
            libraries=tuple(library.to_plain() for library in implementation.libraries),
            spellings=implementation.spellings,
        )
        row = {
            "file": self.index("files", file, repr(file)),
            "entry_points": implementation.group,
            **_without_empty(settings=implementation.settings.to_plain(), targets=implementation.targets),
        }
        # An entry point of a file is in one group only, so the first of them tells the group.
        return self.index("groups", row, repr({**row, "entry_points": implementation.group[:1]}))

    def build(self, build: CompiledVariant) -> int:
        variant = build.variant.to_plain()
        del variant["name"]  # That of its entry point.
        row = _without_empty(
            variant=variant,
            binaries=tuple((target, self.stored_keys[key]) for target, key in build.binaries),
            code=build.code and self.stored_keys[build.code],
            is_explicit=build.is_explicit,
            aliases=build.aliases,
            data_model=build.given().get("data_model"),
            model_dependence=build.model_dependence,
        )
        # A binary has the same variables wherever it is named.
        variables = tuple(
            (variable.name, variable.symbol, variable.dtype, variable.first_value, variable.must_be_set)
            for variable in build.variables
        )
        return self.index("builds", row | _without_empty(variables=variables), repr(row))

    def signature(self, signature: Signature) -> Plain:
        return {
            "name": signature.name,
            "symbol": signature.symbol,
            **self.columns(signature.parameters),
            "fixed_block": signature.fixed_block,
            "shared_bytes": signature.shared_bytes,
            "features": signature.features,
            "measures_arrays": signature.measures_arrays,
            "narrows_doubles": signature.narrows_doubles,
            "may_wait_for_grid": signature.may_wait_for_grid,
            "head": signature.head and signature.head.to_plain(),
            "accesses": tuple(access.to_plain() for access in signature.accesses),
            "variables": tuple(access.to_plain() for access in signature.variables),
            # An infinity or a NaN has no literal.
            "constants": tuple(
                (name, value if math.isfinite(value) else repr(value)) for name, value in signature.constants
            ),
        }

    def columns(self, fields: tuple[Field, ...]) -> Plain:
        columns = {key: tuple(getattr(field, attribute) for field in fields) for key, attribute in COLUMNS.items()}
        columns["types"] = tuple(map(self.type, columns["types"]))
        return {key: column if key in ("names", "types") or any(column) else () for key, column in columns.items()}

    def type(self, type_: Type) -> int:
        row: Plain = {"kind": type_.kind(), **type_.given()}
        if "element" in row:
            row["element"] = self.type(row["element"])
        if isinstance(type_, Struct) and type_.fields:
            row["fields"] = _without_empty(**self.columns(type_.fields))
        return self.index("types", row, repr(row))


def _axes(axes: Axes) -> Plain:
    """Return the arguments of `Axes.listed`."""
    return _without_empty(
        dtypes=axes.dtypes,
        sizes=axes.values(SIZE),
        flags=axes.flags,
        params=tuple((name, axis.values) for name, axis in axes.params.items()),
        labels=tuple(axes.labels.items()),
        combinations=axes.combinations,
        operands=axes.operands,
    )


def _names(fields: tuple[Field, ...]) -> list[str]:
    return [field.name for field in fields]


def _changes(first: Plain, signature: Plain) -> Plain:
    changes = {key: value for key, value in signature.items() if value != first[key]}
    if repr(signature["constants"]) != repr(first["constants"]):  # To Python, 1 equals True and 0.0 equals -0.0.
        changes["constants"] = signature["constants"]
    return changes
