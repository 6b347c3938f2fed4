"""A step of a small transformer with the example's `softmax.op`, beside PyTorch's own softmax, eager and compiled."""

import importlib

import torch

from harness import ROOT, built, paired, timed

WIDTH, HEADS, LAYERS = 256, 4, 2
BATCHES = {"small": (2, 64), "large": (16, 512)}  # Sequences, and their length.
FILES = {f"kernels/{name}": (ROOT / "kernels" / name).read_text() for name in ("softmax.cu", "softmax_backward.cu")}
FILES["kernels/common.cuh"] = (ROOT / "kernels/common.cuh").read_text()
FILES["trained/gradients.py"] = """
from ._kernels.softmax_backward import softmax_backward

def softmax(out, grad_out):
    return {"x": softmax_backward.op(out, grad_out)}
"""
TABLES = """
cuda.targets = ["compute_80"]
cuda.launcher = "native"

[tool.lux.kernels.softmax.op]
inputs.x = "*rows columns"
outputs.out = "*rows columns"
block = 128
threads = "min(ceil_div(rows * columns * x.itemsize, 32), rows * 128)"
backward = "trained.gradients:softmax"

[tool.lux.kernels.softmax_backward.op]
inputs = { out = "*rows columns", grad_out = "*rows columns" }
outputs.grad_x = "*rows columns"
block = 128
threads = "min(ceil_div(rows * columns * out.itemsize, 32), rows * 128)"
"""


class Layer(torch.nn.Module):
    def __init__(self, softmax):
        super().__init__()
        self.softmax = softmax
        self.norms = torch.nn.ModuleList([torch.nn.LayerNorm(WIDTH) for _ in range(2)])
        self.qkv, self.out = torch.nn.Linear(WIDTH, 3 * WIDTH), torch.nn.Linear(WIDTH, WIDTH)
        self.up, self.down = torch.nn.Linear(WIDTH, 4 * WIDTH), torch.nn.Linear(4 * WIDTH, WIDTH)

    def forward(self, x):
        q, k, v = self.qkv(self.norms[0](x)).unflatten(-1, (3, HEADS, -1)).permute(2, 0, 3, 1, 4)
        weights = self.softmax((q * q.shape[-1] ** -0.5) @ k.mT)
        x = x + self.out((weights @ v).transpose(1, 2).flatten(2))
        return x + self.down(torch.nn.functional.gelu(self.up(self.norms[1](x))))


def training_step(softmax, is_compiled):
    torch.manual_seed(0)
    model = torch.nn.Sequential(*[Layer(softmax) for _ in range(LAYERS)]).cuda()
    optimizer = torch.optim.SGD(model.parameters(), lr=1e-3, fused=True)
    forward = torch.compile(model, fullgraph=True, dynamic=False) if is_compiled else model

    def step(x):
        optimizer.zero_grad()
        loss = forward(x).square().mean()
        loss.backward()
        optimizer.step()
        return loss.item()

    return step


def main():
    built("trained", FILES, "softmax", TABLES)
    softmaxes = {
        "ours": importlib.import_module("trained._kernels.softmax").softmax.op,
        "its own": lambda x: x.softmax(-1),
    }
    print(torch.cuda.get_device_name(), "PyTorch", torch.__version__)
    for mode in ("eager", "torch.compile"):
        steps = {name: training_step(softmax, mode != "eager") for name, softmax in softmaxes.items()}
        for size, batch in BATCHES.items():
            x = torch.randn(*batch, WIDTH, device="cuda")
            losses = [[step(x) for _ in range(4)] for step in steps.values()]
            torch.testing.assert_close(*losses, rtol=1e-3, atol=0)
            contenders = {
                name: timed("step(x)", {"step": step, "x": x}, 5, torch.cuda.synchronize)
                for name, step in steps.items()
            }
            paired(f"{mode}, {size}: ours", contenders.pop("ours"), contenders, 1.1, rounds=21)


if __name__ == "__main__":
    main()
