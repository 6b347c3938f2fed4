import json
import zipfile

import pytest

from hatch_lux.cli import main
from support import AXPY, AXPY_CU, AXPY_WGSL, ONE_TARGET, needs_nvrtc, python, write

pytestmark = needs_nvrtc


@pytest.fixture
def lux(capsys):
    def call(*arguments, status=0):
        assert main([*map(str, arguments)]) == status
        printed = capsys.readouterr()
        return json.loads(printed.out) if "--json" in arguments else printed.out + printed.err

    return call


def test_check_needs_no_project_goes_past_failures_and_writes_nothing(lux, tmp_path, monkeypatch):
    files = {
        "k/bad.cu": AXPY_CU.replace("x[i]", "oops"),
        "k/good.cu": "#include <far.h>\n" + AXPY_CU,
        "k/sub/good.wgsl": AXPY_WGSL,
    }
    write(tmp_path, {**files, "k/header.wgsl": "const N = 1;", "inc/far.h": ""})
    before = set(tmp_path.rglob("*"))
    monkeypatch.chdir(tmp_path)
    rows = lux("check", "k", "-I", "inc", "--target", "9.0", "--json", status=1)["files"]
    assert [(row["path"], row["ok"], row["entry_points"]) for row in rows] == [
        ("k/bad.cu", False, ["axpy"]),
        ("k/good.cu", True, ["axpy"]),
        ("k/header.wgsl", True, []),
        ("k/sub/good.wgsl", True, ["axpy"]),
    ]
    assert [row["error"] and row["error"][:17] for row in rows] == ["k/bad.cu:4: error", None, None, None]
    assert "2 of 2 files are ok" in lux("check", tmp_path / "k/good.cu", "k/sub/good.wgsl", "-I", tmp_path / "inc")
    assert set(tmp_path.rglob("*")) == before


@pytest.mark.parametrize(
    ("header", "advice"), [("cupy/carray.cuh", "__half for float16"), ("pycuda-complex.hpp", "<thrust/complex.h>")]
)
def test_a_header_of_cupy_or_pycuda_gets_its_replacement(lux, tmp_path, header, advice):
    write(tmp_path, {"k.cu": f"#include <{header}>\n{AXPY_CU}"})
    printed = lux("check", tmp_path / "k.cu", status=1)
    assert advice in printed and "include-dirs" not in printed


TEMPLATES = {
    "kernels/k.cu": """
        template <class T, int TILE, bool EXACT> __global__ void tiled(T* x) { x[TILE] = EXACT + SCALE; }
        template <class Traits> __global__ void by_traits(typename Traits::Item* x) { typename Traits::Item y = *x; }
        __global__ void plain(float* x) {}
        void launch(float* x) { plain<<<1, 1>>>(x); }
    """,
}


def test_check_tells_what_it_compiled_and_gives_a_table_that_works(lux, sample):
    project = sample(TEMPLATES, ONE_TARGET)
    assert 'k.cu:2: error: identifier "SCALE" is undefined' in lux("check", project.root, status=1)
    printed = lux("check", project.root, "-D", "SCALE=2", "-v").splitlines()
    assert "1 of 1 files are ok; entry points: 1 compiled, 2 need values" in printed
    assert "     plain: compiled" in printed
    assert "     kernels/k.cu:5: left out launch: device code does not use it" in printed

    (row,) = lux("check", project.root / "kernels/k.cu", "-DSCALE", "--json")["files"]
    assert row["status"] == {"tiled": "needs values", "by_traits": "needs values", "plain": "compiled"}
    project.configure(ONE_TARGET + row["tables"]["tiled"])
    assert lux("check", project.root, "-DSCALE", "--json")["files"][0]["status"]["tiled"] == "compiled"
    assert "-D needs NAME" in lux("check", project.root, "-D", "=1", status=2)


CLASSES = """
    #include <complex>
    struct Unrelated { int other; };
    namespace lib {
    enum class Mode { fast, exact };
    template <int kThreads, int kWidth, class T, bool kVector> struct Tile {
      static_assert(kThreads % 32 == 0 && kWidth > 4);
      using Item = T;
    };
    template <> struct Tile<1, 1, int, true> { using Item = int; };
    struct Square { __device__ float operator()(float x) const { return x * x; } };
    struct Point { float mass; };
    }
    template <class Traits> __global__ void traits(typename Traits::Item* x) { *x = 1; }
    template <class Op> __global__ void functor(float* x, Op op) { *x = op(*x); }
    template <class P, class V> __global__ void members(const P* p, V* v) { v->z = p[0].mass; }
    template <class C> __global__ void magnitude(const C* z, float* x) { *x = z[0].real(); }
    template <class T, lib::Mode MODE> __global__ void bits(T* x) { *x <<= int(MODE); }
    template <class A, class B> __device__ void helper(A* a, B* b) { a->y = b->y; }
    template <class A, class B, class C> __global__ void handed_on(A* a, B* b, C c) { helper(a, b); }
    template <class Traits> __global__ void hopeless(float* x) { *x = Traits::absent; }
"""


def test_check_suggests_only_values_that_compile(lux, sample):
    project = sample({"kernels/k.cu": CLASSES}, ONE_TARGET)
    tables = lux("check", project.root, "--json")["files"][0]["tables"]
    assert 'params.Traits = ["lib::Tile<128, 64, LUX_DTYPE, false>"]' in tables["traits"]
    assert tables["hopeless"].endswith('\n# params.Traits = ["?"]')
    project.configure("\n".join((ONE_TARGET, *tables.values())))
    status = lux("check", project.root, "--json")["files"][0]["status"]
    assert status == dict.fromkeys(tables, "compiled") | {"hopeless": "needs values"}


OVERRIDE = "override N: u32;\n@compute @workgroup_size(N) fn k() { BODY }"


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("k.cu", "template <class T> __global__ void k(T* x) { this is nonsense; }"),
        ("k.cu", "template <class T> __global__ void k(T* x) { *x = oops; }"),
        ("k.cu", "template <class T> __global__ void k(T* x) {}\nnot C++ at all;"),
        ("k.cu", "struct P {};\ntemplate <class T> __global__ void k(T* x, P p) { *x = p.absent; }"),
        pytest.param("k.wgsl", OVERRIDE.replace("BODY", "let x: u32 = oops;"), marks=pytest.mark.webgpu),
    ],
)
def test_nonsense_that_no_variant_compiles_fails_a_check_and_warns_in_a_build(lux, sample, name, text):
    project = sample({f"kernels/{name}": text, "kernels/fine.cu": "__global__ void fine() {}"}, ONE_TARGET)
    assert f"FAIL kernels/{name}" in lux("check", project.root, status=1)
    assert f"kernels/{name}: warning: it does not compile as it stands" in lux("build", project.root)


def test_check_compiles_what_a_build_would_ship_as_source(lux, sample):
    project = sample({"kernels/k.cu": "__global__ void k() { oops; }"}, "[tool.lux.cuda]\ntargets = []")
    assert "warning" not in lux("build", project.root)
    assert '"oops" is undefined' in lux("check", project.root, status=1)


def test_check_and_build_take_a_project(lux, sample):
    project = sample(AXPY, '[tool.lux.cuda]\ntargets = ["sm_80"]')
    assert "ok   kernels/axpy.cu: axpy" in lux("check", project.root)
    assert not project.output.exists()
    assert lux("build", project.root, "--json")["targets"] == ["sm_80"]


def test_bad_usage_or_configuration_exits_with_2(lux, sample, tmp_path):
    assert "there is no pyproject.toml" in lux("build", tmp_path, status=2)
    assert "did you mean source" in lux("build", sample(AXPY, "sauce = 1").root, status=2)
    assert "is not a target" in lux("check", tmp_path, "--target", "fast", status=2)
    assert "there is no absent" in lux("check", "absent", status=2)
    assert "cannot import" in lux("verify", "absent", status=2)
    assert "cannot read the wheel" in lux("list", "absent.whl", status=2)


def test_list_reads_a_wheel_without_running_it(lux, sample, tmp_path):
    project = sample(AXPY, '[tool.lux.cuda]\ntargets = ["sm_80", "compute_90"]')
    project.module()
    with zipfile.ZipFile(wheel := tmp_path / "a-1-py3-none-any.whl", "w") as archive:
        for name, data in project.generated().items():
            archive.writestr(f"{project.name}/_kernels/{name}", data + b"\nraise SystemExit('it ran')\n")
    listing = lux("list", wheel, "--json")
    assert listing == lux("list", project.name, "--json")
    cuda = listing["kernels"][0]
    assert [cuda["gpus"][name] for name in ("T4", "RTX 30", "B200")] == ["none", "cubin", "ptx"]
    assert cuda["variants"][0]["binaries"][0]["registers"] in range(4, 32)
    assert "axpy.axpy(a: float, x: const float*" in lux("list", wheel)


def test_doctor_gives_the_command_that_mends_each_lack():
    without_the_packages = """
        import sys
        from hatch_lux.cli import main
        from lux_runtime.model import cuda_packages

        sys.modules["wgpu"] = sys.modules["cuda"] = None
        cuda_packages._installed = lambda package: None
        main(["doctor", "--json"])
    """
    checks = {it["name"]: it for it in json.loads(python(without_the_packages))["checks"]}
    for name in ("cuda", "webgpu", "nvrtc"):
        assert (checks[name]["ok"], "pip install" in checks[name]["detail"]) == (False, True)
    assert checks["cache"]["ok"]


def test_a_package_that_lacks_a_dependency_is_not_taken_for_an_absent_one(lux, tmp_path, monkeypatch):
    write(tmp_path, {"needs_more/__init__.py": "import absent_library"})
    monkeypatch.syspath_prepend(tmp_path)
    printed = lux("verify", "needs_more", status=2)
    assert "No module named 'absent_library'\nImporting needs_more fails on that" in printed
    assert "Is it installed" in lux("verify", "absent_library", status=2)
