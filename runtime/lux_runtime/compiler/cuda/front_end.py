"""From a request to a cubin or PTX with its signatures. Each way to compile it is tried in turn.

1. NVRTC, made as like nvcc as can be.
2. nvcc, if it is allowed and installed.
3. NVRTC as it is, for code that was written for it.

A file that includes PyTorch's headers has several setups, and the first two ways try each of them.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import cache

from ...model.compilation import Compiled, Request
from ...model.errors import BackendUnavailable, CompileError, LuxError
from .. import libraries
from . import advice, dtype_spellings, pytorch_setups, toolkit
from .compilers import Compiler
from .outline import Outline
from .pytorch_setups import Setup
from .stand_ins import Dialect
from .with_nvcc import WithNvcc
from .with_nvrtc import WithNvrtc


def compile(request: Request, first_pass: Compiler | None = None) -> Compiled:
    """`first_pass` stands in for the NVRTC run that reads heavy headers. A build has one that precompiles them."""
    compiled = _compile(request, first_pass)
    libraries.check_unchanged(request.sources.libraries)
    return compiled


def _compile(request: Request, first_pass: Compiler | None) -> Compiled:
    outline_of = cache(Outline)
    setups = pytorch_setups.setups(request, outline_of(request))

    def with_nvrtc(setup: Setup) -> Compiled:
        outline = outline_of(setup.request)
        return WithNvrtc(setup.request, outline, Dialect.NVCC, first_pass, setup.has_pytorch_names).run()

    def with_nvcc(setup: Setup) -> Compiled:
        return WithNvcc(setup.request, outline_of(setup.request), setup.has_pytorch_names).run()

    if request.settings.compiler == "nvcc":
        try:
            return _in_the_first_setup_that_works(setups, with_nvcc)
        except CompileError as error:
            raise advice.with_unknown_names(error, request) from None
    can_use_nvcc = request.settings.compiler != "nvrtc" and bool(toolkit.nvcc())
    try:
        return _in_the_first_setup_that_works(setups, with_nvrtc)
    except (BackendUnavailable, CompileError) as error:
        failure = error

    nvcc_failure: LuxError | None = None
    if can_use_nvcc:
        try:
            compiled = _in_the_first_setup_that_works(setups, with_nvcc)
            return _with_note(compiled, request, "compiled with nvcc, since NVRTC", failure)
        except (BackendUnavailable, CompileError) as error:
            nvcc_failure = error
    if isinstance(failure, BackendUnavailable):
        raise nvcc_failure or failure

    dtype_spellings.check(setups[0].request)
    try:
        dtype_spellings.check(request)
        compiled = WithNvrtc(request, outline_of(request), Dialect.NVRTC, first_pass=None).run()
    except CompileError:
        raise advice.with_ways_out(failure, nvcc_failure, request) from None
    how = (
        "warning: compiled as code for NVRTC, with no __GNUC__ and with int64_t as long long, since as code for nvcc it"
    )
    return _with_note(compiled, request, how, failure)


def _in_the_first_setup_that_works(setups: list[Setup], run: Callable[[Setup], Compiled]) -> Compiled:
    """If none does, this raises the error of the first."""
    first, *others = setups
    try:
        compiled = _in_one_setup(first, run)
    except CompileError as error:
        failure = error
    else:
        doubts = [f"{first.request.sources.main}: warning: {first.doubt}"] if first.doubt else []
        return compiled.replace(notes=(*doubts, *compiled.notes))
    for setup in others:
        try:
            compiled = _in_one_setup(setup, run)
        except CompileError:
            continue
        how = f"warning: compiled {pytorch_setups.difference(setup, first)}"
        return _with_note(compiled, first.request, how, failure)
    raise failure


def _in_one_setup(setup: Setup, run: Callable[[Setup], Compiled]) -> Compiled:
    dtype_spellings.check(setup.request)
    try:
        return run(setup)
    except CompileError as error:
        stricter = pytorch_setups.with_build_macros(setup, error)
        if stricter is None:
            raise
        try:
            return run(stricter)
        except CompileError:
            raise error from None


def _with_note(compiled: Compiled, request: Request, how: str, failure: LuxError) -> Compiled:
    first_line, _, _ = str(failure).partition("\n")
    return compiled.replace(notes=(f"{request.sources.main}: {how} fails ({first_line})", *compiled.notes))
