"""Whatever a reader is fed, it gives a result or a LuxError."""

import shutil

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from lux_compiler import readers
from lux_runtime import LuxError
from lux_runtime.model.compilation import FILE_TYPES, Request, Sources
from support import AXPY_CU, ROOT, run
from support.shader_samples import GLSL, LAYOUT, METAL, TWO, metallib

MACROS = "\n#define F(x, ...) x##1 + __VA_ARGS__\n#if defined(F) && F(2, 3) > 1\nconst C = F(1, 2);\n#else\n#endif\n"
WORDS = [
    *"{}()[]<>@#;,:=\"'\\\n",
    "/*",
    "*/",
    "//",
    "##",
    "#if ",
    "#define A(",
    "#include ",
    "0x",
    "1e999",
    "<<",
    "é",
    "\n#endif\n",
]
EDITS = st.lists(
    st.tuples(st.floats(0, 1), st.integers(0, 40), st.sampled_from(WORDS) | st.binary(max_size=4)),
    min_size=1,
    max_size=4,
)


@pytest.fixture(scope="module")
def samples(sample, tmp_path_factory):
    def made(name):
        if name == "spirv":
            folder = tmp_path_factory.mktemp("spirv")
            (folder / "k.comp").write_text(GLSL)
            run(shutil.which("glslangValidator") or pytest.skip("needs glslang"), "-V", "k.comp", cwd=folder)
            return (folder / "comp.spv").read_bytes()
        if name in ("ptx", "cubin"):
            project = sample({"kernels/k.cu": AXPY_CU}, '[tool.lux.cuda]\ntargets = ["8.0+PTX"]')
            return project.find("cuda", "k").binaries[name == "ptx"].data
        texts = {
            "wgsl": LAYOUT + TWO + MACROS,
            "metal": METAL,
            "triton": (ROOT / "triton_example/kernels/rms_norm.py").read_text(),
        }
        return metallib() if name == "metallib" else texts.get(name, (ROOT / "kernels/mip.cu").read_text()).encode()

    return made


def read(name, data):
    is_binary = FILE_TYPES[name].magic
    request = Request(
        name, Sources("k", data=data) if is_binary else Sources("k", (("k", data.decode("utf-8", "replace")),))
    )
    found = readers.get(name).declarations(request)
    return found if name in ("cuda", "triton") else readers.get(name).compile(request).signatures


@pytest.mark.parametrize("name", FILE_TYPES)
def test_damage_gives_a_result_or_an_error(samples, name):
    whole = samples(name)
    assert read(name, whole)

    @settings(max_examples=300)
    @given(EDITS, st.booleans())
    def check(edits, in_place):
        data = whole
        for place, removed, added in edits:
            at, added = int(place * len(data)), added.encode() if isinstance(added, str) else added
            data = data[:at] + added + data[at + (len(added) if in_place else removed**2 // 4) :]
        try:
            assert isinstance(read(name, data), tuple)
        except LuxError as error:
            assert str(error).startswith("k")

    check()


@pytest.mark.parametrize("name", ["cuda", "wgsl", "metal", "ptx"])
@pytest.mark.parametrize(
    "piece", ["(", "{", "<", '"', "/*", "a<", "#if 1\n", "@a(", ".entry a(", "struct a{", "fn a(){for(", "namespace a{"]
)
def test_long_runs_of_one_opener_are_read_in_linear_time(name, piece):
    """At this length a quadratic reader takes minutes."""
    try:
        assert read(name, b".version 7.0\n.target sm_80\n" * (name == "ptx") + piece.encode() * 20_000) == ()
    except LuxError as error:
        assert str(error).startswith("k")
