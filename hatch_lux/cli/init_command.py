"""`lux init`: adds hatch-lux to a project, with a table for each of its kernels, or else with a first kernel."""

import json
import os
import re
from argparse import Namespace
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from importlib import metadata
from pathlib import Path

from lux_compiler.build_time.inputs import read_text

from ..config import pyproject
from ..config.project import Project
from ..emit import output
from ..errors import ConfigError, counted
from ..plan import discover
from .adoption import document, drafts, first_kernel, folders, trial

_OWN_KEYS = ("include-dirs", "exclude", "kernels", "wraps")  # This command writes them, and `source` unless it is set.
_SET_SOURCE = "set `source` in [tool.lux]"


@dataclass
class _Additions:
    keys: list[str] = field(default_factory=list)  # Lines for [tool.lux].
    tables: list[str] = field(default_factory=list)
    files: dict[Path, str] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)


def run(options: Namespace) -> int:
    root = Path(os.path.abspath(options.project))
    path = root / "pyproject.toml"
    has_setup_py = (root / "setup.py").is_file()
    is_new = not path.exists() and (has_setup_py or (root / "setup.cfg").is_file())
    settings = {} if is_new else pyproject.read(root)
    if _is_configured(settings):
        print("pyproject.toml configures hatch-lux already; nothing was changed")
        return 0
    requirement = f"hatch-lux @ {_url(options.url)}"
    has_source = pyproject.lookup(settings, f"{pyproject.MAIN_TABLE}.source") is not None
    additions = _additions(Project.unchecked(root, settings), has_source)

    # Nothing is written until the edit is known to be possible.
    edit = document.edited(
        "" if is_new else read_text(path),
        requirement=requirement,
        has_setup_py=has_setup_py,
        keys=additions.keys,
        tables=additions.tables,
    )
    for new_path, content in additions.files.items():
        new_path.parent.mkdir(exist_ok=True)
        new_path.write_text(content, "utf-8")
        print(f"wrote {new_path.relative_to(root)}")
    line_end = "\r\n" if not is_new and b"\r\n" in path.read_bytes() else "\n"
    output.replace_file(path.resolve(), edit.text.replace("\n", line_end).encode())
    print("added hatch-lux to pyproject.toml", *edit.notes, *additions.notes, sep="\n")
    return 0


def _is_configured(settings: pyproject.TomlTable) -> bool:
    """Tell whether there is nothing to add. Before this command, a user may have set such keys as `source`."""
    if not pyproject.is_configured(settings):
        return False
    is_required = re.search(r"(?i)hatch[-_.]lux\b", str(pyproject.lookup(settings, "build-system.requires")))
    paths = (*pyproject.HOOK_TABLES, *(f"{pyproject.MAIN_TABLE}.{key}" for key in _OWN_KEYS))
    return bool(is_required) or any(pyproject.lookup(settings, path) is not None for path in paths)


def _additions(project: Project, has_source: bool) -> _Additions:
    tree = folders.read(project)
    with_strings = ", ".join(folders.with_cuda_in_strings(project, tree))
    if has_source:
        kernel_files = [file.name for file in discover.find(project)]
        tree = replace(tree, kernel_files=kernel_files, passed_over=[])
        additions = _with_its_kernels(project, tree)
        additions.keys = [line for line in additions.keys if not line.startswith("source = ")]
    elif tree.kernel_files:
        sources = tuple(folders.sources(tree.kernel_files))
        additions = _with_its_kernels(replace(project, config=replace(project.config, source=sources)), tree)
    elif with_strings:
        raise ConfigError(
            f"found no kernel file, but CUDA in the strings of {with_strings}. Move each string into a file such as "
            f"kernels/NAME.cu, and run this again. If your files lie outside this folder, {_SET_SOURCE} first"
        )
    else:
        additions = _with_a_first_kernel(project)
    if with_strings:
        additions.notes.insert(0, f"passed over the CUDA in the strings of {with_strings}; it needs .cu files")
    if tree.passed_over:
        additions.notes.insert(0, f"passed over the kernels in {', '.join(tree.passed_over)}")
    return additions


def _with_a_first_kernel(project: Project) -> _Additions:
    files = first_kernel.files(project)
    for path in filter(Path.exists, files):
        return _Additions(notes=[f"{path.relative_to(project.root)} exists, so no first kernel is added"])
    why = f"found no kernel file, so added a first one. If yours lie outside this folder, {_SET_SOURCE}"
    return _Additions(tables=[first_kernel.table(project)], files=files, notes=[why, *first_kernel.usage(project)])


def _with_its_kernels(project: Project, tree: folders.Tree) -> _Additions:
    strays = folders.strays(project, tree)
    project = folders.excluding(project, strays)
    namesakes = folders.namesakes(project)
    project, ambiguous_headers = folders.with_include_dirs(folders.excluding(project, namesakes), tree)
    tried = trial.run(project)

    files = {twin.file.name: twin.file for entry_point in tried.entry_points for twin in entry_point.implementations}
    if not files and not tried.failures:
        raise discover.no_kernel_error(project.config.source)
    failures = {name: drafts.why_it_fails(error) for name, error in tried.failures.items()}
    excluded = dict.fromkeys(strays, "") | namesakes
    notes = [f"warning: excluded {name}: {reason}" for name, reason in namesakes.items()]
    if files:
        sources = sorted({file.folder for file in files.values()})
        excluded |= failures
        notes += [f"warning: excluded {name}, which does not compile. {reason}" for name, reason in failures.items()]
    else:  # With all of them excluded, there would be nothing to build.
        sources = list(project.config.source)
        notes += [f"warning: {name} does not compile, so a build fails. {reason}" for name, reason in failures.items()]
    notes += _what_to_review(project, tried, ambiguous_headers)
    kernel_count, file_count = counted(len(tried.entry_points), "kernels"), counted(len(files), "files")
    notes.append(f"adopted {kernel_count} of {file_count} in {', '.join(sources)}")
    keys = drafts.project_keys(sources, project.config.include_dirs, excluded)
    return _Additions(keys=keys, tables=drafts.tables(tried), notes=notes)


def _what_to_review(project: Project, tried: trial.Trial, ambiguous_headers: dict[str, list[str]]) -> Iterator[str]:
    if tried.failures:
        yield "`lux check FILE` gives the whole error of a file, and what to do about it"
    for lack in tried.lacks:
        yield f"warning: some kernels were not compiled, so run `lux check` once this is mended: {lack}"
    for header, paths in ambiguous_headers.items():
        yield f"warning: {header} may be {' or '.join(paths)}. Add the right folder to include-dirs"
    if project.config.include_dirs:
        yield f"found headers by their names in {', '.join(project.config.include_dirs)}; check that those are meant"
    if tried.values:
        yield "gave the templates example values; replace them with those that you use"


def _url(given: str | None) -> str:
    """Return the URL that builds get hatch-lux from. For the bare name, an index could give a stranger's package."""
    url = given or _installed_url()
    if "://" not in url:
        if not Path(url).exists():
            raise ConfigError(f"--from: there is no {url}. Give a path, or a URL such as git+https://...")
        url = Path(url).resolve().as_uri()
    # pip 23.2 refuses a URL with no host, unless its scheme is just `file`.
    return re.sub(r"^(\w+\+file://)/", r"\1localhost/", url).replace(" ", "%20")


def _installed_url() -> str:
    direct_url = metadata.distribution("hatch-lux").read_text("direct_url.json")
    origin = json.loads(direct_url or "{}")
    if "url" not in origin:
        raise ConfigError("cannot tell where this hatch-lux came from: pass --from with its git URL or path")
    if vcs := origin.get("vcs_info"):
        return f"{vcs['vcs']}+{origin['url']}@{vcs['commit_id']}"
    return str(origin["url"])
