"""A daemon of the check's own, and the CLI's calls to it, under the current step's deadline."""

import contextlib
import math
import os
import socket
import sqlite3
import subprocess
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from workloads import Cli

from .processes import Finished, kill, run_together, seconds_until, start


class Daemon(Cli):
    def __init__(self, bin_folder: Path, home: Path, **variables: str) -> None:
        super().__init__(bin_folder)
        self.home = home
        self.deadline = math.inf
        self._server = str(bin_folder / "ug-tuned")
        self._socket = str(home / "ug-tuned.sock")
        self._process: subprocess.Popen[str] | None = None
        # With a server named, the CLI starts no daemon that could outlive the check.
        self.environment = {
            **os.environ,
            "UG_TUNE_HOME": str(home),
            "UG_TUNE_SERVER": self._socket,
            **variables,
        }

    @contextlib.contextmanager
    def twin(self, **variables: str) -> Iterator["Daemon"]:
        """Another, whose cache holds nothing but this one's measured ceilings."""
        self.start()
        with tempfile.TemporaryDirectory(dir=self.home.parent) as home:
            with (
                contextlib.closing(sqlite3.connect(self.home / "cache.db")) as cache,
                contextlib.closing(sqlite3.connect(f"{home}/cache.db")) as copy,
            ):
                cache.backup(copy)
            twin = Daemon(Path(self.program).parent, Path(home), **variables)
            twin.deadline = self.deadline
            try:
                twin.text("cache", "rm", "--all")
                yield twin
            finally:
                twin.close()

    def run_together(self, commands: list[list[str]]) -> list[Finished]:
        self.start()
        return run_together(commands, self.environment, self.deadline)

    def run(self, *arguments: str) -> Finished:
        return self.run_together([[self.program, *arguments]])[0]

    def text(self, *arguments: str) -> str:
        done = self.run(*arguments)
        if done.status != 0:
            raise RuntimeError(done.output)
        return done.out

    def start(self) -> None:
        """Unless it runs. So one that crashed costs only the step in which it did."""
        if self._process is not None and self._process.poll() is None:
            return
        self.home.mkdir(mode=0o700, exist_ok=True)
        with (self.home / "ug-tuned.log").open("a") as log:
            self._process = start([self._server, "--quiet"], self.environment, stderr=log)
        while not self._listens():
            if self._process.poll() is not None:
                reason = (self.home / "ug-tuned.log").read_text(errors="replace")[-1000:]
                raise RuntimeError(f"the daemon did not start: {reason}")
            time.sleep(min(0.01, seconds_until(self.deadline)))

    def close(self) -> None:
        """Kills it, and so its workers. The next call starts it again, with its cache."""
        if self._process is not None:
            kill(self._process)
        self._process = None

    def _listens(self) -> bool:
        with contextlib.closing(socket.socket(socket.AF_UNIX)) as probe:
            return probe.connect_ex(self._socket) == 0
