"""Runs the kernel on a GPU, or else on the CPU, and compares it with its reference."""

import numpy

from ._kernels import lux
from ._kernels.rms_norm import rms_norm


def main() -> None:
    rng = numpy.random.default_rng()
    x, weight = rng.standard_normal((5, 3000), "float32"), rng.standard_normal(3000, "float32")
    backend = "cuda" if rms_norm.load().backend == "cuda" else "cpu"
    with lux.options(jit=False):
        difference = abs(rms_norm.op(x, weight, backend=backend) - rms_norm.op(x, weight, backend="host")).max()
    print(f"rms_norm on {backend} differs from its reference by {difference:.1e}")


if __name__ == "__main__":
    main()
