"""Build times beside nvcc, rebuilds, and growth with the number of families. Needs nvcc, and no GPU.

`builds.py project FOLDER FAMILY` times a project of your own. FAMILY is a generated module that can be imported.
"""

import itertools
import json
import os
import resource
import shutil
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor

from harness import AXPY, CUB, SCRATCH, importing, interleaved, project, python, verdict

JOBS = len(os.sched_getaffinity(0))
TARGETS = ["sm_75", "sm_80", "sm_90", "sm_100", "sm_120"]
SORT = """\
#include <cub/block/block_load.cuh>
#include <cub/block/block_radix_sort.cuh>
#include <cub/block/block_store.cuh>
struct Rows { const void* keys; void* sorted; int* order; int length, first_bit, end_bit; };

template <class Key, int Threads, int Items, int Bits, bool Descending>
__global__ __launch_bounds__(Threads) void sort_rows(Rows rows) {
  using Load = cub::BlockLoad<Key, Threads, Items, cub::BLOCK_LOAD_WARP_TRANSPOSE>;
  using Sort = cub::BlockRadixSort<Key, Threads, Items, int, Bits>;
  __shared__ union { typename Load::TempStorage load; typename Sort::TempStorage sort; } storage;
  size_t start = size_t(blockIdx.x) * rows.length;
  Key keys[Items];
  int order[Items];
  Load(storage.load).Load(static_cast<const Key*>(rows.keys) + start, keys, rows.length, Key(Descending ? 0 : 1 << 30));
  for (int i = 0; i < Items; i++) order[i] = threadIdx.x * Items + i;
  __syncthreads();
  if (Descending) Sort(storage.sort).SortDescendingBlockedToStriped(keys, order, rows.first_bit, rows.end_bit);
  else Sort(storage.sort).SortBlockedToStriped(keys, order, rows.first_bit, rows.end_bit);
  cub::StoreDirectStriped<Threads>(threadIdx.x, static_cast<Key*>(rows.sorted) + start, keys, rows.length);
  cub::StoreDirectStriped<Threads>(threadIdx.x, rows.order + start, order, rows.length);
}
"""
SORT_PARAMS = {
    "Key": ["float", "int"],
    "Threads": [32, 64, 128, 256],
    "Items": [2, 4, 8, 12, 16],
    "Bits": [4, 5],
    "Descending": [False, True],
}


def generated(name, source, count, targets):
    files = {f"kernels/k{index}.cu": source.replace("a * x[i]", f"a * x[i] + {index}") for index in range(count)}
    return project(name, files, f"cuda.targets = {json.dumps(targets)}")


def seconds(function):
    start = time.perf_counter()
    function()
    return time.perf_counter() - start


def build(root, cache):
    return json.loads(python("-m", "hatch_lux", "build", root, "--json", LUX_CACHE_DIR=cache, LUX_JOBS=JOBS))


def cold(root):
    shutil.rmtree(root / root.name / "_kernels", ignore_errors=True)
    return seconds(lambda: build(root, tempfile.mkdtemp(dir=SCRATCH)))


def with_nvcc(root):
    def one(path, target):
        subprocess.run(["nvcc", "-cubin", f"-arch={target}", path, "-o", path.with_suffix(f".{target}")], check=True)

    with ThreadPoolExecutor(JOBS) as pool:
        jobs = [pool.submit(one, path, target) for path in root.glob("kernels/*.cu") for target in TARGETS]
        return seconds(lambda: [job.result() for job in jobs])


def beside_nvcc(name, source, count, target):
    root = generated(name, source, count, TARGETS)
    times = interleaved({"lux": lambda: cold(root), "nvcc": lambda: with_nvcc(root)}, 3)
    label = f"{count} {name} kernels, {len(TARGETS)} targets: {times['lux']:.1f} s / nvcc's {times['nvcc']:.1f} s"
    verdict(label, times["lux"] / times["nvcc"], target)


def rebuilds(count):
    root, cache = generated(f"rebuilt{count}", AXPY, count, [*TARGETS, "compute_75"]), SCRATCH / f"warm{count}"
    build(root, cache)
    times = interleaved({"again": lambda: seconds(lambda: build(root, cache)), "cold": lambda: cold(root)}, 5)
    verdict(
        f"{count} families, no change: {times['again']:.2f} s / {times['cold']:.1f} s cold",
        times["again"] / times["cold"],
        0.05,
    )
    (root / "kernels/k0.cu").write_text(AXPY)
    summary = build(root, cache)
    print(f"after editing one file: {summary['jobs'] - summary['cache_hits']} of {summary['jobs']} jobs ran")


def cpu_seconds(function):
    before = os.times()
    function()
    after = os.times()
    return after.children_user + after.children_system - before.children_user - before.children_system


def template():
    """Many instances of one heavy template, beside nvcc on one file that instantiates them all."""
    table = "".join(f"params.{name} = {json.dumps(values)}\n" for name, values in SORT_PARAMS.items())
    config = f'cuda.targets = ["sm_90"]\n[tool.lux.kernels.sort_rows]\n{table}'
    root = project("template", {"kernels/sort_rows.cu": SORT}, config)
    instances = [", ".join(map(str, values)).lower() for values in itertools.product(*SORT_PARAMS.values())]
    source = root / "instances.cu"
    source.write_text(SORT + "".join(f"template __global__ void sort_rows<{text}>(Rows);\n" for text in instances))

    def with_lux():
        summary = build(root, tempfile.mkdtemp(dir=SCRATCH))
        assert summary["jobs"] - summary["cache_hits"] == len(instances)

    command = ["nvcc", "-cubin", "-arch=sm_90", source, "-o", source.with_suffix(".cubin")]
    ours, nvccs = cpu_seconds(with_lux), cpu_seconds(lambda: subprocess.run(command, check=True))
    verdict(f"{len(instances)} variants of a template: {ours:.0f} s of CPU / nvcc's {nvccs:.0f} s", ours / nvccs, 1)


def own_project(root, family):
    """For a project with a large library: its rebuild, and the import of its `family` beside that of a small one."""
    cache = SCRATCH / "own"
    print(f"cold: {cpu_seconds(lambda: build(root, cache)):.1f} s of CPU")
    (again,) = interleaved({"again": lambda: cpu_seconds(lambda: build(root, cache))}, 5).values()
    verdict(f"no change: {again:.2f} s of CPU / 1 s", again, 1)
    small = generated("small", AXPY, 1, ["sm_90"])
    build(small, cache)
    times = interleaved({"own": importing(family), "small": importing("small._kernels.k0", cwd=small)}, 31)
    verdict(f"importing {family} ({times['own']:.1f} ms) / a small family", times["own"] / times["small"], 1.1)


def growth():
    roots = {count: generated(f"many{count}", AXPY, count, ["sm_90"]) for count in (100, 1000)}
    times = interleaved({count: lambda root=root: cold(root) for count, root in roots.items()}, 3)
    verdict(f"1,000 families in {times[1000]:.1f} s / 100 in {times[100]:.1f} s", times[1000] / times[100], 11)
    peak = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 1024
    print(f"peak memory: at most {peak:.0f} MiB in each of {JOBS + 1} processes")
    times = interleaved({count: importing(f"many{count}._kernels.k7", cwd=root) for count, root in roots.items()}, 31)
    verdict(f"importing one of 1,000 ({times[1000]:.1f} ms) / one of 100", times[1000] / times[100], 1.5)


def main():
    if not shutil.which("nvcc"):
        print("skipped: there is no nvcc")
        return
    parts = {
        "growth": growth,
        "rebuilds": lambda: [rebuilds(count) for count in (30, 100)],
        "small": lambda: beside_nvcc("small", AXPY, 10, 0.5),
        "template": template,
        "cub": lambda: beside_nvcc("with_cub", CUB, 4, 0.6),
    }
    print(f"{JOBS} jobs at a time")
    if sys.argv[1:2] == ["project"]:
        own_project(*sys.argv[2:])
    else:
        for name in sys.argv[1:] or parts:
            parts[name]()


if __name__ == "__main__":
    main()
