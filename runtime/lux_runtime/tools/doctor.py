"""What this machine has for running kernels, and how to mend what it lacks."""

from __future__ import annotations

import json
import os
import sys
from collections.abc import Callable, Sequence

from .. import __version__, backends
from ..compiler import disk_cache, metal
from ..compiler.cuda import toolkit
from ..model.errors import LuxError
from ..model.record import Record
from ..package.registry import family_names, load_family


class Finding(Record):
    name: str
    ok: bool
    detail: str


def _nvcc() -> str:
    if not toolkit.nvcc():
        raise LuxError("not on PATH. Only files with much host code need it; it comes with the CUDA toolkit")
    return f"{toolkit.nvcc_version()} at {toolkit.nvcc()}"


def _cache() -> str:
    try:
        disk_cache.private_folder("entries", create=False)
    except FileNotFoundError:
        pass
    except OSError as error:
        raise LuxError(f"{error}: set LUX_CACHE_DIR to a folder of your own") from None
    sizes = [size for _, size, _ in disk_cache.entries()]
    return f"{len(sizes)} entries, {sum(sizes) / 2**20:.1f} of {disk_cache.limit() >> 20} MiB, in {disk_cache.home()}"


def findings() -> list[Finding]:
    checks: dict[str, Callable[[], str]] = {
        "runtime": lambda: f"lux_runtime {__version__} on Python {sys.version.split()[0]}",
        "cuda": lambda: backends.open_device("cuda").describe(),
        "webgpu": lambda: backends.open_device("webgpu").describe(),
        "metal": lambda: backends.open_device("metal").describe(),
        "nvrtc": lambda: toolkit.nvrtc() and toolkit.nvrtc_version(),
        "nvcc": _nvcc,
        **({"xcrun": metal.toolchain} if sys.platform == "darwin" else {}),
        "cache": _cache,
    }
    found = []
    for name, check in checks.items():
        try:
            found.append(Finding(name, True, check()))
        except LuxError as error:
            found.append(Finding(name, False, str(error)))
    settings = [f"{name}={value}" for name, value in sorted(os.environ.items()) if name.startswith("LUX_")]
    return [*found, Finding("settings", True, " ".join(settings) or "no LUX_ variable is set")]


def report(package: str | None = None, as_json: bool = False) -> str:
    """With a generated package, also where each of its kernels would run."""
    found = findings()
    families = [load_family(package, name) for name in family_names(package)] if package else []
    kernels = [family.entry_point(entry.name).explain() for family in families for entry in family.description.entries]
    if as_json:
        return json.dumps({"checks": [finding.to_plain() for finding in found], "kernels": kernels}, indent=2)
    lines = [f"{it.name:9} {'ok' if it.ok else 'missing':8} {it.detail}" for it in found]
    return "\n\n".join(["\n".join(lines), *kernels])


def main(package: str, arguments: Sequence[str]) -> int:
    """`python -m mypkg._kernels [--json]`"""
    if list(arguments) not in ([], ["--json"]):
        print(f"usage: python -m {package} [--json]", file=sys.stderr)
        return 2
    print(report(package, as_json=bool(arguments)))
    return 0
