"""The docstrings of a family's module. Sphinx reads them as reStructuredText, so a user's text is a literal block."""

from collections.abc import Iterable
from textwrap import indent

from lux_runtime.model.description import EntryPointInfo
from lux_runtime.ops.tables.info import OpInfo

from .assemble import Assembled


def of_family(family: Assembled) -> str:
    paths = dict.fromkeys(twin.path for twin in family.implementations)
    files = _literal_block(f"The family ``{family.name}``, from", paths)
    return f"{files}\n\n{_literal_block('Its kernels are', map(_signature, family.entry_points))}"


def of_entry_point(info: EntryPointInfo) -> str:
    if not info.contract:
        launch = _literal_block("Its launch", [_signature(info), "", info.doc])
        return f"A kernel.\n\n{launch.rstrip()}"
    launch = _literal_block("Its launch", [_signature(info)])
    op = _literal_block("Its op", [OpInfo(info, info.contract).help_text()])
    return f"A kernel with an op.\n\n{launch}\n\n{op}"


def _signature(info: EntryPointInfo) -> str:
    return f"{info.name}({', '.join(map(str, info.implementations[0].declaration.parameters))})"


def _literal_block(introduction: str, lines: Iterable[str]) -> str:
    return f"{introduction}::\n\n" + indent("\n".join(lines), " " * 4)
