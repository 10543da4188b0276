"""Tensors as functions from an index to a term of the notation."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeAlias

import numpy as np
import torch

from ._integers import Integer, Polynomial, operand, product

TYPE_NAMES = {
    torch.float16: "f16",
    torch.bfloat16: "bf16",
    torch.float32: "f32",
    torch.float64: "f64",
    torch.int8: "i8",
    torch.uint8: "u8",
    torch.int16: "i16",
    torch.int32: "i32",
    torch.uint32: "u32",
    torch.int64: "i64",
    torch.bool: "bool",
}
DType: TypeAlias = Any
Index: TypeAlias = Sequence[Integer]
# The factors of one dimension, outermost first. Merged dimensions keep an axis each.
Digits: TypeAlias = tuple[Integer, ...]


class Unsupported(Exception):
    """Its node falls back to ATen, for this reason."""


@dataclass(frozen=True)
class Mask:
    """0 where the test holds, and -inf elsewhere. Attention skips the latter."""

    test: str


# Text that is safe beside any operator, a constant, a formula of the index, or a mask.
Term: TypeAlias = str | float | int | Polynomial | Mask


def is_integer(dtype: DType) -> bool:
    return not dtype.is_floating_point and dtype != torch.bool


def computed_in(dtype: DType) -> DType:
    return torch.float32 if dtype in (torch.float16, torch.bfloat16) else dtype


def type_name(dtype: DType) -> str:
    if dtype not in TYPE_NAMES:
        raise Unsupported(f"the notation has no {dtype}")
    return TYPE_NAMES[dtype]


def rounded(number: float, dtype: DType) -> float:
    """As that type holds it."""
    if isinstance(number, complex):
        raise Unsupported("the notation has no complex numbers")
    if dtype == torch.bool:
        return bool(number)
    if dtype.is_floating_point:
        with torch._subclasses.fake_tensor.unset_fake_temporarily():
            return torch.tensor(float(number), dtype=torch.float64, device="cpu").to(dtype).item()
    if not math.isfinite(number):
        raise Unsupported(f"{number} is no integer")
    limits = torch.iinfo(dtype)
    return (int(number) - limits.min) % (1 << limits.bits) + limits.min


def literal(number: float, dtype: DType) -> str:
    number = rounded(number, dtype)
    if dtype == torch.bool:
        return str(number).lower()
    text = str(np.float32(number) if dtype == torch.float32 else number)
    if dtype not in (torch.float32, torch.int64):
        return f"{type_name(dtype)}({text})"
    return f"({text})" if text.startswith("-") else text


def cast(text: str, source: DType, target: DType) -> str:
    if source == target:
        return text
    if source.is_floating_point and is_integer(target) and target.itemsize < 4:
        text = f"i32({text})"  # PyTorch wraps these, and the notation would saturate.
    return f"{type_name(target)}({text})"


def text_of(term: Term, source: DType, target: DType) -> str:
    if isinstance(term, str):
        return cast(term, source, target)
    if isinstance(term, Polynomial):
        return operand(term) if target == torch.int64 else f"{type_name(target)}({term})"
    if isinstance(term, Mask):
        mask = f"select({term.test}, 0.0, -inf)"
        return cast(mask, torch.float32, target)
    return literal(term, target)


@dataclass(frozen=True, eq=False)
class Value:
    dtype: DType
    digits: tuple[Digits, ...]
    at: Callable[[Index], Term]
    # For a buffer or a temporary: its name, and its dimensions, each as a dimension of the tensor
    # and a position among that one's digits.
    name: str = ""
    order: tuple[tuple[int, int], ...] = ()

    @cached_property
    def shape(self) -> tuple[Integer, ...]:
        return tuple(map(product, self.digits))

    @property
    def rank(self) -> int:
        return len(self.digits)

    def term(self, index: Index) -> Term:
        """This broadcasts."""
        own = index[len(index) - self.rank :]
        return self.at([0 if n == 1 else i for i, n in zip(own, self.shape, strict=True)])

    def read(self, index: Index, dtype: DType = None) -> str:
        """By default, in the type that it is computed in."""
        return text_of(self.term(index), self.dtype, dtype or computed_in(self.dtype))


def whole(shape: Iterable[Integer]) -> tuple[Digits, ...]:
    return tuple((length,) for length in shape)


def constant(number: float, dtype: DType, shape: Iterable[Integer] = ()) -> Value:
    held = rounded(number, dtype)
    return Value(dtype, whole(shape), lambda _: held)


def finest(*choices: Digits) -> Digits:
    """Of the ways to factor one dimension. An operand that is broadcast has no say."""
    return max(choices, key=lambda digits: (product(digits) != 1, len(digits)))


def common_digits(shape: Index, operands: Iterable[Any]) -> list[Digits]:
    """For a result of that shape, to which the operands broadcast."""
    digits: list[Digits] = list(whole(shape))
    for value in operands:
        for back in range(1, min(value.rank, len(shape)) + 1) if isinstance(value, Value) else ():
            if value.shape[-back] == shape[-back]:
                digits[-back] = finest(digits[-back], value.digits[-back])
    return digits


def replaced(index: Index, dim: int, position: Integer) -> list[Integer]:
    return [position if d == dim else each for d, each in enumerate(index)]


def all_of(tests: Iterable[str]) -> str:
    return " & ".join(tests) or "true"
