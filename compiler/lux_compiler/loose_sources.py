"""Sources that no build has seen, as `lux.KernelSource` takes them: reading one, and finding its entry point."""

import os

from lux_runtime.model.compilation import (
    FILE_TYPES,
    Compiled,
    Request,
    Settings,
    Source,
    Sources,
    file_type_by_suffix,
)
from lux_runtime.model.errors import ArgumentError, CompileError, KernelNotFound
from lux_runtime.model.signature import Signature
from lux_runtime.model.variants import Specialization, Value

from . import readers
from .includes import Search, mount, mounted
from .options import clang_macros, joined_options, nvcc_syntax, value_of
from .text import files
from .text.tree import Tree


def read(content: str | bytes | None, path: str, file_type: str | None, given_options: list[str]) -> Source:
    options = _checked_options(given_options)
    if content is None:
        return _read_file(path, file_type, options)
    if isinstance(content, bytes):
        files.check_size(path, len(content), files.MAX_BINARY_BYTES)
        if file_type := _file_type_by_magic(content):
            return Source(file_type, Sources(path, data=content), options=options)
        if b".version" not in content:
            raise CompileError.at(path, None, "is not a cubin, a fatbin, PTX, SPIR-V or a metallib")
        return read(files.decode(content, path, is_code=True), "<string>.ptx", "ptx", given_options)
    assert file_type is not None
    text = files.decode(content.encode(errors="surrogatepass"), path, is_code=True)
    return _with_headers(file_type, path, text, None, options)


def _read_file(path: str, file_type: str | None, options: tuple[str, ...]) -> Source:
    """Tell the file type by the content of a binary, and else by the suffix."""
    folder, name = os.path.split(os.path.abspath(path))
    file_type = file_type or file_type_by_suffix(name)
    is_text = file_type is not None and not FILE_TYPES[file_type].magic
    data = files.read_bytes(path, path, files.MAX_TEXT_BYTES if is_text else files.MAX_BINARY_BYTES)
    file_type = _file_type_by_magic(data) or file_type
    if file_type is None:
        suffixes = ", ".join(suffix for known in FILE_TYPES.values() for suffix in known.suffixes)
        raise ArgumentError(f"cannot tell the language of {name}: pass language=, or use one of {suffixes}")
    if FILE_TYPES[file_type].magic:
        return Source(file_type, Sources(name, data=data), options=options)
    return _with_headers(file_type, name, files.decode(data, name, is_code=True), folder, options)


def _with_headers(file_type: str, name: str, text: str, folder: str | None, options: tuple[str, ...]) -> Source:
    """Gather the text's headers, which uses up the `-I` options."""
    if FILE_TYPES[file_type].is_triton:
        raise ArgumentError(f"{name} is Python, and only a build takes Triton's kernels: put it in a `source` folder")
    other_options = tuple(option for option in options if not option.startswith("-I"))
    include_dirs = [os.path.abspath(option.removeprefix("-I")) for option in options if option.startswith("-I")]
    # The folders get names of their own, so that a cache key holds no path.
    folders = [*include_dirs, _current_folder()]
    *portable_names, current_folder = [mount(index, os.path.basename(path)) for index, path in enumerate(folders)]

    def locate(header: str) -> str:
        if path := mounted(header, folders):
            return path
        has_a_place = folder is not None or os.path.isabs(header)  # Nothing lies beside a string.
        return os.path.join(folder or "", header) if has_a_place else ""

    def macro_sets() -> list[dict[str, str]]:
        request = Request(file_type, Sources(name, ((name, text),)), settings=Settings(other_options))
        return [readers.get(file_type).macros(request)]

    on_disk = Tree(locate)
    on_disk.texts[name] = text
    last_resort = current_folder if FILE_TYPES[file_type].has_libraries else None
    search = Search(on_disk, portable_names, last_resort, has_imports=FILE_TYPES[file_type].has_imports)
    return Source(file_type, search.gather(name, macro_sets), options=other_options)


def _current_folder() -> str:
    try:
        return os.getcwd()
    except OSError:
        return os.devnull  # It has been deleted, and holds no header.


def _checked_options(options: list[str]) -> tuple[str, ...]:
    for option in options:
        if option.startswith(("-include", "--pre-include")):
            raise ArgumentError(f"{option} would hide a header from the cache; #include it instead")
    return nvcc_syntax.with_include_folders_apart(joined_options(options))


def _file_type_by_magic(data: bytes) -> str | None:
    for name, file_type in FILE_TYPES.items():
        if data.startswith(file_type.magic):
            return name
    return None


def read_binary(source: Source) -> Compiled:
    request = Request(source.format, source.sources)
    if source.options:
        request = request.replace(specialization=_constants_in_options(source, request))
    return readers.get(source.format).compile(request)


def _constants_in_options(source: Source, request: Request) -> Specialization:
    """Of all options, only those that set a specialization constant have an effect on a binary."""

    def refusal(option: str, reason: str) -> ArgumentError:
        return ArgumentError(f"{source.sources.main}: {option} can have no effect, since {reason}; leave it out")

    if FILE_TYPES[source.format].is_compiled:
        raise refusal(" ".join(source.options), "it is compiled already")
    declarations = readers.get(source.format).declarations(request)
    constants = {parameter.name for declaration in declarations for parameter in declaration.template_parameters}
    values: dict[str, Value] = {}
    for option in source.options:
        macros = clang_macros([option])
        given = {macro.head: macro.body for macro in macros if macro.head in constants and macro.body is not None}
        if not given or len(given) < len(macros):
            names = ", ".join(sorted(constants)) or "none"
            raise refusal(option, f"SPIR-V takes only -D for its specialization constants ({names})")
        values |= {name: value_of(body) for name, body in given.items()}
    return Specialization(params=tuple(values.items()))


def entry_point(source: Source, compiled: Compiled) -> Signature:
    wanted = source.entry_point
    signatures = []
    for signature in compiled.signatures:
        is_respelled = signature.name == source.name_to_compile
        signatures.append(signature.replace(name=wanted) if is_respelled else signature)
    matches = [signature for signature in signatures if wanted in (None, signature.name, signature.symbol)]
    matches = matches or [signature for signature in signatures if signature.name.endswith(f"::{wanted}")]
    if len(matches) == 1:
        return matches[0]

    if not matches and source.format == "wgsl":
        _check_overrides(source, compiled)
    names = ", ".join(signature.name for signature in signatures)
    if not names and FILE_TYPES[source.format].has_templates:
        names = 'none; name a template with its arguments, as in "k<float>"'
    problem = f"has no entry point {wanted!r}" if wanted and not matches else "needs one entry point to be named"
    raise KernelNotFound(f"{source.sources.main} {problem}. It has {names or 'none'}")


def _check_overrides(source: Source, compiled: Compiled) -> None:
    """An entry point is left out of a compile while one of its overrides has no value."""
    request = Request(source.format, source.sources, settings=Settings(source.options))
    complete = {signature.name for signature in compiled.signatures}
    for declaration in readers.get(source.format).declarations(request):
        is_wanted = declaration.stage == "compute" and source.entry_point in (None, declaration.name)
        if is_wanted and declaration.name not in complete:
            names = [parameter.name for parameter in declaration.template_parameters if parameter.default is None]
            raise KernelNotFound(
                f"{source.sources.main}: {declaration.name} needs a value for each override that has no default. "
                f"Pass options={[f'-D{name}=...' for name in names]}"
            )
