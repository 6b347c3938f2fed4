"""A package that ships GPU kernels with hatch-lux. `python -m lux_example` runs the demo."""
