"""Times tuned CPU kernels beside PyTorch eager, in turns, in one process. Start it with bench/run.

Ours is the exported C, built as a user would build it. Both sides get the same inputs and threads,
and their results must agree.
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

import peers
import torch
from workloads import BENCH, NAMES, Cli, kernel_arguments

# Our speed as a multiple of PyTorch's.
TARGETS = {
    "softmax": 1.0,
    "layernorm": 1.0,
    "bias_gelu": 1.0,
    "add": 0.9,
    "dot": 0.9,
    "matmul": 0.6,
}


def load_export(cli: Cli, name: str, folder: Path) -> Any:
    cli.text("export", *kernel_arguments(name), "--device", "cpu", "--out", str(folder))
    library = folder / f"{name}.so"
    flags = ["-O2", "-march=native", "-fopenmp", "-fPIC", "-shared"]
    subprocess.run(["cc", *flags, folder / f"{name}.c", "-lm", "-o", library], check=True)
    return ctypes.CDLL(str(library))[name]


def time_in_turns(calls: list[Callable[[], Any]], seconds: float) -> list[float]:
    """The median microseconds of each. The first call of a turn only warms the caches."""
    samples: list[list[float]] = [[] for _ in calls]
    end = time.perf_counter() + seconds
    while time.perf_counter() < end or len(samples[0]) < 12:
        for call, times in zip(calls, samples, strict=True):
            call()
            for _ in range(4):
                start = time.perf_counter()
                call()
                times.append((time.perf_counter() - start) * 1e6)
    return [statistics.median(times) for times in samples]


def compare(cli: Cli, name: str, folder: Path, seconds: float) -> list[float]:
    parameters = cli.parameters(kernel_arguments(name))
    ours = [peers.make_argument(parameter, "cpu") for parameter in parameters]
    theirs = [value.clone() if torch.is_tensor(value) else value for value in ours]
    function = load_export(cli, name, folder)
    pointers = [
        ctypes.c_void_p(value.data_ptr()) if torch.is_tensor(value) else ctypes.c_float(value)
        for value in ours
    ]
    peer = peers.bind(name, parameters, theirs)

    function(*pointers)
    expected = peer()
    outputs = [
        value for parameter, value in zip(parameters, ours, strict=True) if parameter.is_output
    ]
    for got, wanted in zip(
        outputs, expected if isinstance(expected, tuple) else [expected], strict=True
    ):
        error = (got.double() - wanted.double()).norm() / wanted.double().norm()
        if not error < (1e-2 if got.element_size() == 2 else 1e-3):
            raise RuntimeError(f"{name}: the results differ by {error:.2g}")
    return time_in_turns([lambda: function(*pointers), peer], seconds)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", default=NAMES)
    parser.add_argument("--budget", default="20s")
    parser.add_argument("--seconds", type=float, default=2, help="for timing each pair")
    options = parser.parse_args()

    cli = Cli(BENCH.parent / "build/bin")
    torch.manual_seed(0)
    torch.set_num_threads(len(os.sched_getaffinity(0)))
    ratios = {}
    with tempfile.TemporaryDirectory() as folder:
        os.environ["UG_TUNE_HOME"] = folder
        print(f"{cli.text('devices')}PyTorch {torch.__version__}, budget {options.budget}\n")
        print(
            "| workload | ug-tune, us | PyTorch, us | speed-up | target | `tune` reported, us | over the default | trials |"
        )
        print("| --- |" + " ---: |" * 7)
        for name in options.workloads:
            result = cli.json(
                "tune", *kernel_arguments(name), "--device", "cpu", "--budget", options.budget
            )
            if result["trials"]["wrong"] + result["trials"]["failed"] > 0:
                raise RuntimeError(f"{name}: some trials went wrong: {result['trials']}")
            ours, theirs = compare(cli, name, Path(folder), options.seconds)
            ratios[name] = theirs / ours
            print(
                f"| {name} | {ours:.0f} | {theirs:.0f} | {ratios[name]:.2f} | {TARGETS.get(name, '')} | {result['time_us']:.0f} "
                f"| {result['default_time_us'] / result['time_us']:.2f} | {result['trials']['measured']} |",
                flush=True,
            )
        cli.text("stop")
    missed = [name for name, ratio in ratios.items() if ratio < TARGETS.get(name, 0)]
    print(
        f"\nGeometric mean {statistics.geometric_mean(ratios.values()):.2f}. Targets missed: {', '.join(missed) or 'none'}."
    )
    return 1 if missed else 0


if __name__ == "__main__":
    raise SystemExit(main())
