"""Reads generated modules of formats 2 and 3. `hatch_lux.emit` writes them. See docs/maintainers/formats.md.

Format 2 is format 3 less some fields. Wheels in the wild hold both, so every later release must read them. A change
that an older runtime would misread, even a new field in one of the records, needs a new format and a new sample in
tests/stored/formats.
"""

from __future__ import annotations

from .compilation import Library, Settings, Variable
from .description import CompiledVariant, EntryPointInfo, Guard, Implementation, Profile
from .signature import TYPES, Access, Declaration, Field, Head, Signature, TemplateParameter, Type
from .variants import Axes, Variant

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterator, Sequence
    from typing import Any

    Plain = dict[str, Any]

# A signature holds its parameters as columns. Each key here is the column of one attribute of Field.
COLUMNS = {"names": "name", "types": "type", "offsets": "offset", "bindings": "binding", "uniforms": "uniform_bytes"}
_SLICE_BYTES = 4096  # zlib looks 32 KiB back, so it can match slices from up to eight binaries.


def entry_point_names(description: Plain) -> list[str]:
    return list(description["entry_points"])


def read_entry_point(description: Plain, name: str) -> EntryPointInfo:
    """Only what this entry point refers to is read, however many the family has."""
    reader = _Reader(description, name)
    fields = dict(description["entry_points"][name])
    implementations = tuple([reader.implementation(plain) for plain in fields.pop("implementations")])
    if "contract" in fields:
        from .contract import Contract

        fields["contract"] = Contract.from_plain(fields["contract"])
    if "timing" in fields:
        from .timing import Timing

        fields["timing"] = Timing.from_plain(fields["timing"])
    return EntryPointInfo(
        family=description["name"],
        name=name,
        implementations=implementations,
        axes=Axes.listed(**fields.pop("axes", {})),
        guards=tuple([Guard(**guard) for guard in fields.pop("guards", ())]),
        profiles=tuple(map(Profile.from_plain, description.get("profiles", ()))),
        require_parity=description.get("require_parity", False),
        **fields,
    )


def migrated(info: EntryPointInfo) -> EntryPointInfo:
    """Return an entry point of an earlier format as this one would have it."""
    if info.contract:  # An op had no way to list the fields that it leaves zero.
        info = info.replace(contract=info.contract.replace(unset=("*",)))
    return info.replace(implementations=tuple(map(_without_wgsl_code, info.implementations)))


def _without_wgsl_code(implementation: Implementation) -> Implementation:
    """Have WGSL preprocessed again when it is loaded, since its signatures lack their `head`."""
    if implementation.file_type != "wgsl":
        return implementation
    return implementation.replace(builds=tuple([build.replace(code=None) for build in implementation.builds]))


class _Reader:
    """Follows the indices into the description's tables."""

    def __init__(self, description: Plain, entry_point: str) -> None:
        self.description = description
        self.entry_point = entry_point
        self.types: dict[int, Type] = {}

    def implementation(self, plain: Plain) -> Implementation:
        fields = dict(plain)
        group = dict(self.description["groups"][fields.pop("group")])
        file = dict(self.description["files"][group.pop("file")])
        signature = fields.pop("signature")
        builds = tuple([self.build(index, signature | changes) for index, changes in fields.pop("builds", ())])
        if builds and "declared" not in fields:
            declared = builds[0].signature.parameters
        else:
            declared = self.fields(fields.pop("declared", signature))
        declaration = Declaration(
            name=signature["name"],
            parameters=declared,
            template_parameters=tuple([TemplateParameter(*row) for row in fields.pop("template_parameters", ())]),
            stage=fields.pop("stage", "compute"),
        )
        return Implementation(
            declaration=declaration,
            builds=builds,
            group=group.pop("entry_points"),
            settings=Settings(**group.pop("settings", {})),
            libraries=tuple([Library(**library) for library in file.pop("libraries", ())]),
            **file,
            **group,
            **fields,
        )

    def build(self, index: int, signature: Plain) -> CompiledVariant:
        fields = dict(self.description["builds"][index])
        rest = {key: value for key, value in signature.items() if key not in COLUMNS}
        if "constants" in rest:  # An infinity or a NaN has no literal, and is stored as text.
            constants = [(name, float(value) if type(value) is str else value) for name, value in rest["constants"]]
            rest["constants"] = tuple(constants)
        if rest.get("head"):
            rest["head"] = Head(**rest["head"])
        for key in ("accesses", "variables"):
            rest[key] = tuple([Access(**access) for access in rest.get(key, ())])
        return CompiledVariant(
            variant=Variant(self.entry_point, **fields.pop("variant", {})),
            signature=Signature(parameters=self.fields(signature), **rest),
            variables=tuple([Variable(*row) for row in fields.pop("variables", ())]),
            **fields,
        )

    def fields(self, columns: Plain) -> tuple[Field, ...]:
        """A column that holds nothing but defaults is left out."""
        names = columns.get("names", ())
        types = map(self.type, columns.get("types", ()))
        offsets = columns.get("offsets") or [0] * len(names)
        bindings = columns.get("bindings") or [()] * len(names)
        uniforms = columns.get("uniforms") or [0] * len(names)
        return tuple([Field(*row) for row in zip(names, types, offsets, bindings, uniforms, strict=True)])

    def type(self, index: int) -> Type:
        if index not in self.types:
            fields = dict(self.description["types"][index])
            fields.pop("takes_either_sign", None)  # Format 2 has it for every enum in a struct.
            if "element" in fields:
                fields["element"] = self.type(fields["element"])
            if "fields" in fields:
                fields["fields"] = self.fields(fields["fields"])
            self.types[index] = TYPES[fields.pop("kind")](**fields)
        return self.types[index]


def interleaving(sizes: Sequence[int]) -> Iterator[tuple[int, int, int]]:
    """The order in which a pack holds its binaries' bytes, as (binary, start, end).

    Each binary is cut into the same number of slices. The pack holds the first slice of each, then the second of
    each, and so on. Code that is alike then lies close together.
    """
    count = max(sizes) // _SLICE_BYTES + 1
    for step in range(count):
        for binary, size in enumerate(sizes):
            yield binary, size * step // count, size * (step + 1) // count


def _unpacked(stored: bytes) -> bytes:
    import binascii
    import zlib

    return zlib.decompress(binascii.a2b_base64(stored))


def read_headers(archive: bytes, main: str) -> list[tuple[str, str]]:
    """The names and the texts of those that this file includes."""
    import json

    content = json.loads(_unpacked(archive))
    return [tuple(content["files"][index]) for index in content["included_by"][main]]


def read_binary(content: Callable[[str], bytes], key: str) -> bytes:
    """`key` is "PACK/INDEX". A pack is a line of sizes and then the slices, compressed, in base64."""
    pack_key, _, index = key.rpartition("/")
    head, _, data = _unpacked(content(pack_key)).partition(b"\n")
    sizes = list(map(int, head.split()))
    if len(sizes) == 1:
        return data
    wanted, slices, position = int(index), [], 0
    for binary, start, end in interleaving(sizes):
        if binary == wanted:
            slices.append(data[position : position + end - start])
        position += end - start
    return b"".join(slices)
