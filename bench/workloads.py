"""The workloads, and calls to the ug-tune CLI. Needs only the standard library."""

import json
import os
import re
import subprocess
from dataclasses import dataclass
from pathlib import Path
from typing import Any

BENCH = Path(__file__).resolve().parent
THREADS = len(os.sched_getaffinity(0))
NAMES = sorted(path.stem for path in (BENCH / "workloads").glob("*.ug"))
CONTRACTIONS = {
    "attention",
    "attention_bf16",
    "conv3x3",
    "filter_gradient",
    "gated_f16",
    "input_gradient",
    "l1_distance",
    "linear_i8",
    "linear_relu",
    "matmul",
    "matmul_bf16",
    "matmul_prime",
}
# Other shapes and fusions, which show whether the speed is general.
EXTRAS = sorted(path.stem for path in (BENCH / "extras").glob("*.ug"))


@dataclass(frozen=True)
class Parameter:
    name: str
    dtype: str
    shape: tuple[int, ...] | None  # None for a scalar.
    bounds: tuple[float, float] | None
    is_input: bool
    is_output: bool


def kernel_arguments(name: str, sizes: str = "default") -> list[str]:
    """Its file and -D flags, at `default` or `gpu` sizes, or those of a `*-sizes.txt`."""
    path = BENCH / ("extras" if name in EXTRAS else "workloads") / f"{name}.ug"
    line = ""
    if sizes == "gpu":
        line = path.read_text().partition("gpu:")[2].partition("\n")[0]
    elif sizes != "default":
        table = (BENCH / f"{sizes}-sizes.txt").read_text()
        line = table.partition(f"\n{name} ")[2].partition("\n")[0]
    return [str(path), *(f"-D{size}" for size in re.findall(r"\w+=\d+", line))]


class Cli:
    def __init__(self, bin_folder: Path) -> None:
        self.program = str(bin_folder / "ug-tune")

    def text(self, *arguments: str) -> str:
        done = subprocess.run(
            [self.program, *arguments], capture_output=True, text=True, check=False
        )
        if done.returncode != 0:
            raise RuntimeError((done.stdout + done.stderr).strip())
        return done.stdout

    def json(self, *arguments: str) -> dict[str, Any]:
        first: dict[str, Any] = json.loads(self.text(*arguments, "--json").splitlines()[0])
        return first

    def parameters(self, kernel: list[str]) -> list[Parameter]:
        """In argument order."""
        header = self.text("show", *kernel, "--as", "kernel").splitlines()[0]
        form = r"(\w+): (\w+)(\[[\d, ]*\])?(?: in (\S+?)\.\.([^,)]+))?"
        inputs, outputs = (
            {found[0]: found for found in re.findall(form, side)} for side in header.split("->")
        )
        return [
            Parameter(
                name,
                dtype,
                tuple(json.loads(shape)) if shape else None,
                (float(low), float(high)) if low else None,
                name in inputs,
                name in outputs,
            )
            for name, dtype, shape, low, high in [
                *inputs.values(),
                *(outputs[name] for name in outputs if name not in inputs),
            ]
        ]
