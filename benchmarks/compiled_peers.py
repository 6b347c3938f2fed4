"""Builds the C++ peers of in_pytorch.py, with nvcc and g++. `python compiled_peers.py FOLDER` needs no GPU."""

import ctypes
import importlib
import subprocess
import sys
import sysconfig
from pathlib import Path

import torch
import tvm_ffi
from torch.utils import cpp_extension
from tvm_ffi import libinfo

SOURCES = Path(__file__).resolve().parent / "peers"


def build(folder):
    folder.mkdir(parents=True, exist_ok=True)
    cuda, launcher = Path(cpp_extension.CUDA_HOME), folder / "launcher.o"
    subprocess.run(
        ["nvcc", "-O3", "-arch=all-major", "-Xcompiler=-fPIC", "-c", SOURCES / "launcher.cu", "-o", launcher],
        check=True,
    )
    includes = [
        *cpp_extension.include_paths(),
        sysconfig.get_path("include"),
        cuda / "include",
        *libinfo.include_paths(),
    ]
    libraries = {
        "pytorch": [f"-L{cpp_extension.library_paths()[0]}", "-lc10", "-lc10_cuda", "-ltorch_cpu", "-ltorch_python"],
        "tvm": [libinfo.find_libtvm_ffi()],
    }
    compiles = []
    for name, linked in libraries.items():
        command = ["g++", "-O3", "-std=c++20", "-shared", "-fPIC", "-s", *(f"-I{path}" for path in includes)]
        command += [SOURCES / f"{name}.cpp", launcher, *linked, f"-L{cuda / 'lib64'}", "-lcudart_static"]
        compiles.append(subprocess.Popen([*command, "-o", folder / f"{name}_peer.so"]))
    if any(process.wait() for process in compiles):
        sys.exit("a peer did not compile")


def load(folder):
    """The pybind11 module, the namespace of the C++ ops, the tvm-ffi module, and the loop in C++."""
    if not (folder / "tvm_peer.so").exists():
        build(folder)
    sys.path.insert(0, str(folder))
    extension = importlib.import_module("pytorch_peer")
    loop = ctypes.CDLL(extension.__file__).time_launches
    loop.restype, loop.argtypes = ctypes.c_double, [ctypes.c_void_p] * 3 + [ctypes.c_int] * 2
    return extension, torch.ops.peer, tvm_ffi.load_module(str(folder / "tvm_peer.so")), loop


if __name__ == "__main__":
    build(Path(sys.argv[1]))
