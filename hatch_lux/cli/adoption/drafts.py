"""The text of [tool.lux], and of each kernel's table with a draft of its op in comments. Pure."""

import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence

import tomlkit

from lux_runtime.model.errors import LuxError
from lux_runtime.model.signature import Access, Signature, arrays_in

from ...config.kinds import key_path
from ...plan import names
from ...plan.model import PlannedEntryPoint
from .. import samples
from .folders import exclude_pattern
from .trial import Trial, values_of

_HOW_TO_FINISH = """\
# Each kernel can be launched as it is. To make one an op, uncomment its draft and replace each "?": with the array's
# shape, such as "rows columns", and with the number of threads. An axis that has a parameter's name fills it."""
_UNDEFINED_MACRO = re.compile(r'identifier "([A-Z][A-Z0-9_]+)" is undefined')


def as_toml(value: str | Sequence[str]) -> str:
    return tomlkit.item(value if isinstance(value, str) else list(value)).as_string()


def comment(text: str) -> str:
    """Return the text as one line of comment."""
    return "# " + "".join(character if character.isprintable() else " " for character in text)


def why_it_fails(error: LuxError) -> str:
    if macros := dict.fromkeys(_UNDEFINED_MACRO.findall(str(error))):
        return f"It may need `params` for {', '.join(macros)}."
    return str(error).partition("\n")[0]


def project_keys(sources: Sequence[str], include_dirs: Sequence[str], excluded: Mapping[str, str]) -> list[str]:
    """Return the lines for [tool.lux]. `excluded` has the reason for each path, or an empty string."""
    lines = [f"source = {as_toml(sources[0] if len(sources) == 1 else sources)}"]
    if include_dirs:
        lines.append(f"include-dirs = {as_toml(include_dirs)}")
    if excluded:
        lines.append("exclude = [")
        for name, reason in excluded.items():
            remark = f"  {comment(reason)}" if reason else ""
            lines.append(f"    {as_toml(exclude_pattern(name))},{remark}")
        lines.append("]")
    return lines


def tables(trial: Trial) -> list[str]:
    """Return the text of each table."""
    counts = Counter(entry_point.family for entry_point in trial.entry_points)
    texts = []
    targets = dict(trial.cuda_targets)
    for entry_point in trial.entry_points:
        family = entry_point.family
        lines = []
        if family in targets:
            lines.append(f"cuda.targets = {as_toml(targets.pop(family))}  # It does not compile for older GPUs.")
        is_alone = counts[family] == 1 and entry_point.name == family
        if lines and not is_alone:
            texts.append("\n".join((f"[{key_path('tool.lux.kernels', family)}]", lines.pop())))
        path = key_path("tool.lux.kernels", family if is_alone else entry_point.full_name)
        texts.append("\n".join((f"[{path}]", *lines, *_body(entry_point, trial))))
    return [_HOW_TO_FINISH, *texts] if texts else []


def _body(entry_point: PlannedEntryPoint, trial: Trial) -> Iterator[str]:
    twin = entry_point.implementations[0]
    declaration = twin.declaration
    yield comment(f"{entry_point.name}({', '.join(map(str, declaration.parameters))})")
    if lines := values_of(entry_point, trial.values):
        yield "# These values compile, but are only examples. List those that you use."
        yield from lines
    elif twin.needs_values:
        yield "# It is not precompiled until it has values."
        yield from samples.blanks(twin)
    if twin.is_compute and not twin.is_triton:  # A Triton kernel's text does not tell its arrays from its numbers.
        as_declared = Signature(declaration.name, "", declaration.parameters)
        yield from map(comment, _op(trial.signatures.get((twin.file.name, declaration.name), as_declared)))


def _op(signature: Signature) -> Iterator[str]:
    """Yield the keys of an op. Its code shows what the kernel does with each array, but not the array's shape."""
    arrays = [array for parameter in signature.parameters for array in arrays_in(parameter.name, parameter.type)]
    last_names = Counter(path.rpartition(".")[2] for path, _, _ in arrays)
    inputs, outputs, mutated, values = [], [], [], []
    for path, _, type_ in arrays:
        name = path.rpartition(".")[2]
        if last_names[name] > 1 or not name.isidentifier():
            name = names.identifier(path).rstrip("_")
            values.append(f"{key_path('op.values', path)} = {as_toml(name)}")
        access = signature.access(path) or Access(path, may_write=type_.writable, may_read_first=True)
        if access.may_write and access.writes and not (access.reads_first or access.may_read_first):
            outputs.append(name)
        else:
            inputs.append(name)
            if access.may_write:
                mutated.append(name)
    yield from (f'{key_path("op.inputs", name)} = "?"' for name in inputs)
    yield from (f'{key_path("op.outputs", name)} = "?"' for name in outputs)
    if mutated:
        yield f"op.mutates = {as_toml(mutated)}  # Or move to the outputs what needs no earlier values."
    yield from values
    if arrays:
        yield 'op.threads = "?"'
