"""Every view is an index map, which follows from its strides and those of its base."""

from typing import Any

import torch

from ._integers import Integer, divide, exact_quotient, product, total, unflatten
from ._symbols import Layout
from ._values import Digits, DType, Index, Term, Unsupported, Value, is_integer, type_name, whole
from ._writer import Parameter, order_of, stored


def memory_of(value: Value, layout: Layout) -> Value:
    """Its elements in the order in which PyTorch would store them, as one dimension."""
    order = layout.dense_order()
    if order is None:
        raise Unsupported("its base has gaps")
    lengths = [layout.shape[d] for d in order]

    def at(index: Index) -> Term:
        found = dict(zip(order, unflatten(index[0], lengths), strict=True))
        return value.at([found.get(d, 0) for d in range(value.rank)])

    return Value(value.dtype, (tuple(n for d in order for n in value.digits[d]),), at)


def buffer(name: str, layout: Layout) -> tuple[Parameter, Value, Value]:
    """A dense parameter for a tensor of any strides; the tensor; and its memory."""
    order = layout.dense_order()
    if order is None:
        memory = stored(name, layout.dtype, [(layout.span(),)], [(0, 0)])
        return Parameter(name, layout.dtype, memory.shape), view(memory, layout, 0), memory
    digits = whole(layout.shape)
    value = stored(name, layout.dtype, digits, order_of(digits, order))
    shape = [layout.shape[dim] for dim, _ in value.order]
    return Parameter(name, layout.dtype, shape), value, memory_of(value, layout)


def _digits(memory: Digits, length: Integer, stride: Integer) -> Digits:
    """A dimension that runs over several of its base's keeps them apart."""
    digits: list[Integer] = []
    boundary: Integer = 1
    for each in reversed(memory):
        boundary = boundary * each
        digit = exact_quotient(boundary, stride)
        rest = None if digit is None else exact_quotient(length, digit)
        if digit is not None and rest is not None and 1 not in (digit, rest, rest + 1):
            digits.insert(0, digit)
            length, stride = rest, boundary
    return length, *digits


def view(memory: Value, layout: Layout, offset: Integer) -> Value:
    pairs = list(zip(layout.shape, layout.strides, strict=True))

    def at(index: Index) -> Term:
        if 0 in layout.shape:
            return 0
        steps = (i * stride for i, (n, stride) in zip(index, pairs, strict=True) if n != 1)
        return memory.at([offset + total(steps)])

    return Value(layout.dtype, tuple(_digits(memory.digits[0], *pair) for pair in pairs), at)


def reinterpreted(memory: Value, dtype: DType) -> Value:
    """The same bytes as another type, such as the scales among a block's quantised weights."""
    if dtype == memory.dtype:
        return memory
    if not is_integer(memory.dtype) or dtype in (torch.float64, torch.bool):
        raise Unsupported(f"the notation cannot take {memory.dtype} as {dtype}")
    old, new = memory.dtype.itemsize, dtype.itemsize
    wide: Any = torch.int64 if 8 in (old, new) else torch.int32
    *outer, inner = memory.digits[0] or (1,)
    count = exact_quotient(inner * old, new)
    if count is None:
        outer, count = [], exact_quotient(product(memory.digits[0]) * old, new)
    if count is None:
        raise Unsupported("its base ends inside an element")

    def part(position: Integer, shift: int) -> str:
        bits = memory.read([position], wide)
        if memory.dtype.is_signed:
            bits = f"({bits} & {(1 << 8 * old) - 1})"
        return f"{bits} << {shift}" if shift else bits

    def at(index: Index) -> Term:
        if new > old:
            ratio = new // old
            bits = " | ".join(part(index[0] * ratio + i, 8 * old * i) for i in range(ratio))
        elif new < old:
            position, within = divide(index[0], old // new)
            bits = f"{memory.read([position], wide)} >> {type_name(wide)}({within * 8 * new})"
        else:
            bits = memory.read([index[0]], wide if dtype.is_floating_point else memory.dtype)
        return f"{'as_' * dtype.is_floating_point}{type_name(dtype)}({bits})"

    return Value(dtype, ((*outer, count),), at)
