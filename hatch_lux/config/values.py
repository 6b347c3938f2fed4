"""The kinds of value that the keys of `[tool.lux]` take."""

import json
import keyword
import math
import posixpath
import re
from dataclasses import dataclass
from typing import Any

from lux_compiler.build_time import languages
from lux_runtime.backends import BACKENDS
from lux_runtime.model import dtypes, targets
from lux_runtime.model.compilation import Library
from lux_runtime.ops.tables.reader import FUNCTION_PATH, OPTIONS

from .kinds import Errors, Kind, Schema, converted, key, leaf, list_of, one_of, table, text, text_or_table

_C_NAME = r"[A-Za-z_][A-Za-z0-9_]*"
_PYTHON_NAME = r"[^\W\d]\w*"
_ANY_DOTTED_NAME = rf"{_PYTHON_NAME}(?:\.{_PYTHON_NAME})*"
_NAME_INSIDE_A_PACKAGE = rf"{_PYTHON_NAME}(?:\.{_PYTHON_NAME})+"

_MAX_BLOCK_DIMENSIONS = 3

_POSITIVE_SCHEMA = {"type": "integer", "minimum": 1}
_BLOCK_SCHEMA = {
    "anyOf": [
        _POSITIVE_SCHEMA,
        {"type": "array", "items": _POSITIVE_SCHEMA, "minItems": 1, "maxItems": _MAX_BLOCK_DIMENSIONS},
        {"const": "size"},
    ]
}
_BOUND_SCHEMA = {"type": "number", "minimum": 0}
_TOLERANCE_SCHEMA = {
    "anyOf": [
        _BOUND_SCHEMA,
        {"type": "object", "properties": {"rtol": _BOUND_SCHEMA, "atol": _BOUND_SCHEMA}, "additionalProperties": False},
    ]
}


def _is_constant(value: object) -> bool:
    if isinstance(value, str):
        is_one_line = not any(character in value for character in "\n\r\0")
        return is_one_line and not value.endswith("\\")
    if isinstance(value, float):
        return math.isfinite(value)
    return isinstance(value, int)  # A bool is one too.


def _is_positive_integer(value: object) -> bool:
    return type(value) is int and value > 0


def _is_block(value: object) -> bool:
    if isinstance(value, list):
        return 1 <= len(value) <= _MAX_BLOCK_DIMENSIONS and all(map(_is_positive_integer, value))
    return value == "size" or _is_positive_integer(value)


def _block(value: int | list[int] | str) -> tuple[int, ...] | str:
    if isinstance(value, int):
        return (value,)
    if isinstance(value, list):
        return tuple(value)
    return value


def _is_bound(value: Any) -> bool:
    return type(value) in (int, float) and 0 <= value < math.inf


def _is_tolerance(value: object) -> bool:
    if isinstance(value, dict):
        return value.keys() <= {"rtol", "atol"} and all(map(_is_bound, value.values()))
    return _is_bound(value)


def _rtol_and_atol(value: float | dict[str, float]) -> tuple[float, float]:
    if isinstance(value, dict):
        return float(value.get("rtol", 0)), float(value.get("atol", 0))
    return float(value), float(value)


def _importable(module: str) -> str:
    if any(map(keyword.iskeyword, module.split("."))):
        raise ValueError(f"{module} holds a Python keyword, and could not be imported")
    return module


def _with_forward_slashes(path: str) -> str:
    return path.replace("\\", "/")


def _distinct_targets(parsed: tuple[tuple[str, ...], ...]) -> tuple[str, ...]:
    """Flatten the parsed entries. One entry, such as "8.6+PTX", may stand for two targets."""
    return tuple(dict.fromkeys(target for entry in parsed for target in entry))


_TARGET = converted(text('a target in quotes, such as "sm_80" or "8.0"'), targets.parse)

AUTO_OR_BOOL = one_of("auto", True, False)
BLOCK = converted(leaf('a positive integer, a list of up to three, or "size"', _BLOCK_SCHEMA, _is_block), _block)
BOOL = one_of(True, False)
COMPILER_OPTIONS = converted(list_of(text(), keep_repeats=True), languages.checked_options)
CONSTANT = leaf("a number, a bool or one line of text", {"type": ["number", "boolean", "string"]}, _is_constant)
DTYPE = one_of(*dtypes.SIZES)
FUNCTION = text('"package.module:function"', f"{_ANY_DOTTED_NAME}:{_ANY_DOTTED_NAME}")
IDENTIFIER = text("a macro's or a parameter's name", _C_NAME)
LAUNCHER = one_of("python", "native")
MODULE = converted(text('a module inside a package, such as "mypkg._kernels"', _NAME_INSIDE_A_PACKAGE), _importable)
PACKAGE = text('an import name, such as "cutlass_library"', _ANY_DOTTED_NAME)
PATH = converted(text("a path"), _with_forward_slashes)
POSITIVE_INTEGER = leaf("a positive integer", _POSITIVE_SCHEMA, _is_positive_integer)
PROSE = text(pattern=r"[\s\S]+")
TARGETS = converted(list_of(_TARGET), _distinct_targets)
TOLERANCE = converted(leaf("a number, or a table of rtol and atol", _TOLERANCE_SCHEMA, _is_tolerance), _rtol_and_atol)


def _is_an_argument(value: object) -> bool:
    return all(map(_is_constant, value)) if isinstance(value, list) else _is_constant(value)


def _is_timing_cases(value: object) -> bool:
    if isinstance(value, str):
        return re.fullmatch(FUNCTION_PATH, value) is not None
    if not isinstance(value, list) or not value:
        return False
    return all(isinstance(case, dict) and all(map(_is_an_argument, case.values())) for case in value)


_CALLS = 'a list of calls, such as [{ x = [64, 1024] }], or "package.module:function"'
_CALLS_SCHEMA = {"anyOf": [FUNCTION.schema, {"type": "array", "items": {"type": "object"}, "minItems": 1}]}
TIMING_CASES = converted(leaf(_CALLS, _CALLS_SCHEMA, _is_timing_cases), json.dumps)


@dataclass(frozen=True)
class _InAPackage:
    """An entry of `system-include-dirs` that lies in a Python package."""

    package: str = key(PACKAGE, default="", doc="The import name of a Python package.", required=True)
    path: str = key(PATH, default=".", doc="The folder of headers, from the package's own.")


def _folder(path: str) -> Library:
    return Library(path=posixpath.normpath(path))


def _in_a_package(entry: _InAPackage) -> Library | None:
    return Library(path=posixpath.normpath(entry.path), package=entry.package) if entry.package else None


LIBRARY = text_or_table(converted(PATH, _folder), converted(table(_InAPackage), _in_a_package))


@dataclass(frozen=True, eq=False)
class OpTable:
    """The key `op`, kept as it is given. It is read once the signatures are known, to report all errors at once."""

    path: str
    keys: dict[str, Any]


def _read_op(given: Any, path: str, errors: Errors) -> OpTable | None:
    if isinstance(given, dict) and ("inputs" in given or "outputs" in given):
        return OpTable(path, given)
    errors.append(f"{path}: needs a table with `inputs` or `outputs`")
    return None


def _table_of(values: Schema) -> Schema:
    return {"type": "object", "additionalProperties": values}


def _with_only(properties: dict[str, Schema]) -> Schema:
    return {"type": "object", "additionalProperties": False, "properties": properties}


_STRING = {"type": "string"}
_STRINGS = {"anyOf": [_STRING, {"type": "array", "items": _STRING}]}
_EXPRESSION = {"type": ["string", "number", "boolean", "array"]}
_LAUNCH_OPTIONS = {name: {"description": "A launch option, as an expression.", **_EXPRESSION} for name in OPTIONS}
_OP_PROPERTIES = {
    "inputs": {"description": "By name, the shape of each array that a call gives.", **_table_of(_STRING)},
    "outputs": {"description": "By name, the shape of each array that the op makes.", **_table_of(_STRING)},
    "optional": {"description": "The inputs that may be None.", **_STRINGS},
    "mutates": {"description": "The inputs that are written.", **_STRINGS},
    "zeroed": {"description": "The outputs that start at zero. The kernel must write all of any other.", **_STRINGS},
    "may_alias": {"description": "By output, the inputs that it may be.", **_table_of(_STRINGS)},
    "values": {
        "description": "Expressions, in order, for the parameters, fields and params so named.",
        "type": "object",
    },
    "unset": {"description": "The struct fields that nothing fills, with `*` and `?` as wildcards.", **_STRINGS},
    "large": {"description": "The kernel is right for arrays of 2³¹ elements or more.", "type": "boolean"},
    "independent": {"description": "The `*name` whose members the kernel keeps apart.", **_STRING},
    "tune_by": {"description": "The size by which a call picks among the tuned variants.", **_STRING},
    "scalars": {
        "description": "Scalar arguments and their defaults, even if the kernel lacks them.",
        **_table_of(_EXPRESSION),
    },
    "requires": {"description": "Conditions that each call must meet.", **_STRINGS},
    "backward": {"description": "A function that gives the gradients.", **_STRING, "pattern": FUNCTION_PATH},
    **_LAUNCH_OPTIONS,
    **{name: {"description": "Launch options for this backend.", **_with_only(_LAUNCH_OPTIONS)} for name in BACKENDS},
}
OP = Kind(_with_only(_OP_PROPERTIES), _read_op)
