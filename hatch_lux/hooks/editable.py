"""The builds of an editable install: all of it at first, and then each module when `watcher` finds it stale.

They compile only what this machine can run. Each leaves a stamp of its inputs as they were before it read them, so that
an edit during the build is not missed.
"""

import marshal
import os
import sys
from collections import defaultdict
from collections.abc import Collection, Iterable
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from lux_runtime import disk_cache
from lux_runtime.model import VERSION, targets
from lux_runtime.model.compilation import FILE_TYPES
from lux_runtime.model.errors import LuxError
from lux_runtime.model.file_names import module_of

from .. import pipeline
from ..compile import cpu_libraries, gpus
from ..config.project import PARITY_RECORD, Project, top_package_folder
from ..config.tables import CpuTable
from ..config.variant_record import VARIANT_RECORD
from ..emit import output
from ..errors import ConfigError
from ..plan import discover, scan
from ..plan.model import KernelFile
from . import parent, watcher

if TYPE_CHECKING:
    from .watcher import Stamp


def build(project: Project) -> pipeline.Built:
    """Build the whole package."""
    families = _Families(project)
    stamps = {module: families.stamp(module) for module in families.files}
    built = pipeline.build(_for_this_machine(project, discover.find(project)))
    for module, stamp in stamps.items():
        read = [path for file in families.files[module] for path in built.read_by_compilers.get(file.name, ())]
        _write_stamp(project, module, stamp, read)
    _write_stamp(project, watcher.PACKAGE, families.package_stamp(stamps))
    return built


def main(root: str, module: str, folder: str, stale_module: str) -> None:
    """Rebuild one module of the package `module` in `folder`. The watcher runs this in a new process."""
    top_package = module.partition(".")[0]
    package_dirs = {top_package: str(top_package_folder(module, Path(folder)))}
    try:
        project = Project.load(root, package_dirs)
        configured = project.config.module or f"{module.rpartition('.')[0]}._kernels"
        if configured != module:
            raise ConfigError(f"tool.lux.module is {configured} now. Import that, and install the project again")
        project = replace(project, module=module, output=Path(folder))
        with parent.ending_with_the_parent():
            if stale_module == watcher.PACKAGE or _rebuild_family(project, stale_module):
                _rebuild_package(project)
    except (LuxError, OSError) as error:
        sys.exit(str(error))


def _rebuild_family(project: Project, module: str) -> bool:
    """Rebuild one family, and return whether its module has come or gone."""
    families = _Families(project)
    if module not in families.files:
        return True
    stamp = families.stamp(module)
    had_output = _has_output(project, module)
    modules = families.checked_with(module)
    files = [file for name in modules for file in families.files[name]]
    narrowed = _with_kept_tools(_for_this_machine(families.project_of(modules), files))
    read = pipeline.build_family(narrowed, files, module, warn=_to_the_watcher)
    _write_stamp(project, module, stamp, read)
    return had_output != _has_output(project, module)


def _to_the_watcher(warning: str) -> None:
    print(f"lux: {warning}", flush=True)  # The watcher passes on this output, and the errors' only after a failure.


def _rebuild_package(project: Project) -> None:
    """Write the runtime and the list of families. This compiles nothing."""
    families = _Families(project)
    stamps = {module: families.stamp(module) for module in families.files if not _has_output(project, module)}
    listed = []
    for module, files in families.files.items():
        if module not in stamps or _may_have_kernels(project, files):
            listed += files
    pipeline.build_index(_with_kept_tools(project), listed)
    _write_stamp(project, watcher.PACKAGE, families.package_stamp(stamps))


def _may_have_kernels(project: Project, files: list[KernelFile]) -> bool:
    scanned = [scan.scan(project.config, file) for file in discover.gather(project, files)]
    return any(file.declarations or file.error for file in scanned)


def _for_this_machine(project: Project, files: list[KernelFile]) -> Project:
    own_target = targets.of_this_cpu()
    cpu = CpuTable(targets=tuple(target for target in project.config.cpu.targets if target == own_target))
    project = replace(project, config=replace(project.config, cpu=cpu))
    has_targets = any(FILE_TYPES[file.file_type].needs_target for file in files)
    if not has_targets or os.environ.get("LUX_CUDA_TARGETS", "").strip():
        return project
    return replace(project, gpus=gpus.capabilities())


def _with_kept_tools(project: Project) -> Project:
    if cpu_libraries.has_compiler():  # It is too large to keep with the tools.
        return project
    return replace(project, config=replace(project.config, cpu=CpuTable()))


def _has_output(project: Project, module: str) -> bool:
    return (project.output / f"{module}.py").exists()


def _write_stamp(project: Project, module: str, stamp: "Stamp", read_by_compilers: Iterable[str] = ()) -> None:
    states = watcher.states(read_by_compilers) | stamp["states"]
    path = Path(watcher.stamp_path(str(project.output), module))
    path.parent.mkdir(exist_ok=True)
    output.replace_file(path, marshal.dumps({**stamp, "states": states, "has_output": _has_output(project, module)}))


class _Families:
    """A project's kernel files by the module that they give, and what each module is built from."""

    def __init__(self, project: Project) -> None:
        self._project = project
        self._package_states = watcher.states(_package_inputs(project))
        self.files: dict[str, list[KernelFile]] = defaultdict(list)
        for file in discover.find(project):
            self.files[module_of(file.family)].append(file)

    def stamp(self, module: str) -> "Stamp":
        inputs = discover.inputs(self._project, self.files[module]).watched
        states = watcher.states(map(str, inputs))
        return {"states": states, "keys": {module: self._key(module)}, "gpus": watcher.gpus(), "has_output": False}

    def package_stamp(self, stamps: "dict[str, Stamp]") -> "Stamp":
        """Return the package's stamp. It has the inputs of those of these families that have no module yet."""
        states = dict(self._package_states)
        for module, stamp in stamps.items():
            if not _has_output(self._project, module):  # The package would have to list it if it gained a kernel.
                states |= stamp["states"]
        keys = {module: self._key(module) for module in self.files}
        return {"states": states, "keys": keys, "gpus": "", "has_output": False}

    def _key(self, module: str) -> str:
        project = self.project_of([module])
        names = [(file.name, file.folder) for file in self.files[module]]
        parity_record = self._package_states[str(project.root / PARITY_RECORD)]
        return disk_cache.digest(VERSION, project.config, project.recorded, project.times, names, parity_record)

    def checked_with(self, module: str) -> list[str]:
        """Return the module, and any other that it must be checked with. Few have one."""
        modules = [other for other in self.files if other.casefold() == module.casefold()]
        for guard in self._project.config.guards:
            guarded = [_module_named_by(name) for name in guard.kernels]
            if guard.dtypes and module in guarded:  # One of its kernels must have dtypes.
                modules += [other for other in guarded if other in self.files]
        return list(dict.fromkeys(modules))

    def project_of(self, modules: Collection[str]) -> Project:
        """Return the project without what it says of other families. A name that no family has stays, as an error."""

        def is_kept(name: str) -> bool:
            return _module_named_by(name) in modules or _module_named_by(name) not in self.files

        config = self._project.config
        tables = tuple((name, table) for name, table in config.kernels if is_kept(name))
        guards = tuple(replace(guard, kernels=tuple(filter(is_kept, guard.kernels))) for guard in config.guards)
        recorded = tuple(line for line in self._project.recorded if _module_named_by(line.kernel) in modules)
        times = tuple(entry for entry in self._project.times if _module_named_by(entry.kernel) in modules)
        config = replace(config, kernels=tables, guards=guards)
        return replace(self._project, config=config, recorded=recorded, times=times)


def _module_named_by(kernel_name: str) -> str:
    return module_of(kernel_name.partition(".")[0])


def _package_inputs(project: Project) -> list[str]:
    """Return the settings, and the paths that tell of kernel files that came or went."""
    paths = [project.root / name for name in ("pyproject.toml", "hatch.toml", PARITY_RECORD, VARIANT_RECORD)]
    for source in map(project.locate_folder, project.config.source):
        for folder, names in discover.walk(source):
            if not (source / folder).is_relative_to(project.output):
                paths.append(source / folder)
                paths += [source / folder / name for name in names if name.endswith(".py")]  # It may gain a kernel.
    return list(map(str, paths))
