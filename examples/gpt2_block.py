"""Runs a GPT-2 block in PyTorch eager, under torch.compile, and with tuned kernels.

The tuned block keeps PyTorch's matrix products, and replaces the norms, the attention, and the bias
and GELU. All three get the same weights and input, and are timed in turns.
"""

import argparse
import ctypes
import statistics
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from torch.nn import functional

import ug_tune

HEADS, HEAD_WIDTH = 12, 64
WIDTH = HEADS * HEAD_WIDTH
Forward = Callable[[torch.Tensor], torch.Tensor]


def make_layers() -> Any:
    layers = torch.nn.ModuleDict(
        {
            "norm1": torch.nn.LayerNorm(WIDTH),
            "qkv": torch.nn.Linear(WIDTH, 3 * WIDTH),
            "merge": torch.nn.Linear(WIDTH, WIDTH),
            "norm2": torch.nn.LayerNorm(WIDTH),
            "up": torch.nn.Linear(WIDTH, 4 * WIDTH),
            "down": torch.nn.Linear(4 * WIDTH, WIDTH),
        }
    )
    for norm in (layers.norm1, layers.norm2):
        norm.weight.uniform_(0.5, 1.5)
        norm.bias.uniform_(-0.5, 0.5)
    return layers


def plain_block(layers: Any) -> Forward:
    def forward(x: torch.Tensor) -> torch.Tensor:
        qkv = layers.qkv(layers.norm1(x)).view(1, -1, 3, HEADS, HEAD_WIDTH)
        q, k, v = qkv.permute(2, 0, 3, 1, 4)
        heads = functional.scaled_dot_product_attention(q, k, v, is_causal=True)
        x = x + layers.merge(heads.transpose(1, 2).reshape(-1, WIDTH))
        return x + layers.down(functional.gelu(layers.up(layers.norm2(x)), approximate="tanh"))

    return forward


def tuned_block(layers: Any, tokens: int, device: str, budget: float) -> Forward:
    source = Path(__file__).with_name("gpt2.ug")
    norm, attention, bias_gelu = (
        ug_tune.tune(source, device, budget, {"T": tokens}, kernel=name)
        for name in ("norm", "attention", "bias_gelu")
    )

    def forward(x: torch.Tensor) -> torch.Tensor:
        qkv = layers.qkv(norm(x, layers.norm1.weight, layers.norm1.bias))
        x = x + layers.merge(attention(qkv.view(-1, 3, HEADS, HEAD_WIDTH)).view(-1, WIDTH))
        up = functional.linear(norm(x, layers.norm2.weight, layers.norm2.bias), layers.up.weight)
        return x + layers.down(bias_gelu(up, layers.up.bias))

    return forward


def milliseconds(forward: Forward, x: torch.Tensor) -> float:
    start = time.perf_counter()
    forward(x)
    if x.is_cuda:
        torch.cuda.synchronize()
    return 1e3 * (time.perf_counter() - start)


def keep_freed_memory() -> None:
    """Else glibc hands it back, and the page faults cost one block or another 10%, by chance."""
    trim_threshold, mmap_max = -1, -4
    ctypes.CDLL(None).mallopt(trim_threshold, 1 << 30)
    ctypes.CDLL(None).mallopt(mmap_max, 0)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tokens", type=int, default=1024)
    parser.add_argument("--budget", type=float, default=20, help="seconds for each kernel")
    parser.add_argument("--rounds", type=int, default=60)
    parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu")
    options = parser.parse_args()

    keep_freed_memory()
    torch.manual_seed(0)
    layers = make_layers().to(options.device)
    x = torch.randn(options.tokens, WIDTH, device=options.device)
    blocks = {
        "eager": plain_block(layers),
        "torch.compile": torch.compile(plain_block(layers)),
        "ug-tune": tuned_block(layers, options.tokens, options.device, options.budget),
    }
    expected = blocks["eager"](x)
    for block in blocks.values():
        torch.testing.assert_close(block(x), expected, rtol=1e-4, atol=1e-4)
    rounds = [[milliseconds(block, x) for block in blocks.values()] for _ in range(options.rounds)]
    for n, (name, block) in enumerate(blocks.items()):
        median = statistics.median(times[n] for times in rounds)
        over_eager = statistics.median(times[n] / times[0] for times in rounds)
        difference = (block(x) - expected).abs().max()
        print(f"{name:14} {median:7.2f} ms, {over_eager:.3f} of eager, differs by {difference:.1e}")


if __name__ == "__main__":
    with torch.inference_mode():
        main()
