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
from torch.nn.attention import SDPBackend, sdpa_kernel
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


attention_bf16 = attention


def bias_gelu(x: Tensor, bias: Tensor, out: Tensor | None = None) -> Tensor:
    return torch.ops.aten.gelu_(torch.add(x, bias, out=out), approximate="tanh")


def column_sum(x: Tensor, out: Tensor | None = None) -> Tensor:
    return torch.sum(x, 0, out=out)


def conv3x3(x: Tensor, f: Tensor, bias: Tensor) -> Tensor:
    return F.conv2d(x, f, bias, padding=1).relu_()


def cross_entropy(logits: Tensor, target: Tensor) -> Tensor:
    return F.cross_entropy(logits, target.long(), reduction="none")


def decode_attention(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
    # A group's heads pass for its queries, so that its cache is read once.
    with sdpa_kernel(SDPBackend.FLASH_ATTENTION):
        return F.scaled_dot_product_attention(q, k, v)


def depthwise(x: Tensor, f: Tensor) -> Tensor:
    return F.conv2d(x, f[:, None], stride=2, padding=1, groups=f.shape[0])


def dot(a: Tensor, b: Tensor) -> Tensor:
    return torch.dot(a, b)


def filter_gradient(x: Tensor, g: Tensor) -> Tensor:
    return torch.nn.grad.conv2d_weight(x, (g.shape[1], x.shape[1], 3, 3), g, padding=1)


def gated_f16(x: Tensor, gate: Tensor, up: Tensor) -> Tensor:
    return F.silu(x @ gate.T, inplace=True).mul_(x @ up.T)


def heat(u: Tensor) -> Tensor:
    for _ in range(2):
        around = u[:-2, 1:-1, 1:-1] + u[2:, 1:-1, 1:-1] + u[1:-1, :-2, 1:-1]
        around = around + u[1:-1, 2:, 1:-1] + u[1:-1, 1:-1, :-2] + u[1:-1, 1:-1, 2:]
        u = torch.add(0.1 * around, u[1:-1, 1:-1, 1:-1], alpha=0.4)
    return u


def input_gradient(g: Tensor, f: Tensor) -> Tensor:
    return F.conv_transpose2d(g, f, stride=2, padding=1, output_padding=1)


def l1_distance(p: Tensor, q: Tensor) -> Tensor:
    return torch.cdist(p, q, p=1)


def layernorm(x: Tensor, gain: Tensor, bias: Tensor) -> Tensor:
    return F.layer_norm(x, gain.shape, gain, bias, 1e-5)


def linear_i8(x: Tensor, w: Tensor, xs: Tensor, ws: Tensor) -> Tensor:
    return (torch._int_mm(x, w.T) * xs[:, None]).mul_(ws)


def linear_relu(x: Tensor, w: Tensor, bias: Tensor, out: Tensor | None = None) -> Tensor:
    return torch.addmm(bias, x, w.T, out=out).relu_()


def matmul(a: Tensor, b: Tensor, out: Tensor | None = None) -> Tensor:
    return torch.mm(a, b, out=out)


matmul_prime = matmul


def matmul_bf16(a: Tensor, b: Tensor, out: Tensor | None = None) -> Tensor:
    return torch.mm(a, b.T, out=out)


def matvec(w: Tensor, x: Tensor, out: Tensor | None = None) -> Tensor:
    return torch.mv(w, x, out=out)


def matvec_q4(packed: Tensor, scales: Tensor, x: Tensor, rows: int) -> Tensor:
    """PyTorch's own 4-bit product, in bf16, on what `prepare_matvec_q4` gives."""
    product = torch._weight_int4pack_mm if x.is_cuda else torch._weight_int4pack_mm_for_cpu
    return product(x, packed, 32, scales)[0, :rows]


def prepare_matvec_q4(w: Tensor, ws: Tensor, x: Tensor, xs: Tensor) -> list[Any]:
    """Untimed, as a model's weights are packed once, and its activations are bf16 already."""
    more_rows = (0, 0, 0, -len(w) % 16)
    nibbles = F.pad(torch.cat([w & 15, w >> 4], 2).flatten(1), more_rows)
    tiles = 8 if nibbles.shape[1] % 128 == 0 else 2
    if w.is_cuda:
        packed = torch._convert_weight_to_int4pack(nibbles[:, ::2] << 4 | nibbles[:, 1::2], tiles)
    else:
        packed = torch._convert_weight_to_int4pack_for_cpu(nibbles.int(), tiles)
    scales = F.pad(ws, more_rows).T.bfloat16()
    scales_and_zeros = torch.stack([scales, torch.zeros_like(scales)], 2).contiguous()
    return [packed, scales_and_zeros, (x * xs[:, None, None]).view(1, -1).bfloat16(), len(w)]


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


def compiled_matvec_q4(w: Tensor, ws: Tensor, x: Tensor, xs: Tensor) -> Tensor:
    terms = ((w & 15).int() - 8) * x[:, 0] + ((w >> 4).int() - 8) * x[:, 1]
    return (terms * (ws * xs)[..., None]).sum((1, 2))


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


def error(got: Any, wanted: Tensor) -> float:
    return float((torch.as_tensor(got).double() - wanted.double()).norm() / wanted.double().norm())


def require_same(label: str, got: Any, wanted: Any) -> None:
    for one, other in zip(
        *(side if isinstance(side, tuple) else [side] for side in (got, wanted)), strict=True
    ):
        if not (found := error(one, other)) < (1e-2 if other.element_size() == 2 else 1e-3):
            raise RuntimeError(f"{label}: the results differ by {found:.2g}")


def inputs_of(parameters: list[Parameter], arguments: list[Any]) -> list[Any]:
    pairs = zip(parameters, arguments, strict=True)
    return [argument for parameter, argument in pairs if parameter.is_input]


def bind(
    name: str, parameters: list[Parameter], arguments: list[Any], compiled: bool = False
) -> Callable[[], Any]:
    """The workload as a call with no arguments."""
    function = globals()[name]
    inputs = inputs_of(parameters, arguments)
    keywords = {}
    if compiled:
        function = torch.compile(globals().get(f"compiled_{name}", function), dynamic=False)
    elif prepare := globals().get(f"prepare_{name}"):
        inputs = prepare(*inputs)
    elif "out" in inspect.signature(function).parameters:
        keywords["out"] = torch.empty_like(arguments[len(inputs)])
    return lambda: function(*inputs, **keywords)
