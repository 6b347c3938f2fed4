"""Writes docs/reference/api/ from the docstrings, the configuration's schema and the command line's parser."""

import argparse
import ast
import inspect
import re
import textwrap
from pathlib import Path

import lux_runtime as lux
from hatch_lux import cli
from hatch_lux.config.schema import json_schema
from lux_runtime.launch import device_array, launcher

# ruff: noqa: SLF001  (argparse has no public way to list its arguments)

FOLDER = Path(__file__).parents[1] / "reference/api"
NOTICE = "<!-- docs/maintainers/make_api_pages.py makes this page. Edit its sources, and run that. -->"

# Each public name stands in one group.
GROUPS = {
    "Kernels": "EntryPoint Kernel options pointer tensor_map texture sampler Array",
    "Ops": "op function Op ceil_div next_power_of_2 multiprocessors",
    "Device arrays": "DeviceArray empty zeros to_device empty_like zeros_like contiguous empty_cache",
    "Captures and devices": "capture Capture synchronize default_device",
    "Testing": "verify Case",
    "Compiling at run time": "compile load_binary KernelSource Language",
    "Inspecting a package": "Registry EmbeddedKernel Parameter Binary Variant KernelCache kernel_cache",
    "Errors": "LuxError ArgumentError CompileError KernelNotFound BackendUnavailable LaunchError ParityError",
}
INTERNAL_MEMBERS = {"Capture.add", "Variant.by_axis", "Variant.with_values"}
SECTION = re.compile(r"^(Args|Attributes|Returns|Raises|Example):\n", re.MULTILINE)


def pages():
    """Return the text of each page, by its file's name."""
    blocks = {"python.md": python_page(), "configuration.md": configuration_page(), "command-line.md": commands_page()}
    return {name: "\n\n".join([NOTICE, *page]) + "\n" for name, page in blocks.items()}


def python_page():
    listed = " ".join(GROUPS.values()).split()
    assert sorted(listed) == sorted(lux.__all__), f"GROUPS differs in {set(listed) ^ set(lux.__all__)}"
    yield "# Python API"
    yield "`lux` is `from mypkg._kernels import lux`, or `import lux_runtime as lux` where hatch-lux is installed."
    yield "\n".join(f"- {title}: {', '.join(map(link_to, names.split()))}" for title, names in GROUPS.items())
    for title, names in GROUPS.items():
        yield f"## {title}"
        for name in names.split():
            yield from public_name(name)


def link_to(name):
    """`op` and `Op` have one anchor, so the later heading's is numbered."""
    alike = [other for other in " ".join(GROUPS.values()).split() if other.lower() == name.lower()]
    number = "-1" if alike.index(name) else ""
    return f"[`{name}`](#lux{name.lower()}{number})"


def public_name(name):
    value = getattr(lux, name)
    yield f"### lux.{name}"
    if name == "Array":
        yield from docstring(array_docstring())
        return
    is_called = name.islower() or "\nArgs:" in inspect.getdoc(value)
    if is_called:
        yield f"`lux.{name}{signature(value)}`"
    yield from docstring(inspect.getdoc(value))
    if name.islower():
        return
    if issubclass(value, lux.LuxError) and value is not lux.LuxError:
        yield f"Its bases: {', '.join(f'`{base.__name__}`' for base in value.__bases__)}."
    yield from members(value)


def array_docstring():
    """`lux.Array` is `object` at run time, so its docstring is only in the source."""
    for node in ast.walk(ast.parse(inspect.getsource(device_array))):
        if isinstance(node, ast.If) and ast.unparse(node.orelse[:1]) == "Array = object":
            return inspect.cleandoc(node.body[-1].value.value)
    raise LookupError("lux.Array has no docstring")


def members(owner):
    """Yield the properties of a class as one list, and then its methods."""
    found = dict(vars(owner))
    if issubclass(owner, launcher.Launcher):
        found |= vars(launcher.Launcher)
    properties, methods = [], []
    for name, member in found.items():
        path = f"{owner.__name__}.{name}"
        if (name.startswith("_") and name != "__call__") or path in INTERNAL_MEMBERS:
            continue
        function = getattr(member, "__func__", member)
        if isinstance(member, property):
            properties.append(f"- `.{name}`: {' '.join(member.__doc__.split())}")
        elif inspect.isfunction(function) and function.__doc__:
            methods += [f"#### `{path}`", f"`{name}{signature(function)}`", *docstring(inspect.getdoc(function))]
    if properties:
        yield "**Properties**"
        yield "\n".join(properties)
    yield from methods


def signature(function):
    """Return the parameters with their defaults. The docstring tells their types."""
    parameters = []
    for parameter in inspect.signature(function).parameters.values():
        if parameter.name not in ("self", "cls"):
            parameters.append(parameter.replace(annotation=parameter.empty))
    return str(inspect.Signature(parameters))


def docstring(text):
    """Yield a docstring in Google's style as blocks of Markdown."""
    summary, *sections = SECTION.split(text)
    yield summary.strip()
    for title, indented in zip(sections[::2], sections[1::2], strict=True):
        body = textwrap.dedent(indented).strip()
        if title == "Example":
            yield f"```py\n{body}\n```"
        elif title == "Returns":
            yield f"**Returns:** {body}"
        else:
            yield f"**{title}**"
            yield re.sub(r"(?m)^(\S[^:\n]*):", r"- `\1`:", body)


def configuration_page():
    project = json_schema()["properties"]
    kernel = project["kernels"]["additionalProperties"]["properties"]
    backends = {}
    for backend in ("cuda", "webgpu", "metal", "cpu"):
        backends |= inner_keys(project, backend)
    yield "# Configuration"
    yield (
        "A project with its kernels in `kernels/` needs no key. The build reports all errors at once.\n"
        "[lux.schema.json](../../lux.schema.json) is their JSON Schema, for editors and validate-pyproject."
    )
    yield "## The project"
    yield "These keys go in `[tool.lux]`. With Hatch, they may stand in `[tool.hatch.build.hooks.lux]` instead."
    yield key_table(project)
    yield "## Backends"
    yield "These go in `[tool.lux]`, or in a kernel's table. In all else, the backend `cpu` has CUDA's options."
    yield key_table(backends)
    yield "## A kernel"
    yield "These go in `[tool.lux.kernels.NAME]`. [Variants](../variants.md) has their rules."
    yield key_table(kernel | inner_keys(kernel, "timing"))
    yield "## An op"
    yield (
        "These go in `[tool.lux.kernels.NAME.op]`. [Op tables](../tables.md) has their rules, and\n"
        "[Plain launches](../launches.md) has the launch options. `cpu` has CUDA's, unless it has its own."
    )
    yield key_table(kernel["op"]["properties"])
    yield "## A guard"
    yield "These go in each [`[[tool.lux.guards]]`](../verification.md#guards)."
    yield key_table(project["guards"]["items"]["properties"])


def inner_keys(keys, table):
    return {f"{table}.{name}": schema for name, schema in keys[table]["properties"].items()}


def key_table(keys):
    """Keys with the same description share a row."""
    names_by_text = {}
    for name, schema in keys.items():
        names_by_text.setdefault(schema["description"], []).append(f"`{name}`")
    rows = [f"| {', '.join(names)} | {text} |" for text, names in names_by_text.items()]
    return "\n".join(["| Key | Meaning |", "|---|---|", *rows])


def commands_page():
    parser = cli._parser()
    (commands,) = [action for action in parser._actions if isinstance(action, argparse._SubParsersAction)]
    yield "# Command line"
    yield paragraph(f"{parser.description} {parser.epilog}")
    for name, command in commands.choices.items():
        yield f"## lux {name}"
        yield paragraph(f"{command.description[0].upper()}{command.description[1:]}. {command.epilog or ''}")
        rows = [argument_row(action) for action in command._actions if action.dest != "help"]
        yield "\n".join(["| Argument | Meaning |", "|---|---|", *rows])


def paragraph(text):
    return textwrap.fill(" ".join(text.split()), 120, break_on_hyphens=False)


def argument_row(action):
    value = "|".join(action.choices or ()) or action.metavar or action.dest.upper()
    if action.nargs == 0:
        value = ""
    spelling = f"{', '.join(action.option_strings)} {value}".strip().replace("|", r"\|")
    repeats = "; it may be repeated" if isinstance(action, argparse._AppendAction) else ""
    return f"| `{spelling}` | {action.help}{repeats} |"


if __name__ == "__main__":
    for file_name, page_text in pages().items():
        (FOLDER / file_name).write_text(page_text, "utf-8")
