"""What a generated module holds, what a launch reads of it, and what happens when a part of it is damaged."""

import ast
import re
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st

import lux_runtime as lux
from hatch_lux.emit import literals, packs
from hatch_lux.emit.packs import Blob
from lux_runtime.model import format3
from support import AXPY, AXPY_CU, EXTERNAL, ONE_TARGET, needs_nvrtc

pytestmark = needs_nvrtc
MANY = {
    "k.cu": "__device__ int v{0};\n__global__ void k{0}(float* x) {{ *x = v{0}; }}\n",
    "templates.cu": "template <int N> __global__ void k{0}(float* x) {{ *x = N; }}\n",
    "k.wgsl": "@compute @workgroup_size(1) fn k{0}() {{ }}\n",
}


@pytest.mark.parametrize("name", MANY)
def test_a_module_grows_linearly_with_the_kernels_of_its_file(sample, name):
    sizes = []
    for count in (20, 200):
        source = "".join(MANY[name].format(index) for index in range(count))
        project = sample({f"kernels/{name}": source}, f"{EXTERNAL}webgpu.validate = false\n{ONE_TARGET}")
        project.build()
        sizes.append(sum(map(len, project.generated().values())))
    assert sizes[1] < 10 * sizes[0]


def test_the_callables_come_first_and_a_signature_is_stated_once(sample):
    source = "template <class T, int N> __global__ void k(T* x, int distinctive) {}"
    table = '[tool.lux.kernels.k]\ndtypes = ["float32", "int32", "float64"]\nsizes = [1, 2]'
    project = sample({"kernels/k.cu": source}, ONE_TARGET + table)
    project.build()
    head, _, data = project.generated()["k.py"].decode().partition("_CONTENT = ")
    assert 'k = _family.entry_point("k")' in head
    assert "k(x: T*, distinctive: int)" in head
    assert data.partition("_DESCRIPTION = ")[2].count("distinctive") == 1


@given(st.lists(st.tuples(st.binary(max_size=40), st.integers(0, 999)), min_size=1, max_size=5))
def test_each_binary_comes_out_of_its_pack_as_it_went_in(pieces):
    blobs = {str(index): Blob(piece * repeats, "sm_80") for index, (piece, repeats) in enumerate(pieces)}
    made = packs.make_packs(blobs)
    content = {pack.key: ast.literal_eval(literals.triple_quoted(pack.compressed)) for pack in made}
    for key, stored_key in packs.stored_keys(made).items():
        assert format3.read_binary(content.get, stored_key) == blobs[key].data


TABLE = ", ".join(str(number**3 % 99991) for number in range(12_000))
LARGE = {
    "kernels/k.cu": f'#include "shared.h"\n__device__ int table[] = {{{TABLE}}};\n__global__ void k(int* x) {{ *x = N; }}',
    "kernels/other.cu": f'#include "shared.h"\n{AXPY_CU}',
    "kernels/shared.h": "// In a part of its own.\n",
}
LARGE_CONFIG = f'{EXTERNAL}cuda.targets = ["sm_80", "sm_90"]\n[tool.lux.kernels.k]\nparams.N = [1, 2, 3]'


@pytest.fixture
def project(sample):
    """Ask for it before `machine`, which empties the cache, and it is compiled only once."""
    large = sample(LARGE, LARGE_CONFIG)
    large.build()
    return large


def test_a_targets_binaries_are_compressed_together_and_a_launch_reads_no_other_targets(project, machine):
    machine(90)
    assert project.entry("k").variant(N=2).load().origin == "embedded"
    parts = {name: data for name, data in project.generated().items() if name.startswith("_parts/sm_")}
    (read,) = (name for name in sys.modules if name.startswith(f"{project.name}._kernels._parts."))
    assert (len(parts), "sm_90" in read) == (2, True)
    alone = packs.make_packs({"": Blob(project.find("cuda", "k").binaries[0].data, "sm_80")})[0]
    assert max(map(len, parts.values())) * 3 / 4 < 1.5 * len(alone.compressed)  # Base64 takes 4 bytes for 3.


DAMAGES = {
    "missing": lambda path: path.unlink(),
    "empty": lambda path: path.write_bytes(b""),
    "truncated": lambda path: path.write_bytes(path.read_bytes()[:-20]),
    "zeroed": lambda path: path.write_bytes(bytes(len(path.read_bytes()))),
    "lines lost": lambda path: path.write_bytes(re.sub(rb"(?m)^[\w+/]{76}\n", b"", path.read_bytes(), count=3)),
}


@pytest.mark.parametrize("damage", DAMAGES)
def test_a_damaged_binary_says_to_reinstall(project, machine, damage):
    DAMAGES[damage](next(project.output.glob("_parts/sm_90_*.py")))
    machine(90)
    for use in (project.entry("k").load, lambda: project.find("cuda", "k").binaries):
        with pytest.raises(lux.LuxError, match=rf"{project.name}._kernels.k is damaged.*reinstall") as caught:
            use()
        assert not isinstance(caught.value, lux.BackendUnavailable)  # No other backend quietly stands in.
    assert "cannot run here" in project.entry("k").explain()


@pytest.mark.parametrize("damage", ["missing", "empty", "truncated"])
@pytest.mark.parametrize("pattern", ["_parts/shared_h_*.py", "other.py"])
def test_a_damaged_header_or_family_says_to_reinstall(project, pattern, damage):
    DAMAGES[damage](next(project.output.glob(pattern)))
    with pytest.raises(lux.LuxError, match=r"other is damaged.*reinstall"):
        assert project.find("cuda", "other").source


def test_a_module_that_ends_before_its_data_says_to_reinstall(sample):
    project = sample(AXPY, EXTERNAL + ONE_TARGET)
    project.build()
    path = project.output / "axpy.py"
    path.write_text(path.read_text().partition("_DESCRIPTION")[0])
    with pytest.raises(lux.LuxError, match="reinstall"):
        project.entry("axpy").load()


@pytest.mark.webgpu
def test_embedded_wgsl_is_loaded_without_being_parsed(sample):
    project = sample(AXPY, ONE_TARGET)
    assert project.find("webgpu", "axpy").binaries == ()
    printed = project.python("""
        import sys
        from PKG._kernels.axpy import axpy
        print(axpy.load("webgpu").origin, [name for name in sys.modules if ".compiler.wgsl" in name or ".text" in name and "PKG" in name])
    """)
    assert "embedded []" in printed
