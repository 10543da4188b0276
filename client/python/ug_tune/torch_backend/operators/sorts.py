"""Sorts of short rows, such as a router's scores. Each element counts those that come before it."""

from collections.abc import Callable

import torch

from .._integers import Integer, at_most, divide, product, unflatten
from .._values import Index, Term, Unsupported, Value, replaced
from .._writer import Writer
from .gathers import position, with_a_dimension
from .table import Call, lowers

# The work is its square.
LONGEST_ROW = 128


def _require_short(length: Integer) -> None:
    if not at_most(length, LONGEST_ROW):
        raise Unsupported(f"its rows may be longer than {LONGEST_ROW}")


def _sorted(w: Writer, source: Value, dim: int, descending: bool) -> tuple[Value, Value]:
    """The values and their positions. It is stable, and NaN is the greatest."""
    _require_short(source.shape[dim])
    loops, others = w.loops(source.digits), w.over([source.shape[dim]])
    index, [j] = loops.index, others.index
    own, other = source.read(index), source.read(replaced(index, dim, j))
    a, b = (own, other) if descending else (other, own)
    less, equal = f"{a} < {b}", f"{a} == {b}"
    if source.dtype.is_floating_point:
        less, equal = f"{less} | !isnan({a}) & isnan({b})", f"({equal} | isnan({a}) & isnan({b}))"
    before = others.fold("sum", f"i32({less} | {equal} & {j} < {index[dim]})")
    rank = w.define(loops, torch.int32, before).read(replaced(index, dim, j), torch.int64)
    places = w.define(
        loops, torch.int64, others.fold("max", f"select({rank} == {index[dim]}, {j}, 0)")
    )
    found = source.read(replaced(index, dim, position(places, index)), source.dtype)
    return w.define(loops, source.dtype, found, source.dtype), places


@lowers("sort topk")
def sort(w: Writer, call: Call) -> list[Value]:
    if not call.get("sorted", True):
        raise Unsupported("only ATen knows the order of its unsorted results")
    source = with_a_dimension(call[0])
    pair = _sorted(w, source, call.dim(source.rank), call.get("descending", call.get("largest")))
    digits = tuple((n,) for n in call.shape)
    return [Value(each.dtype, digits, each.at if digits else _first(each)) for each in pair]


def _first(value: Value) -> Callable[[Index], Term]:
    return lambda _: value.at([0])


@lowers("kthvalue median nanmedian")
def order_statistic(w: Writer, call: Call) -> Value | list[Value]:
    given = source = with_a_dimension(call[0])
    if 0 in source.shape:
        raise Unsupported("it has no elements")
    if "dim" not in call.arguments:
        everything = ((product(given.shape),),)
        source = Value(given.dtype, everything, lambda i: given.at(unflatten(i[0], given.shape)))
    dim = call.fixed("dim", 0) % source.rank
    pair, length = _sorted(w, source, dim, False), source.shape[dim]
    loops = w.loops(source.digits)
    rank: Integer = call["k"] - 1 if call.name == "kthvalue" else divide(length - 1, 2)[0]
    if call.name != "kthvalue" and source.dtype.is_floating_point:
        numbers = loops.only([dim]).fold("sum", f"i64(!isnan({source.read(loops.index)}))")
        # With a NaN in its row, `median` gives the first one.
        text = f"select({numbers} < {length}, {numbers}, {rank})"
        text = f"max({numbers} - 1, 0) / 2" if call.name == "nanmedian" else text
        rank = position(w.define(loops.collapsed([dim]), torch.int64, text), loops.index)
    outer = loops.collapsed([dim]) if len(call.shape) == source.rank else loops.without([dim])
    index = replaced(loops.index, dim, rank)
    results = [
        w.define(outer, each.dtype, each.read(index, each.dtype), each.dtype) for each in pair
    ]
    return results if len(call.results) == 2 else results[0]


@lowers("searchsorted bucketize")
def search(w: Writer, call: Call) -> Value:
    bounds, keys = (call[1], call[0]) if call.name == "bucketize" else (call[0], call[1])
    if call.get("sorter") is not None or not isinstance(keys, Value) or keys.dtype != bounds.dtype:
        raise Unsupported("it has a sorter, or operands of two types")
    _require_short(bounds.shape[-1])
    loops, inner = w.loops(keys.digits), w.over(bounds.shape[-1:])
    bound, key = bounds.read([*loops.index[:-1], *inner.index]), keys.read(loops.index)
    beyond = ">" if call["right"] or call.get("side") == "right" else ">="
    return w.define(
        loops, call.dtype, inner.fold("sum", f"i64(!({bound} {beyond} {key}))"), torch.int64
    )
