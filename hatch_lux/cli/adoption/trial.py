"""Compiles the kernels that were found, to learn which of them build, with what values and for which GPUs."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

from lux_compiler import readers
from lux_runtime.model import targets
from lux_runtime.model.compilation import FILE_TYPES, Request, Sources
from lux_runtime.model.errors import BackendUnavailable, LuxError
from lux_runtime.model.signature import Signature

from ... import pipeline
from ...config.project import Project
from ...config.tables import CudaTable, KernelTable
from ...pipeline import Checked
from ...plan import discover
from ...plan.model import KernelFile, PlannedEntryPoint
from .. import samples

_MOST_CAPABLE = "sm_90a"  # Nearly every feature that an older GPU has, it has too.
# What a family's `cuda.targets` may be, widest first. Of each list, only the oldest GPU is tried.
_TARGET_LISTS = (
    targets.DEFAULT,
    ("sm_80", "sm_90", "sm_100", "sm_120", "compute_80"),
    ("sm_90", "sm_100", "sm_120", "compute_90"),
    (_MOST_CAPABLE,),
)


@dataclass(frozen=True)
class Trial:
    entry_points: list[PlannedEntryPoint]  # Of the files that build, as they are with no tables.
    failures: dict[str, LuxError]  # By the file's name.
    values: dict[samples.Key, list[str]]  # The lines that give a template values.
    signatures: dict[samples.Key, Signature]
    cuda_targets: dict[str, tuple[str, ...]]  # Of each family that does not compile for the default ones.
    lacks: list[str]  # Why some kernels could not be tried.


def run(project: Project) -> Trial:
    files = discover.find(project)
    lacks = _missing_compilers(files)
    # Triton's files can go uncompiled alone. Any other may be a header, which no table can name.
    first_targets = () if lacks.keys() - {"triton"} else (_MOST_CAPABLE,)
    tables = {}
    if "triton" in lacks:
        tables = {file.family: KernelTable(cuda=CudaTable(targets=())) for file in files if file.is_triton}
    project = _configured(project, first_targets, tables)
    first = pipeline.check(project, files)
    values = samples.find(project.config, first)

    entry_points = []
    for entry_point in first.entry_points:
        twins = tuple(twin for twin in entry_point.implementations if twin.file.name not in first.errors)
        if twins:
            entry_points.append(replace(entry_point, implementations=twins))

    signatures = first.signatures()
    cuda_targets: dict[str, tuple[str, ...]] = {}
    waiting = {twin.file.family for entry_point in entry_points for twin in entry_point.implementations}
    for candidates in _TARGET_LISTS if first_targets else ():
        members = [entry_point for entry_point in entry_points if entry_point.family in waiting]
        checked = _check_with_values(project, members, values, candidates[0])
        signatures = checked.signatures() | signatures
        failing = {file.family for file in checked.files if file.name in checked.errors}
        if candidates != targets.DEFAULT:
            cuda_targets |= dict.fromkeys(waiting - failing, candidates)
        waiting = failing
    return Trial(entry_points, first.errors, values, signatures, cuda_targets, list(lacks.values()))


def _missing_compilers(files: list[KernelFile]) -> dict[str, str]:
    """Return why each file type that needs a compiler has none here."""
    lacks = {}
    for file_type in dict.fromkeys(file.file_type for file in files if FILE_TYPES[file.file_type].needs_target):
        try:
            readers.get(file_type).compiler(Request(file_type, Sources("")))
        except BackendUnavailable as error:
            lacks[file_type] = str(error)
    return lacks


def _configured(project: Project, cuda_targets: tuple[str, ...], tables: Mapping[str, KernelTable]) -> Project:
    config = replace(project.config.with_cuda_targets(cuda_targets), kernels=tuple(tables.items()))
    return replace(project, config=config)


def _check_with_values(
    project: Project, entry_points: list[PlannedEntryPoint], values: Mapping[samples.Key, list[str]], target: str
) -> Checked:
    """Compile for this target too. The most capable stays, since a kernel may exist only there."""
    files = {}
    tables = {}
    for entry_point in entry_points:
        for twin in entry_point.implementations:
            if twin.is_triton:
                continue  # It has no values, and so nothing to compile.
            files[twin.file.name] = twin.file
            if lines := values_of(entry_point, values):
                tables[entry_point.full_name] = samples.as_table(lines)
    both = tuple(dict.fromkeys((target, _MOST_CAPABLE)))
    return pipeline.check(_configured(project, both, tables), list(files.values()))


def values_of(entry_point: PlannedEntryPoint, values: Mapping[samples.Key, list[str]]) -> list[str]:
    """Return the lines that give an entry point's twins their values. Where two set one key, the first counts."""
    by_key: dict[str, str] = {}
    for twin in entry_point.implementations:
        for line in values.get((twin.file.name, twin.declaration.name), ()):
            by_key.setdefault(line.partition(" = ")[0], line)
    return list(by_key.values())
