"""Reductions, their positions, and scans."""

from collections.abc import Sequence

import torch

from .._integers import Integer
from .._values import DType, Unsupported, Value, computed_in
from .._writer import Loops, Writer
from .table import Call, lowers, read


def reduced_dims(call: Call, rank: int) -> list[int]:
    dims = call.get("dim", call.get("dims"))
    dims = [dims] if isinstance(dims, int) else dims
    # An empty list means all, except to these.
    if dims is None or not dims and call.name not in ("any", "all") and "." not in call.name:
        dims = range(rank)
    return sorted({d % rank for d in dims}) if rank else []


class Reduction:
    """The loops over an operator's first argument: those that are folded, and the result's."""

    def __init__(self, w: Writer, call: Call) -> None:
        self.source: Value = call[0]
        self.dims = reduced_dims(call, self.source.rank)
        self.loops = w.loops(self.source.digits)
        self.inner = self.loops.only(self.dims)
        keeps = len(call.shape) == self.source.rank
        self.outer = self.loops.collapsed(self.dims) if keeps else self.loops.without(self.dims)
        w.count_work(self.loops)

    def term(self, dtype: DType = None) -> str:
        return self.source.read(self.loops.index, dtype)


def mean_of(inner: Loops, term: str, dtype: DType, count: Integer | None = None) -> str:
    return f"{inner.fold('sum', term)} / {read(inner.count if count is None else count, [], dtype)}"


def extreme(inner: Loops, name: str, term: str, dtype: DType) -> str:
    """`max` or `min`, passing NaN on."""
    if not dtype.is_floating_point or not inner.names:
        return inner.fold(name, term)
    return f"select({_any_nan(inner, term)}, nan, {inner.fold(name, term)})"


def position_of_extreme(inner: Loops, name: str, term: str, dtype: DType) -> str:
    """The first NaN, if there is one."""
    if not dtype.is_floating_point or not inner.names:
        return inner.fold(f"arg{name}", f"i32({term})" if dtype == torch.bool else term)
    first_nan = inner.fold("argmax", f"f32(isnan({term}))")
    return f"select({_any_nan(inner, term)}, {first_nan}, {inner.fold(f'arg{name}', term)})"


def _any_nan(inner: Loops, term: str) -> str:
    return f"{inner.fold('max', f'f32(isnan({term}))')} > 0"


@lowers("sum prod mean prims.sum prims.prod")
def accumulate(w: Writer, call: Call) -> Value:
    each, name = Reduction(w, call), call.name.removeprefix("prims.")
    term = each.term(call.compute)
    if name == "mean":
        return w.define(each.outer, call.dtype, mean_of(each.inner, term, call.compute))
    if call.dtype == torch.bool:
        name = "max" if name == "sum" else "min"
    return w.define(each.outer, call.dtype, each.inner.fold(name, term))


@lowers("any all")
def any_or_all(w: Writer, call: Call) -> Value:
    each = Reduction(w, call)
    test = each.term(torch.bool)
    found = each.inner.fold("max", f"i32({test if call.name == 'any' else f'!{test}'})")
    return w.define(
        each.outer, call.dtype, f"{found} {'>' if call.name == 'any' else '<='} 0", torch.bool
    )


@lowers("amax amin max min argmax argmin prims.amax prims.amin")
def extremes(w: Writer, call: Call) -> Value | list[Value]:
    if "other" in call.arguments:
        raise Unsupported("it is an old form of `maximum` or `minimum`")
    each, name, dtype = Reduction(w, call), call.name[-3:], call[0].dtype
    value = w.define(each.outer, dtype, extreme(each.inner, name, each.term(), dtype))
    place = w.define(
        each.outer, torch.int64, position_of_extreme(each.inner, name, each.term(), dtype)
    )
    if call.name.startswith("arg"):
        return place
    return [value, place] if len(call.results) == 2 else value


def moments(
    w: Writer, source: Value, loops: Loops, dims: Sequence[int]
) -> tuple[Value, Value, str]:
    """The mean, the deviations from it, and the text of the sum of their squares."""
    dtype, inner = computed_in(source.dtype), loops.only(dims)
    term = source.read(loops.index)
    mean = w.define(loops.collapsed(dims), dtype, mean_of(inner, term, dtype))
    deviations = w.define(loops, dtype, f"{term} - {mean.read(loops.index)}")
    deviation = deviations.read(loops.index)
    return mean, deviations, inner.fold("sum", f"{deviation} * {deviation}")


@lowers("var std var_mean std_mean prims.var")
def variance(w: Writer, call: Call) -> Value | list[Value]:
    each, dtype = Reduction(w, call), call.compute
    mean, _, squares = moments(w, each.source, each.loops, each.dims)
    correction = read(call.get("correction", int(call.get("unbiased", True))), [], dtype)
    text = f"{squares} / max({read(each.inner.count, [], dtype)} - {correction}, 0)"
    spread = w.define(each.outer, call.dtype, f"sqrt({text})" if "std" in call.name else text)
    if len(call.results) == 1:
        return spread
    return [spread, w.define(each.outer, call.dtype, mean.read(each.loops.index))]


@lowers("cumsum cumprod cummax cummin")
def scan(w: Writer, call: Call) -> Value | list[Value]:
    source: Value = call[0]
    if call.dtype == torch.bool:
        raise Unsupported("it is a scan of bools")
    dim = call.dim(source.rank)
    loops = w.loops((source.shape[d],) if d == dim else e for d, e in enumerate(source.digits))
    along = loops.only([dim] if source.rank else [])
    term = source.read(loops.index, call.compute)
    if len(call.results) == 1:
        return w.define(loops, call.dtype, along.fold(call.name, term))
    text, leads = along.fold(call.name, term), "{0} == {1}"
    if call.dtype.is_floating_point:
        text = f"select({along.fold('cummax', f'i32(isnan({term}))')} > 0, nan, {text})"
        leads += " | isnan({0})"
    values = w.define(loops, call.dtype, text)
    position = along.index[0] if source.rank else 0
    last = f"select({leads.format(term, values.read(loops.index))}, {position}, 0)"
    return [values, w.define(loops, torch.int64, along.fold("cummax", last))]
