"""Asks the driver which GPUs this machine has."""

import os

from lux_runtime.backends.cuda import driver
from lux_runtime.model.errors import LuxError


def capabilities() -> tuple[int, ...]:
    """Return their compute capabilities, such as 86. Hidden ones count, since another process may see them."""
    visible = os.environ.pop("CUDA_VISIBLE_DEVICES", None)
    try:
        return tuple(sorted({_capability(ordinal) for ordinal in range(driver.device_count())}))
    except LuxError:
        return ()
    finally:
        if visible is not None:
            os.environ["CUDA_VISIBLE_DEVICES"] = visible


def _capability(ordinal: int) -> int:
    """Return one GPU's, and make no context on it."""
    device = driver.call("cuDeviceGet", ordinal)
    attributes = driver.api().CUdevice_attribute
    major = driver.call("cuDeviceGetAttribute", attributes.CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, device)
    minor = driver.call("cuDeviceGetAttribute", attributes.CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, device)
    return 10 * int(major) + int(minor)
