"""From a request to a cubin or PTX with its signatures: NVRTC first, then nvcc where that is allowed."""

from __future__ import annotations

import re
from collections.abc import Collection, Mapping, Sequence

from ...model import targets
from ...model.compilation import Compiled, Request
from ...model.errors import BackendUnavailable, CompileError
from ...model.variants import Specialization, Value
from .. import ptx
from ..reading import source_name
from ..text import files
from ..text.cpp import declarator
from ..text.macros import quoted
from ..text.tokens import spell
from . import compilers, probe, stand_ins, toolkit
from .compilers import Compiler
from .outline import TYPES, Entry, Outline, launches
from .probe import Probe

DTYPE_HEADERS = {"float16": "cuda_fp16.h", "bfloat16": "cuda_bf16.h"}
_PLACE = re.compile(r"^(\S.*?)\((\d+)\): (?=[\w ]*(?:error|warning|remark))", re.MULTILINE)
_ERROR = re.compile(r"^(\S.*?):(\d+):(?:\d+:)? (?:catastrophic |fatal )?error", re.MULTILINE)
# With its source line, its notes and its trail of instantiations.
_WARNING = re.compile(
    r"^((?:\S[^:\n]*(?::\\[^:\n]*)?:\d+: warning|Remark: ).*)(?:\n(?:[ \t].*|.*\): note.*)?$)*\n?", re.M
)
_MISSING = re.compile(r'(?:cannot|could not) open source file "([^"]+)"')
_HOST_CODE = re.compile(r"__host__|host code|namespace \"std\"|calling a __global__|kernel launch")


def compile(request: Request, first_pass: Compiler | None = None) -> Compiled:
    """`first_pass` stands in for the NVRTC run that reads heavy headers. A build has one that precompiles them."""
    job = _Job(request, first_pass)
    choice = request.settings.compiler
    note: tuple[str, ...] = ()
    if choice != "nvcc":
        try:
            return job.with_nvrtc()
        except (CompileError, BackendUnavailable) as error:
            if choice == "nvrtc" or not toolkit.nvcc():
                raise _with_advice(error, job) from None
            if isinstance(error, CompileError) and not _needs_nvcc(error, job):
                raise
            cause = str(error).partition("\n")[0]
            note = (f"{request.sources.main}: compiled with nvcc, since NVRTC cannot take it ({cause})",)
    compiled = job.run(compilers.nvcc, toolkit.nvcc_version(), job.outline.without(job.omitted), "")
    return compiled.replace(notes=(*note, *compiled.notes))


def _needs_nvcc(error: Exception, job: _Job) -> bool:
    """Whether the failure can be NVRTC's rather than the file's. A plain mistake is not worth a second try."""
    in_library = isinstance(error, CompileError) and error.path not in (*job.outline.texts, probe.FILE)
    in_library |= "instance of overloaded function" in str(error)  # The stand-ins have fewer overloads.
    return in_library or bool(_MISSING.search(str(error)) or _HOST_CODE.search(str(error)) or job.has_host_code)


def _with_advice(error: Exception, job: _Job) -> Exception:
    if not isinstance(error, CompileError):
        return error
    missing = _MISSING.search(str(error))
    if missing and re.match(r"cuda|cub/|crt/|nv/|mma\.h|cooperative_groups", missing[1]):
        major = toolkit.nvrtc().nvrtcVersion()[1]
        advice = f"If that is one of CUDA's headers, install them: {toolkit.INSTALL.get(str(major))}"
    elif missing and missing[1].startswith("curand"):
        advice = "Add nvidia-curand-cu12 (nvidia-curand for toolkit 13) to the build's requirements."
    elif missing and "." in missing[1] and not missing[1].startswith(("sys/", "thrust/")):
        advice = "If that header is yours, list its folder in include-dirs. If it is the host's, nvcc would take it."
    elif missing or _HOST_CODE.search(str(error)):
        advice = (
            "NVRTC cannot compile this much host code; nvcc would take it. Put nvcc on PATH with "
            'compiler = "auto", or move the host code to another file.'
        )
    else:
        return error
    return CompileError(f"{error}\n{advice}", error.path, error.line)


def _spell(value: Value, is_type: bool) -> str:
    if isinstance(value, bool):
        return str(value).lower()
    return TYPES.get(str(value), str(value)) if is_type else str(value)


def _probe_of(entry: Entry, choice: Specialization) -> Probe:
    declaration, statement = entry.declaration, entry.statement
    address = f"&{statement.name}"
    values = choice.assign(declaration.template_parameters)
    spelled: dict[str, str] = {}

    def substituted(text: str) -> str:
        return re.sub(r"\w+", lambda word: spelled.get(word[0], word[0]), text)

    for knob in declaration.template_parameters:
        given = values.get(knob.name)
        spelled[knob.name] = substituted(knob.default or "") if given is None else _spell(given, knob.kind == "type")
    if declaration.template_parameters:
        last = max(
            (index + 1 for index, knob in enumerate(declaration.template_parameters) if knob.name in values), default=0
        )
        address += f"<{', '.join(list(spelled.values())[:last])}>"
    if entry.overloaded:
        types = ", ".join(spell(declarator(tokens)[1]) for tokens in statement.parameters)
        address = f"static_cast<void (*)({substituted(types).replace('__grid_constant__', '')})>({address})"
    is_template = bool(declaration.template_parameters)
    return Probe(declaration.name, address, statement.namespace, declaration.parameters, is_template=is_template)


class _Job:
    def __init__(self, request: Request, first_pass: Compiler | None) -> None:
        self.request, self.first_pass = request, first_pass
        self.outline = outline = Outline(request)
        self.has_host_code = False
        self.probes: list[Probe] = []
        self.omitted = []
        shown = {entry.declaration.name: entry for entry in outline.kernels}
        for name, entry in shown.items():
            missing = request.specialization.missing(entry.declaration.template_parameters)
            if name in request.entry_points and missing:
                raise entry.statement.tokens[0].error(f"the template {name} needs a value for {', '.join(missing)}")
            if name in request.entry_points or not (request.entry_points or missing):
                self.probes.append(_probe_of(entry, request.specialization))
            elif not entry.declaration.template_parameters:
                self.omitted.append(entry.statement)  # It may not even compile for this target.
        for name in (name for name in request.entry_points if "<" in name):  # An instance, spelled out by the caller.
            template = shown.get(name.partition("<")[0].strip())
            parameters = template.declaration.parameters if template else ()
            self.probes.append(Probe(name, f"&{name}", parameters=parameters, is_template=True))
        for name, statement in outline.variables():
            full = "::".join((*statement.namespace, name))
            self.probes.append(Probe(full, f"&{name}", statement.namespace, is_variable=True))

    def with_nvrtc(self) -> Compiled:
        """Compile the text as it is if that can work, and without its host code otherwise."""
        outline, version = self.outline, toolkit.nvrtc_version()
        failure = None
        if not any(map(launches, outline.statements)):
            try:
                return self._nvrtc_on(outline.without(self.omitted), version)
            except CompileError as error:
                failure = error
        mentioned = " ".join((*(item.address for item in self.probes), *outline.macros.values()))
        host_code = outline.host_code(re.findall(r"\w+", mentioned))
        self.has_host_code = any(item.has_body for item in host_code)
        if failure and not host_code:
            raise failure
        return self._nvrtc_on(outline.without([*self.omitted, *host_code]), version)

    def _nvrtc_on(self, texts: dict[str, str], version: str) -> Compiled:
        text = "\n".join(texts.values())
        is_program = any(statement.name == "main" for statement in self.outline.statements)
        headers = stand_ins.for_host_code(text, is_program)

        def compiler(files: Mapping[str, str], target: str, options: Sequence[str]) -> compilers.Output:
            return compilers.nvrtc({**headers, **files}, target, options, self.first_pass)

        return self.run(compiler, version, texts, stand_ins.prelude(text, self.outline.type_names()))

    def run(self, compiler: Compiler, version: str, texts: dict[str, str], prelude: str) -> Compiled:
        request, probes = self.request, self.probes
        dtypes = {request.specialization.dtype, *(value for _, value in request.specialization.params)}
        prelude += "".join(f"#include <{header}>\n" for dtype, header in DTYPE_HEADERS.items() if dtype in dtypes)
        flat = _flattened(request, texts)
        options = [option for option in request.settings.options if not option.startswith(("-D", "--define-macro"))]
        options += [f"-D{name}={value}" for name, value in self.outline.macros.items()]
        while True:
            main = prelude + probe.LIBRARY + flat[compilers.MAIN] + probe.code(probes)
            output = compiler({**flat, compilers.MAIN: main}, request.target, options)
            log = _without_libraries_warnings(_PLACE.sub(r"\1:\2: ", output.log), texts)
            log = log.replace(compilers.MAIN, request.sources.main).strip()
            if output.ptx is not None:
                break
            places = [(path, int(line)) for path, line in _ERROR.findall(log)]
            # The compiler's preprocessor knows more than ours, and may have left out what we meant to probe.
            absent = {line - 1 for path, line in places if path == probe.FILE and line <= len(probes)}
            if not places or any(path != probe.FILE for path, _ in places) or not absent:
                raise self._failure(log, places)
            if any(probes[index].is_template for index in absent):
                raise self._failure(log, places)
            probes = [item for index, item in enumerate(probes) if index not in absent]
        signatures, variables = probe.read(output.ptx, probes)
        data = probe.strip(output.ptx).encode() if targets.is_ptx(request.target) else output.cubin
        if not data:
            raise CompileError.at(request.sources.main, None, "these options make the compiler give no cubin")
        notes = re.findall(r"^\S.*?:\d+: warning(?! #(?:177|550)-D).*", log, re.MULTILINE)
        notes = [note for note in notes if note.partition(":")[0] in texts]
        headers = tuple((path, toolkit.header_digest(path)) for path in output.system_headers)
        return Compiled(
            data=data,
            signatures=signatures,
            targets=(request.target,),
            compiler=version,
            notes=(*notes, *self._unseen(output.ptx)),
            system_headers=headers,
            variables=variables,
        )

    def _unseen(self, code: str) -> list[str]:
        shown = {entry.declaration.name for entry in self.outline.kernels}
        names = [source_name(symbol) for symbol in ptx.entry_symbols(code)]
        return [
            f"{self.request.sources.main}: warning: the kernel {name} is left out, because its definition "
            "depends on a macro from a system header"
            for name in names
            if name not in shown and not name.startswith("_Z")
        ]

    def _failure(self, log: str, places: list[tuple[str, int]]) -> CompileError:
        request = self.request
        path, line = places[0] if places else (request.sources.main, None)
        log = re.sub(r"\n+(Compilation terminated\.|\d+ [\w ]*errors? detected in.*)", "", log)
        variant = "" if request.specialization == Specialization() else f", variant {request.specialization}"
        if "LUX_DTYPE" in log and not request.specialization.dtype:
            log += "\nLUX_DTYPE is defined where the kernel's table lists dtypes."
        return CompileError(f"{log}\n({request.sources.main}, compiled for {request.target}{variant})", path, line)


def _without_libraries_warnings(log: str, own: Collection[str]) -> str:
    """They run to pages, and would bury an error. One that names a file of the user's stays."""

    def kept(match: re.Match[str]) -> str:
        return match[0] if any(match[1].startswith(f"{name}:") or f" {name})" in match[1] for name in own) else ""

    return _WARNING.sub(kept, log)


def _flattened(request: Request, texts: dict[str, str]) -> dict[str, str]:
    """The files under plain names, with their includes resolved, so that no compiler needs the real tree."""
    sources = request.sources
    plain = {name: f"lux-header-{index}.h" for index, name in enumerate(texts)}
    flat = {}
    for name, text in texts.items():

        def redirect(match: re.Match[str], name: str = name) -> str:
            found = files.resolve(match["name"], name, sources.include_dirs, texts)
            return f'#include "{plain[found]}"' if found and match["name"][0] in '"<' else match[0]

        flat[plain[name]] = f"#line 1 {quoted(name)}\n{files.INCLUDE.sub(redirect, text)}\n"
        for spelled in files.indirect_includes(text):
            if found := files.resolve(spelled, name, sources.include_dirs, texts):
                flat[spelled[1:-1]] = f'#include "{plain[found]}"\n'
    flat[compilers.MAIN] = f'#include "{plain[sources.main]}"\n'
    return flat
