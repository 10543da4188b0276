"""What each step found. results.json holds all of it, and is all that a later run needs."""

import json
from dataclasses import asdict, dataclass, field
from enum import Enum
from pathlib import Path
from typing import Any


class Status(str, Enum):  # noqa: UP042 - StrEnum needs Python 3.11.
    PASSED = "passed"
    FAILED = "FAILED"
    UNFINISHED = "unfinished"
    # The host lacks what it takes, which says nothing about ug-tune.
    NOT_RUN = "not run"


@dataclass
class Outcome:
    status: Status
    summary: str
    details: str = ""
    figures: dict[str, Any] = field(default_factory=dict)


@dataclass
class Record(Outcome):
    gpu: str = ""
    build: str = ""
    # What it was a result for, such as sizes or a winner. With another basis it does not count.
    basis: str = ""
    seconds: float = 0.0
    # Tries in a row that did not finish. Using up a step's own limit counts as two.
    stalls: int = 0


def replace_file(path: Path, text: str) -> None:
    """A kill leaves the old text or the new."""
    partial = path.with_name("partial")
    partial.write_text(text)
    partial.replace(path)


class Results:
    FILE = "results.json"
    VERSION = 1

    def __init__(self) -> None:
        self.records: dict[str, Record] = {}

    @classmethod
    def load(cls, folder: Path) -> "Results":
        results = cls()
        try:
            saved = json.loads((folder / cls.FILE).read_text())
            if saved["version"] != cls.VERSION:
                raise ValueError(f"it has version {saved['version']}, not {cls.VERSION}")
            for name, record in saved["steps"].items():
                results.records[name] = Record(**record | {"status": Status(record["status"])})
        except (OSError, ValueError, KeyError, TypeError, AttributeError) as error:
            raise ValueError(f"cannot resume from {folder / cls.FILE}: {error}") from error
        return results

    def save(self, folder: Path) -> None:
        steps = {name: asdict(record) for name, record in self.records.items()}
        text = json.dumps({"version": self.VERSION, "steps": steps}, indent=1)
        replace_file(folder / self.FILE, text + "\n")
