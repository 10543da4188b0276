"""PyTorch's symbolic sizes as run-time sizes. Nothing here adds a guard."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Any

import torch
from torch.utils._sympy.functions import Max

from ._integers import Atom, Integer, at_most, of_atom, operand, product, total
from ._values import DType, Unsupported


@dataclass(frozen=True)
class Symbol:
    name: str
    least: int
    most: int | None
    # It is this input, or that input's `size` or `stride` at a dimension.
    node: Any
    method: str = ""
    dim: int = 0


@dataclass(frozen=True)
class Layout:
    """What PyTorch expects of a tensor."""

    dtype: DType
    shape: tuple[Integer, ...]
    strides: tuple[Integer, ...]

    @classmethod
    def dense(cls, dtype: DType, shape: Sequence[Integer]) -> "Layout":
        return cls(dtype, tuple(shape), tuple(product(shape[d + 1 :]) for d in range(len(shape))))

    def dense_order(self) -> list[int] | None:
        """The dimensions that take room, outermost first, if they leave no gaps."""
        if 0 in self.shape:
            return list(range(len(self.shape)))
        left = [d for d, n in enumerate(self.shape) if n != 1 and self.strides[d] != 0]
        order: list[int] = []
        step: Integer = 1
        while left:
            inner = next((d for d in left if self.strides[d] == step), None)
            if inner is None:
                return None
            left.remove(inner)
            order.insert(0, inner)
            step = step * self.shape[inner]
        return order

    def is_dense(self) -> bool:
        order = self.dense_order()
        return order is not None and all(n == 1 or d in order for d, n in enumerate(self.shape))

    def span(self) -> Integer:
        return 1 + total((n - 1) * step for n, step in zip(self.shape, self.strides, strict=True))


def expression(value: Any) -> Any:
    return value.node.expr if isinstance(value, torch.SymInt) else value


def _maxima(value: Any) -> set[Any]:
    """Its parts of the form max(1, x)."""
    found = () if isinstance(value, int) else value.atoms(Max)
    return {each for each in found if len(each.args) == 2 and each.args[0] == 1}


class Symbols:
    """Those that a graph's inputs give."""

    def __init__(self, inputs: Iterable[Any]) -> None:
        self._found: dict[Any, Symbol] = {}
        self._maxima_in_shapes: set[Any] = set()
        self._known: dict[Any, Integer] = {}
        for node in inputs:
            value = node.meta.get("val")
            self._add(value, node)
            if isinstance(value, torch.Tensor) and value.layout == torch.strided:
                for method in ("size", "stride"):
                    for dim, each in enumerate(getattr(value, method)()):
                        self._add(each, node, method, dim)
        self.by_name = {symbol.name: symbol for symbol in self._found.values()}

    def _add(self, value: Any, *source: Any) -> None:
        if not isinstance(value, torch.SymInt) or not value.node.expr.is_Symbol:
            return
        bounds = value.node.shape_env.bound_sympy(value.node.expr)
        if value.node.expr not in self._found and bounds.lower >= 0:
            most = int(bounds.upper) if bounds.upper < 1 << 40 else None
            symbol = Symbol(f"S{len(self._found)}", int(bounds.lower), most, *source)
            self._found[value.node.expr] = symbol

    def integer(self, value: Any) -> Integer:
        """Of an int, a SymInt or its expression."""
        value = expression(value)
        if isinstance(value, int):
            return value
        if value not in self._known:
            self._known[value] = self._convert(value)
        return self._known[value]

    def layout(self, tensor: Any) -> Layout:
        if tensor.layout != torch.strided or tensor.is_nested or tensor.is_neg():
            raise Unsupported("a tensor is not a plain strided one")
        for length in tensor.shape:
            self._maxima_in_shapes |= _maxima(expression(length))
        shape, strides = map(self.integer, tensor.shape), map(self.distance, tensor.stride())
        return Layout(tensor.dtype, tuple(shape), tuple(strides))

    def distance(self, value: Any) -> Integer:
        """A stride or an offset. PyTorch's have max(1, length), for the sake of empty tensors."""
        value = expression(value)
        for each in _maxima(value) - self._maxima_in_shapes:
            value = value.xreplace({each: each.args[1]})
        return self.integer(value)

    def _convert(self, value: Any) -> Integer:
        if value.is_Integer:
            return int(value)
        if value in self._found:
            symbol = self._found[value]
            return of_atom(Atom(symbol.name, symbol.least, symbol.most, is_size=True))
        if value.is_Symbol:
            raise Unsupported("a size depends on data, or may be negative")
        kind = type(value).__name__
        if kind not in CONVERSIONS:
            raise Unsupported(f"the notation has no size like {value}")
        return CONVERSIONS[kind]([self.integer(each) for each in value.args])


def _size(text: str, least: int = 0) -> Integer:
    return of_atom(Atom(text, least, is_size=True))


def _floor_quotient(a: Integer, b: Integer) -> Integer:
    # A size's `/` truncates.
    for shift in (0, 1, 2, 16, 1024):
        if at_most(0, a + shift * b) and at_most(0, b):
            least = int(at_most(b, a + shift * b) and at_most(1, b))
            return _size(f"({operand(a + shift * b)} / {operand(b)})", least) - shift
    raise Unsupported(f"the size {a} may be negative")


def _extreme(name: str, a: Integer, b: Integer) -> Integer:
    for low, high in ((a, b), (b, a)):
        if at_most(low, high):
            return high if name == "max" else low
    for least in (1, 0):
        if (any if name == "max" else all)(at_most(least, each) for each in (a, b)):
            return _size(f"{name}({a}, {b})", least)
    return a + b - _extreme("max", a, b) if name == "min" else a + _extreme("max", b - a, 0)


def _power(base: Integer, exponent: Integer) -> Integer:
    if not isinstance(exponent, int) or exponent < 0:
        raise Unsupported("a size is a power")
    return product([base] * exponent)


CONVERSIONS: dict[str, Callable[[list[Integer]], Integer]] = {
    "Add": total,
    "Mul": product,
    "Pow": lambda args: _power(*args),
    "PowByNatural": lambda args: _power(*args),
    "FloorDiv": lambda args: _floor_quotient(*args),
    "CleanDiv": lambda args: _floor_quotient(*args),
    "Mod": lambda args: args[0] - args[1] * _floor_quotient(*args),
    "PythonMod": lambda args: args[0] - args[1] * _floor_quotient(*args),
    "Max": lambda args: reduce(lambda a, b: _extreme("max", a, b), args),
    "Min": lambda args: reduce(lambda a, b: _extreme("min", a, b), args),
}


class Evaluator:
    """From these sizes' values, it gives `values`: an integer, or nested sequences of them."""

    def __init__(self, names: Iterable[str], values: Any) -> None:
        def text(value: Any) -> str:
            if isinstance(value, list | tuple):
                return f"({''.join(f'{text(each)}, ' for each in value)})"
            return str(value).replace("/", "//")

        self.__setstate__(f"lambda {', '.join(names)}: {text(values)}")

    def __call__(self, sizes: Iterable[int]) -> Any:
        return self._function(*sizes)

    def __getstate__(self) -> str:
        return self._text

    def __setstate__(self, text: str) -> None:
        self._text, self._function = text, eval(text, {})
