"""Checks a contract against its kernel: the signature of each twin and variant, and what the compiled code does.

Each function yields errors that begin with a key of the table. `file` is the kernel's source, for those messages.
"""

from collections.abc import Iterator, Mapping
from fnmatch import fnmatchcase
from json import dumps

from ...launch.checks import class_dtypes
from ...model import dtypes, param_text
from ...model.contract import ArraySpec, Node
from ...model.description import Implementation
from ...model.signature import (
    Opaque,
    Pointer,
    Sampler,
    Scalar,
    Signature,
    Strided,
    Texture,
    Type,
    Vector,
    array_dtypes,
    dtype_in,
    packed_with,
    tensor_maps_in,
    triple,
)
from ...package.twins import first_block
from .binding import Binding, ParameterPath, dtype_named, dtype_sources, is_floating, is_void
from .info import INTEGERS, MULTIPROCESSORS, NUMBERS, WORDS, OpInfo, kind_of_type


def bindings(op: OpInfo) -> Iterator[tuple[Implementation, Signature | None, Binding]]:
    """Yield a binding for each signature that was built. A file with no builds has one for its text."""
    for implementation in op.entry_point.implementations:
        distinct = {}
        for build in implementation.builds:
            signature = build.signature
            distinct[signature.parameters, signature.fixed_block, signature.accesses] = signature
        for signature in distinct.values():
            yield implementation, signature, Binding(op.contract, signature.parameters)
        if not distinct:
            yield implementation, None, Binding(op.contract, implementation.parameters)


def key_of(op: OpInfo, spec: ArraySpec) -> str:
    return f"{'inputs' if spec in op.contract.inputs else 'outputs'}.{spec.name}"


def _described(path: ParameterPath, file: str) -> str:
    return f"{path} ({path.type.spelling or dtype_in(path.type) or 'of unknown type'}, in {file})"


def signature_errors(op: OpInfo, kinds: Mapping[str, str]) -> Iterator[str]:
    """Check the contract against every signature. `kinds` has the kind of each of its names."""
    for implementation, signature, binding in bindings(op):
        yield from binding_errors(op, binding, implementation.path, kinds)
        yield from _in_options(op, implementation, signature, binding)
    first, *twins = op.entry_point.implementations
    for twin in twins:
        yield from _between_twins(op, first, twin)
    for spec in op.contract.arrays:
        paths = op.binding.paths_of(spec.name)
        if not paths or spec.dtype_from or spec.name in op.dtypes.followers:
            continue
        type_ = paths[0].type
        is_unknown = isinstance(getattr(type_, "element", type_), Opaque)
        if not is_unknown and not op.dtypes.in_signature(spec, op.binding, None):
            advice = f'state one, as in "float32: {spec.text}"'
            yield f"{key_of(op, spec)}: has no dtype, since its type is {type_.spelling or 'not known'}; {advice}"


def _between_twins(op: OpInfo, first: Implementation, twin: Implementation) -> Iterator[str]:
    """Check that twins agree on each dtype, since one call has to give one result wherever it runs."""
    for build in twin.builds:
        binding = Binding(op.contract, build.signature.parameters)
        for spec in op.contract.arrays:
            ours = spec.dtype or op.dtypes.as_built(spec, build.variant)
            paths = binding.paths_of(spec.name)
            if not ours or not paths:
                continue
            theirs = op.dtypes.in_signature(spec, binding, build.variant.dtype)
            is_packed = any(packed_with(field, ours) != field for field in binding.parameters if field.name in paths)
            if theirs != ours and not is_packed:
                yield f"{key_of(op, spec)}: is of {ours} in {first.path}, and of {theirs} in {twin.path}"


def binding_errors(op: OpInfo, binding: Binding, file: str, kinds: Mapping[str, str]) -> Iterator[str]:
    """Check that each parameter of one signature is filled, and with what it can take."""
    if maps := _needed_tensor_maps(op, binding):
        yield (
            f"inputs: a table cannot make the CUtensorMap {maps[0]} in {file}; "
            "write the op as a lux.function, and pass lux.tensor_map(array, box=...) there"
        )
        return
    for name, paths in binding.ambiguous.items():
        candidates = " or ".join([name, *paths] if name in binding.paths else paths)
        yield f'{name}: may mean {candidates} in {file}; fill each field by its path: values."{paths[0]}"'
    for path, name in binding.fillers.items():
        yield from _in_filler(op, binding, binding.paths[path], kinds.get(name, "number"), file)
    if not binding.has_hidden_fields:
        yield from _unfilled(op, binding, file)


def _needed_tensor_maps(op: OpInfo, binding: Binding) -> list[str]:
    """Return the path of each tensor map, going by the name of its type. A field that is in `unset` is not needed."""
    paths = []
    for parameter in binding.parameters:
        for path, _, type_ in tensor_maps_in(parameter.name, parameter.type):
            names = type_.spelling + getattr(type_, "name", "")
            is_unset = path != parameter.name and _is_listed(path, op.contract.unset)
            if ("CUtensorMap" in names or "TmaDescriptor" in names) and not is_unset:
                paths.append(path)
    return paths


def _unfilled(op: OpInfo, binding: Binding, file: str) -> Iterator[str]:
    for path in binding.unfilled_parameters():
        if path.takes_an_array:
            yield f"inputs: the array {_described(path, file)} has no shape; list it in `inputs` or `outputs`"
        elif isinstance(path.type, (Texture, Sampler)):
            yield f"inputs: an op has no way to pass {_described(path, file)}"
        elif path.name not in op.scalars:
            yield f"values: nothing fills {_described(path, file)}"
    for parameter in filter(binding.is_untouched, binding.parameters):
        yield f"values: nothing fills any field of {parameter.name} in {file}; name some in `values` or `scalars`"
    for spec in op.contract.arrays:
        if spec.is_written and not binding.paths_of(spec.name):
            yield f"{key_of(op, spec)}: no parameter or field in {file} has its name; give it to one in `values`"


def _in_filler(op: OpInfo, binding: Binding, path: ParameterPath, kind: str, file: str) -> Iterator[str]:
    name = binding.fillers[path]
    if isinstance(path.type, Opaque):  # Only the launch can tell what it takes.
        return
    if path.takes_an_array:
        allowed: tuple[str, ...] = ("array",) if binding.parameters[0].binding else ("array", "NoneType")
    elif isinstance(path.type, Vector):
        allowed = ("list",)
    else:
        allowed = INTEGERS if kind_of_type(path.type) in ("bool", "int") else NUMBERS
    if kind not in allowed:
        yield f"{name}: is {WORDS[kind]}, and so cannot fill {_described(path, file)}"
    elif kind == "array":
        yield from _in_array(op, op.specs[binding.arrays[path]], path, file)
    elif isinstance(path.type, Vector) and name in op.values:
        operator, *items = op.values[name].tree
        if operator == "list" and len(items) != path.type.count:
            yield f"values.{name}: has {len(items)} items, and {_described(path, file)} has {path.type.count}"


def _in_array(op: OpInfo, spec: ArraySpec, path: ParameterPath, file: str) -> Iterator[str]:
    key, type_, there = key_of(op, spec), path.type, _described(path, file)
    assert isinstance(type_, (Pointer, Strided))
    if spec.is_written and not type_.writable and not _is_cast_away(op, path):
        yield f"{key}: is to be written, and {there} is read-only"
    own_dtype = dtype_in(type_)
    # Integers and vectors often stand for raw memory. A float is just that.
    is_plain = isinstance(type_, Strided) or (isinstance(type_.element, Scalar) and is_floating(own_dtype or ""))
    if spec.dtype and _is_reinterpreted(type_.element, spec.dtype):
        yield f'{key}: is stated to be {spec.dtype}, which {there} does not hold; for raw memory, state "uint8"'
    elif spec.dtype and own_dtype and is_plain and own_dtype not in (spec.dtype, dtypes.PARTS.get(spec.dtype)):
        yield f"{key}: is stated to be {spec.dtype}, and {there} holds {own_dtype}"
    if isinstance(type_, Strided) and type_.rank_at is None:
        rank = len(type_.shape)
        if spec.star is not None or len(spec.axes) != rank:
            yield f'{key}: has the shape "{spec.text}", and {there} takes just {rank} axes'


def _is_cast_away(op: OpInfo, path: ParameterPath) -> bool:
    """Tell whether the code writes an array though it is `const`."""
    accesses = [build.signature.access(path) for build in op.entry_point.implementations[0].builds]
    return any(access.writes for access in accesses if access)


def _is_reinterpreted(element: Type, dtype: str) -> bool:
    """Tell whether it is a class that an array of this dtype does not hold. One of integers may be raw memory."""
    allowed = class_dtypes(element)
    return bool(allowed) and dtype not in allowed and "int" not in next(iter(array_dtypes(element)), allowed[0])


def _in_options(op: OpInfo, twin: Implementation, signature: Signature | None, binding: Binding) -> Iterator[str]:
    options = op.contract.options_on(twin.backend)
    for name in sorted(options.keys() - {"grid"}) if twin.is_chosen_by_calls else ():
        yield f"{name}: is Triton's to set, from num_warps and its kin; give only `grid`"
    if ("threads" in options) == ("grid" in options):
        yield f"grid: give either `threads` (how many in all) or `grid` (how many blocks), for {twin.backend}"
    if twin is not op.entry_point.implementations[0] and not twin.constants:
        needed: list[Node] = [("name", name) for name in binding.fillers.values()]
        needed += [options[name].expression.tree for name in ("threads", "grid") if name in options]
        for name in sorted(op.kernel_names_in(*needed, *op.contract.axes()) & op.constants):
            yield f"{name}: is a constant, and {twin.path} has none; set {twin.backend}.grid or .threads without it"
    grid = options.get("grid")
    # A kernel whose grid follows the number of multiprocessors has to be right for any grid.
    is_shared = grid and not grid.backend and MULTIPROCESSORS not in op.kernel_names_in(grid.expression.tree)
    if signature and signature.fixed_block and is_shared:
        meant = _block_of_shared_grid(op, twin)
        if meant not in (None, signature.fixed_block):
            yield (
                f"grid: seems to count blocks of {meant}, and {twin.path} fixes its block at "
                f"{signature.fixed_block}; give `threads` in its place, or set {twin.backend}.grid"
            )


def _block_of_shared_grid(op: OpInfo, twin: Implementation) -> tuple[int, ...] | str | None:
    """Return the block that a grid for all backends was most likely written for, or its text if it varies."""
    first = op.entry_point.implementations[0]
    block = op.contract.options_on(first.backend).get("block")
    if block is None:
        return None if twin is first else first_block(op.entry_point, op.entry_point.block)
    tree = block.expression.tree
    items = tree[1:] if tree[0] == "list" else (tree,)
    if all(item[0] == "literal" for item in items):
        return triple([item[1] for item in items])
    return block.expression.text


def code_errors(op: OpInfo) -> Iterator[str]:
    """Check for what would give wrong results, though the contract fits every signature."""
    unfilled: dict[str, str] = {}
    for implementation, signature, binding in bindings(op):
        unfilled |= dict.fromkeys(_unfilled_fields(binding), implementation.path)
        if signature:
            yield from _in_accesses(op, binding, signature, implementation.path)
    yield from _in_unset(op, unfilled)
    for spec in op.contract.arrays:
        paths = op.binding.paths_of(spec.name)
        if paths and is_void(paths[0].type) and not spec.dtype_from:
            yield from _in_stated_void(op, spec, spec.dtype) if spec.dtype else _in_unstated_void(op, spec)


def variant_code_errors(op: OpInfo, binding: Binding, signature: Signature, file: str) -> Iterator[str]:
    """Yield those of `code_errors` that one more variant can add."""
    yield from _in_accesses(op, binding, signature, file)
    yield from _in_unset(op, dict.fromkeys(_unfilled_fields(binding), file))


def _in_accesses(op: OpInfo, binding: Binding, signature: Signature, file: str) -> Iterator[str]:
    for spec in op.contract.arrays:
        accesses = list(filter(None, map(signature.access, binding.paths_of(spec.name))))
        if not spec.is_written and any(access.writes for access in accesses):
            listed = [other.name for other in op.contract.inputs if other.is_written or other is spec]
            yield f"{key_of(op, spec)}: {file} writes it; say so, with mutates = {dumps(listed)}"
        is_stored_into = any(access.may_write and not access.reads_first for access in accesses)
        is_read_first = any(access.reads_first for access in accesses)
        if spec in op.contract.outputs and is_read_first and not is_stored_into and not spec.is_zeroed:
            listed = [other.name for other in op.contract.outputs if other.is_zeroed or other is spec]
            is_atomic = any(access.is_atomic for access in accesses)
            verb = "updates it atomically" if is_atomic else "reads it"
            yield f"{key_of(op, spec)}: {file} {verb} before it has a value; add zeroed = {dumps(listed)}"


def _unfilled_fields(binding: Binding) -> list[str]:
    """Return the fields that nothing fills. A member of a union counts as filled where another is."""
    if binding.has_hidden_fields:
        return []
    filled = [binding.paths[path] for path in binding.fillers]
    return [path for path in binding.unfilled() if not path.is_parameter and not any(map(path.overlaps, filled))]


def _in_unset(op: OpInfo, files_by_path: dict[str, str]) -> Iterator[str]:
    """Check that `unset` lists each of these unfilled fields."""
    missing = [path for path in files_by_path if not _is_listed(path, op.contract.unset)]
    if missing:
        names = dict.fromkeys(path.partition(".")[2].partition("[")[0] or path for path in missing)
        yield (
            f"values: nothing fills {', '.join(names)} in {files_by_path[missing[0]]}. "
            f"Give each a value, or leave them at their defaults with unset = {dumps([*op.contract.unset, *names])}"
        )


def _is_listed(path: str, patterns: tuple[str, ...]) -> bool:
    """Tell whether a pattern matches a field, or a struct around it, by its name or by the end of its path."""
    starts = [0, *(index + 1 for index, mark in enumerate(path) if mark == ".")]
    ends = [*(index for index, mark in enumerate(path) if mark in ".["), len(path)]
    pieces = [path[start:end] for start in starts for end in ends if start < end]
    # A bracket in a pattern is an index, and no set of characters.
    return any(fnmatchcase(piece, pattern.replace("[", "[[]")) for pattern in patterns for piece in pieces)


def _in_stated_void(op: OpInfo, spec: ArraySpec, dtype: str) -> Iterator[str]:
    """Check that a `void*` does not state one value of a param that it may really follow."""
    values = {name: axis.meanings for name, axis in op.entry_point.axes.params.items()}
    is_ever_narrower = any(width < dtypes.SIZES[dtype] for width in _narrowest_accesses(op, spec).values())
    followed = {other.dtype_from for other in op.contract.arrays}
    for name in dtype_sources(op.entry_point):
        listed = set(map(dtype_named, values.get(name, ())))
        if dtype in listed and len(listed) > 1 and (is_ever_narrower or name not in followed):
            yield f'{key_of(op, spec)}: {name} is not always {dtype}; if this follows it, write "{name}: ..."'


def _in_unstated_void(op: OpInfo, spec: ArraySpec) -> Iterator[str]:
    """Check that no param names a dtype which a `void*` could have just as well as the variant's."""
    values = {name: axis.meanings for name, axis in op.entry_point.axes.params.items()}
    words = [word for listed in values.values() for value in listed for word in param_text.names_in(value)]
    in_params = set(filter(None, map(dtype_named, words)))
    stated = set()
    for other in op.contract.arrays:
        stated |= {other.dtype, *map(dtype_named, values.get(other.dtype_from, ()))}
    widths = _narrowest_accesses(op, spec)
    for dtype in op.entry_point.axes.dtypes:
        others = in_params - {dtype}
        fitting = {other for other in others if dtypes.SIZES[other] == widths.get(dtype)}
        if widths.get(dtype) != dtypes.SIZES[dtype]:
            rivals = sorted(fitting or others - stated)
        else:  # The code reads it as wide as the variant's dtype, which settles it unless another is as wide.
            rivals = sorted(others - stated) if fitting else []
        if rivals:
            choices = " or ".join(f'"{name}: {spec.text}"' for name in (*dtype_sources(op.entry_point), *rivals))
            yield (
                f"{key_of(op, spec)}: is a void*, so it could be of the variant's {dtype} or of "
                f"{' or '.join(rivals)}, which a param names; say which, with {choices}"
            )
            return


def _narrowest_accesses(op: OpInfo, spec: ArraySpec) -> dict[str | None, int]:
    """Return, by the variants' dtype, the bytes of the narrowest access to an array, where the code shows one."""
    widths: dict[str | None, int] = {}
    for build in op.entry_point.implementations[0].builds:
        dtype = build.variant.dtype
        for access in map(build.signature.access, op.binding.paths_of(spec.name)):
            if access and access.narrowest:
                widths[dtype] = min(access.narrowest, widths.get(dtype, access.narrowest))
    return widths
