"""`#import` and `#enable`, as Vello's shaders have them."""

import re

import numpy as np
import pytest

import lux_runtime as lux
from hatch_lux.config.project import Project
from hatch_lux.errors import BuildError
from hatch_lux.hooks import editable, watcher
from hatch_lux.plan import discover
from lux_compiler import readers
from lux_runtime.model.compilation import Request
from support import EXTERNAL, write

OUT = "@group(0) @binding(0) var<storage, read_write> out: array<u32>;\n"
MAIN = "@compute @workgroup_size(1) fn main() {}\n"


def expanded(folder, text, **shared):
    """The code that wgpu would get, with no blanks and without MAIN."""
    write(folder, {"k.wgsl": f"{text}\n{MAIN}", **{f"shared/{name}.wgsl": shared[name] for name in shared}})
    sources = lux.KernelSource.from_file(folder / "k.wgsl").sources
    code = readers.get("wgsl").compile(Request("wgsl", sources)).data.decode()
    return re.sub(r"//.*|\s", "", code).removesuffix(re.sub(r"\s", "", MAIN))


@pytest.mark.webgpu
def test_imports_are_built_shipped_and_watched(sample):
    files = {
        "kernels/k.wgsl": f"#import twice\n{OUT}@compute @workgroup_size(1) fn main() {{ out[0] = twice() + ADD; }}",
        "kernels/shared/twice.wgsl": "#import base\nfn twice() -> u32 { return 2 * BASE; }",
        "kernels/shared/base.wgsl": "const BASE = 20u;",
    }
    project = sample(files, EXTERNAL + "[tool.lux.kernels.k]\nparams.ADD = 1")
    loaded = Project.load(project.root)
    editable.build(loaded)
    assert discover.inputs(loaded).by_name.keys() == files.keys()
    watch = watcher.Watcher(loaded.module, str(loaded.root), str(loaded.output), tools="")
    assert watch.is_current("k")
    project.write({"kernels/shared/base.wgsl": "const BASE = 300u;"})
    assert not watch.is_current("k")

    for add in (1, 2):  # The second compiles from the texts in the package.
        out = np.full(1, 0xDEAD, np.uint32)
        project.entry("k").variant(ADD=add)(out, threads=1, backend="webgpu")
        assert out[0] == 40 + add


CASES = {
    "within a line": ("fn f() { let x = #import one + #import one; }", "fnf(){letx=1+1;}"),
    "two in a line": ("#import a #import b const c = 3;", "consta=1;constb=2;constc=3;"),
    "declarations count once": ("#import a\n#import both\n#import a", "consta=1;constb=2;"),
    "a value counts each time": ("const x = #import one;\nconst y = #import one;", "constx=1;consty=1;"),
    "an attribute too": (
        "#import id\noverride x = 1;\n#import id\noverride y = 1;",
        "@id(0)overridex=1;@id(0)overridey=1;",
    ),
    "skipped": ("#ifdef no\n#import a\n#import absent\n#import x::y\n#else\n#import b\n#endif // no", "constb=2;"),
    "in comments": ("// #import a\n/* #import a */ #import /* why */ b // #import a", "constb=2;"),
    "a name is no macro": ("#define b a\n#import a", "consta=1;"),
    "a header that it names": ("#import named", "constb=2;"),
    "enable": ("#import a\n#enable f16;\n#ifdef no\n#enable other;\n#endif", "enablef16;consta=1;"),
}


@pytest.mark.parametrize(("text", "expected"), CASES.values(), ids=list(CASES))
def test_an_import_stands_for_its_files_text(tmp_path, text, expected):
    shared = {
        "one": "1",
        "id": "@id(0)",
        "a": "const a = 1;",
        "b": "const b = 2;",
        "both": "#import a\n#import b",
        "named": "#define QUOTED(x) #x\n#include QUOTED(b.wgsl)",
    }
    assert expanded(tmp_path, text, **shared) == expected


@pytest.mark.parametrize(
    "operand", ["a::b::{c}", "a::{\n b,\n}", "a ::b", '"a.wgsl"', "a.wgsl", "a/b", "a as b", "a B, C", "{a}", ""]
)
def test_another_dialects_import_is_refused(tmp_path, operand):
    with pytest.raises(lux.CompileError, match=r"k\.wgsl:2: cannot read `#import.*one plain name"):
        expanded(tmp_path, f"\n#import {operand}", a="const a = 1;")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("\n#import absent", 'k.wgsl:2: cannot find "shared/absent.wgsl"'),
        ("#import broken", "shared/broken.wgsl:2: this fn never ends"),
        ("#ifdef A\n#else ifdef B\n#endif", "k.wgsl:2: #else takes no condition; write #elifdef"),
        ("fn f() { let n = #{COUNT}; }", "k.wgsl:1: cannot read #{ here"),
        ("fn f() { #ifdef A\n}", "k.wgsl:1: cannot read #ifdef here"),
        ("#enable f16", "k.wgsl:1: #enable needs a semicolon"),
    ],
    ids=range(6),
)
def test_a_mistake_has_its_file_and_line(tmp_path, text, message):
    with pytest.raises(lux.CompileError, match=re.escape(message)):
        expanded(tmp_path, text, broken="\nfn open() {")


def test_a_build_refuses_bevys_imports(sample):
    with pytest.raises(BuildError, match=r"kernels/k\.wgsl:1: .*Bevy"):
        sample({"kernels/k.wgsl": "#import bevy_pbr::{\n  utils,\n}\n" + MAIN}).build()
