"""The operators that PyTorch rewrites as simpler ones before a graph comes here."""

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch._decomp import _core_aten_decompositions_post_autograd, get_decompositions

from .operators import LOWERINGS

aten = torch.ops.aten

# Beside PyTorch's core set.
MORE = """
_batch_norm_no_update _batch_norm_with_update _batch_norm_with_update_functional
_native_batch_norm_legit _native_batch_norm_legit_functional native_batch_norm batch_norm_backward
_upsample_nearest_exact1d _upsample_nearest_exact2d _upsample_nearest_exact3d upsample_nearest1d
upsample_nearest2d upsample_nearest3d upsample_bilinear2d upsample_trilinear3d upsample_bicubic2d
grid_sampler_2d reflection_pad1d_backward replication_pad1d_backward replication_pad2d_backward
replication_pad3d_backward masked_scatter_backward dist logical_xor
permute_copy narrow_copy unbind_copy view_copy as_strided_copy special_ndtr
tril_indices triu_indices
"""
# These give views, draw random numbers, or would still fall back, in more pieces.
KEPT = """
_unsafe_view _reshape_alias bernoulli rrelu_with_noise special_log_ndtr mvlgamma _embedding_bag
"""


def _distances(a: Any, b: Any, p: float, _mode: int | None = None) -> Any:
    return torch.linalg.vector_norm(a.unsqueeze(-2) - b.unsqueeze(-3), p, -1).contiguous()


@functools.cache
def decompositions() -> dict[Any, Callable[..., Any]]:
    table = dict(_core_aten_decompositions_post_autograd())
    table |= get_decompositions([getattr(aten, n) for n in MORE.split() if hasattr(aten, n)])
    table[aten._cdist_forward.default] = _distances
    kept = {*KEPT.split(), *LOWERINGS}
    return {
        operator: rule
        for operator, rule in table.items()
        if operator.overloadpacket.__name__ not in kept and not operator.is_view
    }
