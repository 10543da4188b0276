"""Times tuned CPU kernels beside their peers, in turns, in one process. Start it with bench/run.

Ours is the exported C, built as a user would build it. All get the same inputs and threads, and
their results must agree. `workloads` and `extras` go to the docs if run whole, with no flags.
"""

import argparse
import ctypes
import os
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import cpu_report
import onednn
import peers
import torch
from cpu_report import Row
from workloads import BENCH, EXTRAS, NAMES, THREADS, Cli, kernel_arguments

SECTIONS = {
    "workloads": NAMES,
    "extras": EXTRAS,
    "searchers": ["conv3x3", "l1_distance", "matmul", "softmax"],
}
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


class Contest:
    def __init__(self, cli: Cli, name: str, folder: Path) -> None:
        self.cli, self.name, self.folder = cli, name, folder
        self.parameters = cli.parameters(kernel_arguments(name))
        self.arguments = [peers.make_argument(parameter, "cpu") for parameter in self.parameters]

    def own_arguments(self) -> list[Any]:
        """Inputs are shared, and what is written is not."""
        pairs = zip(self.parameters, self.arguments, strict=True)
        return [value.clone() if parameter.is_output else value for parameter, value in pairs]

    def exported(self, schedule: str) -> Call:
        out = Path(tempfile.mkdtemp(dir=self.folder))
        choice = ["--device", "cpu", "--schedule", schedule, "--out", str(out)]
        self.cli.text("export", *kernel_arguments(self.name), *choice)
        build = ["cc", "-O2", "-march=native", "-fopenmp", "-fPIC", "-shared", f"{self.name}.c"]
        subprocess.run([*build, "-lm", "-o", "kernel.so"], check=True, cwd=out)
        function = ctypes.CDLL(str(out / "kernel.so"))[self.name]
        values = self.own_arguments()
        pointers = [
            ctypes.c_void_p(value.data_ptr()) if torch.is_tensor(value) else ctypes.c_float(value)
            for value in values
        ]
        outputs = tuple(v for p, v in zip(self.parameters, values, strict=True) if p.is_output)

        def call() -> Any:
            function(*pointers)
            return outputs

        return call

    def in_pytorch(self, compiled: bool) -> Call:
        return peers.bind(self.name, self.parameters, self.own_arguments(), compiled)

    def with_pytorch(self, rounds: int) -> dict[str, float]:
        calls = {"ours": self.exported("best"), "default": self.exported("default")}
        calls |= {"eager": self.in_pytorch(False), "compiled": self.in_pytorch(True)}
        forms = onednn.bind(self.name, self.parameters, self.own_arguments())
        in_onednn = {f"onednn {n}": form for n, form in enumerate(forms)}
        calls |= in_onednn
        wanted = self.in_pytorch(False)()
        for label, call in calls.items():
            peers.require_same(f"{self.name}, {label}", call(), wanted)
        times = time_in_turns(calls, rounds)
        if in_onednn:
            times["onednn"] = min(times.pop(label) for label in in_onednn)
        return times

    def with_searchers(self, rounds: int, halide_s: float) -> dict[str, float]:
        import search_peers  # Only this section needs tinygrad and Halide.

        wanted = self.in_pytorch(False)()
        inputs = [value.numpy() for value in self.arguments[:-1]]
        calls = {
            "tinygrad": search_peers.tinygrad_beam(self.name, inputs),
            "halide": search_peers.halide_search(self.name, inputs, wanted.numpy(), halide_s),
        }
        for label, call in calls.items():
            peers.require_same(f"{self.name}, {label}", call()(), wanted)
        calls["ours"] = self.exported("best")
        peers.require_same(self.name, calls["ours"](), wanted)
        return time_in_turns(calls, rounds)


def measure(cli: Cli, section: str, name: str, options: argparse.Namespace) -> Row:
    contest = Contest(cli, name, Path(os.environ["UG_TUNE_HOME"]))
    result = cli.json("tune", *kernel_arguments(name), "--device=cpu", "--budget", options.budget)
    if result["trials"]["wrong"] + result["trials"]["failed"] > 0:
        raise RuntimeError(f"{name}: some trials went wrong: {result['trials']}")
    if section == "searchers":
        times = contest.with_searchers(options.rounds, options.halide_seconds)
    else:
        times = contest.with_pytorch(options.rounds)
    row = times | {"reported": result["time_us"], "floor": result["floor_us"]}
    print(name, ", ".join(f"{label} {us:.1f}" for label, us in row.items()), flush=True)
    return row


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("chosen", nargs="*", help=f"{', '.join(SECTIONS)}, or kernels' names")
    parser.add_argument("--budget", default="5s")
    parser.add_argument("--rounds", type=int, default=12, help="turns for each contender")
    parser.add_argument("--halide-seconds", type=float, default=300)
    options = parser.parse_args()
    chosen = set(options.chosen or ["workloads", "extras"])
    if unknown := chosen - {*SECTIONS, *NAMES, *EXTRAS}:
        parser.error(f"no such section or kernel: {', '.join(sorted(unknown))}")
    in_full = vars(options) == vars(parser.parse_args(options.chosen))

    cli = Cli(BENCH.parent / "build/bin")
    torch.manual_seed(0)
    torch.set_num_threads(THREADS)
    met = True
    with tempfile.TemporaryDirectory() as folder:
        os.environ["UG_TUNE_HOME"] = folder
        for section, names in SECTIONS.items():
            if section not in chosen:
                names = [name for name in names if name in chosen and section != "searchers"]
            rows = {name: measure(cli, section, name, options) for name in names}
            if rows and section == "searchers":
                met &= cpu_report.print_searchers(rows)
            elif rows:
                machine = cli.text("devices")
                met &= cpu_report.publish(section, rows, machine, in_full and section in chosen)
        cli.text("stop")
    return 0 if met else 1


if __name__ == "__main__":
    raise SystemExit(main())
