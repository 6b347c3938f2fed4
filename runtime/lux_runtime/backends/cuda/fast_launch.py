"""One launch of a fast path: its parameter block, and its grid and other options."""

from __future__ import annotations

import struct
from typing import Any

from ...launch import SIZE_OPTIONS
from ...launch.checked import Launch
from ...launch.fast_source import Attributes, NoFastPath
from ...launch.program import Program
from ...model.signature import triple
from .fast_arguments import ArgumentWriter, ArrayReader
from .function import SIZE_BYTES, BufferLayout, Function


def _is_constant(expression: str) -> bool:
    return not any(character.isalpha() for character in expression)


class CudaLaunch(ArgumentWriter):
    def __init__(self, source: ArrayReader, program: Program, sample: Launch) -> None:
        super().__init__(source, program, sample)
        self.program = program
        self.sample = sample
        self.function: Function = vars(program)["function"]
        self.function.opt_in(sample.geometry)  # An empty sample has not done so.
        self.layout = BufferLayout(self.function, program.plan, sample.geometry)

    def read_options(self) -> None:
        """Check the options of a plain launch, which are in variables of their names."""
        sizes = {}
        for name, value in self.sample.options.given.items():
            if value is not None and name in SIZE_OPTIONS:
                sizes[name] = self._integer_parts(name, value)
            elif value is None or name != "stream":
                self._require_same(name, value)
        self.write_sizes(sizes)

    def _require_same(self, name: str, value: Any) -> None:
        """Require an option to be as in the sample. Its class counts too, since 2 == 2.0 and 1 == True."""
        source = self.source
        if value is None or type(value) is bool:
            source.conditions.append(f"{name} is {value}")
        elif type(value) is str:
            source.conditions.append(f"{name} == {source.constant(value)}")
        else:
            sizes = value if type(value) is tuple else (value,)
            for part, size in zip(self._integer_parts(name, value), sizes, strict=True):
                source.conditions.append(f"{part} == {source.constant(size)}")

    def _integer_parts(self, name: str, value: Any) -> list[str]:
        """Return an expression for each number of an option that is an int or a tuple, as the sample's is."""
        if type(value) is int:
            parts = [name]
        elif type(value) is tuple:
            self.source.conditions.append(f"type({name}) is tuple and len({name}) == {len(value)}")
            parts = [f"{name}[{axis}]" for axis in range(len(value))]
        else:
            raise NoFastPath
        self.source.conditions += [f"type({part}) is int" for part in parts]
        return parts

    def write_sizes(self, sizes: dict[str, list[str]]) -> None:
        options, plan = self.sample.options, self.program.plan
        block = self._positive(sizes["block"]) if "block" in sizes else list(map(str, plan.default_block(options)))
        if "grid" in sizes:
            grid = self._positive(sizes["grid"])
        else:
            grid = self._grid_for(self._positive(sizes["threads"]), block, options.cluster)
        (shared,) = sizes.get("shared", ["0"])
        if not _is_constant(shared):  # Only the checked path opts in to more.
            allowed = f"{self.source.constant(self.function)}.allowed_shared_bytes"
            self.source.conditions.append(f"0 <= {shared} <= {allowed}")
        attributes: Attributes = {
            "grid_x": grid[0],
            "grid_y": grid[1],
            "grid_z": grid[2],
            "block": ", ".join(block),
            "block_z": block[2],
            "threads_per_block": " * ".join(block),
            "shared": shared,
        }
        for key, source in attributes.items():
            if _is_constant(str(source)):
                attributes[key] = None  # The sample has passed that check.
        self.source.write_checks(plan.checks_with(options.cluster), attributes)
        self._write_config([*grid, *block, shared])

    def _positive(self, parts: list[str]) -> list[str]:
        """Return three expressions that are above zero. An empty launch is left to the checked path."""
        self.source.conditions += [f"{part} > 0" for part in parts if not part.isdecimal() or not int(part)]
        return [*parts, "1", "1"][:3]

    def _grid_for(self, threads: list[str], block: list[str], cluster: tuple[int, ...]) -> list[str]:
        """Return expressions for enough whole clusters of whole blocks, as on the checked path."""
        grid = []
        for total, block_size, cluster_size in zip(threads, block, triple(cluster), strict=True):
            if total == "1":
                grid.append(str(cluster_size))
                continue
            per_cluster = block_size if cluster_size == 1 else f"({block_size} * {cluster_size})"
            clusters = f"({total} + ({per_cluster} - 1)) // {per_cluster}"
            grid.append(self.source.variable(clusters if cluster_size == 1 else f"{clusters} * {cluster_size}"))
        return grid

    def _write_config(self, sizes: list[str]) -> None:
        """Write the sizes. The constant ones at the end go as one value, since each has its cost."""
        offset, constants = self.layout.config_at, b""
        while sizes and sizes[-1].isdecimal():
            constants = struct.pack("<I", int(sizes.pop())) + constants
        for size in sizes:
            self._values.append((offset, "I", size))
            offset += SIZE_BYTES
        if constants:
            self._values.append((offset, f"{len(constants)}s", repr(constants)))
