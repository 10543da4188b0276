"""Scores the search strategy on recorded spaces: the optimum over the best time found.

Usage: python3 bench/replay.py FOLDER [SEEDS]. The folder holds the spaces, as .csv.gz.
"""

import gzip
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

PROGRAM = Path(__file__).resolve().parent.parent / "build/bin/ug-replay"
TARGETS = {25: 0.88, 50: 0.94, 100: 0.97, 200: 0.99}
TOLERANCE = 0.01


def scores(space: Path, seeds: int) -> list[float]:
    text = gzip.decompress(space.read_bytes()).decode()
    times = [float(line.rsplit(",", 1)[1] or "inf") for line in text.splitlines()[1:]]
    runs = []
    with tempfile.NamedTemporaryFile("w", suffix=".csv") as file:
        file.write(text)
        file.flush()
        for seed in range(seeds):
            flags = ["--evaluations", str(max(TARGETS)), "--seed", str(seed)]
            rows = subprocess.check_output([str(PROGRAM), file.name, *flags], text=True).split()
            runs.append([times[int(row)] for row in rows])
    return [statistics.mean(min(times) / min(run[:count]) for run in runs) for count in TARGETS]


def print_row(name: str, values: list[float]) -> None:
    print(f"| {name} | " + " | ".join(f"{value:.3f}" for value in values) + " |", flush=True)


def main() -> int:
    seeds = int(sys.argv[2]) if len(sys.argv) > 2 else 30
    print("| space | " + " | ".join(map(str, TARGETS)) + " |\n| --- |" + " ---: |" * len(TARGETS))
    table = []
    for space in sorted(Path(sys.argv[1]).glob("*.csv.gz")):
        table.append(scores(space, seeds))
        print_row(space.name.removesuffix(".csv.gz"), table[-1])
    if not table:
        sys.exit(f"{sys.argv[1]} has no .csv.gz files")
    means = [statistics.mean(column) for column in zip(*table, strict=True)]
    print_row("**mean**", means)
    met = all(m >= t - TOLERANCE for m, t in zip(means, TARGETS.values(), strict=True))
    if not met:
        print(f"The means miss their targets: {list(TARGETS.values())}", file=sys.stderr)
    return 0 if met else 1


if __name__ == "__main__":
    sys.exit(main())
