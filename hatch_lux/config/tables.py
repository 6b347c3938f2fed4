"""The tables for a backend, a kernel, a profile and a guard. In each, None means that a key is inherited."""

from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any, TypeVar

from lux_runtime import backends
from lux_runtime.model import targets
from lux_runtime.model.compilation import Settings
from lux_runtime.model.variants import Axes, Values

from . import variant_keys
from .kinds import key, list_of, mapping, one_of, table, text
from .values import (
    AUTO_OR_BOOL,
    BLOCK,
    COMPILER_OPTIONS,
    CONSTANT,
    DTYPE,
    FUNCTION,
    IDENTIFIER,
    LAUNCHER,
    OP,
    POSITIVE_INTEGER,
    PROSE,
    TARGETS,
    TIMING_CASES,
    TOLERANCE,
    OpTable,
)
from .variant_keys import COMBINATIONS, EXPRESSION, PARAM, Param

Validate = str | bool  # True, False or "auto".


@dataclass(frozen=True)
class BackendTable:
    """The keys that every backend's table has, such as `[tool.lux.cuda]`."""

    defines: Values = key(
        mapping(IDENTIFIER, CONSTANT),
        default=(),
        doc="Macros, as in `{ TILE = 32 }`. They add to those of an outer table.",
    )

    def settings(self) -> Settings:
        return Settings(defines=self.defines)

    def wants_validation(self) -> Validate:
        """Tell whether the build should load what it compiles on a device."""
        return False


@dataclass(frozen=True)
class CompilerTable(BackendTable):
    """The table of a backend whose compiler takes options."""

    options: tuple[str, ...] = key(
        COMPILER_OPTIONS,
        default=(),
        doc="Compiler options. They add to those of an outer table. There is no fast math unless you ask.",
    )

    def settings(self) -> Settings:
        return Settings(options=self.options, defines=self.defines)


@dataclass(frozen=True)
class CudaTable(CompilerTable):
    targets: tuple[str, ...] | None = key(
        TARGETS,
        default=None,
        doc='The GPUs to precompile for. The default is `["sm_75", "sm_80", "sm_90", "sm_100", "sm_120", '
        '"compute_75"]`. `[]` embeds sources only, and needs no compiler.',
    )
    compiler: str | None = key(
        one_of("auto", "nvrtc", "nvcc"),
        default=None,
        doc='`"auto"`, the default, is NVRTC, then nvcc for a file that needs it. Or `"nvrtc"`, or `"nvcc"`.',
    )

    def settings(self) -> Settings:
        return Settings(options=self.options, defines=self.defines, compiler=self.compiler or "auto")


@dataclass(frozen=True)
class ProjectCudaTable(CudaTable):
    toolkit: str | None = key(
        one_of("12", "13"),
        default=None,
        doc='The NVRTC that the build asks for. Binaries from `"12"` load on CUDA 12 and 13 drivers, and those from '
        '`"13"` need 13. The default is `"12"`, unless the build has cuda-bindings 13. Not for a single '
        "kernel.",
    )
    launcher: str = key(
        LAUNCHER,
        default="python",
        doc='`"native"` embeds a C module of about 15 KB, which makes repeated calls cheaper on Linux. The wheel '
        'stays pure. The build then fetches `ziglang`, which takes 400 MB, so the default is `"python"`. Not '
        "for a single kernel.",
    )


@dataclass(frozen=True)
class WebGpuTable(BackendTable):
    validate: Validate | None = key(
        AUTO_OR_BOOL,
        default=None,
        doc='Whether the build creates every pipeline. `"auto"`, the default, does where an adapter exists. `true` '
        "makes a missing adapter an error. The wheel is the same either way.",
    )

    def wants_validation(self) -> Validate:
        return self.validate or False


@dataclass(frozen=True)
class MetalTable(CompilerTable):
    precompile: str | bool | None = key(
        AUTO_OR_BOOL,
        default=None,
        doc='Whether to embed a `.metallib`. `"auto"`, the default, does where xcrun works. `true` makes its '
        "absence an error.",
    )


@dataclass(frozen=True)
class CpuTable:
    """`[tool.lux.cpu]`. In all else, the backend cpu follows the tables of CUDA."""

    targets: tuple[str, ...] = key(
        list_of(one_of(*targets.CPU)),
        default=(),
        doc="The systems to precompile the CUDA kernels for, so that they run there with no GPU and no C compiler: "
        '`"linux-x86_64"`, `"linux-aarch64"`, `"macos-arm64"` and `"windows-x86_64"`. Any machine can build '
        "them all. Those for x86-64 need AVX2. Not for a single kernel.",
    )


@dataclass(frozen=True)
class TimingTable:
    """A kernel's `timing`: the calls that `lux tune` and `lux bench` make."""

    cases: str = key(
        TIMING_CASES,
        default="",
        doc="Calls by argument, in which a list is the shape of a random array. Or a function that yields calls.",
    )
    function: str = key(
        FUNCTION,
        default="",
        doc="The `lux.function` to time, in place of the kernel's op.",
    )


class HasBackendTables:
    """A table that holds one table for each GPU backend, under that backend's name."""

    def for_backend(self, backend: str) -> BackendTable:
        backend_table: BackendTable = getattr(self, backend)
        return backend_table


@dataclass(frozen=True)
class KernelTable(HasBackendTables):
    """`[tool.lux.kernels.X]`."""

    dtypes: tuple[str, ...] | None = key(
        list_of(DTYPE),
        default=None,
        doc="The values of the first type template parameter that is not in `params`, and of the macro `LUX_DTYPE`.",
    )
    sizes: tuple[int, ...] | None = key(
        list_of(POSITIVE_INTEGER),
        default=None,
        doc="The values of the first integer template parameter that is not in `params`, and of the macro `LUX_SIZE`.",
    )
    flags: tuple[str, ...] | None = key(
        list_of(IDENTIFIER),
        default=None,
        doc="Macros that are undefined unless a variant asks for them.",
    )
    params: tuple[tuple[str, Param], ...] = key(
        mapping(IDENTIFIER, PARAM),
        default=(),
        doc="By name: a template parameter, a WGSL override, a SPIR-V specialization constant, or else a macro. "
        "Each has a value, a list of them, or a table that gives them labels. The first is the default.",
    )
    combinations: tuple[Values, ...] | None = key(
        COMBINATIONS,
        default=None,
        doc="Tables of params, `dtype` and `size`. Only these are precompiled, times the other axes.",
    )
    tuning: tuple[str, ...] | None = key(
        list_of(IDENTIFIER),
        default=None,
        doc='The params and flags, or `"size"`, that change the speed and not the results. `lux tune` chooses among '
        "them, and a twin or a reference may ignore them.",
    )
    timing: TimingTable | None = key(
        table(TimingTable),
        default=None,
        doc="The calls that `lux tune` and `lux bench` make.",
    )
    constants: tuple[tuple[str, str], ...] = key(
        mapping(IDENTIFIER, EXPRESSION),
        default=(),
        doc="By name: a C++ expression that the compiler works out for each variant.",
    )
    block: tuple[int, ...] | str | None = key(
        BLOCK,
        default=None,
        doc='The default block, where the source fixes none: a number, up to three, or `"size"`.',
    )
    profile: str | None = key(
        text(),
        default=None,
        doc="The profile that it is precompiled with.",
    )
    reference: str | None = key(
        FUNCTION,
        default=None,
        doc='A NumPy function with the same arguments, as `"package.module:function"`. It is the backend `host`.',
    )
    cases: str | None = key(
        FUNCTION,
        default=None,
        doc="A function that yields the launches of `lux verify`, each as a `lux.Case` or as `(args, options)`. It "
        "may take `rng`, a seeded NumPy generator, and `dtype`, `size`, `flags` and any param.",
    )
    tolerances: tuple[tuple[str, tuple[float, float]], ...] = key(
        mapping(DTYPE, TOLERANCE),
        default=(),
        doc="For `lux verify`, by dtype: a table of `rtol` and `atol`, or one number for both.",
    )
    allow_races: tuple[str, ...] | None = key(
        list_of(text('a file and a line, such as "softmax.cu:268"', r".+:[1-9][0-9]*")),
        default=None,
        doc='The lines, as `"softmax.cu:268"`, whose races the checks on the CPU let pass. Either line of a race '
        "will do. It also allows a read of shared memory that nothing wrote.",
    )
    skip_hooks: tuple[str, ...] | None = key(
        list_of(text("a function's name", r"\S+")),
        default=None,
        doc="The `pre_hook` functions of a Triton kernel's configs whose work its callers do.",
    )
    op: OpTable | None = key(
        OP,
        default=None,
        doc="The contract that makes the kernel a function of arrays. An entry point's replaces its family's. A "
        "family's applies to the entry point of its name, or else to them all.",
    )
    cuda: CudaTable = key(table(CudaTable), default=CudaTable(), doc="CUDA options for this kernel.")
    webgpu: WebGpuTable = key(table(WebGpuTable), default=WebGpuTable(), doc="WebGPU options for this kernel.")
    metal: MetalTable = key(table(MetalTable), default=MetalTable(), doc="Metal options for this kernel.")

    def axes(self) -> Axes:
        return self._axes

    def listed_axes(self) -> Axes:
        """Return the axes as `dtypes`, `sizes`, `flags` and `params` list them, with no regard to `combinations`."""
        return Axes.listed(
            dtypes=self.dtypes or (),
            sizes=self.sizes or (),
            flags=self.flags or (),
            params=tuple((name, param.choices) for name, param in self.params),
            labels=tuple((name, param.labels) for name, param in self.params if param.labels),
        )

    @cached_property
    def _axes(self) -> Axes:
        axes = variant_keys.with_combinations(self.listed_axes(), self.combinations or ())
        return variant_keys.with_operands(axes)


@dataclass(frozen=True)
class ProfileTable(HasBackendTables):
    """`[tool.lux.profiles.X]`."""

    cuda: CompilerTable = key(table(CompilerTable), default=CompilerTable(), doc="What the profile adds for CUDA.")
    webgpu: BackendTable = key(table(BackendTable), default=BackendTable(), doc="What the profile adds for WebGPU.")
    metal: CompilerTable = key(table(CompilerTable), default=CompilerTable(), doc="What the profile adds for Metal.")


@dataclass(frozen=True)
class GuardTable:
    """One of `[[tool.lux.guards]]`."""

    kernels: tuple[str, ...] = key(
        list_of(text(), or_one=True, non_empty=True),
        default=(),
        doc='Families, or `"family.entry_point"`.',
        required=True,
    )
    backend: str = key(
        one_of(*backends.WITH_KERNELS),
        default="",
        doc='The backend to keep them off. `"cuda"` covers `"cpu"` too.',
        required=True,
    )
    reason: str = key(PROSE, default="", doc="The text that errors and `explain()` show.", required=True)
    targets: tuple[str, ...] = key(TARGETS, default=(), doc="Only on the CUDA devices that these targets fit.")
    dtypes: tuple[str, ...] = key(list_of(DTYPE), default=(), doc="Only for these dtypes.")


T = TypeVar("T", KernelTable, BackendTable)


def layered(outer: T, inner: T) -> T:
    """Lay `inner` over `outer`. Options add up, mappings merge by key, and any other value is replaced."""
    changes: dict[str, Any] = {}
    for field in fields(outer):
        outer_value = getattr(outer, field.name)
        inner_value = getattr(inner, field.name)
        is_mapping = field.default == () and field.name != "options"
        if isinstance(outer_value, BackendTable):
            changes[field.name] = layered(outer_value, inner_value)
        elif field.name == "options":
            changes[field.name] = outer_value + inner_value
        elif is_mapping:
            changes[field.name] = tuple((dict(outer_value) | dict(inner_value)).items())
        elif inner_value is not None:
            changes[field.name] = inner_value
    return replace(outer, **changes)
