"""What `torch.compile(options=...)` takes."""

import dataclasses
import math
import re
from collections.abc import Mapping
from typing import Any


@dataclasses.dataclass(frozen=True)
class Options:
    budget: float = 0
    freeze: bool = False
    strict: bool = False
    progress: bool | None = None
    device: str = ""


def options_from(given: Mapping[str, Any]) -> Options:
    names = [field.name for field in dataclasses.fields(Options)]
    if unknown := given.keys() - names:
        raise ValueError(f"ug_tune has no option `{min(unknown)}`; it has {', '.join(names)}")
    options = Options(**given)
    if not isinstance(options.budget, int | float) or not 0 <= options.budget < math.inf:
        raise ValueError(f"the budget must be a number of seconds, not {options.budget!r}")
    if not re.fullmatch("(cpu|emu(:.*)?)?", str(options.device)):
        raise ValueError(
            f"`device` can only be cpu, or an emulator such as emu:sm_90, not {options.device!r}"
        )
    for name in ("freeze", "strict", "progress"):
        if given.get(name) not in (None, False, True):
            raise ValueError(f"`{name}` must be True or False, not {given[name]!r}")
    return options
