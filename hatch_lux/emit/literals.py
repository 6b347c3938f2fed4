"""Python literals. Whatever a user's text holds, it stays text."""

import base64
import zlib

_WIDTH = 110


def _escaped(text: str) -> str:
    """For use between triple quotes."""
    text = text.replace("\\", "\\\\").replace('"', '\\"')
    return "".join(c if c.isprintable() or c in "\n\t" else ascii(c)[1:-1] for c in text)


def _is_plain(text: str) -> bool:
    return (
        '"""' not in text and not text.endswith(('"', "\\")) and text.replace("\n", "").replace("\t", "").isprintable()
    )


def block(value: str | bytes) -> str:
    """Text so that it reads as it did in its file; bytes compressed."""
    if isinstance(value, bytes):
        return f'b"""\n{base64.encodebytes(zlib.compress(value)).decode()}"""'
    if not _is_plain(value):
        return f'"""\\\n{_escaped(value)}"""'
    return f'r"""{value}"""' if "\\" in value else f'"""\\\n{value}"""'


def docstring(text: str, indent: str = "") -> str:
    first, *rest = (text if _is_plain(text) and "\\" not in text else _escaped(text)).split("\n")
    return (
        "\n".join((f'"""{first}', *(line and indent + line for line in rest), f'{indent}"""'))
        if rest
        else f'"""{first}"""'
    )


def plain(value: object, indent: int = 0) -> str:
    """Dicts, tuples and constants, each on one line where it fits."""
    if isinstance(value, dict):
        brackets, items = "{}", [f"{plain(key)}: {plain(item, indent + 4)}" for key, item in value.items()]
    elif isinstance(value, tuple):
        brackets, items = "()", [plain(item, indent + 4) for item in value]
    else:
        text = repr(value)
        return f'"{text[1:-1]}"' if isinstance(value, str) and '"' not in value and "'" not in value else text
    line = ", ".join(items) + "," * (brackets == "()" and len(items) == 1)
    if "\n" not in line and indent + len(line) < _WIDTH:
        return brackets[0] + line + brackets[1]
    return "".join(
        (brackets[0], "\n", *(f"{' ' * (indent + 4)}{item},\n" for item in items), " " * indent, brackets[1])
    )
