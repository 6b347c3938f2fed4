"""Every key of `[tool.lux]`. In a kernel's table, None means that the key is inherited."""

import keyword
import math
from collections.abc import Iterator
from dataclasses import dataclass, fields, replace
from difflib import get_close_matches
from typing import Any, TypeVar

from lux_runtime import backends
from lux_runtime.compiler.options import joined_options
from lux_runtime.model import dtypes, targets
from lux_runtime.model.variants import Value, Values

from .kinds import Kind, Problems, below, converted, key, leaf, list_of, mapping, one_of, table, text

T = TypeVar("T")
_NAME = r"[A-Za-z_][A-Za-z0-9_]*"
_DOTTED = r"[^\W\d]\w*(?:\.[^\W\d]\w*)"


def _is_value(value: object) -> bool:
    if isinstance(value, str):
        return not any(mark in value for mark in "\n\r\0") and not value.endswith("\\")
    return isinstance(value, int) or (isinstance(value, float) and math.isfinite(value))


def _is_positive(value: object) -> bool:
    return type(value) is int and value > 0


def _is_block(value: Any) -> bool:
    listed = isinstance(value, list) and 1 <= len(value) <= 3 and all(map(_is_positive, value))
    return listed or value == "size" or _is_positive(value)


def _is_tolerance(value: Any) -> bool:
    numbers = list(value.values()) if isinstance(value, dict) and set(value) <= {"rtol", "atol"} else [value]
    return all(type(number) in (int, float) and 0 <= number < math.inf for number in numbers)


def _tolerance(value: Any) -> tuple[float, float]:
    both = value if isinstance(value, dict) else {"rtol": value, "atol": value}
    return float(both.get("rtol", 0)), float(both.get("atol", 0))


def _options(given: tuple[str, ...]) -> tuple[str, ...]:
    options = joined_options(list(given))
    for option in options:
        if option.startswith(("-I", "-include", "--pre-include")):
            raise ValueError(f"{option} would hide headers from the wheel and the cache; use include-dirs and #include")
        if option.startswith(("-arch", "--gpu-architecture", "-gencode", "--generate-code")):
            raise ValueError(f"{option} is set by cuda.targets")
    return options


def _module(name: str) -> str:
    if any(map(keyword.iskeyword, name.split("."))):
        raise ValueError(f"{name} holds a Python keyword, and could not be imported")
    return name


IDENTIFIER = text("a macro's or a parameter's name", _NAME)
DTYPE = one_of(*dtypes.SIZES)
VALUE = leaf("a number, a bool or one line of text", {"type": ["number", "boolean", "string"]}, _is_value)
COUNT = {"type": "integer", "minimum": 1}
BLOCK = leaf(
    'a positive integer, a list of up to three, or "size"',
    {"anyOf": [COUNT, {"type": "array", "items": COUNT, "minItems": 1, "maxItems": 3}, {"const": "size"}]},
    _is_block,
    lambda value: value if value == "size" else tuple(value) if isinstance(value, list) else (value,),
)
LIMIT = {"type": "number", "minimum": 0}
TOLERANCE = leaf(
    "a number, or a table of rtol and atol",
    {"anyOf": [LIMIT, {"type": "object", "properties": {"rtol": LIMIT, "atol": LIMIT}, "additionalProperties": False}]},
    _is_tolerance,
    _tolerance,
)
TARGETS = converted(
    list_of(text('a target in quotes, such as "sm_80" or "8.0"', convert=targets.parse)),
    lambda groups: tuple(dict.fromkeys(target for group in groups for target in group)),
)
FUNCTION = text('"package.module:function"', rf"{_DOTTED}*:{_DOTTED}*")
PATH = text("a path", convert=lambda path: path.replace("\\", "/"))
AUTO = one_of("auto", True, False)


@dataclass(frozen=True)
class Defines:
    defines: Values = key(mapping(IDENTIFIER, VALUE), (), "Macros. They add to those of an outer table.")


@dataclass(frozen=True)
class Options(Defines):
    options: tuple[str, ...] = key(
        converted(list_of(text(), distinct=False), _options),
        (),
        "Compiler options. They add to those of an outer table.",
    )


@dataclass(frozen=True)
class Cuda(Options):
    targets: tuple[str, ...] | None = key(TARGETS, None, "What to precompile for. [] embeds sources only.")
    compiler: str | None = key(
        one_of("auto", "nvrtc", "nvcc"), None, '"auto" is NVRTC, then nvcc for a file that needs it.'
    )


@dataclass(frozen=True)
class ProjectCuda(Cuda):
    toolkit: str | None = key(one_of("12", "13"), None, "The NVRTC that the build asks its frontend for.")


@dataclass(frozen=True)
class WebGpu(Defines):
    validate: str | bool | None = key(AUTO, None, 'Create every pipeline. "auto" does where an adapter exists.')


@dataclass(frozen=True)
class Metal(Options):
    precompile: str | bool | None = key(AUTO, None, 'Embed a .metallib. "auto" does where xcrun works.')


@dataclass(frozen=True)
class Kernel:
    dtypes: tuple[str, ...] | None = key(list_of(DTYPE), None, "The first type template parameter, and LUX_DTYPE.")
    sizes: tuple[int, ...] | None = key(
        list_of(leaf("a positive integer", COUNT, _is_positive)),
        None,
        "The first integer template parameter not in params, and LUX_SIZE.",
    )
    flags: tuple[str, ...] | None = key(list_of(IDENTIFIER), None, "Macros that are off unless asked for.")
    params: tuple[tuple[str, tuple[Value, ...]], ...] = key(
        mapping(IDENTIFIER, list_of(VALUE, or_one=True, least=1)),
        (),
        "By name: a template parameter, an override, or else a macro.",
    )
    block: tuple[int, ...] | str | None = key(BLOCK, None, "The default block, where the source fixes none.")
    profile: str | None = key(text(), None, "The profile that it is precompiled with.")
    reference: str | None = key(FUNCTION, None, "A NumPy function with the same arguments: the host backend.")
    cases: str | None = key(FUNCTION, None, "A function that gives the inputs for lux verify.")
    tolerances: tuple[tuple[str, tuple[float, float]], ...] = key(
        mapping(DTYPE, TOLERANCE), (), "For lux verify, by dtype."
    )
    cuda: Cuda = key(table(Cuda), Cuda(), "CUDA options for this kernel.")
    webgpu: WebGpu = key(table(WebGpu), WebGpu(), "WebGPU options for this kernel.")
    metal: Metal = key(table(Metal), Metal(), "Metal options for this kernel.")


@dataclass(frozen=True)
class Profile:
    cuda: Options = key(table(Options), Options(), "What the profile adds for CUDA.")
    webgpu: Defines = key(table(Defines), Defines(), "What the profile adds for WebGPU.")
    metal: Options = key(table(Options), Options(), "What the profile adds for Metal.")


@dataclass(frozen=True)
class Guard:
    kernels: tuple[str, ...] = key(
        list_of(text(), or_one=True, least=1), (), 'Families, or "family.entry_point".', True
    )
    backend: str = key(one_of(*backends.ON_GPUS), "", "The backend to keep them off.", True)
    reason: str = key(text(pattern=r"[\s\S]+"), "", "Shown in errors and by explain().", True)
    targets: tuple[str, ...] = key(TARGETS, (), "Only on the CUDA devices that these targets fit.")
    dtypes: tuple[str, ...] = key(list_of(DTYPE), (), "Only for these dtypes.")


@dataclass(frozen=True)
class NestedKernel(Kernel):
    """`[kernels.axpy.main]`, taken as `[kernels."axpy.main"]`. Only the file can tell whether that was meant."""

    problems_as_key: tuple[str, ...] = ()  # What is wrong if the file has no such entry point.


def _kernel_tables() -> Kind:
    """Tables by name. One that is nested in a family's table is an entry point's, unless it is a valid key there."""
    kernel = table(Kernel)
    tables = mapping(text(), kernel)

    def problems_in(value: Any, path: str) -> Problems:
        problems: Problems = []
        kernel.read(value, path, problems)
        return problems

    def read(value: Any, path: str, problems: Problems) -> Any:
        if not isinstance(value, dict):
            return tables.read(value, path, problems)
        flat, nested = dict(value), []
        for family, name, inner in _inner_tables(value):
            as_key = problems_in({name: inner}, below(path, family))
            if not as_key:
                continue
            flat[family] = {key: part for key, part in flat[family].items() if key != name}
            inner_path = below(below(path, family), name)
            if as_table := problems_in(inner, inner_path):
                problems += _of_both_readings(name, kernel.keys, as_key, as_table)
            else:
                read_table = kernel.read(inner, inner_path, [])
                nested.append((f"{family}.{name}", NestedKernel(**vars(read_table), problems_as_key=tuple(as_key))))
        return (*tables.read(flat, path, problems), *nested)

    nested_schema = {**kernel.schema, "additionalProperties": kernel.schema}
    return Kind({**tables.schema, "additionalProperties": nested_schema}, read)


def _inner_tables(tables: dict[str, Any]) -> Iterator[tuple[str, str, dict[str, Any]]]:
    for family, keys in tables.items():
        for name, inner in keys.items() if isinstance(keys, dict) else ():
            if isinstance(inner, dict):
                yield family, name, inner


def _of_both_readings(name: str, keys: tuple[str, ...], as_key: Problems, as_table: Problems) -> Problems:
    """For a nested table that is wrong whether it is a key or an entry point. This decides only the wording."""
    if name in keys:
        return as_key
    if not get_close_matches(name, [key.rpartition(".")[2] for key in keys], cutoff=0.75):
        return as_table
    return [f"{as_key[0]} If {name} is an entry point: {'; '.join(as_table)}"]


@dataclass(frozen=True)
class Config:
    source: tuple[str, ...] = key(list_of(PATH, or_one=True, least=1), ("kernels",), "The folders that hold kernels.")
    module: str | None = key(
        text('a module inside a package, such as "mypkg._kernels"', rf"{_DOTTED}+", _module),
        None,
        "The package to generate.",
    )
    exclude: tuple[str, ...] = key(
        list_of(text(), distinct=False), (), "Gitignore-style patterns of files to pass over."
    )
    include_dirs: tuple[str, ...] = key(list_of(PATH), (), "More folders to look for headers in.")
    runtime: str = key(
        one_of("bundled", "external"), "bundled", "Copy the runtime into the wheel, or import lux_runtime."
    )
    embed_sources: bool = key(one_of(True, False), True, "false ships binaries only, where the language has them.")
    require_parity: bool = key(one_of(True, False), False, "Choose a backend automatically only with a recorded pass.")
    cuda: ProjectCuda = key(table(ProjectCuda), ProjectCuda(), "CUDA options.")
    webgpu: WebGpu = key(table(WebGpu), WebGpu(), "WebGPU options.")
    metal: Metal = key(table(Metal), Metal(), "Metal options.")
    kernels: tuple[tuple[str, Kernel], ...] = key(_kernel_tables(), (), 'Tables for a family, or "family.entry_point".')
    profiles: tuple[tuple[str, Profile], ...] = key(
        mapping(text(), table(Profile)), (), "Named sets of compile options."
    )
    guards: tuple[Guard, ...] = key(list_of(table(Guard)), (), "Kernels to keep off a backend.")

    def kernel(self, *names: str) -> Kernel:
        """The project's options, under each of these tables in turn."""
        defaults = Kernel(
            cuda=Cuda(targets=targets.DEFAULT, compiler="auto"),
            webgpu=WebGpu(validate="auto"),
            metal=Metal(precompile="auto"),
        )
        merged = _layered(defaults, Kernel(cuda=self.cuda, webgpu=self.webgpu, metal=self.metal))
        for found in (found for wanted in dict.fromkeys(names) for name, found in self.kernels if name == wanted):
            merged = _layered(merged, found)
        return merged


def _layered(outer: T, inner: T) -> T:
    changes = {}
    for field in fields(outer):  # type: ignore[arg-type]
        old, new = getattr(outer, field.name), getattr(inner, field.name)
        if isinstance(old, Defines):
            changes[field.name] = _layered(old, new)
        elif field.name == "options":
            changes[field.name] = old + new
        elif field.default == ():
            changes[field.name] = tuple({**dict(old), **dict(new)}.items())
        elif new is not None:
            changes[field.name] = new
    return replace(outer, **changes)  # type: ignore[type-var]


CONFIG = table(Config)
