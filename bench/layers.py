"""Times models' layers on constant weights, beside oneDNN on weights that it has packed.

As in a model, the weights come from memory: each contender takes many copies of them in turn.
It needs torch, and build/python on PYTHONPATH.
"""

import argparse
from collections.abc import Callable
from functools import partial
from itertools import cycle

import onednn
import torch
from torch import Tensor
from turns import Call, time_in_turns
from workloads import BENCH

import ug_tune

SOURCE = BENCH / "data_kernels" / "layers.ug"
LAYERS = {
    "gpt2_attention": {"T": 128, "K": 768, "O": 2304},
    "gpt2_down": {"T": 128, "K": 3072, "O": 768},
    "vit_up": {"T": 197, "K": 768, "O": 3072},
    "minilm_up": {"T": 50, "K": 384, "O": 1536},
    "smollm2_up": {"T": 1, "K": 576, "O": 1536},
    "resnet_stem": {"H": 224, "C": 3, "O": 64, "R": 7, "S": 2},
    "resnet_56": {"H": 56, "C": 64, "O": 64, "R": 3, "S": 1},
    "resnet_28_strided": {"H": 28, "C": 128, "O": 256, "R": 3, "S": 2},
    "resnet_7": {"H": 7, "C": 512, "O": 512, "R": 3, "S": 1},
}
COLD_BYTES = 128 << 20
MOST_COPIES = 64  # Weights so small take no time to fetch.


def in_onednn(sizes: dict[str, int], x: Tensor, w: Tensor, bias: Tensor) -> Callable[[], Tensor]:
    if "T" in sizes:
        return partial(onednn.packed_linear(w, len(x), bias), x)
    x = x.permute(0, 3, 1, 2)
    shape = ([sizes["R"] // 2] * 2, [sizes["S"]] * 2, [1, 1], 1)
    packed = onednn.ops._reorder_convolution_weight(w, *shape, x.shape)
    convolve = partial(onednn.ops._convolution_pointwise, x, packed, bias, *shape, "none", [], "")
    return lambda: convolve().permute(0, 2, 3, 1)


def in_rotation(copies: list[Call]) -> Call:
    for call in copies:
        call()
    turns = cycle(copies)
    return lambda: next(turns)()


def measure(sizes: dict[str, int], budget: float, rounds: int) -> dict[str, float]:
    name = "linear" if "T" in sizes else "convolution"
    kernel = (
        ug_tune.tune(SOURCE, "cpu", budget, sizes, kernel=name)
        if budget > 0
        else ug_tune.compile(SOURCE, "cpu", sizes, kernel=name)
    )
    x, w, bias, y = (torch.randn(tuple(p.shape)) for p in kernel.info.parameters)
    weights = [w.clone() for _ in range(min(COLD_BYTES // w.nbytes + 1, MOST_COPIES))]
    ours = in_rotation([partial(kernel.bind(w=each, bias=bias), x, out=y) for each in weights])
    theirs = in_rotation([in_onednn(sizes, x, each, bias) for each in weights])
    torch.testing.assert_close(y, theirs(), rtol=0, atol=1e-4 * float(y.abs().max()))
    return time_in_turns({"ug-tune": ours, "oneDNN": theirs}, rounds)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("chosen", nargs="*", help=", ".join(LAYERS))
    parser.add_argument("--budget", type=float, default=0, help="seconds of search for each")
    parser.add_argument("--rounds", type=int, default=12, help="turns for each contender")
    options = parser.parse_args()
    print("| Layer | ug-tune, µs | oneDNN, µs | Speedup |\n| --- | --- | --- | --- |")
    for name in options.chosen or LAYERS:
        ours, theirs = measure(LAYERS[name], options.budget, options.rounds).values()
        print(f"| {name} | {ours:.0f} | {theirs:.0f} | {theirs / ours:.2f} |", flush=True)


if __name__ == "__main__":
    main()
