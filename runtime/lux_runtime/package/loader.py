"""Kernels with no build step: from a string, a file or a binary."""

from __future__ import annotations

import os
from enum import StrEnum

from .. import backends
from .. import compiler as languages
from ..compiler import disk_cache
from ..compiler.text import files
from ..launch import scope
from ..launch.kernel import Identity
from ..model import targets
from ..model.errors import ArgumentError, BackendUnavailable, CompileError, KernelNotFound
from ..model.log import debug
from ..model.record import Record
from ..model.signature import Request, Settings, Sources, Variant

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable
    from typing import Any

    from ..backends import Device
    from ..launch.kernel import Kernel
    from ..model.signature import Compiled, Signature


class Language(StrEnum):
    METAL = "metal"
    CUDA = "cuda"
    PTX = "ptx"
    WGSL = "wgsl"
    SPIRV = "spirv"


class KernelSource(Record):
    """A source or a binary, with the headers that it uses, as they were when it was made."""

    format: str
    sources: Sources
    entry_point: str | None = None
    options: tuple[str, ...] = ()

    @property
    def language(self) -> Language:
        return Language(languages.FORMATS[self.format].language)

    @classmethod
    def from_string(
        cls, text: str, language: Language | str, entry_point: str | None = None, options: Iterable[str] = ()
    ) -> KernelSource:
        """Headers are looked for in the folders of `-I` options."""
        format = _format_named(language)
        if not isinstance(text, str) or languages.FORMATS[format].magic:
            raise ArgumentError("from_string takes the text of CUDA, PTX, WGSL or Metal; from_binary takes bytes")
        name = f"<string>{languages.FORMATS[format].suffixes[0]}"
        return cls._of_text(format, name, files.clean(text, name), None, entry_point, options)

    @classmethod
    def from_file(
        cls,
        path: str | os.PathLike[str],
        entry_point: str | None = None,
        options: Iterable[str] = (),
        *,
        language: Language | str | None = None,
    ) -> KernelSource:
        """The language is told by the content of a binary, and else by the suffix."""
        folder, name = os.path.split(os.path.abspath(os.fsdecode(path)))
        format = _format_named(language) if language else languages.by_suffix(name)
        is_text = format is not None and not languages.FORMATS[format].magic
        data = files.read_bytes(path, os.fspath(path), files.MAX_TEXT_BYTES if is_text else files.MAX_BINARY_BYTES)
        if binary := _format_by_magic(data) or (None if is_text else format):
            return cls(binary, Sources(name, data=data), entry_point, _options(options))
        if format is None:
            suffixes = ", ".join(suffix for known in languages.FORMATS.values() for suffix in known.suffixes)
            raise ArgumentError(f"cannot tell the language of {name}: pass language=, or use one of {suffixes}")
        return cls._of_text(format, name, files.decode(data, name), folder, entry_point, options)

    @classmethod
    def from_binary(cls, data: bytes, entry_point: str | None = None, options: Iterable[str] = ()) -> KernelSource:
        """A cubin, a fatbin, PTX, SPIR-V or a metallib."""
        if not isinstance(data, (bytes, bytearray, memoryview, str)):
            raise ArgumentError(f"from_binary needs bytes; got {type(data).__name__}")
        data = data.encode() if isinstance(data, str) else bytes(data)
        files.check_size("<binary>", len(data), files.MAX_BINARY_BYTES)
        if format := _format_by_magic(data):
            return cls(format, Sources("<binary>", data=data), entry_point, _options(options))
        if b".version" not in data:
            raise CompileError.at("<binary>", None, "is not a cubin, a fatbin, PTX, SPIR-V or a metallib")
        return cls.from_string(files.decode(data, "<binary>"), Language.PTX, entry_point, options)

    @classmethod
    def _of_text(
        cls, format: str, name: str, text: str, folder: str | None, entry_point: str | None, options: Iterable[str]
    ) -> KernelSource:
        # Folders get names of their own, so that a cache key holds no path.
        given = _options(options)
        mounts = [os.path.abspath(option[2:]) for option in given if option.startswith("-I")]
        aliases = tuple(files.mount(index, os.path.basename(path)) for index, path in enumerate(mounts))

        def locate(key: str) -> str:
            return files.mounted(key, mounts) or (os.path.join(folder, key) if folder else "")

        tree = files.Tree(locate)
        tree.texts[name] = text
        rest = tuple(option for option in given if not option.startswith("-I"))
        return cls(format, tree.gather(name, aliases), entry_point, rest)

    def __repr__(self) -> str:
        return f"<KernelSource {self.sources.main}, {self.language}, entry point {self.entry_point}>"


def _options(options: Iterable[str] | None) -> tuple[str, ...]:
    given = list(options or ())
    if isinstance(options, str) or not all(isinstance(option, str) for option in given):
        raise ArgumentError(f'options needs a list of strings, such as ["-DN=4"]; got {options!r}')
    for option in given:
        if option.startswith(("-include", "--pre-include")):
            raise ArgumentError(f"{option} would hide a header from the cache; #include it instead")
    return languages.joined_options(given)


def _format_named(language: Language | str) -> str:
    name = str(language).lower().replace("-", "")
    if name not in Language.__members__.values():
        raise ArgumentError(f"unknown language {language!r}; the languages are {', '.join(Language)}")
    return name


def _format_by_magic(data: bytes) -> str | None:
    return next((name for name, format in languages.FORMATS.items() if data.startswith(format.magic)), None)


def compile(source: KernelSource, device: Any = None) -> Kernel:
    """The kernel, from the memory cache, the disk cache or the compiler.

    `device` is a CUDA ordinal or a wgpu device, by the source's language.
    """
    if not isinstance(source, KernelSource):
        raise ArgumentError(f"compile needs a KernelSource; got {type(source).__name__}")
    chosen = backends.open_device(languages.FORMATS[source.format].backend, device)
    return chosen.cache._obtain(Variant(disk_cache.digest(source.to_plain())), lambda: _load(source, chosen))


def load_binary(data: bytes, entry_point: str | None, device: Any = None) -> Kernel:
    return compile(KernelSource.from_binary(data, entry_point), device)


def _load(source: KernelSource, device: Device) -> Kernel:
    from ..compiler import cached as compiling

    path, wanted, format = source.sources.main, source.entry_point, languages.FORMATS[source.format]
    # The whole file is compiled, so that its entry points share their device variables.
    entries = (wanted,) if wanted and "<" in wanted else ()
    request = Request(source.format, source.sources, device.target(()), entries, settings=Settings(source.options))
    if format.final or format.magic:
        compiled = languages.get(source.format).compile(request)
        ranked = device.rank(compiled.targets)
        if not ranked:
            raise BackendUnavailable(f"{path} is for {', '.join(compiled.targets)}, which {device.name} cannot run")
        origin = "ptx" if targets.is_ptx(ranked[0]) else "embedded"
    elif cached := compiling.cached(request):
        compiled, origin = cached, "disk-cache"
    elif ban := scope.jit_ban():
        raise KernelNotFound(f"{path} is in no cache, and {ban} forbids compiling it. Ship it in `source` instead")
    else:
        compiled, origin = compiling.compile(request), "compiled"
    signature = _select(compiled, wanted, path)
    debug("%s: %s for %s, origin %s", path, signature.name, device.name, origin)
    return device.load(compiled, signature, Identity(signature.name, signature.name, origin, path))


def _select(compiled: Compiled, wanted: str | None, path: str) -> Signature:
    signatures = compiled.signatures
    found = [it for it in signatures if wanted in (None, it.name, it.symbol)]
    found = found or [it for it in signatures if it.name.endswith(f"::{wanted}")]
    if len(found) == 1:
        return found[0]
    names = ", ".join(it.name for it in signatures) or 'none; name a template with its arguments, as in "k<float>"'
    problem = f"has no entry point {wanted!r}" if wanted and not found else "needs one entry point to be named"
    raise KernelNotFound(f"{path} {problem}. It has {names}")
