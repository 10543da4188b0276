"""Fills, casts, and operators that only move elements."""

from dataclasses import replace

import torch

from .._integers import Integer, Polynomial, divide
from .._values import (
    Index,
    Mask,
    Term,
    Value,
    common_digits,
    constant,
    finest,
    is_integer,
    replaced,
)
from .._writer import Writer, padded
from .pointwise import as_integers, of_index
from .table import Call, lowers, read, zero

FILLS = {
    "zeros zeros_like new_zeros zero empty empty_like new_empty empty_strided": 0,
    "new_empty_strided empty_permuted prims.empty_strided prims.empty_permuted": 0,
    "ones ones_like new_ones": 1,
}


def converted(w: Writer, call: Call, source: object) -> Value:
    """A tensor or a number, with the result's type and shape."""
    if not isinstance(source, Value | Polynomial):
        return constant(source, call.dtype, call.shape)  # type: ignore[arg-type]
    digits = tuple(common_digits(call.shape, [source]))
    if isinstance(source, Value) and source.dtype == call.dtype:
        same = source.shape == call.shape
        return replace(source) if same else Value(call.dtype, digits, source.term)
    loops = w.loops(digits)
    if integers := as_integers(call, loops, source):
        return of_index(w, loops, call.dtype, integers[0])
    if isinstance(source, Value):
        term = source.term(loops.index)
        if isinstance(term, Mask) and call.dtype.is_floating_point:
            return Value(call.dtype, digits, source.term)
        if isinstance(term, int | float):
            return constant(term, call.dtype, call.shape)
    return w.define(loops, call.dtype, read(source, loops.index, call.dtype), call.dtype)


@lowers(" ".join(FILLS))
def fill_with_own(w: Writer, call: Call) -> Value:
    return converted(w, call, next(n for names, n in FILLS.items() if call.name in names.split()))


@lowers("full full_like new_full fill scalar_tensor prims.fill")
def fill(w: Writer, call: Call) -> Value:
    return converted(w, call, call.get("fill_value", call.get("value", call.get("s"))))


@lowers("clone _to_copy lift_fresh_copy prims.clone prims.convert_element_type")
def clone(w: Writer, call: Call) -> Value:
    return converted(w, call, call[0])


@lowers("copy")
def copy(w: Writer, call: Call) -> Value:
    return converted(w, call, call[1])


@lowers("arange prims.iota")
def arange(w: Writer, call: Call) -> Value:
    start, step, loops = call.get("start", 0), call.get("step", 1), w.over(call.shape)
    if isinstance(start, int | Polynomial) and isinstance(step, int | Polynomial):
        position = start + step * loops.index[0]
        if is_integer(call.dtype):
            return of_index(w, loops, call.dtype, position)
        return w.define(loops, call.dtype, read(position, [], call.dtype), call.dtype)
    wide = torch.float64 if call.dtype.is_floating_point else torch.int64
    texts = [read(each, [], wide) for each in (start, step, loops.index[0])]
    return w.define(loops, call.dtype, "{} + {} * {}".format(*texts), wide)


@lowers("cat prims.cat")
def cat(w: Writer, call: Call) -> Value:
    dim = call.dim(len(call.shape))
    parts = [part for part in call[0] if 0 not in part.shape]
    if len(parts) < 2:
        return converted(w, call, parts[0] if parts else 0)
    digits = [finest(*(part.digits[d] for part in parts)) for d in range(len(call.shape))]
    digits[dim] = (call.shape[dim],)
    loops = w.loops(digits)
    position = loops.index[dim]

    # By halves, so that a long list nests no deeper than its logarithm.
    def choose(some: list[Value], start: Integer) -> str:
        if len(some) == 1:
            [part] = some
            if part.shape[dim] != 1:
                part = w.bounded(part, [dim])
            return part.read(replaced(loops.index, dim, position - start), call.dtype)
        first, rest = some[: len(some) // 2], some[len(some) // 2 :]
        middle = sum((part.shape[dim] for part in first), start)
        return f"select({position} < {middle}, {choose(first, start)}, {choose(rest, middle)})"

    return w.define(loops, call.dtype, choose(parts, 0), call.dtype)


@lowers("constant_pad_nd")
def pad(w: Writer, call: Call) -> Value:
    rank, amounts = call[0].rank, call[1]
    before = {rank - 1 - i // 2: amounts[i] for i in range(0, len(amounts), 2)}
    dims = [d for d in before if before[d] != 0 or call.shape[d] != call[0].shape[d]]
    source = w.bounded(call[0], dims)
    loops = w.loops((call.shape[d],) if d in dims else source.digits[d] for d in range(rank))
    index = [i - before.get(d, 0) for d, i in enumerate(loops.index)]
    text = padded(source, index, read(call["value"], [], call.dtype))
    return w.define(loops, call.dtype, text, call.dtype)


@lowers("flip prims.rev")
def flip(w: Writer, call: Call) -> Value:
    source = call[0]
    dims = {d % max(source.rank, 1) for d in call[1]}

    def at(index: Index) -> Term:
        return source.at([call.shape[d] - 1 - i if d in dims else i for d, i in enumerate(index)])

    return Value(call.dtype, source.digits, at)


@lowers("repeat")
def repeat(w: Writer, call: Call) -> Value:
    source, counts = call[0], call[1]
    extra = len(counts) - source.rank
    own = [(1,)] * extra + list(source.digits)
    digits = [tuple(n for n in (c, *d) if n != 1) or (1,) for c, d in zip(counts, own, strict=True)]

    def at(index: Index) -> Term:
        return source.at(
            [divide(*pair)[1] for pair in zip(index[extra:], source.shape, strict=True)]
        )

    return Value(call.dtype, tuple(digits), at)


@lowers("tril triu")
def triangle(w: Writer, call: Call) -> Value:
    loops = w.loops(call[0].digits)
    row, column = loops.index[-2:]
    test = f"{column} {'<=' if call.name == 'tril' else '>='} {row + call['diagonal']}"
    text = f"select({test}, {call[0].read(loops.index)}, {zero(call.compute)})"
    return w.define(loops, call.dtype, text)


@lowers("_assert_async")
def assert_true(w: Writer, call: Call) -> None:
    message = call.get("assert_msg", "Expected Tensor with single nonzero value, but got zero")
    fault = f"!{call[0].read([0] * call[0].rank, torch.bool)}"
    w.require(w.over([]), fault, RuntimeError, message)
