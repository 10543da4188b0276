"""The products and convolutions in oneDNN, through PyTorch's own entry points to it.

PyTorch's f32 products go to MKL, which can be far slower than oneDNN on some AMD CPUs. Each
function of a kernel's name takes its inputs, and yields ways to compute it; the fastest counts.
Weights may be packed beforehand, untimed. Other inputs and the result keep the kernel's layout.
"""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import peers
import torch
from torch import Tensor
from workloads import Parameter

Forms = Iterator[Callable[[], Tensor]]
Layer = Callable[[Tensor], Tensor]
ops = torch.ops.mkldnn


def is_native(dtype: Any) -> bool:
    if dtype == torch.bfloat16:
        return ops._is_mkldnn_bf16_supported()
    return dtype != torch.float16 or ops._is_mkldnn_fp16_supported()


def linear(w: Tensor, bias: Tensor | None = None, then: str = "none") -> Layer:
    return lambda x: ops._linear_pointwise(x, w, bias, then, [], "")


def packed_linear(w: Tensor, rows: int, bias: Tensor | None = None, then: str = "none") -> Layer:
    """It computes in f32 if the CPU has no instructions for the weights' type."""
    dtype = w.dtype if is_native(w.dtype) else torch.float32
    layer = linear(ops._reorder_linear_weight(w.to(dtype).contiguous(), rows), bias, then)
    return layer if dtype == w.dtype else lambda x: layer(x.float())


def with_packed(f: Tensor, x: Tensor, stride: int, groups: int = 1) -> list[Tensor]:
    return [f, ops._reorder_convolution_weight(f, [1, 1], [stride] * 2, [1, 1], groups, x.shape)]


def convolve(
    x: Tensor,
    f: Tensor,
    bias: Tensor | None,
    stride: int,
    groups: int = 1,
    then: str = "none",
    order: tuple[int, ...] = (0, 1, 2, 3),
) -> Tensor:
    y = ops._convolution_pointwise(x, f, bias, [1, 1], [stride] * 2, [1, 1], groups, then, [], "")
    return y.permute(order).contiguous()


def conv3x3(x: Tensor, f: Tensor, bias: Tensor) -> Forms:
    for filters in with_packed(f, x, 1):
        yield partial(convolve, x, filters, bias, 1, then="relu")


def conv_nhwc_silu(x: Tensor, f: Tensor, bias: Tensor) -> Forms:
    x, f = x.permute(0, 3, 1, 2), f.permute(0, 3, 1, 2)
    for filters in with_packed(f, x, 2):
        yield partial(convolve, x, filters, bias, 2, then="swish", order=(0, 2, 3, 1))


def depthwise(x: Tensor, f: Tensor) -> Forms:
    for filters in with_packed(f[:, None], x, 2, groups=len(f)):
        yield partial(convolve, x, filters, None, 2, groups=len(f))


def filter_gradient(x: Tensor, g: Tensor) -> Forms:
    """Eager's call goes to oneDNN too, which has other code for channels that come last."""

    def channels_last() -> Tensor:
        last_x, last_g = (t.contiguous(memory_format=torch.channels_last) for t in (x, g))
        return peers.filter_gradient(last_x, last_g).contiguous()

    yield channels_last


def gated_f16(x: Tensor, gate: Tensor, up: Tensor) -> Forms:
    gated, lifted = packed_linear(gate, len(x), then="swish"), packed_linear(up, len(x))
    yield lambda: gated(x).mul_(lifted(x)).half()


def input_gradient(g: Tensor, f: Tensor) -> Forms:
    shape = ([1, 1], [1, 1], [2, 2], [1, 1], 1)
    packed = ops._reorder_convolution_transpose_weight(f, *shape, g.shape)

    def transposed(filters: Tensor) -> Tensor:
        return ops._convolution_transpose_pointwise(g, filters, None, *shape, "none", [], "")

    yield lambda: transposed(f).contiguous()
    yield lambda: transposed(packed).contiguous()


def linear_i8(x: Tensor, w: Tensor, xs: Tensor, ws: Tensor) -> Forms:
    packed = torch.ops.onednn.qlinear_prepack(w, x.shape)
    zeros = torch.zeros(len(w), dtype=torch.int64)
    rest: tuple[Any, ...] = (packed, ws, zeros, None, 1.0, 0, torch.float32, "none", [], "")
    widened = packed_linear(w * ws[:, None], len(x))

    def in_i8() -> Tensor:
        return torch.ops.onednn.qlinear_pointwise(x, 1.0, 0, *rest).mul_(xs[:, None])

    def in_f32() -> Tensor:
        return widened(x.float()).mul_(xs[:, None])

    yield in_f32
    # Without VNNI, oneDNN adds pairs of products in 16 bits, which saturate.
    if peers.error(in_i8(), in_f32()) < 1e-4:
        yield in_i8


def linear_relu(x: Tensor, w: Tensor, bias: Tensor) -> Forms:
    plain, packed = linear(w, bias, "relu"), packed_linear(w, len(x), bias, "relu")
    yield lambda: plain(x)
    yield lambda: packed(x)


def matmul(a: Tensor, b: Tensor) -> Forms:
    plain, packed = linear(b.T), packed_linear(b.T, len(a))
    yield lambda: plain(a)
    yield lambda: packed(a)


matmul_prime = matmul


def matmul_bf16(a: Tensor, b: Tensor) -> Forms:
    packed = packed_linear(b, len(a))
    yield lambda: packed(a).to(a.dtype)


skinny_f16 = matmul_bf16


def matvec(w: Tensor, x: Tensor) -> Forms:
    plain, packed = linear(w), packed_linear(w, 1)
    yield lambda: plain(x[None])[0]
    yield lambda: packed(x[None])[0]


def weight_gradient(dy: Tensor, x: Tensor, dw: Tensor) -> Forms:
    yield lambda: dw.add_(linear(x.T)(dy.T))


def bind(name: str, parameters: list[Parameter], arguments: list[Any]) -> list[Callable[[], Any]]:
    """Each way to compute the workload, as a call with no arguments. Most workloads have none."""
    if name not in globals():
        return []
    return list(globals()[name](*peers.inputs_of(parameters, arguments)))
