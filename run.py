"""The README's two commands. Each sets up all that it needs, from Python and pip, in the folder .tools.

python run.py demo           build the example's wheel, install it in a clean environment, and run it
python run.py test [ARGS]    run the tests, with pytest's arguments
python run.py frameworks     run the tests of PyTorch, JAX and Triton, after installing those: it may take gigabytes
python run.py lint           run ruff, import-linter and mypy
python run.py coverage       after `test --cov`: hold the code that CI cannot run for real to its floor
"""

import os
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

ROOT = Path(__file__).resolve().parent
TOOLS = ROOT / ".tools"
BIN = "Scripts" if sys.platform == "win32" else "bin"
COVERAGE_FLOOR = 90  # Percent.
PYTEST = "pytest", "--numprocesses=auto", "--maxprocesses=4"
# In the folders' order, the last files are quick. By their number of tests, slow ones would leave a core idle.
BY_FILE = "--dist=loadfile", "--no-loadscope-reorder"
# The tests start a thousand processes. Each would compile all that it imports, and have NumPy's idle threads spin.
FOR_MANY_PROCESSES = {"PYTHONDONTWRITEBYTECODE": "", "OPENBLAS_NUM_THREADS": "1"}


def call(*command: str | Path, **environment: str) -> None:
    if status := subprocess.run(command, cwd=ROOT, env={**os.environ, **environment}, check=False).returncode:
        sys.exit(status)


def uv(*arguments: str | Path) -> None:
    def find() -> str | None:
        return shutil.which("uv", path=os.pathsep.join(str(TOOLS / "uv" / name) for name in ("bin", BIN)))

    if not find():
        call(sys.executable, "-m", "pip", "install", "--quiet", "--upgrade", "--target", TOOLS / "uv", "uv>=0.9")
    call(find() or "uv", *arguments)


def demo() -> None:
    wheels, environment = TOOLS / "wheels", TOOLS / "demo"
    shutil.rmtree(wheels, ignore_errors=True)
    uv("build", "--python", sys.executable, "--wheel", "--out-dir", wheels, "example_project")
    uv("venv", "--quiet", "--clear", "--python", sys.executable, environment)
    (wheel,) = wheels.glob("*.whl")
    uv("pip", "install", "--quiet", "--python", environment, f"lux-example[cpu,cuda,webgpu] @ {wheel.as_uri()}")
    call(environment / BIN / "python", "-m", "lux_example")


def in_development(*arguments: str, **environment: str) -> None:
    """Run Python in an environment that has this checkout and the locked tools."""
    call(TOOLS / "development" / BIN / "python", "-m", *arguments, **FOR_MANY_PROCESSES, **environment)


def set_up_development() -> None:
    environment = TOOLS / "development"
    uv("venv", "--quiet", "--allow-existing", "--python", sys.executable, environment)
    uv("pip", "install", "--quiet", "--python", environment, "-r", "requirements.lock", "-e", ".")
    set_up_metal_metadata()


def set_up_metal_metadata() -> None:
    """The tests' fake Metal reads PyObjC's wheel. That is for macOS, so it is unpacked and never imported."""
    extras = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]["optional-dependencies"]
    oldest_supported = extras["metal"][0].partition(";")[0].replace(">=", "==")
    for_a_mac = "--python-platform=macos", "--python-version=3.12", "--only-binary=:all:", "--no-deps"
    folder = TOOLS / "pyobjc"
    uv("pip", "install", "--quiet", "--python", sys.executable, "--target", folder, *for_a_mac, oldest_supported)


def set_up_frameworks() -> Path:
    """They get a folder of their own, so that no other test sees them. pip's settings may offer a CPU build."""
    folder = TOOLS / "frameworks"
    pins = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["dependency-groups"]["frameworks"]
    installed = folder / "installed.txt"
    if not installed.exists() or installed.read_text().split() != pins:
        shutil.rmtree(folder, ignore_errors=True)
        call(sys.executable, "-m", "pip", "install", "--quiet", "--no-compile", "--target", folder, *pins)
        installed.write_text("\n".join(pins))
    return folder


def main(command: str = "", *arguments: str) -> None:
    if command == "demo":
        demo()
    elif command == "test":
        set_up_development()
        in_development(*PYTEST, *BY_FILE, *arguments)
    elif command == "frameworks":
        set_up_development()
        released = map(str, sorted(ROOT.glob("tests/released/*/test_frameworks.py")))
        in_development(*PYTEST, "tests/frameworks", *released, *arguments, PYTHONPATH=str(set_up_frameworks()))
    elif command == "lint":
        set_up_development()
        in_development("ruff", "check")
        in_development("ruff", "format", "--check")
        call(TOOLS / "development" / BIN / "lint-imports", "--no-cache")
        # The example is checked against its generated stubs, which need no binaries.
        in_development("hatch_lux", "build", "example_project", LUX_CUDA_TARGETS="none")
        in_development("mypy")
    elif command == "coverage":
        for folder in ("backends/cuda", "interop"):
            in_development(
                "coverage", "report", f"--include=*/lux_runtime/{folder}/*", f"--fail-under={COVERAGE_FLOOR}"
            )
    else:
        sys.exit(__doc__)


if __name__ == "__main__":
    main(*sys.argv[1:])
