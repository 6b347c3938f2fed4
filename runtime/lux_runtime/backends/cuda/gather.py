"""The kernel that copies an array with any strides. It is PTX, so that the driver is the only compiler it needs."""

import struct
from typing import Any

from ...launch.allocator import Gather
from ...launch.checked import Launch
from ...launch.program import Program
from ...model.compilation import Compiled
from ...model.description import KernelInfo
from ...model.signature import Field, Opaque, Pointer, Scalar, Signature
from ..device import Device

_AXIS = struct.Struct("<Qq")
_AXES_BYTES = 64 * _AXIS.size  # No array has more axes that are longer than 1.
_BLOCK = 256
_MOVES = {1: "u8", 2: "u16", 4: "u32", 8: "u64", 16: "v2.u64"}  # By width, the type of a load and a store.

# One thread a move. It takes its index apart from the innermost axis on, and the outermost gets what is left.
_PTX = """
.version 6.3
.target sm_75
.address_size 64

.visible .entry lux_gather(
    .param .u64 target, .param .u64 span, .param .u64 first, .param .u64 count, .param .u32 rank,
    .param .align 8 .b8 axes[{axes_bytes}]
) {{
    .reg .pred %is_done;
    .reg .u32 %block, %thread, %axes_left;
    .reg .u64 %index, %count, %to, %from, %first, %axis, %length, %stride, %outer, %position, %low, %high;

    mov.u32 %block, %ctaid.x;
    mov.u32 %thread, %tid.x;
    cvt.u64.u32 %index, %thread;
    mad.wide.u32 %index, %block, {block}, %index;
    ld.param.u64 %count, [count];
    setp.ge.u64 %is_done, %index, %count;
    @%is_done ret;

    ld.param.u64 %to, [target];
    cvta.to.global.u64 %to, %to;
    mad.lo.u64 %to, %index, {width}, %to;
    ld.param.u64 %from, [span];
    cvta.to.global.u64 %from, %from;
    ld.param.u64 %first, [first];
    add.u64 %from, %from, %first;
    ld.param.u32 %axes_left, [rank];
    mov.u64 %axis, axes;
NEXT_AXIS:
    ld.param.u64 %length, [%axis];
    ld.param.u64 %stride, [%axis+8];
    sub.u32 %axes_left, %axes_left, 1;
    setp.eq.u32 %is_done, %axes_left, 0;
    @%is_done bra OUTERMOST;
    div.u64 %outer, %index, %length;
    mul.lo.u64 %position, %outer, %length;
    sub.u64 %position, %index, %position;
    mad.lo.u64 %from, %position, %stride, %from;
    mov.u64 %index, %outer;
    add.u64 %axis, %axis, 16;
    bra NEXT_AXIS;
OUTERMOST:
    mad.lo.u64 %from, %index, %stride, %from;
    ld.global.{move} {value}, [%from];
    st.global.{move} [%to], {value};
    ret;
}}
"""
_PARAMETERS = (
    Field("target", Pointer(element=Opaque(), writable=True)),
    Field("span", Pointer(element=Opaque())),
    Field("first", Scalar(dtype="uint64", size=8)),
    Field("count", Scalar(dtype="uint64", size=8)),
    Field("rank", Scalar(dtype="uint32", size=4)),
    Field("axes", Opaque(size=_AXES_BYTES)),
)


def load(device: Device, width: int) -> Program:
    """Load the kernel whose moves have this many bytes."""
    value = "{%low, %high}" if width == 16 else "%low"
    ptx = _PTX.format(axes_bytes=_AXES_BYTES, block=_BLOCK, width=width, move=_MOVES[width], value=value)
    signature = Signature("gather", "lux_gather", _PARAMETERS)
    info = KernelInfo(label="lux.contiguous", entry_point="gather", origin="ptx", path="lux.contiguous")
    return device.load(Compiled(ptx.encode(), (signature,), targets=("compute_75",)), signature, info)


def checked_launch(program: Program, gather: Gather, stream: int) -> Launch:
    count = gather.target.nbytes // gather.width
    axes = b"".join([_AXIS.pack(*axis) for axis in gather.axes]).ljust(_AXES_BYTES, b"\0")
    args = gather.target.array, gather.span.array, gather.first, count, len(gather.axes), axes
    options: dict[str, Any] = {"threads": count, "block": _BLOCK, "stream": stream or None}
    return program.check(args, options)
