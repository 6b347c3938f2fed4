"""The macros that a request defines."""

from __future__ import annotations

from collections.abc import Collection

from ..model.compilation import Request
from ..model.variants import Value


def macros_of(request: Request, dtype: str | None, excluded: Collection[str] = ()) -> dict[str, str]:
    """The macros that the settings and the variant define. `dtype` is in the language's spelling."""
    values: dict[str, Value] = {}
    for option in request.settings.options:
        if option.startswith(("-D", "--define-macro=")):
            definition = option.removeprefix("-D").removeprefix("--define-macro=")
            name, equals_sign, value = definition.partition("=")
            values[name] = value if equals_sign else 1
    values.update(request.settings.defines)

    specialization = request.specialization
    values.update(dict.fromkeys(specialization.flags, 1))
    values.update(specialization.params)
    if dtype:
        values["LUX_DTYPE"] = dtype
    if specialization.size:
        values["LUX_SIZE"] = specialization.size
    return {name: _macro_body(value) for name, value in values.items() if name not in excluded}


def _macro_body(value: Value) -> str:
    return str(int(value) if isinstance(value, bool) else value)
