"""From a kernel's source to a callable."""

import operator
import os
from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from typing import Any, Literal, TypedDict, Unpack

from . import _native
from ._gradient import names_in
from ._kernel import Kernel
from ._numpy import sample_of
from ._progress import ProgressLine

Source = str | os.PathLike[str]
# A range makes a size a run-time one.
Sizes = Mapping[str, int | range]


class Choices(TypedDict, total=False):
    """As the CLI's flags. `kernel` is -k, and `server` defaults to $UG_TUNE_SERVER."""

    kernel: str
    grid: int
    block: int
    trials: int
    seed: int
    force: bool
    tf32: bool
    threads: int
    align: int
    server: str
    deterministic: bool
    define: Mapping[str, str | float]
    strides: Mapping[str, Sequence[int | str] | str]
    samples: Mapping[str, Any]


def is_path(source: Source) -> bool:
    """Notation text has braces."""
    return not isinstance(source, str) or ("{" not in source and "\n" not in source)


def size_value(name: str, size: int | range) -> int | tuple[int, int]:
    """A number, or a range's start and stop."""
    if not isinstance(size, range):
        return size
    if size.step != 1:
        raise ValueError(f"the range of `{name}` must have a step of 1")
    return size.start, size.stop


def _count(choices: Choices, name: str, bits: int = 32) -> int:
    value = operator.index(choices.get(name, 0))  # type: ignore[arg-type]
    if not 0 <= value < 1 << bits:
        raise ValueError(f"`{name}` cannot be {value}")
    return value


def _kernel_of(source: Source, sizes: Sizes | None, choices: Choices) -> "_native._Kernel":
    if unknown := choices.keys() - Choices.__annotations__.keys():
        raise TypeError(f"unknown option `{min(unknown)}`")
    values = {size: size_value(size, value) for size, value in (sizes or {}).items()}
    strides = {
        buffer: each if isinstance(each, str) else ", ".join(map(str, each))
        for buffer, each in choices.get("strides", {}).items()
    }
    defined = {key: str(value) for key, value in choices.get("define", {}).items()}
    launch = _count(choices, "grid"), _count(choices, "block")
    return (
        is_path(source),
        os.fspath(source),
        values,
        strides,
        defined,
        choices.get("kernel", ""),
        *launch,
    )


def _load(
    how: Literal["tune", "start", "lookup", "default", "best"],
    source: Source,
    device: str,
    budget: float,
    sizes: Sizes | None,
    choices: Choices,
    progress: bool | None,
) -> object | None:
    count = partial(_count, choices)
    force, tf32 = choices.get("force", False), choices.get("tf32", False)
    samples = {key: sample_of(key, value) for key, value in choices.get("samples", {}).items()}
    with ProgressLine(progress) as line:
        return _native.load(
            how,
            choices.get("server", ""),
            _kernel_of(source, sizes, choices),
            (
                str(device),
                budget,
                count("trials"),
                count("seed", 64),
                force,
                tf32,
                count("threads"),
                count("align"),
                choices.get("deterministic", False),
                samples,
            ),
            line.update,
        )


def tune(
    source: Source,
    device: str = "auto",
    budget: float = 20,
    sizes: Sizes | None = None,
    *,
    wait: bool = True,
    progress: bool | None = None,
    **choices: Unpack[Choices],
) -> Kernel:
    """Searches for `budget` seconds, or answers from the cache.

    `source` is a file's path, or notation text. With `wait=False`, the kernel runs its default
    schedule until a search in the background ends. By default, progress shows in a terminal or a
    notebook. Ctrl-C keeps the best so far.
    """
    kernel = Kernel(
        _load("tune" if wait else "start", source, device, budget, sizes, choices, progress)
    )
    search = {"budget": budget, "trials": choices.get("trials", 0), "seed": choices.get("seed", 0)}
    kernel._gradients.search = search | {"wait": wait, "progress": progress}
    return kernel


def lookup(
    source: Source,
    device: str = "auto",
    sizes: Sizes | None = None,
    **choices: Unpack[Choices],
) -> Kernel | None:
    """The cache's winner, if it has one. This never searches."""
    function = _load("lookup", source, device, 0, sizes, choices, False)
    return None if function is None else Kernel(function)


def compile(
    source: Source,
    device: str = "auto",
    sizes: Sizes | None = None,
    *,
    schedule: Literal["default", "best"] = "default",
    **choices: Unpack[Choices],
) -> Kernel:
    """Builds a kernel with no search. "best" is the cache's, or the default where it has none."""
    if schedule not in ("default", "best"):
        raise ValueError(f'`schedule` is "default" or "best", not {schedule!r}')
    return Kernel(_load(schedule, source, device, 0, sizes, choices, False))


def grad(
    source: Source,
    sizes: Sizes | None = None,
    *,
    wanted: Iterable[str] | None = None,
    given: Iterable[str] | None = None,
    **choices: Unpack[Choices],
) -> str:
    """What `ug-tune grad` prints: the kernel NAME_grad, in the notation."""
    kernel = _kernel_of(source, sizes, choices)
    server = choices.get("server", "")
    return _native.differentiate(server, kernel, names_in(wanted), names_in(given), False)[0]


def load(path: str | os.PathLike[str], *, server: str = "") -> Kernel:
    """What `Kernel.save` wrote. This needs no daemon or compiler.

    The file holds native code: load only what you trust. `server` only builds new layouts.
    """
    return Kernel(_native.load_saved(os.fsencode(path), server))
