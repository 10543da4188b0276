"""Tuned compute kernels, for numpy arrays and PyTorch tensors.

Bad input raises ValueError or TypeError, and any other failure RuntimeError.
"""

from . import cache
from ._gradient import Gradient
from ._kernel import Kernel
from ._native import version as __version__
from ._signature import Info, Parameter, Part, Size, Step
from ._tuning import compile, grad, load, lookup, tune

__all__ = [
    "Gradient",
    "Info",
    "Kernel",
    "Parameter",
    "Part",
    "Size",
    "Step",
    "__version__",
    "cache",
    "compile",
    "grad",
    "load",
    "lookup",
    "tune",
]
