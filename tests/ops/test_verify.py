"""`lux verify` on shapes that it draws from a contract."""

import pytest

import lux_runtime as lux
from lux_runtime.tools import parity
from support import EXTERNAL, needs_nvrtc, on_devices

pytestmark = needs_nvrtc

# Each is a kernel's body, in WGSL and in CUDA, and what is said of it. The reference is out = x + 1.
FAULTY = {
    "overrun": ("if (i <= n) { out[i] = x[min(i, n - 1)] + 1; }", "elements were written outside of out"),
    "partial": ("if (i < n && i < 100) { out[i] = x[i] + 1; }", "of out were never written"),
    "stray_read": ("if (i < n) { out[i] = x[i] + 1 + x[n] * 1e-30f; }", "elements differ"),
    # The build refuses these two where the code shows them plainly.
    "scribble": ("if (i < n) { out[i] = x[i] + 1; SCRIBBLE }", "the kernel writes x, which is not in `mutates`"),
    "adding": (
        "if (i < n) { out[i] += x[i] + 1; } if (n == 987654) { out[i] = 0; }",
        "the reference reads out or leaves some of it unwritten",
    ),
}
# On cpu, the checks stop these at the access itself.
STOPPED = {
    "overrun": "writes 4 bytes out of bounds",
    "stray_read": "reads 4 bytes out of bounds",
}
WGSL = """
@group(0) @binding(0) var<storage, read_write> x: array<f32>;
@group(0) @binding(1) var<storage, read_write> out: array<f32>;
@group(0) @binding(2) var<uniform> n: u32;
"""
TABLES = f"""{EXTERNAL}cuda.targets = ["compute_75"]
[tool.lux.kernels.k]
reference = "PKG.reference:plus_one"
op = {{ inputs.x = "n", outputs.out = "n", threads = "n" }}
adding.reference = "PKG.reference:add_to"
"""
REFERENCES = "def plus_one(x, out, n):\n    out[:] = x + 1\n\n\ndef add_to(x, out, n):\n    out += x + 1\n"


@on_devices
def test_right_contracts_pass_for_each_variant_that_their_values_choose(op_project, backend):
    with lux.options(jit=False):  # On cpu, this saves compiling each variant again for its source lines.
        results = lux.verify(op_project.module(), [backend])
    passed = [result.kernel for result in results if result.status == "pass"]
    if backend == "webgpu":
        assert passed == ["k.square", "k.add_bias", "k.accumulate", "k.histogram"]
    else:
        assert (len(passed), passed.count("k.conv"), len(results)) == (22, 8, 23)  # One kernel has no calls.


@on_devices
def test_a_kernel_that_breaks_its_contract_fails(sample, backend):
    head = "@compute @workgroup_size(64) fn {}(@builtin(global_invocation_id) id: vec3u) {{ let i = id.x; {} }}\n"
    if backend != "webgpu":
        head = "__global__ void {}(float* x, float* out, unsigned n) {{ unsigned i = blockIdx.x * 256 + threadIdx.x; {} }}\n"
    kernels = "".join(head.format(name, body) for name, (body, _) in FAULTY.items())
    unseen_write = "let p = &x[i]; { var p = 1; } *p = 0;"  # A build would refuse one that it can follow.
    if backend != "webgpu":
        unseen_write = "*(float*)__shfl_sync(__activemask(), (size_t)(x + i), threadIdx.x) = 0;"
    kernels = kernels.replace("SCRIBBLE", unseen_write)
    source = {"kernels/k.cu": kernels} if backend != "webgpu" else {"kernels/k.wgsl": WGSL + kernels}
    project = sample({**source, "PKG/reference.py": REFERENCES}, TABLES)
    details = {result.kernel: result.detail for result in parity.run(project.module().__name__, [backend])}
    for name, (_, problem) in FAULTY.items():
        if backend == "cpu":
            problem = STOPPED.get(name, problem)
        assert problem in details[f"k.{name}"] and details[f"k.{name}"].startswith("x of shape (")


@pytest.mark.webgpu
def test_a_contract_that_no_drawn_shape_meets_is_untried(sample):
    source = WGSL + "@compute @workgroup_size(64) fn adding() { out[n] = x[n]; }"
    tables = TABLES.replace('threads = "n"', 'threads = "n", requires = "n > 10000000"')
    project = sample({"kernels/k.wgsl": source, "PKG/reference.py": REFERENCES}, tables)
    (result,) = parity.run(project.module().__name__)
    assert (result.status, result.detail) == ("untried", "no shape that was drawn is one for this variant")


@pytest.mark.webgpu
def test_drawn_calls_meet_many_conditions_and_vary_a_scalar_that_has_a_default(sample):
    source = (
        WGSL
        + "@compute @workgroup_size(1) fn k(@builtin(workgroup_id) id: vec3u) { out[id.x] = x[id.x] + f32(1 + n - n); }"
    )
    table = """
        [tool.lux.kernels.k]
        reference = "PKG.reference:k"
        [tool.lux.kernels.k.op]
        inputs.x = "a b c d e"
        outputs.out = "a b c d e"
        scalars.n = 1
        requires = ["a == 3 and b == 2 and c == 5", "d == e and 16 <= d <= 32"]
        grid = "min(a * b * c * d * e, 65535)"
    """
    project = sample(
        {"kernels/k.wgsl": source, "PKG/reference.py": "def k(x, out, n):\n    out[:] = x + n\n"}, EXTERNAL + table
    )
    (result,) = parity.run(project.module().__name__)
    assert result.detail.startswith("x of shape (3, 2, 5, ") and "n=2: " in result.detail


@pytest.mark.cpu
def test_a_false_claim_of_independent_rows_fails(sample):
    terms = {"right": "0", "neighbour": "x[i / 2]", "place": "i", "count": "n"}
    head = "__global__ void {}(const float* x, float* out, int n) {{ int i = blockIdx.x * 256 + threadIdx.x; {} }}\n"
    kernels = "".join(head.format(name, f"if (i < n) out[i] = x[i] + {term};") for name, term in terms.items())
    tables = f"""{EXTERNAL}cuda.targets = ["compute_75"]
        kernels.k.op = {{ inputs.x = "*n", outputs.out = "*n", independent = "n", threads = "n" }}
    """
    family = sample({"kernels/k.cu": kernels}, tables).module()
    results = {result.kernel: result for result in parity.run(family.__name__, ["cpu"])}
    assert results.pop("k.right").status == "pass"
    for result in results.values():
        assert result.status == "fail" and 'in a test of independent = "n"' in result.detail
