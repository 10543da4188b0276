"""Whether a kernel is right, and how near it comes to its aim."""

import math
from dataclasses import dataclass

from workloads import CONTRACTIONS

from .results import Record, Status


@dataclass(frozen=True)
class Aim:
    share: float
    of: str
    # Which of PyTorch's forms that is. None is the device's ceiling.
    form: str | None = None


BANDWIDTH = Aim(0.85, "the bandwidth")
PEER_AIMS = {
    "matmul": Aim(0.85, "cuBLAS", "eager"),
    "matmul_bf16": Aim(0.95, "cuBLAS", "eager"),
    "gated_f16": Aim(1, "torch.compile", "compiled"),
    # Its eager time is the best of all the backends.
    "attention_bf16": Aim(0.9, "PyTorch's fastest", "eager"),
}
MEAN_SPEED_UP_AIM = 1.1
# The steps that can show a kernel to be wrong.
CHECKS = ["tune", "random", "winner", "sanitizer"]


@dataclass(frozen=True)
class Verdict:
    right: str
    time_us: float | None = None
    of_ceiling: float | None = None
    eager_us: float | None = None
    compiled_us: float | None = None
    aim: Aim | None = None
    # The share of what the aim names. None if that is not known.
    reached: float | None = None

    @property
    def speed_up(self) -> float | None:
        peers = [time for time in (self.eager_us, self.compiled_us) if time]
        return ratio(min(peers), self.time_us) if peers else None

    @property
    def met(self) -> bool | None:
        return None if self.aim is None or self.reached is None else self.reached >= self.aim.share

    @property
    def standing(self) -> float:
        """1 is on its aim. With none, that is PyTorch's speed, else the device's ceiling."""
        if self.aim is not None and self.reached is not None:
            return self.reached / self.aim.share
        return self.speed_up or self.of_ceiling or math.inf


def ratio(time: float | None, over: float | None) -> float | None:
    return time / over if time and over else None


def rightness(records: dict[str, Record]) -> str:
    def having(status: Status) -> list[str]:
        return [check for check in CHECKS if check in records and records[check].status is status]

    failed = having(Status.FAILED)
    if failed == ["tune"] and records["tune"].figures.get("time_us"):
        return "its winner is, but a candidate FAILED"
    if failed:
        return f"NO: {', '.join(failed)} failed"
    passed = having(Status.PASSED)
    # The sanitizer does not look at values.
    if not {"tune", "random"} & set(passed):
        return "not known"
    return "yes" if passed == CHECKS else f"so far: by {', '.join(passed)}"


def judge(name: str, records: dict[str, Record]) -> Verdict:
    """`records` are the kernel's own, by the kind of their step."""
    figures = {kind: record.figures for kind, record in records.items()}
    ours = figures.get("tune", {})

    def peer_us(form: str) -> float | None:
        # Events include the gaps between launches, and CUPTI does not.
        peer = figures.get(form, {})
        return peer.get("time_us") if peer.get("timer") == ours.get("timer") else None

    of_ceiling = ratio(ours.get("floor_us"), ours.get("time_us"))
    aim = PEER_AIMS.get(name) if name in CONTRACTIONS else BANDWIDTH
    return Verdict(
        right=rightness(records),
        time_us=ours.get("time_us"),
        of_ceiling=of_ceiling,
        eager_us=peer_us("eager"),
        compiled_us=peer_us("compiled"),
        aim=aim,
        reached=ratio(peer_us(aim.form), ours.get("time_us")) if aim and aim.form else of_ceiling,
    )
