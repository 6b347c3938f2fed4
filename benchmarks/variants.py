"""The time of `.variant(...)` for a variant that it has given before. It needs no GPU and no compiler."""

from harness import built, interleaved, timed

SOURCE = "template <class T, int A, int B, int C, bool D, class E> __global__ void k(T* out) {}"
CONFIG = """\
cuda.targets = []
[tool.lux.kernels.k]
dtypes = ["float32", "float16"]
flags = ["FAST"]
params.E = { plain = "Plain", fused = "Fused<LUX_DTYPE>" }
combinations = [{ A = 1, B = 8, C = 8, D = true }, { A = 2, B = 16, C = 4, D = false }]
"""
CALLS = {
    "1 keyword": "A=2",
    "3 keywords": "A=2, B=16, D=False",
    "6 keywords": "dtype='float16', A=2, B=16, C=4, D=False, E='fused'",
    "a list of flags": "flags=['FAST']",
}


def main():
    names = {"k": built("variants", {"kernels/k.cu": SOURCE}, "k", CONFIG).k}
    contenders = {
        label: timed(f"k.variant({arguments})", names, 20_000, settle=lambda: None)
        for label, arguments in CALLS.items()
    }
    for label, microseconds in interleaved(contenders, rounds=15).items():
        print(f"{label}: {microseconds:.2f} us")


if __name__ == "__main__":
    main()
