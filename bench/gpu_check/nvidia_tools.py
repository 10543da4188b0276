"""The steps that run a kernel under compute-sanitizer or Nsight Compute."""

import contextlib
import math
import os
import re
import shutil
import struct
import tempfile
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from workloads import Parameter, kernel_arguments

from .daemon import Daemon
from .plan import SMOKE_WORKLOAD
from .processes import Finished, OutOfTime
from .results import Outcome, Status

NPY_TYPES = {"f32": "<f4", "f16": "<f2", "bf16": "<u2", "i8": "|i1", "u8": "|u1", "i32": "<i4"}
# For a kernel that takes microseconds without the tool.
LONGEST_PROBE_S = 25
FINDING = re.compile(r"Invalid __\w+__|Race reported|hazard detected|[Mm]isaligned")


@dataclass(frozen=True)
class Tool:
    label: str
    program: str
    flags: str
    # A tool may exit with 0 having looked at nothing, so it must also say this.
    success: str

    def passed(self, done: Finished) -> bool:
        return done.status == 0 and re.search(self.success, done.output) is not None


SANITIZER_FLAGS = "--error-exitcode 1 --print-limit 10 --tool"
MEMCHECK = Tool(
    "memcheck", "compute-sanitizer", f"{SANITIZER_FLAGS} memcheck", "ERROR SUMMARY: 0 errors"
)
RACECHECK = Tool(
    "racecheck", "compute-sanitizer", f"{SANITIZER_FLAGS} racecheck", "SUMMARY: 0 hazards"
)
# The clocks are left alone, as the GPU may be shared.
NCU = Tool("ncu", "ncu", "--clock-control none --set full --print-details all", r"Duration\s")


def write_zeros(parameter: Parameter, folder: Path) -> None:
    kind, shape = NPY_TYPES[parameter.dtype], parameter.shape or ()
    header = repr({"descr": kind, "fortran_order": False, "shape": shape}).encode() + b"\n"
    with (folder / f"{parameter.name}.npy").open("wb") as file:
        file.write(b"\x93NUMPY\1\0" + struct.pack("<H", len(header)) + header)
        file.truncate(file.tell() + int(kind[2]) * math.prod(shape))


def find_program(name: str) -> str | None:
    toolkit = os.environ.get("CUDA_HOME", "/usr/local/cuda")
    return shutil.which(name) or shutil.which(name, path=f"{toolkit}/bin")


@dataclass(frozen=True)
class Run:
    tool: Tool
    workload: str
    sizes: str
    schedule: str | None = None  # Its text. None is the default.

    @property
    def label(self) -> str:
        return f"{self.tool.label} at {self.sizes} sizes"


class NvidiaTools:
    def __init__(self, daemon: Daemon) -> None:
        self.daemon = daemon
        self._obstacles: dict[Tool, str] = {}

    def sanitize_default(self, name: str) -> Outcome:
        tools = (MEMCHECK, RACECHECK)
        return self._sanitize(
            [Run(t, name, sizes) for sizes in ("small", "aligned") for t in tools]
        )

    def sanitize_winner(self, name: str, sizes: str, schedule: str) -> Outcome:
        # At a GPU's sizes, racecheck would have billions of accesses to follow.
        fewer = self.shrink(name, schedule) if sizes == "gpu" else None
        racecheck = Run(RACECHECK, name, *(fewer or (sizes, schedule)))
        return self._sanitize([Run(MEMCHECK, name, sizes, schedule), racecheck])

    def profile(self, name: str, sizes: str, schedule: str, file: Path) -> Outcome:
        if obstacle := self._obstacle(NCU):
            return Outcome(Status.NOT_RUN, obstacle)
        [done] = self._run([Run(NCU, name, sizes, schedule)])
        if not NCU.passed(done):
            return Outcome(Status.NOT_RUN, "ncu could not profile this kernel", done.output)
        with file.open("a") as text:
            text.write(f"# {name} at {sizes} sizes\n{schedule}\n{done.output}\n\n")
        headlines = re.findall(
            r"^ *(?:ug_launch_\d+|Duration|(?:Memory|DRAM|Compute \(SM\)) Throughput"
            r"|Registers Per Thread|Achieved Occupancy)\b.*",
            done.output,
            re.MULTILINE,
        )
        return Outcome(Status.PASSED, f"all of it is in {file.name}", "\n".join(headlines))

    def shrink(self, name: str, schedule: str) -> tuple[str, str] | None:
        """Small sizes, and the same tiles with only as many blocks and steps as those need."""
        for sizes in ("aligned", "small"):
            if not self._is_legal(name, sizes, schedule):
                continue
            for factor, count in dict(
                re.findall(r"(\S+:(?:grid|loop|carry):(\d+))", schedule)
            ).items():
                for fewer in (2**n for n in range(1, (int(count) - 1).bit_length())):
                    smaller = f"{factor.rpartition(':')[0]}:{fewer}"
                    tried = re.sub(rf"(?<!\S){re.escape(factor)}(?!\S)", smaller, schedule)
                    if self._is_legal(name, sizes, tried):
                        schedule = tried
                        break
            return sizes, schedule
        return None

    def _is_legal(self, name: str, sizes: str, schedule: str) -> bool:
        with self._kernel(name, sizes, schedule) as (kernel, _):
            return self.daemon.run("show", *kernel, "--as=estimate").status == 0

    def _sanitize(self, runs: list[Run]) -> Outcome:
        if obstacle := self._obstacle(MEMCHECK):
            return Outcome(Status.NOT_RUN, obstacle)
        faults = {
            run.label: done.output
            for run, done in zip(runs, self._run(runs), strict=True)
            if not run.tool.passed(done)
        }
        if faults:
            details = "\n".join(f"{label}:\n{output}" for label, output in faults.items())
            return Outcome(Status.FAILED, f"not clean: {', '.join(faults)}", details)
        return Outcome(Status.PASSED, f"clean: {', '.join(run.label for run in runs)}")

    def _obstacle(self, tool: Tool) -> str:
        """Why this host cannot run the tool, if it cannot."""
        if tool not in self._obstacles:
            self._obstacles[tool] = self._probe(tool)
        return self._obstacles[tool]

    def _probe(self, tool: Tool) -> str:
        if find_program(tool.program) is None:
            return f"{tool.program} is not installed"
        deadline = self.daemon.deadline
        self.daemon.deadline = min(deadline, time.monotonic() + LONGEST_PROBE_S)
        try:
            [done] = self._run([Run(tool, SMOKE_WORKLOAD, "small")])
        except OutOfTime:
            if self.daemon.deadline == deadline:
                raise
            return f"{tool.program} hangs on this host"
        finally:
            self.daemon.deadline = deadline
        if tool.passed(done) or FINDING.search(done.output):
            return ""
        # The tool is to blame only if the kernel runs without it.
        with self._run_arguments(Run(tool, SMOKE_WORKLOAD, "small")) as arguments:
            self.daemon.text(*arguments)
        complaints = re.findall(r".*(?:Error|ERROR).*", done.output) or [done.output[:200]]
        return f"{tool.program} does not work on this host: {complaints[0].strip('= ')}"

    def _run(self, runs: list[Run]) -> list[Finished]:
        with contextlib.ExitStack() as folders:
            commands = [
                [
                    find_program(run.tool.program) or run.tool.program,
                    *run.tool.flags.split(),
                    *("--target-processes", "application-only", self.daemon.program),
                    *folders.enter_context(self._run_arguments(run)),
                ]
                for run in runs
            ]
            return self.daemon.run_together(commands)

    @contextlib.contextmanager
    def _run_arguments(self, run: Run) -> Iterator[list[str]]:
        """Of `ug-tune run`, which launches in its own process."""
        with self._kernel(run.workload, run.sizes, run.schedule) as (kernel, folder):
            for parameter in self.daemon.parameters(kernel_arguments(run.workload, run.sizes)):
                if parameter.is_input:
                    write_zeros(parameter, folder)
            yield ["run", *kernel, f"--in={folder}", f"--out={folder}"]

    @contextlib.contextmanager
    def _kernel(
        self, name: str, sizes: str, schedule: str | None
    ) -> Iterator[tuple[list[str], Path]]:
        with tempfile.TemporaryDirectory(dir=self.daemon.home.parent) as folder:
            choice = "default"
            if schedule is not None:
                choice = f"{folder}/schedule"
                Path(choice).write_text(schedule)
            flags = ["--device=cuda", f"--schedule={choice}"]
            yield [*kernel_arguments(name, sizes), *flags], Path(folder)
