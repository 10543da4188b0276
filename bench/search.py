"""Measures the search on the CPU, and writes bench/search-report.md and docs/search.svg.

Usage: search.py [WORKLOAD or SPACE...]. With names, just those are measured again.
bench/README.md has the method. It needs a build with the tests, and matplotlib.
"""

import json
import re
import statistics
import subprocess
import sys
from typing import Any

from workloads import BENCH, NAMES

RECORDS = BENCH.parent / "build/search-records"
# Small enough to time every schedule.
SPACES: dict[str, tuple[str, dict[str, int]]] = {
    "all-adam": ("adam", {}),
    "all-dot": ("dot", {}),
    "all-matmul": ("matmul", {"M": 8, "N": 16, "K": 16}),
    "all-matvec": ("matvec", {}),
    "all-matvec_q8": ("matvec_q8", {}),
    "all-rope": ("rope", {}),
    "all-swiglu_bf16": ("swiglu_bf16", {}),
}
Record = dict[str, Any]


def run(mode: str, workload: str, flag: str, sizes: dict[str, int]) -> Record:
    command = [
        f"{BENCH.parent}/build/bin/ug-bench-search",
        mode,
        f"{BENCH}/workloads/{workload}.ug",
    ]
    command += ["--ceilings", f"{RECORDS}/ceilings.pb"]
    for name, size in sizes.items():
        command += [flag, name, str(size)]
    record: Record = json.loads(subprocess.check_output(command))
    return record


def nearby_sizes(workload: str) -> dict[str, int]:
    """The first size that is above 1, cut by a quarter."""
    line = (BENCH / f"workloads/{workload}.ug").read_text().partition("\nsize ")[2]
    sizes = {name: int(size) for name, size in re.findall(r"(\w+) = (\d+)", line.split("\n")[0])}
    first = next(name for name in sizes if sizes[name] > 1)
    return sizes | {first: sizes[first] * 3 // 4}


def measure(name: str) -> Record:
    if name in SPACES:
        return run("exhaust", SPACES[name][0], "--size", SPACES[name][1])
    return run("searches", name, "--nearby", nearby_sizes(name))


def searches_table(records: dict[str, Record]) -> list[str]:
    kinds = ["default", "short", "few", "seeded", "random"]
    lines = [
        "| workload | default | 5 s | 10 trials | 10 after a nearby shape | 40 random "
        "| 120 s search: µs | trials | ended by | 5 s search: took | trials a second |",
        "| --- |" + " ---: |" * 10,
    ]
    ratios: dict[str, list[float]] = {kind: [] for kind in kinds}
    rates = []
    for name, record in records.items():
        long, short = record["long"], record["short"]
        for kind in kinds:
            ratios[kind].append(record[kind]["time_us"] / long["time_us"])
        (start, _), (end, _) = long["curve"][0], long["curve"][-1]
        rates.append((long["measured"] - 1) / (end - start))
        cells = [name, *(f"{ratios[kind][-1]:.2f}" for kind in kinds), f"{long['time_us']:.0f}"]
        cells += [long["measured"], long["ended_by"], f"{short['search_s']:.1f} s"]
        lines.append("| " + " | ".join(map(str, cells)) + f" | {rates[-1]:.1f} |")
    folds: dict[str, Any] = {"geometric mean": statistics.geometric_mean, "largest": max}
    for label, fold in folds.items():
        figures = " | ".join(f"{fold(ratios[kind]):.3f}" for kind in kinds)
        lines.append(f"| **{label}** | {figures} | | | | | {fold(rates):.1f} |")
    bad = sum(search.get("bad", 0) for record in records.values() for search in record.values())
    return [*lines, "", f"Wrong or failed trials: {bad}."]


def pruning_table(records: dict[str, Record]) -> list[str]:
    lines = [
        "| space | sizes | schedules | pruned | within 3% of the best | of those, pruned |",
        "| --- | --- | ---: | ---: | ---: | ---: |",
    ]
    for name, record in records.items():
        sizes = " ".join(f"{size}={value}" for size, value in SPACES[name][1].items())
        lines.append(
            f"| {SPACES[name][0]} | {sizes or 'usual'} | {record['schedules']} "
            f"| {record['pruned'] / record['schedules']:.0%} "
            f"| {record['near_best']} | {record['near_best_pruned']} |"
        )
    return lines


def plot(records: dict[str, Record]) -> None:
    import matplotlib
    from matplotlib import pyplot

    matplotlib.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "search"})
    figure, axes = pyplot.subplots(figsize=(7, 3.6), layout="constrained")
    moments = [1.06**n for n in range(83)]
    curves = []
    for record in records.values():
        curve = record["long"]["curve"]
        so_far = [min([curve[0][1]] + [us for s, us in curve if s <= at]) for at in moments]
        curves.append([time_us / so_far[-1] for time_us in so_far])
        axes.plot(moments, curves[-1], color="#9db4c8", linewidth=0.7)
    means = [statistics.geometric_mean(column) for column in zip(*curves, strict=True)]
    axes.plot(moments, means, color="#c2410c", linewidth=2.2, label="geometric mean")
    axes.set(xscale="log", xlabel="seconds of search", ylabel="best so far / best at the end")
    axes.set_xticks([1, 2, 5, 10, 20, 60, 120], ["1", "2", "5", "10", "20", "60", "120"])
    axes.legend()
    figure.savefig(BENCH.parent / "docs/search.svg", metadata={"Date": None})


def main() -> None:
    RECORDS.mkdir(exist_ok=True)
    for name in sys.argv[1:] or [*NAMES, *SPACES]:
        print(name, file=sys.stderr)
        (RECORDS / f"{name}.json").write_text(json.dumps(measure(name)))
    records = {path.stem: json.loads(path.read_text()) for path in sorted(RECORDS.glob("*.json"))}
    searches = {name: record for name, record in records.items() if name in NAMES}
    lines = [
        "# The search, measured",
        "",
        "Written by `bench/search.py`; [Benchmarks](README.md#the-search) has the method.",
        "The first five figures are each winner's time over that of the 120 s search.",
        "",
        *searches_table(searches),
        "",
        *pruning_table({name: record for name, record in records.items() if name in SPACES}),
    ]
    (BENCH / "search-report.md").write_text("\n".join(lines) + "\n")
    plot(searches)


if __name__ == "__main__":
    main()
