"""Dropout as a function, whose randomness is an input, in the real PyTorch and JAX."""

import os

import numpy as np
import pytest

from support import assert_close, needs_nvrtc, on_cuda_and_cpu
from support.hopper import dropped

os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # Other tests share the GPU.
torch = pytest.importorskip("torch")
jax = pytest.importorskip("jax")
pytestmark = [needs_nvrtc, on_cuda_and_cpu, pytest.mark.filterwarnings("ignore::DeprecationWarning")]
X = np.random.default_rng(0).standard_normal((3, 100), np.float32)


def test_checkpointing_draws_the_same_mask_again(hopper_functions, device):
    from torch.utils.checkpoint import checkpoint

    states = []

    def layer(x):
        states.append(torch.randint(2**62, (2,), device=device))
        return hopper_functions.dropout(x, states[-1], 0.25).square()

    for is_reentrant in (False, True, False):
        x = torch.tensor(X, device=device, requires_grad=True)
        out = checkpoint(layer, x, use_reentrant=is_reentrant)
        out.sum().backward()
        kept = dropped(X, states[-2].cpu().numpy(), 0.25)
        assert_close(out.detach().cpu(), kept**2)
        assert_close(x.grad.cpu(), 2 * kept / 0.75)
    assert len(states) == 6
    assert len({tuple(state.tolist()) for state in states}) == 3


def test_torch_compile_takes_it_whole(hopper_functions, device):
    dropout = hopper_functions.dropout

    def layer(x):
        rng = torch.randint(2**62, (2,), device=x.device)
        return dropout(x, rng, 0.25), rng

    compiled = torch.compile(layer, fullgraph=True, backend="inductor" if device == "cuda" else "aot_eager")
    masks = set()
    for _ in range(3):
        x = torch.tensor(X, device=device, requires_grad=True)
        out, rng = compiled(x)
        out.sum().backward()
        assert_close(out.detach().cpu(), dropped(X, rng.cpu().numpy(), 0.25))
        assert_close(x.grad.cpu(), dropped(np.ones_like(X), rng.cpu().numpy(), 0.25))
        masks.add(x.grad.cpu().numpy().tobytes())
    assert len(masks) == 3


def test_jax_gives_it_the_bits_of_a_key(hopper_functions, device):
    def loss(x, key):
        rng = jax.random.bits(key, (4,), "uint32")
        out = hopper_functions.dropout(x, rng, 0.25)
        return out.sum(), (out, rng)

    step = jax.jit(jax.grad(loss, has_aux=True))
    with jax.default_device(jax.devices(device)[0]):
        for seed in range(4):
            gradient, (out, rng) = step(jax.numpy.asarray(X), jax.random.key(seed))
            assert_close(out, dropped(X, rng, 0.25))
            assert_close(gradient, dropped(np.ones_like(X), rng, 0.25))
