"""Calls kernels on CUDA tensors in the ways that a model does. scripts/gpu-check starts it.

Each way gets new inputs, and must give the very bits that a plain call gives for them.
"""

import sys
import traceback
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from workloads import BENCH

import ug_tune

# About 50 ms: a kernel on the wrong stream is done long before its inputs arrive.
DELAY_CYCLES = 100_000_000
Way = Callable[[Any, list[Tensor]], Tensor]


def on_a_side_stream(kernel: Any, inputs: list[Tensor]) -> Tensor:
    late = [torch.zeros_like(tensor) for tensor in inputs]
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(DELAY_CYCLES)
        for tensor, values in zip(late, inputs, strict=True):
            tensor.copy_(values)
        result = kernel(*late)
    torch.cuda.synchronize()
    return result


def in_a_graph(kernel: Any, inputs: list[Tensor]) -> Tensor:
    """The inputs come after the capture, so only a replay can give the right result."""
    fixed = [torch.zeros_like(tensor) for tensor in inputs]
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        result = kernel(*fixed)
    for tensor, values in zip(fixed, inputs, strict=True):
        tensor.copy_(values)
    graph.replay()
    torch.cuda.synchronize()
    return result


def as_an_operator(kernel: Any, inputs: list[Tensor]) -> Tensor:
    operator = kernel.torch_op()
    # Inductor would add half a minute, and nothing of ours.
    return torch.compile(lambda *x: operator(*x), fullgraph=True, backend="aot_eager")(*inputs)


WAYS: dict[str, Way] = {
    "side stream": on_a_side_stream,
    "graph capture": in_a_graph,
    "torch_op": as_an_operator,
}
# One has two launches and a workspace, and the other has tensor cores and shared memory.
KERNELS: dict[str, tuple[dict[str, int], Any, Callable[..., Tensor]]] = {
    "dot": ({"N": 1 << 20}, torch.float32, torch.dot),
    "matmul_bf16": ({"M": 256, "N": 256, "K": 256}, torch.bfloat16, lambda a, b: a @ b.T),
}


def try_kernel(name: str) -> bool:
    sizes, dtype, in_pytorch = KERNELS[name]
    kernel = ug_tune.tune(BENCH / f"workloads/{name}.ug", "cuda", sizes=sizes, trials=1)

    def new_inputs() -> list[Tensor]:
        shapes = [parameter.shape for parameter in kernel.info.parameters if parameter.input]
        return [torch.rand(shape, dtype=dtype, device="cuda") for shape in shapes]

    inputs = new_inputs()
    exact = in_pytorch(*(tensor.double() for tensor in inputs))
    torch.testing.assert_close(kernel(*inputs).double(), exact, rtol=1e-2, atol=0)
    right = {}
    for label, way in WAYS.items():
        inputs = new_inputs()
        try:
            right[label] = torch.equal(way(kernel, inputs), kernel(*inputs))
        except Exception:
            traceback.print_exc()
            right[label] = False
    print(f"{name}:", ", ".join(f"{way} {'right' if ok else 'WRONG'}" for way, ok in right.items()))
    return all(right.values())


if __name__ == "__main__":
    sys.exit(0 if all([try_kernel(name) for name in KERNELS]) else 1)
