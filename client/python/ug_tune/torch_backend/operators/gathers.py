"""Reads at indices from data."""

from collections.abc import Sequence
from typing import Any

import torch

from .._integers import (
    Atom,
    Integer,
    Polynomial,
    at_most,
    flatten,
    of_atom,
    product,
    unflatten,
    within,
)
from .._values import Index, Unsupported, Value, common_digits, is_integer, replaced
from .._writer import Writer
from .table import Call, lowers


class IndexOutOfRange(IndexError, RuntimeError):
    """Some of PyTorch's operators raise the one, and some the other."""


def positions(w: Writer, call: Call, indices: Value, length: Integer, wraps: bool = False) -> Value:
    """An i64 tensor. The call fails, as PyTorch's would, if one of them is out of range."""
    if not is_integer(indices.dtype) or indices.dtype == torch.uint8:
        raise Unsupported("it selects by a mask")
    loops = w.loops(indices.digits)
    term = indices.term(loops.index)
    if isinstance(term, int | Polynomial) and within(term, length):
        return indices
    text = indices.read(loops.index, torch.int64)
    if "unsafe" not in call.name:
        size = f" of size {length}" if isinstance(length, int) else ""
        message = f"{call.name}: index out of range: out of bounds for a dimension{size}"
        fault = f"{text} < {-length if wraps else 0} | {text} >= {length}"
        w.require(loops, fault, IndexOutOfRange, message)
    if not wraps or isinstance(term, int | Polynomial) and at_most(0, term):
        return indices
    return w.define(loops, torch.int64, f"select({text} < 0, {text} + {length}, {text})")


def position(indices: Value, index: Index) -> Integer:
    term = indices.term(index)
    if isinstance(term, int | Polynomial):
        return term
    return of_atom(Atom(indices.read(index, torch.int64)))


def with_a_dimension(value: Value) -> Value:
    """PyTorch indexes a tensor of no dimensions as one of one element."""
    return value if value.rank else Value(value.dtype, ((1,),), lambda _: value.at([]))


class Selection:
    """What `x[None, i, j]` selects: the dimensions that the indices share stand for theirs."""

    def __init__(
        self, w: Writer, call: Call, source: Value, given: Sequence[Any], wraps: bool
    ) -> None:
        self.indices = {
            d: positions(w, call, each, source.shape[d], wraps)
            for d, each in enumerate(given)
            if each is not None
        }
        dims, tensors = list(self.indices), self.indices.values()
        rank = max(each.rank for each in tensors)
        shape = [
            next((t.shape[-b] for t in tensors if t.rank >= b and t.shape[-b] != 1), 1)
            for b in range(rank, 0, -1)
        ]
        start = dims[0] if dims[-1] - dims[0] + 1 == len(dims) else 0
        self.shared = slice(start, start + rank)
        others = [d for d in range(source.rank) if d not in dims]
        # From each of its other dimensions to the source's.
        self.kept = {i if i < start else i + rank: d for i, d in enumerate(others)}
        self.digits = [source.digits[d] for d in others]
        self.digits[start:start] = common_digits(shape, tensors)

    def source_index(self, index: Index) -> list[Integer]:
        found = {d: position(each, index[self.shared]) for d, each in self.indices.items()}
        found |= {d: index[own] for own, d in self.kept.items()}
        return [found[d] for d in sorted(found)]


@lowers("index _unsafe_index embedding index_select")
def select(w: Writer, call: Call) -> Value:
    source, given = with_a_dimension(call[0]), call[1]
    if call.name == "embedding":
        given = [given]
    elif call.name == "index_select":
        given = [None] * call.dim(source.rank) + [with_a_dimension(call["index"])]
    selection = Selection(w, call, source, given, wraps=call.name.endswith("index"))
    loops = w.loops(selection.digits)
    text = source.read(selection.source_index(loops.index), call.dtype)
    return w.define(loops if call.shape else w.over([]), call.dtype, text, call.dtype)


@lowers("gather")
def gather(w: Writer, call: Call) -> Value:
    source = with_a_dimension(call[0])
    dim, loops = call.dim(source.rank), w.loops(call["index"].digits)
    if 0 in call.shape:
        return Value(call.dtype, loops.digits, lambda _: 0)
    indices = positions(w, call, call["index"], source.shape[dim])
    index = replaced(loops.index or [0], dim, position(indices, loops.index))
    return w.define(loops, call.dtype, source.read(index, call.dtype), call.dtype)


@lowers("masked_scatter")
def masked_scatter(w: Writer, call: Call) -> Value:
    """Each chosen element reads the source at the count of those before it."""
    flat, loops, source = w.over([product(call.shape)]), w.over(call.shape), call["source"]
    chosen = call["mask"].read(unflatten(flat.index[0], call.shape), torch.int64)
    counts = w.define(flat, torch.int64, flat.fold("cumsum", chosen))
    fault = f"{counts.read(flat.index)} > {product(source.shape)}"
    w.require(flat, fault, RuntimeError, "masked_scatter: the source has too few elements")
    place = position(counts, [flatten(loops.index, call.shape)]) - 1
    new, old = source.read(unflatten(place, source.shape)), call[0].read(loops.index)
    return w.define(loops, call.dtype, f"select({call['mask'].read(loops.index)}, {new}, {old})")
