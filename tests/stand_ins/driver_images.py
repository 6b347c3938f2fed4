"""The stand-in driver's images. A texture or a surface is its list of levels, each a NumPy array."""

import ctypes

import numpy as np
from cuda.bindings import driver as real

Status = real.CUresult
OK = Status.CUDA_SUCCESS
LEGACY_STREAM = 1


class Images:
    def cuMipmappedArrayCreate(self, shape, level_count):
        dtype = {"FLOAT": "f", "SIGNED_INT32": "i", "UNSIGNED_INT32": "I"}[
            shape.Format.name.removeprefix("CU_AD_FORMAT_")
        ]
        sizes = [(max(1, shape.Height >> level), max(1, shape.Width >> level)) for level in range(level_count)]
        return OK, real.CUmipmappedArray(self._new([np.zeros((*size, shape.NumChannels), dtype) for size in sizes]))

    def cuMipmappedArrayGetLevel(self, chain, level):
        return OK, real.CUarray(int(chain) << 8 | level)

    def _level(self, handle):
        return self.objects[int(handle) >> 8][int(handle) & 0xFF]

    def cuMemcpy2D(self, copy):
        self.finish(LEGACY_STREAM)
        is_upload = copy.srcMemoryType == real.CUmemorytype.CU_MEMORYTYPE_HOST
        level = self._level(copy.dstArray if is_upload else copy.srcArray)
        pitch = copy.srcPitch if is_upload else copy.dstPitch
        if (copy.Height, copy.WidthInBytes, pitch) != (len(level), level[0].nbytes, level[0].nbytes):
            return (Status.CUDA_ERROR_INVALID_VALUE,)
        if is_upload:
            ctypes.memmove(level.ctypes.data, int(copy.srcHost), level.nbytes)
        else:
            ctypes.memmove(int(copy.dstHost), level.ctypes.data, level.nbytes)
        return (OK,)

    def cuSurfObjectCreate(self, resource):
        return OK, self._new([self._level(resource.res.array.hArray)])

    def cuTexObjectCreate(self, resource, sampling, view):
        return OK, self._new(self.objects[int(resource.res.mipmap.hMipmappedArray)])

    def cuMipmappedArrayDestroy(self, handle):
        return self._destroy(handle)

    cuSurfObjectDestroy = cuTexObjectDestroy = cuMipmappedArrayDestroy
