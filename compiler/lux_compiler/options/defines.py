"""The macros that a request defines."""

from collections.abc import Collection
from functools import lru_cache

from lux_runtime.model import param_text
from lux_runtime.model.compilation import Request
from lux_runtime.model.errors import CompileError
from lux_runtime.model.variants import Value

from . import Macro, clang_macros, nvcc_syntax

_macro_body = lru_cache(maxsize=256)(param_text.as_macro_body)  # Each compile asks for its macros many times.


def macros_of(request: Request, dtype: str | None, excluded: Collection[str] = ()) -> dict[str, str]:
    """The macros that the settings and the variant define. `dtype` is in the language's spelling.

    The options act first, in order, then `defines`, then the variant. A function-like macro's key has its parameters.
    """
    values: dict[str, Value] = dict(request.settings.defines)
    specialization = request.specialization
    values.update(dict.fromkeys(specialization.flags, 1))
    for name, value in specialization.params:
        values[name] = _macro_body(value) if isinstance(value, str) else value
    if dtype:
        values["LUX_DTYPE"] = dtype
    if specialization.size:
        values["LUX_SIZE"] = specialization.size

    by_name = macros_in_options(request)
    for name, value in values.items():
        by_name[name] = Macro(name, str(int(value) if isinstance(value, bool) else value))
    return {
        macro.head: macro.body for name, macro in by_name.items() if macro.body is not None and name not in excluded
    }


def variant_names(request: Request) -> list[str]:
    """Return the names of the macros to which the variant may give values."""
    specialization = request.specialization
    axes = {"LUX_DTYPE": specialization.dtype, "LUX_SIZE": specialization.size}
    return [*dict(specialization.params), *(name for name, value in axes.items() if value)]


def macros_in_options(request: Request) -> dict[str, Macro]:
    """The last -D or -U for each name."""
    try:
        macros = _parsed_macros(request.settings.options, request.file_type)
    except ValueError as error:
        raise CompileError.at(request.sources.main, None, f"the option {error}") from None
    return {macro.name: macro for macro in macros}


@lru_cache(maxsize=16)
def _parsed_macros(options: tuple[str, ...], file_type: str) -> tuple[Macro, ...]:
    if file_type == "cuda":
        return tuple(nvcc_syntax.macros(nvcc_syntax.parse(options)))
    return tuple(clang_macros(options))
