"""What a build asks about a language, beyond what its `Reader` answers.

A new language subclasses `LanguageSupport` where a default does not suit it, and adds a line to `_BY_FILE_TYPE`.
Each answer imports what it needs, since a build with no change needs next to nothing.
"""

import os
import re
from collections.abc import Callable, Collection, Hashable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import lru_cache

from lux_runtime.model.compilation import Compiled, Request, Sources
from lux_runtime.model.errors import BackendUnavailable
from lux_runtime.model.signature import Declaration
from lux_runtime.model.variants import Value

from .. import readers
from ..cuda.toolchain import toolkit
from ..options import joined_options, nvcc_syntax
from ..text.pieces import without_comments_and_literals
from .mixes import mixes

BatchCompiler = AbstractContextManager[Callable[[Request], Compiled]]

_HEADER_OPTIONS = ("-I", "-include", "--pre-include")
_TARGET_OPTIONS = ("-arch", "--gpu-architecture", "-gencode", "--generate-code")
_DIRECTIVE = re.compile(r"^[ \t]*#(?:.*\\\n)*.*", re.MULTILINE)
_ELF_MAGIC = b"\x7fELF"


class LanguageSupport:
    """The answers for one file type. These defaults suit one that cannot be a header, and has no targets."""

    # A pattern for what only an entry point has, with that in its first group. It is empty if there are no headers.
    entry_point_pattern = ""
    targets_of_each_kind: tuple[str, ...] = ()  # Between them, these switch on all code that depends on the target.

    def prepare(self) -> None:
        """Get ready for a build, before that looks in the cache."""

    def warnings(self, compiles: Iterable[Compiled]) -> list[str]:
        """Return what a build should say about the compilers that made these."""
        return []

    def depends_on_target(self, sources: Sources) -> bool:
        """Tell whether a file may have other entry points for another target."""
        return False

    def sign_of_an_entry_point(self, text: str) -> str:
        """Return a word of this text that only an entry point has, or "" if there is none."""
        match = re.search(self.entry_point_pattern, _code_of(text))
        return match[1] if match else ""

    def sign_of_an_unmarked_entry_point(self, sources: Sources) -> str:
        """Return why a file with no such word looks like a kernel all the same, and what to check. Or return ""."""
        return ""

    def words_in(self, text: str) -> frozenset[str]:
        """Return the words of a text, without those in its comments and its strings."""
        return _words_in(text)

    def type_spellings(self, sources: Sources, macros: str) -> dict[str, str]:
        """Return the type of each dtype for which that is certain. `macros` names all that a compile may define."""
        return {}

    def sample_values(self, request: Request, declaration: Declaration) -> Iterator[dict[str, Value]]:
        """Yield values to try for the template parameters that the request lacks, likeliest first."""
        missing = request.specialization.missing(declaration.template_parameters)
        choices = self._sample_choices(request, declaration)
        for values in mixes([choices[name] for name in missing]):
            yield dict(zip(missing, values, strict=True))

    def _sample_choices(self, request: Request, declaration: Declaration) -> dict[str, list[Value]]:
        from ..cuda.reflect.dry_run import SAMPLE_VALUES

        return {parameter.name: [SAMPLE_VALUES[parameter.kind]] for parameter in declaration.template_parameters}

    def batch_key(self, request: Request) -> Hashable:
        """Return what compiles must have in common to share their work, or None if this one has nothing to share."""
        return None

    def batch_compiler(self, batch: Sequence[Request]) -> BatchCompiler:
        """Return a context that gives the function to compile these requests with. They have one `batch_key`."""
        return nullcontext(readers.get(batch[0].file_type).compile)


class _CudaSupport(LanguageSupport):
    entry_point_pattern = r"\b(__global__)\b[^;]{0,999}\{"
    targets_of_each_kind = tuple(f"sm_{name}" for name in "60 70 75 80 86 89 90a 100a 103a 110a 120a 121a".split())
    # A source tells targets apart if it compares __CUDA_ARCH__, or uses a macro such as __CUDA_ARCH_FEAT_SM90_ALL.
    _TEST_OF_THE_TARGET = r"__CUDA_ARCH__\)?\s*[<>=!]|[<>=]\s*__CUDA_ARCH__|__CUDA_ARCH_[A-Z]"

    def prepare(self) -> None:
        toolkit.refresh()

    def warnings(self, compiles: Iterable[Compiled]) -> list[str]:
        has_used_nvcc = any(compiled.compiler.startswith("nvcc") for compiled in compiles)
        if has_used_nvcc and (note := toolkit.wheel_nvcc_note()):
            return [note]
        return []

    def depends_on_target(self, sources: Sources) -> bool:
        return _holds(sources, self._TEST_OF_THE_TARGET)

    def sign_of_an_unmarked_entry_point(self, sources: Sources) -> str:
        code = _code_of(dict(sources.files)[sources.main])
        if re.search(r"\b(?:thread|block)Idx\b", code) and not _holds(sources, r"\b__device__\b"):
            return "it reads a thread's index. Is `__global__` missing or misspelt?"
        return ""

    def type_spellings(self, sources: Sources, macros: str) -> dict[str, str]:
        from ..cuda.include import dtype_spellings

        return dtype_spellings.certain_spellings(sources, dtype_spellings.PYTORCH_TYPES in macros)

    def _sample_choices(self, request: Request, declaration: Declaration) -> dict[str, list[Value]]:
        from . import sample_arguments

        return super()._sample_choices(request, declaration) | sample_arguments.choices(request, declaration.name)

    def batch_key(self, request: Request) -> Hashable:
        from . import cuda_batches

        return cuda_batches.key_of(request)

    def batch_compiler(self, batch: Sequence[Request]) -> BatchCompiler:
        if len(batch) == 1:
            return super().batch_compiler(batch)
        from . import cuda_batches

        return cuda_batches.compiler_for(batch)

    def translate(self, ptx: Compiled, path: str, target: str) -> Compiled:
        """Return PTX as a library for one of `cpu.targets`."""
        from .. import cpu

        return cpu.translate(ptx, path, target, checks=False)

    def nvrtc_major_version(self) -> str:
        """Return the major version of the NVRTC that loads here, or "" if none does."""
        try:
            _, major, _ = toolkit.nvrtc().nvrtcVersion()
            toolkit.include_dirs()
        except (BackendUnavailable, ImportError):
            return ""
        return str(major)

    def nvrtc_has_header(self, header: str) -> bool:
        return any(os.path.exists(os.path.join(folder, header)) for folder in toolkit.include_dirs())

    def has_nvcc(self, *, count_wheels: bool) -> bool:
        return bool(toolkit.nvcc() if count_wheels else toolkit.system_nvcc())


class _MetalSupport(LanguageSupport):
    entry_point_pattern = r"(\bkernel\s+void\b|\[\[\s*kernel\b|\bthread\w*_position_in_grid\b)"

    def library_target(self) -> str:
        """Return the target for which a file compiles to a .metallib."""
        from .. import metal

        return metal.LIBRARY

    def has_xcrun(self) -> bool:
        from .. import metal

        try:
            return bool(metal.toolchain())
        except BackendUnavailable:
            return False


class _WgslSupport(LanguageSupport):
    entry_point_pattern = r"(@\s*(?:compute|workgroup_size))\b"


CUDA = _CudaSupport()
METAL = _MetalSupport()
_BY_FILE_TYPE = {"cuda": CUDA, "metal": METAL, "wgsl": _WgslSupport()}
_DEFAULTS = LanguageSupport()


def get(file_type: str) -> LanguageSupport:
    return _BY_FILE_TYPE.get(file_type, _DEFAULTS)


def checked_options(words: Collection[str]) -> tuple[str, ...]:
    """Return a table's compiler options, each as one word. Raise ValueError for one that a table may not set."""
    options = joined_options(list(words))
    for option in options:
        if option.startswith(_HEADER_OPTIONS):
            raise ValueError(f"{option} would hide headers from the wheel and the cache; use include-dirs and #include")
    for parsed in nvcc_syntax.parse(options):
        if parsed.flag.startswith(_TARGET_OPTIONS):
            raise ValueError(f"{parsed} is set by cuda.targets")
    return options


def registers(binary: bytes) -> dict[str, int]:
    """Return the number of registers that each kernel uses, by its symbol. Only a cubin tells."""
    from ..binaries.cubin import Cubin

    return Cubin(binary).registers() if binary.startswith(_ELF_MAGIC) else {}


def _code_of(text: str) -> str:
    return _DIRECTIVE.sub("", without_comments_and_literals(text))


def _holds(sources: Sources, pattern: str) -> bool:
    return any(re.search(pattern, text) for _, text in sources.files)


@lru_cache(maxsize=256)
def _words_in(text: str) -> frozenset[str]:
    return frozenset(re.findall(r"\w+", without_comments_and_literals(text)))
