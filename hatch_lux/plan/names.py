"""Python names for files and entry points."""

import keyword
import posixpath
import unicodedata
from collections import Counter
from collections.abc import Collection, Sequence

# What the index and a family's module define for themselves.
_IN_INDEX = ("lux", "registry", "_parts", "_FORMAT", "_FAMILIES", "_for_freezers")
_IN_FAMILY = ("_FORMAT", "_DESCRIPTION", "_CONTENT", "_ELSEWHERE", "_Family", "_family", "globals")


def identifier(text: str, reserved: Collection[str] = ()) -> str:
    # Python reads names in NFKC, and macOS hands out file names decomposed.
    name = "".join(c if f"_{c}".isidentifier() else "_" for c in unicodedata.normalize("NFKC", text))
    name = name if name.isidentifier() else f"_{name}"
    is_taken = keyword.iskeyword(name) or name in reserved or name == f"__{name.strip('_')}__"
    return f"{name}_" if is_taken else name


def family(path_below_source: str) -> str:
    name = identifier(posixpath.splitext(path_below_source)[0], _IN_INDEX)
    return f"{name}_" if name.lower() in ("lux", "_parts") else name  # Some file systems ignore case.


def entry_points(declared: Sequence[str], family_name: str) -> dict[str, str]:
    """The callable's name for each of a file's entry points. A namespace shows only where it has to."""
    if list(declared) == ["main"]:
        return {"main": identifier(family_name, _IN_FAMILY)}
    short = {name: name.rpartition("::")[2] for name in declared}
    uses = Counter(short.values())
    chosen = {name: last if uses[last] == 1 else name.replace("::", "_") for name, last in short.items()}
    return {name: identifier(text, _IN_FAMILY) for name, text in chosen.items()}
