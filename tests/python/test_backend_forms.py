"""The back end's index maps, and the forms of operators that only a GPU's graphs hold."""

import math
import random

import pytest
import torch
from torch.fx.experimental.proxy_tensor import make_fx
from torch.nn import functional as F
from torch.testing import assert_close

from ug_tune.torch_backend import Graph
from ug_tune.torch_backend._options import Options
from ug_tune.torch_backend._program import Program

aten = torch.ops.aten


def run(function, *inputs):
    """With no Dynamo, and no ATen kernel: PyTorch only works out the shapes."""
    traced = make_fx(function, tracing_mode="fake")(*inputs)
    graph = Graph(Program(traced, set()), "traced", Options())
    assert graph.fallbacks == []
    return graph(list(inputs))


def random_view(x, draw):
    dim = draw.randrange(x.dim())
    length = x.shape[dim]
    factor = draw.choice([n for n in range(1, x.numel() + 1) if x.numel() % n == 0])
    return draw.choice(
        [
            lambda: x.transpose(dim, -1),
            lambda: x.reshape(factor, -1),
            lambda: x.flatten(dim),
            lambda: aten.slice(x, dim, draw.randrange(length), length, draw.randint(1, 2)),
            lambda: x.unsqueeze(dim).expand(*x.shape[:dim], 2, *x.shape[dim:]),
            lambda: x.unfold(dim, math.ceil(length / 2), 2),
            lambda: x.flip(dim),
            lambda: x + 1,
        ]
    )()


def test_random_chains_of_views_give_eagers_values():
    def chains(x):
        draw, results = random.Random(0), []
        for _ in range(40):
            y = x
            for _ in range(4):
                y = random_view(y, draw)
            results.append(y * 2)
        return results

    x = torch.arange(72.0).view(6, 3, 4)
    assert_close(run(chains, x), chains(x))


def efficient(q, k, v, upstream):
    out, logs, *seeds = aten._scaled_dot_product_efficient_attention(q, k, v, None, True, 0.0, True)
    backward = aten._scaled_dot_product_efficient_attention_backward
    wanted = [True, True, True, False]
    return out, *backward(upstream, q, k, v, None, out, logs, *seeds, 0.0, wanted, True)[:3]


def flash(q, k, v, upstream):
    out, logs, *rest, _ = aten._scaled_dot_product_flash_attention(q, k, v, 0.0, True)
    backward = aten._scaled_dot_product_flash_attention_backward
    return out, *backward(upstream, q, k, v, out, logs, *rest[:4], 0.0, True, *rest[4:])


def cudnn(q, k, v, upstream):
    out, logs, *rest, _ = aten._scaled_dot_product_cudnn_attention(q, k, v, None, True, 0.0, True)
    backward = aten._scaled_dot_product_cudnn_attention_backward
    return out, *backward(upstream, q, k, v, out, logs, *rest[4:], None, *rest[:4], 0.0, True)


@pytest.mark.parametrize("form", [efficient, flash, cudnn])
def test_cudas_forms_of_attention_and_their_gradients(form):
    torch.manual_seed(0)
    *operands, upstream = (torch.randn(1, 2, 5, 8) for _ in range(4))
    found = run(form, *operands, upstream)
    out = F.scaled_dot_product_attention(*(x.requires_grad_() for x in operands), is_causal=True)
    assert_close(found, (out, *torch.autograd.grad(out, operands, upstream)), rtol=1e-4, atol=1e-4)
