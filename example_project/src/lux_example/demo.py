"""Shows what is embedded, runs kernels on each backend here, and saves a picture of an image pyramid."""

import sys
from pathlib import Path

import numpy as np

from . import picture, pyramid
from ._kernels import lux, registry
from ._kernels.axpy import axpy
from ._kernels.binary_add import add

LEVELS = (0, 1, 2.5, 4)


def show_contents() -> None:
    print("Embedded in this package:")
    for backend in ("cuda", "webgpu", "metal"):
        kernels = list(registry(backend))
        targets = dict.fromkeys(binary.target for kernel in kernels for binary in kernel.binaries)
        print(f"  {backend}: {', '.join(kernel.entry_point for kernel in kernels)} ({', '.join(targets) or 'source'})")


def working_backends() -> list[str]:
    found = []
    for backend in ("cuda", "webgpu", "host"):
        try:
            axpy.load(backend)
            found.append(backend)
        except lux.BackendUnavailable:
            continue
    return found


def compare_with_numpy(backends: list[str]) -> float:
    n = 100_003
    x, y = np.random.default_rng(0).standard_normal((2, n), dtype=np.float32)
    print("\nLargest error against NumPy:")
    errors = []
    for backend in backends:
        scaled, added = np.full((2, n), np.nan, np.float32)
        axpy(2.0, x, y, scaled, n, threads=n, backend=backend)
        add(x, y, added, n, threads=n, backend=backend)
        for kernel, got, expected in ((axpy, scaled, 2 * x + y), (add, added, x + y)):
            errors.append(np.abs(got - expected).max())
            print(f"  {kernel.__name__:5} on {backend:7} {errors[-1]:.1e}  (origin: {kernel.load(backend).origin})")
    return float(np.max(errors))


def draw_pyramids(backends: list[str], path: Path) -> float:
    image = picture.rings(301, 200)
    strips = {}
    for backend in backends:
        try:
            strips[backend] = np.hstack(pyramid.views(image, LEVELS, backend))
        except ImportError as error:
            print(f"\nNo pyramid on {backend}: {error}. Install lux-example[{backend}].")
    picture.save_png(path, np.vstack(list(strips.values())))
    print(f"\nSaved {path}: levels {', '.join(map(str, LEVELS))} of an image pyramid, one row for each backend.")
    differences = {backend: np.abs(strip - strips["host"]).max() for backend, strip in strips.items()}
    for backend, difference in differences.items():
        print(f"  {backend:7} differs from the reference by {difference:.1e}")
    return float(np.max(list(differences.values())))


def main() -> int:
    show_contents()
    print(f"\n{axpy.explain()}")
    backends = working_backends()
    error = compare_with_numpy(backends)
    difference = draw_pyramids(backends, Path(sys.argv[1] if sys.argv[1:] else "pyramid.png"))
    return 0 if error < 1e-5 and difference < 1e-2 else 1
