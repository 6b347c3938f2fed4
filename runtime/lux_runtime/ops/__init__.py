"""Ops: a kernel and its contract as a function of arrays, in NumPy, CuPy, PyTorch and JAX."""
