"""NVRTC's C functions, in the library that is installed or in a second copy of it.

NVRTC keeps some settings of a run that turns its optimizer off, and each later run in the process then gives other
code, whoever asks for it. So such runs go to the copy.
"""

import atexit
import ctypes
import shutil
import sys
from collections.abc import Collection, Mapping, Sequence
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

from . import toolkit

_LASTING_OPTIONS = ("-G", "--device-debug", "-Ofc", "--Ofast-compile")
_BUILTINS = "nvrtc-builtins*.dll" if sys.platform == "win32" else "libnvrtc-builtins.so.*"


class Result(NamedTuple):
    error: str  # The name of NVRTC's status, unless it succeeded.
    log: bytes
    ptx: bytes
    cubin: bytes


class NvrtcLibrary:
    def __init__(self, path: str) -> None:
        self._api = ctypes.CDLL(path)
        self._api.nvrtcGetErrorString.restype = ctypes.c_char_p

    def compile(self, name: str, source: bytes, headers: Mapping[str, bytes], options: Sequence[bytes]) -> Result:
        api, program = self._api, ctypes.c_void_p()
        texts, names = _strings(headers.values()), _strings([header.encode() for header in headers])
        api.nvrtcCreateProgram(ctypes.byref(program), source, name.encode(), len(headers), texts, names)
        try:
            status = api.nvrtcCompileProgram(program, len(options), _strings(options))
            log = self._fetch(program, "ProgramLog")
            if status:
                return Result(api.nvrtcGetErrorString(status).decode(), log, ptx=b"", cubin=b"")
            return Result("", log, self._fetch(program, "PTX"), self._fetch(program, "CUBIN"))
        finally:
            api.nvrtcDestroyProgram(ctypes.byref(program))

    def reserve_for_precompiled_headers(self, size: int) -> None:
        if hasattr(self._api, "nvrtcSetPCHHeapSize"):  # It came with CUDA 12.8.
            self._api.nvrtcSetPCHHeapSize(ctypes.c_size_t(size))

    def unload(self) -> None:
        if sys.platform == "win32":
            ctypes.WinDLL("kernel32").FreeLibrary(ctypes.c_void_p(self._api._handle))  # noqa: SLF001

    def _fetch(self, program: ctypes.c_void_p, what: str) -> bytes:
        size = ctypes.c_size_t()
        getattr(self._api, f"nvrtcGet{what}Size")(program, ctypes.byref(size))
        buffer = ctypes.create_string_buffer(size.value)
        if size.value:
            getattr(self._api, f"nvrtcGet{what}")(program, buffer)
        return buffer.raw


def for_options(options: Sequence[str]) -> NvrtcLibrary:
    """Return the library that is to run with these options."""
    has_a_lasting_option = any(option.partition("=")[0] in _LASTING_OPTIONS for option in options)
    return _copy() if has_a_lasting_option else _installed()


@cache
def _installed() -> NvrtcLibrary:
    return NvrtcLibrary(toolkit.nvrtc_path())


@cache
def _copy() -> NvrtcLibrary:
    """Load NVRTC again, from a file of its own. Where the temporary folder cannot run one, the first has to serve."""
    original = Path(toolkit.nvrtc_path())
    try:
        for builtins in original.parent.glob(_BUILTINS):  # The copy would look for them beside itself.
            ctypes.CDLL(str(builtins))
        with TemporaryDirectory(prefix="lux-", ignore_cleanup_errors=True) as folder:
            library = NvrtcLibrary(shutil.copyfile(original, f"{folder}/second-{original.name}"))
    except OSError:
        return _installed()
    if sys.platform == "win32":  # There a library's file cannot be deleted while it is loaded.
        atexit.register(shutil.rmtree, folder, ignore_errors=True)
        atexit.register(library.unload)
    return library


def _strings(items: Collection[bytes]) -> ctypes.Array[ctypes.c_char_p]:
    return (ctypes.c_char_p * len(items))(*items)
