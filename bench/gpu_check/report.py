"""report.md, and the exit status, from the results so far."""

import statistics
from collections import Counter

from workloads import NAMES

from .plan import Plan, Step
from .results import Record, Status
from .verdicts import MEAN_SPEED_UP_AIM, Verdict

# The first of these that any step has decides.
EXIT_STATUSES = {Status.FAILED: 1, Status.UNFINISHED: 3, Status.NOT_RUN: 4, Status.PASSED: 0}
LONGEST_DETAILS = 3000
REHEARSAL = (
    "**A REHEARSAL, on stand-ins for the GPU and its tools. Its times are made up, and so is "
    "every ratio, aim and profile that comes from them.**"
)


def records_of(plan: Plan) -> dict[str, Record]:
    """Each step that was asked for, done or not, and then what else earlier runs found."""
    records = {}
    for step in plan.steps():
        reason = "not started" if plan.is_ready(step) else "not started: it needs a winner"
        records[step.name] = plan.record(step) or Record(Status.UNFINISHED, reason)
    for name in plan.results.records:
        record = plan.record(Step.named(name))
        if record is not None and record.status in (Status.PASSED, Status.FAILED):
            records.setdefault(name, record)
    return records


def exit_status(plan: Plan) -> int:
    found = {record.status for record in records_of(plan).values()}
    return next((code for status, code in EXIT_STATUSES.items() if status in found), 0)


def table(columns: list[str], rows: list[list[str]]) -> str:
    lines = [columns, ["---"] * len(columns), *rows]
    cells = ([" ".join(cell.split()).replace("|", "\\|") for cell in line] for line in lines)
    return "\n".join(f"| {' | '.join(line)} |" for line in cells)


def figure(value: float | None, form: str) -> str:
    return "" if value is None else format(value, form)


def aim_text(verdict: Verdict) -> str:
    if verdict.aim is None:
        return "none"
    aim = f"{verdict.aim.share:.0%} of {verdict.aim.of}"
    if verdict.met is None:
        return f"{aim}: not measured"
    return f"{aim}: {'met' if verdict.met else 'MISSED'}, at {verdict.reached:.1%}"


def verdicts_section(plan: Plan) -> list[str]:
    earlier = [name for name in NAMES if plan.winner(name)]
    verdicts = {name: plan.verdict(name) for name in plan.workloads + earlier}
    columns = ["kernel", "right?", "us", "of the ceiling", "eager, us", "torch.compile, us"]
    rows = [
        [
            name,
            verdict.right,
            figure(verdict.time_us, ".1f"),
            figure(verdict.of_ceiling, ".0%"),
            figure(verdict.eager_us, ".1f"),
            figure(verdict.compiled_us, ".1f"),
            figure(verdict.speed_up, ".2f"),
            aim_text(verdict),
        ]
        for name, verdict in verdicts.items()
    ]
    aims = Counter(verdict.met for verdict in verdicts.values() if verdict.aim is not None)
    notes = [f"Aims: {aims[True]} met, {aims[False]} missed, {aims[None]} not measured."]
    # Against eager alone, the mean would flatter.
    if gains := [
        v.speed_up for v in verdicts.values() if v.speed_up and v.eager_us and v.compiled_us
    ]:
        notes.append(
            f"The {len(gains)} with both of PyTorch's times have a geometric mean speed-up of "
            f"{statistics.geometric_mean(gains):.2f}; the aim is {MEAN_SPEED_UP_AIM}."
        )
    return [table([*columns, "speed-up", "aim"], rows), " ".join(notes)]


def summary(plan: Plan) -> str:
    """The top of the report, which is also printed."""
    counts = Counter(record.status for record in records_of(plan).values())
    tally = ", ".join(f"{counts[status]} {status.value.lower()}" for status in Status)
    headline = {
        0: "Every step PASSED",
        1: "FAILED",
        3: "NOT FINISHED, so go on with `--resume`",
        4: "INCOMPLETE, as this host cannot run every step",
    }[exit_status(plan)]
    gpus = sorted({record.gpu for record in plan.results.records.values()})
    parts = ["# GPU check"]
    if any(gpu.startswith("Stand-in") for gpu in gpus):
        parts.append(REHEARSAL)
    parts.append(f"**{headline}.** Steps: {tally}.")
    parts.append(f"At the {plan.sizes} sizes, with build {plan.build}, on {' and '.join(gpus)}.")
    return "\n\n".join([*parts, *verdicts_section(plan)]) + "\n"


def shortened(text: str) -> str:
    half = LONGEST_DETAILS // 2
    return text if len(text) <= LONGEST_DETAILS else f"{text[:half]}\n...\n{text[-half:]}"


def full_report(plan: Plan) -> str:
    records = records_of(plan)
    gpus = {record.gpu for record in plan.results.records.values()}
    rows = []
    for name, record in records.items():
        origin = [f"on {record.gpu}"] if record.gpu and len(gpus) > 1 else []
        origin += [f"with build {record.build}"] if record.build not in ("", plan.build) else []
        text = "; ".join([record.summary, *origin])
        rows.append([name, record.status.value, figure(record.seconds or None, ".0f"), text])
    parts = [summary(plan).rstrip(), "## Steps", table(["step", "status", "s", "result"], rows)]
    for name, record in records.items():
        if record.details:
            parts += [f"### {name}", f"```\n{shortened(record.details.rstrip())}\n```"]
    return "\n\n".join(parts) + "\n"
