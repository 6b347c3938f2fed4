"""A compilation by NVRTC, which needs stand-ins for the host's headers, and cannot read host code."""

from __future__ import annotations

from collections.abc import Hashable, Sequence

from ...model.compilation import LeftOut, Request
from .. import disk_cache, libraries
from ..text.tokens import words_of
from . import compilers, cuts, stand_ins, toolkit, usage
from .compilers import Compiler, Output
from .diagnostics import Error, Place
from .edits import Changes
from .host_code import HostCode
from .options import for_nvrtc
from .outline import Outline
from .passes import Compilation
from .respelling import respellings
from .stand_ins import Dialect, pytorch

_CUDA_HEADER_PREFIXES = ("cuda", "cub/", "cooperative_groups", "mma.h", "device_", "vector_", "math_constants")


class WithNvrtc(Compilation):
    def __init__(
        self,
        request: Request,
        first_reading: Outline,
        dialect: Dialect,
        first_pass: Compiler | None,
        has_pytorch_names: bool = False,
    ) -> None:
        self._has_pytorch_names = has_pytorch_names and not pytorch.is_among(request.sources.libraries)
        self._needs_thrust_math = False
        self._dialect = dialect
        self._first_pass = first_pass
        self._options = for_nvrtc(request)
        super().__init__(request, first_reading)

    def start_from(self, outline: Outline) -> None:
        super().start_from(outline)
        self._usage = usage.usage_of(self.request, outline.type_names(), outline.preprocessed.outside_headers)
        self._respellings = respellings(outline.tokens, outline.statements)
        omitted = {kernel.statement for kernel in self.omitted}
        self._host_code = HostCode(
            statements=[statement for statement in outline.statements if statement not in omitted],
            also_used=self.words_from_outside_the_text(),
            has_host_headers=any(not header.startswith(_CUDA_HEADER_PREFIXES) for header in self._usage.headers),
            has_libraries=bool(self.request.sources.libraries),
        )
        if self._has_pytorch_names:
            self._usage = self._usage._replace(has_pytorch_names=True, device_names=self._host_code.device_names())

    def version(self) -> str:
        return toolkit.nvrtc_version()

    def run_compiler(self, files: dict[str, str], options: list[str], target: str) -> Output:
        return compilers.nvrtc(files, target, [*self._options, *options], self._first_pass)

    def changes(self) -> Changes:
        changes = self._host_code.changes()
        for kernel in self.omitted:
            changes |= cuts.whole(kernel.statement)
        for respelling in self._respellings:
            if changes.keys().isdisjoint(respelling):
                changes |= respelling
        return changes

    def supplied(self) -> tuple[str, dict[str, str]]:
        """A library's own header comes before a stand-in, as it would come before the host's."""
        own_libraries = self.request.sources.libraries
        wanted = self._usage._replace(needs_thrust_math=self._needs_thrust_math)
        headers = stand_ins.headers(wanted, self._dialect)
        not_shadowed = {name: text for name, text in headers.items() if not libraries.has(own_libraries, name)}
        return stand_ins.prelude(wanted, self._dialect), not_shadowed

    def context_of_classes(self) -> Hashable:
        """The variant's macros show in the tokens and the arms of the file's own text. A library may test any."""
        request, outline = self.request, self.outline
        macros = outline.macros if request.sources.libraries else {}
        own_text = words_of(outline.tokens), repr(outline.preprocessed.arms)
        digest = disk_cache.digest(own_text, macros, self._options, self.supplied())
        return request.sources, request.settings, request.target, digest

    def leave_out_more(self, errors: Sequence[Error]) -> bool:
        if not self._needs_thrust_math and any(pytorch.NEEDS_THRUST_MATH in error.text for error in errors):
            self._needs_thrust_math = True
            return True
        return self._host_code.leave_out_more(errors)

    def causes(self, errors: Sequence[Error], output: str) -> list[tuple[LeftOut, str]]:
        return self._host_code.called_in(output) or self._host_code.named_in(errors)

    def warnings(self, from_the_log: list[tuple[Place, str]]) -> list[str]:
        warnings = [*from_the_log, *usage.doubtful_conditions(self.request, self.outline.preprocessed, self._usage)]
        return [text for place, text in warnings if not self._host_code.covers(place)]

    def left_out(self) -> tuple[LeftOut, ...]:
        return self._host_code.left_out()
