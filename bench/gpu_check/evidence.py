"""Adds the daemon's trials and log to those of earlier runs."""

import contextlib
import csv
import sqlite3
from pathlib import Path

TRIALS, LOG, PROFILE = "trials.csv", "ug-tuned.log", "profile.txt"
# Keeps the folder small enough to fetch, however much a broken build complains.
LONGEST_LOG_BYTES = 4 << 20


class Evidence:
    def __init__(self, home: Path, out: Path) -> None:
        self.home, self.out = home, out
        self._last_trial = 0
        self._log_bytes = 0

    def collect(self) -> None:
        if (self.home / "cache.db").exists():
            # A daemon that was killed as it began has made no tables.
            with contextlib.suppress(sqlite3.OperationalError):
                self._collect_trials()
        if (self.home / LOG).exists():
            news = (self.home / LOG).read_bytes()[self._log_bytes :]
            self._log_bytes += len(news)
            with (self.out / LOG).open("ab") as log:
                log.write(news[: max(LONGEST_LOG_BYTES - log.tell(), 0)])

    def _collect_trials(self) -> None:
        with contextlib.closing(sqlite3.connect(self.home / "cache.db")) as cache:
            cursor = cache.execute(
                "SELECT name, trials.* FROM trials LEFT JOIN best USING (key, device, options) "
                "WHERE id > ? ORDER BY id",
                [self._last_trial],
            )
            columns, rows = [column[0] for column in cursor.description], cursor.fetchall()
        with (self.out / TRIALS).open("a", newline="") as file:
            csv.writer(file).writerows(rows if file.tell() else [columns, *rows])
        if rows:
            self._last_trial = rows[-1][columns.index("id")]
