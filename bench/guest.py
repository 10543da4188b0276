"""Times kernels as guests: on an idle machine, on a busy one, and between PyTorch's operators.

Each build's library runs its own default schedules in a process of its own, and they take turns.
It needs numpy and torch.
"""

import argparse
import multiprocessing
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from multiprocessing.connection import Connection
from pathlib import Path

from workloads import BENCH, NAMES, THREADS, Cli

MOST_IDLE_LOSS = 1.02
MOST_BUSY_RATIO = 2
BUSY_PROCESSES_A_CORE = 4
PRODUCTS = [128, 256, 512]
# A workload, the side of a product or 0, and the most threads or 0.
Case = tuple[str, int, int]


def default_schedule(cli: Cli, case: Case) -> Callable[[], object]:
    import peers
    import torch

    import ug_tune

    name, side, threads = case
    sizes = dict.fromkeys("MNK", side) if side else {}
    path = BENCH / "workloads" / f"{name}.ug"
    if hasattr(ug_tune, "compile"):
        kernel = ug_tune.compile(path, "cpu", sizes, threads=threads)
    else:
        kernel = ug_tune.tune(path, "cpu", 600, sizes, threads=threads, wait=False)
        cli.text("cancel", "--all")
    assert not kernel.info.tuned
    flags = [f"-D{size}={value}" for size, value in sizes.items()]
    parameters = cli.parameters([str(path), *flags])
    torch.manual_seed(0)
    values = [(p, peers.make_argument(p, "cpu")) for p in parameters]
    inputs = [value for p, value in values if p.is_input]
    outputs = [value for p, value in values if not p.is_input]
    return lambda: kernel(*inputs, out=outputs)


def serve(build: Path, pipe: Connection) -> None:
    """Answers a case, a number of seconds and a flag with the microseconds of each call."""
    sys.path.insert(0, str(build / "python"))
    import torch

    cli = Cli(build / "bin")
    calls: dict[Case, Callable[[], object]] = {}
    x = torch.ones(1 << 17)
    with tempfile.TemporaryDirectory() as folder:
        os.environ["UG_TUNE_HOME"] = folder
        while request := pipe.recv():
            case, seconds, between_operators = request
            if case not in calls:
                calls[case] = default_schedule(cli, case)
            # Those that made the inputs, or another turn's, stop spinning.
            time.sleep(0.02)
            times: list[float] = []
            end = time.perf_counter() + seconds
            while (start := time.perf_counter()) < end or len(times) < 2:
                if between_operators:
                    x.neg_()
                calls[case]()
                times.append((time.perf_counter() - start) * 1e6)
            pipe.send(times)
        cli.text("stop")


class Build:
    def __init__(self, folder: Path) -> None:
        context = multiprocessing.get_context("spawn")
        self._pipe, theirs = context.Pipe()
        self._process = context.Process(target=serve, args=(folder.resolve(), theirs))
        self._process.start()
        theirs.close()

    def times(self, case: Case, seconds: float, between_operators: bool = False) -> list[float]:
        self._pipe.send((case, seconds, between_operators))
        times: list[float] = self._pipe.recv()
        return times

    def close(self) -> None:
        self._pipe.send(None)
        self._process.join()


def medians(builds: list[Build], case: Case, rounds: int, between_operators: bool) -> list[float]:
    """The first half of a turn warms the caches."""
    samples: list[list[float]] = [[] for _ in builds]
    for _ in range(rounds):
        for build, kept in zip(builds, samples, strict=True):
            times = build.times(case, 0.04, between_operators)
            kept += times[len(times) // 2 :]
    return [statistics.median(kept) for kept in samples]


def compare(builds: list[Build], cases: list[Case], rounds: int, between_operators: bool) -> float:
    """Gives the geometric mean of this build's time over the other's."""
    ratios = []
    for case in cases:
        times = medians(builds, case, rounds, between_operators)
        ratios.append(times[0] / times[-1])
        columns = "".join(f"{us:10.1f} us" for us in times)
        print(f"{case[0]:18}{case[1] or '':>4}{columns}{ratios[-1]:7.3f}", flush=True)
    print(f"geometric mean {statistics.geometric_mean(ratios):.3f}")
    return statistics.geometric_mean(ratios)


@contextmanager
def busy_machine() -> Iterator[None]:
    loop = ["sh", "-c", "while :; do :; done"]
    processes = [subprocess.Popen(loop) for _ in range(BUSY_PROCESSES_A_CORE * THREADS)]
    try:
        yield
    finally:
        for process in processes:
            process.kill()
            process.wait()


def under_load(builds: list[Build], rounds: int) -> float:
    """Gives this build's worst ratio. Means count, since a median hides the calls that stall."""
    worst = 0.0
    for side in PRODUCTS:
        samples: dict[tuple[Build, Case], list[float]] = {
            (build, ("matmul", side, threads)): [] for build in builds for threads in (0, 1)
        }
        for build, case in samples:
            build.times(case, 0)
        with busy_machine():
            for _ in range(rounds):
                for (build, case), kept in samples.items():
                    kept += build.times(case, 0.2)
        means = [statistics.mean(kept) for kept in samples.values()]
        pairs = list(zip(means[::2], means[1::2], strict=True))
        print(f"matmul {side:4}", *(f"{a:9.0f} /{b:6.0f} us ={a / b:6.2f}" for a, b in pairs))
        worst = max(worst, means[0] / means[1])
    return worst


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("chosen", nargs="*", help="idle, busy, torch, or workloads for idle")
    parser.add_argument("--build", type=Path, default=BENCH.parent / "build")
    parser.add_argument("--beside", type=Path, help="another build's folder")
    parser.add_argument("--rounds", type=int, default=8)
    options = parser.parse_args()
    chosen = options.chosen or ["idle", "torch", "busy"]
    if unknown := set(chosen) - {"idle", "torch", "busy", *NAMES}:
        parser.error(f"no such section or workload: {', '.join(sorted(unknown))}")
    met = True
    with ExitStack() as stack:
        builds = [Build(folder) for folder in (options.build, options.beside) if folder]
        for build in builds:
            stack.callback(build.close)
        if names := [name for name in NAMES if name in chosen or "idle" in chosen]:
            print("Idle: this build, the other, and their ratio")
            cases = [(name, 0, 0) for name in names]
            met &= compare(builds, cases, options.rounds, False) <= MOST_IDLE_LOSS
        if "torch" in chosen:
            print("A threaded operator of PyTorch and then a kernel")
            compare(builds, [("matmul", side, 0) for side in PRODUCTS], options.rounds, True)
        if "busy" in chosen:
            print("Busy: all threads / one thread, in this build and then the other")
            met &= under_load(builds, options.rounds) <= MOST_BUSY_RATIO
    return 0 if met else 1


if __name__ == "__main__":
    raise SystemExit(main())
