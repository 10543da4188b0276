"""Checks and times ug-tune on a real GPU, from a bundle or a built checkout.

The most telling steps come first, and each result is saved as it arrives. The exit status is 0 if
every step passed, 1 if one failed, 3 if some are left for --resume, and 4 if all that remain are
those that this host cannot run.
"""

import argparse
import hashlib
import math
import os
import shutil
import signal
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

from workloads import BENCH, NAMES

from .evidence import LOG, PROFILE, TRIALS
from .plan import STAGES, Plan
from .report import exit_status, summary
from .results import Results
from .runner import Runner

ROOT = BENCH.parent
PROGRAMS = ["ug-tune", "ug-tuned", "ug-tune-worker"]


def names_among(known: list[str]) -> Callable[[str], list[str]]:
    def parse(text: str) -> list[str]:
        if unknown := set(text.split(",")) - set(known):
            raise argparse.ArgumentTypeError(
                f"{', '.join(sorted(unknown))} is not among {', '.join(known)}"
            )
        return text.split(",")

    return parse


def amount(text: str) -> float:
    if not 0 <= float(text) < math.inf:
        raise ValueError
    return float(text)


def make_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=__doc__)
    flag = parser.add_argument
    flag("--stages", type=names_among(STAGES), default=STAGES, help=",".join(STAGES))
    flag("--workloads", type=names_among(NAMES), default=NAMES, help="names, with commas between")
    flag("--minutes", type=amount, default=8, help="the limit for this run; 8 by default")
    flag("--budget", type=amount, help="seconds for each search; by default 15 or 5, by its kind")
    flag("--trials", type=int, help="the most candidates for each search")
    flag("--schedules", type=int, default=5, help="random schedules at each size")
    flag("--small", action="store_true", help="time at the small sizes, not the GPU ones")
    flag("--no-peers", action="store_true", help="leave PyTorch out")
    flag("--python", default=sys.executable, help="the interpreter that has PyTorch")
    flag("--out", type=Path, default=Path("gpu-report"))
    flag(
        "--resume",
        nargs="?",
        type=Path,
        const=True,
        metavar="FOLDER",
        help="go on from an earlier run's folder; by default from --out, if that has results",
    )
    flag("--redo", action="store_true", help="with --resume, repeat the chosen steps even so")
    flag("--bin", type=Path, default=ROOT / ("bin" if (ROOT / "bin").exists() else "build/bin"))
    return parser


def build_id(bin_folder: Path) -> str:
    """Changes with anything that could mend a failed step."""
    files = [bin_folder / program for program in PROGRAMS]
    for pattern in ("*.py", "*.txt", "gpu_check/*.py", "workloads/*.ug"):
        files += sorted(BENCH.glob(pattern))
    digest = hashlib.sha256()
    for file in files:
        digest.update(file.read_bytes())
    return digest.hexdigest()[:8]


def prepare_folder(out: Path, resume: Path | bool | None) -> Results:
    """Leaves in `out` the files of the run to go on from, and no others of ours."""
    earlier = resume if isinstance(resume, Path) else None
    if resume is True and (out / Results.FILE).exists():
        earlier = out
    results = Results() if earlier is None else Results.load(earlier)
    out.mkdir(parents=True, exist_ok=True)
    if earlier is None or not earlier.samefile(out):
        for name in (Results.FILE, "report.md", TRIALS, LOG, PROFILE):
            (out / name).unlink(missing_ok=True)
            if earlier is not None and (earlier / name).exists():
                shutil.copyfile(earlier / name, out / name)
    return results


def main() -> int:
    started = time.monotonic()
    parser = make_parser()
    options = parser.parse_args()
    options.bin = options.bin.resolve()
    try:
        build = build_id(options.bin)
        plan = Plan(options, prepare_folder(options.out, options.resume), build)
    except (OSError, ValueError) as error:
        parser.error(str(error))
    # On a host with no toolkit, NVRTC and CUPTI are among PyTorch's wheels.
    os.environ.setdefault("UG_TUNE_PYTHON", options.python)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
        try:
            Runner(options, plan, Path(scratch), started).run()
        except KeyboardInterrupt:
            print("Interrupted.")
        except RuntimeError as error:
            print(f"gpu-check: {error}", file=sys.stderr)
            return 1
    print(f"\n{summary(plan)}\nEach step is in {options.out / 'report.md'}.")
    return exit_status(plan)
