"""Writes the nodes of one segment as a kernel."""

from collections.abc import Container, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch

from ._nodes import Node, base_of, example, is_item, is_view, operator_name, readers, unchanged
from ._symbols import Layout, Symbols, expression
from ._values import Unsupported, Value, constant, type_name, whole
from ._views import buffer, memory_of, reinterpreted, view
from ._writer import Parameter, Source, Writer, order_of, stored, subscripts
from .operators import LOWERINGS, Call

NUMBER_TYPES = {torch.SymInt: torch.int64, torch.SymFloat: torch.float64, torch.SymBool: torch.bool}

# What CUDA's attention hands to its gradient for the sake of dropout and ragged batches.
UNREAD = {"philox_seed", "philox_offset", "rng_state", "unused", "cum_seq_q", "cum_seq_k"}


@dataclass
class Segment:
    """One kernel, and how it meets the rest of its graph."""

    source: Source
    inputs: list[Node]  # For each of the source's, but its tables.
    # Each with the name of its output, which is missing from the source if it has no elements.
    results: dict[Node, tuple[str, Layout]]
    updates: dict[Node, Node] = field(default_factory=dict)  # Results that end up in these inputs.


class Translation:
    """Adds each node that it cannot write to `fallbacks`, and its segment is then of no use."""

    def __init__(
        self,
        nodes: Sequence[Node],
        symbols: Symbols,
        device: Any,
        weights: Container[Node],
        fallbacks: dict[Node, str],
    ) -> None:
        self._nodes, self._symbols, self._device = nodes, symbols, device
        self._weights, self._fallbacks = weights, fallbacks
        self._writer = Writer()
        self._values: dict[Node, Any] = {}
        self._memories: dict[Node, Value] = {}
        self._parameters: dict[Node, Parameter] = {}
        self._homes: dict[Node, Node] = {}  # Nodes that could update these inputs in place.
        self._finals: dict[Value, Node] = {}  # The contents of the inputs that they did.
        for node in nodes:
            if operator_name(node) == "copy_":
                update = unchanged(node.args[1])
                stores = "scatter" in operator_name(update) or "index_" in operator_name(update)
                if stores and unchanged(update.args[0]) is node.args[0]:
                    self._homes[update] = node.args[0]

    def write(self) -> Segment:
        for node in self._nodes:
            self._writer.start(node.name)
            try:
                self._values[node] = self._lower(node)
            except Unsupported as reason:
                self._fallbacks[node] = str(reason)
        members, results, updates = set(self._nodes), {}, {}
        for node in self._nodes:
            value = self._values.get(node)
            others = [r for r in readers(node, self._fallbacks) if r not in members]
            if not isinstance(value, Value) or all(map(self._is_size, others)):
                continue
            layout, home = self._symbols.layout(example(node)), self._finals.get(value)
            is_returned = any(reader.op == "output" for reader in readers(node))
            if home and not is_returned and layout == self._symbols.layout(example(home)):
                updates[node] = home
            else:
                results[node] = self._export(node, value, layout), layout
        source = self._writer.finish(self._symbols.by_name)
        nodes = {parameter.name: node for node, parameter in self._parameters.items()}
        return Segment(
            source, [nodes[p.name] for p in source.inputs if not p.contents], results, updates
        )

    def _is_size(self, node: Node) -> bool:
        return isinstance(example(node), torch.SymInt) and node not in self._fallbacks

    def _lower(self, node: Node) -> Any:
        if is_item(node):
            if node.args[0] in self._fallbacks:
                raise Unsupported("")
            return self._values[node.args[0]][node.args[1]]
        name = operator_name(node)
        if name == "copy_":
            return self._copy(*node.args[:2])
        if node.kwargs.get("pin_memory"):
            raise Unsupported("its result is pinned")
        several = isinstance(example(node), list | tuple)
        results = example(node) if several else [example(node)]
        names = [each.name for each in node.target._schema.returns] or [""]
        pairs = zip(names, results, strict=True)
        layouts = [None if name in UNREAD else self._result(each) for name, each in pairs]
        arguments = self._arguments(node)
        given = zip(arguments, node.args, strict=False)
        frozen = {
            n for n, each in given if isinstance(each, torch.fx.Node) and each in self._weights
        }
        call = Call(name, arguments, layouts, node, frozen)
        if node in self._homes:
            call.home = self._parameters.get(self._homes[node])
        found = LOWERINGS[name](self._writer, call)
        if call.home is not None and call.home.written:
            self._finals[found] = self._homes[node]
        values = list(map(_shaped, found if several else [found], layouts))
        return values if several else values[0]

    def _result(self, tensor: Any) -> Layout | None:
        if not torch.is_tensor(tensor):
            return None
        if tensor.device != self._device:
            raise Unsupported(f"its result is on {tensor.device}")
        type_name(tensor.dtype)
        layout = self._symbols.layout(tensor)
        if not layout.is_dense():
            raise Unsupported("its result has gaps, or overlaps itself")
        return layout

    def _arguments(self, node: Node) -> dict[str, Any]:
        def convert(given: Any, is_size: bool) -> Any:
            if isinstance(given, list | tuple):
                return [convert(each, is_size) for each in given]
            if isinstance(given, complex):
                raise Unsupported("the notation has no complex numbers")
            if not isinstance(given, torch.fx.Node):
                return given
            if isinstance(example(given), int | float):
                return example(given)
            if is_size and not torch.is_tensor(example(given)) or self._is_size(given):
                return self._symbols.integer(example(given))
            return self._value(given)

        arguments = {}
        for i, formal in enumerate(node.target._schema.arguments):
            given = node.args[i] if i < len(node.args) else formal.default_value
            given = None if formal.name in UNREAD else node.kwargs.get(formal.name, given)
            arguments[formal.name] = convert(given, "int" in str(formal.type))
        return arguments

    def _value(self, node: Node) -> Value:
        if node not in self._values and is_view(node) and node not in self._fallbacks:
            try:
                self._values[node] = self._view(node)
            except Unsupported as reason:
                self._fallbacks[node] = str(reason)
        if node not in self._values:
            self._values[node] = self._input(node)
        return self._values[node]

    def _input(self, node: Node) -> Value:
        given, name = example(node), self._writer.fresh_name(f"in_{node.name}")
        if not torch.is_tensor(given) and type(given) not in NUMBER_TYPES:
            raise Unsupported("an argument is neither a tensor nor a number")
        dtype = NUMBER_TYPES.get(type(given)) or given.dtype
        type_name(dtype)
        if torch.is_tensor(given) and given.device == self._device:
            parameter, value, self._memories[node] = buffer(name, self._symbols.layout(given))
        elif torch.is_tensor(given) and (given.dim() > 0 or not given.is_cpu):
            raise Unsupported(f"an argument is on {given.device}")
        else:
            parameter, value = Parameter(name, dtype, None), Value(dtype, (), lambda _: name)
        self._parameters[node] = parameter
        self._writer.inputs.append(parameter)
        return value

    def _view(self, node: Node) -> Value:
        base = base_of(node, self._fallbacks)
        value, own, theirs = self._value(base), example(node), example(base)
        type_name(own.dtype)
        layout, base_layout = self._symbols.layout(own), self._symbols.layout(theirs)
        start = self._offset(own, theirs)
        if layout == base_layout and start == 0:
            return value
        if base not in self._memories:
            self._memories[base] = memory_of(value, base_layout)
        return view(reinterpreted(self._memories[base], own.dtype), layout, start)

    def _offset(self, own: Any, base: Any) -> Any:
        """In elements of the view."""
        start, origin = expression(own.storage_offset()), expression(base.storage_offset())
        if own.itemsize == base.itemsize:
            return self._symbols.distance(start - origin)
        if not isinstance(origin, int) or origin * base.itemsize % own.itemsize:
            raise Unsupported("its base starts inside an element")
        return self._symbols.distance(start - origin * base.itemsize // own.itemsize)

    def _copy(self, target: Node, source: Node) -> None:
        old, new = self._value(target), self._value(source)
        parameter = self._parameters.get(target)
        if parameter is None or parameter.shape is None:
            raise Unsupported("it updates what is no input of the device")
        if not self._symbols.layout(example(target)).is_dense():
            raise Unsupported("it updates a tensor with gaps")
        if self._finals.get(new) is target or 0 in old.shape:
            return
        if parameter.written:
            raise Unsupported("it updates a tensor twice")
        parameter.written = True
        index = self._writer.loops(old.digits).index
        self._writer.store(old.name, subscripts(old, index), new.read(index, old.dtype))

    def _export(self, node: Node, value: Value, layout: Layout) -> str:
        if 0 in layout.shape:
            return self._writer.fresh_name()
        self._writer.start(node.name)
        order = order_of(value.digits, layout.dense_order() or [])
        output = self._writer.add_output(value.dtype, [value.digits[d][i] for d, i in order])
        index = self._writer.loops(value.digits).index
        where = subscripts(stored(output.name, value.dtype, value.digits, order), index)
        self._writer.store(output.name, where, value.read(index, value.dtype))
        return output.name


def _shaped(value: Value | None, layout: Layout | None) -> Value | None:
    if value is None or layout is None:
        return None
    if 0 in layout.shape:
        return constant(0, layout.dtype, layout.shape)
    if value.dtype != layout.dtype or value.rank != len(layout.shape):
        raise Unsupported(f"it gives {layout.dtype} in {len(layout.shape)} dimensions")
    # Two symbols may be equal only by a guard.
    return (
        value if value.shape == layout.shape else Value(value.dtype, whole(layout.shape), value.at)
    )
