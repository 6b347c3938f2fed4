import json
import os
from argparse import Namespace
from collections.abc import Iterator
from typing import Any

from lux_runtime import compiler as languages
from lux_runtime.compiler.cubin import Cubin
from lux_runtime.model import targets
from lux_runtime.model.description import Build, Entry, Implementation
from lux_runtime.package.family import Family, imported
from lux_runtime.package.registry import family_names, load_family

from .packages import Wheel, importable

_GPUS = {
    "V100": 70,
    "T4": 75,
    "A100": 80,
    "RTX 30": 86,
    "RTX 40/L4": 89,
    "H100/H200": 90,
    "B200": 100,
    "B300": 103,
    "RTX 50": 120,
}


def run(options: Namespace) -> int:
    is_wheel = options.package.lower().endswith(".whl") or os.path.isfile(options.package)
    wheel = Wheel(options.package) if is_wheel else None
    packages, read = (wheel.packages, wheel.read) if wheel else ([importable(options.package)], imported)
    families = [load_family(package, name, read) for package in packages for name in family_names(package, None, read)]
    rows = [
        _kernel(family, entry, found)
        for family in families
        for entry in family.description.entries
        for found in entry.implementations
    ]
    if options.json:
        print(json.dumps({"kernels": rows}, indent=2))
    else:
        print(*(line for row in rows for line in _lines(row)), sep="\n")
    return 0


def _kernel(family: Family, entry: Entry, found: Implementation) -> dict[str, Any]:
    format = languages.FORMATS[found.format]
    built = {target for build in found.builds for target, _ in build.binaries}
    return {
        "module": family.module,
        "family": family.description.name,
        "entry_point": entry.name,
        "language": format.language,
        "stage": found.declaration.stage,
        "parameters": [str(parameter) for parameter in entry.parameters(found)],
        "has_source": bool(found.files) and not format.magic,
        "variants": [
            {"variant": str(entry.axes.choice(build.variant)), "binaries": list(_binaries(family, build))}
            for build in found.builds
        ],
        "gpus": {name: _coverage(built, capability) for name, capability in _GPUS.items() if format.backend == "cuda"},
        "guards": [guard.reason for guard in entry.guards if guard.backend == format.backend],
    }


def _binaries(family: Family, build: Build) -> Iterator[dict[str, Any]]:
    for target, key in build.binaries:
        data = family.binary(key)
        registers = Cubin(data).registers().get(build.signature.symbol) if data.startswith(b"\x7fELF") else None
        yield {"target": target, "bytes": len(data), "registers": registers}


def _coverage(built: set[str], capability: int) -> str:
    ranked = targets.ranked(built, capability)
    return "none" if not ranked else "ptx" if targets.is_ptx(ranked[0]) else "cubin"


def _lines(row: dict[str, Any]) -> Iterator[str]:
    traits = [row["language"], *[row["stage"]] * (row["stage"] != "compute"), *["no source"] * (not row["has_source"])]
    yield f"{row['family']}.{row['entry_point']}({', '.join(row['parameters'])})  [{', '.join(traits)}]"
    for variant in row["variants"]:
        sizes = (
            f"{it['target']} {it['bytes'] / 1024:.1f} KiB"
            + (f" ({it['registers']} registers)" if it["registers"] else "")
            for it in variant["binaries"]
        )
        yield f"    {variant['variant']}: {', '.join(sizes) or 'loaded from source'}"
    for kind, label in (("cubin", "by a cubin"), ("ptx", "by PTX"), ("none", "not covered")):
        if gpus := [name for name, coverage in row["gpus"].items() if coverage == kind]:
            yield f"    GPUs {label}: {', '.join(gpus)}"
    yield from (f"    guarded: {reason}" for reason in row["guards"])
