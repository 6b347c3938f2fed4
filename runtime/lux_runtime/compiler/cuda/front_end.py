"""From a request to a cubin or PTX with its signatures: NVRTC first, then nvcc where that is allowed."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence

from ...model import targets
from ...model.compilation import Compiled, Request
from ...model.errors import BackendUnavailable, CompileError
from ..mangling import is_mangled, source_name
from ..ptx import entry_symbols
from . import compilers, diagnostics, nvcc, probe, stand_ins, toolkit
from .compilers import MAIN, Compiler, Output
from .flattening import flatten
from .host_code import find_host_code, launches_a_kernel, texts_without
from .options import for_nvcc, for_nvrtc
from .outline import Outline
from .probe import Probe
from .selection import select

DTYPE_HEADERS = {"float16": "cuda_fp16.h", "bfloat16": "cuda_bf16.h"}


def compile(request: Request, first_pass: Compiler | None = None) -> Compiled:
    """`first_pass` stands in for the NVRTC run that reads heavy headers. A build has one that precompiles them."""
    job = _Job(request, first_pass)
    if request.settings.compiler == "nvcc":
        return job.with_nvcc()
    try:
        return job.with_nvrtc()
    except BackendUnavailable as error:
        if not _can_fall_back_to_nvcc(request):
            raise
        reason = str(error)
    except CompileError as error:
        if not _can_fall_back_to_nvcc(request):
            raise diagnostics.with_advice(error) from None
        if not job.is_worth_trying_nvcc(error):
            raise
        reason = str(error)
    compiled = job.with_nvcc()
    first_line, _, _ = reason.partition("\n")
    note = f"{request.sources.main}: compiled with nvcc, since NVRTC cannot take it ({first_line})"
    return compiled.replace(notes=(note, *compiled.notes))


def _can_fall_back_to_nvcc(request: Request) -> bool:
    return request.settings.compiler != "nvrtc" and bool(toolkit.nvcc())


class _Job:
    """One request, through as many runs of a compiler as it takes."""

    def __init__(self, request: Request, first_pass: Compiler | None) -> None:
        self._request = request
        self._first_pass = first_pass
        self._outline = Outline(request)
        self._probes, self._omitted = select(self._outline, request)
        self._has_removed_host_definitions = False

    def with_nvcc(self) -> Compiled:
        version = toolkit.nvcc_version()
        return self._compile(nvcc.compile, version, texts_without(self._outline, self._omitted), prelude="")

    def with_nvrtc(self) -> Compiled:
        """Compile the text as it is if that can work, and without its host code otherwise."""
        outline = self._outline
        version = toolkit.nvrtc_version()
        failure = None
        if not any(map(launches_a_kernel, outline.statements)):
            try:
                return self._compile_with_stand_ins(version, texts_without(outline, self._omitted))
            except CompileError as error:
                failure = error
        host_code = find_host_code(outline.statements, also_used=self._words_from_outside_the_text())
        self._has_removed_host_definitions = any(statement.has_body for statement in host_code)
        if failure and not host_code:
            raise failure
        return self._compile_with_stand_ins(version, texts_without(outline, [*self._omitted, *host_code]))

    def is_worth_trying_nvcc(self, error: CompileError) -> bool:
        """A plain mistake in the file is not worth a second try."""
        return self._has_removed_host_definitions or diagnostics.may_be_nvrtcs_fault(error, self._outline.texts)

    def _words_from_outside_the_text(self) -> list[str]:
        """A template argument or a macro of the variant may name something that the file defines."""
        addresses = [each.address for each in self._probes]
        return re.findall(r"\w+", " ".join([*addresses, *self._outline.macros.values()]))

    def _compile_with_stand_ins(self, version: str, texts: dict[str, str]) -> Compiled:
        all_text = "\n".join(texts.values())
        usage = stand_ins.Usage(
            names=frozenset(re.findall(r"(?<!::)\bstd::\w+|\w+", all_text)),
            headers=frozenset(re.findall(r'#\s*include\s*[<"]([^>"]+)', all_text)),
            own_types=frozenset(self._outline.type_names()),
        )
        headers = stand_ins.headers(usage, stand_ins.Dialect.NVCC)

        def nvrtc(files: Mapping[str, str], target: str, options: Sequence[str]) -> Output:
            return compilers.nvrtc({**headers, **files}, target, options, self._first_pass)

        return self._compile(nvrtc, version, texts, stand_ins.prelude(usage, stand_ins.Dialect.NVCC))

    def _compile(self, compiler: Compiler, version: str, texts: dict[str, str], prelude: str) -> Compiled:
        request = self._request
        files = flatten(request.sources, texts)
        main = prelude + _dtype_includes(request) + probe.LIBRARY + files[MAIN]
        options = self._options(compiler)
        probes = self._probes
        while True:
            output = compiler({**files, MAIN: main + probe.code(probes)}, request.target, options)
            log = diagnostics.tidied(output.log, request.sources.main, own_files=texts)
            if output.ptx is not None:
                break
            absent = _absent_probes(log, probes)
            if not absent:
                raise diagnostics.failure(log, request)
            probes = [each for index, each in enumerate(probes) if index not in absent]

        signatures, variables = probe.read(output.ptx, probes)
        data = probe.strip(output.ptx).encode() if targets.is_ptx(request.target) else output.cubin
        if not data:
            raise CompileError.at(request.sources.main, None, "these options make the compiler give no cubin")
        return Compiled(
            data=data,
            signatures=signatures,
            targets=(request.target,),
            compiler=version,
            notes=(*diagnostics.warnings_in(log, own_files=texts), *self._warnings_of_unseen_kernels(output.ptx)),
            system_headers=output.system_headers,
            variables=variables,
        )

    def _options(self, compiler: Compiler) -> list[str]:
        """The outline has gathered the macros from the options, the settings and the variant."""
        options = (for_nvcc if compiler is nvcc.compile else for_nvrtc)(self._request)
        return options + [f"-D{name}={body}" for name, body in self._outline.macros.items()]

    def _warnings_of_unseen_kernels(self, ptx: str) -> list[str]:
        """For the kernels that the compiler saw and the outline did not. Instances of templates do not count."""
        outlined = {kernel.declaration.name for kernel in self._outline.kernels}
        return [
            f"{self._request.sources.main}: warning: the kernel {name} is left out, because its definition "
            "depends on a macro from a system header"
            for name in map(source_name, entry_symbols(ptx))
            if name not in outlined and not is_mangled(name)
        ]


def _dtype_includes(request: Request) -> str:
    """A param's value may be a dtype too."""
    specialization = request.specialization
    values = {specialization.dtype, *(value for _, value in specialization.params)}
    return "".join(f"#include <{header}>\n" for dtype, header in DTYPE_HEADERS.items() if dtype in values)


def _absent_probes(log: str, probes: Sequence[Probe]) -> set[int]:
    """The indices of the probes without which a failed compile should be run again. It is empty for a true failure.

    The compiler's preprocessor knows more than ours, and may have left out what we meant to probe.
    """
    places = diagnostics.error_places(log)
    if any(place.path != probe.FILE for place in places):
        return set()
    indices = {place.line - 1 for place in places if place.line <= len(probes)}
    if any(probes[index].is_template for index in indices):
        return set()  # Its template arguments may be what is wrong.
    return indices
