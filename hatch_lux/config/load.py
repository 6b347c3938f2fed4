"""From pyproject.toml and the environment to a `Config`, or to one error that lists every mistake."""

import os
import re
import tomllib
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from lux_runtime.backends import BACKENDS
from lux_runtime.compiler.text import files
from lux_runtime.model.errors import CompileError

from ..errors import ConfigError, nearest
from .kinds import Problems, below
from .model import CONFIG, TARGETS, Config

Table = dict[str, Any]
_HOOK_TABLES = ("tool.hatch.build.hooks.lux", "tool.hatch.build.targets.wheel.hooks.lux")
_HATCH_KEYS = ("dependencies", "enable-by-default", "require-runtime-dependencies", "require-runtime-features")


def read_document(root: Path) -> Table:
    """pyproject.toml, with hatch.toml in the place that Hatch gives it."""
    if not (root / "pyproject.toml").is_file():
        raise ConfigError(f"there is no pyproject.toml in {root}")
    document = _toml(root / "pyproject.toml")
    if (root / "hatch.toml").is_file():
        document.setdefault("tool", {}).setdefault("hatch", {}).update(_toml(root / "hatch.toml"))
    return document


def _toml(path: Path) -> Table:
    try:
        return tomllib.loads(files.decode(files.read_bytes(path, path.name, files.MAX_TEXT_BYTES), path.name))
    except tomllib.TOMLDecodeError as error:
        raise ConfigError(f"{path.name} is not valid TOML: {error}") from None
    except CompileError as error:
        raise ConfigError(str(error)) from None


def lookup(document: Any, path: str, default: Any = None) -> Any:
    for key in path.split("."):
        if not isinstance(document, dict) or key not in document:
            return default
        document = document[key]
    return document


def is_configured(document: Table) -> bool:
    return any(lookup(document, path) is not None for path in ("tool.lux", *_HOOK_TABLES))


def load(document: Table) -> tuple[Config, Problems]:
    """The mistakes come back beside what could be read, so that the caller can add its own to them."""
    problems: Problems = []
    merged: Table = {}
    for path in ("tool.lux", *_HOOK_TABLES):
        given = lookup(document, path, {})
        if path != "tool.lux" and isinstance(given, dict):
            given = {key: value for key, value in given.items() if key not in _HATCH_KEYS}
        # Each table is read alone first, so that a mistake is reported under the path that it has in the file.
        found: Problems = []
        CONFIG.read(given, path, found)
        problems += found
        merged = _merge(merged, given, path, problems) if isinstance(given, dict) else merged
    config: Config = CONFIG.read(merged, "tool.lux", [])
    if setting := os.environ.get("LUX_CUDA_TARGETS", "").strip():
        words = [] if setting.lower() == "none" else re.findall(r"[^\s,;]+", setting)
        config = replace(config, cuda=replace(config.cuda, targets=TARGETS.read(words, "LUX_CUDA_TARGETS", problems)))
    return config, [*problems, *_conflicts(config)]


def _merge(first: Table, second: Table, path: str, problems: Problems) -> Table:
    merged = dict(first)
    for key, value in second.items():
        if isinstance(first.get(key), dict) and isinstance(value, dict):
            value = _merge(first[key], value, below(path, key), problems)
        elif key in first:
            problems.append(f"{below(path, key)}: {key} is set in both tool.lux and the hook's table; keep one")
        merged[key] = value
    return merged


def _conflicts(config: Config) -> Iterator[str]:
    profiles = dict(config.profiles)
    for name, own in config.kernels:
        path, kernel = below("tool.lux.kernels", name), config.kernel(name.partition(".")[0], name)
        if own.profile and own.profile not in profiles:
            yield f"{path}.profile: unknown profile {own.profile}; {nearest(own.profile, profiles)}"
        if own.block == "size" and not kernel.sizes:
            yield f'{path}.block: "size" needs sizes'
        for param, _ in own.params:
            if param in ("dtype", "size", "flags", *(kernel.flags or ())):
                yield f"{path}.params.{param}: that name is taken, by a flag or by an argument of variant()"
    for index, guard in enumerate(config.guards):
        if guard.targets and guard.backend and not BACKENDS[guard.backend].has_targets:
            yield f"tool.lux.guards[{index}].targets: only a guard for cuda can have targets"
