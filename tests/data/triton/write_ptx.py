"""Writes the PTX beside this file, which triton_test.cc runs. It needs Triton 3.9, and no GPU."""

import os
import re
from pathlib import Path

import triton
import triton.language as tl
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource


@triton.jit
def pipelined(a, b, c, depth):
    first = tl.program_id(0) * 128
    sums = tl.zeros((128, 32), tl.float32)
    for k in tl.range(0, depth, 32):
        sums = tl.dot(a.load([first, k]), b.load([k, 0]), sums)
    tl.store(c + (first + tl.arange(0, 128))[:, None] * 32 + tl.arange(0, 32)[None, :], sums)


@triton.jit
def specialised(a, b, c, depth):
    first = tl.program_id(0) * 64
    sums = tl.zeros((64, 32), tl.float32)
    for k in tl.range(0, depth, 64, warp_specialize=True):
        sums = tl.dot(a.load([first, k]), b.load([0, k]).T, sums)
    tl.store(c + (first + tl.arange(0, 64))[:, None] * 32 + tl.arange(0, 32)[None, :], sums)


def write(kernel, a, b, **options):
    types = {"a": f"tensordesc<bf16{a}>", "b": f"tensordesc<bf16{b}>", "c": "*fp32", "depth": "i32"}
    compiled = triton.compile(ASTSource(kernel, types), GPUTarget("cuda", 90, 32), options)
    lines = (re.sub(r"//.*", "", line).split() for line in compiled.asm["ptx"].splitlines())
    text = "".join(" ".join(words) + "\n" for words in lines if words)
    head = f"// By Triton {triton.__version__}, for {compiled.metadata.shared} shared bytes.\n"
    Path(__file__).with_name(f"{kernel.__name__}.ptx").write_text(head + text)


os.environ["TRITON_DISABLE_LINE_INFO"] = "1"
write(pipelined, [128, 32], [32, 32], num_warps=8, num_stages=3)
write(specialised, [64, 64], [32, 64], num_warps=4, num_stages=2)
