"""What each kernel in some PTX does with its arrays, and with device variables."""

import math
import re
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from itertools import product

from lux_runtime import disk_cache
from lux_runtime.model.signature import Access, Opaque, Signature, Strided, arrays_in, tensor_maps_in

from . import code
from .addresses import ADDRESS_BYTES, READ, UNKNOWN_USE, UPDATE, WRITE, Address, AddressFlow, MemoryUse
from .code import PtxFunction, PtxInstruction

Signatures = tuple[Signature, ...]

VARIABLE = re.compile(
    r"^(?:\.\w+ )*?\.(?:const|global) [^;={\n]*?(?P<symbol>[A-Za-z_$][\w$]*)(?:\[\d*\])*\s*(?:=(?P<value>[^;]*))?;",
    re.MULTILINE,
)
_LOAD_OF_A_PARAMETER = re.compile(r"\bld\.param\.[bu]64\s+(?P<register>[%\w$]+),\s*\[(?P<name>[%\w$]+)\]")
_WAIT_FOR_GRID = re.compile(r"\bgriddepcontrol\s*\.wait\b")
_MADE_AN_ADDRESS = re.compile(r"\bcvta\.to\.global\.u64\s+[%\w$]+,\s*(?P<register>[%\w$]+)")


def added_to(signatures: Sequence[Signature], text: str, mapped: Collection[str] | None = None) -> Signatures:
    """Add the accesses. `mapped` names the arrays that a kernel stores into through maps of its own, if known."""
    functions = code.functions(text)
    variables = {match["symbol"] for match in VARIABLE.finditer(text)}
    return tuple(_with_accesses(signature, functions, variables, mapped) for signature in signatures)


def _with_accesses(
    signature: Signature, functions: dict[str, PtxFunction], variables: Collection[str], mapped: Collection[str] | None
) -> Signature:
    kernel = functions.get(signature.symbol)
    if kernel is None or len(kernel.parameter_names) != len(signature.parameters):
        return signature
    arrays = _arrays(signature, kernel)
    bases = {location: str(location) for _, location, _ in arrays}
    reached = {signature.symbol: kernel} | code.callees(kernel, functions)
    if any(_WAIT_FOR_GRID.search(function.body) for function in reached.values()):
        signature = signature.replace(may_wait_for_grid=True)
    flow = AddressFlow(signature.symbol, reached, bases, variables)
    uses = list(flow.uses())
    if not uses:  # A kernel that is yet to be written shows nothing, and is taken at its word.
        return signature
    certain: dict[str, list[MemoryUse]] = defaultdict(list)
    possible: dict[str, list[MemoryUse]] = defaultdict(list)
    for use in uses:
        named = {address.base for address in use.addresses if address.base}
        # A store through `condition ? a : b` writes both. A load through it need not come before their stores.
        is_certain = use.kind in (WRITE, UPDATE) or (use.kind == READ and len(named) == 1)
        is_certain &= all(address.is_certain for address in use.addresses)
        for base in named:
            (certain if is_certain else possible)[base].append(use)
        if any(not address.base for address in use.addresses):
            for base in flow.lost:
                possible[base].append(use)
    behind_maps = flow.lost if mapped is None else [bases[location] for path, location, _ in arrays if path in mapped]
    for use, base in product(_stores_through_own_maps(flow), behind_maps):
        possible[base].append(use)

    def access(name: str, base: str, is_const: bool) -> Access:
        return _access(name, certain[base], [] if is_const else possible[base], flow.kernel_instructions)

    used = sorted(symbol for symbol in variables if symbol in certain or symbol in possible)
    of_arrays = tuple(access(path, bases[location], is_const) for path, location, is_const in arrays)
    of_variables = tuple(access(symbol, symbol, is_const=False) for symbol in used)
    return signature.replace(accesses=(*of_arrays, *_of_tensor_maps(signature, flow)), variables=of_variables)


def _stores_through_own_maps(flow: AddressFlow) -> Iterator[MemoryUse]:
    """Yield each store by TMA whose map is no parameter. The kernel may have made that, from one of its pointers."""
    for kind, address in flow.tensor_stores():
        if address.base not in flow.parameter_frames():
            yield MemoryUse(kind, (), 0, None)


def _of_tensor_maps(signature: Signature, flow: AddressFlow) -> Iterator[Access]:
    """Yield what TMA does to the array of each map. A store through a map that is no parameter may go to any."""
    frames = flow.parameter_frames()
    for frame, parameter in zip(frames, signature.parameters, strict=True):
        for path, offset, _ in tensor_maps_in(parameter.name, parameter.type):
            certain, possible = set(), set()
            for kind, address in flow.tensor_stores():
                if address == Address(frame, offset):
                    certain.add(kind)
                if address.base not in frames or (address.base == frame and address.offset in (offset, None)):
                    possible.add(kind)
            yield Access(
                name=path,
                may_write=bool(possible),
                writes=bool(certain),
                is_atomic=UPDATE in certain,
                may_read_first=UPDATE in possible,
            )


def _arrays(signature: Signature, kernel: PtxFunction) -> list[tuple[str, tuple[int, int], bool]]:
    """Return each array's path, the parameter and the offset of its address, and whether it is const."""
    loads = {match["name"]: match["register"] for match in _LOAD_OF_A_PARAMETER.finditer(kernel.body)}
    addresses = set(_MADE_AN_ADDRESS.findall(kernel.body))
    arrays = []
    for position, parameter in enumerate(signature.parameters):
        for path, offset, type_ in arrays_in(parameter.name, parameter.type):
            address_at = offset + type_.address_at if isinstance(type_, Strided) else offset
            arrays.append((path, (position, address_at), not type_.writable))
        is_untyped = isinstance(parameter.type, Opaque) and parameter.type.size == ADDRESS_BYTES
        if is_untyped and loads.get(kernel.parameter_names[position]) in addresses:
            arrays.append((parameter.name, (position, 0), False))
    return arrays


def _access(name: str, certain: list[MemoryUse], possible: list[MemoryUse], kernel: Sequence[PtxInstruction]) -> Access:
    kinds = {use.kind for use in certain}
    writes = bool(kinds - {READ})
    reads = {use.position for use in certain if use.kind in (READ, UPDATE)}
    stores = {use.position for use in (*certain, *possible) if use.kind in (WRITE, UNKNOWN_USE)}
    possible_kinds = {use.kind for use in possible}
    return Access(
        name=name,
        may_write=writes or bool(possible_kinds - {READ}),
        writes=writes,
        is_atomic=UPDATE in kinds,
        reads_first=bool(reads) and not _can_reach(stores, kernel, avoiding=reads),
        may_read_first=_first(reads) < _first(stores) or UPDATE in possible_kinds,
        narrowest=min((use.nbytes for use in certain if use.nbytes), default=0),
    )


def _first(positions: set[int | None]) -> float:
    """Return the first in the text. A load that comes before each store may be on every path that can be taken."""
    if None in positions:  # One is in a callee.
        return -1
    return min((position for position in positions if position is not None), default=math.inf)


def _can_reach(targets: set[int | None], kernel: Sequence[PtxInstruction], avoiding: set[int | None]) -> bool:
    """Tell whether a thread can run one of these instructions before any of the others. None is one in a callee."""
    if not targets or None in targets:
        return bool(targets)
    by_label = defaultdict(list)
    for index, instruction in enumerate(kernel):
        for label in instruction.labels:
            by_label[label].append(index)
    seen, waiting = set(), [0]
    while waiting:
        index = waiting.pop()
        if index in seen or index == len(kernel):
            continue
        seen.add(index)
        instruction = kernel[index]
        if index in targets or instruction.opcode == "brx":
            return True
        if instruction.opcode == "bra":
            waiting += by_label[instruction.operand_text.strip()]
        ends_the_path = index in avoiding or instruction.opcode in ("bra", "ret", "exit", "trap")
        if instruction.predicate or not ends_the_path:
            waiting.append(index + 1)
    return False


def digests(signatures: Sequence[Signature], text: str) -> Iterator[tuple[str, str]]:
    """Yield each kernel's name, and a digest of its code, of what it calls, and of the variables that those name."""
    functions = code.functions(text)
    variables = {match["symbol"]: match[0] for match in VARIABLE.finditer(text)}
    for signature in signatures:
        if kernel := functions.get(signature.symbol):
            bodies = "".join(function.body for function in (kernel, *code.callees(kernel, functions).values()))
            definitions = [definition for symbol, definition in variables.items() if symbol in bodies]
            yield signature.name, disk_cache.digest(bodies.replace(signature.symbol, ""), definitions)
