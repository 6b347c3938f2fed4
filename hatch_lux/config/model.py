"""`[tool.lux]` itself: its keys, and what its tables come to for one kernel."""

from collections import defaultdict
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from lux_runtime.model import targets
from lux_runtime.model.compilation import Library
from lux_runtime.model.variants import Values

from ..errors import suggestion
from .kinds import Errors, Kind, key, key_path, list_of, mapping, one_of, table, text
from .tables import (
    CpuTable,
    CudaTable,
    GuardTable,
    KernelTable,
    MetalTable,
    ProfileTable,
    ProjectCudaTable,
    WebGpuTable,
    layered,
)
from .values import BOOL, LIBRARY, MODULE, PATH

_DEFAULTS = KernelTable(
    cuda=CudaTable(targets=targets.DEFAULT, compiler="auto"),
    webgpu=WebGpuTable(validate="auto"),
    metal=MetalTable(precompile="auto"),
)


_KERNEL_TABLE = table(KernelTable)
_KERNEL_KEYS = _KERNEL_TABLE.schema["properties"].keys()
_FLAT_TABLES = mapping(text(), _KERNEL_TABLE)
_MIN_SIMILARITY = 0.75  # A name that is this much like a key is probably that key, misspelled.


@dataclass(frozen=True)
class FamilyTable(KernelTable):
    """`[tool.lux.kernels.FAMILY]`, without the tables of its entry points."""

    # The keys whose values look like an entry point's table. The plan refuses one if an entry point has its name.
    ambiguous_keys: tuple[str, ...] = ()


def _read_kernels(given: Any, path: str, errors: Errors) -> Any:
    """Return each table of `[tool.lux.kernels]` with its name, which is "family" or "family.entry_point".

    In a family's table, a key's name means that key. A table of any other name is an entry point's.
    """
    if not isinstance(given, dict):
        return _FLAT_TABLES.read(given, path, errors)
    tables: list[tuple[str, KernelTable]] = []
    nested_tables = []
    for name, keys in given.items():
        if not name.isidentifier() or not isinstance(keys, dict):
            tables += _FLAT_TABLES.read({name: keys}, path, errors)
            continue
        own_keys = {}
        for inner_name, value in keys.items():
            if inner_name in _KERNEL_KEYS or not isinstance(value, dict):
                own_keys[inner_name] = value
            elif nested := _read_entry_point(value, key_path(path, name), inner_name, errors):
                nested_tables.append((f"{name}.{inner_name}", nested))
        tables.append((name, _read_family(own_keys, path, name, errors)))
    return (*tables, *nested_tables)


def _read_family(keys: dict[str, Any], path: str, family: str, errors: Errors) -> FamilyTable:
    valid_keys = {}
    for name, value in keys.items():
        of_this_key: Errors = []
        _KERNEL_TABLE.read({name: value}, key_path(path, family), of_this_key)
        if of_this_key and _is_a_kernel_table(value):
            of_this_key[-1] += f"\n    If {name} is an entry point, write [{key_path(path, f'{family}.{name}')}]"
        else:
            valid_keys[name] = value
        errors += of_this_key
    ambiguous_keys = tuple(name for name, value in valid_keys.items() if _is_ambiguous(name, value))
    kernel_table = _KERNEL_TABLE.read(valid_keys, key_path(path, family), [])
    return FamilyTable(**vars(kernel_table), ambiguous_keys=ambiguous_keys)


def _is_a_kernel_table(value: Any) -> bool:
    errors: Errors = []
    _KERNEL_TABLE.read(value, "", errors)
    return not errors


def _is_ambiguous(name: str, value: Any) -> bool:
    """Tell whether the valid value of a key could be meant as an entry point's table.

    Only `constants` and `params` have names free enough for that. `params.block = 8` is an ordinary param, but
    `params.cuda.compiler = "nvcc"` is hardly a param with a label.
    """
    if name not in ("constants", "params") or not value or not _is_a_kernel_table(value):
        return False
    return name == "constants" or any(isinstance(inner, dict) for inner in value.values())


def _read_entry_point(keys: dict[str, Any], family_path: str, name: str, errors: Errors) -> KernelTable | None:
    path = key_path(family_path, name)
    found: Errors = []
    kernel_table: KernelTable = _KERNEL_TABLE.read(keys, path, found)
    if not found:
        return kernel_table
    if nearest := nearest_key(name):
        found = [f"{path}: unknown key; {nearest} If {name} is an entry point: {'; '.join(found)}"]
    errors += found
    return None


def nearest_key(name: str) -> str:
    """Return a question such as "did you mean params?" if this name looks like a key of a kernel's table, or ""."""
    from difflib import get_close_matches  # A build with no error has no need of it.

    undotted_keys = [key.rpartition(".")[2] for key in _KERNEL_TABLE.keys]
    if get_close_matches(name, undotted_keys, cutoff=_MIN_SIMILARITY):
        return suggestion(name, _KERNEL_TABLE.keys)
    return ""


_FAMILY_SCHEMA = {**_KERNEL_TABLE.schema, "additionalProperties": _KERNEL_TABLE.schema}
_KERNEL_TABLES = Kind({**_FLAT_TABLES.schema, "additionalProperties": _FAMILY_SCHEMA}, _read_kernels)


@dataclass(frozen=True)
class Config:
    source: tuple[str, ...] = key(
        list_of(PATH, or_one=True, non_empty=True),
        default=("kernels",),
        doc="The folder that holds kernels, or a list of them. One may lie inside the package, or above the "
        'project. The default is `"kernels"`.',
    )
    module: str | None = key(
        MODULE,
        default=None,
        doc="The package to generate, inside one of yours. The default is `<package>._kernels`.",
    )
    package_folder: str | None = key(
        PATH,
        default=None,
        doc="The folder of the project's top-level package, where the backend's settings do not show it.",
    )
    wraps: str | None = key(
        text('a build backend, such as "mesonpy"', r"[A-Za-z_]\w*(\.[A-Za-z_]\w*)*(:[A-Za-z_]\w*(\.[A-Za-z_]\w*)*)?"),
        default=None,
        doc='The build backend that `hatch_lux.backend` runs, such as `"mesonpy"`.',
    )
    exclude: tuple[str, ...] = key(
        list_of(text(), keep_repeats=True),
        default=(),
        doc="Gitignore-style patterns of files to pass over. They match a path from the source folder or from the "
        "project, so a `!` pattern must match both. An excluded file can still be included.",
    )
    absent_modules: tuple[str, ...] = key(
        list_of(text("the name of a top-level module", r"[A-Za-z_]\w*")),
        default=(),
        doc="Optional modules that Triton's kernels are compiled without, even where those are installed.",
    )
    include_dirs: tuple[str, ...] = key(
        list_of(PATH),
        default=(),
        doc="More folders to look for headers in, after the including file's own and before its source folder.",
    )
    system_include_dirs: tuple[Library, ...] = key(
        list_of(LIBRARY),
        default=(),
        doc="Libraries of CUDA headers, which are compiled as they are and are not copied into the wheel. Each is a "
        "folder, or a table of `package` and `path`.",
    )
    runtime: str = key(
        one_of("bundled", "minimal", "external"),
        default="bundled",
        doc='`"bundled"`, the default, copies the runtime and the compiler into the wheel. `"minimal"` leaves out '
        'the compiler. `"external"` imports `lux_runtime`, so the package must depend on hatch-lux by its URL. '
        "PyPI refuses such a package, and hatchling needs `tool.hatch.metadata.allow-direct-references = true` "
        "for it.",
    )
    embed_sources: bool = key(
        BOOL,
        default=True,
        doc="`false` ships only binaries for CUDA, PTX and precompiled Metal. Nothing of those can then compile at "
        "run time.",
    )
    require_parity: bool = key(
        BOOL,
        default=False,
        doc="`true` chooses a backend for host arrays only where `lux-parity.json` has a pass. A call may still "
        "name its backend.",
    )
    cuda: ProjectCudaTable = key(table(ProjectCudaTable), default=ProjectCudaTable(), doc="CUDA options.")
    webgpu: WebGpuTable = key(table(WebGpuTable), default=WebGpuTable(), doc="WebGPU options.")
    metal: MetalTable = key(table(MetalTable), default=MetalTable(), doc="Metal options.")
    cpu: CpuTable = key(table(CpuTable), default=CpuTable(), doc="Options for CUDA's kernels on the CPU.")
    kernels: tuple[tuple[str, KernelTable], ...] = key(
        _KERNEL_TABLES,
        default=(),
        doc='Tables for a family, or for `"family.entry_point"`.',
    )
    profiles: tuple[tuple[str, ProfileTable], ...] = key(
        mapping(text(), table(ProfileTable)),
        default=(),
        doc="By name, sets of `options` and `defines` for `cuda`, `webgpu` and `metal`.",
    )
    guards: tuple[GuardTable, ...] = key(
        list_of(table(GuardTable)),
        default=(),
        doc="Kernels to keep off a backend.",
    )

    def kernel_table(self, *names: str) -> KernelTable:
        """Return the project's options, with the kernel tables of these names laid over them in turn."""
        merged = self._project_table
        for name in dict.fromkeys(names):
            for kernel_table in self._kernel_tables_by_name.get(name, ()):
                merged = layered(merged, kernel_table)
        return merged

    def guard_indices(self, *names: str) -> list[int]:
        """Return the index of each guard that lists any of these names, in order."""
        return sorted({index for name in names for index in self._guard_indices_by_name.get(name, ())})

    def with_cuda_targets(self, cuda_targets: tuple[str, ...] | None) -> "Config":
        return replace(self, cuda=replace(self.cuda, targets=cuda_targets))

    def with_defines(self, defines: Values) -> "Config":
        """Return the configuration with these macros added for every backend."""
        return replace(
            self,
            cuda=replace(self.cuda, defines=self.cuda.defines + defines),
            webgpu=replace(self.webgpu, defines=self.webgpu.defines + defines),
            metal=replace(self.metal, defines=self.metal.defines + defines),
        )

    @cached_property
    def _project_table(self) -> KernelTable:
        return layered(_DEFAULTS, KernelTable(cuda=self.cuda, webgpu=self.webgpu, metal=self.metal))

    @cached_property
    def _kernel_tables_by_name(self) -> dict[str, list[KernelTable]]:
        """The tables of each name. An entry point may have two: a quoted one, and one nested in its family's."""
        by_name = defaultdict(list)
        for name, kernel_table in self.kernels:
            by_name[name].append(kernel_table)
        return by_name

    @cached_property
    def _guard_indices_by_name(self) -> dict[str, list[int]]:
        by_name = defaultdict(list)
        for index, guard in enumerate(self.guards):
            for name in guard.kernels:
                by_name[name].append(index)
        return by_name


CONFIG = table(Config)
