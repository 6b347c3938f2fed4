"""An `independent` op under torch.func.vmap, beside the same op on the whole batch, with both launchers.

PyTorch's own cost of vmap is what that adds to `torch.add`, which is one launch too.
"""

import torch

from harness import AXPY, built, interleaved, report, timed, verdict

SHAPES = {"small": (256, 100), "large": (256, 300, 777)}
TABLES = """
cuda.targets = ["compute_80"]

[tool.lux.kernels.axpy.op]
inputs = { x = "*n", y = "*n" }
outputs.out = "*n"
independent = "n"
threads = "n"
"""


def compare(title, op, shape):
    x, y = torch.randn(2, *shape, device="cuda")
    functions = {"ours": lambda x, y: op(x, y, 2.0), "add": lambda x, y: torch.add(y, x, alpha=2.0)}
    functions |= {f"{name}, vmap": torch.func.vmap(function) for name, function in functions.items()}
    for _ in range(4):
        torch.testing.assert_close(functions["ours, vmap"](x, y), 2 * x + y)
    contenders = {}
    for name, function in functions.items():
        names = {"function": function, "x": x, "y": y, "wait": torch.cuda.synchronize}
        contenders[name] = timed("function(x, y); wait()", names, 30, torch.cuda.synchronize)
    times = interleaved(contenders, rounds=15)
    report({f"{title}: {name}": value for name, value in times.items()})
    beyond = times["ours, vmap"] - (times["add, vmap"] - times["add"])
    verdict(f"{title}: vmap, less PyTorch's own cost / the whole batch", beyond / times["ours"], 1.2)


def main():
    if not torch.cuda.is_available():
        print("skipped: PyTorch has no GPU here")
        return
    for launcher in ("native", "python"):
        family = built(f"vmap_{launcher}", {"kernels/axpy.cu": AXPY}, "axpy", f'cuda.launcher = "{launcher}"\n{TABLES}')
        for size, shape in SHAPES.items():
            compare(f"{launcher}, {size}", family.axpy.op, shape)


if __name__ == "__main__":
    main()
