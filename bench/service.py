"""Puts the daemon under load, and kills it. docs/team.md has the figures.

Usage: service.py [kills|sharing|lookups|soak]... It needs a build with the tests.
"""

import contextlib
import itertools
import json
import os
import random
import re
import signal
import sqlite3
import subprocess
import sys
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from workloads import BENCH, Cli

PROGRAMS = BENCH.parent / "build/bin"
CLI = Cli(PROGRAMS)
KERNEL = """size N = 100
kernel axpy(a: f32, x: f32[N], y: f32[N]) -> (z: f32[N]) {
  axis i: N
  z[i] = a * x[i] + y[i]
}
"""
KILLS, CLIENTS, ENTRIES, JOBS = 100, 64, 100_000, 1000


class Rig:
    """A daemon of its own. Clients name its socket, so that they never start another."""

    def __init__(self, folder: str) -> None:
        self.home = Path(folder)
        self.file = self.home / "axpy.ug"
        self.file.write_text(KERNEL)
        os.environ["UG_TUNE_HOME"] = folder
        os.environ["UG_TUNE_SERVER"] = f"{folder}/ug-tuned.sock"
        self.start()
        self.tune(100)

    def start(self) -> None:
        self.daemon = subprocess.Popen([PROGRAMS / "ug-tuned", "--quiet"])
        while self.daemon.poll() is None:
            with contextlib.suppress(RuntimeError):
                CLI.text("jobs")
                return
        raise RuntimeError("the daemon did not start")

    def tune(self, size: int, trials: int = 1) -> dict[str, Any]:
        return CLI.json("tune", str(self.file), f"-DN={size}", "--device=cpu", f"--trials={trials}")

    def sql(self, query: str) -> list[Any]:
        with contextlib.closing(sqlite3.connect(self.home / "cache.db")) as cache, cache:
            return cache.execute(query).fetchall()

    def helpers(self) -> list[int]:
        """Its workers and their compilers, known by their temporary folder."""
        found = []
        for process in Path("/proc").glob("[0-9]*"):
            with contextlib.suppress(OSError):
                if (
                    f"TMPDIR={self.home}/ug-tuned.tmp/".encode()
                    in (process / "environ").read_bytes()
                ):
                    found.append(int(process.name))
        return found

    def temporary_files(self) -> int:
        return len(list((self.home / "ug-tuned.tmp").iterdir()))


def kills(rig: Rig) -> bool:
    acknowledged: dict[str, tuple[str, float]] = {}
    sizes, chance, over = itertools.count(1000), random.Random(1), threading.Event()

    def load() -> None:
        while not over.is_set():
            try:
                result = rig.tune(next(sizes), 2)
                acknowledged[result["key"]] = (result["schedule"], result["time_us"])
            except RuntimeError:
                time.sleep(0.05)

    killed = {"daemon": 0, "worker": 0}
    orphans = 0
    with ThreadPoolExecutor() as pool:
        clients = [pool.submit(load) for _ in range(4)]
        while sum(killed.values()) < KILLS:
            time.sleep(chance.uniform(0, 1))
            before = rig.helpers()
            if chance.random() < 0.5:
                rig.daemon.kill()
                rig.daemon.wait()
                rig.start()
                orphans += len(set(before) & set(rig.helpers()))
                killed["daemon"] += 1
            elif workers := [p for p in before if is_worker(p)]:
                with contextlib.suppress(ProcessLookupError):
                    os.kill(chance.choice(workers), signal.SIGKILL)
                    killed["worker"] += 1
        over.set()
    for client in clients:
        client.result()
    stored = {row[0]: row[1:] for row in rig.sql("SELECT key, schedule, time_us FROM best")}
    lost = sum(stored.get(key) != answer for key, answer in acknowledged.items())
    integrity = rig.sql("PRAGMA integrity_check")[0][0]
    orphans += len(rig.helpers())
    print(
        f"SIGKILLs {killed}: {lost} of {len(acknowledged)} acknowledged results lost, "
        f"integrity {integrity}, {orphans} orphans, {rig.temporary_files()} temporary files"
    )
    return bool(acknowledged) and integrity == "ok" and lost + orphans + rig.temporary_files() == 0


def is_worker(process: int) -> bool:
    try:
        return Path(f"/proc/{process}/comm").read_text().strip() == "ug-tune-worker"
    except OSError:
        return False


def sharing(rig: Rig) -> bool:
    with ThreadPoolExecutor(CLIENTS) as pool:
        results = list(pool.map(lambda _: rig.tune(1 << 20, 20), range(CLIENTS)))
    searches = len(CLI.text("jobs", "--all").splitlines()) - 1
    answers = {(result["schedule"], result["time_us"]) for result in results}
    print(f"{CLIENTS} clients: {searches} search, {len(answers)} distinct answer")
    return searches == len(answers) == 1


def fill(rig: Rig) -> None:
    """Imports other sizes, and gives them the first one's artifact, which lookups never run."""
    header, first = CLI.text("cache", "export").splitlines()
    lines = (
        first.replace("[100]", f"[{n}]").replace("i: 100", f"i: {n}")
        for n in range(101, 100 + ENTRIES)
    )
    (rig.home / "all.jsonl").write_text("\n".join([header, *lines]))
    CLI.text("cache", "import", str(rig.home / "all.jsonl"))
    rig.sql(
        "UPDATE entries SET (stamp, artifact, artifact_sha256) = "
        "(SELECT stamp, artifact, artifact_sha256 FROM entries WHERE rowid = 1)"
    )
    rig.sql("PRAGMA wal_checkpoint(TRUNCATE)")
    assert rig.sql("SELECT count(*) FROM best") == [(ENTRIES,)]


def lookups(rig: Rig) -> bool:
    def measure(kernels: int, clients: int, batch: int = 1, during: str = "") -> dict[str, float]:
        flags = [f"--kernels={kernels}", f"--clients={clients}", f"--batch={batch}"]
        found = json.loads(subprocess.check_output([PROGRAMS / "ug-bench-lookups", KERNEL, *flags]))
        print(f"Lookup among {kernels}, {clients} clients, {batch} a call{during}: {found}")
        return found

    fill(rig)
    met = all(measure(kernels, 1)["p99_ms"] < 2 for kernels in (ENTRIES, 1000))
    rates = [measure(*load)["per_second"] for load in ((1000, 4), (1000, 4, 16), (ENTRIES, 4, 16))]
    CLI.text("tune", str(BENCH / "workloads/matmul.ug"), "--device=cpu", "--budget=1m", "--detach")
    time.sleep(1)
    busy = measure(ENTRIES, 1, during=", during a search")
    return met and max(rates) >= 10_000 and busy["p99_ms"] < 10


def soak(rig: Rig) -> bool:
    samples = []
    process = Path(f"/proc/{rig.daemon.pid}")
    for job in range(1, JOBS + 1):
        assert not rig.tune(1000 + job)["cached"]
        if job % (JOBS // 4) == 0:
            time.sleep(0.5)
            megabytes = (
                int(re.findall(r"RssAnon:\s*(\d+)", (process / "status").read_text())[0]) / 1024
            )
            samples.append(
                (megabytes, len(list((process / "fd").iterdir())), rig.temporary_files())
            )
            print(
                f"After {job} jobs:",
                "{:.1f} MB, {} descriptors, {} temporary files".format(*samples[-1]),
            )
    # SQLite's page caches and the remembered spellings fill up to a few megabytes.
    return all(
        last <= first + slack
        for first, last, slack in zip(samples[0], samples[-1], (8, 4, 0), strict=True)
    )


def main() -> int:
    tests = {test.__name__: test for test in (kills, sharing, lookups, soak)}
    missed = []
    for name in sys.argv[1:] or tests:
        with tempfile.TemporaryDirectory() as folder:
            rig = Rig(folder)
            try:
                if not tests[name](rig):
                    missed.append(name)
            finally:
                rig.daemon.send_signal(signal.SIGINT)
                rig.daemon.wait()
    print(f"Missed: {', '.join(missed)}" if missed else "Every target was met.")
    return 1 if missed else 0


if __name__ == "__main__":
    raise SystemExit(main())
