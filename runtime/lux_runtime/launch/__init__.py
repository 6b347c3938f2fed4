"""What a launch is on every backend: its options, its plan, its checks, and the kernel that a caller holds."""

OPTION_NAMES = ("threads", "grid", "block", "shared", "stream", "backend", "cooperative", "cluster", "pdl")
SIZE_OPTIONS = ("threads", "grid", "block", "shared")  # A fast path or a plan works these out, and fixes any other.

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence
    from typing import Literal, SupportsIndex, TypedDict

    from .device_array import Array

    Sizes = SupportsIndex | Sequence[SupportsIndex] | None

    class Options(TypedDict, total=False):
        """The launch options. Generated stubs of every format import it from here."""

        threads: Sizes
        grid: Sizes | Array
        block: Sizes
        shared: SupportsIndex | None
        stream: object
        backend: Literal["cuda", "webgpu", "metal", "host", "cpu"] | str | None
        cooperative: bool | None
        cluster: Sizes
        pdl: bool | None
