"""`lux record`: runs a command, and adds the variants that it needed to lux-variants.json."""

import json
import os
import signal
import subprocess
import sys
import tempfile
from argparse import Namespace
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from ..config.project import Project
from ..config.recorded_variant import RecordedVariant
from ..config.variant_record import VARIANT_RECORD, VariantRecord
from ..errors import ConfigError, counted
from . import record_file

_STOP_SIGNALS = [getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGHUP") if hasattr(signal, name)]
_ENDED_BY_SIGNAL = 128  # A shell adds this to the signal's number.


def run(options: Namespace) -> int:
    words = options.words
    if words[:1] == ["--"]:
        words = words[1:]
    if not words:
        raise ConfigError("record needs a command to run, as in: lux record -- pytest")
    project = Project.load(options.project)  # A damaged record is reported here, before the command runs.

    child = _Child()
    with child.getting_signals(), tempfile.TemporaryDirectory(prefix="lux-", ignore_cleanup_errors=True) as folder:
        status = child.run(words, {**os.environ, "LUX_RECORD": folder})
        by_package = _read_logs(Path(folder))
        if seen := by_package.get(project.module):
            print(f"lux: {_save(project.root / VARIANT_RECORD, VariantRecord().with_variants(seen))}", file=sys.stderr)
        else:
            reason = _why_none(project, list(by_package), has_failed=status != 0)
            print(f"lux: no variant was recorded, since {reason}", file=sys.stderr)
    if not project.config.embed_sources or project.config.runtime == "minimal":
        lack = 'with embed-sources = false or runtime = "minimal", a package cannot compile a new variant'
        print(f"lux: {lack}. To record one, build without that setting", file=sys.stderr)
    return status


class _Child:
    """The command. A signal that would end this process goes to it, so that what it has recorded can be saved."""

    def __init__(self) -> None:
        self._process: subprocess.Popen[bytes] | None = None

    @contextmanager
    def getting_signals(self) -> Iterator[None]:
        numbers = [number for number in _STOP_SIGNALS if signal.getsignal(number) != signal.SIG_IGN]
        handlers = {number: signal.signal(number, self._pass_on) for number in numbers}
        try:
            yield
        finally:
            for number, handler in handlers.items():
                signal.signal(number, handler)

    def _pass_on(self, number: int, _: object) -> None:
        if self._process is None:
            raise KeyboardInterrupt
        if number != signal.SIGINT or not _is_in_the_foreground():  # A terminal sends Ctrl-C to the command too.
            self._process.send_signal(number)

    def run(self, words: list[str], environment: dict[str, str]) -> int:
        """Run it to its end, and return its status as a shell would."""
        try:
            self._process = subprocess.Popen(words, env=environment, close_fds=False)
        except OSError as error:
            raise ConfigError(f"cannot run {words[0]}: {error.strerror}") from None
        status = self._process.wait()
        return status if status >= 0 else _ENDED_BY_SIGNAL - status


def _is_in_the_foreground() -> bool:
    if sys.platform == "win32":
        return True
    with suppress(OSError), open(os.ctermid(), "rb", buffering=0) as terminal:
        return os.tcgetpgrp(terminal.fileno()) == os.getpgrp()
    return False


def _read_logs(folder: Path) -> dict[str, list[RecordedVariant]]:
    """Return the variants that the command's processes have noted, by their generated package."""
    by_package: dict[str, list[RecordedVariant]] = {}
    for log in folder.iterdir():
        for line in log.read_bytes().splitlines():
            try:
                row = json.loads(line)
            except ValueError:
                continue  # It is empty, or its process was killed as it wrote.
            package, family, name = row["kernel"].rsplit(".", 2)
            variant = RecordedVariant.from_json(row | {"kernel": f"{family}.{name}"})
            by_package.setdefault(package, []).append(variant)
    return by_package


def _why_none(project: Project, other_packages: list[str], has_failed: bool) -> str:
    if other_packages:
        return f"the command loaded kernels only of {', '.join(sorted(other_packages))}, and none of {project.module}"
    if has_failed:
        return f"the command failed before it loaded a kernel of {project.module}"
    return (
        f"the command loaded no kernel of {project.module}, or only explicit instances. Was that package built by this "
        "hatch-lux, and do the variable LUX_RECORD and its folder reach the command's processes?"
    )


def _save(path: Path, seen: VariantRecord) -> str:
    """Merge the variants into the record, and return the report. If that fails, keep them in a file of their own."""
    try:
        earlier, merged = record_file.update(path, lambda record: record.with_variants(seen.variants))
    except (ConfigError, OSError) as error:
        with tempfile.NamedTemporaryFile(prefix="lux-variants-", suffix=".json", delete=False) as spare:
            spare.write(seen.text().encode())
        outcome = f"{VARIANT_RECORD} is unchanged. The command's variants are in {spare.name}"
        raise ConfigError(f"{error}\n{outcome}") from None
    added = len(merged.variants) - len(earlier.variants)
    report = f"the command needed {counted(len(seen.variants), 'variants')}; added {added:,} to {path}"
    return f"{report}. Commit it, and build again" if added else report
