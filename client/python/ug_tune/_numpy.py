"""Calls on numpy arrays."""

import math
from typing import Any

import numpy as np

from ._native import launch
from ._signature import Info, Parameter, require_shape

# numpy has no bfloat16, so its bits stand for it.
DTYPES = {
    "f16": "float16",
    "bf16": "uint16",
    "f32": "float32",
    "f64": "float64",
    "i8": "int8",
    "u8": "uint8",
    "i16": "int16",
    "i32": "int32",
    "u32": "uint32",
    "i64": "int64",
    "bool": "bool",
}
NUMPY_ALIGNMENT = 16


class NumpyCaller:
    def __init__(self, function: object, info: Info) -> None:
        if info.on_gpu:
            raise TypeError(
                f'`{info.name}` runs on a GPU: pass CUDA tensors, or tune it with device="cpu"'
            )
        self._function = function
        self._info = info
        self._buffers = [
            (i, p, np.dtype(DTYPES[p.dtype]), p.shape)
            for i, p in enumerate(info.parameters)
            if not p.scalar
        ]

    def call(self, arguments: list[Any]) -> None:
        """Fills in the outputs that are None."""
        for i, parameter, dtype, shape in self._buffers:
            array = arguments[i]
            if array is None and not parameter.input:
                arguments[i] = self._allocate(parameter, dtype)
            elif type(array) is not np.ndarray or array.dtype is not dtype or array.shape != shape:
                self._examine(parameter, dtype, array)
        launch(self._function, arguments)

    def _allocate(self, parameter: Parameter, dtype: np.dtype[Any]) -> Any:
        make = np.zeros if parameter.partly_written else np.empty
        alignment = self._info.alignment
        if alignment <= NUMPY_ALIGNMENT:
            return make(parameter.shape, dtype)
        size = math.prod(parameter.shape) * dtype.itemsize
        room = make(size + alignment, np.uint8)
        return room[-room.ctypes.data % alignment :][:size].view(dtype).reshape(parameter.shape)

    def _examine(self, parameter: Parameter, dtype: np.dtype[Any], array: Any) -> None:
        name = parameter.name
        if not isinstance(array, np.ndarray):
            raise TypeError(f"`{name}` is a {type(array).__name__}, and needs a numpy array")
        if array.dtype != dtype and (parameter.dtype, array.dtype.name) != ("bf16", "bfloat16"):
            raise TypeError(f"`{name}` holds {array.dtype}, and needs {dtype}")
        require_shape(self._info, parameter, array.shape)
