"""Times calls from Python of a kernel that has almost nothing to do. It needs numpy and torch."""

import statistics
import timeit
from collections.abc import Callable

import numpy as np
import torch

import ug_tune

MOST_US = 10
ADD = "kernel add(a: f32[16], b: f32[16]) -> (c: f32[16]) {\naxis i: 16\nc[i] = a[i] + b[i]\n}"


def microseconds(call: Callable[[], object]) -> float:
    return statistics.median(timeit.repeat(call, number=10_000, repeat=9)) * 100


def main() -> int:
    add = ug_tune.tune(ADD, "cpu", trials=1)
    operator = add.torch_op()
    a, b, c = np.ones((3, 16), np.float32)
    x, y, z = (torch.ones(16) for _ in range(3))
    direct = {
        "numpy": microseconds(lambda: add(a, b)),
        "numpy, out=": microseconds(lambda: add(a, b, out=c)),
        "torch": microseconds(lambda: add(x, y)),
        "torch, out=": microseconds(lambda: add(x, y, out=z)),
    }
    others = {
        "as a torch operator": microseconds(lambda: operator(x, y)),
        "torch.add itself": microseconds(lambda: torch.add(x, y)),
    }
    for name, time_us in (direct | others).items():
        print(f"{name:20} {time_us:5.1f} us")
    return 0 if max(direct.values()) < MOST_US else 1


if __name__ == "__main__":
    raise SystemExit(main())
