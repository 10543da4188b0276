"""The table of operators, and what a row is given."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch

from .._integers import Integer, Polynomial, exact_quotient
from .._symbols import Layout
from .._values import DType, Index, Unsupported, Value, computed_in, literal, text_of
from .._writer import Parameter, Writer


@dataclass
class Call:
    """One node. A tensor is a Value, and a number that varies is a Polynomial or a Value."""

    name: str
    arguments: dict[str, Any]  # All of them, by their names in the schema.
    results: list[Any]  # A Layout for each tensor.
    node: Any
    frozen: set[str]  # The arguments that are frozen weights.
    # The input that the first argument is and that the result replaces, if it is updated in place.
    home: Parameter | None = None

    def __getitem__(self, key: int | str) -> Any:
        return self.arguments[key] if isinstance(key, str) else [*self.arguments.values()][key]

    def get(self, name: str, default: Any = None) -> Any:
        found = self.arguments.get(name)
        return default if found is None else found

    def fixed(self, name: str, default: Any = None) -> Any:
        """An argument that must not vary between calls."""
        found = self.get(name, default)
        each = found if isinstance(found, list | tuple) else [found]
        if any(isinstance(item, Value | Polynomial) for item in each):
            raise Unsupported(f"its `{name}` is known only at run time")
        return found

    @property
    def result(self) -> Layout:
        return self.results[0]

    @property
    def shape(self) -> tuple[Integer, ...]:
        return self.result.shape

    @property
    def dtype(self) -> DType:
        return self.result.dtype

    @property
    def compute(self) -> DType:
        return computed_in(self.dtype)

    def dim(self, rank: int) -> int:
        return self.fixed("dim") % max(rank, 1)

    def per_dim(self, name: str, count: int, default: Sequence[int] = ()) -> list[int]:
        """A stride, padding or the like, of which one may stand for all."""
        given = list(self.fixed(name) or default)
        return given * count if len(given) == 1 else given


def read(operand: Any, index: Index, dtype: DType) -> str:
    """Of a tensor or a number."""
    if isinstance(operand, Value):
        return operand.read(index, dtype)
    return text_of(operand, torch.int64, dtype)


def lowest(dtype: DType) -> float:
    if dtype.is_floating_point:
        return float("-inf")
    return 0 if dtype == torch.bool else torch.iinfo(dtype).min


def highest(dtype: DType) -> float:
    if dtype.is_floating_point:
        return float("inf")
    return 1 if dtype == torch.bool else torch.iinfo(dtype).max


def scaled(text: str, factor: Any, dtype: DType) -> str:
    return text if factor == 1 else f"{read(factor, [], dtype)} * {text}"


def share(length: Integer, groups: int) -> Integer:
    quotient = exact_quotient(length, groups)
    if quotient is None:
        raise Unsupported("the size of its groups is known only at run time")
    return quotient


def zero(dtype: DType) -> str:
    return literal(0, dtype)


Lowering = Callable[[Writer, Call], Any]
# By an operator's name without its overload: "add", or "prims.add".
LOWERINGS: dict[str, Lowering] = {}


def lowers(names: str) -> Callable[[Lowering], Lowering]:
    def register(lowering: Lowering) -> Lowering:
        LOWERINGS.update(dict.fromkeys(names.split(), lowering))
        return lowering

    return register
