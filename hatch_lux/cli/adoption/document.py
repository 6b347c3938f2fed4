"""Adds hatch-lux to the text of pyproject.toml, and keeps all that is there. Pure."""

import tomllib
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import tomlkit
from packaging.requirements import InvalidRequirement, Requirement
from packaging.specifiers import Specifier, SpecifierSet
from packaging.utils import canonicalize_name
from packaging.version import Version

from ...config import backends, pyproject
from ...errors import ConfigError
from .drafts import as_toml

_HOOK_TABLE = "[tool.hatch.build.hooks.lux]"


@dataclass
class Edit:
    text: str = ""
    notes: list[str] = field(default_factory=list)  # What the user should know of.


def edited(text: str, *, requirement: str, has_setup_py: bool, keys: Sequence[str], tables: Sequence[str]) -> Edit:
    """Add a build requirement, the lines of `keys` to [tool.lux], and more tables."""
    before = tomllib.loads(text)
    document: Any = tomlkit.parse(text)
    edit = Edit()
    backend = backends.named(before)
    sections = []
    if "build-system" in document:
        _require(document["build-system"], requirement, backend, edit)
    else:
        sections.append(_new_build_system(requirement, has_setup_py))

    if backends.is_in_the_tree(before):
        edit.notes.append(
            f"warning: {backend} is this project's own code, and is left as it is. Unless it runs setuptools, "
            f"have it call the hooks of {backends.WRAPPER}, and set `wraps` in [tool.lux]"
        )
    elif backend.startswith("hatchling"):
        sections.append(_HOOK_TABLE)
    elif not backends.has_a_hook(backend) and backend != backends.WRAPPER:
        document["build-system"]["build-backend"] = backends.WRAPPER
        keys = [f"wraps = {as_toml(backend)}", *keys]
        edit.notes.append(f"the build backend is now {backends.WRAPPER}, which runs {backend}")

    if pyproject.lookup(before, pyproject.MAIN_TABLE) is not None:
        for key, value in tomlkit.parse("\n".join((*keys, ""))).items():
            document["tool"]["lux"][key] = value
    elif keys or _HOOK_TABLE not in sections:
        sections.append("\n".join((f"[{pyproject.MAIN_TABLE}]", *keys)))
    parts = [part.rstrip("\n") for part in (tomlkit.dumps(document), *sections, *tables)]
    edit.text = "\n\n".join(filter(None, parts)) + "\n"
    try:
        tomllib.loads(edit.text)
    except tomllib.TOMLDecodeError as error:
        raise ConfigError(
            f"cannot add [{pyproject.MAIN_TABLE}] to pyproject.toml as it is written ({error}). "
            "Give its inline tables a [header] each, or add it by hand"
        ) from None
    return edit


def _new_build_system(requirement: str, has_setup_py: bool) -> str:
    # Only with the default can a setup.py import the modules beside it, as it could until now.
    backend = backends.DEFAULT if has_setup_py else "setuptools.build_meta"
    requires = [f"setuptools>={backends.ADVISED_VERSIONS['setuptools']}", requirement]
    return f"[build-system]\nrequires = {as_toml(requires)}\nbuild-backend = {as_toml(backend)}"


def _require(build_system: Any, new_requirement: str, backend: str, edit: Edit) -> None:
    requires = build_system.setdefault("requires", [])
    if not isinstance(requires, list):
        raise ConfigError(f"build-system.requires: needs a list; got {requires!r}")
    names = set()
    for index, text in enumerate(list(requires)):
        requirement = _parsed(text)
        name = canonicalize_name(requirement.name)
        names.add(name)
        oldest = backends.ADVISED_VERSIONS.get(name)
        if oldest and backend.startswith(name) and (mended := _without_old_pins(requirement, Version(oldest))):
            requires[index] = mended
            edit.notes.append(f"build-system.requires has {mended} in place of {text}, since hatch-lux needs that")
    if "hatch-lux" not in names:
        requires.append(new_requirement)


def _parsed(text: object) -> Requirement:
    try:
        return Requirement(str(text))
    except InvalidRequirement:
        raise ConfigError(f"build-system.requires: {str(text)!r} is no valid requirement") from None


def _without_old_pins(requirement: Requirement, oldest: Version) -> str | None:
    """Return the requirement with `>=oldest` in place of its bounds below that, or None if it has none."""
    kept = [str(clause) for clause in requirement.specifier if not _is_old(clause, oldest)]
    if len(kept) == len(requirement.specifier):
        return None
    requirement.specifier = SpecifierSet(",".join((f">={oldest}", *kept)))
    return str(requirement)


def _is_old(clause: Specifier, oldest: Version) -> bool:
    if clause.operator in ("!=", "==="):
        return False
    version = Version(clause.version.removesuffix(".*"))
    return version <= oldest if clause.operator == "<" else version < oldest
