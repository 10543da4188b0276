"""How each ATen operator is written in the notation, by family."""

from . import (  # noqa: F401
    attention,
    convolutions,
    copies,
    gathers,
    norms,
    pointwise,
    pools,
    products,
    reductions,
    scatters,
    sorts,
)
from .table import LOWERINGS, Call

__all__ = ["LOWERINGS", "Call"]
