"""Which operators fell back, and where the time goes."""

import contextlib
import time
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

import torch

MOST_STEPS_SHOWN = 10


@dataclass(frozen=True)
class Fallback:
    operator: str
    reason: str


def list_fallbacks(fallbacks: Iterable[Fallback]) -> list[str]:
    return [f"{n} x {each.operator}: {each.reason}" for each, n in Counter(fallbacks).most_common()]


@dataclass
class Profile:
    """Seconds, added up over the calls."""

    kernels: dict[str, float] = field(default_factory=dict)
    fallbacks: dict[str, float] = field(default_factory=dict)
    # On a CPU: for each kernel, those of its distinct parts, each named for its first step.
    parts: dict[str, dict[str, float]] = field(default_factory=dict)

    def add_fallback(self, name: str, seconds: float) -> None:
        self.fallbacks[name] = self.fallbacks.get(name, 0) + seconds

    def add_kernel(
        self, name: str, seconds: float, steps: Iterable[tuple[str, int, float]]
    ) -> None:
        self.kernels[name] = self.kernels.get(name, 0) + seconds
        first: dict[int, str] = {}
        for step, number, time_us in steps:
            parts, part = self.parts.setdefault(name, {}), first.setdefault(number, step)
            parts[part] = parts.get(part, 0) + time_us / 1e6

    def __str__(self) -> str:
        rows = [(s, f"kernel {name}", self.parts.get(name, {})) for name, s in self.kernels.items()]
        rows += [(s, f"ATen {name}", {}) for name, s in self.fallbacks.items()]
        whole = sum(row[0] for row in rows) or 1
        lines = []
        for seconds, name, parts in sorted(rows, key=lambda row: -row[0]):
            slowest = sorted(parts, key=lambda part: -parts[part])[:MOST_STEPS_SHOWN]
            shown = [(seconds, name), *((parts[p], f"  {p}") for p in slowest if len(parts) > 1)]
            lines += [f"{s * 1e3:10.3f} ms {s / whole:4.0%}  {what}" for s, what in shown]
        return "\n".join(lines)


active_profiles: list[Profile] = []


def now() -> float:
    """Once the GPU's work so far is done."""
    if torch.cuda.is_initialized():
        torch.cuda.synchronize()
    return time.perf_counter()


@contextlib.contextmanager
def profile() -> Iterator[Profile]:
    """Times each kernel and each fallback of the compiled graphs that run inside it."""
    active_profiles.append(Profile())
    try:
        yield active_profiles[-1]
    finally:
        active_profiles.pop()
