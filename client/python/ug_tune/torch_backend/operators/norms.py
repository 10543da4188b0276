"""Softmax and the norms, in the forms that the generators fuse."""

from typing import Any

from .._integers import divide
from .._values import Index, Value, computed_in, constant, whole
from .._writer import Writer
from .reductions import moments
from .table import Call, lowers, read, share


@lowers("_softmax _log_softmax _safe_softmax")
def softmax(w: Writer, call: Call) -> Value:
    source, dtype = call[0], call.compute
    dims = [call.dim(source.rank)] if source.rank else []
    loops = w.loops(source.digits)
    index, inner, rows = loops.index, loops.only(dims), loops.collapsed(dims)
    x = source.read(index, dtype)
    peak = w.define(rows, dtype, inner.fold("max", x)).read(index)
    term = w.define(loops, dtype, f"exp({x} - {peak})").read(index)
    terms = w.define(rows, dtype, inner.fold("sum", term)).read(index)
    text = f"{x} - {peak} - log({terms})" if call.name == "_log_softmax" else f"{term} / {terms}"
    if call.name == "_safe_softmax":
        text = f"select({inner.fold('max', f'f32({x} != -inf)')} > 0, {text}, 0)"
    return w.define(loops, call.dtype, text)


def _affine(text: str, call: Call, index: Index) -> str:
    for name, sign in (("weight", "*"), ("bias", "+")):
        if call[name] is not None:
            text += f" {sign} {call[name].read(index, call.compute)}"
    return text


def _normalized(w: Writer, call: Call, source: Value, dims: range) -> tuple[Any, str, Value, Value]:
    """The loops, the text of an element, the mean and the reciprocal of the deviation."""
    loops, dtype = w.loops(source.digits), computed_in(source.dtype)
    mean, deviations, squares = moments(w, source, loops, dims)
    count, eps = read(loops.only(dims).count, [], dtype), read(call["eps"], [], dtype)
    scale = w.define(loops.collapsed(dims), dtype, f"rsqrt({squares} / {count} + {eps})")
    return loops, f"{deviations.read(loops.index)} * {scale.read(loops.index)}", mean, scale


@lowers("native_layer_norm")
def layer_norm(w: Writer, call: Call) -> list[Value]:
    source = call[0]
    dims = range(source.rank - len(call["normalized_shape"]), source.rank)
    loops, text, *statistics = _normalized(w, call, source, dims)
    rows = loops.collapsed(dims)
    return [w.define(loops, call.dtype, _affine(text, call, loops.index))] + [
        w.define(rows, result.dtype, each.read(rows.index), each.dtype)
        for each, result in zip(statistics, call.results[1:], strict=True)
    ]


@lowers("native_group_norm")
def group_norm(w: Writer, call: Call) -> list[Value]:
    source, groups = call[0], call.fixed("group")
    width = share(source.shape[1], groups)
    digits = source.digits[0], *whole([groups, width]), *source.digits[2:]
    grouped = Value(source.dtype, digits, lambda i: source.at([i[0], i[1] * width + i[2], *i[3:]]))
    loops, text, *statistics = _normalized(w, call, grouped, range(2, grouped.rank))
    index = loops.index
    result = w.define(loops, call.dtype, _affine(text, call, [index[1] * width + index[2]]))
    merged = source.digits[0], (groups, width), *source.digits[2:]
    rows = loops.only([0, 1])
    return [
        Value(call.dtype, merged, lambda i: result.at([i[0], *divide(i[1], width), *i[2:]]))
    ] + [
        w.define(rows, layout.dtype, each.read(index), each.dtype)
        for each, layout in zip(statistics, call.results[1:], strict=True)
    ]


@lowers("_native_batch_norm_legit_no_training")
def batch_norm(w: Writer, call: Call) -> list[Value]:
    """One multiply-add for each element. With `freeze`, its two factors are worked out once."""
    source, dtype = call[0], call.compute
    loops = w.loops(source.digits)
    channels = loops.only([1])
    mean, variance = (call[f"running_{n}"].read(channels.index, dtype) for n in ("mean", "var"))
    weight = read(call.get("weight", 1), channels.index, dtype)
    spread = f"rsqrt({variance} + {read(call['eps'], [], dtype)})"
    scale = w.define(channels, dtype, f"{weight} * {spread}").read(channels.index)
    bias = read(call.get("bias", 0), channels.index, dtype)
    shift = w.define(channels, dtype, f"{bias} - {mean} * {scale}").read(channels.index)
    results = [w.define(loops, call.dtype, f"{source.read(loops.index)} * {scale} + {shift}")]
    # Only a GPU's operator gives these.
    for text, layout in zip((mean, spread), call.results[1:], strict=True):
        empty = constant(0, layout.dtype, layout.shape)
        results.append(
            empty if 0 in layout.shape else w.define(channels, layout.dtype, text, dtype)
        )
    return results
