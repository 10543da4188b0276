"""Writes bench/gpu-report.md: what the compiler and the emulator say of each default for sm_90a.

It needs no GPU, but the toolkit's ptxas, and nvdisasm. It fails if a requirement is missed.
"""

import argparse
import collections
import os
import re
import subprocess
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from workloads import BENCH, CONTRACTIONS, NAMES, Cli, kernel_arguments

TARGET = ["--target", "sm_90a", "--schedule", "default"]
# The emulator counts no integer arithmetic.
INTEGER_SUMS = {"linear_i8", "matvec_q4"}
ARITHMETIC = {"FFMA", "FADD", "FMUL", "HMMA", "IMMA", "HGMMA", "IGMMA"}
# wgmma on floats and on integers, TMA, and setmaxnreg.
HOPPERS_OWN = ["HGMMA", "IGMMA", "UTMALDG", "USETMAXREG"]
WARPGROUP_PRODUCTS = {
    "attention_bf16": "HGMMA",
    "gated_f16": "HGMMA",
    "linear_i8": "IGMMA",
    "matmul_bf16": "HGMMA",
}

INTRODUCTION = """# The default schedules for sm_90a

`bench/gpu_report.py` writes this file. It holds counts, and no times: nothing here ran on a GPU.

## Compiled, at the `gpu:` sizes

A row is a launch. Occupancy is the share of a multiprocessor's 64 warps that can be resident. The
mix is of the loop with the most arithmetic, or of the whole kernel if it has no loop.

| workload | threads | registers | spilled bytes | shared bytes | occupancy | instructions | mix |
| --- | ---: | ---: | ---: | ---: | ---: | ---: | --- |
"""
HOPPER = f"""
### Hopper's own instructions

These count the whole launch's code. HGMMA and IGMMA are `wgmma` on floats and on integers, and
UTMALDG is a TMA load. After USETMAXREG, consumers have more registers than those above.

| workload | {" | ".join(HOPPERS_OWN)} | serialized |
| --- |{" ---: |" * len(HOPPERS_OWN)} --- |
"""
EMULATED = """
## Emulated, at the sizes in `reduced-sizes.txt`

These have the same tiles as above. "Requested" is the share of each warp request's sectors that it
uses; "fetched" counts a block's loads of one sector once, as L1 does. Conflicts are extra passes
through the banks of shared memory. The last two columns are the estimate over the emulator's count,
which has no integer arithmetic.

| workload | requested | fetched | passes | load conflicts | store conflicts | flops | bytes |
| --- | ---: | ---: | ---: | ---: | ---: | ---: | ---: |
"""


@dataclass
class Launch:
    threads: int
    registers: int
    spilled: int
    shared: int
    serialized: bool
    opcodes: collections.Counter[str]
    mix: collections.Counter[str]

    def occupancy(self) -> float:
        warps = self.threads // 32
        warps_by_registers = 4 * (16384 // (-(-self.registers // 8) * 256))
        by_shared = (228 << 10) // (-(-self.shared // 128) * 128 + 1024)
        return min(32, min(64, warps_by_registers) // warps, by_shared) * warps / 64


def run(*command: str | Path) -> str:
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    return done.stdout + done.stderr


def count_opcodes(assembly: str) -> tuple[collections.Counter[str], collections.Counter[str]]:
    """Of the whole kernel, and of its busiest loop."""
    opcodes: list[str] = []
    labels: dict[str, int] = {}
    loops = []
    for line in assembly.splitlines():
        if label := re.match(r"(\.L\w+):", line):
            labels[label[1]] = len(opcodes)
        elif found := re.search(r"/\*[0-9a-f]{4,}\*/\s+(?:@\S+\s+)?([A-Z0-9]+)(.*);", line):
            opcodes.append(found[1])
            goal = re.search(r"\((\.L\w+)\)", found[2])
            if found[1] == "BRA" and goal and labels.get(goal[1], len(opcodes)) < len(opcodes) - 1:
                loops.append(collections.Counter(opcodes[labels[goal[1]] :]))
    whole = collections.Counter(opcode for opcode in opcodes if opcode != "NOP")
    return whole, max(
        loops or [whole], key=lambda mix: (sum(mix[name] for name in ARITHMETIC), -mix.total())
    )


def compiled(cli: Cli, name: str, folder: Path) -> list[Launch]:
    kernel = [*kernel_arguments(name, "gpu"), *TARGET]
    ptx = folder / "k.ptx"
    ptx.write_text(cli.text("show", *kernel, "--as", "ptx"))
    launches = []
    for source in cli.text("show", *kernel, "--as", "cuda").split("__launch_bounds__(")[1:]:
        entry = re.findall(r"ug_launch_\d+", source)[0]
        log = run("ptxas", "-v", "-arch=sm_90a", "-e", entry, ptx, "-o", folder / "k")
        arrays = re.findall(r"ug_shared<.*>\((\d+), (\d+)\)", source)
        opcodes, mix = count_opcodes(run("nvdisasm", "--print-code", folder / "k"))
        launches.append(
            Launch(
                threads=int(re.findall(r"\d+", source)[0]),
                registers=int(re.findall(r"Used (\d+) registers", log)[0]),
                spilled=int(re.findall(r"(\d+) bytes spill stores", log)[0]),
                shared=max((int(start) + int(size) for start, size in arrays), default=0),
                serialized="Potential Performance Loss" in log,
                opcodes=opcodes,
                mix=mix,
            )
        )
    return launches


def tiles(cli: Cli, name: str, sizes: str) -> list[str]:
    """The words of the first launch's schedule, but for the factors that grow with the sizes."""
    text = cli.text("show", *kernel_arguments(name, sizes), *TARGET, "--as", "schedule")
    words = text.split("launch")[1].split()
    return [word for word in words if not re.search(":(grid|loop|carry):", word)]


def emulated(cli: Cli, name: str) -> dict[str, Any]:
    kernel = kernel_arguments(name, "reduced")
    counts = cli.json("check", *kernel, "--device", "emu:sm_90a", "--schedules", "0")["counts"]
    estimate = cli.json("show", *kernel, *TARGET, "--as", "estimate")
    for kind in ("requested", "fetched"):
        counts[kind] = counts[f"{kind}_sector_bytes_used"] / counts[f"{kind}_sectors"] / 32
    counted = counts["flops"] > 0 and name not in INTEGER_SUMS
    counts["flops"] = estimate["scheduled_flops"] / counts["flops"] if counted else None
    counts["bytes"] = estimate["global_bytes"] / counts["global_bytes"]
    return counts


def misses(name: str, launches: list[Launch], counts: dict[str, Any]) -> list[str]:
    mix = launches[0].mix
    requirements = {
        "no spills": all(launch.spilled == 0 for launch in launches),
        "90% of fetched bytes used": name in CONTRACTIONS or counts["fetched"] >= 0.9,
        "no bank conflicts": name not in CONTRACTIONS
        or counts["shared_load_conflicts"] + counts["shared_store_conflicts"] == 0,
        "80% FFMA": name != "matmul" or mix["FFMA"] >= 0.8 * mix.total(),
        "nothing serialized": not any(launch.serialized for launch in launches),
        "one launch, with wgmma and TMA": name not in WARPGROUP_PRODUCTS
        or (
            len(launches) == 1
            and mix[WARPGROUP_PRODUCTS[name]] > 0
            and launches[0].opcodes["UTMALDG"] > 0
            # The steps that attention's mask cuts go by mma.sync.
            and (name.startswith("attention") or not {"HMMA", "IMMA"} & set(launches[0].opcodes))
        ),
        "no I2F": name != "matvec_q8" or not any(opcode.startswith("I2F") for opcode in mix),
        "flops estimated within 10%": counts["flops"] is None or abs(counts["flops"] - 1) <= 0.1,
        "bytes estimated within 10%": abs(counts["bytes"] - 1) <= 0.1,
    }
    return [f"{name}: {requirement}" for requirement, met in requirements.items() if not met]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", help="with any, the file is left alone")
    chosen = parser.parse_args().workloads
    cli = Cli(BENCH.parent / "build/bin")
    first, hopper, second, missed = INTRODUCTION, HOPPER, EMULATED, []
    with tempfile.TemporaryDirectory() as folder:
        os.environ["UG_TUNE_HOME"] = folder
        for name in chosen or NAMES:
            launches, counts = compiled(cli, name, Path(folder)), emulated(cli, name)
            for launch in launches:
                total = launch.mix.total()
                mix = ", ".join(f"{op} {n / total:.0%}" for op, n in launch.mix.most_common(6))
                first += (
                    f"| {name} | {launch.threads} | {launch.registers} | {launch.spilled} "
                    f"| {launch.shared} | {launch.occupancy():.0%} | {total} | {mix} |\n"
                )
                if any(uses := [launch.opcodes[opcode] for opcode in HOPPERS_OWN]):
                    cells = [name, *map(str, uses), "YES" if launch.serialized else "no"]
                    hopper += f"| {' | '.join(cells)} |\n"
            flops = "" if counts["flops"] is None else f"{counts['flops']:.2f}"
            second += (
                f"| {name} | {counts['requested']:.0%} | {counts['fetched']:.0%} "
                f"| {counts['shared_passes']} | {counts['shared_load_conflicts']} "
                f"| {counts['shared_store_conflicts']} | {flops} "
                f"| {counts['bytes']:.2f} |\n"
            )
            missed += misses(name, launches, counts)
            if tiles(cli, name, "gpu") != tiles(cli, name, "reduced"):
                missed.append(f"{name}: the same tiles at both sizes")
        cli.text("stop")
    report = f"{first}{hopper}{second}\nRequirements missed: {'; '.join(missed) or 'none'}.\n"
    print(report)
    if not chosen:
        (BENCH / "gpu-report.md").write_text(report)
    return 1 if missed else 0


if __name__ == "__main__":
    raise SystemExit(main())
