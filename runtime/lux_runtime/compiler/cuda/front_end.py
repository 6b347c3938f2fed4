"""From a request to a cubin or PTX with its signatures. Each way to compile it is tried in turn.

1. NVRTC, made as like nvcc as can be.
2. nvcc, if it is allowed and installed.
3. NVRTC as it is, for code that was written for it.
"""

from __future__ import annotations

from ...model.compilation import Compiled, Request
from ...model.errors import BackendUnavailable, CompileError, LuxError
from .. import libraries
from . import advice, toolkit
from .compilers import Compiler
from .outline import Outline
from .stand_ins import Dialect
from .with_nvcc import WithNvcc
from .with_nvrtc import WithNvrtc


def compile(request: Request, first_pass: Compiler | None = None) -> Compiled:
    """`first_pass` stands in for the NVRTC run that reads heavy headers. A build has one that precompiles them."""
    compiled = _compile(request, Outline(request), first_pass)
    libraries.check_unchanged(request.sources.libraries)
    return compiled


def _compile(request: Request, outline: Outline, first_pass: Compiler | None) -> Compiled:
    if request.settings.compiler == "nvcc":
        return WithNvcc(request, outline).run()
    can_use_nvcc = request.settings.compiler != "nvrtc" and bool(toolkit.nvcc())
    try:
        return WithNvrtc(request, outline, Dialect.NVCC, first_pass).run()
    except (BackendUnavailable, CompileError) as error:
        failure = error

    nvcc_failure: LuxError | None = None
    if can_use_nvcc:
        try:
            return _with_note(WithNvcc(request, outline).run(), request, "compiled with nvcc, since NVRTC", failure)
        except (BackendUnavailable, CompileError) as error:
            nvcc_failure = error
    if isinstance(failure, BackendUnavailable):
        raise nvcc_failure or failure

    try:
        compiled = WithNvrtc(request, outline, Dialect.NVRTC, first_pass=None).run()
    except CompileError:
        raise advice.with_ways_out(failure, nvcc_failure, request) from None
    how = (
        "warning: compiled as code for NVRTC, with no __GNUC__ and with int64_t as long long, since as code for nvcc it"
    )
    return _with_note(compiled, request, how, failure)


def _with_note(compiled: Compiled, request: Request, how: str, failure: LuxError) -> Compiled:
    first_line, _, _ = str(failure).partition("\n")
    return compiled.replace(notes=(f"{request.sources.main}: {how} fails ({first_line})", *compiled.notes))
