"""The name that an op has in a framework.

Cached and exported programs know an op by nothing else. So it holds a digest of all that defines the op, and of
nothing that differs between processes.
"""

from __future__ import annotations

import hashlib
import re

TYPE_CHECKING = False
if TYPE_CHECKING:
    from ..model.contract import Contract
    from ..model.description import EntryPointInfo
    from .kernels import Variants

_DIGEST_LENGTH = 16


def name_of(variants: Variants, contract: Contract) -> tuple[str, str]:
    """Return a namespace, and a name in it. Two ops that have one name compute the same outputs."""
    definition = variants.package, _for_any_target(variants.info), variants.identity, contract
    namespace = _plain(variants.package or __name__.removesuffix(".ops.names"))
    return namespace, f"{_plain(variants.info.label)}_{digest(definition)}"


def digest(value: object) -> str:
    return hashlib.sha256(ascii(value).encode()).hexdigest()[:_DIGEST_LENGTH]


def _for_any_target(info: EntryPointInfo) -> EntryPointInfo:
    """Leave out what differs between two builds of one source, so that a program exported with one loads with both."""
    implementations = []
    for implementation in info.implementations:
        builds = tuple([build.replace(binaries=()) for build in implementation.builds])
        implementations.append(implementation.replace(builds=builds, targets=(), verified=()))
    return info.replace(implementations=tuple(implementations))


def _plain(text: str) -> str:
    """The frameworks take only ASCII names, and some of those are their own."""
    name = re.sub(r"\W", "_", text, flags=re.ASCII).strip("_")
    return name if name[:1].isalpha() else f"op_{name}"
