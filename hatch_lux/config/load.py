"""From pyproject.toml's content and the environment to a `Config`, and a list of every mistake in them."""

import os
import re
from collections.abc import Iterator
from dataclasses import replace

from lux_runtime.backends import BACKENDS

from ..errors import suggestion
from . import variant_mistakes
from .backend_tables import LAUNCHER
from .kinds import Mistakes, key_path
from .model import CONFIG, Config
from .pyproject import HOOK_TABLES, MAIN_TABLE, TomlTable, lookup
from .values import TARGETS

# Hatch itself reads these keys in a hook's table.
_HATCH_KEYS = ("dependencies", "enable-by-default", "require-runtime-dependencies", "require-runtime-features")
_ARGUMENTS_OF_VARIANT = ("dtype", "size", "flags")


def load(document: TomlTable) -> tuple[Config, Mistakes]:
    """The mistakes come back beside what could be read, so that the caller can add its own to them."""
    mistakes: Mistakes = []
    merged: TomlTable = {}
    for path in (MAIN_TABLE, *HOOK_TABLES):
        given = lookup(document, path, {})
        if path in HOOK_TABLES and isinstance(given, dict):
            given = {key: value for key, value in given.items() if key not in _HATCH_KEYS}
        # Each table is read alone first, so that a mistake is reported under the path that it has in the file.
        CONFIG.read(given, path, mistakes)
        if isinstance(given, dict):
            merged = _merge(merged, given, path, mistakes)
    already_reported: Mistakes = []
    config: Config = CONFIG.read(merged, MAIN_TABLE, already_reported)
    config = _with_targets_from_environment(config, mistakes)
    config = _with_launcher_from_environment(config, mistakes)
    mistakes += _kernel_table_conflicts(config)
    mistakes += _guard_conflicts(config)
    return config, mistakes


def _merge(first: TomlTable, second: TomlTable, path: str, mistakes: Mistakes) -> TomlTable:
    merged = dict(first)
    for key, value in second.items():
        if isinstance(first.get(key), dict) and isinstance(value, dict):
            merged[key] = _merge(first[key], value, key_path(path, key), mistakes)
            continue
        if key in first:
            mistakes.append(f"{key_path(path, key)}: {key} is set in both tool.lux and the hook's table; keep one")
        merged[key] = value
    return merged


def _with_launcher_from_environment(config: Config, mistakes: Mistakes) -> Config:
    setting = os.environ.get("LUX_CUDA_LAUNCHER", "").strip().lower()
    if not setting:
        return config
    return replace(config, cuda=replace(config.cuda, launcher=LAUNCHER.read(setting, "LUX_CUDA_LAUNCHER", mistakes)))


def _with_targets_from_environment(config: Config, mistakes: Mistakes) -> Config:
    setting = os.environ.get("LUX_CUDA_TARGETS", "").strip()
    if not setting:
        return config
    if setting.lower() == "none":
        return config.with_cuda_targets(())
    words = re.findall(r"[^\s,;]+", setting)
    return config.with_cuda_targets(TARGETS.read(words, "LUX_CUDA_TARGETS", mistakes))


def _kernel_table_conflicts(config: Config) -> Iterator[str]:
    profiles = dict(config.profiles)
    for name, own in config.kernels:
        path = key_path("tool.lux.kernels", name)
        family = name.partition(".")[0]
        merged = config.kernel_table(family, name)
        if own.profile and own.profile not in profiles:
            yield f"{path}.profile: unknown profile {own.profile}; {suggestion(own.profile, profiles)}"
        if own.block == "size" and not merged.axes().sizes:
            yield f'{path}.block: "size" needs sizes'
        taken_names = (*_ARGUMENTS_OF_VARIANT, *merged.axes().flags)
        for param, _ in own.params:
            if param in taken_names:
                yield f"{path}.params.{param}: that name is taken, by a flag or by an argument of variant()"
        yield from variant_mistakes.mistakes_in(own, merged, path)


def _guard_conflicts(config: Config) -> Iterator[str]:
    for index, guard in enumerate(config.guards):
        if guard.targets and guard.backend and not BACKENDS[guard.backend].has_targets:
            yield f"tool.lux.guards[{index}].targets: only a guard for cuda can have targets"
