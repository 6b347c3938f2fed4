"""What import-linter and ruff cannot see."""

import ast

from lux_runtime.backends import BACKENDS
from support import ROOT

# The compiler's folder is about languages, some of which have the name of a backend.
MAY_NAME_A_BACKEND = ("backends", "compiler")


def names_a_backend(node):
    return any(isinstance(part, ast.Constant) and part.value in BACKENDS for part in ast.walk(node))


def is_a_test_of_a_backend(node):
    if isinstance(node, ast.Compare):
        left = ast.unparse(node.left)
        is_a_frameworks = left.endswith(("device.type", ".device)")) or "platform" in left  # Those say "cpu" too.
        return names_a_backend(node) and not is_a_frameworks
    return isinstance(node, ast.Subscript) and ast.unparse(node.value).endswith(("AUTOMATIC", "ON_GPUS"))


def test_only_backends_test_a_backends_name_or_its_place_in_a_list():
    paths = [path for top in ("hatch_lux", "compiler", "runtime") for path in (ROOT / top).rglob("*.py")]
    offences = [
        f"{path.relative_to(ROOT)}:{node.lineno}"
        for path in paths
        if not set(path.relative_to(ROOT).parts) & set(MAY_NAME_A_BACKEND)
        for node in ast.walk(ast.parse(path.read_text("utf-8")))
        if is_a_test_of_a_backend(node)
    ]
    assert (len(paths) > 100, offences) == (True, [])
