"""Compiles one kernel for one specialization, as Triton's JIT would."""

import gc
import os
import re
import sys
from collections import namedtuple
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import triton
from triton.compiler import code_generator
from triton.compiler.errors import CompilationError
from triton.runtime import cache
from triton.runtime.jit import JITFunction, get_jit_fn_file_line

from . import errors, files, texts
from .errors import Refusal

Plain = dict[str, Any]

_SWIZZLE_BYTES = (0, 32, 64, 128)  # By CUtensorMapSwizzle.
_DIAGNOSTIC = re.compile(r"^(?:(?P<path>[^\n:]+):(?P<line>\d+):\d+: )?error: (?P<message>.*)", re.MULTILINE)


def prepare_triton() -> None:
    # Each job has an empty cache, so its keys need no digest of Triton's library, which takes a second.
    cache.triton_key = str
    code_generator.get_jit_fn_file_line = _portable_location


def _portable_location(function: Any) -> tuple[str, int]:
    """Name an installed file, such as Triton's own standard.py, by its module. Line information and asserts hold it."""
    path, line = get_jit_fn_file_line(function)
    if os.path.isabs(path) and os.path.exists(path):
        path = f"{function.__module__.replace('.', '/')}.py"
    return path, line


class _Specialization:
    """The arguments of Triton's `ASTSource`, from a variant's params."""

    def __init__(self, kernel: Any, params: Mapping[str, Plain]) -> None:
        self._params = params
        self.used: set[str] = set()
        self.constants: dict[tuple[int, ...], Any] = {}
        self.attributes: dict[tuple[int, ...], Any] = {}
        self.arguments: list[Plain] = []  # Those that the binary takes, with each descriptor still as one.
        self.signature = {}
        for parameter in kernel.params:
            self.signature[parameter.name] = self._of_parameter(parameter)

    def _of_parameter(self, parameter: Any) -> Any:
        name, position = parameter.name, (parameter.num,)
        if parameter.is_constexpr:
            self.constants[position] = self.constant(name)
            return "constexpr"
        if not parameter.annotation_type:
            return self._type_of(name, position, parameter.is_const)
        # An annotation decides the type, and keeps the parameter whatever its value.
        self._add_value(name, position, texts.our_type(parameter.annotation_type), self._param(name).get("hint"))
        return parameter.annotation_type

    def _param(self, path: str) -> Plain:
        if path not in self._params:
            raise Refusal(f"it is given no value for {path}")
        self.used.add(path)
        return self._params[path]

    def constant(self, path: str) -> Any:
        param = self._param(path)
        if param["kind"] == "tuple":
            return _tuple(param, [self.constant(f"{path}[{index}]") for index in range(param["count"])])
        if param["kind"] != "constant":
            raise Refusal(f"{path} must be a constant, and is given the type {param['text']}")
        return texts.constant_value(param["text"])

    def _type_of(self, path: str, position: tuple[int, ...], is_const: bool) -> Any:
        param = self._param(path)
        if param["kind"] == "tuple":
            indices = range(param["count"])
            return _tuple(param, [self._type_of(f"{path}[{index}]", (*position, index), is_const) for index in indices])
        if param["kind"] == "descriptor":
            self.arguments.append({"path": path, "type": f"*{param['dtype']}", "rank": len(param["block"])})
            return f"tensordesc<{texts.triton_type(param['dtype'])}[{', '.join(param['block'])}]>"
        if param["kind"] == "constant":
            return self._add_constant(position, self.constant(path))
        if param["hint"] and not param["type"].startswith(("*", "int", "uint")):
            raise Refusal(f"{path} is given {param['text']}, but only an integer or a pointer can have a hint")
        if param["hint"] == "1" and not param["type"].startswith("*"):
            return self._add_constant(position, 1)
        self._add_value(path, position, param["type"], param["hint"])
        return texts.triton_type(param["type"], is_const)

    def _add_constant(self, position: tuple[int, ...], value: Any) -> str:
        self.constants[position] = value
        return "constexpr"

    def _add_value(self, path: str, position: tuple[int, ...], type_: str, hint: str | None) -> None:
        self.arguments.append({"path": path, "type": type_})
        if hint == "16" and type_.startswith(("*", "int", "uint")):
            self.attributes[position] = [["tt.divisibility", 16]]


def _tuple(param: Plain, items: list[Any]) -> tuple[Any, ...]:
    if not param["fields"]:
        return tuple(items)
    return namedtuple("Fields", param["fields"])(*items)


def compile(kernel: Any, params: Mapping[str, Plain], defaults: Mapping[str, str], folder: Path) -> Plain:
    """Write the cubin into the job's folder, and return all else."""
    path, line = get_jit_fn_file_line(kernel)
    try:
        specialization = _Specialization(kernel, params)
        options = _options(kernel, specialization, params, defaults)
        compiled = _run_triton(kernel, specialization, options, folder)
        _add_tensor_maps(specialization.arguments, getattr(compiled.metadata, "tensordesc_meta", None))
        if getattr(compiled.metadata, "profile_scratch_size", 0):
            raise Refusal("it is instrumented for Triton's profiler, which cannot be kept")
    except Refusal as refusal:
        raise Refusal(f"{kernel.__name__}: {refusal}", refusal.path or path, refusal.line or line) from None
    (folder / files.CUBIN).write_bytes(compiled.asm["cubin"])
    metadata = compiled.metadata
    return {
        "arguments": specialization.arguments,
        "ptx": compiled.asm["ptx"],
        "ttir": compiled.asm["ttir"],
        "ttgir": compiled.asm["ttgir"],
        "num_warps": metadata.num_warps,
        "num_ctas": metadata.num_ctas,
        "shared": metadata.shared,
        "scratch": metadata.global_scratch_size or 0,
    }


def _options(
    kernel: Any, specialization: _Specialization, params: Mapping[str, Plain], defaults: Mapping[str, str]
) -> Plain:
    if unknown := sorted(params.keys() - specialization.used - defaults.keys()):
        raise Refusal(f"{unknown[0]} is neither a parameter nor an option. The options are {', '.join(defaults)}")
    options = {name: texts.constant_value(text) for name, text in defaults.items()}
    options["debug"] = bool(kernel.debug)
    for name in defaults.keys() & params.keys():
        if params[name]["kind"] == "constant" or name not in kernel.arg_names:
            value = specialization.constant(name)
            options[name] = options[name] if value is None else value
    options["debug"] = options["debug"] or triton.knobs.runtime.debug
    return options


def _run_triton(kernel: Any, specialization: _Specialization, options: Plain, folder: Path) -> Any:
    _, _, target, _, _ = kernel.create_binder()  # This also chooses between the ASTSource of Triton and of Gluon.
    try:
        source = kernel.ASTSource(kernel, specialization.signature, specialization.constants, specialization.attributes)
        return triton.compile(source, target=target, options=options)
    except CompilationError as error:
        raise errors.from_code_generator(error, _definitions()) from None
    except Exception as error:
        # A pass prints why it failed. The assembler's error ends with a command that names temporary files.
        sys.stderr.flush()
        if diagnostic := _DIAGNOSTIC.search((folder / files.LOG).read_text(errors="replace")):
            raise Refusal(diagnostic["message"], diagnostic["path"], int(diagnostic["line"] or 0)) from None
        message = str(error).partition("Repro command")[0].strip()
        message = re.sub(rf"{re.escape(str(folder.parent))}\S*\.ptx", "PTX", message)
        raise Refusal(f"{type(error).__name__}: {message}") from None


def _definitions() -> dict[str, tuple[str, int]]:
    """Return the file and the line of each `@triton.jit` function of the author's, by its text."""
    found = {}
    for value in gc.get_objects():
        if issubclass(type(value), JITFunction) and not value.__module__.startswith("triton."):
            found[value.src] = get_jit_fn_file_line(value)
    return found


def _add_tensor_maps(arguments: list[Plain], maps: list[Plain] | None) -> None:
    """Give each descriptor the facts of its tensor map, on a target that has those."""
    descriptors = [argument for argument in arguments if "rank" in argument]
    for descriptor, facts in zip(descriptors if maps else (), maps or (), strict=True):
        if facts["fp4_padded"]:
            raise Refusal(f"the descriptor {descriptor['path']} holds padded 4-bit floats, which are not supported")
        descriptor["map"] = {"swizzle": _SWIZZLE_BYTES[facts["swizzle"]], "box": facts["block_size"]}
