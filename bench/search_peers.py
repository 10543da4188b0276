"""Four workloads in the peers that search for a schedule, as we do: tinygrad and Halide.

Each takes the inputs and gives a call, which returns a function that fetches the result.
"""

import itertools
import os
import time
import timeit
from collections.abc import Callable
from pathlib import Path
from typing import Any

from workloads import THREADS

# Both read these as they load.
os.environ.update(DEV="CPU", BEAM="2", IGNORE_BEAM_CACHE="1", HL_NUM_THREADS=str(THREADS))

import halide as hl  # noqa: E402
import numpy as np  # noqa: E402
from tinygrad import Tensor, TinyJit  # noqa: E402

IN_TINYGRAD: dict[str, Callable[..., Any]] = {
    "conv3x3": lambda x, f, bias: x.conv2d(f, bias, padding=1).relu(),
    "l1_distance": lambda p, q: (p[:, None] - q).abs().sum(2),
    "matmul": lambda a, b: a @ b,
    "softmax": lambda x: x.softmax(1),
}


def tinygrad_beam(name: str, inputs: list[Any]) -> Callable[[], Any]:
    tensors = [Tensor(value.copy()).realize() for value in inputs]
    jitted = TinyJit(lambda *values: IN_TINYGRAD[name](*values).realize())

    def call() -> Any:
        result = jitted(*tensors)
        result.uop.buffer.allocator.dev.synchronize()
        return result.numpy

    for _ in range(3):  # It searches, then records, then replays.
        call()
    return call


def in_halide(name: str, inputs: list[Any]) -> Any:
    """Halide lists a buffer's dimensions from the innermost."""
    a, b, c = (hl.Var(axis) for axis in "abc")
    first, second = inputs[0], inputs[-1]
    result, total = hl.Func("result"), hl.Func("total")
    if name == "conv3x3":
        n, padded = hl.Var("n"), hl.BoundaryConditions.constant_exterior(first, hl.f32(0))
        r = hl.RDom([(0, 3), (0, 3), (0, first.dim(2).extent())])
        total[a, b, c, n] += padded[a + r.x - 1, b + r.y - 1, r.z, n] * inputs[1][r.x, r.y, r.z, c]
        result[a, b, c, n] = hl.max(total[a, b, c, n] + inputs[2][c], 0)
        return result
    r = hl.RDom([(0, first.dim(0).extent())])
    if name == "softmax":
        top, power = hl.Func("top"), hl.Func("power")
        top[b] = hl.f32(float("-inf"))
        top[b] = hl.max(top[b], first[r.x, b])
        power[a, b] = hl.exp(first[a, b] - top[b])
        total[b] += power[r.x, b]
        result[a, b] = power[a, b] * (1 / total[b])
        return result
    if name == "matmul":
        total[a, b] += first[r.x, b] * second[a, r.x]
    else:
        total[a, b] += hl.abs(first[r.x, b] - second[r.x, a])
    result[a, b] = total[a, b]
    return result


def halide_search(name: str, inputs: list[Any], like: Any, seconds: float) -> Callable[[], Any]:
    """The fastest of the autoschedulers' own answers, and of Adams2019's random variations."""
    for plugin in ("adams2019", "mullapudi2016"):
        hl.load_plugin(str(next(Path(hl.__file__).parent.rglob(f"libautoschedule_{plugin}.so"))))
    target = hl.get_host_target()
    output = np.empty_like(like)
    buffers, room = [hl.Buffer(value) for value in inputs], hl.Buffer(output)

    def build(scheduler: str, **settings: int) -> Callable[[], Any]:
        result = in_halide(name, buffers)
        for axis, extent in zip(result.args(), reversed(output.shape), strict=True):
            result.set_estimate(axis, 0, extent).bound(axis, 0, extent)
        pipeline = hl.Pipeline(result)
        extra = {key: str(value) for key, value in {"parallelism": THREADS, **settings}.items()}
        pipeline.apply_autoscheduler(target, hl.AutoschedulerParams(scheduler, extra))
        compiled = pipeline.compile_to_callable([], target)

        def call() -> Any:
            compiled(room)
            return lambda: output

        return call

    def speed(call: Callable[[], Any]) -> float:
        return min(timeit.repeat(call, number=1, repeat=5))

    end = time.monotonic() + seconds
    best = min(build("Adams2019"), build("Mullapudi2016"), key=speed)
    for seed in itertools.takewhile(lambda _: time.monotonic() < end, itertools.count()):
        varied = build("Adams2019", beam_size=1, random_dropout=1, random_dropout_seed=seed)
        best = min(best, varied, key=speed)
    return best
