"""The headers of large libraries in `include-dirs`, which are stored once for the whole package, compressed."""

import json
import zlib
from collections.abc import Iterable

from lux_runtime.model.compilation import Sources

KEY = "<headers>"
_MAX_PLAIN_CHARACTERS = 128 << 10  # Up to this much, a file's headers are stored as text that people can read.


class Archive:
    def __init__(self, shipped: Iterable[Sources]) -> None:
        """`shipped` has each kernel file whose source goes into the wheel."""
        self._by_main = {sources.main: sources for sources in shipped}
        self.texts: dict[str, str] = {}
        for sources in self._by_main.values():
            headers = {name: text for name, text in sources.files if name not in self._by_main}
            if sum(map(len, headers.values())) > _MAX_PLAIN_CHARACTERS:
                self.texts |= headers

    def compressed(self) -> bytes:
        """`lux_runtime.model.format3.read_headers` reads this."""
        indices = {name: index for index, name in enumerate(sorted(self.texts))}
        content = {
            "files": [(name, self.texts[name]) for name in indices],
            "included_by": {
                main: [indices[name] for name, _ in sources.files if name in indices]
                for main, sources in sorted(self._by_main.items())
            },
        }
        return zlib.compress(json.dumps(content).encode())
