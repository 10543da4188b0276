"""Tells which of the profiler's events are work that PyTorch did."""

import re

import torch

BOOKKEEPING = re.compile("empty|resize|_view|as_strided_$|detach|sym_|assert|item|local_scalar")


def is_compute_kernel(event: str) -> bool:
    """Whether a profiler event is a PyTorch operator, other than a view or bookkeeping."""
    space, _, name = event.partition("::")
    if space not in ("aten", "prims", "mkl", "mkldnn") or BOOKKEEPING.search(name):
        return False
    operator = getattr(torch.ops.aten, name, None)
    return not (operator and any(getattr(operator, o).is_view for o in operator.overloads()))
