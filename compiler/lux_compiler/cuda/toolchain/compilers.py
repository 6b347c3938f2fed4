"""What a run of a CUDA compiler takes and gives, and running NVRTC on files held in memory."""

import re
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from lux_runtime.model import targets

from ...ptx import entry_symbols
from ...text.tokens import string_literal
from . import code_page, nvrtc_library, toolkit

MAIN = "lux-main.cu"  # The file that a compiler starts from.

# The standard headers whose shims lead to libcu++.
FROM_LIBCUDACXX = """array bit complex concepts functional iterator limits numeric optional ratio span tuple
    type_traits utility variant""".split()
_LIBCUDACXX_USERS = ("cuda/", "cub/", "thrust/", "cooperative_groups", *FROM_LIBCUDACXX)
# An #include that brings in libcu++.
HEAVY = re.compile(rf"#\s*include\s*[<\"](?:{'|'.join(_LIBCUDACXX_USERS)})")

_DEBUG_OPTIONS = ("-G", "--device-debug", "-lineinfo", "--generate-line-info")
_NO_LANGUAGE_EXTRAS = "--minimal"  # It spares a run some of the declarations that NVRTC begins with.
_FIRST_VERSION_WITH_A_CACHE = (12, 9)
_SIGNED_CHAR = "-Xcudafe=--signed_chars"  # On Arm, NVRTC follows its host, where `char` is unsigned.

# A probe in the PTX. Those that only tell more about a kernel are called `lux_report_`.
PROBE_FUNCTION = re.compile(
    r"^[^\n]*\.func lux_(?:probe|report)_(?P<index>\d+)\(\s*\)\s*\{.*?^\}\n", re.MULTILINE | re.DOTALL
)
BEFORE_THE_CLASS = "9lux_classI"  # In the symbol of the function through which a probe names a class.
CLASS_SYMBOL = rf"_Z[\w$]*?{BEFORE_THE_CLASS}[\w$]+"
# The comment, the declaration or the definition of such a function.
_CLASS_FUNCTION = re.compile(
    rf"^\t// \.\w+\t{CLASS_SYMBOL}\n|^(?:\.\w+ )?\.func {CLASS_SYMBOL}\s*\([^)]*\)\s*(?:;\n|\{{.*?^\}}\n)",
    re.MULTILINE | re.DOTALL,
)

_MANGLED_SYMBOL = re.compile(r"\b_Z\w+")
_DEVICE_VARIABLE = re.compile(
    r"^(?:\.weak |\.visible )?\.global \.align \d+ \.\w+ (?P<symbol>_Z\w+)[^;\n]*;\n", re.MULTILINE
)
_END_OF_PTX_HEADER = ".address_size 64"
_SYMBOL_IN_CUBIN = re.compile(rb"[\w$%]+")


class Output(NamedTuple):
    log: str
    ptx: str | None = None  # None if the compile failed.
    cubin: bytes = b""
    system_headers: tuple[tuple[str, str], ...] = ()  # As in `Compiled`.


# A function that can stand in for `nvrtc_pass`.
NvrtcPass = Callable[[Mapping[str, str], str, Sequence[str]], Output]


def nvrtc(files: Mapping[str, str], target: str, options: Sequence[str], first_pass: NvrtcPass | None = None) -> Output:
    """Compile with NVRTC, in two passes where that gives a smaller cubin.

    NVRTC keeps each of libcu++'s hundreds of constants as a device variable. They make a small cubin thirty
    times as large and as slow to load, so code that uses that library goes by way of its PTX, less those.
    """
    uses_libcudacxx = any(HEAVY.search(text) for name, text in files.items() if name.startswith("lux-"))
    has_libraries = any(option.startswith("-I") for option in options)  # Any of them may use it.
    if not (uses_libcudacxx or has_libraries):
        return nvrtc_pass(files, target, options)
    if is_debug(options):  # Debugging information refers to all the variables.
        return (first_pass if first_pass and targets.is_ptx(target) else nvrtc_pass)(files, target, options)

    output = (first_pass or nvrtc_pass)(files, ptx_target(target), options)
    if output.ptx is None:
        return output
    ptx = without_unused_variables(output.ptx)
    if targets.is_ptx(target):
        return output._replace(ptx=ptx)
    if cubin := _assemble(without_probes(ptx), target, options):
        return output._replace(ptx=ptx, cubin=cubin)
    # One pass gives a cubin that is slower to load, or else the assembler's own error.
    return nvrtc_pass(files, target, options)


def ptx_target(target: str) -> str:
    """Return `compute_90a` for `sm_90a`."""
    return f"compute_{target.partition('_')[2]}"


def is_debug(options: Sequence[str]) -> bool:
    return any(option in _DEBUG_OPTIONS for option in options)


def has_debug_info(ptx: str) -> bool:
    return ".debug_info" in ptx


def without_probes(ptx: str) -> str:
    if has_debug_info(ptx):
        return ptx  # That refers to the probes' functions, so they have to stay.
    ptx = PROBE_FUNCTION.sub("", ptx)
    return _CLASS_FUNCTION.sub("", ptx) if BEFORE_THE_CLASS in ptx else ptx


def without_unused_variables(ptx: str) -> str:
    mentions = Counter(_MANGLED_SYMBOL.findall(ptx))

    def keep_if_used(definition: re.Match[str]) -> str:
        is_used = mentions[definition["symbol"]] > 1
        return definition[0] if is_used else ""

    return _DEVICE_VARIABLE.sub(keep_if_used, ptx)


def _assemble(ptx: str, target: str, options: Sequence[str]) -> bytes | None:
    """Return the cubin for this PTX, or None if NVRTC does not give one with all of its kernels."""
    _, _, body = ptx.partition(_END_OF_PTX_HEADER)
    # NVRTC takes no PTX, but hands inline assembly to its assembler unread. This closes the function that it
    # stands in, and opens another for that function's end.
    assembly = string_literal("}" + body + ".func lux_end() {")
    carrier = f'extern "C" __device__ __attribute__((used)) void lux_start() {{ asm volatile({assembly}); }}'
    cubin = nvrtc_pass({MAIN: carrier}, target, [*options, _NO_LANGUAGE_EXTRAS]).cubin
    # The set spares a search of the whole cubin for each kernel.
    symbols_not_seen = {symbol.encode() for symbol in entry_symbols(body)} - set(_SYMBOL_IN_CUBIN.findall(cubin))
    has_every_kernel = all(symbol in cubin for symbol in symbols_not_seen)
    return cubin if cubin and has_every_kernel else None


def nvrtc_pass(files: Mapping[str, str], target: str, options: Sequence[str]) -> Output:
    """Run NVRTC once."""
    api = toolkit.nvrtc()
    _, supported = api.nvrtcGetSupportedArchs()
    architecture, _ = targets.split(target)
    if architecture not in supported:
        known_targets = ", ".join(f"sm_{number}" for number in supported)
        return Output(f"error: {toolkit.nvrtc_version()} does not know the target {target}; it has {known_targets}")

    command_line = _command_line(api, target, options)
    spellings = code_page.Spellings(command_line)
    arguments = list(map(spellings.option, command_line))
    headers = {name: spellings.source(text) for name, text in files.items()}
    source = headers.pop(MAIN)
    result = nvrtc_library.for_options(options).compile(MAIN, source, headers, arguments)
    log = _as_text(spellings.restored(result.log))
    if result.error:
        return Output(log or f"error: {result.error}")
    return Output(log=log, ptx=_as_text(result.ptx), cubin=result.cubin)


def _command_line(api: Any, target: str, options: Sequence[str]) -> list[str]:
    arguments = [f"-arch={target}", "-default-device", "--device-int128", _SIGNED_CHAR]
    _, major, minor = api.nvrtcVersion()
    if (major, minor) >= _FIRST_VERSION_WITH_A_CACHE:
        arguments.append("--no-cache")  # Its own cache would start the driver.
    arguments += options
    arguments += [f"-I{folder}" for folder in toolkit.include_dirs()]
    return arguments


def _as_text(c_string: bytes) -> str:
    return c_string.rstrip(b"\0").decode(errors="replace")
