"""The ranges of a kernel's run-time sizes. They are round, so that other runs share keys."""

from collections.abc import Callable, Mapping, Sequence

Bounds = tuple[int, int | None]  # PyTorch's own, inclusive.
Ranges = dict[str, tuple[int, range]]  # Each with its typical value.

# A bound up to here is taken as it is. Other ranges end at 256, 4,096, 65,536 and so on.
MOST_TAKEN_BOUND = 8192
# While a tensor could have more elements than this, the roomiest range is halved.
MOST_ELEMENTS = 1 << 30


def _roomy_top(size: int, most: int | None) -> int:
    if most is not None and most <= MOST_TAKEN_BOUND:
        return most
    top = 256
    while top < 2 * size:
        top *= 16
    return top


def choose_ranges(
    bounds: Mapping[str, Bounds],
    sizes: Mapping[str, int],
    earlier: Ranges,
    elements_at: Callable[[Sequence[int]], Sequence[int]],
) -> Ranges:
    """They hold these sizes, and leave the typical values of earlier ranges that did."""
    kept = {name: each for name, each in earlier.items() if sizes[name] in each[1]}
    typical = {name: 1 << max(sizes[name] - 1, 0).bit_length() for name in bounds}
    tops = dict(sizes)
    for name, (_, most) in bounds.items():
        top = kept[name][1][-1] if name in kept else _roomy_top(sizes[name], most)
        tops[name] = min(top, most or top)
    while bounds and max(elements_at([*tops.values()]), default=0) > MOST_ELEMENTS:
        roomiest = max(bounds, key=lambda name: tops[name] / typical[name])
        if tops[roomiest] < 4 * typical[roomiest]:
            break
        tops[roomiest] //= 2
    ranges = {}
    for name, (least, _) in bounds.items():
        # A range of one value would be a fixed size.
        top = max(tops[name], sizes[name], least + 1)
        usual = min(kept[name][0] if name in kept else typical[name], top)
        ranges[name] = max(usual, least), range(min(least, sizes[name]), top + 1)
    return ranges
