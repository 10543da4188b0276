"""Pools, and their gradients."""

import torch

from .._integers import Integer, divide, exact_quotient, flatten, operand, product
from .._values import Index, Unsupported, Value, all_of, cast, literal
from .._writer import Loops, Writer, padded
from .convolutions import Window, only_if, or_zero, spatial
from .reductions import extreme
from .table import Call, lowers, lowest, read


def _rank(call: Call) -> int:
    return 3 if "3d" in call.name else 2


def _window(call: Call) -> Window:
    rank = _rank(call)
    size = call.per_dim("kernel_size", rank)
    stride, padding = call.per_dim("stride", rank, size), call.per_dim("padding", rank)
    return Window(size, stride, padding, call.per_dim("dilation", rank, [1]))


def _loops(w: Writer, call: Call) -> tuple[Loops, list[Integer], list[Integer]]:
    """Over the result, with its index before the pooled dimensions, and in them."""
    rank = _rank(call)
    loops = w.loops([*call[0].digits[:-rank], *((n,) for n in call.shape[-rank:])])
    return loops, loops.index[:-rank], loops.index[-rank:]


def _maxima(
    w: Writer, loops: Loops, taps: Loops, term: str, place: Index, source: Value
) -> list[Value]:
    """`place` is where the term is in the source."""
    dtype, lengths = source.dtype, source.shape[-len(place) :]
    best = w.define(loops, dtype, extreme(taps, "max", term, dtype))
    # The first of equals and the last NaN, but never the padding.
    inside = all_of(f"{i} >= 0 & {i} < {n}" for i, n in zip(place, lengths, strict=True))
    position, beyond = flatten(place, lengths), product(lengths)
    is_best = f"{inside} & {term} == {best.read(loops.index)}"
    text = taps.fold("min", f"select({is_best}, {position}, {beyond})")
    if dtype.is_floating_point:
        last_nan = taps.fold("max", f"select(isnan({term}), {position}, 0)")
        text = f"select(isnan({best.read(loops.index)}), {last_nan}, {text})"
    return [best, w.define(loops, torch.int64, text)]


@lowers("max_pool2d_with_indices max_pool3d_with_indices")
def max_pool(w: Writer, call: Call) -> list[Value]:
    window, source = _window(call), spatial(w, call[0], _rank(call))
    (loops, batch, at), taps = _loops(w, call), w.over(window.size)
    place = window.source(at, taps.index)
    term = padded(source, [*batch, *place], literal(lowest(call.dtype), call.dtype))
    return _maxima(w, loops, taps, cast(term, call.dtype, call.compute), place, source)


@lowers("max_pool2d_with_indices_backward max_pool3d_with_indices_backward")
def max_pool_backward(w: Writer, call: Call) -> Value:
    rank, window = _rank(call), _window(call)
    gradient, winners = spatial(w, call[0], rank), spatial(w, call["indices"], rank)
    (loops, batch, at), taps = _loops(w, call), w.over(window.size)
    place, tests = window.result(at, taps.index)
    won = f"{padded(winners, [*batch, *place], '-1')} == {flatten(at, call.shape[-rank:])}"
    term = only_if([won], or_zero(gradient, [*batch, *place], call.compute))
    return w.define(loops, call.dtype, taps.fold("sum", only_if(tests, term)))


def _divisor(call: Call, window: Window, at: Index, lengths: Index) -> str:
    if not call.dtype.is_floating_point:
        raise Unsupported("it is a mean of integers")
    fixed = call.fixed("divisor_override")
    if fixed or not call["ceil_mode"] and (call["count_include_pad"] or not any(window.padding)):
        return read(fixed or product(window.size), [], call.compute)
    counts = []
    starts = window.source(at, [0] * len(at))
    for start, size, padding, length in zip(
        starts, window.size, window.padding, lengths, strict=True
    ):
        margin = padding * call["count_include_pad"]
        counts.append(f"(min({start + size}, {length + margin}) - max({start}, {-margin}))")
    return cast(" * ".join(counts), torch.int64, call.compute)


@lowers("avg_pool2d avg_pool3d")
def average_pool(w: Writer, call: Call) -> Value:
    window, source = _window(call), spatial(w, call[0], _rank(call))
    (loops, batch, at), taps = _loops(w, call), w.over(window.size)
    term = or_zero(source, [*batch, *window.source(at, taps.index)], call.compute)
    divisor = _divisor(call, window, at, source.shape[-len(at) :])
    return w.define(loops, call.dtype, f"{taps.fold('sum', term)} / {divisor}")


@lowers("avg_pool2d_backward avg_pool3d_backward")
def average_pool_backward(w: Writer, call: Call) -> Value:
    rank, window = _rank(call), _window(call)
    pooled = w.loops(call[0].digits)
    divisor = _divisor(call, window, pooled.index[-rank:], call.shape[-rank:])
    shares = w.define(pooled, call.compute, f"{call[0].read(pooled.index)} / {divisor}")
    (loops, batch, at), taps = _loops(w, call), w.over(window.size)
    place, tests = window.result(at, taps.index)
    term = or_zero(spatial(w, shares, rank), [*batch, *place], call.compute)
    return w.define(loops, call.dtype, taps.fold("sum", only_if(tests, term)))


@lowers("_adaptive_avg_pool2d _adaptive_avg_pool3d adaptive_max_pool2d adaptive_max_pool3d")
def adaptive_pool(w: Writer, call: Call) -> Value | list[Value]:
    rank = _rank(call)
    source, (loops, batch, at) = spatial(w, call[0], rank), _loops(w, call)
    pairs = list(zip(source.shape[-rank:], call.shape[-rank:], strict=True))
    if not all(isinstance(n, int) and n > 0 for pair in pairs for n in pair):
        raise Unsupported("its windows are known only at run time")
    starts = [divide(i * n, m)[0] for i, (n, m) in zip(at, pairs, strict=True)]
    ends = [divide((i + 1) * n + m - 1, m)[0] for i, (n, m) in zip(at, pairs, strict=True)]
    widths = [end - start for start, end in zip(starts, ends, strict=True)]
    longest = [divide(n, m)[0] + 2 for n, m in pairs]
    taps = w.over(
        n if isinstance(n, int) else most for n, most in zip(widths, longest, strict=True)
    )
    tests = [
        f"{r} < {n}" for r, n in zip(taps.index, widths, strict=True) if not isinstance(n, int)
    ]
    place = [start + r for start, r in zip(starts, taps.index, strict=True)]
    term = source.read([*batch, *place])
    if "max" in call.name:
        term = f"select({all_of(tests)}, {term}, {literal(lowest(call.dtype), call.compute)})"
        return _maxima(w, loops, taps, term, place, source)
    count = cast(" * ".join(map(operand, widths)), torch.int64, call.compute)
    return w.define(loops, call.dtype, f"{taps.fold('sum', only_if(tests, term))} / {count}")


@lowers("_adaptive_avg_pool2d_backward _adaptive_avg_pool3d_backward")
def adaptive_pool_backward(w: Writer, call: Call) -> Value:
    rank, gradient = _rank(call), call[0]
    widths = list(map(exact_quotient, call.shape[-rank:], gradient.shape[-rank:]))
    if not all(widths):
        raise Unsupported("its windows differ, or overlap")
    loops, batch, at = _loops(w, call)
    place = [divide(i, width or 1)[0] for i, width in zip(at, widths, strict=True)]
    count = read(product(width or 1 for width in widths), [], call.compute)
    return w.define(loops, call.dtype, f"{gradient.read([*batch, *place])} / {count}")
