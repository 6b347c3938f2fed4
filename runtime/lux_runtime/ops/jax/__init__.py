"""Ops in JAX. These modules are imported when an op first gets one of its arrays."""

from ..versions import require

require("jax")
