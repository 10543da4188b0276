"""The steps that need nothing but ug-tune and the GPU."""

import json
from collections.abc import Iterable
from typing import Any

from workloads import CONTRACTIONS, kernel_arguments

from .daemon import Daemon
from .results import Outcome, Status

# Events add the gaps around launches: microseconds, or tens of them under a hypervisor.
MOST_GAP_US = 40
MOST_TIMER_DRIFT = 0.1


def describe_faults(faults: Iterable[dict[str, Any]]) -> str:
    return "\n".join(f"{f['outcome']}: {f['detail']}\n{f['schedule']}" for f in faults)


def search(daemon: Daemon, name: str, sizes: str, *flags: str) -> Outcome:
    return tune(daemon, *kernel_arguments(name, sizes), *flags)


def tune(daemon: Daemon, *arguments: str) -> Outcome:
    """A rejected candidate fails the step, and the winner's figures are kept all the same."""
    result = daemon.json("tune", *arguments, "--device=cuda")
    trials = result["trials"]
    summary = (
        f"{result['time_us']:.1f} us by {result['timer']}, from {result['default_time_us']:.1f} "
        f"by default, after {trials['measured']} trials in {result['search_s']:.0f} s"
    )
    if rejected := trials["wrong"] + trials["failed"]:
        history = daemon.json("cache", "show", result["key"])["history"]
        faults = describe_faults(trial for trial in history if trial["outcome"] != "ok")
        return Outcome(Status.FAILED, f"{summary}; {rejected} rejected", faults, result)
    if not result["time_us"] > 0:
        return Outcome(Status.FAILED, f"the timer gave no time: {summary}", figures=result)
    return Outcome(Status.PASSED, summary, figures=result)


def time_gradient(daemon: Daemon, name: str, sizes: str, *flags: str) -> Outcome:
    """Tunes the backward kernel that autograd runs, and the forward one if that saves anything."""
    texts = daemon.json("grad", *kernel_arguments(name, sizes), "--save")
    outcomes = {}
    for side in [side for side in ("forward", "backward") if texts[side]]:
        file = daemon.home.parent / f"{name}_{side}.ug"
        file.write_text(texts[side])
        outcomes[side] = tune(daemon, str(file), *flags)
    passed = all(outcome.status is Status.PASSED for outcome in outcomes.values())
    return Outcome(
        Status.PASSED if passed else Status.FAILED,
        "; ".join(f"{side} {outcome.summary}" for side, outcome in outcomes.items()),
        "".join(outcome.details for outcome in outcomes.values()),
        {side: outcome.figures for side, outcome in outcomes.items()},
    )


def check_random_schedules(daemon: Daemon, name: str, count: int) -> Outcome:
    first_type = daemon.parameters(kernel_arguments(name, "small"))[0].dtype
    precisions = [[], ["--tf32"]] if name in CONTRACTIONS and first_type == "f32" else [[]]
    variants = [(sizes, flags) for sizes in ("small", "aligned") for flags in precisions]
    counts, faults = [], []
    for seed, (sizes, flags) in enumerate(variants):
        choices = ["--device=cuda", f"--schedules={count}", f"--seed={seed}", "--json", *flags]
        done = daemon.run("check", *kernel_arguments(name, sizes), *choices)
        label = " ".join([sizes, *flags])
        if not done.out.startswith("{"):
            counts.append(f"none at {label}")
            faults.append(f"{label}: {done.output}")
            continue
        result = json.loads(done.out)
        checked, failures = result["checked"], result["failures"]
        counts.append(f"{checked - len(failures)} of {checked} at {label}")
        if failures:
            faults.append(f"{label} --seed={seed}: {describe_faults(failures)}")
    status = Status.FAILED if faults else Status.PASSED
    return Outcome(status, f"right: {', '.join(counts)}", "\n".join(faults))


def compare_timers(daemon: Daemon, name: str, sizes: str) -> Outcome:
    """Each timer gets a daemon with an empty cache, which times just the default schedule."""
    times = {}
    for timer in ("cupti", "events"):
        with daemon.twin(UG_TUNE_TIMER=timer) as twin:
            outcome = search(twin, name, sizes, "--trials=1")
        if outcome.status is not Status.PASSED:
            return outcome
        if outcome.figures["timer"] != timer:
            return Outcome(Status.NOT_RUN, "CUPTI does not work here, so events do the timing")
        times[timer] = outcome.figures["time_us"]
    drift = MOST_TIMER_DRIFT * times["cupti"]
    agree = -drift <= times["events"] - times["cupti"] <= drift + MOST_GAP_US
    summary = f"{times['cupti']:.1f} us by CUPTI, and {times['events']:.1f} by events"
    return Outcome(Status.PASSED if agree else Status.FAILED, summary, figures=times)
