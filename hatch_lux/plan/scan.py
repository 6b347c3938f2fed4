"""Finds the entry points that a file has.

`scan` reads them from the text, with no compiler. `reconcile` corrects that by what the compiler found, since the
compiler has the last word. A file that is left with none is a header, or else has lost its kernels.
"""

import json
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import cache

from lux_compiler import cached, readers
from lux_compiler.build_time import languages
from lux_runtime import disk_cache
from lux_runtime.model.compilation import FILE_TYPES, Compiled, Request
from lux_runtime.model.errors import CompileError, LuxError
from lux_runtime.model.signature import Declaration

from ..config.model import Config
from .model import NO_TARGET, KernelFile, PlannedCompile, PlannedEntryPoint, Recipe, possible_recipes

_Readings = dict[Request, tuple[Declaration, ...]]  # The entry points of one file, in each compile of it.


def scan(config: Config, file: KernelFile) -> KernelFile:
    """Return the file with its declarations. It carries an error only if it has none."""
    if file.sources is None:
        return file
    recipes = possible_recipes(config, file.family, file.file_type)
    is_configured_alike = len(recipes) == 1 and not config.guards
    key = disk_cache.digest(cached.key_of(Request(file.file_type, file.sources), "scan"), recipes, is_configured_alike)
    if payload := disk_cache.get(key):
        return replace(file, declarations=tuple(map(Declaration.from_plain, json.loads(payload))))

    reader = readers.get(file.file_type)
    declarations: dict[str, Declaration] = {}
    errors = []
    for request in dict.fromkeys(_requests(file, recipes)):
        try:
            declared = reader.declarations(request)
        except CompileError as error:
            errors.append(error)
            continue
        by_name = {declaration.name: declaration for declaration in declared}
        for name, declaration in by_name.items():
            declarations.setdefault(name, declaration)
        # Such a kernel has the file compiled in all of the other ways, and then the compiler shows what they hold.
        has_plain_kernel = any(not declaration.template_parameters for declaration in declared)
        if is_configured_alike and has_plain_kernel and request.target and FILE_TYPES[file.file_type].needs_target:
            break
    if errors and not declarations:
        return replace(file, error=errors[0])
    disk_cache.put(key, json.dumps([declaration.to_plain() for declaration in declarations.values()]).encode())
    return replace(file, declarations=tuple(declarations.values()))


def _requests(file: KernelFile, recipes: list[Recipe]) -> Iterator[Request]:
    """Yield each way to read the file. An entry point may exist only with a table's macros, a flag or some targets."""
    assert file.sources is not None
    depends_on_target = languages.get(file.file_type).depends_on_target(file.sources)
    for recipe in recipes:
        targets = recipe.targets if depends_on_target else recipe.targets[:1]
        for specialization in recipe.with_no_flag_and_with_all:
            for target in targets or (NO_TARGET,):
                yield recipe.request(file.file_type, file.sources, target, specialization)


def reconcile(files: list[KernelFile], compiles: Mapping[Request, Compiled]) -> list[KernelFile]:
    """Return the files with the declarations that their compiles have shown."""
    readings: dict[str, _Readings] = defaultdict(dict)
    for request, compiled in compiles.items():
        if compiled.declarations is not None:
            readings[request.sources.main][request] = compiled.declarations
    return [_reconciled(file, readings[file.name]) for file in files]


def _reconciled(file: KernelFile, readings: _Readings) -> KernelFile:
    if not readings:
        return file
    seen: dict[str, list[Declaration]] = defaultdict(list)
    for declarations in readings.values():
        for declaration in declarations:
            seen[declaration.name].append(declaration)

    unseen = {declaration.name for declaration in file.declarations} - seen.keys()
    overruled = unseen & _names_in_the_text(readings) if unseen else set()
    corrected = {}
    for scanned in file.declarations:
        if scanned.name not in overruled:
            # The scan's own is kept where it is right, since it still spells LUX_DTYPE.
            versions = seen.get(scanned.name, [scanned])
            corrected[scanned.name] = scanned if _names(scanned) in map(_names, versions) else versions[0]
    for name, versions in seen.items():
        corrected.setdefault(name, versions[0])
    declarations = tuple(corrected.values())
    if declarations == file.declarations:
        return file
    return replace(file, declarations=declarations, overruled=(*file.overruled, *sorted(overruled)))


def _names_in_the_text(readings: _Readings) -> set[str]:
    """Return the entry points that the scan would have expected of these very compiles."""
    names: set[str] = set()
    for request in readings:
        names.update(declaration.name for declaration in readers.get(request.file_type).declarations(request))
    return names


def _names(declaration: Declaration) -> tuple[list[str], list[str], bool]:
    parameters = [parameter.name for parameter in declaration.parameters]
    template_parameters = [parameter.name for parameter in declaration.template_parameters]
    return parameters, template_parameters, declaration.has_instances


def lost_kernels(entry_points: list[PlannedEntryPoint], compiles: Mapping[Request, Compiled]) -> Iterator[CompileError]:
    """Yield an error for each entry point that was to be compiled, and is in none of its binaries."""

    @cache  # A planned compile is far quicker to look up than its request.
    def names_in(planned: PlannedCompile) -> set[str] | None:
        if planned.request not in compiles:
            return None  # It failed, and has an error of its own.
        return {signature.name for signature in compiles[planned.request].signatures}

    for entry_point in entry_points:
        for twin in entry_point.implementations:
            name = twin.declaration.name
            found = [names_in(planned) for _, planned in twin.compiles]
            is_asked_for = twin.is_compute and not twin.has_only_instances
            if is_asked_for and found and all(names is not None and name not in names for names in found):
                reason = "with the macros and the targets of its table, the file does not define it"
                yield CompileError.at(twin.file.name, None, f"{name} has no binary: {reason}")


def false_headers(config: Config, files: list[KernelFile], failures: Mapping[Request, LuxError]) -> dict[str, LuxError]:
    """Return an error for each file that no other includes, and that may have been meant to have an entry point."""
    included = {name for file in files for name in file.inputs[1:]}
    twins = {file.family: file for file in files if file.declarations}
    failure_of = {request.sources.main: error for request, error in failures.items()}
    by_name: dict[str, LuxError] = {}
    for file in files:
        if file.declarations or file.error or file.name in included:
            continue
        advice = f'If it is to have none, add "{file.name}" to tool.lux.exclude. It can still be included.'
        failure = failure_of.get(file.name)
        if isinstance(failure, CompileError):
            message = f"{failure}\n{file.name} shows no entry point. {advice}"
            by_name[file.name] = CompileError(message, failure.path, failure.line)
        elif reason := _why_it_is_no_header(config, file, twins.get(file.family)):
            by_name[file.name] = CompileError.at(file.name, None, f"has no entry point, {reason}\n{advice}")
    return by_name


def _why_it_is_no_header(config: Config, file: KernelFile, twin: KernelFile | None) -> str:
    assert file.sources is not None
    language = languages.get(file.file_type)
    if not language.entry_point_pattern:
        return "and cannot be a header."
    text = file.texts[file.name]
    if word := language.sign_of_an_entry_point(text):
        if _has_kernels_for_some_gpu(config, file):
            return ""
        return f"though it has `{word}`. Is a word misspelt, or does a macro that `defines` lacks switch it off?"
    if twin and text.strip():
        return f"though its twin {twin.name} has."
    if reason := language.sign_of_an_unmarked_entry_point(file.sources):
        return f"though {reason}"
    return ""


def _has_kernels_for_some_gpu(config: Config, file: KernelFile) -> bool:
    """Tell whether a target that the build lacks would switch a kernel on."""
    targets = languages.get(file.file_type).targets_of_each_kind
    if not targets:
        return False
    recipes = [replace(recipe, targets=targets) for recipe in possible_recipes(config, file.family, file.file_type)]
    return any(map(readers.get(file.file_type).declarations, _requests(file, recipes)))
