import json
import re
from argparse import Namespace
from importlib import metadata
from pathlib import Path
from typing import Any

import tomlkit

from lux_runtime.compiler.text import files

from ..config import pyproject
from ..config.layout import Layout
from ..emit import output
from ..errors import ConfigError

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

import numpy as np


def scale(factor, x, out, n):
    out[:n] = factor * x[:n]


def scale_cases(rng):
    for n in (1, 1000):
        x = rng.standard_normal(n, dtype=np.float32)
        yield (2.5, x, np.zeros_like(x), n), {"threads": n}
'''


def run(options: Namespace) -> int:
    root = Path(options.project).absolute()
    document = pyproject.read(root)
    if pyproject.is_configured(document):
        print("pyproject.toml configures hatch-lux already; nothing was changed")
        return 0
    package, folder = Layout(root, document).own_package()
    new = {
        root / "kernels/scale.cu": _CUDA,
        root / "kernels/scale.wgsl": _WGSL,
        folder / "kernel_references.py": _REFERENCE,
    }
    if kept := [path for path in new if path.exists()]:
        print(f"{kept[0].relative_to(root)} exists, so no first kernel is added")
        new = {}
    backend = pyproject.lookup(document, "build-system.build-backend", "setuptools")
    original = (root / "pyproject.toml").read_bytes()
    text = files.decode(original, "pyproject.toml")
    edited = _configured(
        text, backend, f"hatch-lux @ {_url(options.url)}", f"{package}.kernel_references" if new else None
    )
    for path, content in new.items():
        path.parent.mkdir(exist_ok=True)
        path.write_text(content, "utf-8")
        print(f"wrote {path.relative_to(root)}")
    output.replace_file(
        (root / "pyproject.toml").resolve(), edited.replace("\n", "\r\n" if b"\r\n" in original else "\n").encode()
    )
    print("added hatch-lux to pyproject.toml")
    if not backend.startswith(("hatchling", "setuptools")):
        print(f"{backend} has no hook for it: run `lux build` before each build")
    if new:
        print(f"Install it with numpy, and wgpu or cuda-bindings. Then: from {package}._kernels.scale import scale")
    return 0


def _configured(text: str, backend: str, requirement: str, references: str | None) -> str:
    document: Any = tomlkit.parse(text)
    tail = ["[tool.hatch.build.hooks.lux]" if backend.startswith("hatchling") else "[tool.lux]"]
    if "build-system" not in document:
        listed = f'requires = ["setuptools", {json.dumps(requirement)}]'
        tail.insert(0, f'[build-system]\n{listed}\nbuild-backend = "setuptools.build_meta"')
    elif backend.startswith(("hatchling", "setuptools")):
        requires = document["build-system"].setdefault("requires", [])
        if not any(re.match(r"hatch[-_.]lux\b", str(item), re.IGNORECASE) for item in requires):
            requires.append(requirement)
    if references:
        tail.append(f'[tool.lux.kernels.scale]\nreference = "{references}:scale"\ncases = "{references}:scale_cases"')
    edited = "\n\n".join((tomlkit.dumps(document).rstrip("\n"), *tail)) + "\n"
    try:
        tomlkit.parse(edited)
    except ValueError as error:
        raise ConfigError(
            f"cannot add {tail[0]} to pyproject.toml as it is written ({error}); add it by hand"
        ) from None
    return edited


def _url(given: str | None) -> str:
    """Never the bare name: an index could answer with a stranger's package."""
    if given:
        return given if "://" in given else Path(given).resolve().as_uri()
    origin = json.loads(metadata.distribution("hatch-lux").read_text("direct_url.json") or "{}")
    if "url" not in origin:
        raise ConfigError("cannot tell where this hatch-lux came from: pass --from with its git URL or path")
    vcs = origin.get("vcs_info")
    return f"{vcs['vcs']}+{origin['url']}@{vcs['commit_id']}" if vcs else str(origin["url"])
