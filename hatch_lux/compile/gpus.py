"""Asks the driver which GPUs this machine has."""

import ctypes
import os

from lux_runtime.backends.cuda import direct, driver
from lux_runtime.model.errors import LuxError


def capabilities() -> tuple[int, ...] | None:
    """Return their compute capabilities, such as 86, or None if there is a driver and no way to ask it.

    Hidden GPUs count, since another process may see them.
    """
    try:
        driver.api()
    except LuxError:  # A build of Triton's kernels has no cuda-bindings.
        return None if _has_a_driver() else ()
    visible = os.environ.pop("CUDA_VISIBLE_DEVICES", None)
    try:
        return tuple(sorted({_capability(ordinal) for ordinal in range(driver.device_count())}))
    except LuxError:
        return ()
    finally:
        if visible is not None:
            os.environ["CUDA_VISIBLE_DEVICES"] = visible


def _has_a_driver() -> bool:
    try:
        ctypes.CDLL(direct.LIBRARY)
    except OSError:
        return False
    return True


def _capability(ordinal: int) -> int:
    """Return one GPU's, and make no context on it."""
    device = driver.call("cuDeviceGet", ordinal)
    attributes = driver.api().CUdevice_attribute
    major = driver.call("cuDeviceGetAttribute", attributes.CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, device)
    minor = driver.call("cuDeviceGetAttribute", attributes.CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, device)
    return 10 * int(major) + int(minor)
