"""Running NVRTC and nvcc on files held in memory."""

from __future__ import annotations

import os
import re
import subprocess
import tempfile
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from ...model import targets
from ..ptx import entry_symbols
from ..text.macros import quoted
from . import probe, stand_ins, toolkit

MAIN = "lux-main.cu"
# nvcc needs these to do what NVRTC does unasked, so NVRTC does not know them.
_NVCC_ONLY = ("-O", "--expt-", "-expt-", "--extended-lambda", "-extended-lambda", "-Xcompiler", "--threads")
_DEBUG = ("-G", "--device-debug", "-lineinfo", "--generate-line-info")
HEAVY = re.compile(
    rf"#\s*include\s*[<\"](?:cuda/|cub/|thrust/|cooperative_groups|{'|'.join(stand_ins.FROM_LIBCUDACXX)})"
)
_VARIABLE = re.compile(r"^(?:\.weak |\.visible )?\.global \.align \d+ \.\w+ (_Z\w+)[^;\n]*;\n", re.MULTILINE)


class Output(NamedTuple):
    log: str
    ptx: str | None = None  # None if the compile failed.
    cubin: bytes = b""
    system_headers: tuple[str, ...] = ()


Compiler = Callable[[Mapping[str, str], str, Sequence[str]], Output]


def nvrtc(files: Mapping[str, str], target: str, options: Sequence[str], first_pass: Compiler | None = None) -> Output:
    """NVRTC keeps each of libcu++'s hundreds of constants as a device variable. They make a small cubin thirty
    times as large and as slow to load, so code that uses that library goes by way of its PTX, less those."""
    is_debug = any(option in _DEBUG for option in options)
    if is_debug or not any(HEAVY.search(text) for text in files.values()):
        return nvrtc_pass(files, target, options)
    first = (first_pass or nvrtc_pass)(files, f"compute_{target.partition('_')[2]}", options)
    if first.ptx is None:
        return first
    first = first._replace(ptx=_without_unused_variables(first.ptx))
    if targets.is_ptx(target):
        return first
    # NVRTC takes no PTX, but hands inline assembly to its assembler unread. This closes the function that it
    # stands in, and opens another for that function's end.
    body = probe.strip(first.ptx or "").partition(".address_size 64")[2]
    assembly = quoted(f"}}{body}.func lux_end() {{")
    carrier = f'extern "C" __device__ __attribute__((used)) void lux_start() {{ asm volatile({assembly}); }}'
    second = nvrtc_pass({MAIN: carrier}, target, options)
    if all(symbol.encode() in second.cubin for symbol in entry_symbols(body)) and second.cubin:
        return first._replace(cubin=second.cubin)
    return nvrtc_pass(files, target, options)  # Slower to load, or with the assembler's own error.


def _without_unused_variables(ptx: str) -> str:
    mentions = Counter(re.findall(r"\b_Z\w+", ptx))
    return _VARIABLE.sub(lambda match: match[0] if mentions[match[1]] > 1 else "", ptx)


def nvrtc_pass(files: Mapping[str, str], target: str, options: Sequence[str]) -> Output:
    api = toolkit.nvrtc()
    known = api.nvrtcGetSupportedArchs()[1]
    if targets.split(target)[0] not in known:
        listed = ", ".join(f"sm_{number}" for number in known)
        return Output(f"error: {toolkit.nvrtc_version()} does not know the target {target}; it has {listed}")
    headers = {**stand_ins.HEADERS, **files}
    source = headers.pop(MAIN).encode()
    texts, names = [text.encode() for text in headers.values()], [name.encode() for name in headers]
    flags = [f"-arch={target}", "-default-device", "--device-int128"]
    if api.nvrtcVersion()[1:] >= (12, 9):
        flags.append("--no-cache")  # Its own cache would start the driver.
    flags += [option for option in options if not option.startswith(_NVCC_ONLY)]
    flags += [f"-I{folder}" for folder in toolkit.include_dirs()]
    _, program = api.nvrtcCreateProgram(source, MAIN.encode(), len(names), texts, names)
    try:
        (status,) = api.nvrtcCompileProgram(program, len(flags), [os.fsencode(flag) for flag in flags])
        log = _fetch(api, program, "ProgramLog").rstrip(b"\0").decode(errors="replace")
        if status:
            return Output(log or f"error: {status.name}")
        ptx = _fetch(api, program, "PTX").rstrip(b"\0").decode(errors="replace")
        return Output(log, ptx, _fetch(api, program, "CUBIN"))
    finally:
        api.nvrtcDestroyProgram(program)


def _fetch(api: Any, program: object, what: str) -> bytes:
    buffer = bytearray(getattr(api, f"nvrtcGet{what}Size")(program)[1])
    if buffer:
        getattr(api, f"nvrtcGet{what}")(program, buffer)
    return bytes(buffer)


def nvcc(files: Mapping[str, str], target: str, options: Sequence[str]) -> Output:
    toolkit.nvcc_version()
    with tempfile.TemporaryDirectory(prefix="lux-") as folder:

        def run(*arguments: str) -> tuple[bool, str]:
            command = [toolkit.nvcc() or "nvcc", f"-arch={target}", *flags, *arguments]
            done = subprocess.run(command, cwd=folder, capture_output=True, check=False)
            return not done.returncode, (done.stdout + done.stderr).decode(errors="replace").replace(folder, ".")

        # nvcc passes its command line through a shell, which would reinterpret a macro's text.
        flags = [option for option in options if not option.startswith("-D")]
        macros = (option[2:].replace("=", " ", 1) for option in options if option.startswith("-D"))
        texts = {**files, "lux-macros.h": "".join(f"#define {macro}\n" for macro in macros)}
        for name, text in texts.items():
            path = os.path.normpath(os.path.join(folder, name))
            if path.startswith(os.path.join(folder, "")):
                os.makedirs(os.path.dirname(path), exist_ok=True)
                with open(path, "w", encoding="utf-8") as file:
                    file.write(text)
        common = "--expt-relaxed-constexpr", "--extended-lambda", "--frandom-seed=0", "-include=lux-macros.h"
        succeeded, log = run("-ptx", "-MD", "-MF", "lux.d", *common, "-I.", MAIN, "-o", "lux.ptx")
        if not succeeded:
            return Output(log)
        with open(os.path.join(folder, "lux.ptx"), "r+", encoding="utf-8", errors="replace") as file:
            # Internal names hold a hash of the folder, which would make each build differ.
            ptx = re.sub(r"(_GLOBAL__N__|_INTERNAL_)[0-9a-f]{8}", r"\g<1>00000000", file.read().replace(folder, "."))
            file.seek(0)
            file.write(probe.strip(ptx))
            file.truncate()
        with open(os.path.join(folder, "lux.d"), encoding="utf-8", errors="surrogateescape") as rule:
            paths = (path.replace("\\ ", " ") for path in re.findall(r"(?:\\ |\S)+", rule.read()))
        headers = tuple(sorted({path for path in paths if os.path.isabs(path) and not path.startswith(folder)}))
        if targets.is_ptx(target):
            return Output(log, ptx, b"", headers)
        succeeded, more = run("-cubin", "lux.ptx", "-o", "lux.cubin")
        if not succeeded:
            return Output(log + more)
        with open(os.path.join(folder, "lux.cubin"), "rb") as cubin:
            return Output(log + more, ptx, cubin.read(), headers)
