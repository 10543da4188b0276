"""Convolutions of any rank, plain or transposed, and their gradients."""

from collections.abc import Sequence
from dataclasses import dataclass

from .._integers import Atom, Integer, of_atom, operand
from .._values import DType, Index, Value, all_of, cast, computed_in
from .._writer import Writer, padded
from .table import Call, lowers, share, zero
from .winograd import by_winograd, suits_winograd


@dataclass(frozen=True)
class Window:
    """How the positions of a strided result lie in its source."""

    size: Sequence[Integer]
    stride: Sequence[int]
    padding: Sequence[int]
    dilation: Sequence[int]

    def source(self, result: Index, tap: Index) -> list[Integer]:
        each = zip(result, tap, self.stride, self.padding, self.dilation, strict=True)
        return [i * stride + r * dilation - padding for i, r, stride, padding, dilation in each]

    def result(self, source: Index, tap: Index) -> tuple[list[Integer], list[str]]:
        """The position that reaches `source` with this tap, and the tests that there is one."""
        index, tests = [], []
        each = zip(source, tap, self.size, self.stride, self.padding, self.dilation, strict=True)
        for i, r, size, stride, padding, dilation in each:
            reach = i + padding - r * dilation
            if stride > 1:
                # Whole strides are added, so that the division sees nothing negative.
                spare = (size - 1) * dilation
                shifted = operand(reach + spare * stride)
                tests.append(f"{shifted} % {stride} == 0")
                reach = of_atom(Atom(f"({shifted} / {stride})")) - spare
            index.append(reach)
        return index, tests


def spatial(w: Writer, value: Value, count: int) -> Value:
    return w.bounded(value, range(value.rank - count, value.rank))


def or_zero(value: Value, index: Index, dtype: DType) -> str:
    return cast(padded(value, index, zero(value.dtype)), value.dtype, dtype)


def only_if(tests: Sequence[str], term: str) -> str:
    return f"select({all_of(tests)}, {term}, 0)" if tests else term


class Convolution:
    """Its filter is [narrow channel, wide channel within the group, taps...].

    The wide side is the one that the window slides over: the input, unless it is transposed.
    """

    def __init__(self, w: Writer, call: Call) -> None:
        self.w, self.filter = w, call["weight"]
        self.rank, self.groups = self.filter.rank - 2, call.fixed("groups")
        steps = (call.per_dim(name, self.rank) for name in ("stride", "padding", "dilation"))
        self.window = Window(self.filter.shape[2:], *steps)
        self.narrow = (self.groups, share(self.filter.shape[0], self.groups))
        self.wide = (self.groups, self.filter.shape[1])
        self.dtype = computed_in(self.filter.dtype)

    def apply(self, source: Value, shape: Index, transposed: bool, bias: Value | None) -> Value:
        w, source = self.w, spatial(self.w, source, self.rank)
        own, other = (self.wide, self.narrow) if transposed else (self.narrow, self.wide)
        outer = w.loops([source.digits[0], own, *((n,) for n in shape[2:])])
        inner = w.over([other[1], *self.window.size])
        w.count_work(outer + inner)
        (batch, channel, *at), (summed, *tap) = outer.index, inner.index
        group, member = outer.axes[1]
        taken = group * other[1] + summed
        place, tests = (
            self.window.result(at, tap) if transposed else (self.window.source(at, tap), [])
        )
        weight = self.filter.read([taken, member, *tap] if transposed else [channel, summed, *tap])
        term = f"{or_zero(source, [batch, taken, *place], self.dtype)} * {weight}"
        text = inner.fold("sum", only_if(tests, term))
        if bias is not None:
            text += f" + {bias.read([channel], self.dtype)}"
        return w.define(outer, self.filter.dtype, text)

    def filter_gradient(self, narrow: Value, wide: Value) -> Value:
        w, wide = self.w, spatial(self.w, wide, self.rank)
        outer = w.loops([self.narrow, *((n,) for n in self.filter.shape[1:])])
        inner = w.loops([narrow.digits[0], *narrow.digits[2:]])
        w.count_work(outer + inner)
        (channel, member, *tap), (batch, *at) = outer.index, inner.index
        index = [batch, outer.axes[0][0] * self.wide[1] + member, *self.window.source(at, tap)]
        term = f"{narrow.read([batch, channel, *at])} * {or_zero(wide, index, self.dtype)}"
        return w.define(outer, self.filter.dtype, inner.fold("sum", term))


@lowers("convolution")
def convolution(w: Writer, call: Call) -> Value:
    if suits_winograd(call):
        return by_winograd(w, call)
    return Convolution(w, call).apply(call[0], call.shape, call["transposed"], call["bias"])


@lowers("convolution_backward")
def convolution_backward(w: Writer, call: Call) -> list[Value]:
    each, gradient, source = Convolution(w, call), call["grad_output"], call["input"]
    sides = (source, gradient) if call["transposed"] else (gradient, source)
    loops = w.loops(gradient.digits)
    of_bias = loops.without([1]).fold("sum", gradient.read(loops.index))
    return [
        each.apply(gradient, source.shape, not call["transposed"], None),
        each.filter_gradient(*sides),
        w.define(loops.only([1]), gradient.dtype, of_bias),
    ]
