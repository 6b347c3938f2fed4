"""A project whose kernels are tuned, and records for it with times that a test has chosen."""

import importlib

from hatch_lux.config.recorded_times import RecordedTimes, TimedCandidate, TimedCase
from hatch_lux.config.recorded_variant import RecordedVariant
from hatch_lux.config.variant_record import VARIANT_RECORD, VariantRecord
from lux_runtime.backends import backend_of_files
from support import EXTERNAL

FILES = {
    "kernels/twice.cu": """
        template <class T, int ITEMS> __global__ void twice(const T* x, T* out, int n) {
          for (int item = 0; item < ITEMS; ++item) {
            int i = (blockIdx.x * ITEMS + item) * blockDim.x + threadIdx.x;
            if (i < n) out[i] = x[i] + x[i];
          }
        }
    """,
    "PKG/reference.py": "def twice(x, out, n):\n    out[:] = 2 * x\n",
    "PKG/functions.py": """
        from ._kernels import lux
        from ._kernels.twice import twice

        @lux.function
        def double(x):
            out = lux.empty_like(x)
            kernel = twice.tuned(x.size)
            kernel(x, out, x.size, grid=lux.ceil_div(x.size, kernel.load().constants["per_block"]))
            return out
    """,
}
CONFIG = f"""{EXTERNAL}cuda.targets = ["sm_90", "compute_80"]
[tool.lux.kernels.twice]
dtypes = ["float32", "int32"]
params.ITEMS = [1, 2, 4, 8]
tuning = ["ITEMS"]
block = 32
constants.per_block = "32 * ITEMS"
timing.cases = [{{ x = [100] }}, {{ x = [10_000] }}]
[tool.lux.kernels.twice.op]
inputs.x = "n"
outputs.out = "n"
tune_by = "n"
requires = ["ITEMS < 4 or n % 2 == 0"]
grid = "ceil_div(n, per_block)"
"""
WINNERS = {100: 2, 10_000: 4}  # By size. The threshold between them is 1,000.


def times(info, backend, device, architecture, winners=WINNERS, dtype="float32"):
    """An entry in which each size's winner takes half the time of the others."""
    (fingerprint,) = [each for each in info.timing.fingerprints if each.backend == backend_of_files(backend)]
    candidates = []
    for items in (1, 2, 4, 8):
        variant = RecordedVariant("twice.twice", dtype, params=(("ITEMS", items),))
        microseconds = tuple(5.0 if winner == items else 10.0 for winner in winners.values())
        candidates.append(TimedCandidate(variant, microseconds, is_kept=items in winners.values()))
    cases = tuple(TimedCase(f"x={dtype}[{size}]", size) for size in winners)
    place = backend, device, architecture
    return RecordedTimes("twice.twice", *place, fingerprint.digest, fingerprint.compiler, cases, tuple(candidates))


def rebuilt(project, *entries, family="twice"):
    """The family's module, built with these entries as the record, or with none as the record is."""
    if entries:
        (project.root / VARIANT_RECORD).write_text(VariantRecord().with_times(entries).text())
    module = project.module(family)
    project.build()
    importlib.invalidate_caches()
    return importlib.reload(module)


def function_of(project):
    return importlib.reload(importlib.import_module(f"{project.name}.functions")).double
