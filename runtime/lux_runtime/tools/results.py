"""What `verify` has found: a result for each variant on each backend, and the table of those."""

from __future__ import annotations

from collections.abc import Sequence

from ..backends import backend_of_files
from ..model.record import Record

REFERENCE = "the reference"
NOTHING_TO_COMPARE = "it needs cases or an op in its table, and a reference or a twin"
NO_ANSWER = "it has no reference or twin to compare with"
# (rtol, atol). Other dtypes must match exactly.
DEFAULT_TOLERANCES = {
    "float16": (2e-3, 1e-3),
    "bfloat16": (1.6e-2, 1e-2),
    "float32": (1e-5, 1e-6),
    "float64": (1e-12, 1e-13),
}


class Result(Record):
    kernel: str
    variant: str
    backend: str
    status: str  # "pass", "fail" or "untried"
    error: float | None = None  # The largest absolute difference.
    detail: str = ""  # The device of a pass, and the cause of anything else.
    digest: str = ""
    path: str = ""  # Of the file that the backend runs.
    compared_with: str = ""  # REFERENCE, a twin's "PATH on BACKEND", or nothing.
    is_checked: bool = False  # It ran with the checks of bounds and races.
    is_required: bool = False  # The backend that is there to run this file on any machine could not.


def table(results: Sequence[Result]) -> str:
    """Return a row for each result, and then in full each failure that has more than one line."""
    rows = [("kernel", "variant", "backend", "result", "compared", "max error", "")]
    for result in results:
        error = "" if result.error is None else f"{result.error:.1e}"
        first_line = result.detail.partition("\n")[0]
        rows.append((result.kernel, result.variant, result.backend, result.status, compared(result), error, first_line))
    lines = aligned(rows)
    for result in results:
        if result.status == "fail" and "\n" in result.detail:
            lines.append(f"\n{result.kernel} ({result.variant}) on {result.backend}: {result.detail}")
    return "\n".join(lines)


def aligned(rows: Sequence[Sequence[str]]) -> list[str]:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]


def compared(result: Result) -> str:
    """Say what was compared with what."""
    if not result.compared_with and not result.is_checked:
        return ""
    text = f"{result.path} with {result.compared_with or 'nothing'}".lstrip()
    return f"{text}, checks on" if result.is_checked else text


def unverified(results: Sequence[Result]) -> str:
    """Return an error for the variants that were required and ran on no backend, or an empty string."""
    tried = {_subject(result) for result in results if result.status != "untried"}
    required = [result for result in results if result.is_required]
    missed = [result for result in required if _subject(result) not in tried]
    if not missed:
        return ""
    first = missed[0]
    others = f", nor did {len(missed) - 1} more" if missed[1:] else ""
    return (
        f"{first.kernel} ({first.variant}) in {first.path} ran on no backend{others}: {first.detail}\n"
        f'To go on without that, guard the kernel off backend = "{first.backend}", or name the backends to try'
    )


def _subject(result: Result) -> tuple[str, str, str]:
    return result.kernel, result.variant, backend_of_files(result.backend)
