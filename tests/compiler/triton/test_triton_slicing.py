"""In these files, a line that ends in `#-` must be blanked, and `#= text` gives what a line must become."""

import ast
import textwrap

import pytest

from lux_compiler.text.tree import Tree
from lux_compiler.triton.slicing import Slicer
from lux_runtime.model.errors import CompileError

MAIN = "src/pkg/k.py"
KERNEL = "\nimport triton\n@triton.jit\ndef k(x): x + {}\n"


@pytest.fixture
def sliced(tmp_path):
    """Slice a project, and check that the slice parses and is its own slice."""

    def once(folder, files, main, roots):
        for name, text in files.items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_bytes(text.encode())
        return Slicer(Tree(folder.joinpath), "pkg._kernels").gather(main, roots)

    def run(files, main=MAIN, roots=(".", "src")):
        sources = once(tmp_path / "first", files, main, roots)
        for _, text in sources.files:
            ast.parse(text)
        assert once(tmp_path / "second", dict(sources.files), main, roots) == sources
        return sources

    return run


def project(main, reads="X", **others):
    files = {"src/pkg/__init__.py": "", MAIN: textwrap.dedent(main) + KERNEL.format(reads)}
    return files | {f"src/pkg/{name}.py": textwrap.dedent(text) for name, text in others.items()}


def expected(text):
    lines = []
    for line in text.split("\n"):
        indentation = line[: len(line) - len(line.lstrip())]
        if "#= " in line:
            line = indentation + line.partition("#= ")[2]
        lines.append("" if line.endswith("#-") else line)
    text = "\n".join(lines).rstrip("\n")
    return text and f"{text}\n"


CASES = {
    "host code": project('''
        """A docstring."""  #-
        from __future__ import annotations
        import torch  #-
        from math import (pi, e,  #= from math import pi
                          tau)  #-
        # A comment.  #-
        X = pi  # Another.  #= X = pi
        x = torch.ones(3)  #-
        @torch.compile  #-
        def wrapper(): k[(1,)](x)  #-
        k[(1,)](x)  #-
        k.warmup(x)  #-
        triton.set_allocator(wrapper)  #-
        print(X)  #-
        if __name__ == "__main__":  #-
            X = 2  #-
        '''),
    "a function is kept whole": project('''
        import os
        n = 1  #-
        def X():
            import torch
            # It asks the device.
            return [n for n in os.sep], """
        # text

        """
        '''),
    "branches": project("""
        import os, sys  #= import os
        if os.a:
            host = 1  #= pass
            more = 2  #-
        elif os.b:
            X = 1
        elif sys.c:  #-
            host = 2  #-
        with os.d as f:
            if f: X = 2
            else: raise ValueError
        match os.e:
            case [first]: X = first
            case _: host = 3  #= case _: pass
        """),
    "shared lines": project("""
        a = "é"; X = 1; b = 2;  #= X = 1
        if X: c = 1; X = 2  #= if X: X = 2
        """),
    "an import that is a probe": project("""
        try:
            import fast
            def host(): pass  #-
            X = True
        except ImportError:
            pass
        """),
    "a guarded import": project("""
        try:
            import torch  #-
            from fast import X
        except ImportError:
            print("no")  #= pass
        """),
    "changes in place": project("""
        X = []
        for n in range(9):
            if n == 3:
                continue
            X.append(n)
            print(n)  #-
        X += [1]
        X[0] = 2
        same = X
        same.reverse()
        for item in X:
            item.warps = 8
        def extend(items): items.append(1)
        extend(X)
        def host(items): return len(items)  #-
        host(X)  #-
        """),
    "a global that is set on import": project("""
        def set_up():
            global X
            X = 1
        def outer(): set_up()
        outer()
        def host():  #-
            global X  #-
            return X, outer()  #-
        """),
    "a registering decorator": project("""
        X = {}
        def register(name):
            def add(function): X[name] = function
            return add
        @register("a")
        def a(): pass
        """),
    "a name that is used again for a benchmark": project("""
        import torch  #-
        configs = [1]
        X = wrap(configs)
        configs.append(2)
        configs = []  #-
        for n in torch.sizes:  #-
            configs.append(n)  #-
        """),
    "a later value that a function reads": project("n = 1\nX = lambda: n\nn = 2"),
    "a setting that changes results": project("""
        import os
        os.environ["TRITON_F32_DEFAULT"] = "ieee"
        """),
    "a kernel that is wrapped by assignment": {
        MAIN: KERNEL.format(1) + "CONFIGS = []\nk = triton.autotune(CONFIGS, [])(k)\nhost = k  #-\n"
    },
    "generated imports": {
        "src/pkg/__init__.py": "",
        MAIN: "from pkg._kernels.k import k  #-"
        + KERNEL.format(1)
        + "from ._kernels.k import *  #-\nfrom . import _kernels  #-\nk = _kernels.k.k  #-\n"
        + "def load():  #-\n  global k  #-\n  from ._kernels.k import k  #-\n",
    },
    "a re-export": project(
        "from pkg import X, host  #= from pkg import X",
        __init__="from .a import Y as X\nfrom .a import host  #-\nimport torch  #-",
        a="Y = 1\ndef host(): pass  #-",
    ),
    "attributes of modules": project(
        "import pkg.a\nimport pkg.absent  #-\nimport pkg.b as c\nfrom . import d\nd.host()  #-",
        "pkg.a.X + c.X + getattr(d, 'X')",
        __init__="from . import d",
        **dict.fromkeys("abd", "X = 1\nY = 2  #-\ndef host(): pass  #-"),
    ),
    "a submodule that its package loads": project(
        "import pkg", "pkg.a.X", __init__="from .a import Y", a="X = 1\nY = 2\nZ = 3  #-"
    ),
    "a function with its module's name": project(
        "from pkg import X", __init__="from .X import *  #= from .X import X", X="def X(): pass\nhost = 1  #-"
    ),
    "a module that is handed on": project("from . import a\nX = vars(a)", a="A = 1\nB = 2"),
    "stars": project(
        "Y = 1\nfrom .a import *  #= from .a import X, _Z\nfrom torch import *  #-",
        "X + Y + _Z",
        a="__all__ = ['X', 'host']  #-\n__all__ += ['_Z']  #-\nY = 2\nX = _Z = Y\nhost = 1  #-",
    ),
    "a star from outside": project("from .a import *", "exp", a="from triton.language import *"),
    "an import in a function": project("def X():\n  from . import a\n  return a.A", a="A = 1\nB = 2  #-"),
    "computed names": project(
        "from .a import big\nfor n in (1, 2): globals()[f'X{n}'] = n",
        "big + X1",
        a="""
        import sys
        BIG = 1
        SMALL = 2  #-
        def add_aliases():
            module = sys.modules[__name__]
            for name in ["BIG"]: setattr(module, name.lower(), getattr(module, name))
        add_aliases()
        """,
    ),
    "circular imports": project("from .a import X\nY = 1", a="def X():\n  from .k import Y\n  return Y"),
    "a change from another module": project(
        "from .a import X, add\nfrom . import a, b\nadd(1)\na.N = 2",
        "X + a.N",
        a="X = []\nN = 1\ndef add(n): X.append(n)",
        b="from .a import X\nX.append(2)\nhost = 1  #-",
    ),
    "a change from a module that is imported by another": project(
        "from .a import X\nfrom . import b",
        a="X = []",
        b="import torch  #-\nfrom . import c",
        c="from .a import X\nX.append(2)",
    ),
    "an iterator that has been advanced": project("from itertools import count\nc = count()\nY = next(c)\nX = next(c)"),
    "a name that is bound again by a computed one": project("X = 1\nfor n in 'XY': globals()[n] = 2"),
    "subclasses that register": project("""
        class X:
            kinds = []
            def __init_subclass__(cls): cls.kinds.append(cls)
        class First(X): pass
        class Other: pass  #-
        """),
}


@pytest.mark.parametrize("case", CASES)
def test_a_slice_has_what_the_kernels_reach_on_its_own_lines(sliced, case):
    files = CASES[case]
    assert dict(sliced(files).files) == {name: expected(text) for name, text in files.items()}


def test_a_module_that_only_host_code_uses_is_left_out_even_if_it_does_not_parse(sliced):
    sources = sliced(project("from .host import run\nrun()", host="print 1"))
    assert [name for name, _ in sources.files] == ["src/pkg/__init__.py", MAIN]


def test_the_root_of_the_kernel_file_comes_first_and_unused_ones_go(sliced):
    files = project("from space.inner import a", "a.X") | {"lib/space/inner/a.py": "X = 1\n"}
    sources = sliced(files, roots=("lib", ".", "other", "src"))
    assert sources.include_dirs == ("src", "lib")
    assert dict(sources.files)["lib/space/inner/a.py"] == "X = 1\n"


def test_a_file_outside_of_the_roots_has_the_folder_of_its_top_package(sliced):
    assert sliced(project(""), roots=["lib"]).include_dirs == ("src",)


def test_a_relative_import_makes_a_package_of_a_folder_with_no_init_file(sliced):
    main = "from .near import X\nfrom beside import Y" + KERNEL.format("X + Y")
    files = {"src/pkg/__init__.py": "", "src/pkg/ops/k.py": main}
    files |= {"src/pkg/ops/near.py": "from ..far import X\n", "src/pkg/far.py": "X = 1\n"}
    files |= {"src/pkg/ops/beside.py": "Y = 2\n"}
    sources = sliced(files, main="src/pkg/ops/k.py")
    assert dict(sources.files).keys() == files.keys()
    assert sources.include_dirs == ("src", "src/pkg/ops")


def test_a_module_that_could_appear_is_watched(tmp_path):
    (tmp_path / "k.py").write_text("from later import X" + KERNEL.format("X"))
    tree = Tree(tmp_path.joinpath)
    Slicer(tree, "pkg._kernels").gather("k.py", ["."])
    assert str(tmp_path / "later.py") in tree.absent


def test_edits_of_host_code_and_of_line_ends_change_nothing(sliced):
    first = project("from math import pi as X\ndef host(): return 1\n# a")
    second = project("from math import (e, pi as X)\nclass Host: pass\n\f")
    second[MAIN] = "\ufeff" + second[MAIN].replace("\n", "\r\n") + "\r\nhost = 2"
    assert sliced(first) == sliced(second)


@pytest.mark.parametrize(
    ("files", "message"),
    [
        (project("X = 1\ndef host():\n  global X\n  X = 2"), r"k\.py:3: host code sets the global X,"),
        (project("from . import a\ndef host(): a.N = 2", "a.N", a="N = 1"), r"k\.py:2: host code sets"),
        (
            project("def use(n):\n  global X\n  X = n\nuse(1)\ndef host(): use(2)"),
            r"k\.py:5: host code sets the global X,",
        ),
        (project("X = {}\ndef host(): X['fast'] = True"), r"k\.py:2: host code sets the global X,"),
        (project("from .a import X\ndef host(): X.append(1)", a="X = []"), r"k\.py:2: host code sets the global X,"),
        (project("\nfrom ._kernels.a import X"), r"k\.py:2: a kernel needs X, which comes from the generated"),
        (project("from .a import X", a="\nX = ("), r"a\.py:2: is not valid Python"),
    ],
)
def test_what_cannot_be_sliced_is_an_error_at_its_line(sliced, files, message):
    with pytest.raises(CompileError, match=message):
        sliced(files)
