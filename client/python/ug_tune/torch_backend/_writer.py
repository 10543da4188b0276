"""Collects the parameters and statements of one kernel in the notation."""

import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch

from ._integers import (
    Atom,
    Integer,
    at_most,
    atoms_of,
    flatten,
    of_atom,
    product,
    unflatten,
    within,
)
from ._values import (
    Digits,
    DType,
    Index,
    Term,
    Value,
    cast,
    computed_in,
    literal,
    type_name,
    whole,
)

NAME = re.compile(r"[A-Za-z_]\w*")
STATUS = "status"


@dataclass(frozen=True)
class Loops:
    """The axes that run over some dimensions. Its items are their indices."""

    digits: tuple[Digits, ...]
    axes: tuple[tuple[Integer, ...], ...]  # For each digit. One of length 1 is just 0.

    @property
    def index(self) -> list[Integer]:
        return [flatten(*pair) for pair in zip(self.axes, self.digits, strict=True)]

    @property
    def count(self) -> Integer:
        return product(map(product, self.digits))

    @property
    def names(self) -> list[str]:
        return [str(axis) for axes in self.axes for axis in axes if axis != 0]

    def __add__(self, other: "Loops") -> "Loops":
        return Loops(self.digits + other.digits, self.axes + other.axes)

    def only(self, dims: Iterable[int]) -> "Loops":
        dims = list(dims)
        return Loops(tuple(self.digits[d] for d in dims), tuple(self.axes[d] for d in dims))

    def without(self, dims: Sequence[int]) -> "Loops":
        return self.only(d for d in range(len(self.digits)) if d not in dims)

    def collapsed(self, dims: Sequence[int]) -> "Loops":
        """Those dimensions get a length of 1."""
        digits = tuple((1,) if d in dims else each for d, each in enumerate(self.digits))
        return Loops(digits, tuple((0,) if d in dims else each for d, each in enumerate(self.axes)))

    def fold(self, reduction: str, term: str) -> str:
        if self.names:
            return f"{reduction}[{', '.join(self.names)}]({term})"
        return "0" if reduction.startswith("arg") else f"({term})"


@dataclass
class Parameter:
    name: str
    dtype: DType
    shape: "Index | None"  # None for a scalar.
    written: bool = False
    contents: list[list[float]] | None = None  # Of a table, which the back end supplies.

    def __str__(self) -> str:
        shape = "" if self.shape is None else f"[{', '.join(map(length_text, self.shape))}]"
        return f"{self.name}: {type_name(self.dtype)}{shape}"


@dataclass
class Source:
    """A kernel, but for its name, the ranges of its sizes, and which inputs are constant."""

    sizes: list[str]
    inputs: list[Parameter]  # Tables come last.
    outputs: list[Parameter]  # Those that are not inputs.
    body: list[str]
    errors: list[tuple[type[Exception], str]]  # What each value of the status means, from 1.
    work: list[Integer] = field(default_factory=list)  # The points of each node's loops.
    elements: list[Integer] = field(default_factory=list)  # The distinct sizes of its temporaries.

    def text(
        self,
        name: str,
        ranges: Mapping[str, tuple[int, range]],
        order: Sequence[int],
        constants: int,
    ) -> str:
        """`ranges` has typical values too. The last `constants` inputs in `order` are constant."""
        lines = [f"size {s} = {n} in {r.start}..{r.stop}" for s, (n, r) in ranges.items()]
        # A size need not be a dimension of any tensor, so each has an empty input to come from.
        inputs = [f"with_{size}: u8[{size}, 0]" for size in self.sizes]
        inputs += [
            f"{'const ' * (n >= len(order) - constants)}{self.inputs[i]}"
            for n, i in enumerate(order)
        ]
        outputs = [str(p) for p in self.inputs + self.outputs if p.written]
        between = ",\n    "
        head = f"kernel {name}(\n    {between.join(inputs)}\n) -> (\n    {between.join(outputs)}\n)"
        return "\n".join([*lines, f"{head} {{", *(f"  {line}" for line in self.body), "}\n"])


def length_text(length: Integer) -> str:
    # PyTorch's guards keep it from being negative, but the ranges alone may not.
    return str(length) if at_most(0, length) else f"max({length}, 0)"


def _is_provably_inside(index: Integer, length: Integer) -> bool:
    atoms = atoms_of(index)
    if any(atom.is_obscure for atom in atoms) or not at_most(0, length):
        return any(a.is_axis and index == of_atom(a) and a.most == length - 1 for a in atoms)
    return within(index, length)


def subscripts(value: Value, index: Index) -> list[Integer]:
    """Of a buffer or a temporary."""
    digits = [unflatten(*pair) for pair in zip(index, value.digits, strict=True)]
    return [digits[dim][digit] for dim, digit in value.order]


def element(name: str, index: Index) -> str:
    return f"{name}[{', '.join(map(str, index))}]"


def stored(
    name: str,
    dtype: DType,
    digits: Sequence[Digits],
    order: Iterable[tuple[int, int]],
    final: bool = False,
) -> Value:
    """A buffer or a temporary. With `final`, an output's contents after its stores."""

    def at(index: Index) -> Term:
        if 0 in value.shape:
            return 0
        each = subscripts(value, index)
        lengths = [value.digits[dim][digit] for dim, digit in value.order]
        text = f"after({element(name, each)})" if final else element(name, each)
        inside = all(map(_is_provably_inside, each, lengths))
        return text if inside else f"pad({text}, {literal(0, dtype)})"

    value = Value(dtype, tuple(digits), at, "" if final else name, tuple(order))
    return value


def order_of(digits: Sequence[Digits], dims: Iterable[int]) -> list[tuple[int, int]]:
    return [(d, i) for d in dims for i, length in enumerate(digits[d]) if length != 1]


class Writer:
    def __init__(self) -> None:
        self.inputs: list[Parameter] = []
        self.outputs: list[Parameter] = []
        self._stem = ""
        self._names: Counter[str] = Counter()
        self._extents: dict[Integer, int] = {}
        self._axes: dict[str, Integer] = {}
        self._axes_in_use: Counter[Integer] = Counter()
        # Each with the temporary that it defines, if it does.
        self._statements: list[tuple[str, str]] = []
        self._temporaries: dict[str, str] = {}
        self._tables: dict[str, Parameter] = {}
        self._checks: dict[str, tuple[type[Exception], str]] = {}
        self._elements: dict[Integer, None] = {}
        self._work: list[Integer] = []

    def start(self, node: str) -> None:
        """What follows is named for this node, and may use the axes of earlier ones."""
        self._stem = re.sub("_scaled_dot_product.*attention(_for_cpu)?", "attention", node)
        self._axes_in_use.clear()

    def fresh_name(self, stem: str = "") -> str:
        """It ends as no axis, size or reserved word does."""
        stem = re.sub(r"\W", "", stem or self._stem, flags=re.ASCII).strip("_")
        self._names[stem] += 1
        return f"{stem}_" if self._names[stem] == 1 else f"{stem}_{self._names[stem]}x"

    def loops(self, digits: Iterable[Digits]) -> Loops:
        digits = tuple(digits)
        return Loops(digits, tuple(tuple(map(self._axis, each)) for each in digits))

    def over(self, shape: Iterable[Integer]) -> Loops:
        return self.loops(whole(shape))

    def _axis(self, length: Integer, even_if_unit: bool = False) -> Integer:
        if length == 1 and not even_if_unit:
            return 0
        label = length
        if not isinstance(length, int):
            label = -self._extents.setdefault(length, len(self._extents) + 1)
        name = f"i{self._axes_in_use[length]}_{label}".replace("-", "n")
        self._axes_in_use[length] += 1
        self._axes[name] = length
        obscure = not at_most(0, length)
        return of_atom(Atom(name, 0, length - 1, is_axis=True, is_obscure=obscure))

    def count_work(self, loops: Loops) -> None:
        self._work.append(loops.count)

    def define(self, loops: Loops, dtype: DType, text: str, of: DType = None) -> Value:
        """A temporary. `of` is the text's type: by default, the one that `dtype` is computed in."""
        name = self._temporary(loops, cast(text, of or computed_in(dtype), dtype))
        self.count_work(loops)
        self._elements[loops.count] = None
        return stored(name, dtype, loops.digits, order_of(loops.digits, range(len(loops.digits))))

    def bounded(self, value: Value, dims: Sequence[int]) -> Value:
        """The same, with a name under which each of these is one dimension, as `padded` needs."""
        if value.name and all(len(value.digits[d]) == 1 and (d, 0) in value.order for d in dims):
            return value
        digits = tuple((value.shape[d],) if d in dims else e for d, e in enumerate(value.digits))
        axes = tuple(tuple(self._axis(n, d in dims) for n in each) for d, each in enumerate(digits))
        loops = Loops(digits, axes)
        name = self._temporary(loops, value.read(loops.index, value.dtype))
        order = [(d, i) for d, each in enumerate(axes) for i, axis in enumerate(each) if axis != 0]
        return stored(name, value.dtype, digits, order)

    def _temporary(self, loops: Loops, text: str) -> str:
        """Equal ones are one, as when three projections each quantise the same input."""
        rest = f"[{', '.join(loops.names)}] = {text}"
        if rest not in self._temporaries:
            name = self._temporaries[rest] = self.fresh_name()
            self._statements.append((name, name + rest))
        return self._temporaries[rest]

    def store(self, name: str, index: Index, text: str, adds: bool = False) -> None:
        self._statements.append(("", f"{element(name, index)} {'+=' if adds else '='} {text}"))

    def table(self, rows: list[list[float]]) -> Value:
        """A constant matrix."""
        if str(rows) not in self._tables:
            name, shape = self.fresh_name("table"), [len(rows), len(rows[0])]
            self._tables[str(rows)] = Parameter(name, torch.float32, shape, contents=rows)
        table = self._tables[str(rows)]
        return stored(table.name, table.dtype, whole(table.shape or []), [(0, 0), (1, 0)])

    def add_output(self, dtype: DType, shape: Index) -> Parameter:
        self.outputs.append(Parameter(self.fresh_name(f"out_{self._stem}"), dtype, shape, True))
        return self.outputs[-1]

    def require(self, loops: Loops, fault: str, error: type[Exception], message: str) -> None:
        """The call raises that error if `fault` is true anywhere."""
        if loops.count != 0:
            self._checks.setdefault(loops.fold("max", f"i32({fault})"), (error, message))

    def finish(self, sizes: Iterable[str]) -> Source:
        """Leaves out what no output needs."""
        if self._checks:
            codes = [f"{code} * {test}" for code, test in enumerate(self._checks, 1)]
            while len(codes) > 1:
                pairs = [f"max({a}, {b})" for a, b in zip(codes[::2], codes[1::2], strict=False)]
                codes = pairs + codes[2 * len(pairs) :]
            self.outputs.append(Parameter(STATUS, torch.int32, [], True))
            self.store(STATUS, [], codes[0])
        needed: set[Any] = set()
        body = []
        for temporary, line in reversed(self._statements):
            if not temporary or temporary in needed:
                needed.update(NAME.findall(line))
                body.append(line)
        body += [f"axis {a}: {length_text(n)}" for a, n in self._axes.items() if a in needed][::-1]
        inputs = [p for p in [*self.inputs, *self._tables.values()] if p.name in needed]
        for line in [*body, *map(str, inputs + self.outputs)]:
            needed.update(NAME.findall(line))
        used = [size for size in sizes if size in needed]
        errors = list(self._checks.values())
        return Source(used, inputs, self.outputs, body[::-1], errors, self._work, [*self._elements])


def padded(value: Value, index: Index, fill: str) -> str:
    """A read of what `bounded` gave, in its own type."""
    if 0 in value.shape:
        return fill
    text = str(value.at(index))
    if not text.startswith("pad("):
        return text
    return f"pad({element(value.name, subscripts(value, index))}, {fill})"
