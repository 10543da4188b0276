"""Tuned compute kernels, for numpy arrays and PyTorch tensors.

Bad input raises ValueError or TypeError, and any other failure RuntimeError.
"""

from . import cache
from ._kernel import Kernel
from ._native import version as __version__
from ._signature import Info, Parameter, Part, Size, Step
from ._tuning import compile, load, lookup, tune

__all__ = [
    "Info",
    "Kernel",
    "Parameter",
    "Part",
    "Size",
    "Step",
    "__version__",
    "cache",
    "compile",
    "load",
    "lookup",
    "tune",
]
