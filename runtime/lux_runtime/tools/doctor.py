"""What this machine has for running kernels, and how to mend what it lacks."""

from __future__ import annotations

import io
import json
import os
import sys
from collections.abc import Callable, Sequence
from functools import partial

from .. import disk_cache
from ..backends import WITH_KERNELS, devices
from ..compiling import compiler
from ..model import VERSION
from ..model.errors import BackendUnavailable, LuxError
from ..model.record import Record
from ..package.entry_point import EntryPoint
from ..package.stored import family_names, load_families


class Finding(Record):
    name: str
    ok: bool
    detail: str


def _runtime() -> str:
    return f"lux_runtime {VERSION} on Python {sys.version.split()[0]}"


def _device(backend: str) -> str:
    return devices.open_device(backend).describe()


def _toolchains() -> dict[str, Callable[[], str]]:
    try:
        return compiler("a compile").toolchains()
    except BackendUnavailable:
        return {"compiler": lambda: 'none, since this package has runtime = "minimal"'}


def _cache() -> str:
    try:
        disk_cache.private_folder("entries", create=False)
    except FileNotFoundError:
        pass
    except OSError as error:
        raise LuxError(f"{error}: set LUX_CACHE_DIR to a folder of your own") from None
    sizes = [size for _, size, _ in disk_cache.entries()]
    return f"{len(sizes)} entries, {sum(sizes) / 2**20:.1f} of {disk_cache.limit() >> 20} MiB, in {disk_cache.home()}"


def _settings() -> str:
    settings = [f"{name}={value}" for name, value in sorted(os.environ.items()) if name.startswith("LUX_")]
    return " ".join(settings) or "no LUX_ variable is set"


def findings() -> list[Finding]:
    checks: dict[str, Callable[[], str]] = {"runtime": _runtime}
    checks |= {backend: partial(_device, backend) for backend in WITH_KERNELS}
    checks |= _toolchains()
    checks |= {"cache": _cache, "settings": _settings}
    return [_finding(name, check) for name, check in checks.items()]


def _finding(name: str, check: Callable[[], str]) -> Finding:
    try:
        return Finding(name=name, ok=True, detail=check())
    except LuxError as error:
        return Finding(name=name, ok=False, detail=str(error))


def report(package: str | None = None, as_json: bool = False) -> str:
    """With a generated package, also where each of its kernels would run."""
    checks = findings()
    if package and family_names(package, "cuda"):
        from ..backends.cuda.native import loading as native_launcher  # A minimal bundle has it only for CUDA.

        checks.append(Finding(name="launcher", ok=True, detail=native_launcher.describe(package)))
    families = load_families(package) if package else []
    kernels = [EntryPoint(family, name).explain() for family in families for name in family.entry_point_names()]
    if as_json:
        return json.dumps({"checks": [finding.to_plain() for finding in checks], "kernels": kernels}, indent=2)
    lines = [f"{finding.name:9} {'ok' if finding.ok else 'missing':8} {finding.detail}" for finding in checks]
    return "\n\n".join(["\n".join(lines), *kernels])


def main(package: str, arguments: Sequence[str]) -> int:
    """Print the report for a package, and return the exit status.

    Example:
        python -m mypkg._kernels --json
    """
    if list(arguments) not in ([], ["--json"]):
        print(f"usage: python -m {package} [--json]", file=sys.stderr)
        return 2
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # A pipe on Windows has a code page.
    try:
        print(report(package, as_json=bool(arguments)))
    except LuxError as error:
        print(f"error: {error}", file=sys.stderr)
        return 1
    return 0
