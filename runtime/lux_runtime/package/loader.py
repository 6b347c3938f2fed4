"""Kernels with no build step: `lux.KernelSource`, `lux.compile` and `lux.load_binary`."""

from __future__ import annotations

import os
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

from .. import disk_cache
from ..backends import BACKENDS, EMULATORS, check_name
from ..compiling import compiler
from ..launch import scope
from ..model import targets
from ..model.compilation import FILE_TYPES, Compiled, Request, Settings, Source
from ..model.description import KernelInfo
from ..model.errors import ArgumentError, BackendUnavailable, KernelNotFound, debug
from ..model.parameter import Language
from ..model.variants import Variant

if TYPE_CHECKING:
    from ..backends.device import Device
    from ..launch.kernel import Kernel
    from ..launch.program import Program


class KernelSource(Source):
    """A source or a binary, with the headers that it uses, as they were when it was made.

    Make one with `from_string`, `from_file` or `from_binary`, and give it to `lux.compile`.

    The options `-D` and `-I` work in CUDA, WGSL and Metal. `-DNAME=value` also sets a WGSL override or a SPIR-V
    specialization constant of that name. A binary or PTX takes no other option.

    Example:
        >>> source = lux.KernelSource.from_file("scale.cu", "scale<float>", ["-DN=4"])
        >>> source.language
        <Language.CUDA: 'cuda'>
    """

    @property
    def language(self) -> Language:
        """The language that it is written in, or was compiled from."""
        return Language(FILE_TYPES[self.format].language)

    @classmethod
    def from_string(
        cls, text: str, language: Language | str, entry_point: str | None = None, options: Iterable[str] = ()
    ) -> KernelSource:
        """Take the text of a kernel.

        Args:
            text: CUDA, PTX, WGSL or Metal.
            language: Which of those it is.
            entry_point: The kernel's name, with a template's arguments. It may be left out if there is only one.
            options: Compiler options. Headers are looked for in the folders of `-I`. For CUDA, a quoted name is
                looked for in the current folder too.

        Returns:
            The source.

        Example:
            >>> lux.KernelSource.from_string("__global__ void k(float* x) { *x = N; }", "cuda", options=["-DN=4"])
        """
        file_type = _file_type_of(language)
        if not isinstance(text, str) or FILE_TYPES[file_type].magic:
            raise ArgumentError("from_string takes the text of CUDA, PTX, WGSL or Metal; from_binary takes bytes")
        return cls._read(text, f"<string>{FILE_TYPES[file_type].suffixes[0]}", file_type, entry_point, options)

    @classmethod
    def from_file(
        cls,
        path: str | os.PathLike[str],
        entry_point: str | None = None,
        options: Iterable[str] = (),
        *,
        language: Language | str | None = None,
    ) -> KernelSource:
        """Read a source or a binary, with the headers that it includes.

        Args:
            path: The file.
            entry_point: As for `from_string`.
            options: As for `from_string`. Headers are looked for beside the file first.
            language: That of a text whose suffix does not tell it. A binary is known by its content.

        Returns:
            The source.

        Example:
            >>> lux.KernelSource.from_file("kernels/blur.wgsl")
        """
        file_type = _file_type_of(language) if language else None
        return cls._read(None, os.fsdecode(path), file_type, entry_point, options)

    @classmethod
    def from_binary(cls, data: bytes, entry_point: str | None = None, options: Iterable[str] = ()) -> KernelSource:
        """Take a kernel that is compiled already.

        Args:
            data: A cubin, a fatbin, PTX, SPIR-V or a metallib.
            entry_point: The kernel's name or its symbol. It may be left out if there is only one.
            options: For SPIR-V, `-DNAME=value` sets a specialization constant.

        Returns:
            The source.

        Example:
            >>> lux.KernelSource.from_binary(Path("scale.cubin").read_bytes(), "scale")
        """
        if not isinstance(data, (bytes, bytearray, memoryview, str)):
            raise ArgumentError(f"from_binary needs bytes; got {type(data).__name__}")
        content = data.encode() if isinstance(data, str) else bytes(data)
        return cls._read(content, "<binary>", None, entry_point, options)

    @classmethod
    def _read(
        cls,
        content: str | bytes | None,
        path: str,
        file_type: str | None,
        entry_point: str | None,
        options: Iterable[str] | None,
    ) -> KernelSource:
        listed = list(options or ())
        if isinstance(options, str) or not all(isinstance(option, str) for option in listed):
            raise ArgumentError(f'options needs a list of strings, such as ["-DN=4"]; got {options!r}')
        source = compiler("lux.KernelSource").read(content, path, file_type, listed)
        return cls(source.format, source.sources, entry_point, source.options)

    def __repr__(self) -> str:
        return f"<KernelSource {self.sources.main}, {self.language}, entry point {self.entry_point}>"


def _file_type_of(language: Language | str) -> str:
    name = str(language).lower().replace("-", "")
    if name not in Language.__members__.values():
        raise ArgumentError(f"unknown language {language!r}; the languages are {', '.join(Language)}")
    return name


def compile(source: KernelSource, device: Any = None, *, backend: str | None = None) -> Kernel:
    """Load a source on a device: from the memory cache, from the disk cache, or else through the compiler.

    The default wgpu device has every compute feature that its adapter offers. A device of your own is freed, with its
    kernels, once you hold neither it nor anything on it.

    Args:
        source: What to load. Its language decides the backend.
        device: A CUDA ordinal or a wgpu device. The default is that backend's default device.
        backend: "cpu" runs CUDA or PTX with no GPU. So does `lux.options(backend="cpu")`, unless a device is given.

    Returns:
        The kernel, ready to launch.

    Raises:
        CompileError: The source does not compile.
        KernelNotFound: It has no such entry point, or compiling is forbidden.
        BackendUnavailable: This machine has no device or no compiler for it.

    Example:
        >>> scale = lux.compile(lux.KernelSource.from_file("scale.cu"))
        >>> scale(x, 2.0, x.size, threads=x.size)
    """
    from ..backends import devices  # Reading a source needs no device.

    if not isinstance(source, KernelSource):
        raise ArgumentError(f"compile needs a KernelSource; got {type(source).__name__}")
    opened = devices.open_device(_backend_for(source, backend, device), device)
    digest = disk_cache.digest(source.replace(entry_point=source.name_to_compile).to_plain())
    has_checks = bool(BACKENDS[opened.backend].emulates and scope.wants_checks())
    key = Variant(f"{digest} with checks" if has_checks else digest)
    kernel = opened.cache.get_or_load(key, lambda: _load(source, digest, opened, has_checks))
    opened.cache.keep_while_recent(key)
    return kernel


def _backend_for(source: KernelSource, asked: str | None, device: Any) -> str:
    own = FILE_TYPES[source.format].backend
    able = list(filter(None, (own, EMULATORS.get(own))))
    if asked is None:
        preferred = scope.preferred_backend()
        return preferred if device is None and preferred in able else own
    check_name(asked)
    if asked not in able:
        raise ArgumentError(f"{source.sources.main} runs on {' or '.join(able)}, and not with backend={asked!r}")
    return asked


def load_binary(data: bytes, entry_point: str | None, device: Any = None, *, backend: str | None = None) -> Kernel:
    """Load a kernel that is compiled already.

    Args:
        data: A cubin, a fatbin, PTX, SPIR-V or a metallib.
        entry_point: The kernel's name or its symbol, or None if there is only one.
        device, backend: As for `compile`.

    Returns:
        The kernel, ready to launch.

    Example:
        >>> scale = lux.load_binary(Path("scale.cubin").read_bytes(), "scale")
    """
    return compile(KernelSource.from_binary(data, entry_point), device, backend=backend)


def _load(source: KernelSource, digest: str, device: Device, has_checks: bool) -> Program:
    path, file_type = source.sources.main, FILE_TYPES[source.format]
    try:
        if file_type.is_compiled or file_type.magic:
            compiled, origin = _from_binary(source, device)
        else:
            compiled, origin = _from_text(source, device)
        signature = compiler("lux.compile").entry_point(source, compiled)
        info = KernelInfo(signature.name, signature.name, origin, path, nbytes=len(compiled.data), source=digest)
        program = device.load(compiled, signature, info.replace(has_checks=has_checks))
    except BackendUnavailable as error:
        raise BackendUnavailable(f"{path} cannot run on {device.name}: {error}") from None
    debug("%s: loaded on %s (%s)", path, device.name, origin)
    return program


def _from_binary(source: KernelSource, device: Device) -> tuple[Compiled, str]:
    compiled = compiler("lux.compile").read_binary(source)
    if not compiled.targets:
        return compiled, "embedded"
    fitting = sorted(device.rank(compiled.targets), key=targets.is_ptx)
    if not fitting:
        raise BackendUnavailable(f"none of its binaries ({', '.join(compiled.targets)}) fits {device.name}")
    origin = "ptx" if targets.is_ptx(fitting[0]) else "embedded"
    return compiled.replace(targets=(fitting[0],)), origin


def _from_text(source: KernelSource, device: Device) -> tuple[Compiled, str]:
    # The whole file is compiled, so that its entry points share their device variables.
    # Only a template's instance has to be asked for.
    name = source.name_to_compile or ""
    instances = (name,) if "<" in name else ()
    settings = Settings(source.options).overlaid(device.settings)
    request = Request(source.format, source.sources, device.native_target(()), instances, settings=settings)
    if cached := compiler("lux.compile").look_up(request):
        return cached, "disk-cache"
    if ban := scope.jit_ban():
        raise KernelNotFound(f"{source.sources.main}: {ban} forbids compiling it. Ship it in `source` instead")
    return compiler("lux.compile").compile(request), "compiled"
