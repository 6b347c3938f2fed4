"""`lux.sampler`. Only WebGPU passes samplers as arguments: a CUDA texture holds its own."""

from numbers import Integral, Real
from typing import Any

from ..model.errors import ArgumentError
from .devices import open_device

_FILTERS = ("mag_filter", "min_filter", "mipmap_filter")
_ADDRESS_MODES = ("address_mode_u", "address_mode_v", "address_mode_w")
_LEVELS = ("lod_min_clamp", "lod_max_clamp")
_OPTIONS = ("filter", "address_mode", *_FILTERS, *_ADDRESS_MODES, *_LEVELS, "compare", "max_anisotropy", "label")
_MAX_ANISOTROPY = 0xFFFF  # wgpu holds it in 16 bits.


def sampler(*, device: Any = None, **options: Any) -> Any:
    """Make a sampler for a shader. By default it filters linearly and clamps at the edges.

    `textureGather` on integers needs `filter="nearest"`, and a kernel whose sampled textures all hold integers.

    Args:
        device: A `wgpu.GPUDevice`. By default, the one that NumPy arrays run on.
        **options: `filter`, "linear" or "nearest", sets `mag_filter`, `min_filter` and `mipmap_filter`.
            `address_mode`, "clamp-to-edge", "repeat" or "mirror-repeat", sets all three axes. The other options are
            those of wgpu's `create_sampler`, such as `compare` for a `sampler_comparison`, and take precedence.

    Returns:
        A `wgpu.GPUSampler`.

    Example:
        tiled = lux.sampler(filter="nearest", address_mode="repeat")
    """
    native = open_device("webgpu", device).native
    import wgpu

    for name, value in options.items():
        _check_option(name, value)
    filters = dict.fromkeys(_FILTERS, options.pop("filter", "linear"))
    address_modes = dict.fromkeys(_ADDRESS_MODES, options.pop("address_mode", "clamp-to-edge"))
    try:
        return native.create_sampler(**(filters | address_modes | options))
    except wgpu.GPUError as error:
        raise ArgumentError(f"sampler: {' '.join(str(error).split())}") from None


def _check_option(name: str, value: Any) -> None:
    """Refuse a bad option. wgpu's own errors for these come from its C bindings, and name no option."""
    if name not in _OPTIONS:
        raise ArgumentError(f"sampler has no option {name!r}; it has {', '.join(_OPTIONS)}")
    if name in _LEVELS:
        need, fits = "a number that is not negative", isinstance(value, Real) and float(value) >= 0
    elif name == "max_anisotropy":
        need = f"an integer from 1 to {_MAX_ANISOTROPY}"
        fits = isinstance(value, Integral) and 1 <= int(value) <= _MAX_ANISOTROPY
    elif name == "label":
        need, fits = "a string", isinstance(value, str)
    else:
        choices = _choices(name)
        need, fits = f"one of {', '.join(map(repr, choices))}", isinstance(value, str | None) and value in choices
    if not fits:
        raise ArgumentError(f"sampler: {name} needs {need}; got {value!r}")


def _choices(name: str) -> list[str | None]:
    import wgpu

    if name == "compare":
        return [*wgpu.CompareFunction, None]
    return list(wgpu.AddressMode if name.startswith("address_mode") else wgpu.FilterMode)
