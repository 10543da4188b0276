"""Times several calls in turns, so that the machine's drift is the same for all."""

import statistics
import time
from collections.abc import Callable
from typing import Any

# The first half of a turn is not counted: it warms the caches, and lets the threads of the
# contender before stop spinning.
TURN_S = 0.04
Call = Callable[[], Any]


def time_in_turns(calls: dict[str, Call], rounds: int) -> dict[str, float]:
    """The median microseconds of each."""
    samples: dict[str, list[float]] = {name: [] for name in calls}
    for _ in range(rounds):
        for name, call in calls.items():
            times: list[float] = []
            end = time.perf_counter() + TURN_S
            while (start := time.perf_counter()) < end or len(times) < 2:
                call()
                times.append((time.perf_counter() - start) * 1e6)
            samples[name] += times[len(times) // 2 :]
    return {name: statistics.median(times) for name, times in samples.items()}
