"""Ops in PyTorch. These modules are imported when an op first gets a tensor."""

from ..versions import require

require("torch")
