"""Turns cpu_compare's times into the tables and the chart of docs/performance.md."""

import re
from importlib.metadata import version
from statistics import geometric_mean

import matplotlib.pyplot as plt
from workloads import BENCH

DOCS = BENCH.parent / "docs"
Row = dict[str, float]  # Microseconds, by contender.


def speed_up(row: Row) -> float:
    return min(row["eager"], row["compiled"]) / row["ours"]


def table(header: list[str], lines: list[list[str]]) -> str:
    rule = ["---", *["---:"] * (len(header) - 1)]
    return "".join(f"| {' | '.join(line)} |\n" for line in [header, rule, *lines])


def times(row: Row, *labels: str) -> list[str]:
    return [f"{row[label]:.{0 if row[label] >= 100 else 1}f}" for label in labels]


def against_pytorch(rows: dict[str, Row]) -> tuple[str, bool]:
    labels = ["ours", "eager", "compiled", "default", "reported"]
    header = ["kernel", "speed-up", "ug-tune", "eager", "torch.compile", "default", "reported"]
    lines = [[name, f"{speed_up(row):.2f}", *times(row, *labels)] for name, row in rows.items()]
    mean = geometric_mean(speed_up(row) for row in rows.values())
    worst = min(speed_up(row) for row in rows.values())
    default = geometric_mean(row["default"] / row["ours"] for row in rows.values())
    outside = [row["ours"] / row["reported"] for row in rows.values()]
    near = sum(abs(ratio - 1) <= 0.1 for ratio in outside)
    summary = [
        ["Speed-up, geometric mean", f"{mean:.2f}", "1.3 or more"],
        ["Speed-up, worst", f"{worst:.2f}", "0.9 or more"],
        ["Default over tuned, geometric mean", f"{default:.2f}", "1.5 or less"],
        ["Exported over reported, geometric mean", f"{geometric_mean(outside):.2f}", "0.9 to 1.1"],
        ["Kernels for which that is within 10%", f"{near} of {len(rows)}", "all"],
    ]
    text = f"{table(header, lines)}\n{table(['measure', 'found', 'target'], summary)}"
    return text, mean >= 1.3 and worst >= 0.9 and default <= 1.5 and near == len(rows)


def against_searchers(rows: dict[str, Row]) -> tuple[str, bool]:
    gains = {name: min(row["tinygrad"], row["halide"]) / row["ours"] for name, row in rows.items()}
    lines = [
        [name, f"{gains[name]:.2f}", *times(row, "ours", "tinygrad", "halide")]
        for name, row in rows.items()
    ]
    header = ["kernel", "speed-up", "ug-tune", "tinygrad BEAM=2", "Halide"]
    return table(header, lines), min(gains.values()) > 1


def draw(rows: dict[str, Row]) -> None:
    names = sorted(rows, key=lambda name: speed_up(rows[name]))
    gains = [speed_up(rows[name]) for name in names]
    plt.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "ug-tune"})
    figure, axes = plt.subplots(figsize=(7, 6), layout="constrained")
    bars = axes.barh(names, [gain - 1 for gain in gains], left=1, color="#3a6ea5")
    axes.bar_label(bars, [f"{gain:.2f}" for gain in gains], padding=3)
    axes.axvline(1, color="black", linewidth=1)
    axes.set_xscale("log", base=2)
    axes.set_xlim(min(gains[0], 1) / 1.3, gains[-1] * 1.3)
    axes.xaxis.set_major_formatter("{x:g}x")
    axes.set_xlabel("Speed over the faster of PyTorch eager and torch.compile")
    axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(DOCS / "performance.svg", metadata={"Date": None, "Creator": None})


def publish(section: str, rows: dict[str, Row], devices: str, to_docs: bool) -> bool:
    """Prints the section. True if it met its targets."""
    searches = section == "searchers"
    text, met = against_searchers(rows) if searches else against_pytorch(rows)
    packages = ["tinygrad", "halide"] if searches else ["torch"]
    machine = " ".join(re.findall(r"^cpu +(.*)", devices, re.MULTILINE)[0].split())
    text += f"\nOn {machine}; {', '.join(f'{name} {version(name)}' for name in packages)}.\n"
    print(f"\n{text}")
    if to_docs:
        start, end = f"<!-- {section} -->\n", f"<!-- /{section} -->"
        page = (DOCS / "performance.md").read_text()
        page = page[: page.index(start)] + start + text + page[page.index(end) :]
        (DOCS / "performance.md").write_text(page)
        if section == "workloads":
            draw(rows)
    return met
