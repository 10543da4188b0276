"""Copies of a tensor with some elements changed. An input is changed in place."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch

from .._integers import Atom, Integer, at_most, divide, flatten, of_atom, product, unflatten, within
from .._values import (
    Digits,
    Index,
    Unsupported,
    Value,
    all_of,
    cast,
    constant,
    literal,
    replaced,
    whole,
)
from .._writer import Writer, stored, subscripts
from .gathers import Selection, position, positions, with_a_dimension
from .reductions import extreme
from .table import Call, highest, lowers, lowest, read, scaled

# Up to here, each element looks through all the terms that might reach it, which needs no buffer.
MOST_CANDIDATES, MOST_COMPARISONS = 4, 1 << 16
REDUCTIONS = {"add": "sum", "multiply": "prod", "amax": "max", "amin": "min"}


@dataclass
class Scatter:
    base: Value
    digits: Sequence[Digits]  # Of the terms.
    kept: dict[int, int]  # The terms' dimensions that are whole dimensions of the base.
    target: Callable[[Index], Index]
    term: Callable[[Index], str]  # In the type that the base is computed in.
    reduction: str = ""  # With none, a term replaces the element.
    includes_base: bool = True


def _final(name: str, like: Value) -> Value:
    return stored(name, like.dtype, like.digits, like.order, final=True)


def _new_output(w: Writer, dtype: object, shape: Index) -> Value:
    output = w.add_output(dtype, shape)
    return stored(output.name, dtype, whole(shape), [(d, 0) for d in range(len(shape))])


def _in_place(w: Writer, call: Call, scatter: Scatter) -> Value | None:
    base = scatter.base
    if call.home is None or base.name != call.home.name or scatter.reduction not in ("", "sum"):
        return None
    if not scatter.includes_base or call.dtype == torch.bool and scatter.reduction:
        return None
    index = w.loops(scatter.digits).index
    target = scatter.target(index)
    # The notation would skip no store along a dimension that the buffer leaves out.
    if any(n == 1 and i != 0 for i, n in zip(target, base.shape, strict=True)):
        return None
    call.home.written = True
    text = cast(scatter.term(index), call.compute, call.dtype)
    w.store(base.name, subscripts(base, target), text, adds=bool(scatter.reduction))
    return _final(base.name, base)


def _by_search(w: Writer, call: Call, scatter: Scatter) -> Value:
    base, dtype = scatter.base, call.compute
    loops = w.loops(base.digits)
    free = [d for d in range(len(scatter.digits)) if d not in scatter.kept]
    inner = w.loops(scatter.digits[d] for d in free)

    def index_of(chosen: Index) -> list[Integer]:
        found = dict(zip(free, chosen, strict=True))
        found |= {own: loops.index[d] for own, d in scatter.kept.items()}
        return [found[d] for d in sorted(found)]

    index, old = index_of(inner.index), base.read(loops.index)
    pairs = zip(scatter.target(index), loops.index, strict=True)
    hit = all_of(f"{there} == {here}" for there, here in pairs if there != here)
    reduction = scatter.reduction
    if not reduction and inner.count == 1:
        return w.define(loops, call.dtype, f"select({hit}, {scatter.term(index)}, {old})")
    if not reduction:
        lengths = [product(digits) for digits in inner.digits]
        last = inner.fold("max", f"select({hit}, {flatten(inner.index, lengths)}, -1)")
        winner = w.define(loops, torch.int64, last).read(loops.index)
        new = scatter.term(index_of(unflatten(of_atom(Atom(winner)), lengths)))
        return w.define(loops, call.dtype, f"select({winner} >= 0, {new}, {old})")
    identity = {"prod": 1, "max": lowest(dtype), "min": highest(dtype)}.get(reduction, 0)
    term = f"select({hit}, {scatter.term(index)}, {literal(identity, dtype)})"
    hits = inner.fold("sum", f"i64({hit})")
    start = old if scatter.includes_base else literal(identity, dtype)
    if reduction in ("max", "min"):
        text = f"{reduction}imum({start}, {extreme(inner, reduction, term, dtype)})"
    elif reduction == "prod":
        text = f"{start} * {inner.fold('prod', term)}"
    else:
        text = f"{start} + {inner.fold('sum', term)}"
    if reduction == "mean":
        count = read(of_atom(Atom(f"({hits})")) + int(scatter.includes_base), [], dtype)
        text = f"({text}) / {count}" if dtype.is_floating_point else f"floordiv({text}, {count})"
    if not scatter.includes_base:
        text = f"select({hits} > 0, {text}, {old})"
    return w.define(loops, call.dtype, text)


def _by_stores(w: Writer, call: Call, scatter: Scatter) -> Value:
    base = scatter.base
    if scatter.reduction not in ("", "sum") or not scatter.includes_base:
        raise Unsupported("it scatters many terms, and does not add them")
    index, loops = w.loops(scatter.digits).index, w.over(base.shape)
    target = scatter.target(index)
    if scatter.reduction:
        sums = _new_output(w, call.compute, base.shape)
        w.store(sums.name, target, scatter.term(index), adds=True)
        added = _final(sums.name, sums).read(loops.index)
        return w.define(loops, call.dtype, f"{base.read(loops.index)} + {added}")
    new, hits = _new_output(w, call.compute, base.shape), _new_output(w, torch.int32, base.shape)
    w.store(new.name, target, scatter.term(index))
    w.store(hits.name, target, "1", adds=True)
    is_hit, term = (_final(each.name, each).read(loops.index) for each in (hits, new))
    return w.define(loops, call.dtype, f"select({is_hit} != 0, {term}, {base.read(loops.index)})")


def _lower(w: Writer, call: Call, scatter: Scatter) -> Value:
    if call.dtype == torch.bool and scatter.reduction:
        raise Unsupported("it reduces bools")
    if product(map(product, scatter.digits)) == 0 or 0 in call.shape:
        return call[0]
    result = _in_place(w, call, scatter)
    if result is None:
        count = product(product(e) for d, e in enumerate(scatter.digits) if d not in scatter.kept)
        few = at_most(count, MOST_CANDIDATES) or at_most(
            count * product(call.shape), MOST_COMPARISONS
        )
        result = (_by_search if few else _by_stores)(w, call, scatter)
    return result if call.shape else Value(call.dtype, (), lambda _: result.at([0]))


def _reduction(call: Call) -> str:
    adds = call.name.endswith("_add") or call.get("accumulate")
    name = "sum" if adds else call.get("reduce", "")
    return REDUCTIONS.get(name, name)


@lowers("index_put _unsafe_index_put index_copy index_add index_fill index_reduce")
def put(w: Writer, call: Call) -> Value:
    base, given = with_a_dimension(call[0]), call.get("indices")
    terms = call.get("values", call.get("source", call.get("value")))
    if given is None:
        given = [None] * call.dim(base.rank) + [with_a_dimension(call["index"])]
    if len(given) == 1 and given[0].dtype == torch.bool and product(terms.shape) == 1:
        return _put_where(w, call, given[0], terms)
    wraps = "put" in call.name or call.name == "index_fill"
    selection = Selection(w, call, base, given, wraps)

    def term(index: Index) -> str:
        # Values may have more dimensions, if those are of length 1.
        text = read(terms, [0] * getattr(terms, "rank", 0) + list(index), call.compute)
        return scaled(text, call.get("alpha", 1), call.compute)

    parts = selection.digits, selection.kept, selection.source_index, term
    return _lower(w, call, Scatter(base, *parts, _reduction(call), call.get("include_self", True)))


def _put_where(w: Writer, call: Call, mask: Value, number: Value) -> Value:
    loops = w.loops(call[0].digits)
    old, new = call[0].read(loops.index), number.read([0] * number.rank, call.compute)
    if call["accumulate"]:
        new = f"{old} {'|' if call.dtype == torch.bool else '+'} {new}"
    return w.define(
        loops, call.dtype, f"select({mask.read(loops.index[: mask.rank])}, {new}, {old})"
    )


@lowers("scatter scatter_add scatter_reduce")
def scatter_along(w: Writer, call: Call) -> Value:
    base, given = with_a_dimension(call[0]), with_a_dimension(call["index"])
    if 0 in given.shape:
        return call[0]
    dim, terms = call.dim(base.rank), call.get("src", call.get("value"))
    indices = positions(w, call, given, base.shape[dim])
    scatter = Scatter(
        base,
        given.digits,
        {d: d for d in range(base.rank) if d != dim and given.shape[d] == base.shape[d]},
        lambda index: replaced(index, dim, position(indices, index)),
        lambda index: read(terms, index, call.compute),
        _reduction(call),
        call.get("include_self", True),
    )
    return _lower(w, call, scatter)


@lowers("embedding_dense_backward")
def embedding_backward(w: Writer, call: Call) -> Value:
    if call["scale_grad_by_freq"]:
        raise Unsupported("it scales by frequency")
    gradient, indices, padding = call[0], call["indices"], call.fixed("padding_idx")

    def term(index: Index) -> str:
        text = gradient.read(index)
        return (
            text
            if padding < 0
            else f"select({position(indices, index[:-1])} == {padding}, 0, {text})"
        )

    def target(index: Index) -> Index:
        return position(indices, index[:-1]), index[-1]

    zeros = constant(0, call.dtype, call.shape)
    if 0 in gradient.shape:
        return zeros
    return _lower(
        w, call, Scatter(zeros, gradient.digits, {gradient.rank - 1: 1}, target, term, "sum")
    )


@lowers("diagonal_scatter")
def put_diagonal(w: Writer, call: Call) -> Value:
    base, new, offset = call[0], call[1], call.fixed("offset")
    first, second = (call[name] % base.rank for name in ("dim1", "dim2"))
    loops = w.loops(base.digits)
    row, column = loops.index[first], loops.index[second]
    index = [*loops.without([first, second]).index, row if offset >= 0 else column]
    inside = w.bounded(new, [new.rank - 1]).read(index, call.compute)
    text = f"select({row + offset} == {column}, {inside}, {base.read(loops.index)})"
    return w.define(loops, call.dtype, text)


def _start(given: Integer | None, length: Integer) -> Integer:
    if isinstance(given, Value):
        raise Unsupported("its start depends on data")
    start = given or 0
    if at_most(0, start):
        return start
    if not at_most(start, -1):
        raise Unsupported("its start may be negative")
    if at_most(0, start + length):
        return start + length
    if not at_most(start + length, 0):
        raise Unsupported("its start may be clamped")
    return 0


@lowers("slice_scatter select_scatter")
def put_slice(w: Writer, call: Call) -> Value:
    base, new = call[0], call[1]
    dim, step = call.dim(base.rank), call.fixed("step", 1)
    if 0 in new.shape:
        return base
    if new.shape == base.shape and new.dtype == base.dtype:
        return new
    start = _start(call.get("start", call.get("index")), base.shape[dim])
    if call.name == "select_scatter":
        row, digits = new, (*new.digits[:dim], (1,), *new.digits[dim:])
        new = Value(row.dtype, digits, lambda index: row.at([*index[:dim], *index[dim + 1 :]]))
    count = new.shape[dim]

    def target(index: Index) -> Index:
        place = start + step * index[dim]
        if within(place, base.shape[dim]) and at_most(0, count):
            return replaced(index, dim, place)
        # Only PyTorch's guards keep it in range, and an index from data needs no proof.
        held = w.define(along, torch.int64, str(start + step * along.index[0]))
        return replaced(index, dim, position(held, [index[dim]]))

    along = w.over([count])
    scatter = Scatter(
        base, whole(new.shape), {}, target, lambda index: new.read(index, call.compute)
    )
    if (result := _in_place(w, call, scatter)) is not None:
        return result
    loops = w.loops((base.shape[d],) if d == dim else e for d, e in enumerate(base.digits))
    offset = loops.index[dim] - start
    which, rest = divide(offset, step)
    tests = [f"{offset} >= 0", f"{offset} < {count * step}", *[f"{rest} == 0"] * (step > 1)]
    inside = w.bounded(new, [dim]).read(replaced(loops.index, dim, which), call.compute)
    return w.define(
        loops, call.dtype, f"select({all_of(tests)}, {inside}, {base.read(loops.index)})"
    )
