"""Kernels as PyTorch's custom operators."""

import itertools
import re
import threading
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import torch

from ._autograd import call_with_gradient, requires_gradient
from ._native import fingerprint
from ._shapes import evaluate
from ._signature import Parameter
from ._torch import dtype_of

if TYPE_CHECKING:
    from ._kernel import Kernel

LIBRARY = torch.library.Library("ug_tune", "FRAGMENT")
FINGERPRINT_DIGITS = 16


def _schema_type(position: int, parameter: Parameter) -> str:
    if parameter.scalar:
        return {"f": "float", "bf": "float", "bool": "bool"}.get(
            parameter.dtype.rstrip("0123456789"), "int"
        )
    return f"Tensor(a{position}!)" if parameter.output else "Tensor"


def _returned(tensors: list[Any]) -> Any:
    return tensors[0] if len(tensors) == 1 else tuple(tensors) or None


class Operator:
    """Stands for all the kernels with one name and fingerprint, and runs one for each device."""

    def __init__(self, name: str, kernel: "Kernel") -> None:
        self._info = info = kernel.info
        self._kernels = {info.on_gpu: kernel}
        self._inputs = [p for p in info.parameters if p.input]
        self._fresh = [p for p in info.parameters if p.output and not p.input]
        self._outputs = [p for p in info.parameters if p.output]
        formals = ", ".join(f"{_schema_type(i, p)} arg{i}" for i, p in enumerate(self._inputs))
        LIBRARY.define(f"{name}({formals}) -> ({', '.join(['Tensor'] * len(self._fresh))})")
        LIBRARY.impl(name, self._run, "CompositeExplicitAutograd")
        LIBRARY.impl(name, self._record, "Autograd")
        torch.library.register_fake(f"ug_tune::{name}", self._shapes, lib=LIBRARY)
        self.packet = getattr(torch.ops.ug_tune, name)

    def offer(self, kernel: "Kernel") -> None:
        """The latest runs, but a default schedule does not replace a winner."""
        info = kernel.info
        if info.tuned or not self._kernels.get(info.on_gpu, kernel).info.tuned:
            self._kernels = self._kernels | {info.on_gpu: kernel}

    def kernel_for(self, given: tuple[Any, ...]) -> "Kernel":
        kernels = self._kernels
        if len(kernels) == 1:
            return next(iter(kernels.values()))
        return kernels[any(isinstance(value, torch.Tensor) and value.is_cuda for value in given)]

    def _record(self, *given: Any) -> Any:
        if torch.is_grad_enabled() and any(map(requires_gradient, given)):
            kernel = self.kernel_for(given)
            results = call_with_gradient(kernel, given, as_operator=True).values()
            return _returned(
                [t for p, t in zip(self._outputs, results, strict=True) if not p.input]
            )
        with torch._C._AutoDispatchBelowAutograd():
            return self.packet.default(*given)

    def _run(self, *given: Any) -> Any:
        if self._info.open_ended:
            # It takes flat buffers, and a compiler may have chosen strides for what it feeds in.
            pairs = zip(self._inputs, given, strict=True)
            given = tuple(v if p.scalar or p.output else v.contiguous() for p, v in pairs)
        results = self.kernel_for(given)(*given)
        each = zip(self._outputs, results if len(self._outputs) > 1 else [results], strict=True)
        return _returned([tensor for p, tensor in each if not p.input])

    def _shapes(self, *given: Any) -> Any:
        device = next(value.device for value in given if isinstance(value, torch.Tensor))
        names = {s.name: given[s.parameter].shape[s.dimension] for s in self._info.sizes}
        names |= {"min": torch.sym_min, "max": torch.sym_max}

        def empty(parameter: Parameter) -> Any:
            shape = [evaluate(length, names) for length in parameter.lengths]
            return torch.empty(shape, dtype=dtype_of(parameter), device=device)

        return _returned([empty(parameter) for parameter in self._fresh])


_operators: dict[str, Operator] = {}
_registering = threading.RLock()


def register(kernel: "Kernel", alias: str | None) -> Callable[..., Any]:
    """An alias exists only in Python, so a traced program records the operator's own name."""
    if alias is not None and not (alias.isascii() and alias.isidentifier()):
        raise ValueError(f"`{alias}` cannot name an operator")
    stem = re.sub(r"[^A-Za-z0-9_]|^(?=[0-9]|$)", "_", kernel.info.name)
    name = f"{stem}_{fingerprint(kernel._function)[:FINGERPRINT_DIGITS]}"
    with _registering:
        if name not in _operators:
            _operators[name] = Operator(name, kernel)
        packet = _operators[name].packet

        def is_free(short: str) -> bool:
            return getattr(torch.ops.ug_tune, short, packet) is packet

        if alias is None:
            alias = next(filter(is_free, (f"{stem}_{n}" if n else stem for n in itertools.count())))
        elif not is_free(alias):
            raise ValueError(f"torch.ops.ug_tune.{alias} is taken by another kernel")
        _operators[name].offer(kernel)
        setattr(torch.ops.ug_tune, alias, packet)
    return packet.default
