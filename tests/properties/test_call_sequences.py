"""Whatever calls came before, a call does what it would do as the first: the same launch, or the same error."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import lux_runtime as lux
from support import AXPY_WGSL, EXTERNAL, examples, fresh, needs_nvrtc
from support.launches import CUDA_CALLS, CUDA_SETTINGS, NUMBERS, OPTIONS, STARTS, agree, cuda_arrays

# A fast path may look at a fake tensor before the checked path refuses it.
pytestmark = pytest.mark.filterwarnings("ignore:Accessing the data pointer of FakeTensor")


def changes(values, options, settings):
    """Each is one change to a call: an argument, an option, or something around the call."""
    return st.one_of(
        st.tuples(st.just("argument"), st.integers(0, 8), st.sampled_from(values)),
        st.tuples(st.just("argument"), st.integers(0, 8), st.sampled_from(NUMBERS)),
        st.sampled_from([("option", name, value) for name, listed in options.items() for value in listed]),
        st.sampled_from([("setting", name, value) for name, listed in settings.items() for value in listed]),
    )


def steps_of(strategy):
    return st.lists(
        st.tuples(st.sampled_from([True, True, False]), strategy, st.integers(1, 3)), min_size=8, max_size=16
    )


@needs_nvrtc
@pytest.mark.untraced
@pytest.mark.parametrize("name", CUDA_CALLS)
def test_on_cuda_any_sequence_of_calls_agrees_with_first_calls(fake_module, cuda_outcome, name):
    driver, outcome = cuda_outcome
    fitting, others = cuda_arrays(driver)

    @settings(max_examples=examples(60))
    @given(
        st.sampled_from(fitting), st.sampled_from(STARTS), steps_of(changes(fitting + others, OPTIONS, CUDA_SETTINGS))
    )
    def check(array, options, steps):
        agree(lambda: fresh(fake_module, name), outcome, (CUDA_CALLS[name](array), options, {}), steps)

    check()


@needs_nvrtc
@pytest.mark.parametrize("options", STARTS, ids=str)
def test_on_cuda_each_single_change_agrees_with_a_first_call(fake_module, cuda_outcome, options):
    """Random sequences may miss one value, and this does not."""
    driver, outcome = cuda_outcome
    fitting, others = cuda_arrays(driver)
    every = [("option", name, value) for name, listed in OPTIONS.items() for value in listed]
    every += [("setting", name, value) for name, listed in CUDA_SETTINGS.items() for value in listed]
    every += [("argument", at, value) for at in (0, 1, 4) for value in fitting + others + NUMBERS]
    index = STARTS.index(options)
    name, array = list(CUDA_CALLS)[index % len(CUDA_CALLS)], fitting[index % len(fitting)]
    start = CUDA_CALLS[name](array), options, {}
    agree(lambda: fresh(fake_module, name), outcome, start, [(True, change, 1) for change in every])


# Here the threads really run. 2**25 of them need more than one row of workgroups too, and far less time.
WEBGPU_OPTIONS = OPTIONS | {"threads": [2**25 if size == 2**31 else size for size in OPTIONS["threads"]]}


@pytest.mark.webgpu
def test_on_webgpu_any_sequence_of_calls_agrees_with_first_calls(sample):
    import wgpu

    source = AXPY_WGSL.replace("array<f32>", "array<LUX_DTYPE>").replace("scalars.a", "LUX_DTYPE(scalars.a)")
    table = '[tool.lux.kernels.axpy]\ndtypes = ["float32", "int32"]'
    module = sample({"kernels/axpy.wgsl": source}, EXTERNAL + table).module("axpy")
    device = wgpu.gpu.request_adapter_sync().request_device_sync()
    values = np.arange(1, 17)

    def upload(dtype="f", on=device):
        return lux.to_device(values.astype(dtype), "webgpu", on)

    def buffer(usage="STORAGE|COPY_SRC|COPY_DST"):
        return device.create_buffer_with_data(data=values.astype("f"), usage=usage)

    x, y, out = upload(), upload(), upload()
    mapped = device.create_buffer(size=64, usage="STORAGE", mapped_at_creation=True)
    others = [x, out, upload(), upload("i"), upload("d"), upload(on=None), buffer(), buffer("UNIFORM"), mapped]
    others += [lux.to_device(np.zeros(0, "f"), "webgpu", device), values.astype("f")]

    def outcome(kernel, call):
        args, options, around = call
        for array in (x, y, out):
            array.write(values.astype("f"))
        try:
            with lux.options(**around.get("scope", {})):
                kernel(*args[:4], out, *args[5:], **options)
        except lux.LuxError as error:
            return type(error), str(error)
        return out.numpy().tobytes()

    @settings(max_examples=40)
    @given(st.sampled_from(STARTS[:3]), steps_of(changes(others, WEBGPU_OPTIONS, {"scope": [{"profile": "absent"}]})))
    def check(start, steps):
        agree(lambda: fresh(module, "axpy"), outcome, ((2.0, 16, x, y, out), start, {}), steps)

    check()
    steps = [(True, ("option", name, value), 1) for name, listed in WEBGPU_OPTIONS.items() for value in listed]
    agree(lambda: fresh(module, "axpy"), outcome, ((2.0, 16, x, y, out), {"threads": (8, 1)}, {}), steps)
