"""lux-parity.json: which variants passed `lux verify`, on which backend, for which content. Authors commit it."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from lux_runtime.compiler.text import files
from lux_runtime.model.errors import CompileError

from ..errors import ConfigError

if TYPE_CHECKING:
    from lux_runtime.tools.parity import Result

FORMAT = 1

# {"digest": ..., "device": ..., "passed": [variant, ...]}
_Passes = dict[str, Any]
_SIGNS_OF_DAMAGE = (ValueError, LookupError, TypeError, AttributeError, OSError, CompileError)


@dataclass(frozen=True)
class ParityRecord:
    # The keys are "family.entry_point", and then the backend.
    kernels: dict[str, dict[str, _Passes]] = field(default_factory=dict)

    @classmethod
    def read(cls, path: Path) -> "ParityRecord":
        """The record is empty if there is no such file."""
        if not path.exists():
            return cls()
        try:
            document = json.loads(files.decode(path.read_bytes(), path.name))
            if document["format"] > FORMAT:
                raise ConfigError(
                    f"{path.name} has format {document['format']}, and this hatch-lux reads up to {FORMAT}; upgrade it"
                )
            record = cls(document["kernels"])
            # Each entry is read once now, so that damage shows here and not in the middle of a build.
            for kernel, by_backend in record.kernels.items():
                for backend, passes in by_backend.items():
                    record.passes(kernel, backend, passes["digest"])
        except _SIGNS_OF_DAMAGE as error:
            raise ConfigError(
                f"{path.name} is no parity record ({error!r}); restore it, or delete it and record again"
            ) from None
        return record

    def passes(self, kernel: str, backend: str, digest: str) -> tuple[str, ...]:
        """The variants that passed while the kernel had this digest."""
        return _passed_variants(self.kernels.get(kernel, {}).get(backend, {}), digest)

    def updated(self, results: Sequence["Result"]) -> "ParityRecord":
        """What could not be tried keeps its record, so that several machines can fill one in."""
        kernels = {name: dict(by_backend) for name, by_backend in self.kernels.items()}
        for result in results:
            if result.status != "untried":
                by_backend = kernels.setdefault(result.kernel, {})
                by_backend[result.backend] = _with_result(by_backend.get(result.backend, {}), result)
        return ParityRecord(kernels)

    def text(self) -> str:
        return json.dumps({"format": FORMAT, "kernels": self.kernels}, indent=2, sort_keys=True) + "\n"


def _passed_variants(passes: _Passes, digest: str) -> tuple[str, ...]:
    if passes and passes["digest"] == digest:
        return tuple(passes["passed"])
    return ()


def _with_result(earlier: _Passes, result: "Result") -> _Passes:
    passed = set(_passed_variants(earlier, result.digest))
    if result.status == "pass":
        passed.add(result.variant)
        device = result.detail
    else:
        passed.discard(result.variant)
        device = earlier.get("device", "")
    return {"digest": result.digest, "device": device, "passed": sorted(passed)}
