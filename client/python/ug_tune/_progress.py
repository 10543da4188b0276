"""A line that shows how a search is going."""

import shutil
import sys
from typing import Any, Self


def _notebook_display() -> Any:
    """IPython's `display`, if this runs in a notebook's kernel."""
    ipython = sys.modules.get("IPython")
    if ipython is None or getattr(ipython.get_ipython(), "kernel", None) is None:
        return None
    return ipython.display.display


class ProgressLine:
    def __init__(self, wanted: bool | None) -> None:
        self._display = _notebook_display()
        on_terminal = sys.stderr is not None and sys.stderr.isatty()
        self._wanted = (on_terminal or self._display is not None) if wanted is None else wanted
        self._handle: Any = None
        self._text = ""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._text and self._handle is None:
            print(file=sys.stderr)

    def update(
        self,
        phase: str,
        seconds: float,
        best_us: float,
        default_us: float,
        timed: int,
        part: str = "",
        done: int = 0,
        parts: int = 0,
    ) -> None:
        text = f"ug-tune: {phase} {seconds:.1f} s"
        if best_us > 0:
            text += f", best {best_us:.4g} us ({default_us / best_us:.2f}x), {timed} timed"
        if part:
            text += f", `{part}`" + (f" ({done + 1} of {parts})" if done < parts else "")
        if not self._wanted or phase == "starting" or text == self._text:
            return
        self._text = text
        if self._display is None:
            # A line that wraps could not be taken back.
            shown = text[: shutil.get_terminal_size().columns - 1]
            print(f"\r{shown}\x1b[K", end="", file=sys.stderr, flush=True)
        elif self._handle is None:
            self._handle = self._display({"text/plain": text}, raw=True, display_id=True)
        else:
            self._handle.update({"text/plain": text}, raw=True)
