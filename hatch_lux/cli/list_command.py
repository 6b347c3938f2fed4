"""`lux list`: what a generated package or a wheel holds."""

import json
import os
from argparse import Namespace
from collections.abc import Iterator
from typing import Any

from lux_compiler.build_time import languages
from lux_runtime.backends import BACKENDS, EMULATORS, backend_of_files
from lux_runtime.model import targets
from lux_runtime.model.compilation import FILE_TYPES
from lux_runtime.model.description import CompiledVariant, EntryPointInfo, Implementation
from lux_runtime.ops.tables.info import OpInfo
from lux_runtime.package.stored import StoredFamily, load_families

from .packages import Wheel, importable

_CAPABILITIES = {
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
_COVERAGE_LABELS = {"cubin": "by a cubin", "ptx": "by PTX", "none": "not covered"}
_CPU_LABELS = {"ptx": "by PTX and a C compiler", "source": "by NVRTC and a C compiler", "none": "not covered"}

Row = dict[str, Any]


def run(options: Namespace) -> int:
    rows = [row for family in _families(options.package) for row in _Lister(family).rows()]
    if options.json:
        print(json.dumps({"kernels": rows}, indent=2))
    else:
        print("\n".join(line for row in rows for line in _lines(row)))
    return 0


def _families(name: str) -> list[StoredFamily]:
    if not name.lower().endswith(".whl") and not os.path.isfile(name):
        return load_families(importable(name))
    wheel = Wheel(name)
    return [family for package in wheel.packages for family in load_families(package, wheel.read)]


class _Lister:
    def __init__(self, family: StoredFamily) -> None:
        self.family = family
        self.binaries: dict[str, tuple[int, dict[str, int]]] = {}  # By key: its size, and each kernel's registers.

    def rows(self) -> Iterator[Row]:
        for info in map(self.family.info, self.family.entry_point_names()):
            for implementation in info.implementations:
                yield self.row(info, implementation)

    def row(self, info: EntryPointInfo, implementation: Implementation) -> Row:
        file_type = FILE_TYPES[implementation.file_type]
        built = {target for build in implementation.builds for target, _ in build.binaries}
        gpus = {}
        if BACKENDS[file_type.backend].has_targets:
            gpus = {name: _coverage(built, capability) for name, capability in _CAPABILITIES.items()}
        variants = [
            {"variant": _variant_text(info, build), "binaries": list(self.binaries_of(build))}
            for build in implementation.builds
        ]
        return {
            "module": self.family.module,
            "family": info.family,
            "entry_point": info.name,
            "language": file_type.language,
            "stage": implementation.declaration.stage,
            "parameters": list(map(str, info.parameters(implementation))),
            "has_source": bool(implementation.files) and not file_type.magic,
            "variants": variants,
            "gpus": gpus,
            "cpu": _cpu_coverage(implementation, built),
            "guards": [guard.reason for guard in info.guards if backend_of_files(guard.backend) == file_type.backend],
            "op": info.contract and _contract(OpInfo(info, info.contract), file_type.backend),
        }

    def binaries_of(self, build: CompiledVariant) -> Iterator[Row]:
        for target, key in build.binaries:
            if key not in self.binaries:
                data = self.family.binary(key)
                self.binaries[key] = len(data), {} if target in targets.CPU else languages.registers(data)
            size, registers = self.binaries[key]
            yield {"target": target, "bytes": size, "registers": registers.get(build.signature.symbol)}


def _variant_text(info: EntryPointInfo, build: CompiledVariant) -> str:
    text = str(info.axes.specialize(build.variant))
    return f"{text} (profile {build.variant.profile})" if build.variant.profile else text


def _contract(op: OpInfo, backend: str) -> Row:
    contract = op.contract
    return {
        "signature": str(op.signature()),
        "inputs": {spec.name: spec.text for spec in contract.inputs},
        "outputs": {spec.name: spec.text for spec in contract.outputs},
        "optional": [spec.name for spec in contract.inputs if spec.is_optional],
        "mutates": [spec.name for spec in contract.inputs if spec.is_written],
        "zeroed": [spec.name for spec in contract.outputs if spec.is_zeroed],
        "values": {name: expression.text for name, expression in op.values.items()},
        "fields_left_zero": [path for path in op.binding.unfilled() if not path.is_parameter],
        "requires": [condition.text for condition in contract.requires],
        "launch": {name: option.expression.text for name, option in contract.options_on(backend).items()},
        "backward": contract.backward,
    }


def _coverage(built: set[str], capability: int) -> str:
    fitting = targets.ranked(built, capability)
    if not fitting:
        return "none"
    return "ptx" if targets.is_ptx(fitting[0]) else "cubin"


def _cpu_coverage(implementation: Implementation, built: set[str]) -> Row | None:
    """Return the systems that it is precompiled for on the CPU, and what any other would translate."""
    if implementation.backend not in EMULATORS:
        return None
    otherwise = "source" if implementation.files and not FILE_TYPES[implementation.file_type].is_compiled else "none"
    return {
        "targets": [target for target in targets.CPU if target in built],
        "otherwise": "ptx" if targets.ranked_for_cpu(built) else otherwise,
    }


def _lines(row: Row) -> Iterator[str]:
    traits = [row["language"]]
    if row["stage"] != "compute":
        traits.append(row["stage"])
    if not row["has_source"]:
        traits.append("no source")
    yield f"{row['family']}.{row['entry_point']}({', '.join(row['parameters'])})  [{', '.join(traits)}]"
    if row["op"]:
        yield from _contract_lines(row["op"])
    for variant in row["variants"]:
        yield f"    {variant['variant']}: {', '.join(map(_binary_text, variant['binaries'])) or 'loaded from source'}"
    for coverage, label in _COVERAGE_LABELS.items():
        gpus = [name for name, covered_by in row["gpus"].items() if covered_by == coverage]
        if gpus:
            yield f"    GPUs {label}: {', '.join(gpus)}"
    if cpu := row["cpu"]:
        precompiled = f"precompiled for {', '.join(cpu['targets'])}; elsewhere " if cpu["targets"] else ""
        yield f"    CPUs: {precompiled}{_CPU_LABELS[cpu['otherwise']]}"
    for reason in row["guards"]:
        yield f"    guarded: {reason}"


def _contract_lines(op: Row) -> Iterator[str]:
    yield f"    op{op['signature']}"
    texts = {key: ", ".join(op[key]) for key in ("optional", "mutates", "zeroed", "requires", "fields_left_zero")}
    for key in ("values", "launch"):
        texts[key] = "; ".join(f"{name} = {text}" for name, text in op[key].items())
    for key, text in (*texts.items(), ("backward", op["backward"])):
        if text:
            yield f"        {key.replace('_', ' ')}: {text}"


def _binary_text(binary: Row) -> str:
    text = f"{binary['target']} {binary['bytes'] / 1024:.1f} KiB"
    return f"{text} ({binary['registers']} registers)" if binary["registers"] else text
