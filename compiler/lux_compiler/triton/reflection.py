"""What a compiled Triton kernel takes and does, from the worker's reply and the kernel's PTX."""

import re
from collections.abc import Iterator
from typing import Any

from lux_runtime import disk_cache
from lux_runtime.model import dtypes, targets
from lux_runtime.model.compilation import Compiled, Request
from lux_runtime.model.errors import CompileError
from lux_runtime.model.signature import Field, Opaque, Pointer, Scalar, Signature, Type
from lux_runtime.model.triton import CLUSTER, PROFILE_POINTER, SCRATCH, SCRATCH_POINTER, SHARED

from .. import ptx
from ..ptx import accesses, code
from ..ptx.addresses import ADDRESS_BYTES

_WARP_THREADS = 32
_WORD_BYTES = 4
_TENSOR_MAP = Opaque(spelling="CUtensorMap", size=128, align=64)
_DESCRIPTOR_STORE = re.compile(r"tt\.descriptor_(?:store|scatter|reduce)[^%]*%([^\s\[,]+)")
_KEEPS_AN_ADDRESS = re.compile(r"tt\.(?:make_tensor_descriptor|addptr|bitcast) %([^\s,]+)")
_LAYOUT = re.compile(r"^#\w+ = (?P<layout>#(?:ttg|ttng)\..*)", re.MULTILINE)


def with_binary(result: Compiled, request: Request, reply: dict[str, Any], cubin: bytes) -> Compiled:
    text = reply["ptx"]
    target, (in_ptx,) = ptx.read(text)
    signature = Signature(
        name=request.entry_points[0],
        symbol=in_ptx.symbol,
        parameters=tuple(_parameters(reply)),
        fixed_block=(_WARP_THREADS * reply["num_warps"], 1, 1),
        constants=tuple(_constants(reply)),
    )
    _check_parameters(signature, in_ptx, request, result.compiler)
    is_ptx = targets.is_ptx(request.target)
    return result.replace(
        data=text.encode("ascii", "replace") if is_ptx else cubin,
        signatures=(_with_accesses(signature, text, reply["ttir"]),),
        targets=(target if is_ptx else target.replace("compute_", "sm_"),),
        layouts=disk_cache.digest(sorted(_LAYOUT.findall(reply["ttgir"]))),
        wide_bytes=_wide_bytes(text),
    )


def _parameters(reply: dict[str, Any]) -> Iterator[Field]:
    for argument in reply["arguments"]:
        if "rank" in argument:
            yield from _of_descriptor(argument)
        else:
            yield Field(argument["path"], _type(argument["type"]))
    yield Field(SCRATCH_POINTER, _type("*uint8"))
    yield Field(PROFILE_POINTER, _type("*uint8"))


def _of_descriptor(descriptor: dict[str, Any]) -> Iterator[Field]:
    path = descriptor["path"]

    def for_each_axis(member: str, dtype: str) -> list[Field]:
        return [Field(f"{path}.{member}[{axis}]", _type(dtype)) for axis in range(descriptor["rank"])]

    if "map" in descriptor:
        yield Field(path, _TENSOR_MAP)
    else:
        yield Field(path, _type(descriptor["type"]))
        yield from for_each_axis("shape", "int64")
        yield from for_each_axis("strides", "int64")
        yield Field(f"{path}.pads_with_nan", _type("bool"))
    yield from for_each_axis("shape", "int32")
    yield from for_each_axis("strides", "int64")


def _type(text: str) -> Type:
    dtype = text.removeprefix("*")
    size = dtypes.SIZES[dtype]
    scalar = Scalar(dtype=dtype, spelling=dtype, size=size, align=size)
    if dtype == text:
        return scalar
    return Pointer(element=scalar, spelling=text, size=ADDRESS_BYTES, align=ADDRESS_BYTES, stride=size, writable=True)


def _constants(reply: dict[str, Any]) -> Iterator[tuple[str, int]]:
    yield SHARED, reply["shared"]
    yield CLUSTER, reply["num_ctas"]
    yield SCRATCH, reply["scratch"]
    for argument in reply["arguments"]:
        if "map" in argument:
            yield f"{argument['path']}.swizzle", argument["map"]["swizzle"]
            for axis, size in enumerate(argument["map"]["box"]):
                yield f"{argument['path']}.box[{axis}]", size


def _check_parameters(signature: Signature, in_ptx: Signature, request: Request, compiler: str) -> None:
    """Refuse a binary that takes other parameters than we would pass, as that of another release of Triton may."""
    expected = [parameter.type.size for parameter in signature.parameters]
    actual = [parameter.type.size or ADDRESS_BYTES for parameter in in_ptx.parameters]
    if expected != actual:
        message = (
            f"{compiler} gave {signature.name} parameters of {actual} bytes, where {expected} were expected."
            " It passes arguments in a way that hatch-lux does not know: use Triton 3.6"
        )
        raise CompileError.at(request.sources.main, None, message)


def _stored_by_descriptors(ttir: str, names: set[str]) -> set[str] | None:
    """Return the parameters that a descriptor's store goes to, or None if the way to one is not a straight one."""
    found = set()
    waiting = _DESCRIPTOR_STORE.findall(ttir)
    while waiting:
        name = waiting.pop()
        definitions = re.findall(rf"%{re.escape(name)}(?::\d+)? = (.*)", ttir)
        sources = [_KEEPS_AN_ADDRESS.match(definition) for definition in definitions]
        if not all(sources) or not (sources or name in names) or ttir.count("tt.func") > 1:
            return None
        waiting += [source[1] for source in sources if source]
        found.add(name)
    return found


def _with_accesses(signature: Signature, text: str, ttir: str) -> Signature:
    names = {parameter.name for parameter in signature.parameters}
    (signature,) = accesses.added_to([signature], text, _stored_by_descriptors(ttir, names))
    parameters = []
    for parameter in signature.parameters:
        access = signature.access(parameter.name)
        if access and isinstance(parameter.type, (Pointer, Opaque)):
            parameter = parameter.replace(type=parameter.type.replace(writable=access.may_write))
        parameters.append(parameter)
    return signature.replace(parameters=tuple(parameters))


def _wide_bytes(text: str) -> int:
    """Add up the bytes of the loads, stores and asynchronous copies of global memory that move more than a word."""
    total = 0
    for function in code.functions(text).values():
        for instruction in code.instructions(function):
            modifiers = instruction.modifiers
            size = 0
            if instruction.opcode in ("ld", "st") and "global" in modifiers:
                size = instruction.lanes * instruction.lane_bytes
            elif instruction.opcode == "cp" and modifiers[:2] in (["async", "ca"], ["async", "cg"]):
                size = int(instruction.operands[2], 0)
            if size > _WORD_BYTES:
                total += size
    return total
