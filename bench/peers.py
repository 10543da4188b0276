"""Each workload in PyTorch, in the form that a careful user would write.

A function takes the kernel's inputs and gives its outputs. Where PyTorch can write into a given
tensor, it takes `out`, so that eager mode pays for no allocation.
"""

import inspect
from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from workloads import Parameter

DTYPES = {
    "f32": torch.float32,
    "f16": torch.float16,
    "bf16": torch.bfloat16,
    "i8": torch.int8,
    "u8": torch.uint8,
    "i32": torch.int32,
}


def adam(p: Tensor, g: Tensor, m: Tensor, v: Tensor, lr: float) -> tuple[Tensor, ...]:
    m.lerp_(g, 0.1)
    v.mul_(0.999).addcmul_(g, g, value=0.001)
    p.addcdiv_(m, v.sqrt().add_(1e-8), value=-lr)
    return p, m, v


def add(a: Tensor, b: Tensor, out: Tensor | None = None) -> Tensor:
    return torch.add(a, b, out=out)


def add_rmsnorm(x: Tensor, res: Tensor, w: Tensor, out: Tensor | None = None) -> tuple[Tensor, ...]:
    h = torch.add(x, res, out=out)
    return h, F.rms_norm(h, w.shape, w, 1e-5)


def attention(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
    return F.scaled_dot_product_attention(q[None], k[None], v[None], is_causal=True)[0]


def bias_gelu(x: Tensor, bias: Tensor, out: Tensor | None = None) -> Tensor:
    return torch.ops.aten.gelu_(torch.add(x, bias, out=out), approximate="tanh")


def column_sum(x: Tensor, out: Tensor | None = None) -> Tensor:
    return torch.sum(x, 0, out=out)


def conv3x3(x: Tensor, f: Tensor, bias: Tensor) -> Tensor:
    return F.conv2d(x, f, bias, padding=1).relu_()


def cross_entropy(logits: Tensor, target: Tensor) -> Tensor:
    return F.cross_entropy(logits, target.long(), reduction="none")


def depthwise(x: Tensor, f: Tensor) -> Tensor:
    return F.conv2d(x, f[:, None], stride=2, padding=1, groups=f.shape[0])


def dot(a: Tensor, b: Tensor) -> Tensor:
    return torch.dot(a, b)


def l1_distance(p: Tensor, q: Tensor) -> Tensor:
    return torch.cdist(p, q, p=1)


def layernorm(x: Tensor, gain: Tensor, bias: Tensor) -> Tensor:
    return F.layer_norm(x, gain.shape, gain, bias, 1e-5)


def linear_relu(x: Tensor, w: Tensor, bias: Tensor, out: Tensor | None = None) -> Tensor:
    return torch.addmm(bias, x, w.T, out=out).relu_()


def matmul(a: Tensor, b: Tensor, out: Tensor | None = None) -> Tensor:
    return torch.mm(a, b, out=out)


matmul_prime = matmul


def matmul_bf16(a: Tensor, b: Tensor, out: Tensor | None = None) -> Tensor:
    return torch.mm(a, b.T, out=out)


def matvec(w: Tensor, x: Tensor, out: Tensor | None = None) -> Tensor:
    return torch.mv(w, x, out=out)


def matvec_q8(w: Tensor, scale: Tensor, x: Tensor) -> Tensor:
    return (w.view(*scale.shape, 32) * scale.float()[..., None]).view(w.shape) @ x


def rope(x: Tensor, co: Tensor, si: Tensor) -> Tensor:
    pairs = torch.view_as_complex(x.view(*x.shape[:2], -1, 2))
    return torch.view_as_real(pairs * torch.complex(co, si)[:, None]).view(x.shape)


def softmax(x: Tensor, out: Tensor | None = None) -> Tensor:
    return torch.softmax(x, 1) if out is None else torch.ops.aten._softmax.out(x, 1, False, out=out)


def swiglu_bf16(gate: Tensor, up: Tensor) -> Tensor:
    return F.silu(gate).mul_(up)


def transpose(x: Tensor, out: Tensor | None = None) -> Tensor:
    return x.T.contiguous() if out is None else out.copy_(x.T)


def batch_norm_relu(x: Tensor, gain: Tensor, bias: Tensor) -> Tensor:
    return F.batch_norm(x, None, None, gain, bias, training=True, eps=1e-5).relu_()


def conv_nhwc_silu(x: Tensor, f: Tensor, bias: Tensor) -> Tensor:
    y = F.conv2d(x.permute(0, 3, 1, 2), f.permute(0, 3, 1, 2), bias, stride=2, padding=1)
    return F.silu(y, inplace=True).permute(0, 2, 3, 1)


def embedding_bag(table: Tensor, ids: Tensor, weight: Tensor) -> Tensor:
    return F.embedding_bag(ids, table, mode="sum", per_sample_weights=weight)


def fourier_features(t: Tensor, power: Tensor) -> Tensor:
    angle = torch.pow(t[:, None], power)
    return torch.stack([angle.sin(), angle.cos()], 1)


def image_planes(x: Tensor, mean: Tensor, scale: Tensor) -> Tensor:
    planes = x.permute(2, 0, 1).to(torch.float32, memory_format=torch.contiguous_format)
    return planes.sub_(mean[:, None, None]).mul_(scale[:, None, None])


def max_pool(x: Tensor) -> Tensor:
    return F.max_pool2d(x, 3, stride=2, padding=1)


def skinny_f16(x: Tensor, w: Tensor, out: Tensor | None = None) -> Tensor:
    return torch.mm(x, w.T, out=out)


def small_log_softmax(x: Tensor, out: Tensor | None = None) -> Tensor:
    return torch.log_softmax(x, 1, out=out)


def weight_gradient(dy: Tensor, x: Tensor, dw: Tensor) -> Tensor:
    return dw.addmm_(dy.T, x)


def window_scores(q: Tensor, k: Tensor, bias: Tensor, out: Tensor | None = None) -> Tensor:
    return torch.baddbmm(bias, q, k.mT, alpha=0.25, out=out)


# Forms that suit torch.compile better, as it fuses them where it calls a library for the above.
def compiled_l1_distance(p: Tensor, q: Tensor) -> Tensor:
    return (p[:, None] - q).abs().sum(2)


def compiled_matvec_q8(w: Tensor, scale: Tensor, x: Tensor) -> Tensor:
    weights = w.view(*scale.shape, 32) * scale.float()[..., None]
    return (weights * x.view(-1, 32)).sum((1, 2))


def compiled_rope(x: Tensor, co: Tensor, si: Tensor) -> Tensor:
    even, odd, co, si = x[..., 0::2], x[..., 1::2], co[:, None], si[:, None]
    return torch.stack([even * co - odd * si, even * si + odd * co], 3).view(x.shape)


def make_argument(parameter: Parameter, device: str) -> Any:
    """A random input within its range, or room for an output."""
    low, high = parameter.bounds or (-1.0, 1.0)
    if parameter.shape is None:
        return (low + high) / 2
    return (
        torch.empty(parameter.shape, device=device).uniform_(low, high).to(DTYPES[parameter.dtype])
    )


def bind(
    name: str, parameters: list[Parameter], arguments: list[Any], compiled: bool = False
) -> Callable[[], Any]:
    """The workload as a call with no arguments."""
    function = globals()[name]
    inputs = [
        argument
        for parameter, argument in zip(parameters, arguments, strict=True)
        if parameter.is_input
    ]
    keywords = {}
    if compiled:
        function = torch.compile(globals().get(f"compiled_{name}", function), dynamic=False)
    elif "out" in inspect.signature(function).parameters:
        keywords["out"] = torch.empty_like(arguments[len(inputs)])
    return lambda: function(*inputs, **keywords)
