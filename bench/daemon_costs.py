"""Measures what a cache hit through the CLI takes, and what the idle daemon holds."""

import os
import re
import statistics
import subprocess
import tempfile
import time
from pathlib import Path

from workloads import BENCH, Cli, kernel_arguments

MOST_HIT_MS = 50
MOST_IDLE_MB = 100


def main() -> int:
    programs = BENCH.parent / "build/bin"
    cli = Cli(programs)
    with tempfile.TemporaryDirectory() as folder:
        os.environ["UG_TUNE_HOME"] = folder
        with subprocess.Popen([programs / "ug-tuned", "--quiet"]) as daemon:
            while not (Path(folder) / "ug-tuned.sock").exists():
                time.sleep(0.01)
            tune = ["tune", *kernel_arguments("attention"), "--budget", "3s"]
            cli.json(*tune)
            times = []
            for _ in range(100):
                start = time.perf_counter()
                assert cli.json(*tune)["cached"]
                times.append((time.perf_counter() - start) * 1e3)
            resident_mb = (
                int(
                    re.findall(r"VmRSS:\s*(\d+)", Path(f"/proc/{daemon.pid}/status").read_text())[0]
                )
                / 1024
            )
            cli.text("stop")
    hit_ms = statistics.median(times)
    print(f"A hit: median {hit_ms:.1f} ms, slowest {max(times):.1f} ms (target {MOST_HIT_MS})")
    print(f"The daemon, idle after a search: {resident_mb:.0f} MB (target {MOST_IDLE_MB})")
    return 0 if hit_ms < MOST_HIT_MS and resident_mb < MOST_IDLE_MB else 1


if __name__ == "__main__":
    raise SystemExit(main())
