"""Translating, loading and launching."""

import ctypes
import os
import platform
import shutil
import signal
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from lux_compiler import interface
from lux_compiler.cpu import toolchain
from lux_runtime import BackendUnavailable, KernelNotFound, LaunchError
from lux_runtime.backends.cpu.module import Module
from lux_runtime.model.compilation import Compiled
from support import AXPY_CU
from support.cpu_kernels import launch, library_of, module_of, module_of_ptx, poisoned, ptx_of, random_ints

KERNEL = """.visible .entry {name}(.param .u64 out) .maxntid 16, 2, 1 {{
    .reg .b32 %r<3>; .reg .b64 %rd; .reg .pred %p;
    ld.param.u64 %rd, [out];
    {code}
    st.global.u32 [%rd], %r1;
}}
"""
# What each kernel has on its fourth line, and what the error names.
REFUSED = {
    "wgmma.fence.sync.aligned;": "the opcode wgmma",
    "ld.global.sideways.u32 %r1, [%rd];": "the modifier .sideways",
    "mov.u32 %r1, 1, 2;": "the operand 2",
    "mov.u32 %r1, %cluster_ctarank;": "the register %cluster_ctarank",
    "mov.u32 %r3, 1;": "%r3 in the place of a register",
    "cp.async.bulk.commit_group;": "the modifier .bulk",
    "call elsewhere, ();": "a call of elsewhere",
    "Nonsense;": "the opcode Nonsense",
}
RUNNABLE = """mov.u32 %r1, 010; { .reg .b32 %r1; mov.u32 %r1, 1; bra end; mov.u32 %r2, 5; end: }
    { bra end; mov.u32 %r1, 0; end: } targets: .branchtargets first, second; brx.idx %r2, targets;
    first: add.u32 %r1, %r1, 0x10; second:"""
PTX = "".join(KERNEL.format(name=f"k{index}", code=code) for index, code in enumerate([*REFUSED, RUNNABLE]))
SHUFFLE = """extern "C" __global__ void shuffles(const int* x, int* out) {
  out[6 * threadIdx.x + 5] = __shfl_xor_sync(~0u, x[threadIdx.x], 1);
}"""
posix_only = pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX")


@pytest.fixture
def module():
    return Module(library_of("correct.cu", False))


def check_shuffles(module):
    x, out = random_ints(64), poisoned(64, 6)
    launch(module, "shuffles", x, out, block=64)
    assert_array_equal(out[:, 5], x[np.arange(64) ^ 1])


def check_many_blocks(module):
    out = poisoned(900, 64, 3, dtype=np.uint32)
    launch(module, "positions", out, grid=900, block=64)
    assert_array_equal(out[..., 0], np.arange(900)[:, None] * 1000 + np.arange(64))


def test_axpy_gives_numpys_result():
    x, y = random_ints(200_002).astype(np.float32).reshape(2, -1)
    out = np.full(len(x) + 1, np.nan, np.float32)
    launch(module_of(AXPY_CU), "axpy", np.float32(2), x, y, out, len(x), grid=391, block=256)
    assert_array_equal(out, [*(2 * x + y), np.nan])


def test_what_has_no_translation_is_named_and_stops_only_its_own_kernel():
    module = module_of_ptx(PTX)
    for index, named in enumerate(REFUSED.values()):
        with pytest.raises(BackendUnavailable) as error:
            module.function(f"k{index}")
        assert str(error.value).startswith(f"k.ptx:{6 * index + 4}: the cpu backend cannot run {named}")
    out = poisoned(1)
    launch(module, f"k{len(REFUSED)}", out)
    assert out[0] == 24
    assert module.function(f"k{len(REFUSED)}").max_threads == 32


SHORT_POINTERS = """
.version 8.0
.target sm_80
.address_size 64
.visible .entry k(.param .u64 out) {
    .local .align 4 .b8 depot[8];
    .reg .b32 %r<2>;
    .reg .b64 %rd<3>;
    mov.u64 %rd0, depot;
    cvt.u32.u64 %r0, %rd0;
    st.local.b32 [%r0+4], 24;
    cvt.u64.u32 %rd0, %r0;
    cvta.local.u64 %rd1, %rd0;
    ld.b32 %r1, [%rd1+4];
    ld.param.u64 %rd2, [out];
    st.global.b32 [%rd2], %r1;
    ret;
}
"""


@pytest.mark.parametrize("checks", [False, True])
def test_a_local_address_may_have_32_bits_as_in_tritons_ptx(checks):
    out = poisoned(1)
    launch(module_of_ptx(SHORT_POINTERS, checks), "k", out)
    assert out[0] == 24


def test_each_module_has_its_own_variables(module):
    address, nbytes = module.variable("table")
    table = (ctypes.c_int32 * (nbytes // 4)).from_address(address)
    table[1] = 9
    out, other = poisoned(2, 4)
    launch(module, "variables", out, 0)
    launch(Module(library_of("correct.cu", False)), "variables", other, 0)
    assert (out[0], other[0], list(table)) == (9, -2, [1, 9, 3, 1])
    with pytest.raises(KernelNotFound, match="no variable absent"):
        module.variable("absent")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"block": 1025}, "1 to 1024 threads"),
        ({"block": 0}, "1 to 1024 threads"),
        ({"grid": (1, 65536)}, "the grid is"),
        ({"shared_bytes": 227 * 1024}, "it can have 232192 bytes of dynamic shared memory"),
        ({}, "its parameters take 16 bytes, and it was given 8"),
    ],
)
def test_a_launch_that_no_gpu_takes_is_refused(module, options, message):
    with pytest.raises(LaunchError, match=message):
        launch(module, "spaces", poisoned(1), **options)


@pytest.fixture
def ctrl_c_interrupts():
    """A test runner may have been told to ignore SIGINT."""
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, previous)


@pytest.mark.parametrize("grid", [1, 100])
def test_ctrl_c_stops_a_kernel_that_never_ends(module, grid, ctrl_c_interrupts):
    started = np.zeros(1, np.int32)

    def interrupt():
        while not started[0]:
            pass
        signal.raise_signal(signal.SIGINT)

    threading.Thread(target=interrupt, daemon=True).start()
    with pytest.raises(KeyboardInterrupt):
        launch(module, "never_ends", started, grid=grid, block=64)
    check_many_blocks(module)


def test_threads_with_small_stacks_launch_at_once(module):
    previous = threading.stack_size(1 << 17)
    try:
        with ThreadPoolExecutor(4) as pool:
            for future in [pool.submit(check, module) for check in (check_shuffles, check_many_blocks) * 10]:
                future.result()
    finally:
        threading.stack_size(previous)


@posix_only
@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_child_launches_beside_its_parent(module):
    check_many_blocks(module)
    child = os.fork()
    status = 1
    try:
        for _ in range(10):
            check_many_blocks(module)
            check_shuffles(module)
        status = 0
    finally:
        if not child:
            os._exit(status)
    assert os.waitpid(child, 0)[1] == 0


@pytest.mark.parametrize(
    ("target", "magic"),
    [
        ("linux-x86_64", b"\x7fELF"),
        ("linux-aarch64", b"\x7fELF"),
        ("macos-arm64", b"\xcf\xfa\xed\xfe"),
        ("windows-x86_64", b"MZ"),
    ],
)
def test_each_target_links(target, magic):
    pytest.importorskip("ziglang")
    ptx = ptx_of(SHUFFLE)
    library = interface.translate(ptx, "k.cu", target, True)
    assert library.data.startswith(magic)
    assert library.signatures == ptx.signatures
    if target == f"{sys.platform}-{platform.machine()}":
        check_shuffles(Module(library.data))


@pytest.mark.skipif(not shutil.which("cc"), reason="needs a C compiler on PATH")
def test_without_ziglang_the_compiler_on_path_serves(monkeypatch):
    monkeypatch.setattr(toolchain, "find_spec", lambda name: None)
    for checks in (False, True):
        check_shuffles(module_of(SHUFFLE, checks))


def test_with_no_c_compiler_the_error_says_what_to_install(monkeypatch):
    monkeypatch.setenv("PATH", "")
    monkeypatch.setattr(toolchain, "find_spec", lambda name: None)
    for target in ("", "macos-arm64"):
        with pytest.raises(BackendUnavailable, match="pip install ziglang"):
            interface.translate(Compiled(data=PTX.encode(), signatures=()), "k.ptx", target, False)


def test_a_damaged_library_is_an_error():
    with pytest.raises(BackendUnavailable, match="did not load"):
        Module(b"not a library")
