"""Child processes that end by a deadline, and never outlive this one."""

import contextlib
import ctypes
import os
import signal
import subprocess
import tempfile
import time
from dataclasses import dataclass
from typing import Any

PR_SET_PDEATHSIG = 1
LIBC = ctypes.CDLL(None)


class OutOfTime(Exception):
    pass


@dataclass(frozen=True)
class Finished:
    status: int
    out: str
    errors: str

    @property
    def output(self) -> str:
        return (self.out + self.errors).strip() or f"exit status {self.status}, and no message"


def seconds_until(deadline: float) -> float:
    if (left := deadline - time.monotonic()) <= 0:
        raise OutOfTime
    return left


def start(command: list[str], environment: dict[str, str], **streams: Any) -> subprocess.Popen[str]:
    return subprocess.Popen(
        command,
        env=environment,
        text=True,
        start_new_session=True,
        preexec_fn=lambda: LIBC.prctl(PR_SET_PDEATHSIG, signal.SIGKILL),
        **{"stdin": subprocess.DEVNULL} | streams,
    )


def kill(process: subprocess.Popen[str]) -> None:
    """With its own children."""
    if process.returncode is None:
        os.killpg(process.pid, signal.SIGKILL)
        # One that is stuck in the driver must not hold up the rest.
        with contextlib.suppress(subprocess.TimeoutExpired):
            process.wait(3)


def run_together(
    commands: list[list[str]], environment: dict[str, str], deadline: float
) -> list[Finished]:
    with contextlib.ExitStack() as cleanup:
        running = []
        for command in commands:
            # Files, as a pipe would block whichever is not being waited for.
            out, errors = (
                cleanup.enter_context(tempfile.TemporaryFile("w+", errors="replace"))  # noqa: SIM115
                for _ in range(2)
            )
            process = start(command, environment, stdout=out, stderr=errors)
            cleanup.callback(kill, process)
            running.append((process, out, errors))
        finished = []
        for process, out, errors in running:
            try:
                status = process.wait(max(deadline - time.monotonic(), 0))
            except subprocess.TimeoutExpired:
                raise OutOfTime from None
            out.seek(0)
            errors.seek(0)
            finished.append(Finished(status, out.read(), errors.read()))
        return finished
