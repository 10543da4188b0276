"""Times kernels that were tuned once for 1 to 2,048 rows, beside ones tuned for each number.

Both are called from Python, in turns. It needs numpy, and build/python on PYTHONPATH.
"""

import argparse
import statistics
from functools import partial

import numpy as np
from turns import time_in_turns
from workloads import BENCH

import ug_tune

SOURCE = BENCH / "data_kernels" / "rows.ug"
KERNELS = ["linear", "layer_norm", "softmax", "attention"]
ROWS = [1, 7, 64, 333, 2048]
MOST_ON_AVERAGE, MOST_ANYWHERE = 1.10, 1.25


def ratio_at(rows: int, name: str, once: ug_tune.Kernel, budget: float, rounds: int) -> float:
    fixed = ug_tune.tune(SOURCE, "cpu", budget, {"T": rows}, kernel=name)
    draw = partial(np.random.default_rng(0).standard_normal, dtype=np.float32)
    inputs = [draw(tuple(p.shape)) for p in fixed.info.parameters if p.input]
    out = fixed(*inputs)
    if not np.allclose(once(*inputs), out, rtol=0, atol=1e-4 * float(np.abs(out).max())):
        raise RuntimeError(f"{name}: the two results differ at {rows} rows")
    calls = {"once": partial(once, *inputs, out=out), "fixed": partial(fixed, *inputs, out=out)}
    times = time_in_turns(dict(calls), rounds)
    return times["once"] / times["fixed"]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("chosen", nargs="*", help=", ".join(KERNELS))
    parser.add_argument("--budget", type=float, default=20, help="seconds for a whole range")
    parser.add_argument("--fixed-budget", type=float, default=20, help="seconds for one size")
    parser.add_argument("--rounds", type=int, default=12, help="turns for each contender")
    options = parser.parse_args()
    print(f"| Kernel | Pieces | {' | '.join(map(str, ROWS))} | Geometric mean |")
    print("| --- " * (len(ROWS) + 3) + "|")
    met = True
    for name in options.chosen or KERNELS:
        once = ug_tune.tune(SOURCE, "cpu", options.budget, kernel=name)
        ratios = [ratio_at(n, name, once, options.fixed_budget, options.rounds) for n in ROWS]
        mean = statistics.geometric_mean(ratios)
        pieces = max(once.info.schedule.count("when "), 1)
        cells = " | ".join(f"{ratio:.2f}" for ratio in [*ratios, mean])
        print(f"| {name} | {pieces} | {cells} |", flush=True)
        met &= mean <= MOST_ON_AVERAGE and max(ratios) <= MOST_ANYWHERE
    return 0 if met else 1


if __name__ == "__main__":
    raise SystemExit(main())
