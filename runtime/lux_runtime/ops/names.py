"""The name that an op has in a framework. Compiled and exported programs hold it, so it is the same in each process."""

from __future__ import annotations

import hashlib
import re

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

    from .runner import Runner


def _plain(text: str) -> str:
    """The frameworks take only ASCII names, and some of those are their own."""
    name = re.sub(r"\W", "_", text, flags=re.ASCII).strip("_")
    return name if name[:1].isalpha() else f"op_{name}"


def free_name(runner: Runner, is_taken: Callable[[str, str], bool]) -> tuple[str, str]:
    """A namespace, and a name in it. A second op of that name, as after a reload, is numbered."""
    variants = runner.variants
    namespace = _plain(variants.package or __name__.removesuffix(".ops.names"))
    name = _plain(variants.info.label)
    identity = variants.identity + ("" if runner.is_built_in else repr(runner.op.contract))
    if identity:
        name += "_" + hashlib.sha256(identity.encode()).hexdigest()[:8]
    number, numbered = 1, name
    while is_taken(namespace, numbered):
        number += 1
        numbered = f"{name}_{number}"
    return namespace, numbered
