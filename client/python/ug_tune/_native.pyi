from collections.abc import Callable
from typing import Any, Literal

version: str

def load(
    how: Literal["tune", "start", "lookup"],
    server: str,
    kernel: tuple[bool, str, dict[str, int], str, int, int],
    options: tuple[str, float, int, int, bool, bool, int, int],
    on_progress: Callable[[str, float, float, float, int], None],
    /,
) -> object | None: ...
def describe(function: object, /) -> tuple[list[tuple[Any, ...]], tuple[Any, ...]]: ...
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
