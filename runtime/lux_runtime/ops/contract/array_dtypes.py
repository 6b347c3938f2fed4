"""Which dtype each array of an op must have, and which arrays choose the dtype variant."""

from __future__ import annotations

from ...model import dtypes, param_text
from ...model.errors import ArgumentError
from ...model.signature import Opaque, Pointer, dtype_in
from .places import Binding

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping

    from ...model.contract import ArraySpec, Contract
    from ...model.description import EntryPointInfo
    from ...model.signature import Type
    from ...model.variants import Axes, Value, Variant
    from .places import Place

_COMPLEX = {part: whole for whole, part in dtypes.PARTS.items()}
_DTYPES_BY_TYPE = {
    **dict.fromkeys(("half", "__half", "Half", "half_t"), "float16"),
    **dict.fromkeys(("nv_bfloat16", "__nv_bfloat16", "BFloat16", "bfloat16_t"), "bfloat16"),
    **{f"{dtype}_t": dtype for dtype in dtypes.SIZES if "int" in dtype},
    "float": "float32",
    "double": "float64",
    "int": "int32",
}


def is_floating(dtype: str) -> bool:
    return "float" in dtype or dtype in dtypes.PARTS


def dtype_named(text: Value) -> str | None:
    """Return the dtype that a word stands for in a param, be it a dtype's name or a type of C++."""
    word = str(text).strip()
    return word if word in dtypes.SIZES else _DTYPES_BY_TYPE.get(word.rpartition("::")[2])


def param_values(axes: Axes) -> dict[str, list[Value]]:
    """Return the values of each param, with what its labels stand for in their place."""
    labels = {name: dict(pairs) for name, pairs in axes.labels}
    return {name: [labels.get(name, {}).get(str(value), value) for value in values] for name, values in axes.params}


def dtype_sources(entry_point: EntryPointInfo) -> list[str]:
    """Return the names that a shape may state in place of a dtype."""
    params = [name for name, values in param_values(entry_point.axes).items() if all(map(dtype_named, values))]
    return ["dtype", *params] if entry_point.axes.dtypes else params


def _element_spelling(type_: Type) -> str:
    return type_.spelling.replace("const ", "").rstrip("* ")


def _held_dtype(type_: Type) -> str | None:
    return type_.packed[0] if isinstance(type_, Pointer) and type_.packed else dtype_in(type_)


def _real(dtype: str | None) -> str | None:
    return dtypes.PARTS.get(dtype or "", dtype)


def is_void(type_: Type) -> bool:
    if not isinstance(type_, Pointer) or dtype_in(type_):
        return False
    return _element_spelling(type_) == "void" if isinstance(type_.element, Opaque) else not type_.stride


class DtypeRules:
    def __init__(self, entry_point: EntryPointInfo, contract: Contract, binding: Binding) -> None:
        self._entry_point = entry_point
        self._binding = binding
        self._contract_names = {*dict(contract.scalars), *(value.name for value in contract.values)}
        self._implementation = entry_point.implementations[0]
        builds = self._implementation.builds
        by_parameters = {build.signature.parameters: binding for build in builds[:1]}
        for build in builds:
            if build.signature.parameters not in by_parameters:
                by_parameters[build.signature.parameters] = Binding(contract, build.signature.parameters)
        self._built = [(build.variant, by_parameters[build.signature.parameters]) for build in builds]
        self._has_variants = bool(entry_point.axes.dtypes or self._implementation.dtype_from)
        # The arrays that have the variant's dtype. True for one that holds complex numbers of it.
        self.followers = {spec.name: self._holds_pairs(spec) for spec in contract.arrays if self._follows(spec)}

    def _in_each_build(self, place: Place) -> list[tuple[Variant, str | None]]:
        built = [(variant, binding.places.get(place.path)) for variant, binding in self._built]
        return [(variant, dtype_in(there.type)) for variant, there in built if there]

    def _follows(self, spec: ArraySpec) -> bool:
        if spec.dtype or spec.dtype_from or not self._has_variants:
            return spec.dtype_from == "dtype"
        places = self._binding.places_of(spec.name)
        default = next(iter(self._entry_point.axes.dtypes), None)
        if not places or is_void(places[0].type):
            return default is not None
        return self._has_the_variants_dtype(places[0])

    def _has_the_variants_dtype(self, place: Place) -> bool:
        built = [(variant.dtype, dtype) for variant, dtype in self._in_each_build(place) if variant.dtype]
        if any(_real(dtype) != _real(variant_dtype) for variant_dtype, dtype in built):
            return False
        if len(set(built)) > 1 or (built and not place.is_parameter):
            return True
        # One build cannot tell `T*` from `float*`, but the text can.
        chooser = self._binding.places.get(self._implementation.dtype_from or "")
        return chooser is not None and _element_spelling(chooser.type) == _element_spelling(place.type)

    def _holds_pairs(self, spec: ArraySpec) -> bool:
        built = [row for place in self._binding.places_of(spec.name)[:1] for row in self._in_each_build(place)]
        return any(dtype in dtypes.PARTS and variant.dtype not in dtypes.PARTS for variant, dtype in built)

    def may_vary(self, place: Place) -> bool:
        """Whether a scalar may be of another kind in another variant."""
        templates = self._implementation.declaration.template_parameters
        is_a_template_parameter = any(place.type.spelling == parameter.name for parameter in templates)
        return is_a_template_parameter or len({dtype for _, dtype in self._in_each_build(place)}) > 1

    def chosen_by(self, label: str, array_dtypes: Mapping[str, str]) -> str | None:
        """The dtype variant that these arrays choose: that of the first one that has the variant's dtype."""
        name = next((name for name in self.followers if name in array_dtypes), None)
        if name is None:
            return None
        dtype = str(_real(array_dtypes[name])) if self.followers[name] else array_dtypes[name]
        listed = self._entry_point.axes.dtypes
        # A template for floats will most likely compile for integers too, and then give nonsense.
        if listed and all(is_floating(dtype) != is_floating(each) for each in listed):
            raise ArgumentError(f"{label}: {name} needs to be of {' or '.join(listed)}; got {array_dtypes[name]}")
        return dtype

    def _as_the_variant(self, spec: ArraySpec, variant_dtype: str | None) -> str | None:
        if spec.name not in self.followers or variant_dtype is None:
            return None
        return _COMPLEX.get(variant_dtype) if self.followers[spec.name] else variant_dtype

    def _template_parameters_in(self, place: Place) -> set[str]:
        templates = self._implementation.declaration.template_parameters
        return {parameter.name for parameter in templates} & set(param_text.names_in(place.type.spelling))

    def named(self, spec: ArraySpec, variant: Variant) -> str | None:
        """Return the dtype that a table gives an array by the name of a param, as in "weight_t: n"."""
        if spec.dtype_from in ("", "dtype"):
            return None
        value = dict(self._entry_point.axes.specialize(variant).params).get(spec.dtype_from)
        return None if value is None else dtype_named(value)

    def by_declaration(self, spec: ArraySpec, variant: Variant) -> str | None:
        """The array's dtype where no compiler could find another: it is stated, a `void*`, or the dtype's own `T*`."""
        places = self._binding.places_of(spec.name)
        if spec.dtype or not places or spec.name not in self.followers:
            return spec.dtype or (None if spec.dtype_from in self._contract_names else self.named(spec, variant))
        is_plainly_the_dtype = _element_spelling(places[0].type) in self._dtype_parameters(variant)
        return self._as_the_variant(spec, variant.dtype) if is_plainly_the_dtype or is_void(places[0].type) else None

    def _dtype_parameters(self, variant: Variant) -> list[str]:
        """The template parameter that the dtype fills, if there is one."""
        templates = self._implementation.declaration.template_parameters
        assigned = self._entry_point.axes.specialize(variant.replace(dtype="float32")).assign(templates)
        return [name for name, value in assigned.items() if value == "float32" and name not in dict(variant.params)]

    def as_built(self, spec: ArraySpec, variant: Variant) -> str | None:
        """The array's dtype, if just this variant was built. Otherwise only a loaded kernel can tell."""
        built = [row for place in self._binding.places_of(spec.name)[:1] for row in self._in_each_build(place)]
        return next((dtype for each, dtype in built if each == variant), None)

    def likely(self, spec: ArraySpec, variant: Variant) -> str | None:
        """A guess that is good enough to cast an input by, since the call checks it."""
        in_first_build = self.in_signature(spec, self._binding, variant.dtype)
        known = self.named(spec, variant) or self.as_built(spec, variant)
        return known or self._as_the_variant(spec, variant.dtype) or in_first_build

    def needs_a_compiler(self, spec: ArraySpec, variant: Variant) -> bool:
        """Whether it is of a template's type, which the host cannot work out for a variant that was not built."""
        names = {name for place in self._binding.places_of(spec.name) for name in self._template_parameters_in(place)}
        is_known = self.by_declaration(spec, variant) or self.as_built(spec, variant)
        return not is_known and bool(names - {*self._dtype_parameters(variant)})

    def in_signature(self, spec: ArraySpec, binding: Binding, variant_dtype: str | None) -> str | None:
        """The array's dtype for a loaded kernel. The host may not know a type, and then has that of the first build."""
        types = [place.type for place in binding.places_of(spec.name)]
        built = [place.type for place in self._binding.places_of(spec.name)]
        return (
            spec.dtype
            or next(filter(None, map(_held_dtype, types)), None)
            or self._as_the_variant(spec, variant_dtype)
            or next(filter(None, map(dtype_in, built)), None)
        )
