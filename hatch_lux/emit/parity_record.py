"""lux-parity.json: which variants passed `lux verify`, on which backend, for which content. Authors commit it."""

import json
from collections import defaultdict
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


@dataclass(frozen=True)
class ParityRecord:
    # {"family.entry_point": {backend: {"digest": ..., "device": ..., "passed": [variant, ...]}}}
    kernels: dict[str, dict[str, dict[str, Any]]] = field(default_factory=dict)

    @classmethod
    def read(cls, path: Path) -> "ParityRecord":
        if not path.exists():
            return cls()
        try:
            document = json.loads(files.decode(path.read_bytes(), path.name))
            if document["format"] > FORMAT:
                raise ConfigError(
                    f"{path.name} has format {document['format']}, and this hatch-lux reads up to {FORMAT}; upgrade it"
                )
            record = cls(document["kernels"])
            for name, backends in record.kernels.items():
                for backend, found in backends.items():
                    record.passes(name, backend, found["digest"])
        except (ValueError, LookupError, TypeError, AttributeError, OSError, CompileError) as error:
            raise ConfigError(
                f"{path.name} is no parity record ({error!r}); restore it, or delete it and record again"
            ) from None
        return record

    def passes(self, kernel: str, backend: str, digest: str) -> tuple[str, ...]:
        found = self.kernels.get(kernel, {}).get(backend)
        return tuple(found["passed"]) if found and found["digest"] == digest else ()

    def updated(self, results: Sequence["Result"]) -> "ParityRecord":
        """What could not be tried here keeps its record, so that several machines can fill one in."""
        kernels = defaultdict(dict, {name: dict(backends) for name, backends in self.kernels.items()})
        for it in (result for result in results if result.status != "untried"):
            passed = {*ParityRecord(kernels).passes(it.kernel, it.backend, it.digest)} - {it.variant}
            device = it.detail if it.status == "pass" else kernels[it.kernel].get(it.backend, {}).get("device", "")
            passed |= {it.variant} if it.status == "pass" else set()
            kernels[it.kernel][it.backend] = {"digest": it.digest, "device": device, "passed": sorted(passed)}
        return ParityRecord(dict(kernels))

    def text(self) -> str:
        return json.dumps({"format": FORMAT, "kernels": self.kernels}, indent=2, sort_keys=True) + "\n"
