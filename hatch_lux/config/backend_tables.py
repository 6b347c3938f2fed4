"""Each backend's table of options, such as `[tool.lux.cuda]`. None means that a key is inherited."""

from dataclasses import dataclass

from lux_runtime.model.compilation import Settings
from lux_runtime.model.variants import Values

from .kinds import key, mapping, one_of
from .values import AUTO_OR_BOOL, COMPILER_OPTIONS, CONSTANT, IDENTIFIER, TARGETS

Validate = str | bool  # True, False or "auto".
LAUNCHER = one_of("python", "native")


@dataclass(frozen=True)
class BackendTable:
    """What every backend's table has."""

    defines: Values = key(
        mapping(IDENTIFIER, CONSTANT),
        default=(),
        doc="Macros. They add to those of an outer table.",
    )

    def settings(self) -> Settings:
        return Settings(defines=self.defines)

    def wants_validation(self) -> Validate:
        """Whether the build should load what it compiles on a device."""
        return False


@dataclass(frozen=True)
class CompilerTable(BackendTable):
    """The table of a backend whose compiler takes options."""

    options: tuple[str, ...] = key(
        COMPILER_OPTIONS,
        default=(),
        doc="Compiler options. They add to those of an outer table.",
    )

    def settings(self) -> Settings:
        return Settings(options=self.options, defines=self.defines)


@dataclass(frozen=True)
class CudaTable(CompilerTable):
    targets: tuple[str, ...] | None = key(
        TARGETS,
        default=None,
        doc="What to precompile for. [] embeds sources only.",
    )
    compiler: str | None = key(
        one_of("auto", "nvrtc", "nvcc"),
        default=None,
        doc='"auto" is NVRTC, then nvcc for a file that needs it.',
    )

    def settings(self) -> Settings:
        return Settings(options=self.options, defines=self.defines, compiler=self.compiler or "auto")


@dataclass(frozen=True)
class ProjectCudaTable(CudaTable):
    toolkit: str | None = key(
        one_of("12", "13"),
        default=None,
        doc="The NVRTC that the build asks its frontend for.",
    )
    launcher: str = key(
        LAUNCHER,
        default="python",
        doc='"native" embeds a small C module, which makes repeated calls cheaper.',
    )


@dataclass(frozen=True)
class WebGpuTable(BackendTable):
    validate: Validate | None = key(
        AUTO_OR_BOOL,
        default=None,
        doc='Create every pipeline. "auto" does where an adapter exists.',
    )

    def wants_validation(self) -> Validate:
        return self.validate or False


@dataclass(frozen=True)
class MetalTable(CompilerTable):
    precompile: str | bool | None = key(
        AUTO_OR_BOOL,
        default=None,
        doc='Embed a .metallib. "auto" does where xcrun works.',
    )


class HasBackendTables:
    """A table that holds one table for each GPU backend, under that backend's name."""

    def for_backend(self, backend: str) -> BackendTable:
        backend_table: BackendTable = getattr(self, backend)
        return backend_table
