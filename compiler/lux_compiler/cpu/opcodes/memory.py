"""Moves, loads, stores, and addresses."""

from ..instruction import Instruction, opcode, whole_local_address
from ..types import PRED, TYPES, U64, PtxType, Unsupported

SCOPES = ("cta", "gpu", "sys")
_CACHE_OPERATORS = ("ca", "cg", "cs", "lu", "wb", "wt", "nc")
_PRIORITIES = ("evict_normal", "evict_unchanged", "evict_first", "evict_last", "no_allocate")
_CACHE_HINTS = (
    *(f"{level}::{priority}" for level in ("L1", "L2") for priority in _PRIORITIES),
    *(f"L2::{size}B" for size in (64, 128, 256)),
)


@opcode("mov")
def move(instruction: Instruction) -> None:
    """Copy a value, pack a vector into one, or unpack one into a vector."""
    type_ = instruction.take_type()
    targets, sources = instruction.elements(0), instruction.elements(1)
    if len(targets) == len(sources) == 1:
        instruction.write(targets[0], type_, instruction.read(sources[0], type_))
        return
    count = max(len(targets), len(sources))
    part = TYPES.get(f"b{type_.bits // count}")
    if not part:
        raise Unsupported(f"a .{type_.name} in {count} parts")
    whole = type_.unsigned
    shifts = range(0, whole.bits, part.bits)
    if len(sources) > 1:
        values = zip(instruction.read_vector(1, part), shifts, strict=True)
        instruction.write(0, whole, " | ".join(f"({whole.c}){value} << {shift}" for value, shift in values))
    else:
        value = instruction.read(1, whole)
        instruction.write_vector(0, part, [f"{value} >> {shift}" for shift in shifts])


@opcode("ld", "ldu")
def load(instruction: Instruction) -> None:
    space, lanes, type_ = _take_shape(instruction)
    is_strong = _take_order(instruction, "acquire", "cv")
    take_cache_hints(instruction, 2)
    access = "LUX_READ | LUX_STRONG" if is_strong else "LUX_READ"
    address = instruction.let(U64, instruction.address(1, space))
    if is_strong:
        _keep_step(instruction, address)
    instruction.check(address, space, lanes * type_.nbytes, access)
    if not is_strong:
        values = [f"((lux_any_{type_.c} *){address})[{lane}]" for lane in range(lanes)]
        instruction.write_vector(0, type_, values)
        return
    instruction.emit(f"_Alignas(16) {type_.c} loaded[{lanes}];")
    instruction.emit(f"lux_load_strong(t, loaded, {address}, sizeof loaded);")
    instruction.write_vector(0, type_, [f"loaded[{lane}]" for lane in range(lanes)])


@opcode("st")
def store(instruction: Instruction) -> None:
    space, lanes, type_ = _take_shape(instruction)
    order = _take_order(instruction, "release")
    take_cache_hints(instruction, 2)
    address = instruction.let(U64, instruction.address(0, space))
    values = instruction.read_vector(1, type_, lanes)
    if order:
        _keep_step(instruction, address)
    if order == "release":
        instruction.emit(f"lux_release(t, {int('cta' in instruction.statement.modifiers)});")
    if order or instruction.function.module.checks:
        instruction.emit(f"_Alignas(16) {type_.c} stored[] = {{{', '.join(values)}}};")
    access = "LUX_WRITE | LUX_STRONG" if order else "LUX_WRITE"
    instruction.check(address, space, lanes * type_.nbytes, access, "stored")
    if order:
        instruction.emit(f"lux_store_strong({address}, stored, sizeof stored);")
        return
    for lane, value in enumerate(values):
        instruction.emit(f"((lux_any_{type_.c} *){address})[{lane}] = {value};")


def _take_shape(instruction: Instruction) -> tuple[str, int, PtxType]:
    type_ = instruction.take_type()
    if type_ == PRED:
        raise Unsupported("the type .pred")
    return instruction.take_space(), instruction.take_lanes(), type_


def _take_order(instruction: Instruction, *others: str) -> str:
    """Take the modifiers of the memory model. Return the one that makes the access strong, if there is one."""
    instruction.take("weak")
    instruction.take("mmio")
    order = instruction.take("volatile", "relaxed", *others)
    if order:
        instruction.take(*SCOPES)  # The host's atomics have the widest.
    return order


def _keep_step(instruction: Instruction, address: str) -> None:
    instruction.function.waits = True
    if "volatile" in instruction.statement.modifiers:
        instruction.emit(f"lux_keep_step(t, {address});")


def take_cache_hints(instruction: Instruction, policy_position: int) -> None:
    """Take the modifiers that only steer a GPU's caches, and the operand that one of them has."""
    while instruction.take(*_CACHE_OPERATORS, *_CACHE_HINTS):
        pass
    if instruction.take("L2::cache_hint"):
        instruction.read(policy_position, U64)


@opcode("prefetch", "prefetchu")
def prefetch(instruction: Instruction) -> None:
    instruction.take("L1", "L2")
    take_cache_hints(instruction, 1)
    instruction.emit(f"__builtin_prefetch((void *){instruction.address(0, instruction.take_space())});")


@opcode("createpolicy")
def create_cache_policy(instruction: Instruction) -> None:
    instruction.require("fractional", "range", "cvt")
    instruction.take("global", "L2")
    take_cache_hints(instruction, 1)
    for position in range(1, instruction.operand_count):
        instruction.text(position)
    instruction.write(0, instruction.take_type("b64"), "0")  # The value is opaque.


@opcode("cvta")
def convert_address(instruction: Instruction) -> None:
    """Convert to or from a generic address, which is the host's. Only shared memory has addresses of its own."""
    is_from_generic = instruction.take("to")
    space = _require_space(instruction)
    type_ = instruction.take_type("u64")
    address = instruction.read(1, type_)
    if space == "shared":
        address = f"{address} - shared" if is_from_generic else f"shared + (u32){address}"
    elif space == "local" and not is_from_generic:
        address = whole_local_address(address)
    instruction.write(0, type_, address)


@opcode("isspacep")
def is_in_space(instruction: Instruction) -> None:
    space = _require_space(instruction)
    instruction.write(0, PRED, f"lux_is_{space}(w, {instruction.read(1, U64)})")


def _require_space(instruction: Instruction) -> str:
    space = instruction.take_space()
    if not space:
        raise Unsupported(f"the state space in .{'.'.join(instruction.modifiers)}")
    return space
