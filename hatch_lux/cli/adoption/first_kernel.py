"""A first kernel, for a project that has none."""

from pathlib import Path

from ...config.project import Project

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
_KERNEL_TABLE = """\
[tool.lux.kernels.scale]
reference = "{references}:scale"

[tool.lux.kernels.scale.op]
inputs.x = "*n"
outputs.out = "*n"
threads = "n"
"""


def files(project: Project) -> dict[Path, str]:
    return {
        project.root / "kernels/scale.cu": _CUDA,
        project.root / "kernels/scale.wgsl": _WGSL,
        project.output.parent / "kernel_references.py": _REFERENCE,
    }


def table(project: Project) -> str:
    package = project.module.rpartition(".")[0]
    return _KERNEL_TABLE.format(references=f"{package}.kernel_references")


def usage(project: Project) -> list[str]:
    return [
        "Install it with numpy, and wgpu or cuda-bindings. Then:",
        f"    from {project.module}.scale import scale",
        "    y = scale.op(x, factor=2.0)",
    ]
