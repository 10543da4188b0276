from collections.abc import Callable
from typing import Any, Literal

version: str

_Fields = tuple[Any, ...]
_Sample = tuple[str, tuple[int, ...], bytes]

def load(
    how: Literal["tune", "start", "lookup", "default", "best"],
    server: str,
    kernel: tuple[bool, str, dict[str, int | tuple[int, int]], dict[str, str], str, int, int],
    options: tuple[str, float, int, int, bool, bool, int, int, bool, dict[str, _Sample]],
    on_progress: Callable[[str, float, float, float, int], None],
    /,
) -> object | None: ...
def save(function: object, path: bytes, /) -> None: ...
def load_saved(path: bytes, server: str, /) -> object: ...
def serialize(function: object, /) -> bytes: ...
def deserialize(data: bytes, /) -> object: ...
def fingerprint(function: object, /) -> str: ...
def describe(function: object, /) -> tuple[tuple[_Fields, ...], tuple[_Fields, ...], _Fields]: ...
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
