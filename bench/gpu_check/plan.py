"""The steps, the most telling first, and which of them are left to do."""

from argparse import Namespace
from dataclasses import dataclass
from enum import Enum

from workloads import CONTRACTIONS

from . import hopper
from .results import Record, Results, Status
from .verdicts import PEER_AIMS, Verdict, judge

STAGES = [
    "smoke",
    "hopper",
    "random",
    "sanitizer",
    "timers",
    "torch",
    "tune",
    "gradients",
    "models",
    "profile",
]
LEADING = ["matmul_bf16", "attention_bf16", "gated_f16", "matmul", "attention", "softmax"]
# Each uses something that the leading ones do not.
FOLLOWING = ["linear_i8", "decode_attention", "matvec_q4", "add", "dot", "transpose"]
SMOKE_WORKLOAD = "add"
# The cases of bench/gradients.py.
GRADIENTS = ["attention", "gated_f16", "layernorm", "cross_entropy", "conv3x3", "l1_distance"]
# The cases of bench/models.py.
MODELS = ["resnet18", "gpt2_prefill", "smollm2_decode", "minilm_dynamic", "vit_base", "train_step"]


@dataclass(frozen=True)
class Traits:
    label: str
    stage: str
    # Beyond any search's budget: with less than this left, a step is not started.
    least_s: float
    # After this, it is taken to hang.
    limit_s: float
    in_pytorch: bool = False
    needs_winner: bool = False


class Kind(Enum):
    SMOKE = Traits("smoke", "smoke", 0, 90)
    HOPPER = Traits("hopper", "hopper", 5, 90)
    TUNE = Traits("tune", "tune", 8, 75)
    EAGER = Traits("eager", "tune", 5, 75, in_pytorch=True, needs_winner=True)
    COMPILED = Traits("compiled", "tune", 15, 75, in_pytorch=True, needs_winner=True)
    RANDOM = Traits("random", "random", 4, 60)
    SANITIZER = Traits("sanitizer", "sanitizer", 4, 45)
    WINNER = Traits("winner", "sanitizer", 5, 60, needs_winner=True)
    TIMERS = Traits("timers", "timers", 8, 75)
    CALLS = Traits("calls", "torch", 10, 75, in_pytorch=True)
    EXAMPLE = Traits("example", "torch", 30, 150, in_pytorch=True)
    GRADIENT = Traits("gradient", "gradients", 15, 120)
    MODEL = Traits("model", "models", 60, 420, in_pytorch=True)
    PROFILE = Traits("profile", "profile", 5, 60, needs_winner=True)


@dataclass(frozen=True)
class Step:
    kind: Kind
    subject: str

    @property
    def name(self) -> str:
        return f"{self.kind.value.label}/{self.subject}"

    @classmethod
    def named(cls, name: str) -> "Step":
        label, _, subject = name.partition("/")
        return cls(next(kind for kind in Kind if kind.value.label == label), subject)


class Plan:
    def __init__(self, options: Namespace, results: Results, build: str) -> None:
        self.options, self.results, self.build = options, results, build
        self.sizes = "small" if options.small else "gpu"
        self.target = ""  # The GPU's, once that is known.
        first = [name for name in LEADING + FOLLOWING if name in options.workloads]
        self.workloads = list(dict.fromkeys(first + options.workloads))

    def steps(self) -> list[Step]:
        """All that the options ask for. The profile's subject changes as results arrive."""

        def each(names: list[str], *kinds: Kind) -> list[Step]:
            return [Step(kind, name) for name in names for kind in kinds]

        lead = [name for name in self.workloads if name in LEADING]
        rest = [name for name in self.workloads if name not in LEADING]
        # torch.compile is slow to start, so it comes early only where an aim needs it.
        aimed = [name for name in lead if name in PEER_AIMS and PEER_AIMS[name].form == "compiled"]
        steps = [
            Step(Kind.SMOKE, SMOKE_WORKLOAD),
            *each(hopper.FEATURES, Kind.HOPPER),
            *each(lead, Kind.TUNE, Kind.EAGER),
            *each(aimed, Kind.COMPILED),
            *each(lead, Kind.RANDOM, Kind.WINNER),
            Step(Kind.CALLS, "pytorch"),
            Step(Kind.TIMERS, "softmax" if "softmax" in lead else self.workloads[0]),
            *each(rest, Kind.TUNE, Kind.EAGER),
            *each([name for name in GRADIENTS if name in self.workloads], Kind.GRADIENT),
            *each(rest, Kind.RANDOM),
            *each(rest, Kind.WINNER),
            *each(self.workloads, Kind.SANITIZER),
            *each(self.workloads, Kind.COMPILED),
            Step(Kind.EXAMPLE, "gpt2_block"),
            # They have no small sizes.
            *each([] if self.options.small else MODELS, Kind.MODEL),
            Step(Kind.PROFILE, self.slowest()),
        ]
        return [step for step in dict.fromkeys(steps) if self._wanted(step)]

    def _wanted(self, step: Step) -> bool:
        traits = step.kind.value
        if traits.stage not in self.options.stages or traits.in_pytorch and self.options.no_peers:
            return False
        if step.kind is Kind.HOPPER:
            return self.target == hopper.TARGET and bool(hopper.forms_among(self.workloads))
        if step.kind is Kind.WINNER and "tune" not in self.options.stages:
            return self.winner(step.subject) is not None
        return True

    def record(self, step: Step) -> Record | None:
        record = self.results.records.get(step.name)
        return record if record is not None and record.basis == self.basis(step) else None

    def winner(self, name: str) -> Record | None:
        """A search has one even if some of its candidates were rejected."""
        record = self.record(Step(Kind.TUNE, name))
        return record if record is not None and record.figures else None

    def basis(self, step: Step) -> str:
        if step.kind is Kind.HOPPER:
            return f"{self.sizes}: {' '.join(hopper.forms_among(self.workloads))}"
        if not step.kind.value.needs_winner:
            return self.sizes if step.kind in (Kind.TUNE, Kind.TIMERS, Kind.GRADIENT) else ""
        if (winner := self.winner(step.subject)) is None:
            return "no winner"
        if step.kind.value.in_pytorch:
            return f"{self.sizes} on {winner.gpu} by {winner.figures['timer']}"
        return f"{self.sizes} from {winner.build}: {winner.figures['schedule']}"

    def verdict(self, name: str) -> Verdict:
        steps = (Step(kind, name) for kind in Kind if kind not in (Kind.SMOKE, Kind.TIMERS))
        return judge(name, {s.kind.value.label: r for s in steps if (r := self.record(s))})

    def slowest(self) -> str:
        """The kernel that is furthest from its aim."""
        timed = [name for name in self.workloads if self.winner(name)] or self.workloads
        return min(timed, key=lambda name: self.verdict(name).standing)

    def budget(self, step: Step) -> float:
        if step.kind not in (Kind.TUNE, Kind.MODEL, Kind.GRADIENT):
            return 0
        if self.options.budget is not None:
            return self.options.budget
        # Memory-bound kernels have small spaces.
        return 15 if step.subject in CONTRACTIONS or step.kind is Kind.MODEL else 5

    def is_settled(self, step: Step) -> bool:
        """A failure is worth another try only with another build."""
        record = self.record(step)
        return record is not None and (
            record.status is Status.PASSED
            or (record.status is Status.FAILED and record.build == self.build)
        )

    def is_ready(self, step: Step) -> bool:
        return not step.kind.value.needs_winner or self.winner(step.subject) is not None

    def forget_what_must_be_redone(self, gpu: str) -> None:
        for step in self.steps():
            # The smoke test is of this machine, and measures the ceilings that searches need.
            if self.options.redo or step.kind is Kind.SMOKE:
                self.results.records.pop(step.name, None)
        for step in self.steps():
            # A ratio needs both of its times from one model of GPU.
            if step.kind is Kind.EAGER and not self.is_settled(step):
                record, winner = self.record(step), self.winner(step.subject)
                hopeless = record is not None and record.status is Status.NOT_RUN
                if winner is not None and winner.gpu != gpu and not hopeless:
                    del self.results.records[Step(Kind.TUNE, step.subject).name]
