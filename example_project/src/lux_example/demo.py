"""Shows what is embedded, runs kernels on each backend here, and saves pictures of a pipeline and a pyramid."""

import sys
from collections.abc import Callable
from pathlib import Path

import numpy as np

from . import picture, pyramid
from ._kernels import lux, registry
from ._kernels.axpy import axpy
from .contrast import Enhancer
from .functions import add, matmul, softmax, sum
from .reference import Array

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
    a, b = np.random.default_rng(0).random((2, 301, 301), dtype=np.float32)
    powers = np.exp(a)
    calls: dict[str, tuple[Callable[[], Array], Array]] = {
        "axpy": (lambda: axpy.op(a, b, a=2.0), 2 * a + b),
        "add": (lambda: add(a, b), a + b),
        "sum": (lambda: sum(a), np.asarray(a.sum(dtype=np.float64))),
        "softmax": (lambda: softmax(a), powers / powers.sum(axis=1, keepdims=True)),
        "matmul": (lambda: matmul(a, b), a @ b),
    }
    print("\nLargest relative error against NumPy:")
    errors = []
    for backend in backends:
        origin = axpy.load(backend).origin
        for name, (call, expected) in calls.items():
            with lux.options(backend=backend):
                errors.append(np.abs(call() / expected - 1).max())
            print(f"  {name:7} on {backend:7} {errors[-1]:.1e}" + (f"  (origin: {origin})" if name == "axpy" else ""))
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


def draw_pipeline(backends: list[str], path: Path) -> bool:
    image = picture.dim_hills(301, 201)
    results = {backend: Enhancer(image.shape, backend)(image) for backend in backends}
    picture.save_png(path, picture.from_gray(np.hstack([image, *results.values()])))
    print(f"\nSaved {path}: a dim image, then its captured blur, histogram and equalisation on each backend.")
    differences = {backend: np.count_nonzero(result != results["host"]) for backend, result in results.items()}
    for backend, count in differences.items():
        print(f"  {backend:7} differs from the reference in {count} pixels")
    return not any(differences.values())


def main() -> int:
    show_contents()
    print(f"\n{axpy.explain()}")
    backends = working_backends()
    error = compare_with_numpy(backends)
    path = Path(sys.argv[1] if sys.argv[1:] else "pyramid.png")
    is_exact = draw_pipeline(backends, path.with_name("pipeline.png"))
    difference = draw_pyramids(backends, path)
    return 0 if error < 1e-5 and is_exact and difference < 1e-2 else 1
