"""Operators that work element by element."""

from collections.abc import Sequence
from typing import Any

import torch
from torch._prims_common import ELEMENTWISE_TYPE_PROMOTION_KIND, elementwise_dtypes

from .._integers import (
    Integer,
    Polynomial,
    at_most,
    atoms_of,
    of_atom,
    substitute,
    unflatten,
    within,
)
from .._values import (
    DType,
    Index,
    Mask,
    Term,
    Unsupported,
    Value,
    cast,
    common_digits,
    computed_in,
    is_integer,
    literal,
    rounded,
)
from .._writer import Loops, Writer
from .table import Call, highest, lowers, lowest, read

OWN_FUNCTIONS = "exp exp2 expm1 log log2 log1p sqrt rsqrt sin cos tanh erf sigmoid"
GELU_INNER = "0.7978845608028654 * ({0} + 0.044715 * {0} * {0} * {0})"
# {0}, {1} and so on are the arguments, in the type that the result is computed in.
FORMULAS = {
    **{name: f"{name}({{0}})" for name in OWN_FUNCTIONS.split()},
    "neg": "-{0}",
    "abs": "abs({0})",
    "reciprocal": "1 / {0}",
    "log10": "log2({0}) * 0.30102999566398120",
    "tan": "sin({0}) / cos({0})",
    "asin": "atan2({0}, sqrt((1 - {0}) * (1 + {0})))",
    "acos": "atan2(sqrt((1 - {0}) * (1 + {0})), {0})",
    "atan": "atan2({0}, 1)",
    "atan2": "atan2({0}, {1})",
    "sinh": "select(abs({0}) < 1, 0.5 * (expm1({0}) - expm1(-{0})), "
    "select({0} < 0, -0.5, 0.5) * exp(0.5 * abs({0})) * exp(0.5 * abs({0})) "
    "* (1 - exp(-2 * abs({0}))))",
    "cosh": "0.5 * exp(0.5 * {0}) * exp(0.5 * {0}) + 0.5 * exp(-0.5 * {0}) * exp(-0.5 * {0})",
    "asinh": "select({0} < 0, -1, 1) * select(abs({0}) > 1e9, log(abs({0})) + 0.6931471805599453, "
    "log1p(abs({0}) + {0} * {0} / (1 + sqrt(1 + {0} * {0}))))",
    "acosh": "select({0} > 1e9, log({0}) + 0.6931471805599453, "
    "log1p({0} - 1 + sqrt({0} - 1) * sqrt({0} + 1)))",
    "atanh": "0.5 * (log1p({0}) - log1p(-{0}))",
    "hypot": "select(max(abs({0}), abs({1})) == inf, inf, select({0} == 0 & {1} == 0, 0, "
    "maximum(abs({0}), abs({1})) * sqrt(1 + pow(min(abs({0}), abs({1})) / "
    "max(abs({0}), abs({1})), 2))))",
    "angle": "select({0} < 0, 3.141592653589793, select(isnan({0}), {0}, 0))",
    "ldexp": "{0} * exp2({1})",
    "relu": "maximum({0}, 0)",
    "silu": "{0} * sigmoid({0})",
    "silu_backward": "{0} * sigmoid({1}) * (1 + {1} * (1 - sigmoid({1})))",
    "tanh_backward": "{0} * (1 - {1} * {1})",
    "sigmoid_backward": "{0} * (1 - {1}) * {1}",
    "threshold_backward": "select({1} <= {2}, 0, {0})",
    "hardtanh": "minimum(maximum({0}, {1}), {2})",
    "leaky_relu": "select({0} > 0, {0}, {0} * {1})",
    "elu": "select({0} > 0, {0} * {2}, expm1({0} * {3}) * {1} * {2})",
    "mul": "{0} * {1}",
    "maximum": "maximum({0}, {1})",
    "minimum": "minimum({0}, {1})",
    "fmax": "max({0}, {1})",
    "fmin": "min({0}, {1})",
    "clamp_min": "maximum({0}, {1})",
    "clamp_max": "minimum({0}, {1})",
    "bitwise_and": "{0} & {1}",
    "bitwise_or": "{0} | {1}",
    "bitwise_xor": "{0} ^ {1}",
    "bitwise_not": "{0} ^ {all_ones}",
    "sign": "select({0} > 0, {one}, select({0} < 0, {all_ones}, 0))",
    # These take their arguments as bools.
    "logical_and": "{0} & {1}",
    "logical_or": "{0} | {1}",
    "logical_xor": "{0} ^ {1}",
    "logical_not": "!{0}",
}
ON_BOOLS = {"mul": "{0} & {1}", "add": "{0} | {1}", "abs": "{0}", "sign": "{0}"}
COMPARISONS = {"eq": "==", "ne": "!=", "lt": "<", "le": "<=", "gt": ">", "ge": ">="}
POWERS: dict[float, str] = {
    0: "{one}",
    1: "{0}",
    2: "{0} * {0}",
    3: "{0} * {0} * {0}",
    4: "{0} * {0} * ({0} * {0})",
}
FLOAT_POWERS = {0.5: "sqrt({0})", -0.5: "rsqrt({0})", -1: "1 / {0}", -2: "1 / ({0} * {0})"}
# As c10::div_floor_floating, whose result is whole even where the quotient rounds.
FLOOR_QUOTIENT = (
    "select({1} == 0, {0} / {1}, round(({0} - {0} % {1}) / {1}) - "
    "select({0} % {1} != 0 & ({1} < 0) != ({0} % {1} < 0), 1, 0))"
)


def with_prims(names: Any) -> str:
    return " ".join(f"{name} prims.{name}" for name in names)


def short_name(call: Call) -> str:
    return call.name.removeprefix("prims.")


def loops_for(w: Writer, call: Call) -> Loops:
    return w.loops(common_digits(call.shape, call.arguments.values()))


def apply(w: Writer, call: Call, formula: str, operands: Sequence[Any]) -> Value:
    loops, dtype = loops_for(w, call), call.compute
    if dtype == torch.bool:
        formula = ON_BOOLS.get(short_name(call), formula)
    used = [each if f"{{{i}}}" in formula else 0 for i, each in enumerate(operands)]
    texts = [read(each, loops.index, dtype) for each in used]
    names = {"one": 1, "all_ones": -1}
    constants = {key: literal(n, dtype) for key, n in names.items() if key in formula}
    return w.define(loops, call.dtype, formula.format(*texts, **constants))


def term_of(operand: Any, index: Index) -> Term:
    return operand.term(index) if isinstance(operand, Value) else operand


def as_integers(call: Call, loops: Loops, *operands: Any) -> list[Integer] | None:
    """Operands that follow from the index alone, as those that come from `arange` do."""
    terms = [term_of(each, loops.index) for each in operands]
    integers = [term for term in terms if isinstance(term, int | Polynomial)]
    plain = all(a.is_axis or a.is_size for each in integers for a in atoms_of(each))
    return integers if is_integer(call.dtype) and plain and len(integers) == len(terms) else None


def of_index(w: Writer, loops: Loops, dtype: DType, integer: Integer) -> Value:
    """An integer tensor that stays a formula, so that a read at it needs no check."""
    fits = at_most(int(lowest(dtype)), integer) and at_most(integer, int(highest(dtype)))
    if not fits and (dtype != torch.int64 or not all(map(_is_small, _factors(integer)))):
        return w.define(loops, dtype, read(integer, [], dtype))

    def at(index: Index) -> Term:
        given: dict[Integer, Integer] = {}
        for position, axes, digits in zip(index, loops.axes, loops.digits, strict=True):
            given.update(zip(axes, unflatten(position, digits), strict=True))
        return substitute(integer, lambda atom: given.get(of_atom(atom), of_atom(atom)))

    return Value(dtype, loops.digits, at)


def _factors(integer: Integer) -> list[int]:
    return [integer] if isinstance(integer, int) else list(integer.terms.values())


def _is_small(factor: int) -> bool:
    return abs(factor) < 1 << 24


@lowers(with_prims(FORMULAS))
def by_formula(w: Writer, call: Call) -> Value:
    name, operands = short_name(call), list(call.arguments.values())
    if name == "mul":
        loops = loops_for(w, call)
        pair = as_integers(call, loops, *operands)
        if pair and any(isinstance(each, int) and _is_small(each) for each in pair):
            return of_index(w, loops, call.dtype, pair[0] * pair[1])
    return apply(w, call, FORMULAS[name], operands)


@lowers(with_prims(["add", "sub"]) + " rsub")
def add(w: Writer, call: Call) -> Value:
    a, b = (call[1], call[0]) if call.name == "rsub" else (call[0], call[1])
    alpha, sign = call.get("alpha", 1), "+" if short_name(call) == "add" else "-"
    if call.dtype == torch.bool and alpha != 1:
        raise Unsupported("it scales a bool")
    if is_integer(call.dtype) and alpha == 1:
        loops = loops_for(w, call)
        if pair := as_integers(call, loops, a, b):
            return of_index(w, loops, call.dtype, pair[0] + (pair[1] if sign == "+" else -pair[1]))
    formula = f"{{0}} {sign} {{1}}" if alpha == 1 else f"{{0}} {sign} {{2}} * {{1}}"
    return apply(w, call, formula, [a, b, alpha])


@lowers(with_prims(["div", "remainder", "fmod"]) + " floor_divide true_divide")
def divide(w: Writer, call: Call) -> Value:
    name, a, b = short_name(call), call[0], call[1]
    kind = "floor" if name == "floor_divide" else call.get("rounding_mode", name)
    if call.dtype.is_floating_point:
        wrapped = (
            "select({0} % {1} != 0 & ({1} < 0) != ({0} % {1} < 0), {0} % {1} + {1}, {0} % {1})"
        )
        # A 16-bit quotient is rounded before it is truncated.
        quotient = cast(cast("{0} / {1}", call.compute, call.dtype), call.dtype, call.compute)
        formulas = {"floor": FLOOR_QUOTIENT, "trunc": f"trunc({quotient})", "remainder": wrapped}
    else:
        formulas = {"floor": "floordiv({0}, {1})", "remainder": "mod({0}, {1})"}
        loops = w.loops(b.digits if isinstance(b, Value) else [])
        divisor = term_of(b, loops.index)
        if not isinstance(divisor, int) or rounded(divisor, call.dtype) == 0:
            fault = f"{read(b, loops.index, call.dtype)} == 0"
            w.require(loops, fault, RuntimeError, "ZeroDivisionError")
    return apply(
        w, call, formulas.get(kind, "{0} % {1}" if kind == "fmod" else "{0} / {1}"), [a, b]
    )


@lowers(with_prims(["pow"]))
def power(w: Writer, call: Call) -> Value:
    base, exponent = call[0], call[1]
    is_float = call.dtype.is_floating_point
    special = POWERS | FLOAT_POWERS if is_float else POWERS
    if isinstance(exponent, int | float) and exponent in special and call.dtype != torch.bool:
        return apply(w, call, special[exponent], [base])
    if not is_float:
        raise Unsupported("it is a power of integers")
    return apply(w, call, "pow({0}, {1})", [base, exponent])


@lowers(with_prims(["floor", "ceil", "trunc", "round"]))
def to_whole(w: Writer, call: Call) -> Value:
    decimals = call.fixed("decimals", 0)
    formula = f"{short_name(call)}({{0}})" if call.dtype.is_floating_point else "{0}"
    if decimals:
        if not call.dtype.is_floating_point:
            raise Unsupported("it rounds integers")
        formula = "round({0} * {1}) / {1}" if decimals > 0 else "round({0} / {1}) * {1}"
    return apply(w, call, formula, [call[0], 10.0 ** abs(decimals)])


@lowers("clamp")
def clamp(w: Writer, call: Call) -> Value:
    formula = "{0}" if call["min"] is None else "maximum({0}, {1})"
    formula = formula if call["max"] is None else f"minimum({formula}, {{2}})"
    return apply(w, call, formula, [call[0], call["min"], call["max"]])


@lowers("gelu")
def gelu(w: Writer, call: Call) -> Value:
    inner = f"tanh({GELU_INNER})" if call[1] == "tanh" else "erf({0} * 0.7071067811865476)"
    return apply(w, call, f"0.5 * {{0}} * (1 + {inner})", [call[0]])


@lowers("bitwise_left_shift bitwise_right_shift __lshift__ __rshift__")
def shift(w: Writer, call: Call) -> Value:
    if not is_integer(call.dtype):
        raise Unsupported("it shifts what is no integer")
    left = "left" in call.name or call.name == "__lshift__"
    formula, width = "{0} << {1}" if left else "{0} >> {1}", 8 * call.dtype.itemsize
    count = term_of(call[1], loops_for(w, call).index)
    if not isinstance(count, int | Polynomial) or not within(count, width):
        # The notation takes a count modulo the width.
        beyond = f"{{0}} >> {width - 1}" if call.dtype.is_signed and not left else "0"
        formula = f"select({{1}} >= 0 & {{1}} < {width}, {formula}, {beyond})"
    return apply(w, call, formula, [call[0], call[1]])


@lowers(with_prims(COMPARISONS))
def compare(w: Writer, call: Call) -> Value:
    given = [a.meta["val"] if isinstance(a, torch.fx.Node) else a for a in call.node.args]
    kind = ELEMENTWISE_TYPE_PROMOTION_KIND.DEFAULT
    dtype = elementwise_dtypes(*given, type_promotion_kind=kind)[1]
    loops = loops_for(w, call)
    a, b = (cast(read(call[i], loops.index, dtype), dtype, computed_in(dtype)) for i in (0, 1))
    return w.define(loops, torch.bool, f"{a} {COMPARISONS[short_name(call)]} {b}")


@lowers("isnan isinf prims.isfinite")
def classify(w: Writer, call: Call) -> Value:
    tests = {"isnan": "isnan({})", "isinf": "abs({}) == inf", "prims.isfinite": "abs({}) < inf"}
    loops = loops_for(w, call)
    dtype = torch.float64 if call[0].dtype == torch.float64 else torch.float32
    return w.define(loops, torch.bool, tests[call.name].format(call[0].read(loops.index, dtype)))


@lowers("where prims.where masked_fill")
def where(w: Writer, call: Call) -> Value:
    test, a, b = (call[i] for i in ((1, 2, 0) if call.name == "masked_fill" else (0, 1, 2)))
    loops = loops_for(w, call)
    index = loops.index
    if call.dtype.is_floating_point:
        pair = term_of(a, index), term_of(b, index)
        if pair in ((0, float("-inf")), (float("-inf"), 0)):
            holds = "" if pair[0] == 0 else "!"
            return Value(call.dtype, loops.digits, lambda i: Mask(holds + test.read(i, torch.bool)))
    texts = [
        test.read(index, torch.bool),
        read(a, index, call.compute),
        read(b, index, call.compute),
    ]
    return w.define(loops, call.dtype, f"select({', '.join(texts)})")
