"""Takes steps until none is left or the time is up, and saves before and after each."""

import json
import re
import time
import traceback
from argparse import Namespace
from pathlib import Path

from workloads import BENCH

from . import hopper, kernel_steps
from .daemon import Daemon
from .evidence import PROFILE, Evidence
from .nvidia_tools import NCU, NvidiaTools, find_program
from .plan import Kind, Plan, Step
from .processes import OutOfTime
from .pytorch_steps import PyTorch
from .report import full_report
from .results import Outcome, Record, Status, replace_file

# Of a run's time, for as long as anything else is waiting.
PYTORCH_SHARE = 1 / 3
# Kept for the profile, so that a run which cannot do everything still ends with one.
PROFILE_SHARE, LONGEST_PROFILE_RESERVE_S = 0.1, 40
LONGEST_START_S = 60
# A step that has stalled this often goes behind the others, with twice its limit.
MOST_STALLS = 2


class Runner:
    def __init__(self, options: Namespace, plan: Plan, scratch: Path, started: float) -> None:
        self.options, self.plan = options, plan
        seconds = 60 * options.minutes
        self.end = started + seconds
        self.pytorch_left_s = PYTORCH_SHARE * seconds
        profiles = "profile" in options.stages and find_program(NCU.program) is not None
        self.reserve_s = min(PROFILE_SHARE * seconds, LONGEST_PROFILE_RESERVE_S) * profiles
        self.daemon = Daemon(options.bin, scratch / "home")
        self.tools = NvidiaTools(self.daemon)
        self.pytorch = PyTorch(self.daemon, options.python)
        self.evidence = Evidence(self.daemon.home, options.out)
        self.gpu = ""
        self.tried: set[Step] = set()

    def run(self) -> None:
        """Raises RuntimeError if there is no GPU."""
        try:
            self.gpu, self.plan.target = self._find_gpu()
            self.plan.forget_what_must_be_redone(self.gpu)
            self._save()
            if any(step.kind.value.in_pytorch for step in self.plan.steps()):
                self.pytorch.start()  # It loads during the first searches.
            while choice := self._next():
                outcome = self._take(*choice)
                if choice[0].kind is Kind.SMOKE and not outcome.figures:
                    break  # Every other step would fail in the same way.
        finally:
            self._stop_processes()
            self.evidence.collect()

    def _find_gpu(self) -> tuple[str, str]:
        """Its model and its target."""
        self.daemon.deadline = time.monotonic() + LONGEST_START_S
        try:
            listing = self.daemon.run("devices")
            if not re.search("^cuda", listing.out, re.MULTILINE):
                raise RuntimeError(f"ug-tune finds no GPU:\n{listing.output}")
            print(listing.output, flush=True)
            device = self.daemon.json("devices")
            return device["model"], device["target"]
        except OutOfTime:
            raise RuntimeError("`ug-tune devices` hangs") from None

    def _stalls(self, step: Step) -> int:
        record = self.plan.record(step)
        return 0 if record is None else record.stalls

    def _limit(self, step: Step) -> float:
        patience = 2 if self._stalls(step) >= MOST_STALLS else 1
        return self.plan.budget(step) + patience * step.kind.value.limit_s

    def _next(self) -> tuple[Step, float] | None:
        """The first step that has the time it needs, and the seconds that it may take."""
        plan = self.plan
        waiting = [
            step
            for step in plan.steps()
            if step not in self.tried and not plan.is_settled(step) and plan.is_ready(step)
        ]
        waiting.sort(key=lambda s: (s.kind is Kind.PROFILE, self._stalls(s) >= MOST_STALLS))
        ours_wait = any(not s.kind.value.in_pytorch and s.kind is not Kind.PROFILE for s in waiting)
        for step in waiting:
            seconds = min(self._limit(step), self.end - time.monotonic() - self._reserved(step))
            if step.kind.value.in_pytorch and ours_wait:
                seconds = min(seconds, self.pytorch_left_s)
            if seconds > plan.budget(step) + step.kind.value.least_s:
                return step, seconds
        return None

    def _reserved(self, step: Step) -> float:
        return 0 if step.kind is Kind.PROFILE else self.reserve_s

    def _take(self, step: Step, seconds: float) -> Outcome:
        self.tried.add(step)
        start, stalls, whole_limit = time.monotonic(), self._stalls(step), self._limit(step)

        def note(outcome: Outcome, stalls: int) -> None:
            self.plan.results.records[step.name] = Record(
                **vars(outcome),
                gpu=self.gpu,
                build=self.plan.build,
                basis=self.plan.basis(step),
                seconds=round(time.monotonic() - start, 1),
                stalls=stalls,
            )
            self._save()

        # This is what remains if the check is killed.
        note(Outcome(Status.UNFINISHED, "the check ended during this step"), stalls + 1)
        self.daemon.deadline = start + seconds
        try:
            outcome, stalls = self._perform(step), 0
        except OutOfTime:
            self._stop_processes()
            hung = seconds == whole_limit
            reason = f"stopped at its limit of {seconds:.0f} s" if hung else "out of time"
            outcome, stalls = (
                Outcome(Status.UNFINISHED, reason),
                stalls + (MOST_STALLS if hung else 1),
            )
        except RuntimeError as error:
            outcome, stalls = Outcome(Status.FAILED, "ug-tune gave an error", str(error)), 0
        except Exception:
            # A slip in one step must not cost the others their turn.
            outcome, stalls = Outcome(Status.FAILED, "the step broke", traceback.format_exc()), 0
        if step.kind.value.in_pytorch:
            self.pytorch_left_s -= time.monotonic() - start
        self.evidence.collect()
        note(outcome, stalls)
        print(f"{step.name}: {outcome.status.value}: {outcome.summary}", flush=True)
        return outcome

    def _perform(self, step: Step) -> Outcome:
        daemon, name, sizes = self.daemon, step.subject, self.plan.sizes
        winner = record.figures if (record := self.plan.winner(name)) else {}
        match step.kind:
            case Kind.SMOKE:
                return kernel_steps.search(daemon, name, "aligned", "--trials=2", "--budget=1m")
            case Kind.HOPPER:
                return hopper.check_feature(daemon, name, self.plan.workloads, self.options.small)
            case Kind.TUNE | Kind.GRADIENT:
                flags = [f"--budget={self.plan.budget(step):.3f}"]
                flags += [f"--trials={self.options.trials}"] if self.options.trials else []
                if step.kind is Kind.GRADIENT:
                    return kernel_steps.time_gradient(daemon, name, sizes, *flags)
                return kernel_steps.search(daemon, name, sizes, *flags)
            case Kind.EAGER | Kind.COMPILED:
                if record is not None and record.gpu != self.gpu:
                    return Outcome(Status.NOT_RUN, f"our own time is from {record.gpu}")
                return self.pytorch.time(name, sizes, step.kind is Kind.COMPILED, winner["timer"])
            case Kind.RANDOM:
                return kernel_steps.check_random_schedules(daemon, name, self.options.schedules)
            case Kind.SANITIZER:
                return self.tools.sanitize_default(name)
            case Kind.WINNER:
                return self.tools.sanitize_winner(name, sizes, winner["schedule"])
            case Kind.TIMERS:
                return kernel_steps.compare_timers(daemon, name, sizes)
            case Kind.CALLS:
                return self.pytorch.run_script(BENCH / "gpu_calls.py")
            case Kind.EXAMPLE:
                small = ["--tokens=40", "--rounds=1", "--budget=0"]
                flags = ["--device=cuda", *(small if self.options.small else ["--budget=3"])]
                return self.pytorch.run_script(BENCH.parent / f"examples/{name}.py", *flags)
            case Kind.MODEL:
                options = json.dumps({"freeze": True, "budget": self.plan.budget(step)})
                flags = [name, "--device=cuda", f"--options={options}"]
                return self.pytorch.run_script(BENCH / "models.py", *flags)
            case Kind.PROFILE:
                return self.tools.profile(
                    name, sizes, winner["schedule"], self.options.out / PROFILE
                )

    def _save(self) -> None:
        self.plan.results.save(self.options.out)
        replace_file(self.options.out / "report.md", full_report(self.plan))

    def _stop_processes(self) -> None:
        self.daemon.close()
        self.pytorch.close()
