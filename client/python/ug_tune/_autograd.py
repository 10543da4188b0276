"""Kernels and their operators under PyTorch's autograd."""

import weakref
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import torch

from ._gradient import Gradients, has_gradient
from ._signature import Parameter
from ._torch import refuse_gradient_of_scalar

if TYPE_CHECKING:
    from ._kernel import Kernel

Values = dict[str, Any]
_operators: "weakref.WeakKeyDictionary[Kernel, Any]" = weakref.WeakKeyDictionary()


def requires_gradient(value: Any) -> bool:
    return isinstance(value, torch.Tensor) and value.requires_grad


def _operator_of(kernel: "Kernel") -> Any:
    if kernel not in _operators:
        _operators[kernel] = kernel.torch_op()
    return _operators[kernel]


def _run(kernel: "Kernel", values: Values, as_operator: bool) -> Values:
    """Gives the outputs. What it updates in place is copied first."""
    inputs, outputs = kernel._input_names, kernel._output_names
    values = values | {name: values[name].clone() for name in outputs if name in inputs}
    results = (_operator_of(kernel) if as_operator else kernel)(*(values[n] for n in inputs))
    returned = [name for name in outputs if not (as_operator and name in inputs)]
    values.update(zip(returned, [results] if len(returned) == 1 else results or (), strict=True))
    return {name: values[name] for name in outputs}


@dataclass(frozen=True)
class _Call:
    gradients: Gradients
    inputs: tuple[str, ...]
    outputs: tuple[Parameter, ...]
    wanted: tuple[str, ...]
    as_operator: bool


class KernelFunction(torch.autograd.Function):  # type: ignore[misc]
    """It changes none of its inputs: one that the kernel updates comes back as a new tensor."""

    @staticmethod
    def forward(ctx: Any, call: _Call, *inputs: Any) -> tuple[Any, ...]:
        gradient = call.gradients.get(call.wanted, (), call.gradients.save)
        values = dict(zip(call.inputs, inputs, strict=True))
        results = _run(gradient.forward, values, call.as_operator)
        if call.as_operator:
            # A graph from torch.compile's cache names this operator without tracing the backward.
            _operator_of(gradient.backward)
        values |= {name: results[name] for name in gradient.saved}
        ctx.call, ctx.gradient = call, gradient
        ctx.names = [name for name, value in values.items() if isinstance(value, torch.Tensor)]
        ctx.numbers = {name: value for name, value in values.items() if name not in ctx.names}
        ctx.save_for_backward(*(values[name] for name in ctx.names))
        # For the same reason, a traced backward takes zeros, and needs no other kernel.
        ctx.set_materialize_grads(any(_is_traced(value) for value in inputs))
        return tuple(results[p.name] for p in call.outputs)

    @staticmethod
    def backward(ctx: Any, *incoming: Any) -> tuple[Any, ...]:
        call, gradient = ctx.call, ctx.gradient
        floats = [p for p in zip(call.outputs, incoming, strict=True) if has_gradient(p[0])]
        given = {p.name: tensor for p, tensor in floats if tensor is not None}
        if not given:
            return (None,) * (1 + len(call.inputs))
        # To be differentiated in turn, it must depend on the inputs alone.
        if torch.is_grad_enabled() or len(given) < len(floats):
            gradient = call.gradients.get(call.wanted, tuple(given), False)
        values = ctx.numbers | dict(zip(ctx.names, ctx.saved_tensors, strict=True))
        # A copy costs less than a schedule that was not tuned for the layout.
        values |= {gradient.names[name]: tensor.contiguous() for name, tensor in given.items()}
        results = _run(gradient.backward, values, call.as_operator)
        return None, *(
            results[gradient.names[n]] if n in call.wanted else None for n in call.inputs
        )


def _is_traced(value: Any) -> bool:
    return isinstance(value, torch.Tensor) and type(value) not in (torch.Tensor, torch.nn.Parameter)


def call_with_gradient(kernel: "Kernel", arguments: Sequence[Any], as_operator: bool) -> Values:
    """From the inputs, in order, to the outputs. Some input must require a gradient."""
    gradients, info = kernel._gradients, kernel._first_info
    inputs = [p for p in info.parameters if p.input]
    outputs = tuple(p for p in info.parameters if p.output)
    given = dict(zip(kernel._input_names, arguments, strict=True))
    for parameter in inputs:
        if parameter.scalar:
            refuse_gradient_of_scalar(parameter, given[parameter.name])
    if not any(has_gradient(p) for p in outputs):
        with torch.no_grad():
            results = _run(kernel, given, as_operator)
        return _stored(outputs, given, results.values())
    if info.open_ended:
        # Its buffers are flat, and may be longer than it needs.
        for p in (p for p in inputs if not p.scalar):
            flat = given[p.name].view(-1) if p.output else given[p.name].reshape(-1)
            given[p.name] = flat[: p.shape[0]]
    wanted = tuple(p.name for p in inputs if has_gradient(p) and requires_gradient(given[p.name]))
    call = _Call(gradients, kernel._input_names, outputs, wanted, as_operator)
    # The backward kernel reads the old contents of what is updated in place.
    old = [given[p.name].clone() if p.output else given[p.name] for p in inputs]
    return _stored(outputs, given, KernelFunction.apply(call, *old))


def _stored(outputs: Iterable[Parameter], given: Values, results: Iterable[Any]) -> Values:
    pairs = zip(outputs, results, strict=True)
    return {p.name: given[p.name].copy_(new) if p.input else new for p, new in pairs}
