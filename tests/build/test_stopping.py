"""A build that is interrupted or killed takes all of its processes and their temporary files with it."""

import os
import select
import shutil
import signal
import subprocess
import sys

import pytest

from hatch_lux.compile import workers
from hatch_lux.errors import BuildError
from support import ONE_TARGET, needs_nvrtc, write

pytestmark = [needs_nvrtc, pytest.mark.skipif(sys.platform == "win32", reason="needs a FIFO and a shell")]

PATIENCE_S = 60  # This only bounds a failure. The compile below would outlast it.
# It and its child hold the FIFO open, so the FIFO's end is the end of both.
ENDLESS_NVCC = """\
    #!/bin/sh
    if [ "$1" = --version ]; then echo "Cuda compilation tools, release 12.9, V12.9.86"; exit; fi
    exec 3> "$ALIVE"
    touch "$TMPDIR/intermediate"
    sleep 120 &
    echo $PPID >&3
    wait
"""
LUX_BUILD = "from hatch_lux.cli import main; raise SystemExit(main(['build']))"
FRONTEND = (
    "import subprocess, sys; "
    "subprocess.run([sys.executable, '-c', 'import hatchling.build as backend; backend.build_wheel(\"dist\")'])"
)


def read_from(fifo):
    assert select.select([fifo], [], [], PATIENCE_S)[0]
    return os.read(fifo, 100)


@pytest.mark.parametrize(
    ("program", "sent"),
    [(LUX_BUILD, signal.SIGINT), (LUX_BUILD, signal.SIGTERM), (FRONTEND, getattr(signal, "SIGKILL", None))],
    ids=["interrupted", "terminated", "its frontend is killed"],
)
def test_every_process_ends_with_the_build(sample, own_workers, tmp_path, program, sent):
    project = sample({"kernels/k.cu": "__global__ void k() {}"}, ONE_TARGET + 'compiler = "nvcc"')
    write(tmp_path, {"bin/nvcc": ENDLESS_NVCC})
    (tmp_path / "bin/nvcc").chmod(0o755)
    (scratch := tmp_path / "scratch").mkdir()
    os.mkfifo(tmp_path / "alive")
    fifo = os.open(tmp_path / "alive", os.O_RDONLY | os.O_NONBLOCK)
    settings = {
        "ALIVE": tmp_path / "alive",
        "PATH": f"{tmp_path / 'bin'}{os.pathsep}{os.environ['PATH']}",
        "NVCC_CCBIN": shutil.which("true"),
        "TMPDIR": scratch,
    }
    # A test runner may have been told to ignore SIGINT, and its children inherit that.
    program = f"import signal; signal.signal(signal.SIGINT, signal.default_int_handler); {program}"
    with subprocess.Popen(
        [sys.executable, "-c", program], cwd=project.root, env=os.environ | settings, stderr=subprocess.PIPE
    ) as build:
        try:
            worker = int(read_from(fifo))
            build.send_signal(sent)
            assert read_from(fifo) == b""
            _, printed = build.communicate(timeout=PATIENCE_S)
        finally:
            build.kill()
            os.close(fifo)
    assert b"Traceback" not in printed
    assert build.returncode == (130 if sent == signal.SIGINT else -sent)
    # The worker is no child of ours, so its end and the removal of its folder can only be looked for.
    has_ended = f'! ps -o stat= -p {worker} | grep -q "^[^Z]" && [ -z "$(ls -A)" ]'
    subprocess.run(f"until {has_ended}; do sleep 0.05; done", shell=True, cwd=scratch, timeout=PATIENCE_S, check=True)


def test_a_worker_that_cannot_start_is_not_blamed_on_a_cluster(sample, cold_cache, monkeypatch):
    monkeypatch.setattr(workers.sys, "executable", str(cold_cache / "no-python"))
    with pytest.raises(BuildError, match=r"cannot run a process to compile kernels/k.cu \(FileNotFoundError"):
        sample({"kernels/k.cu": "__global__ void k() {}"}, ONE_TARGET).build()
