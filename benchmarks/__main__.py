"""`python benchmarks [NAME ...]` runs each benchmark in its own process, and lists the targets that were missed."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

ON_A_GPU = (
    "in_pytorch",
    "vmap_in_pytorch",
    "training",
    "in_jax",
    "in_triton",
    "first_result",
    "launch",
    "pipelines",
    "throughput",
    "tuning",
    "leaks",
)
ANYWHERE = ("host_arrays", "variants", "cpu", "builds")


def run(name):
    """Show a benchmark's output as it comes. Return its lines that tell of a miss, or of its failure."""
    print(f"\n== {name}", flush=True)
    command, environment = [sys.executable, f"{name}.py"], os.environ | {"PYTHONUNBUFFERED": "1"}
    misses = []
    with subprocess.Popen(
        command, cwd=Path(__file__).parent, env=environment, stdout=subprocess.PIPE, text=True
    ) as child:
        for line in child.stdout:
            print(line, end="", flush=True)
            if "MISSED" in line:
                misses.append(f"{name}: {line.strip()}")
    return [*misses, f"{name}: FAILED"] if child.returncode else misses


def main(names):
    if unknown := set(names) - {*ON_A_GPU, *ANYWHERE}:
        sys.exit(f"There is no benchmark {min(unknown)}. There are: {', '.join(ON_A_GPU + ANYWHERE)}")
    if not names and not shutil.which("nvidia-smi"):
        print(f"With no NVIDIA GPU, these are left out: {', '.join(ON_A_GPU)}")
        names = ANYWHERE
    misses = [miss for name in names or ON_A_GPU + ANYWHERE for miss in run(name)]
    print("", *misses or ["Each target was met."], sep="\n")
    sys.exit(any(miss.endswith("FAILED") for miss in misses))


if __name__ == "__main__":
    main(sys.argv[1:])
