"""What a loaded kernel takes and gives."""

from dataclasses import dataclass, replace

from . import _native


@dataclass(frozen=True)
class Parameter:
    """With run-time sizes, `shape` is the largest. `lengths` and `strides` are in the notation."""

    name: str
    dtype: str
    shape: tuple[int, ...]
    scalar: bool
    input: bool
    output: bool
    partly_written: bool
    lengths: tuple[str, ...] = ()
    strides: tuple[str, ...] = ()
    constant: bool = False


@dataclass(frozen=True)
class Size:
    """One that each call reads from this dimension of this parameter."""

    name: str
    range: range
    typical: int
    parameter: int
    dimension: int


@dataclass(frozen=True)
class Part:
    """One of a graph's distinct kernels. Each call runs it `count` times.

    The times are of one step, alone. They are 0 if it was never timed.
    """

    name: str
    key: str
    count: int
    tuned: bool
    time_us: float
    default_time_us: float


@dataclass(frozen=True)
class Step:
    """`part` is None if the kernel is no graph."""

    name: str
    part: Part | None
    time_us: float


@dataclass(frozen=True)
class Info:
    """The fields from `key` to `default_time_us` are set only if it is `tuned`."""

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
    sizes: tuple[Size, ...] = ()
    noisy: bool = False
    parts: tuple[Part, ...] = ()


def describe(function: object) -> Info:
    parameters, sizes, parts, (*rest, noisy) = _native.describe(function)
    info = Info(tuple(Parameter(*fields) for fields in parameters), *rest)
    each = tuple(Size(name, range(a, b), *more) for name, a, b, *more in sizes)
    return replace(info, sizes=each, noisy=noisy, parts=tuple(Part(*part) for part in parts))
