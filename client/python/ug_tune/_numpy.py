"""Calls on numpy arrays."""

import math
import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from ._native import launch
from ._shapes import Buffer, Shapes
from ._signature import Info, Parameter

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


def _require_cpu(info: Info) -> None:
    if info.on_gpu:
        raise TypeError(
            f'`{info.name}` runs on a GPU: pass CUDA tensors, or tune it with device="cpu"'
        )


def require_array(parameter: Parameter, array: Any, info: Info) -> None:
    """Of any shape."""
    _require_cpu(info)
    name, dtype = parameter.name, np.dtype(DTYPES[parameter.dtype])
    if not isinstance(array, np.ndarray):
        raise TypeError(f"`{name}` is a {type(array).__name__}, and needs a numpy array")
    if array.dtype != dtype and (parameter.dtype, array.dtype.name) != ("bf16", "bfloat16"):
        raise TypeError(f"`{name}` holds {array.dtype}, and needs {dtype}")


class NumpyCaller:
    def __init__(self, function: object, info: Info) -> None:
        _require_cpu(info)
        self._function = function
        self._info = info
        self._shapes = Shapes(function, info, lambda parameter: np.dtype(DTYPES[parameter.dtype]))

    def call(self, arguments: list[Any], launch: Callable[..., Any] = launch) -> Any:
        """Fills in the outputs that are None."""
        for buffer in (self._shapes.fixed or self._shapes.of(arguments))[0]:
            i, parameter, dtype, shape = buffer
            array = arguments[i]
            if array is None and not parameter.input:
                arguments[i] = self._allocate(buffer)
            elif type(array) is not np.ndarray or array.dtype is not dtype or array.shape != shape:
                self._examine(buffer, arguments)
        return launch(self._function, arguments)

    def _allocate(self, buffer: Buffer) -> Any:
        _, parameter, dtype, shape = buffer
        make = np.zeros if parameter.partly_written else np.empty
        alignment = self._info.alignment
        if alignment <= NUMPY_ALIGNMENT:
            return make(shape, dtype)
        size = math.prod(shape) * dtype.itemsize
        room = make(size + alignment, np.uint8)
        return room[-room.ctypes.data % alignment :][:size].view(dtype).reshape(shape)

    def _examine(self, buffer: Buffer, arguments: list[Any]) -> None:
        require_array(buffer[1], arguments[buffer[0]], self._info)
        self._shapes.require(buffer, arguments)


def sample_of(name: str, value: Any) -> tuple[str, tuple[int, ...], bytes]:
    """The type, shape and dense bytes of an array, a tensor or a number."""
    torch = sys.modules.get("torch")
    if torch is not None and isinstance(value, torch.Tensor):
        value = value.detach().cpu().resolve_neg()
        value = (value.view(torch.uint16) if value.dtype == torch.bfloat16 else value).numpy()
    array = np.asarray(value)
    dtypes = {numpy: own for own, numpy in DTYPES.items()} | {"bfloat16": "bf16"}
    if array.dtype.name not in dtypes or not array.dtype.isnative:
        raise TypeError(f"the sample of `{name}` holds {array.dtype}, which no kernel takes")
    return dtypes[array.dtype.name], array.shape, array.tobytes()
