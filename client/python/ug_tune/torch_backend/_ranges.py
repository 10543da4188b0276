"""The ranges of a kernel's run-time sizes. They are round, so that other runs share keys."""

from collections.abc import Callable, Mapping, Sequence

Bounds = tuple[int, int | None]  # PyTorch's own, inclusive.
Ranges = dict[str, tuple[int, range]]  # Each with its typical value.

# A bound up to here is taken as it is. Other ranges end at 256, 4,096, 65,536 and so on.
MOST_TAKEN_BOUND = 8192
# If a loop nest could then have more points than this, they end at twice the typical size.
MOST_POINTS = 1 << 40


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
    points_at: Callable[[Sequence[int]], Sequence[int]],
) -> Ranges:
    """They hold these sizes, and the earlier ranges."""
    for roomy in (True, False):
        ranges = dict(earlier)
        for name, (least, most) in bounds.items():
            size, before = sizes[name], earlier.get(name, (0, range(0)))[1]
            if size not in before:
                typical = 1 << max(size - 1, 0).bit_length()
                top = _roomy_top(size, most) if roomy else 2 * typical
                # A range of one value would be a fixed size.
                top = max(min(top, most or top), size, least + 1, before.stop - 1)
                ranges[name] = max(min(typical, top), least), range(min(least, size), top + 1)
        tops = [ranges[name][1][-1] if name in ranges else size for name, size in sizes.items()]
        if max(points_at(tops), default=0) <= MOST_POINTS:
            break
    return ranges
