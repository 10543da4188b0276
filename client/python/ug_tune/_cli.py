"""The programs that the package carries."""

import json
import os
import subprocess
import sys
from pathlib import Path
from typing import Any

PROGRAMS = Path(__file__).parent / "bin"
BAD_INPUT = 2

# A daemon that starts from here looks for NVRTC and CUPTI among this Python's packages.
os.environ.setdefault("UG_TUNE_PYTHON", sys.executable or "")


def run(*words: str, server: str = "", stdin: str = "") -> str:
    command = [str(PROGRAMS / "ug-tune"), *(["--server", server] if server else []), *words]
    done = subprocess.run(command, input=stdin, capture_output=True, encoding="utf-8", check=False)
    if done.returncode != 0:
        message = done.stderr.partition("ug-tune: ")[2].strip() or done.stderr.strip()
        raise (ValueError if done.returncode == BAD_INPUT else RuntimeError)(message)
    return done.stdout


def objects(text: str) -> list[dict[str, Any]]:
    return [json.loads(line) for line in text.split("\n") if line]


def main() -> None:
    """Becomes `ug-tune` or `ug-tuned`, whichever this was started as."""
    program = str(PROGRAMS / Path(sys.argv[0]).name)
    os.execv(program, [program, *sys.argv[1:]])
