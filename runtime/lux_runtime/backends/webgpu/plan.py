"""WebGPU's own rules for a launch."""

from __future__ import annotations

from ...interop.view import WORD_BYTES
from ...launch.checks import Check
from ...launch.plan import make_plan, without_cuda_options
from ...model.signature import is_writable
from .arguments import SAME_DEVICE

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator

    from ...launch.allocator import Allocator
    from ...launch.plan import LaunchPlan
    from ...model.description import KernelInfo
    from ...model.signature import Field, Signature

_MAX_THREADS_ALONG_X = 2**32 - 1
_NO_PADDING = "one or more times 4 bytes: a buffer is padded to that, which would mislead arrayLength"
_FOR_KERNELS_THAT_MEASURE = (
    Check("nbytes", "is at least", WORD_BYTES, _NO_PADDING, "{value} bytes", unless_empty=True),
    Check("nbytes", "is a multiple of", WORD_BYTES, _NO_PADDING, "{value} bytes", unless_empty=True),
)
_HAS_ITS_LAST_WORD = Check(
    "shares_last_word",
    "is false",
    None,
    "a slice that ends at a multiple of 4 bytes or with its array, since WebGPU writes whole words",
    "one of {subject.nbytes} bytes",
)


def plan_for(device: Allocator, signature: Signature, info: KernelInfo, is_wgsl: bool) -> LaunchPlan:
    limits = device.native.limits
    max_bytes, alignment = limits["max-storage-buffer-binding-size"], limits["min-storage-buffer-offset-alignment"]
    fits = f"at most the device's max-storage-buffer-binding-size, {max_bytes:,} bytes"
    is_aligned = (
        f"a slice that starts at a multiple of {alignment} bytes, the device's min-storage-buffer-offset-alignment "
        "(256 suits every device), or a .copy() of it"
    )
    for_all = (
        Check("device", "equals", device.native, SAME_DEVICE, "one on another"),
        Check("nbytes", "is at most", max_bytes, fits, "{value:,}"),
        Check("first_byte", "is a multiple of", alignment, is_aligned, "one that starts at byte {value}"),
        *(_FOR_KERNELS_THAT_MEASURE if signature.measures_arrays else ()),
    )

    def array_checks(parameter: Field) -> tuple[Check, ...]:
        return (*for_all, _HAS_ITS_LAST_WORD) if is_writable(parameter.type) else for_all

    grid_checks = _grid_checks(limits["max-compute-workgroups-per-dimension"], signature, is_wgsl)
    return make_plan(
        f"{info.label} on {device.backend}",
        signature,
        order=info.order,
        array_checks=array_checks,
        geometry_checks=(*without_cuda_options(device.backend), *grid_checks),
    )


def _grid_checks(max_groups: int, signature: Signature, is_wgsl: bool) -> Iterator[Check]:
    """Along x, WGSL is dispatched in parts."""
    need = f"the grid must be within the device's max-compute-workgroups-per-dimension of {max_groups}"
    for axis in "yz" if is_wgsl else "xyz":
        yield Check(f"grid_{axis}", "is at most", max_groups, f"{need} along {axis}", "{subject.grid}")
    if is_wgsl:
        longest = _MAX_THREADS_ALONG_X // signature.fixed_block[0]
        need = f"a u32 must count the threads along x, so the grid can have {longest:,} there"
        yield Check("grid_x", "is at most", longest, need, "{subject.grid}")
