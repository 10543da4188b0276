"""Tunes every kernel of a file, and gives each one's share of its roofline floor.

Usage: python3 bench/corpus.py FILE.ug [BUDGET] > bench/corpus-report.md
"""

import json
import os
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

PROGRAM = Path(__file__).resolve().parent.parent / "build/bin/ug-tune"


def tune(path: str, budget: str) -> list[dict[str, Any]]:
    with tempfile.TemporaryDirectory() as home:
        environment = os.environ | {"UG_TUNE_HOME": home}
        command = [str(PROGRAM), "tune", path, "--budget", budget, "--json"]
        try:
            output = subprocess.check_output(command, env=environment, text=True)
        finally:
            subprocess.run([PROGRAM, "stop"], env=environment, capture_output=True, check=False)
    return [json.loads(line) for line in output.splitlines()]


def share(result: dict[str, Any]) -> float:
    return float(result["floor_us"] / result["time_us"])


def main() -> int:
    path = sys.argv[1]
    budget = sys.argv[2] if len(sys.argv) > 2 else "20s"
    results = sorted(tune(path, budget), key=share)
    shares = [min(share(result), 1) for result in results]
    bad = sum(result["trials"]["wrong"] + result["trials"]["failed"] for result in results)
    print(f"# Share of the floor: {Path(path).name}\n")
    device = results[0]["device"]
    print(f"Written by `bench/corpus.py`, with {budget} for each kernel, on {device}.")
    print("The share is the floor over the tuned time; the means count one above 1 as 1.\n")
    print(f"- Geometric mean {statistics.geometric_mean(shares):.2f}", end=", ")
    print(f"median {statistics.median(shares):.2f}, worst {shares[0]:.2f}.")
    print(f"- Wrong or failed trials: {bad}.\n")
    print("| kernel | share | time, us | floor, us | measured trials |")
    print("| --- | ---: | ---: | ---: | ---: |")
    for result in results:
        times = f"{result['time_us']:.1f} | {result['floor_us']:.1f}"
        trials = result["trials"]["measured"]
        print(f"| {result['name']} | {share(result):.2f} | {times} | {trials} |")
    return 1 if bad else 0


if __name__ == "__main__":
    sys.exit(main())
