"""Sizes and indices, as polynomials that know their bounds.

They keep `/` and `%` out of the indices of views, which matters most for run-time sizes.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import TypeAlias


@dataclass(frozen=True, order=True)
class Atom:
    """A size, an axis, or any other integer that is no sum or product. Its bounds are inclusive."""

    text: str
    least: int | None = field(default=None, compare=False)
    most: Integer | None = field(default=None, compare=False)
    is_size: bool = field(default=False, compare=False)
    is_axis: bool = field(default=False, compare=False)
    # The daemon may fail to prove the bounds.
    is_obscure: bool = field(default=False, compare=False)


Monomial: TypeAlias = tuple[Atom, ...]


class Polynomial:
    """Never a constant, which is an int."""

    def __init__(self, terms: dict[Monomial, int]) -> None:
        self.terms = terms

    def __add__(self, other: Integer) -> Integer:
        return _collect([*self.terms.items(), *_terms(other).items()])

    def __mul__(self, other: Integer) -> Integer:
        pairs = _terms(other).items()
        return _collect(
            (tuple(sorted(m + n)), a * b) for m, a in self.terms.items() for n, b in pairs
        )

    __radd__, __rmul__ = __add__, __mul__

    def __neg__(self) -> Integer:
        return self * -1

    def __sub__(self, other: Integer) -> Integer:
        return self + -other

    def __rsub__(self, other: Integer) -> Integer:
        return -self + other

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Polynomial) and self.terms == other.terms

    def __hash__(self) -> int:
        return hash(frozenset(self.terms.items()))

    def __str__(self) -> str:
        text = ""
        for monomial, factor in sorted(
            self.terms.items(), key=lambda t: (not t[0], t[1] < 0, t[0])
        ):
            number = [str(abs(factor))] if abs(factor) != 1 or not monomial else []
            text += " - " if factor < 0 else " + "
            text += " * ".join(number + [atom.text for atom in monomial])
        return text[3:] if text[1] == "+" else f"0{text}"


Integer: TypeAlias = int | Polynomial


def _terms(value: Integer) -> dict[Monomial, int]:
    return {(): value} if isinstance(value, int) else value.terms


def _collect(terms: Iterable[tuple[Monomial, int]]) -> Integer:
    sums: dict[Monomial, int] = {}
    for monomial, factor in terms:
        sums[monomial] = sums.get(monomial, 0) + factor
    sums = {monomial: factor for monomial, factor in sums.items() if factor}
    return Polynomial(sums) if any(sums) else sums.get((), 0)


def of_atom(atom: Atom) -> Polynomial:
    return Polynomial({(atom,): 1})


def atoms_of(value: Integer) -> set[Atom]:
    return {atom for monomial in _terms(value) for atom in monomial}


def product(values: Iterable[Integer]) -> Integer:
    result: Integer = 1
    for value in values:
        result = result * value
    return result


def total(values: Iterable[Integer]) -> Integer:
    return _collect(term for value in values for term in _terms(value).items())


def operand(value: Integer) -> str:
    """Its text, safe beside any operator."""
    text = str(value)
    return text if text.isalnum() or text.isidentifier() else f"({text})"


def substitute(value: Integer, replace: Callable[[Atom], Integer]) -> Integer:
    return total(factor * product(map(replace, m)) for m, factor in _terms(value).items())


def _by_variable(value: Integer) -> dict[Monomial, Integer]:
    """The coefficients, which are made of sizes."""
    groups: dict[Monomial, Integer] = {}
    for monomial, factor in _terms(value).items():
        variables = tuple(atom for atom in monomial if not atom.is_size)
        sizes = tuple(atom for atom in monomial if atom.is_size)
        groups[variables] = groups.get(variables, 0) + _collect([(sizes, factor)])
    return groups


def _size_is_nonnegative(size: Integer) -> bool:
    if isinstance(size, int):
        return size >= 0
    shifted = substitute(size, lambda atom: of_atom(atom) + (atom.least or 0))
    if all(factor >= 0 for factor in _terms(shifted).values()):
        return True
    least: Integer = 0
    for monomial, factor in size.terms.items():
        ends = [atom.least if factor > 0 else atom.most for atom in monomial]
        if None in ends:
            return False
        least += factor * product(end or 0 for end in ends)
    return isinstance(least, int) and least >= 0


def lower_bound(value: Integer) -> Integer | None:
    """In terms of sizes."""
    if isinstance(value, int):
        return value
    bound: Integer = 0
    for variables, factor in _by_variable(value).items():
        ends: list[Integer | None] = []
        if variables and _size_is_nonnegative(factor):
            ends = [atom.least for atom in variables]
        elif variables:
            ends = [atom.most if _size_is_nonnegative(-factor) else None for atom in variables]
        if None in ends or len(variables) > 1 and any(atom.least != 0 for atom in variables):
            return None
        bound += factor * product(end or 0 for end in ends)
    return bound


def at_most(a: Integer, b: Integer) -> bool:
    """Whether that is provable."""
    gap = lower_bound(b - a)
    return gap is not None and _size_is_nonnegative(gap)


def within(index: Integer, length: Integer) -> bool:
    return at_most(0, index) and at_most(index + 1, length)


def _divide_sizes(a: Integer, b: Integer) -> tuple[Integer, Integer]:
    """Long division, which truncates."""

    def leading(value: Integer) -> tuple[Monomial, int]:
        return max(_terms(value).items(), key=lambda term: (len(term[0]), term[0]))

    quotient: Integer = 0
    divisor, scale = leading(b)
    while a != 0:
        monomial, factor = leading(a)
        if abs(factor) < abs(scale) or any(monomial.count(x) < divisor.count(x) for x in divisor):
            break
        rest = list(monomial)
        for atom in divisor:
            rest.remove(atom)
        times = abs(factor) // abs(scale) * (1 if factor * scale > 0 else -1)
        step = _collect([(tuple(rest), times)])
        quotient, a = quotient + step, a - step * b
    return quotient, a


def exact_quotient(a: Integer, b: Integer) -> Integer | None:
    """Of two sizes."""
    if b == 0:
        return None
    quotient, rest = _divide_sizes(a, b)
    return quotient if rest == 0 else None


def divide(index: Integer, length: Integer) -> tuple[Integer, Integer]:
    """As Python's divmod."""
    if length in (0, 1):
        return index, 0
    if isinstance(index, int) and isinstance(length, int):
        return divmod(index, length)
    groups = _by_variable(index)
    offset = groups.pop((), 0)
    quotient = total(
        _divide_sizes(factor, length)[0] * Polynomial({variables: 1})
        for variables, factor in groups.items()
    )
    carry = _divide_sizes(offset, length)[0]
    for whole in (quotient + carry, quotient + carry - 1):
        if within(index - whole * length, length):
            return whole, index - whole * length
    rest = index - quotient * length
    if not at_most(0, rest):
        texts = f"floordiv({rest}, {length})", f"mod({rest}, {length})"
        high = Atom(texts[0])
    else:
        texts = f"({operand(rest)} / {operand(length)})", f"({operand(rest)} % {operand(length)})"
        top = lower_bound(-rest)
        most = -top // length if isinstance(top, int) and isinstance(length, int) else None
        high = Atom(texts[0], 0, most, is_obscure=most is None)
    low = Atom(texts[1], 0, length - 1, is_obscure=not isinstance(length, int))
    return quotient + of_atom(high), of_atom(low)


def flatten(index: Sequence[Integer], shape: Sequence[Integer]) -> Integer:
    position: Integer = 0
    for each, length in zip(index, shape, strict=True):
        position = position * length + each
    return position


def unflatten(position: Integer, shape: Sequence[Integer]) -> list[Integer]:
    index: list[Integer] = []
    for length in shape[:0:-1]:
        position, digit = divide(position, length)
        index.append(digit)
    return [position, *index[::-1]] if shape else []
