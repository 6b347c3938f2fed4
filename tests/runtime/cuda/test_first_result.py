"""What a fresh process loads on the way to its first result, and the part of the driver that it calls directly."""

import ctypes
import re
from pathlib import Path

import pytest

from fakes import library
from lux_compiler.cuda.toolchain import toolkit
from lux_runtime.backends.cuda import direct, driver
from support import AXPY_CU, ROOT, needs_nvrtc

pytestmark = needs_nvrtc
MAX_MODULES = 72  # Each takes about 0.3 ms of a first result.
FILES = {
    "kernels/axpy.cu": AXPY_CU,
    "PKG/table.py": "from ._kernels.axpy import axpy\ncall = axpy.op",
    "PKG/launch.py": """
        from ._kernels import lux
        from ._kernels.axpy import axpy

        def call(x, y, a):
            out = lux.empty_like(x)
            axpy(a, x, y, out, x.size, threads=x.size)
            return out
    """,
    "PKG/function.py": """
        from ._kernels import lux
        from ._kernels.axpy import axpy

        @lux.function
        def call(x, y, a):
            out = lux.zeros(x.shape, x.dtype)
            axpy(a, x, y, out, x.size, threads=x.size)
            return out
    """,
}
CONFIG = """
    [tool.lux.cuda]
    targets = ["sm_90", "compute_75"]

    [tool.lux.kernels.axpy.op]
    inputs = { x = "*n", y = "*n" }
    outputs.out = "*n"
    threads = "n"
"""
C_TYPES = {
    **dict.fromkeys(("int", "CUdevice", "CUdevice_attribute", "CUfunction_attribute"), ctypes.c_int),
    **dict.fromkeys(("CUstreamCaptureStatus", "CUdriverProcAddressQueryResult"), ctypes.c_int),
    **dict.fromkeys(("CUcontext", "CUmodule", "CUfunction", "CUstream", "CUdeviceptr"), ctypes.c_uint64),
    **dict.fromkeys(("size_t", "cuuint64_t", "void *"), ctypes.c_uint64),
    "unsigned int": ctypes.c_uint,
    "unsigned char": ctypes.c_uint8,
    "const char *": ctypes.c_char_p,
    "char *": ctypes.POINTER(ctypes.c_char * direct.MAX_NAME_BYTES),
}


@pytest.fixture(scope="module")
def shipped(sample):
    project = sample(FILES, CONFIG)
    project.build()
    return project


@pytest.fixture
def stand_in():
    fake = library.FakeLibrary(direct.FUNCTIONS)
    return fake, direct.stand_in(fake, driver._bindings)


def c_type(parameter):
    if parameter.startswith("const void *"):
        return ctypes.c_char_p if parameter.endswith("image") else ctypes.c_uint64
    spelled = re.sub(r" ?\w+$", "", parameter)
    return C_TYPES.get(spelled) or ctypes.POINTER(C_TYPES[re.sub(r" ?\*$", "", spelled)])


def test_the_direct_functions_are_as_the_header_declares_them():
    paths = [Path(folder, "cuda.h") for folder in toolkit.include_dirs()]
    header = next(filter(Path.is_file, paths)).read_text()
    for symbol, parameters in direct.FUNCTIONS.items():
        name = symbol.removesuffix("_v2")
        declared = re.search(rf"^CUresult CUDAAPI {name}\((.*)\);", header, re.MULTILINE)[1]
        assert parameters == tuple(c_type(parameter) for parameter in declared.split(", ") if parameter != "void")
        assert (symbol != name) == bool(re.search(rf"#define {name} .*{name}_v2", header))


def test_the_direct_constants_are_those_of_the_bindings():
    for enum, members in direct.ENUMS.items():
        assert members == {name: int(getattr(getattr(driver._bindings(), enum), name)) for name in members}


def test_a_direct_function_takes_its_inputs_and_returns_its_results(stand_in):
    fake, api = stand_in
    assert api.cuModuleGetFunction(library.MODULE, b"k") == (0, library.FUNCTION)
    assert api.cuStreamIsCapturing(api.CUstream(7 << 40)) == (0, 0)
    assert api.cuDeviceGetName(direct.MAX_NAME_BYTES, 0) == (0, b"Fake")
    assert fake.calls[:2] == [("cuModuleGetFunction", library.MODULE, b"k"), ("cuStreamIsCapturing", 7 << 40)]


def test_a_failure_and_any_other_name_come_from_the_bindings(stand_in):
    (fake, api), real = stand_in, driver._bindings()
    fake.status = 2
    assert api.cuMemAlloc(1)[0] is real.CUresult.CUDA_ERROR_OUT_OF_MEMORY
    assert api.cuGraphLaunch is real.cuGraphLaunch
    assert api.CUfunction_attribute.CU_FUNC_ATTRIBUTE_NUM_REGS is real.CUfunction_attribute.CU_FUNC_ATTRIBUTE_NUM_REGS


@pytest.mark.parametrize("kind", ["table", "function", "launch"])
def test_the_first_calls_load_only_so_many_modules_and_the_eighth_makes_a_fast_path(shipped, kind):
    printed = shipped.python(
        f"""
        import ctypes, runpy, sys, numpy as np
        FakeLibrary = runpy.run_path({str(ROOT / "tests/fakes/library.py")!r})["FakeLibrary"]
        before = set(sys.modules)
        from PKG._kernels import lux
        from PKG._kernels.lux.backends.cuda import direct
        fake = FakeLibrary(direct.FUNCTIONS)
        ctypes.CDLL = lambda name: fake
        x = lux.to_device(np.ones(4, "f"), "cuda")
        from PKG.{kind} import call
        for count in (7, 1, 2):
            for _ in range(count):
                call(x, x, 2.0).numpy()
            print(*sorted(set(sys.modules) - before))
        print(fake.launches)
        """,
        LUX_WARM_UP="",
    )
    at_seven, at_eight, at_ten, launches = map(str.split, printed.splitlines())
    ours = [name for name in at_seven if name.startswith(f"{shipped.name}._kernels.lux")]
    assert len(ours) <= MAX_MODULES, ours
    assert not {"dataclasses", "hashlib", "json", "tempfile", "importlib.metadata"} & set(at_seven)
    assert f"{shipped.name}._kernels.lux.backends.cuda.fast_path" in set(at_eight) - set(at_seven)
    assert (at_ten, launches) == (at_eight, ["10"])
    assert "cuda.bindings.driver" not in at_ten


@pytest.mark.gpu
@pytest.mark.parametrize("kind", ["table", "function"])
def test_a_process_goes_on_with_the_bindings_after_results_without_them(shipped, kind):
    shipped.python(
        f"""
        import sys, numpy as np
        from PKG._kernels import lux
        from PKG.{kind} import call
        first, second = np.random.default_rng(0).random((2, 1000), "f")
        x, y = lux.to_device(first, "cuda"), lux.to_device(second, "cuda")
        for a in (1.0, 2.0, 3.0):
            np.testing.assert_allclose(call(x, y, a).numpy(), a * first + second, rtol=1e-5)
        assert "cuda.bindings.driver" not in sys.modules
        np.testing.assert_allclose(call(first, second, 4.0, backend="cuda"), 4 * first + second, rtol=1e-5)
        with lux.capture() as replay:
            out = call(x, y, 5.0)
        replay()
        np.testing.assert_allclose(out.numpy(), 5 * first + second, rtol=1e-5)
        assert "cuda.bindings.driver" in sys.modules
        """
    )
