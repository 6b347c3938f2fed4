"""A package that ships a Triton kernel. `python -m lux_triton_example` runs it."""
