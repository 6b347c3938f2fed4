"""A fake driver and a fake PyTorch, which answer questions about the target's GPU and refuse all else."""

import re
import sys
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any, NoReturn

import triton
from triton.backends.compiler import GPUTarget

from .errors import Refusal

_WARP_THREADS = 32
_TORCH_VERSION = "2.10.0"  # The release that comes with Triton 3.6.
_CUDA_VERSION = "12.8"
_GPU_NAMES = {80: "A100", 86: "A10", 89: "L40", 90: "H100", 100: "B200", 103: "B300", 120: "GeForce RTX 5090"}
_REGISTERS = 65536
_STATIC_SHARED_BYTES = 48 << 10
_BUILT_IN_ACCELERATORS = ("xpu", "mps", "mtia")
_PLUG_IN_ACCELERATORS = ("npu", "mlu", "musa", "hpu", "gcu", "sdaa", "supa", "xla")
_DTYPES_BY_SIZE = {
    1: "bool int8 uint8 float8_e4m3fn float8_e5m2 float8_e4m3fnuz float8_e5m2fnuz",
    2: "int16 uint16 float16 bfloat16",
    4: "int32 uint32 float32",
    8: "int64 uint64 float64 complex64",
    16: "complex128",
}
_DTYPE_ALIASES = {
    "half": "float16",
    "float": "float32",
    "double": "float64",
    "short": "int16",
    "int": "int32",
    "long": "int64",
}


class Tensor:
    """`torch.Tensor`, for annotations and `isinstance`."""

    def __init__(self, *arguments: object) -> None:
        _refuse("torch.Tensor()")


class _Dtype:
    def __init__(self, name: str, size: int) -> None:
        self._name = name
        self.itemsize = size
        self.is_floating_point = "float" in name

    def __repr__(self) -> str:
        return f"torch.{self._name}"


class _Device:
    def __init__(self, type: str, index: int | None = None) -> None:
        self.type, _, number = type.partition(":")
        self.index = int(number) if number else index


class _TorchVersion(str):
    """Compares by its numbers, as PyTorch's does: 2.10 comes after 2.4."""

    def __lt__(self, other: object) -> bool:
        return _numbers(self) < _numbers(other)

    def __le__(self, other: object) -> bool:
        return _numbers(self) <= _numbers(other)

    def __gt__(self, other: object) -> bool:
        return _numbers(self) > _numbers(other)

    def __ge__(self, other: object) -> bool:
        return _numbers(self) >= _numbers(other)


class _Fake(ModuleType):
    """A module or an object that refuses each attribute that it was not given."""

    def __init__(self, name: str, /, **attributes: Any) -> None:
        super().__init__(name)
        vars(self).update(attributes)

    def __getattr__(self, name: str) -> NoReturn:
        if name.startswith("__") or name in _PLUG_IN_ACCELERATORS:
            raise AttributeError(f"module {self.__name__!r} has no attribute {name!r}")
        _refuse(f"{self.__name__}.{name}")


class _DriverProperties(dict[str, int]):
    def __missing__(self, name: str) -> NoReturn:
        _refuse(f"the device's {name}")


class _TorchFinder:
    """Refuses the modules of PyTorch that have no fake."""

    def find_spec(self, name: str, path: object = None, target: object = None) -> None:
        if name.startswith("torch."):
            _refuse(name)


def _numbers(version: object) -> list[int]:
    return [*map(int, re.findall(r"\d+", str(version))), 0, 0][:3]


def _refuse(what: str) -> NoReturn:
    raise Refusal(
        f"a kernel depends on {what}, which is not known when it is compiled. That happens with no PyTorch and no"
        " GPU, and only the target is known. Work the value out in host code, and pass it as an argument"
    )


def install(capability: int, shared_bytes: int) -> None:
    torch = _torch(_cuda(capability, shared_bytes))
    sys.modules["torch"] = torch
    for name in ("cuda", "version", *_BUILT_IN_ACCELERATORS):
        sys.modules[f"torch.{name}"] = getattr(torch, name)
    sys.meta_path.insert(0, _TorchFinder())

    properties = _DriverProperties(max_shared_mem=shared_bytes, max_num_regs=_REGISTERS, warpSize=_WARP_THREADS)
    driver = _Fake(
        "triton.runtime.driver.active",
        get_current_target=lambda: GPUTarget("cuda", capability, _WARP_THREADS),
        get_current_device=lambda: 0,
        get_device_capability=torch.cuda.get_device_capability,
        get_active_torch_device=lambda: _Device("cuda", 0),
        get_device_interface=lambda: torch.cuda,
        is_active=lambda: True,
        utils=_Fake("triton.runtime.driver.active.utils", get_device_properties=lambda device: properties),
    )
    triton.runtime.driver.set_active(driver)


def _cuda(capability: int, shared_bytes: int) -> _Fake:
    major, minor = divmod(capability, 10)
    name = f"NVIDIA {_GPU_NAMES.get(capability, f'sm_{capability}')}"
    properties = _Fake(
        "torch.cuda.get_device_properties()",
        name=name,
        major=major,
        minor=minor,
        warp_size=_WARP_THREADS,
        regs_per_multiprocessor=_REGISTERS,
        shared_memory_per_block=_STATIC_SHARED_BYTES,
        shared_memory_per_block_optin=shared_bytes,
    )
    return _Fake(
        "torch.cuda",
        __path__=[],
        is_available=lambda: True,
        is_bf16_supported=lambda including_emulation=True: including_emulation or major >= 8,
        current_device=lambda: 0,
        device_count=lambda: 1,
        get_device_capability=lambda device=None: (major, minor),
        get_device_name=lambda device=None: name,
        get_device_properties=lambda device=None: properties,
    )


def _torch(cuda: _Fake) -> Any:
    members: dict[str, Any] = {}
    for size, names in _DTYPES_BY_SIZE.items():
        for name in names.split():
            members[name] = _Dtype(name, size)
    for alias, name in _DTYPE_ALIASES.items():
        members[alias] = members[name]
    for name in _BUILT_IN_ACCELERATORS:
        members[name] = _Fake(f"torch.{name}", is_available=lambda: False, device_count=lambda: 0)
    return _Fake(
        "torch",
        __path__=[],
        __spec__=ModuleSpec("torch", None, is_package=True),
        __version__=_TorchVersion(_TORCH_VERSION),
        version=_Fake("torch.version", cuda=_CUDA_VERSION, hip=None, xpu=None),
        cuda=cuda,
        Tensor=Tensor,
        dtype=_Dtype,
        device=_Device,
        **members,
    )
