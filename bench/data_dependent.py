"""Times kernels whose work depends on data, each beside the best of its peers in the same run.

Each is tuned on the inputs that it is then timed on, and called from Python as its peers are. It
needs numpy, scipy and torch, and build/python on PYTHONPATH.
"""

import argparse
import math
import warnings
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
import scipy.sparse
import torch
from turns import Call, time_in_turns
from workloads import BENCH, THREADS

import ug_tune


@dataclass(frozen=True)
class Case:
    file: str  # In data_kernels/.
    kernel: str
    inputs: dict[str, Any]  # Arrays, in the kernel's order.
    peers: dict[str, Call]  # Each gives what the kernel's first call does.
    sizes: dict[str, int] = field(default_factory=dict)
    # Other inputs, on which the same kernel is the one to beat, and the share of its time to take.
    baseline: tuple[dict[str, Any], float] | None = None


def floats(*shape: int) -> Any:
    return np.random.default_rng(shape).uniform(-1, 1, shape).astype(np.float32)


def cached_attention() -> Case:
    heads, slots, depth, used = 8, 8192, 64, 16
    q, (k, v) = floats(heads, depth), floats(2, heads, slots, depth)
    inputs = {"q": q, "k": k, "v": v, "n": np.array(used, np.int32)}
    query, keys, values = (torch.from_numpy(x) for x in (q[:, None], k[:, :used], v[:, :used]))
    attend = torch.nn.functional.scaled_dot_product_attention
    peers = {"torch": lambda: attend(query, keys, values)[:, 0]}
    whole = inputs | {"n": np.array(slots, np.int32)}
    return Case("cached_attention", "cached_attention", inputs, peers, baseline=(whole, 0.02))


def csr(columns: int, power_law: bool) -> Case:
    """Rows have 32 entries on average: 24 to 40 each, or as many as their rank to the -0.8."""
    rows, rng = 16384, np.random.default_rng(0)
    lengths = rng.integers(24, 41, rows)
    if power_law:
        weights = np.arange(1, rows + 1) ** -0.8
        lengths = np.minimum(rng.permutation(weights) * 32 * rows / weights.sum(), rows).astype(int)
    ptr = np.concatenate([[0], np.cumsum(lengths)]).astype(np.int32)
    each_row = [np.sort(rng.choice(rows, length, replace=False)) for length in lengths]
    col, val = np.concatenate(each_row).astype(np.int32), floats(int(ptr[-1]))
    x = floats(rows, columns) if columns > 1 else floats(rows)
    in_scipy = scipy.sparse.csr_array((val, col, ptr), (rows, rows))
    with warnings.catch_warnings(action="ignore"):  # That sparse tensors are in beta.
        in_torch = torch.sparse_csr_tensor(*map(torch.from_numpy, (ptr, col, val)), (rows, rows))
    dense = torch.from_numpy(x)
    peers = {"scipy": lambda: in_scipy @ x, "torch": lambda: in_torch @ dense}
    sizes = {"R": rows, "K": rows, "P": len(val), "C": columns}
    inputs = {"ptr": ptr, "col": col, "val": val, "x": x}
    return Case("csr", "csr_matrix" if columns > 1 else "csr_vector", inputs, peers, sizes)


def along_axis(name: str, outer: int, length: int, inner: int) -> Case:
    """`cumsum` or `argmax` along the middle axis. The peers fill a given output too."""
    x = floats(outer, length, inner)
    if name == "cumsum":
        x = np.round(x * 16) / 16  # Sums of these are exact, even in numpy's one long chain.
    # The peers are faster without axes of one element.
    plain, axis = x.squeeze(), int(outer > 1)
    out = np.asarray(getattr(np, name)(plain, axis))
    tensor, tensor_out = torch.from_numpy(plain), torch.from_numpy(out.copy())
    peers: dict[str, Call] = {
        "numpy": partial(getattr(np, name), plain, axis, out=out),
        "torch": partial(getattr(torch, name), tensor, axis, out=tensor_out),
    }
    sizes = {"R": outer, "K": length, "C": inner}
    return Case("along_axis", f"{name}_along", {"x": x}, peers, sizes)


def picks(count: int, among: int, skewed: bool) -> Any:
    """Even, or each as often as one over its rank, as words are."""
    weights = 1 / np.arange(1, among + 1) if skewed else np.ones(among)
    return np.random.default_rng(0).choice(among, count, p=weights / weights.sum())


def histogram(bins: int, skewed: bool = False, of_floats: bool = False) -> Case:
    """Each peer gets the bins' numbers in the type that it takes without a conversion."""
    ids = picks(1 << 20, bins, skewed)
    narrow, x = ids.astype(np.int32), ((ids + 0.5) / bins).astype(np.float32)
    counts, ones = torch.zeros(bins, dtype=torch.int64), torch.ones(len(ids), dtype=torch.int64)
    peers: dict[str, Call] = {"histc": partial(torch.histc, torch.from_numpy(x), bins, 0, 1)}
    if of_floats:
        peers["numpy"] = lambda: np.histogram(x, bins, (0, 1))[0]
    else:
        peers["numpy"] = partial(np.bincount, ids, minlength=bins)
        peers["bincount"] = partial(torch.bincount, torch.from_numpy(narrow), minlength=bins)
        peers["index_add_"] = partial(counts.index_add_, 0, torch.from_numpy(ids), ones)
    inputs = ({"x": x} if of_floats else {"ids": narrow}) | {"counts": np.zeros(bins, np.int64)}
    sizes = {"T": len(ids), "V": bins}
    return Case("scatters", "binned" if of_floats else "histogram", inputs, peers, sizes)


def embedding_gradient(tokens: int, words: int, width: int) -> Case:
    """scipy's matrix is built beforehand. It and `backward` also fill a new result with zeros."""
    ids, d = picks(tokens, words, skewed=True), floats(tokens, width)
    entries = (np.ones(tokens, np.float32), (ids, np.arange(tokens)))
    one_hot = scipy.sparse.csc_array(entries, (words, tokens))
    rows, terms = torch.from_numpy(ids), torch.from_numpy(d)
    backward = torch.ops.aten.embedding_dense_backward
    peers: dict[str, Call] = {
        "scipy": lambda: one_hot @ d,
        "backward": partial(backward, terms, rows, words, -1, False),
        "index_add_": partial(torch.zeros(words, width).index_add_, 0, rows, terms),
    }
    inputs = {"ids": ids, "d": d, "g": np.zeros((words, width), np.float32)}
    sizes = {"T": tokens, "V": words, "C": width}
    return Case("scatters", "embedding_gradient", inputs, peers, sizes)


CASES: dict[str, Callable[[], Case]] = {
    "attention_16_of_8192": cached_attention,
    "csr_vector_even": partial(csr, 1, power_law=False),
    "csr_vector_power_law": partial(csr, 1, power_law=True),
    "csr_matrix_even": partial(csr, 64, power_law=False),
    "csr_matrix_power_law": partial(csr, 64, power_law=True),
    "histogram_256": partial(histogram, 256),
    "histogram_256_skewed": partial(histogram, 256, skewed=True),
    "histogram_256_of_floats": partial(histogram, 256, of_floats=True),
    "histogram_4096": partial(histogram, 4096),
    "embedding_gradient": partial(embedding_gradient, 8192, 32000, 768),
    "embedding_gradient_narrow": partial(embedding_gradient, 65536, 4096, 32),
    "cumsum_vector": partial(along_axis, "cumsum", 1, 1 << 22, 1),
    "cumsum_rows": partial(along_axis, "cumsum", 4096, 1000, 1),
    "cumsum_columns": partial(along_axis, "cumsum", 1, 4096, 1000),
    "argmax_vector": partial(along_axis, "argmax", 1, 1 << 22, 1),
    "argmax_rows": partial(along_axis, "argmax", 4096, 1000, 1),
    "argmax_long_rows": partial(along_axis, "argmax", 64, 50257, 1),
    "argmax_columns": partial(along_axis, "argmax", 1, 4096, 1000),
}


def bound_call(kernel: ug_tune.Kernel, inputs: dict[str, Any]) -> tuple[Call, Any]:
    """A call that allocates nothing, and the result of the first. It updates copies in place."""
    updated = {p.name for p in kernel.info.parameters if p.input and p.output}
    arguments = [value.copy() if name in updated else value for name, value in inputs.items()]
    result = kernel(*arguments)
    return partial(kernel, *arguments, out=None if updated else result), result.copy()


def measure(name: str, budget: float, rounds: int) -> bool:
    """Prints a row, and tells whether it meets its target."""
    case = CASES[name]()
    source = BENCH / "data_kernels" / f"{case.file}.ug"
    # Indices and offsets decide the speed, and the floats may be more than a request holds.
    samples = {key: value for key, value in case.inputs.items() if value.dtype.kind != "f"}
    kernel = ug_tune.tune(
        source, "cpu", budget, case.sizes, kernel=case.kernel, samples=samples, force=True
    )
    ours, result = bound_call(kernel, case.inputs)
    tolerance = 1e-4 * float(np.abs(result).max()) if result.dtype.kind == "f" else 0
    for peer, call in case.peers.items():
        if not np.allclose(result.squeeze(), np.asarray(call()).squeeze(), rtol=0, atol=tolerance):
            raise RuntimeError(f"{name}: the result differs from {peer}'s")
    rivals, most = case.peers, 1.0
    if case.baseline is not None:
        inputs, most = case.baseline
        rivals = {"all of it": bound_call(kernel, inputs)[0]}
    times = time_in_turns({"ours": ours} | case.peers | rivals, rounds)
    ratio = times["ours"] / min((times[rival] for rival in rivals), default=math.inf)
    others = ", ".join(f"{who} {time_us:.1f}" for who, time_us in times.items() if who != "ours")
    missed = "" if ratio <= most else f" (over {most})"
    print(f"| {name} | {times['ours']:.1f} | {others} | {ratio:.3f}{missed} |", flush=True)
    return ratio <= most


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("chosen", nargs="*", help=", ".join(CASES))
    parser.add_argument("--budget", type=float, default=10, help="seconds of search for each")
    parser.add_argument("--rounds", type=int, default=12, help="turns for each contender")
    options = parser.parse_args()
    if unknown := set(options.chosen) - CASES.keys():
        parser.error(f"no such case: {', '.join(sorted(unknown))}")
    torch.set_num_threads(THREADS)
    print("| Case | Ours, us | Others, us | Ours over the best |\n| --- | --- | --- | --- |")
    met = [measure(name, options.budget, options.rounds) for name in options.chosen or CASES]
    return 0 if all(met) else 1


if __name__ == "__main__":
    raise SystemExit(main())
