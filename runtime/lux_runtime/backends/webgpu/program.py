"""A WebGPU launch. wgpu aborts on some mistakes instead of raising, so all of those are caught here first."""

from __future__ import annotations

from functools import cached_property, lru_cache, partial
from weakref import WeakSet

import wgpu

from ...launch import scope
from ...launch import values as arguments
from ...launch.kernel import Kernel, nothing
from ...launch.options import Launch
from ...launch.values import Mismatch, View, describe
from ...model.errors import ArgumentError, LaunchError
from . import check_process
from .pipeline import is_uniform, type_arguments

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

    from ...launch.kernel import Call, Step
    from ...launch.options import Triple
    from ...model.signature import Parameter
    from . import WebGpuDevice
    from .pipeline import Pipeline

_CHANNELS = {1: "r", 2: "rg", 4: "rgba"}
_TEXELS = {"float32": ("float", "f32"), "int32": ("sint", "i32"), "uint32": ("uint", "u32")}


class WebGpuKernel(Kernel):
    _device: WebGpuDevice

    @cached_property
    def _passed(self) -> list[WeakSet[Any]]:
        """For each parameter, the resources that have passed its checks."""
        return [WeakSet() for _ in self.parameters]

    def _convert(self, parameter: Parameter, value: Any) -> Any:
        """Bytes for a uniform, a list of host arrays to copy over, or wgpu's own object."""
        if is_uniform(parameter):
            return arguments.pack(parameter, value)
        if parameter.kind == "buffer":
            return self._buffer(parameter, value)
        if parameter.kind != "sampler" and (levels := arguments.texture_levels(parameter, value)):
            wanted = type_arguments(parameter)[0]
            if wanted not in (_format(levels[0]), _TEXELS[levels[0].dtype.name][1]) or "_2d<" not in parameter.type:
                raise Mismatch("a wgpu texture, or a 2D image of that type", f"an image of {_format(levels[0])}")
            return levels
        kinds = (wgpu.GPUSampler,) if parameter.kind == "sampler" else (wgpu.GPUTextureView, wgpu.GPUTexture)
        if not isinstance(value, kinds):
            raise Mismatch(f"a wgpu.{kinds[0].__name__}", describe(value))
        return self._on_this_device(value)

    def _on_this_device(self, resource: Any) -> Any:
        if resource._device is not self._device.native:
            raise Mismatch("to be on the same wgpu device as the launch", "one on another")
        return resource

    def _buffer(self, parameter: Parameter, value: Any) -> Any:
        if arguments.is_host_array(value):
            view, buffer = arguments.host_view(value), [value]
        elif isinstance(value, wgpu.GPUBuffer):
            view, buffer = View(None, (), value.size, True, True), self._on_this_device(value)
            if not value.usage & wgpu.BufferUsage.STORAGE or not value.size or value.size % 4:
                raise Mismatch("a buffer with STORAGE usage, of one or more times 4 bytes", f"another, of {value.size}")
        elif array := arguments.resident(value, self.backend):
            view, buffer = array.view, self._on_this_device(array.memory)
        else:
            raise Mismatch("a NumPy array, a wgpu buffer or an array from lux.to_device on webgpu", describe(value))
        arguments.check_buffer(parameter, view)
        if parameter.members and view.dtype:
            arguments.check_fields(parameter, value.dtype)
        most = self._device.native.limits["max-storage-buffer-binding-size"]
        if view.nbytes > most:
            raise Mismatch(f"at most the device's max-storage-buffer-binding-size, {most:,} bytes", f"{view.nbytes:,}")
        # A binding cannot be empty, so an empty array gets one element that no result depends on.
        return buffer if view.nbytes else self._device.allocate(parameter.minimum)[0]

    def _grid(self, launch: Launch) -> Triple:
        launch.refuse_cuda_options(self.backend)
        grid, _ = launch.shape((), self._signature.block)
        most = self._device.native.limits["max-compute-workgroups-per-dimension"]
        if max(grid) > most:
            limit = f"the device's max-compute-workgroups-per-dimension of {most}"
            raise ArgumentError(f"{self._label}: the grid {grid} is over {limit}")
        return grid

    def _prepare(self, code: Pipeline, args: tuple[Any, ...], launch: Launch) -> Step:
        values, grid = self._each(self._convert, args), self._grid(launch)
        if launch.is_empty:
            return nothing
        for parameter, passed, given, value in zip(self.parameters, self._passed, args, values, strict=True):
            nbytes = getattr(given, "nbytes", 4)
            if self._signature.measures_arrays and parameter.kind == "buffer" and (nbytes % 4 or not nbytes):
                need = "one or more times 4 bytes: a buffer is padded to that, which would mislead arrayLength"
                raise self._refusal(parameter, need, f"{nbytes} bytes")
            if isinstance(value, wgpu.GPUObjectBase) and value is getattr(given, "_handle", given):
                passed.add(given)
        return partial(self._dispatch, code, values, grid)

    def _dispatch(self, code: Pipeline, values: list[Any], grid: Triple) -> None:
        check_process()
        uniforms = {binding: bytearray(size) for binding, size in code.uniform_sizes.items()}
        resident, hosted = [], []
        writes: dict[Any, bool] = {}
        for parameter, value in zip(self.parameters, values, strict=True):
            if type(value) is bytes:
                uniforms[parameter.binding][parameter.offset : parameter.offset + len(value)] = value
            elif type(value) is list:
                hosted.append((parameter, value))
            elif parameter.kind == "buffer" and value.map_state != "unmapped":
                raise self._refusal(parameter, "an unmapped buffer", "a mapped one")
            elif writes.setdefault(value, parameter.writable) != parameter.writable:
                need = "a buffer of its own, since WebGPU cannot bind one as both read and read_write"
                raise self._refusal(parameter, need, "one that is given twice")
            else:
                resident.append((parameter.binding, value))
        try:
            staged, returns = self._stage(hosted) if hosted else ([], [])
            self._device.submitter.dispatch(code, resident + staged, uniforms, grid)
            for copy_back in returns:
                copy_back()
        except wgpu.GPUError as error:
            raise LaunchError(f"{self._label}: {type(error).__name__}: {' '.join(str(error).split())}") from None

    def _refusal(self, parameter: Parameter, need: str, got: str) -> ArgumentError:
        return Mismatch(need, got).of(self._label, self.parameters.index(parameter), parameter)

    def _kind_of_call(self, args: tuple[Any, ...], options: dict[str, Any]) -> object:
        is_resident = any(hasattr(value, "_device") for value in args)  # Else the backend could be another.
        return (self, scope.current(), *map(type, args)) if is_resident else None

    def _specialise(self, args: tuple[Any, ...], options: dict[str, Any], fallback: Call) -> Call:
        """A resource's size, usage and device never change, so one that has passed need not be checked again."""
        within, types = scope.current(), list(map(type, args))
        checks = [
            (it, None if is_uniform(it) else passed) for it, passed in zip(self.parameters, self._passed, strict=True)
        ]

        @lru_cache(maxsize=64, typed=True)
        def grid_for(**options: Any) -> Triple | None:
            launch = Launch(self._label, options)
            return None if launch.is_empty or options.get("backend") not in (self.backend, None) else self._grid(launch)

        def shortcut(*args: Any, **options: Any) -> None:
            code, values, grid = self._code, [], None
            if code and scope.current() is within and list(map(type, args)) == types:
                try:
                    for (parameter, passed), value in zip(checks, args, strict=True):
                        if passed is None:
                            values.append(arguments.pack(parameter, value))
                        elif value in passed:
                            values.append(getattr(value, "_handle", value))
                    grid = grid_for(**options) if len(values) == len(args) else None
                except (Mismatch, TypeError):
                    pass  # The long way has the message.
            if grid is None:
                return fallback(*args, **options)
            return self._dispatch(code, values, grid)

        return shortcut

    def _stage(self, hosted: list[tuple[Parameter, list[Any]]]) -> tuple[list[Any], list[Callable[[], None]]]:
        made: dict[object, Any] = {}
        staged, returns = [], []
        for parameter, levels in hosted:
            # An array that is both read and written gets two buffers, as WebGPU demands.
            key = arguments.extent(levels[0]), parameter.writable, parameter.kind, len(levels)
            if key not in made:
                made[key], copy_back = (
                    self._staged_buffer(levels[0])
                    if parameter.kind == "buffer"
                    else self._staged_image(parameter, levels)
                )
                returns += [copy_back] if parameter.writable else []
            staged.append((parameter.binding, made[key]))
        return staged, returns

    def _staged_buffer(self, array: Any) -> tuple[Any, Callable[[], None]]:
        buffer, _ = self._device.allocate(array.nbytes)
        self._device.write(buffer, array)
        return buffer, lambda: self._device.read(buffer, array)

    def _staged_image(self, parameter: Parameter, levels: list[Any]) -> tuple[Any, Callable[[], None]]:
        device, top = self._device.native, levels[0]
        usage = f"{'STORAGE' if parameter.kind == 'surface' else 'TEXTURE'}_BINDING|COPY_SRC|COPY_DST"
        texture = device.create_texture(size=_size(top), format=_format(top), usage=usage, mip_level_count=len(levels))
        for index, level in enumerate(levels):
            device.queue.write_texture({"texture": texture, "mip_level": index}, level, _rows(level), _size(level))

        def copy_back() -> None:
            arguments.fill(top, device.queue.read_texture({"texture": texture}, _rows(top), _size(top)))

        return texture, copy_back


def _format(image: Any) -> str:
    return f"{_CHANNELS[(*image.shape, 1)[2]]}32{_TEXELS[image.dtype.name][0]}"


def _size(image: Any) -> tuple[int, int, int]:
    return image.shape[1], image.shape[0], 1


def _rows(image: Any) -> dict[str, int]:
    return {"bytes_per_row": image.nbytes // len(image)}
