"""The steps that need PyTorch, which runs in other processes."""

import contextlib
import json
import os
import select
import subprocess
from dataclasses import asdict
from pathlib import Path
from typing import Any

from workloads import BENCH, kernel_arguments

from .daemon import Daemon
from .processes import OutOfTime, kill, seconds_until, start
from .results import Outcome, Status

# A script's exit status, if a package or a model is missing.
LACKS_SOMETHING = 77


class PyTorch:
    def __init__(self, daemon: Daemon, python: str) -> None:
        self.daemon, self.python = daemon, python
        self._log = daemon.home.parent / "pytorch.log"
        # One process serves every kernel, as starting it takes longer than most timings do.
        self._peer: subprocess.Popen[str] | None = None
        self._versions: dict[str, Any] | None = None

    def time(self, name: str, sizes: str, compiled: bool, timer: str) -> Outcome:
        if obstacle := self._obstacle():
            return Outcome(Status.NOT_RUN, obstacle)
        parameters = [asdict(p) for p in self.daemon.parameters(kernel_arguments(name, sizes))]
        reply = self._ask(name=name, parameters=parameters, compiled=compiled, timer=timer)
        if "error" in reply:
            # Some CUDA errors last as long as their process.
            self.close()
            reason = reply["error"].strip().splitlines()[-1]
            return Outcome(Status.NOT_RUN, f"PyTorch gave no time: {reason}", reply["error"])
        summary = f"{reply['time_us']:.1f} us by {reply['timer']}"
        if reply["timer"] != timer:
            summary += f", which cannot be set beside ours by {timer}: {reply['fallback']}"
            return Outcome(Status.NOT_RUN, summary, figures=reply)
        summary += f", with PyTorch {reply['torch']}"
        if "backend" in reply:
            summary += f", by {reply['backend']}"
        return Outcome(Status.PASSED, summary, "\n".join(reply["kernels"]), reply)

    def run_script(self, script: Path, *arguments: str) -> Outcome:
        """One that uses the ug_tune package, and fails if it finds a wrong value."""
        if obstacle := self._obstacle():
            return Outcome(Status.NOT_RUN, obstacle)
        if self._versions is not None and self._versions["python"] < [3, 11]:
            return Outcome(Status.NOT_RUN, "the ug_tune package needs Python 3.11")
        # A bundle has the package beside bin, and a build has it in python.
        above = Path(self.daemon.program).parent.parent
        paths = [str(above), str(above / "python"), self.daemon.environment.get("PYTHONPATH")]
        variable = f"PYTHONPATH={':'.join(filter(None, paths))}"
        [done] = self.daemon.run_together([["env", variable, self.python, str(script), *arguments]])
        summary = "; ".join(" ".join(line.split()) for line in done.out.splitlines())
        if done.status == LACKS_SOMETHING:
            return Outcome(Status.NOT_RUN, done.errors.strip().splitlines()[-1])
        if done.status != 0:
            return Outcome(Status.FAILED, summary or "it stopped", done.errors)
        return Outcome(Status.PASSED, summary)

    def start(self) -> subprocess.Popen[str]:
        """The process that times, unless it runs. It leaves the GPU alone until it is asked."""
        if self._peer is None:
            # Through env, a missing interpreter is one more complaint in the log.
            command = ["env", self.python, str(BENCH / "gpu_peer.py")]
            with self._log.open("w") as log:
                pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": log}
                self._peer = start(command, self.daemon.environment, **pipes)
        return self._peer

    def close(self) -> None:
        if self._peer is not None:
            kill(self._peer)
        self._peer = None

    def _obstacle(self) -> str:
        if self._versions is None:
            self._versions = self._ask()
        if "error" not in self._versions:
            return ""
        return f"no PyTorch for a GPU: {self._versions['error'].strip().splitlines()[-1]}"

    def _ask(self, **request: Any) -> dict[str, Any]:
        """An empty request asks for the versions."""
        peer = self.start()
        assert peer.stdin is not None and peer.stdout is not None
        # If it has died, its log says why.
        with contextlib.suppress(BrokenPipeError):
            os.write(peer.stdin.fileno(), f"{json.dumps(request)}\n".encode())
        if not select.select([peer.stdout], [], [], seconds_until(self.daemon.deadline))[0]:
            raise OutOfTime
        if line := peer.stdout.readline():
            return json.loads(line)
        return {"error": self._log.read_text(errors="replace").strip() or "its process died"}
