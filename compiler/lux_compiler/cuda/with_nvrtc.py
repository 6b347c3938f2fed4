"""A compile by NVRTC, which needs shims for the host's headers, and cannot read host code."""

import re
from collections.abc import Collection, Hashable, Mapping, Sequence
from functools import lru_cache
from typing import NamedTuple, Self

from lux_runtime import disk_cache
from lux_runtime.model.compilation import Request
from lux_runtime.model.errors import CompileError

from ..text import libraries
from ..text.pieces import Piece
from ..text.tokens import words_of
from . import differences, passes, respelling
from .host_code import HostCode, cuts
from .include import dtype_spellings, needs, pytorch, shims
from .include.needs import Usage
from .reflect import selection
from .scan.scanner import Scan
from .toolchain import compilers, toolkit
from .toolchain.compilers import NvrtcPass, Output
from .toolchain.options import for_nvrtc
from .unit import RunInputs, RunOutcome, Unit

_CUDA_HEADER_PREFIXES = ("cuda", "cub/", "cooperative_groups", "mma.h", "device_", "vector_", "math_constants")
_NARROW_TYPE = re.compile(r"half|bfloat16|fp8|fp16|bf16")
_host_code = lru_cache(maxsize=8)(HostCode)  # Variants that share a reading, and name the same things, share this too.


def compile(
    scan: Scan, first_pass: NvrtcPass | None, has_pytorch_names: bool, int64_is_long_long: bool
) -> passes.CompiledUnit:
    request = scan.request
    has_pytorch_names = has_pytorch_names and not pytorch.is_among(request.sources.libraries)
    usage = Usage(int64_is_long_long=int64_is_long_long, has_pytorch_names=has_pytorch_names)
    unit = Unit.start(Nvrtc(for_nvrtc(request), first_pass, usage), scan)
    try:
        return passes.compile(unit)
    except CompileError as error:
        differences.check_limits(error, request)
        raise


class Nvrtc(NamedTuple):
    options: Sequence[str] = ()
    first_pass: NvrtcPass | None = None
    usage: Usage = Usage()  # `prepare` fills in what the files show.

    def version(self) -> str:
        return toolkit.nvrtc_version()

    def has_host_compiler(self) -> bool:
        return False

    def prepare(self, unit: Unit) -> Unit:
        scan, request = unit.scan, unit.scan.request
        shown = needs.usage_of(request, scan.type_names(), scan.preprocessed.outside_headers)
        usage = self.usage._replace(names=shown.names, headers=shown.headers, own_types=shown.own_types)
        also_used = unit.words_from_outside_the_text()
        has_libraries = bool(request.sources.libraries)

        omitted = {kernel.statement for kernel in selection.omitted(scan)}
        kept = tuple(statement for statement in scan.statements if statement not in omitted)
        has_host_headers = any(not header.startswith(_CUDA_HEADER_PREFIXES) for header in usage.headers)
        host_code = _host_code(kept, frozenset(filter(str.isidentifier, also_used)), has_host_headers, has_libraries)
        if usage.has_pytorch_names:
            usage = usage._replace(device_names=host_code.device_names())

        all_names = " ".join([dtype_spellings.includes(request), *also_used, *usage.names])
        has_narrow_types = has_libraries or bool(_NARROW_TYPE.search(all_names))
        changes = [*map(cuts.whole, omitted), *respelling.of_code(scan.reading, has_narrow_types)]
        return unit._replace(compiler=self._replace(usage=usage), host_code=host_code, changes=changes)

    def rewrite(self, directive: Piece, text: str, scan: Scan) -> str:
        return respelling.of_directive(directive, text, scan)

    def shims(self, request: Request) -> tuple[str, Mapping[str, str]]:
        """Leave out those that a library has. Its own header would come before the host's too."""
        own_libraries = request.sources.libraries
        headers = shims.headers(self.usage)
        not_shadowed = {name: text for name, text in headers.items() if not libraries.has(own_libraries, name)}
        return shims.prelude(self.usage), not_shadowed

    def shimmed_headers(self) -> Collection[str]:
        return self.usage.headers

    def with_more_shims(self, scan: Scan, outcome: RunOutcome) -> Self | None:
        if self.usage.needs_thrust_math or not any(pytorch.NEEDS_THRUST_MATH in error.text for error in outcome.errors):
            return None
        return self._replace(usage=self.usage._replace(needs_thrust_math=True))

    def run(self, request: Request, inputs: RunInputs) -> Output:
        return compilers.nvrtc(inputs.files, inputs.target, [*self.options, *inputs.options], self.first_pass)

    def check(self, unit: Unit, raw_log: str) -> None:
        differences.check_nvrtc_ignored_nothing(raw_log, unit.scan, unit.words_from_outside_the_text())
        differences.check_no_tuple_is_exposed(unit.scan, [probe.address for probe in unit.probes])

    def context_of_classes(self, scan: Scan) -> Hashable:
        """Digest the file's own tokens and branches, in which the variant's macros show. A library may test any."""
        request = scan.request
        macros = scan.macros if request.sources.libraries else {}
        own_text = words_of(scan.tokens), repr(scan.preprocessed.branches)
        digest = disk_cache.digest(own_text, macros, self.options, self.shims(request))
        return request.sources, request.settings, request.target, digest
