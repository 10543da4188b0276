"""Smoke tests of Hopper's instructions. Each step adds one, to show which fails."""

import json
import re
from dataclasses import dataclass

from workloads import kernel_arguments

from .daemon import Daemon
from .kernel_steps import describe_faults
from .results import Outcome, Status

TARGET = "sm_90a"
# In rising order of risk.
FEATURES = ["wgmma", "tma", "producer", "persistent"]


@dataclass(frozen=True)
class Form:
    workload: str
    # More tiles than a GPU has multiprocessors, and more steps than a pipeline holds, with edges.
    sizes: str
    element_bytes: int
    flags: tuple[str, ...] = ()


FORMS = {
    "bf16": Form("matmul_bf16", "M=4040 N=2264 K=456", 2),
    "f16": Form("gated_f16", "T=4040 O=1112 K=456", 2),
    "int8": Form("linear_i8", "T=4040 O=2264 K=912", 1),
    "tf32": Form("linear_relu", "T=4040 O=2264 K=228", 4, ("--tf32",)),
    "attention": Form("attention_bf16", "H=32 T=712 D=128", 2),
}


def forms_among(workloads: list[str]) -> dict[str, Form]:
    return {label: form for label, form in FORMS.items() if form.workload in workloads}


def schedule_up_to(feature: str, default: str, form: Form) -> str:
    """The default's tiles, with this feature and those before it, and no others."""
    if " bulk" not in default:
        raise RuntimeError(f"the default of {form.workload} has no bulk copy:\n{default}")
    features = FEATURES[: FEATURES.index(feature) + 1]
    text = re.sub(r"^ *(producer|persistent)\n", "", default, flags=re.MULTILINE)
    if "tma" not in features:
        text = text.replace(" bulk", f" width {16 // form.element_bytes}")
    first, _, rest = text.partition("\n")
    return "\n".join([first, *(f"  {role}" for role in features[2:]), rest])


def check_feature(daemon: Daemon, feature: str, workloads: list[str], small: bool) -> Outcome:
    verdicts, faults = [], []
    file = daemon.home.parent / "hopper.schedule"
    for label, form in forms_among(workloads).items():
        kernel = [*kernel_arguments(form.workload, "aligned" if small else "default"), *form.flags]
        kernel += ["--device=cuda", *(f"-D{size}" for size in form.sizes.split() if not small)]
        default = daemon.text("show", *kernel, "--schedule=default", "--as=schedule")
        file.write_text(schedule_up_to(feature, default, form))
        done = daemon.run("check", *kernel, f"--schedule={file}", "--schedules=0", "--json")
        if not done.out.startswith("{"):
            raise RuntimeError(done.output)
        result = json.loads(done.out)
        if failures := result["failures"]:
            verdicts.append(f"{label} {failures[0]['outcome'].upper()}")
            faults.append(f"{label}: {describe_faults(failures)}")
        else:
            verdicts.append(f"{label} right{', but serialized' if 'serialized' in result else ''}")
    status = Status.FAILED if faults else Status.PASSED
    return Outcome(status, "; ".join(verdicts), "\n".join(faults))
