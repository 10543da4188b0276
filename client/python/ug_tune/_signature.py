"""What a loaded kernel takes and gives."""

import math
from dataclasses import dataclass
from typing import Any

from . import _native


@dataclass(frozen=True)
class Parameter:
    name: str
    dtype: str
    shape: tuple[int, ...]
    scalar: bool
    input: bool
    output: bool
    partly_written: bool


@dataclass(frozen=True)
class Info:
    """The fields from `key` on are set only if it is `tuned`."""

    parameters: tuple[Parameter, ...]
    name: str
    open_ended: bool
    on_gpu: bool
    alignment: int
    workspace_bytes: int
    schedule: str
    tuned: bool
    cached: bool
    key: str
    device: str
    time_us: float
    default_time_us: float


def describe(function: object) -> Info:
    parameters, rest = _native.describe(function)
    return Info(tuple(Parameter(*fields) for fields in parameters), *rest)


def require_shape(info: Info, parameter: Parameter, shape: Any) -> None:
    if info.open_ended:
        if math.prod(shape) < math.prod(parameter.shape):
            raise ValueError(
                f"`{parameter.name}` has {math.prod(shape)} elements, "
                f"and needs at least {math.prod(parameter.shape)}"
            )
    elif shape != parameter.shape:
        raise ValueError(
            f"`{parameter.name}` has the shape {tuple(shape)}, and the kernel was tuned for "
            f"{parameter.shape}; tune it with other `sizes`"
        )
