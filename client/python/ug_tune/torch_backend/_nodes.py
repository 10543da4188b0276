"""What kind of thing a node of an AOTAutograd graph is."""

import operator
from collections.abc import Container, Iterator
from typing import Any, TypeAlias

import torch

from ._symbols import expression

Node: TypeAlias = Any
aten = torch.ops.aten


def example(node: Node) -> Any:
    return node.meta.get("val")


def operator_name(node: Node) -> str:
    """As the table of operators has it."""
    if not isinstance(node.target, torch._ops.OpOverload):
        return ""
    return node.target._schema.name.replace("::", ".").removeprefix("aten.")


def is_item(node: Node) -> bool:
    """One of several results."""
    return node.target is operator.getitem


def is_view(node: Node) -> bool:
    if is_item(node):
        return is_view(node.args[0])
    name = operator_name(node)
    return bool(name) and (node.target.is_view or name in ("_unsafe_view", "_reshape_alias"))


def mutates(node: Node) -> bool:
    return bool(operator_name(node)) and node.target._schema.is_mutable


def is_ordered(node: Node) -> bool:
    """Random numbers and side effects keep their order."""
    return torch.Tag.nondeterministic_seeded in getattr(node.target, "tags", ()) or not node.users


def computes(node: Node) -> bool:
    """False for views, and for arithmetic on Python's numbers."""
    if is_item(node) or is_view(node):
        return False
    return any(map(torch.is_tensor, torch.utils._pytree.tree_leaves(example(node))))


def base_of(node: Node, opaque: Container[Node] = ()) -> Node:
    while node not in opaque and is_view(node):
        node = node.args[0]
    return node


def readers(node: Node, opaque: Container[Node] = ()) -> Iterator[Node]:
    """Its users, and those of its views."""
    for user in node.users:
        if user not in opaque and is_view(user):
            yield from readers(user, opaque)
        else:
            yield user


def unchanged(node: Node) -> Node:
    """Looks through what `x[:, :]` leaves in a graph."""
    while (name := operator_name(node)) in ("slice", "slice_scatter", "alias"):
        source = node.args[name == "slice_scatter"]
        if [*map(expression, example(source).shape)] != [*map(expression, example(node).shape)]:
            break
        node = source
    return node
