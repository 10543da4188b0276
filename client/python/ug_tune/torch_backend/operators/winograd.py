"""Winograd's F(m x m, 3 x 3), which trades most of a convolution's products for additions."""

from dataclasses import dataclass

import torch

from .._integers import divide
from .._values import Value, whole
from .._writer import Writer, padded
from .table import Call

# Measured on one AVX2 core, against direct sums: resnet18's layers take 0.4 to 0.7 of the time.
# With fewer channels the transforms cost more than they save, and a small image wastes large tiles.
FEWEST_CHANNELS, LEAST_SIDE, LEAST_SIDE_FOR_FOUR = 32, 6, 12


@dataclass(frozen=True)
class Transforms:
    of_input: list[list[float]]
    of_filter: list[list[float]]
    of_result: list[list[float]]


# By m. The points are 0, 1, -1 and infinity, and for 4 also 2 and -2.
TRANSFORMS = {
    2: Transforms(
        [[1, 0, -1, 0], [0, 1, 1, 0], [0, -1, 1, 0], [0, 1, 0, -1]],
        [[1, 0, 0], [0.5, 0.5, 0.5], [0.5, -0.5, 0.5], [0, 0, 1]],
        [[1, 1, 1, 0], [0, 1, -1, -1]],
    ),
    4: Transforms(
        [
            [4, 0, -5, 0, 1, 0],
            [0, -4, -4, 1, 1, 0],
            [0, 4, -4, -1, 1, 0],
            [0, -2, -1, 2, 1, 0],
            [0, 2, -1, -2, 1, 0],
            [0, 4, 0, -5, 0, 1],
        ],
        [
            [1 / 4, 0, 0],
            [-1 / 6, -1 / 6, -1 / 6],
            [-1 / 6, 1 / 6, -1 / 6],
            [1 / 24, 1 / 12, 1 / 6],
            [1 / 24, -1 / 12, 1 / 6],
            [0, 0, 1],
        ],
        [[1, 1, 1, 1, 1, 0], [0, 1, -1, 2, -2, 0], [0, 1, 1, 4, 4, 0], [0, 1, -1, 8, -8, 1]],
    ),
}


def suits_winograd(call: Call) -> bool:
    """Only a frozen filter is transformed once, and a GPU has tensor cores to gain from instead."""
    shape, sides = call["weight"].shape, call.shape[2:]
    return (
        "weight" in call.frozen
        and call.node.meta["val"].is_cpu
        and call.dtype == torch.float32
        and shape[2:] == (3, 3)
        and not call["transposed"]
        and {call["groups"], *call["stride"], *call["dilation"]} == {1}
        and all(isinstance(n, int) and n >= FEWEST_CHANNELS for n in shape[:2])
        and all(isinstance(n, int) and n >= LEAST_SIDE for n in sides)
    )


def by_winograd(w: Writer, call: Call) -> Value:
    source, weight, (top, left) = (
        w.bounded(call[0], [2, 3]),
        call["weight"],
        call.per_dim("padding", 2),
    )
    height, width = call.node.meta["val"].shape[2:]
    m = 4 if min(height, width) >= LEAST_SIDE_FOR_FOUR else 2
    of_input, of_filter, of_result = map(w.table, vars(TRANSFORMS[m]).values())
    lengths = dict.fromkeys("abij", m + 2) | dict.fromkeys("kl", m) | dict.fromkeys("rt", 3)
    lengths |= {
        "p": -(-height // m),
        "q": -(-width // m),
        "o": weight.shape[0],
        "c": weight.shape[1],
    }
    letters = "n" + "".join(lengths)
    loops = w.loops([source.digits[0], *whole(lengths.values())])
    at = dict(zip(letters, loops.index, strict=True))

    def read(value: Value, where: str) -> str:
        return value.read([at[letter] for letter in where])

    def define(kept: str, summed: str, *factors: str) -> Value:
        outer, inner = (loops.only(map(letters.index, each)) for each in (kept, summed))
        return w.define(outer, call.dtype, inner.fold("sum", " * ".join(factors)))

    filters = define(
        "aboc", "rt", read(of_filter, "ar"), read(of_filter, "bt"), read(weight, "ocrt")
    )
    place = at["n"], at["c"], m * at["p"] + at["i"] - top, m * at["q"] + at["j"] - left
    columns = define("npqajc", "i", read(of_input, "ai"), padded(source, place, "0.0"))
    tiles = define("abnpqc", "j", read(of_input, "bj"), read(columns, "npqajc"))
    products = define("abnpqo", "c", read(tiles, "abnpqc"), read(filters, "aboc"))
    rows = define("npqkbo", "a", read(of_result, "ka"), read(products, "abnpqo"))
    results = define("npkqlo", "b", read(of_result, "lb"), read(rows, "npqkbo"))
    outer = w.loops([source.digits[0], *whole(call.shape[1:])])
    batch, channel, row, column = outer.index
    text = results.read([batch, *divide(row, m), *divide(column, m), channel])
    bias = "" if call["bias"] is None else f" + {call['bias'].read([channel])}"
    return w.define(outer, call.dtype, text + bias)
