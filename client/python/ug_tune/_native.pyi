from collections.abc import Callable
from typing import Any, Literal

version: str

_Fields = tuple[Any, ...]
_Kernel = tuple[
    bool, str, dict[str, int | tuple[int, int]], dict[str, str], dict[str, str], str, int, int
]
_Names = tuple[str, ...]
_Sample = tuple[str, tuple[int, ...], bytes]

def load(
    how: Literal["tune", "start", "lookup", "default", "best"],
    server: str,
    kernel: _Kernel,
    options: tuple[str, float, int, int, bool, bool, int, int, bool, dict[str, _Sample]],
    on_progress: Callable[[str, float, float, float, int, str, int, int], None],
    /,
) -> object | None: ...
def save(function: object, path: bytes, /) -> None: ...
def load_saved(path: bytes, server: str, /) -> object: ...
def serialize(function: object, /) -> bytes: ...
def deserialize(data: bytes, /) -> object: ...
def fingerprint(function: object, /) -> str: ...
def source(function: object, /) -> dict[str, Any]: ...
def differentiate(
    server: str, kernel: _Kernel | object, wanted: _Names, given: _Names, save: bool, /
) -> tuple[str, str, _Names, tuple[tuple[str, str], ...]]: ...
def describe(
    function: object, /
) -> tuple[tuple[_Fields, ...], tuple[_Fields, ...], tuple[_Fields, ...], _Fields]: ...
def at_sizes(
    function: object, sizes: tuple[int, ...], /
) -> tuple[tuple[tuple[int, ...], ...], int]: ...
def wait(function: object, seconds: float, /) -> bool: ...
def launch(
    function: object,
    arguments: list[Any],
    stream: int = 0,
    gpu: int = -1,
    workspace: int = 0,
    workspace_bytes: int = 0,
    /,
) -> None: ...
def time_steps(function: object, arguments: list[Any], /) -> tuple[tuple[str, int, float], ...]: ...
def bind(function: object, arguments: list[Any], /) -> object: ...
