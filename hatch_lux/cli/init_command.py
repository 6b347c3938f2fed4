"""`lux init`: adds the configuration and a first kernel to a project."""

import json
import re
from argparse import Namespace
from importlib import metadata
from pathlib import Path
from typing import Any

import tomlkit

from lux_compiler.build_time.inputs import read_text

from ..config import pyproject
from ..config.layout import PackageLayout
from ..config.model import Config
from ..emit import output
from ..errors import ConfigError

_HAVE_A_HOOK = ("hatchling", "setuptools")
_REQUIRES_HATCH_LUX = re.compile(r"hatch[-_.]lux\b", re.IGNORECASE)

_CUDA = """\
// out = factor * x
extern "C" __global__ void scale(float factor, const float* x, float* out, unsigned n) {
  unsigned i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < n) out[i] = factor * x[i];
}
"""
_WGSL = """\
struct Scalars { factor: f32, n: u32 }

@group(0) @binding(0) var<uniform> scalars: Scalars;
@group(0) @binding(1) var<storage, read> x: array<f32>;
@group(0) @binding(2) var<storage, read_write> out: array<f32>;

// out = factor * x
@compute @workgroup_size(256)
fn scale(@builtin(global_invocation_id) id: vec3u) {
    if id.x < scalars.n {
        out[id.x] = scalars.factor * x[id.x];
    }
}
"""
_REFERENCE = '''\
"""What each kernel computes, in NumPy. It runs where there is no GPU, and `lux verify` compares with it."""


def scale(factor, x, out, n):
    out[:n] = factor * x[:n]
'''
_BUILD_SYSTEM = """\
[build-system]
requires = ["setuptools", {quoted_requirement}]
build-backend = "setuptools.build_meta"
"""
_KERNEL_TABLE = """\
[tool.lux.kernels.scale]
reference = "{references}:scale"

[tool.lux.kernels.scale.op]
inputs.x = "*n"
outputs.out = "*n"
threads = "n"
"""


def run(options: Namespace) -> int:
    root = Path(options.project).absolute()
    document = pyproject.read(root)
    if pyproject.is_configured(document):
        print("pyproject.toml configures hatch-lux already; nothing was changed")
        return 0
    package, folder = PackageLayout(root, document, Config()).own_package()
    first_kernel = _first_kernel(root, folder)
    build_backend = pyproject.lookup(document, "build-system.build-backend", "setuptools")

    # Nothing is written until the edit is known to be possible.
    pyproject_path = root / "pyproject.toml"
    edited = _configured(
        read_text(pyproject_path),
        build_backend=build_backend,
        requirement=f"hatch-lux @ {_url(options.url)}",
        references=f"{package}.kernel_references" if first_kernel else None,
    )

    for path, content in first_kernel.items():
        path.parent.mkdir(exist_ok=True)
        path.write_text(content, "utf-8")
        print(f"wrote {path.relative_to(root)}")
    line_end = "\r\n" if b"\r\n" in pyproject_path.read_bytes() else "\n"
    output.replace_file(pyproject_path.resolve(), edited.replace("\n", line_end).encode())
    print("added hatch-lux to pyproject.toml")
    if not build_backend.startswith(_HAVE_A_HOOK):
        print(f"{build_backend} has no hook for it: run `lux build` before each build")
    if first_kernel:
        print("Install it with numpy, and wgpu or cuda-bindings. Then:")
        print(f"    from {package}._kernels.scale import scale")
        print("    y = scale.op(x, factor=2.0)")
    return 0


def _first_kernel(root: Path, package_folder: Path) -> dict[Path, str]:
    """Return the files to add, or none if any of them exists."""
    contents = {
        root / "kernels/scale.cu": _CUDA,
        root / "kernels/scale.wgsl": _WGSL,
        package_folder / "kernel_references.py": _REFERENCE,
    }
    for path in contents:
        if path.exists():
            print(f"{path.relative_to(root)} exists, so no first kernel is added")
            return {}
    return contents


def _configured(text: str, *, build_backend: str, requirement: str, references: str | None) -> str:
    """Add hatch-lux to the text of pyproject.toml. `references` is the module of the first kernel's reference."""
    document: Any = tomlkit.parse(text)
    new_tables = []
    if "build-system" not in document:
        new_tables.append(_BUILD_SYSTEM.format(quoted_requirement=json.dumps(requirement)))
    elif build_backend.startswith(_HAVE_A_HOOK):
        requires = document["build-system"].setdefault("requires", [])
        if not any(_REQUIRES_HATCH_LUX.match(str(existing)) for existing in requires):
            requires.append(requirement)
    if build_backend.startswith("hatchling"):
        new_tables.append("[tool.hatch.build.hooks.lux]")
    else:
        new_tables.append("[tool.lux]")
    if references:
        new_tables.append(_KERNEL_TABLE.format(references=references))

    sections = [section.rstrip("\n") for section in (tomlkit.dumps(document), *new_tables)]
    edited = "\n\n".join(sections) + "\n"
    try:
        tomlkit.parse(edited)
    except ValueError as error:
        first_table = new_tables[0].rstrip("\n")
        raise ConfigError(
            f"cannot add {first_table} to pyproject.toml as it is written ({error}); add it by hand"
        ) from None
    return edited


def _url(given: str | None) -> str:
    """Return the URL that builds get hatch-lux from. For the bare name, an index could give a stranger's package."""
    if not given:
        return _installed_url()
    if "://" in given:
        return given
    return Path(given).resolve().as_uri()


def _installed_url() -> str:
    direct_url = metadata.distribution("hatch-lux").read_text("direct_url.json")
    origin = json.loads(direct_url or "{}")
    if "url" not in origin:
        raise ConfigError("cannot tell where this hatch-lux came from: pass --from with its git URL or path")
    if vcs := origin.get("vcs_info"):
        return f"{vcs['vcs']}+{origin['url']}@{vcs['commit_id']}"
    return str(origin["url"])
