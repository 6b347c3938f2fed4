"""TMA and programmatic dependent launch on a GPU that has them, and dropout in CUDA graphs."""

import os

import numpy as np
import pytest

import lux_runtime as lux
from support import assert_close, compiled, fresh
from support.hopper import CHAIN, dropped

os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # Other tests share the GPU.
pytestmark = pytest.mark.gpu
REPEATS = range(4)  # The later calls take the fast path.
UNTIL_IT_STARTS = 1_000_000  # A producer's patience, which lasts about a second if no consumer starts.
BRIEFLY = 2_000


@pytest.fixture
def torch():
    return pytest.importorskip("torch")


@pytest.fixture
def hopper(torch):
    if torch.cuda.get_device_capability()[0] < 9:
        pytest.skip("needs compute capability 9")


def matrix(rows, columns, dtype="float32"):
    return np.random.default_rng(rows).standard_normal((rows, columns)).astype(dtype)


def unswizzled(tile, swizzle):
    """The bytes of a box in their own order. A swizzle trades pieces of 16 bytes, by the row of 128 that they are in."""
    pieces = np.arange(tile.size // 16)
    return tile.reshape(-1, 16)[pieces ^ (pieces // 8 % max(swizzle // 16, 1))].ravel()


# TMA


@pytest.mark.parametrize("swizzle", [0, 32, 64, 128])
@pytest.mark.parametrize("dtype", ["float32", "float16"])
def test_tma_copies_a_view_through_swizzled_boxes(hopper, hopper_project, torch, dtype, swizzle):
    copy = fresh(hopper_project.module("tma"), "copy")
    box = 16, (swizzle or 64) // np.dtype(dtype).itemsize
    for step in REPEATS:
        rows = 40 + step
        x = matrix(rows, 160, dtype)
        source, out = torch.tensor(x, device="cuda"), torch.tensor(np.full_like(x, np.nan), device="cuda")
        seen = torch.zeros(16 * (swizzle or 64), dtype=torch.uint8, device="cuda")
        maps = [lux.tensor_map(array[:, 8:144], box, swizzle=swizzle) for array in (source, out)]
        copy(*maps, box, seen, grid=(-(-136 // box[1]), 3), block=1)
        expected = np.full_like(x, np.nan)
        expected[:, 8:144] = x[:, 8:144]
        np.testing.assert_array_equal(out.cpu().numpy(), expected)
        first_box = unswizzled(seen.cpu().numpy(), swizzle).view(dtype).reshape(box)
        np.testing.assert_array_equal(first_box, x[:16, 8 : 8 + box[1]])


@pytest.mark.parametrize(("nan_fill", "outside"), [(False, 0), (True, np.nan)])
def test_a_box_is_filled_where_it_leaves_a_numpy_array(hopper, hopper_project, nan_fill, outside):
    x, out, seen = matrix(1, 7), np.ones((1, 8), "f"), np.ones((2, 8), "f")
    source = lux.tensor_map(x, (2, 8), nan_fill=nan_fill, l2_promotion=128)
    target = lux.tensor_map(out, (2, 8))
    hopper_project.module("tma").copy(source, target, (2, 8), seen.view("u1"), grid=1, block=1, backend="cuda")
    expected = np.pad(x, ((0, 1), (0, 1)), constant_values=outside)
    np.testing.assert_array_equal(seen, expected)
    np.testing.assert_array_equal(out, expected[:1])


def test_maps_in_a_struct_are_bound_and_captured(hopper, hopper_project):
    copy, box = fresh(hopper_project.module("tma"), "copy_floats"), (8, 16)
    source, out = lux.empty((24, 32), "float32", "cuda"), lux.empty((24, 32), "float32", "cuda")
    job = {"box": box, "source": lux.tensor_map(source, box), "target": lux.tensor_map(out, box)}
    with lux.capture() as replay:
        copy(job, grid=(2, 3), block=1)
    steps = [replay, copy.bind(job, grid=(2, 3), block=1), *[lambda: copy(job, grid=(2, 3), block=1)] * 3]
    for number, step in enumerate(steps):
        source.write(matrix(24, 32) + number)
        step()
        np.testing.assert_array_equal(out.numpy(), matrix(24, 32) + number)


@pytest.mark.parametrize("library", ["torch", "cupy"])
@pytest.mark.parametrize("swizzle", [0, 128])
def test_a_function_copies_with_tma(hopper, hopper_functions, torch, library, swizzle):
    cupy = pytest.importorskip("cupy")
    for step in REPEATS:
        x = matrix(20 + step, 48 + 4 * step)
        source = torch.tensor(x, device="cuda") if library == "torch" else cupy.asarray(x)
        np.testing.assert_array_equal(hopper_functions.copied(source, swizzle).tolist(), x)
        out = source * np.nan
        hopper_functions.copy_rows(source, out, 3 + step)
        np.testing.assert_array_equal(out.tolist(), np.where(np.arange(len(x))[:, None] < 3 + step, np.nan, x))


def test_tma_works_under_torch_compile(hopper, hopper_functions, torch):
    copied = hopper_functions.copied
    function = torch.compile(lambda x: copied(x + 1, 128) * 2, fullgraph=True, dynamic=True, backend="aot_eager")
    for step in REPEATS:
        x = matrix(20 + step, 48)
        assert_close(function(torch.tensor(x, device="cuda")).cpu(), (x + 1) * 2)


def test_tma_works_under_jax_jit(hopper, hopper_functions):
    jax = pytest.importorskip("jax")
    function = jax.jit(lambda x: hopper_functions.copied(x + 1, 128) * 2)
    for step in REPEATS:
        x = matrix(20, 48) + step
        assert_close(function(jax.device_put(x, jax.devices("cuda")[0])), (x + 1) * 2)


# Programmatic dependent launch


@pytest.fixture(params=["plain", "table", "function"])
def chain(request, hopper, hopper_project, hopper_functions, torch):
    """A function of x, the producer's patience and `pdl`. It gives 2 * x + 1, and whether the kernels overlapped."""
    module = hopper_project.module("chain")
    produce, consume = fresh(module, "produce"), fresh(module, "consume", has_op=True)

    def by_hand(x, patience, pdl):
        started, overlapped = torch.zeros(2, dtype=torch.int32, device="cuda").split(1)
        middle, out = torch.full_like(x, torch.nan), torch.full_like(x, torch.nan)
        produce(x, middle, started, overlapped, len(x), patience, grid=1)
        if request.param == "table" and pdl:
            return consume.op(middle, started), overlapped
        consume(middle, out, started, len(x), grid=1, pdl=pdl)
        return out, overlapped

    function = hopper_functions.chain if request.param == "function" else by_hand
    with torch.cuda.stream(torch.cuda.Stream()):
        function(torch.zeros(100, device="cuda"), 0, True)  # Loading a kernel may wait for the device.
        yield function
    torch.cuda.synchronize()


def check_chain(x, result, pdl):
    out, overlapped = result
    assert_close(out.cpu(), 2 * x.cpu() + 1)
    assert overlapped.item() == pdl


@pytest.mark.parametrize("pdl", [True, False])
def test_a_consumer_starts_early_only_with_pdl(chain, torch, pdl):
    for _ in REPEATS:
        x = torch.randn(100, device="cuda")
        check_chain(x, chain(x, UNTIL_IT_STARTS if pdl else BRIEFLY, pdl), pdl)


@pytest.mark.parametrize("pdl", [True, False])
def test_pytorchs_graph_keeps_pdl(chain, torch, pdl):
    x, patience = torch.zeros(100, device="cuda"), UNTIL_IT_STARTS if pdl else BRIEFLY
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        results = [chain(x, patience, pdl) for _ in REPEATS]
    for _ in range(2):
        x.normal_()
        graph.replay()
        for result in results:
            check_chain(x, result, pdl)


@pytest.mark.parametrize("pdl", [True, False])
def test_a_capture_keeps_pdl(hopper, hopper_functions, pdl):
    x = lux.empty(100, "float32", "cuda")
    with lux.capture() as replay:
        out, overlapped = hopper_functions.chain(x, UNTIL_IT_STARTS if pdl else BRIEFLY, pdl)
    for step in range(2):
        x.write(values := matrix(1, 100)[0] + step)
        replay()
        assert_close(out.numpy(), 2 * values + 1)
        assert overlapped.numpy().tolist() == [pdl]


@pytest.mark.parametrize(("target", "starts_early"), [("compute_80", False), ("compute_90", True), ("sm_90", True)])
def test_only_code_for_hopper_starts_early(hopper, hopper_project, torch, target, starts_early):
    if target == "sm_90" and torch.cuda.get_device_capability()[0] != 9:
        pytest.skip("needs compute capability 9")
    produce, consume = (
        hopper_project.module("chain").produce,
        lux.load_binary(compiled(CHAIN, target=target).data, "consume"),
    )
    with torch.cuda.stream(torch.cuda.Stream()):
        for patience in (0, UNTIL_IT_STARTS if starts_early else BRIEFLY):
            x, middle, out = torch.randn(3, 100, device="cuda")
            started, overlapped = torch.zeros(2, dtype=torch.int32, device="cuda").split(1)
            produce(x, middle, started, overlapped, 100, patience, grid=1)
            consume(middle, out, started, np.int32(100), grid=1, pdl=True)
        check_chain(x, (out, overlapped), starts_early)


# Random numbers


def test_dropout_differs_between_replays_of_a_graph(hopper_functions, torch):
    x = torch.tensor(values := matrix(3, 100), device="cuda", requires_grad=True)

    def step():
        rng = torch.randint(2**62, (2,), device="cuda")
        out = hopper_functions.dropout(x, rng, 0.25)
        return rng, out.detach(), *torch.autograd.grad(out.sum(), x)

    stream = torch.cuda.Stream()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        for _ in REPEATS:
            step()
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph(), stream=stream):
        rng, out, gradient = step()
    masks = set()
    for _ in REPEATS:
        graph.replay()
        assert_close(out.cpu(), dropped(values, rng.cpu().numpy(), 0.25))
        assert_close(gradient.cpu(), dropped(np.ones_like(values), rng.cpu().numpy(), 0.25))
        masks.add(gradient.cpu().numpy().tobytes())
    assert len(masks) == len(REPEATS)
