"""Splits a graph into kernels, and the nodes that ATen runs between them."""

import contextlib
from dataclasses import dataclass
from typing import Any

import torch

from ._nodes import (
    Node,
    base_of,
    example,
    is_item,
    is_ordered,
    is_view,
    mutates,
    operator_name,
    readers,
)
from ._symbols import Symbols
from ._translation import Segment, Translation
from ._values import Unsupported
from .operators import LOWERINGS


@dataclass
class Split:
    """A view or a size that is in no stage is worked out wherever it is needed."""

    stages: list[Segment | Node]  # In order.
    fallbacks: dict[Node, str]  # With the reasons.


def device_of(graph: Any) -> Any:
    """A graph's kernels run on its first GPU, if it has one."""
    tensors = torch.utils._pytree.tree_leaves([example(node) for node in graph.nodes])
    gpus = (t.device for t in tensors if torch.is_tensor(t) and t.is_cuda)
    return next(gpus, torch.device("cpu"))


def _why_not(node: Node, symbols: Symbols, fallbacks: dict[Node, str]) -> str | None:
    """What can be told without writing it."""
    name = operator_name(node)
    if isinstance(example(node), torch.SymInt):
        try:
            symbols.integer(example(node))
        except Unsupported as reason:
            return str(reason)
        return None
    if is_item(node):
        return fallbacks.get(node.args[0])
    if name.endswith("as_strided"):
        # It counts from the start of the storage, and may reach any of it.
        base = base_of(node)
        if base.op != "call_function" or base in fallbacks:
            return "it may reach outside its base"
    if name == "copy_":
        return None if node.args[0].op == "placeholder" else "it updates what is no input"
    if "scatter" in name and any("as_strided" in operator_name(user) for user in node.users):
        return "`as_strided` may read the rest of its storage"
    return None if name in LOWERINGS or is_view(node) else "it has no translation"


def _stages(nodes: list[Node], fallbacks: dict[Node, str]) -> dict[Node, int]:
    """The earliest stage of each, which makes for the fewest. Kernels have the even ones."""
    ready: dict[Node, int] = {}
    stages: dict[Node, int] = {}
    latest_ordered = -1
    for node in nodes:
        is_size = isinstance(example(node), torch.SymInt) and node not in fallbacks
        before = [] if is_size else node.all_input_nodes
        if mutates(node):
            before = [*before, *readers(base_of(node.args[0]))]
        stage = max((ready.get(each, -1) for each in before), default=-1)
        if node in fallbacks and is_ordered(node):
            stage = latest_ordered = max(stage, latest_ordered) | 1
        if node in fallbacks or not (is_size or is_view(node)):
            stage = stages[node] = stage + (stage + (node in fallbacks)) % 2
        ready[node] = stage
    # What needs no input, such as a mask, waits for its first reader, and so may need no buffer.
    free: set[Node] = set()
    for node in nodes:
        inputs = (each for each in node.all_input_nodes if torch.is_tensor(example(each)))
        if node not in fallbacks and not is_item(node) and free.issuperset(inputs):
            free.add(node)
    last = max(stages.values(), default=0)
    for node in reversed(nodes):
        if node in free and node in stages and torch.is_tensor(example(node)):
            first = min((stages.get(r, last) for r in readers(node, fallbacks)), default=last)
            stages[node] = max(stages[node], first - first % 2)
    return stages


def _shared_inputs(graph: Any, symbols: Symbols) -> set[Node]:
    """Those that lie in one storage with an input that has gaps, and so may lie in its gaps."""
    inputs = [n for n in graph.find_nodes(op="placeholder") if torch.is_tensor(example(n))]
    storages = {
        n: id(example(n).untyped_storage()) for n in inputs if example(n).layout == torch.strided
    }
    with_gaps = set()
    for node, storage in storages.items():
        with contextlib.suppress(Unsupported):
            if symbols.layout(example(node)).dense_order() is None:
                with_gaps.add(storage)
    return {node for node, storage in storages.items() if storage in with_gaps}


def split(graph: Any, symbols: Symbols, device: Any, weights: set[Node]) -> Split:
    nodes = [node for node in graph.nodes if node.op == "call_function"]
    shared = _shared_inputs(graph, symbols)
    fallbacks: dict[Node, str] = {}
    while True:
        # A kernel's output may overlap no other parameter.
        aliased = shared | {base_of(node) for node in fallbacks if is_view(node)}
        known = len(fallbacks)
        for node in nodes:
            if (reason := _why_not(node, symbols, fallbacks)) is not None:
                fallbacks.setdefault(node, reason)
            elif mutates(node) and node.args[0] in aliased:
                fallbacks.setdefault(
                    node, "the tensor that it updates has gaps, or shares its memory"
                )
        if len(fallbacks) > known:
            continue
        members: dict[int, list[Node]] = {}
        for node, stage in _stages(nodes, fallbacks).items():
            members.setdefault(stage, []).append(node)
        stages: list[Segment | Node] = []
        for stage, each in sorted(members.items()):
            if stage % 2:
                stages += each
            else:
                stages.append(Translation(each, symbols, device, weights, fallbacks).write())
        if len(fallbacks) == known:
            return Split(stages, fallbacks)
