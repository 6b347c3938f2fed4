"""Choosing an adapter, and the device that the runtime makes on one."""

from __future__ import annotations

import os

import wgpu

from ...model.errors import BackendUnavailable

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

# Arrays belong to a device, so it cannot be made anew when a later kernel needs another feature.
_FEATURES = (
    "shader-f16",
    "shader-f64",
    "shader-i16",
    "shader-int64",
    "shader-float32-atomic",
    "shader-int64-atomic-all-ops",
    "subgroup",
    "subgroup-barrier",
    "float32-filterable",
    "bgra8unorm-storage",
    "texture-format16bit-norm",
    "texture-adapter-specific-format-features",
)
_NO_ADAPTER = (
    "wgpu finds no adapter: install your GPU's driver, or on Linux Mesa's, which also runs on a CPU "
    "(apt install mesa-vulkan-drivers)"
)


def default_device() -> Any:
    try:
        adapter = _default_adapter()
    except (RuntimeError, wgpu.GPUError):
        raise BackendUnavailable(_NO_ADAPTER) from None
    return device_on(adapter)


def _default_adapter() -> Any:
    wanted = os.environ.get("LUX_WEBGPU_ADAPTER", "").strip()
    if not wanted:
        return wgpu.gpu.request_adapter_sync(power_preference="high-performance")
    adapters = wgpu.gpu.enumerate_adapters_sync()
    for adapter in adapters:
        if all(word in adapter.summary.lower() for word in wanted.lower().split()):
            return adapter
    listed = "; ".join(adapter.summary for adapter in adapters) or "none"
    raise BackendUnavailable(f"no adapter has the words of LUX_WEBGPU_ADAPTER={wanted!r}. The adapters are: {listed}")


def device_on(adapter: Any) -> Any:
    """With each feature that a kernel can use, and the adapter's own limits."""
    try:
        return adapter.request_device_sync(required_features=[name for name in _FEATURES if name in adapter.features])
    except (RuntimeError, wgpu.GPUError) as error:
        raise BackendUnavailable(f"wgpu cannot make a device on {adapter.summary}: {error}") from None
