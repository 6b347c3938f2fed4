"""Binds a contract to a kernel's parameters: which name fills each of them, and which dtype each array must have."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Self

from ...launch.plan import bit_range
from ...model import dtypes
from ...model.contract import ArraySpec, Contract
from ...model.description import EntryPointInfo
from ...model.errors import ArgumentError
from ...model.signature import (
    BitField,
    Field,
    Opaque,
    Pointer,
    Scalar,
    Strided,
    Struct,
    Type,
    Vector,
    dtype_in,
    is_class,
)
from ...model.variants import DTYPE, Value, Variant

_COMPLEX = {part: whole for whole, part in dtypes.PARTS.items()}
_DTYPES_BY_TYPE = {
    **dict.fromkeys(("half", "__half", "Half", "half_t"), "float16"),
    **dict.fromkeys(("nv_bfloat16", "__nv_bfloat16", "BFloat16", "bfloat16_t"), "bfloat16"),
    **{f"{dtype}_t": dtype for dtype in dtypes.SIZES if "int" in dtype},
    "float": "float32",
    "double": "float64",
    "int": "int32",
}


class ParameterPath(str):
    """The path of a parameter or a field that is no struct, as a launch's messages have it: `p.layers[2].bias`."""

    def __new__(cls, text: str, *_: object) -> Self:
        return super().__new__(cls, text)

    def __init__(self, text: str, name: str, type_: Type, offset: int) -> None:
        self.name = name
        self.type = type_
        self.is_parameter = text == name
        self.takes_an_array = isinstance(type_, (Pointer, Strided))
        self.parameter = text.partition(".")[0].partition("[")[0]
        self.bits = bit_range(type_, offset)

    def overlaps(self, other: Self) -> bool:
        """Tell whether two fields share a bit, as the members of a union do."""
        is_apart = self.bits.stop <= other.bits.start or other.bits.stop <= self.bits.start
        return self.parameter == other.parameter and not is_apart


def _has_members(type_: Type) -> bool:
    """Tell whether a type is filled member by member. One list fills a whole vector of numbers."""
    if isinstance(type_, Vector):
        return isinstance(type_.element, (Pointer, Strided)) or _has_members(type_.element)
    return isinstance(type_, Struct) and bool(type_.fields or type_.name)


def _members(path: str, name: str, type_: Type, offset: int = 0) -> Iterator[tuple[str, str, Type, int]]:
    """Yield the path, name, type and offset of each field of a struct, or of each element of an array."""
    if isinstance(type_, Struct):
        for field in type_.fields:
            yield f"{path}.{field.name}", field.name, field.type, offset + field.offset
    elif isinstance(type_, Vector):
        for index in range(type_.count):
            yield f"{path}[{index}]", f"{name}[{index}]", type_.element, offset + index * type_.stride


def _paths_in(path: str, name: str, type_: Type, offset: int = 0) -> Iterator[ParameterPath]:
    if not _has_members(type_):
        yield ParameterPath(path, name, type_, offset)
        return
    for member in _members(path, name, type_, offset):
        yield from _paths_in(*member)


class Binding:
    """A contract beside the parameters of one signature."""

    def __init__(self, contract: Contract, parameters: Sequence[Field]) -> None:
        self.parameters = parameters
        self.paths: dict[str, ParameterPath] = {}  # By their text.
        for parameter in parameters:
            for path in _paths_in(parameter.name, parameter.name, parameter.type):
                self.paths[path] = path
        # By path, the name of the array, axis, value or scalar that fills it.
        self.fillers: dict[str, str] = {name: name for name in contract.names() if name in self.paths}
        self.ambiguous: dict[str, list[ParameterPath]] = {}  # By name, the fields that it might mean.
        self._fill_fields(contract)
        self.arrays: dict[str, str] = {}  # By path, the array that goes there.
        for text, name in self.fillers.items():
            if array := contract.array_behind(name):
                self.arrays[text] = array
        self._filled_structs = {path[:end] for path in self.fillers for end, mark in enumerate(path) if mark in ".["}

        # Whether an array seems to go into a struct whose fields no compiler has shown yet.
        has_opaque = any(isinstance(path.type, Opaque) for path in self.unfilled_parameters())
        placed = set(self.arrays.values())
        self.has_hidden_fields = has_opaque and any(spec.name not in placed for spec in contract.arrays)

    def _fill_fields(self, contract: Contract) -> None:
        """Let a name that is no whole path fill the one field that has it."""
        fields_by_name = defaultdict(list)
        for path in self.unfilled():
            if not path.is_parameter:
                fields_by_name[path.name].append(path)
        nulls = {value.name for value in contract.values if value.expression.tree == ("literal", None)}
        for name in contract.names():
            is_array = name in nulls or contract.array_behind(name) is not None
            paths = [path for path in fields_by_name[name] if path.takes_an_array == is_array]
            if len(paths) == 1 and name not in self.fillers:
                self.fillers[paths[0]] = name
            elif paths:
                self.ambiguous[name] = paths

    def unfilled(self) -> list[ParameterPath]:
        return [path for path in self.paths.values() if path not in self.fillers]

    def unfilled_parameters(self) -> list[ParameterPath]:
        return [path for path in self.unfilled() if path.is_parameter]

    def paths_of(self, array: str) -> list[ParameterPath]:
        return [self.paths[path] for path, name in self.arrays.items() if name == array]

    def is_untouched(self, parameter: Field) -> bool:
        """Tell whether a parameter is a struct that has fields, none of which is filled."""
        has_fields = isinstance(parameter.type, Struct) and bool(parameter.type.fields)
        return has_fields and parameter.name not in self._filled_structs

    def arguments(self, by_path: Mapping[str, Any]) -> tuple[Any, ...]:
        """Return the arguments of a launch. A field that is not filled is left out, and so has its default."""
        return tuple([self._assembled(field.name, field.type, by_path) for field in self.parameters])

    def _assembled(self, path: str, type_: Type, by_path: Mapping[str, Any]) -> Any:
        if path in by_path:
            return by_path[path]
        if isinstance(type_, (Scalar, BitField)):
            return 0
        if not isinstance(type_, (Struct, Vector)):
            return None
        members = {}
        for inner, name, inner_type, _ in _members(path, "", type_):
            # A class may be a union, of which only one member can be given.
            if not is_class(type_) or inner in by_path or inner in self._filled_structs:
                members[name] = self._assembled(inner, inner_type, by_path)
        return members if isinstance(type_, Struct) else list(members.values())


def is_floating(dtype: str) -> bool:
    return "float" in dtype or dtype in dtypes.PARTS


def is_void(type_: Type) -> bool:
    if not isinstance(type_, Pointer) or dtype_in(type_):
        return False
    if isinstance(type_.element, Opaque):
        return _element_spelling(type_) == "void"
    return not type_.stride


def dtype_named(text: Value) -> str | None:
    """Return the dtype that a word stands for in a param, be it a dtype's name or a type of C++."""
    word = str(text).strip()
    return word if word in dtypes.SIZES else _DTYPES_BY_TYPE.get(word.rpartition("::")[2])


def dtype_sources(entry_point: EntryPointInfo) -> list[str]:
    """Return the names that a shape may state in place of a dtype."""
    params = [name for name, axis in entry_point.axes.params.items() if all(map(dtype_named, axis.meanings))]
    return ["dtype", *params] if entry_point.axes.dtypes else params


def _element_spelling(type_: Type) -> str:
    return type_.spelling.replace("const ", "").rstrip("* ")


def _real(dtype: str | None) -> str | None:
    return dtypes.PARTS.get(dtype or "", dtype)


class DtypeRules:
    """Tells which dtype each array must have, and which arrays choose the dtype variant."""

    def __init__(self, entry_point: EntryPointInfo, contract: Contract, binding: Binding) -> None:
        self._entry_point = entry_point
        self._binding = binding
        self._contract_names = {*dict(contract.scalars), *(value.name for value in contract.values)}
        self._implementation = entry_point.implementations[0]
        self._templates = self._implementation.declaration.template_parameters
        self._built: list[tuple[Variant, Binding]] = []
        self._with_other_types: set[Variant] = set()  # Recorded with a type in the place of their dtype.
        bindings = {self._implementation.parameters: binding}
        alias = entry_point.alias(DTYPE)
        for build in self._implementation.builds:
            if alias in dict(build.variant.params) and not build.is_explicit:
                self._with_other_types.add(build.variant)
            parameters = build.signature.parameters
            if parameters not in bindings:
                bindings[parameters] = Binding(contract, parameters)
            self._built.append((build.variant, bindings[parameters]))
        # The arrays that have the variant's dtype. True for one that holds complex numbers of it.
        self.followers = {spec.name: self._holds_pairs(spec) for spec in contract.arrays if self._follows(spec)}

    def _built_dtypes(self, path: str) -> Iterator[tuple[Variant, str | None]]:
        """Yield each variant that was built, with the dtype that it has at a path."""
        for variant, binding in self._built:
            if path in binding.paths:
                yield variant, dtype_in(binding.paths[path].type)

    def _dtypes_by_variants_dtype(self, path: str) -> set[tuple[str | None, str | None]]:
        built = self._built_dtypes(path)
        return {(variant.dtype, dtype) for variant, dtype in built if variant not in self._with_other_types}

    def _follows(self, spec: ArraySpec) -> bool:
        has_variants = self._entry_point.axes.dtypes or self._implementation.dtype_from
        if spec.dtype or spec.dtype_from or not has_variants:
            return spec.dtype_from == "dtype"
        paths = self._binding.paths_of(spec.name)
        if not paths or is_void(paths[0].type):
            return bool(self._entry_point.axes.dtypes)
        return self._has_the_variants_dtype(paths[0])

    def _has_the_variants_dtype(self, path: ParameterPath) -> bool:
        built = {(of_variant, dtype) for of_variant, dtype in self._dtypes_by_variants_dtype(path) if of_variant}
        if any(_real(dtype) != _real(variant_dtype) for variant_dtype, dtype in built):
            return False
        if len(built) > 1 or (built and not path.is_parameter):
            return True
        # One build cannot tell `T*` from `float*`, but the text can.
        chooser = self._binding.paths.get(self._implementation.dtype_from or "")
        return chooser is not None and _element_spelling(chooser.type) == _element_spelling(path.type)

    def _holds_pairs(self, spec: ArraySpec) -> bool:
        paths = self._binding.paths_of(spec.name)
        built = self._dtypes_by_variants_dtype(paths[0]) if paths else ()
        return any(dtype in dtypes.PARTS and of_variant not in dtypes.PARTS for of_variant, dtype in built)

    def may_vary(self, path: ParameterPath) -> bool:
        """Tell whether a scalar may be of another kind in another variant."""
        if any(path.type.spelling == parameter.name for parameter in self._templates):
            return True
        return len({dtype for _, dtype in self._built_dtypes(path)}) > 1

    def chosen_by(self, label: str, array_dtypes: Mapping[str, str]) -> str | None:
        """Return the dtype variant that these arrays choose. The first that has the variant's dtype decides."""
        name = next((name for name in self.followers if name in array_dtypes), None)
        if name is None:
            return None
        dtype = str(_real(array_dtypes[name])) if self.followers[name] else array_dtypes[name]
        listed = self._entry_point.axes.dtypes
        # A template for floats will most likely compile for integers too, and then give nonsense.
        if listed and is_floating(dtype) not in map(is_floating, listed):
            raise ArgumentError(f"{label}: {name} needs to be of {' or '.join(listed)}; got {array_dtypes[name]}")
        return dtype

    def _as_the_variant(self, spec: ArraySpec, variant_dtype: str | None) -> str | None:
        if spec.name not in self.followers or variant_dtype is None:
            return None
        return _COMPLEX.get(variant_dtype) if self.followers[spec.name] else variant_dtype

    def named(self, spec: ArraySpec, variant: Variant) -> str | None:
        """Return the dtype that a table gives an array by the name of a param, as in "weight_t: n"."""
        if spec.dtype_from in ("", "dtype"):
            return None
        value = dict(self._entry_point.axes.specialize(variant).params).get(spec.dtype_from)
        return None if value is None else dtype_named(value)

    def by_declaration(self, spec: ArraySpec, variant: Variant) -> str | None:
        """Return an array's dtype if no compiler could find another: it is stated, a `void*`, or the dtype's `T*`."""
        if spec.dtype:
            return spec.dtype
        paths = self._binding.paths_of(spec.name)
        if not paths or spec.name not in self.followers:
            return None if spec.dtype_from in self._contract_names else self.named(spec, variant)
        if _element_spelling(paths[0].type) in self._dtype_parameters(variant) or is_void(paths[0].type):
            return self._as_the_variant(spec, variant.dtype)
        return None

    def _dtype_parameters(self, variant: Variant) -> list[str]:
        """Return the template parameter that the dtype fills, if there is one and the variant leaves it to that."""
        alias = self._entry_point.alias(DTYPE)
        return [alias] if alias and alias not in dict(variant.params) else []

    def as_built(self, spec: ArraySpec, variant: Variant) -> str | None:
        """Return an array's dtype if just this variant was built. Otherwise only a loaded kernel can tell."""
        paths = self._binding.paths_of(spec.name)
        built = self._built_dtypes(paths[0]) if paths else ()
        return next((dtype for built_variant, dtype in built if built_variant == variant), None)

    def likely(self, spec: ArraySpec, variant: Variant) -> str | None:
        """Guess an array's dtype. That is good enough to cast an input by, since the call checks it."""
        return (
            self.named(spec, variant)
            or self.as_built(spec, variant)
            or self._as_the_variant(spec, variant.dtype)
            or self.in_signature(spec, self._binding, variant.dtype)
        )

    def needs_a_compiler(self, spec: ArraySpec, variant: Variant) -> bool:
        """Tell whether an array is of a template's type, which the host cannot work out for a variant not built."""
        if self.by_declaration(spec, variant) or self.as_built(spec, variant):
            return False
        from ...model import param_text

        unknown = {parameter.name for parameter in self._templates}.difference(self._dtype_parameters(variant))
        paths = self._binding.paths_of(spec.name)
        return any(unknown.intersection(param_text.names_in(path.type.spelling)) for path in paths)

    def in_signature(self, spec: ArraySpec, binding: Binding, variant_dtype: str | None) -> str | None:
        """Return an array's dtype in a loaded kernel. The host may not know a type, and then has the first build's."""
        candidates = [spec.dtype]
        for path in binding.paths_of(spec.name):
            if isinstance(path.type, Pointer):
                candidates += path.type.packed
            candidates.append(dtype_in(path.type))
        candidates.append(self._as_the_variant(spec, variant_dtype))
        candidates += [dtype_in(path.type) for path in self._binding.paths_of(spec.name)]
        return next(filter(None, candidates), None)
