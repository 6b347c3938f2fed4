"""A pipeline on 8-bit gray images, written once over ops, for every backend."""

from typing import Any

from ._kernels import lux
from ._kernels.gray import blur, histogram, levels, remap


def enhance(image: Any) -> Any:
    """Blur away the noise, then equalise the histogram. The result is of the image's library, and on its device."""
    smooth = blur.op(image)
    table = levels.op(histogram.op(smooth))
    return remap.op(smooth, table)


class Enhancer:
    """`enhance` for many frames of one shape. It is checked once, and each frame is one CUDA graph or one submit."""

    def __init__(self, shape: tuple[int, int], backend: str | None = None) -> None:
        self._frame = lux.empty(shape, "uint8", backend)
        with lux.capture() as self._steps:
            self._result = enhance(self._frame)

    def __call__(self, frame: Any) -> Any:
        self._frame.write(frame)
        self._steps()
        return self._result.numpy()
