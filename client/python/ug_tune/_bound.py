"""Kernels with some of their arguments given once."""

import copy
import sys
from collections.abc import Callable, Mapping
from typing import Any

from . import _native
from ._kernel import Kernel
from ._numpy import require_array
from ._signature import Step


class BoundKernel(Kernel):
    """It holds references to the arguments. A pickle has their values."""

    def __init__(self, kernel: Kernel, arguments: Mapping[str, Any]) -> None:
        self._tensors: list[Any] = []  # With those that `kernel` has bound.
        if isinstance(kernel, BoundKernel):
            kernel._follow_tensors()
            self._tensors += kernel._tensors
        self._kernel = kernel
        self._arguments = dict(arguments)
        info = kernel.info
        if unknown := arguments.keys() - {parameter.name for parameter in info.parameters}:
            raise TypeError(f"`{info.name}` has no parameter `{min(unknown)}` left to bind")
        torch = sys.modules.get("torch")
        self._device: Any = getattr(kernel, "_device", None)  # Of the tensors, if any are bound.
        values = []
        for parameter in info.parameters:
            value = arguments.get(parameter.name)
            if parameter.name in arguments and value is None:
                raise TypeError(f"`{parameter.name}` cannot be bound to None")
            if value is None or parameter.scalar:
                pass
            elif torch is not None and isinstance(value, torch.Tensor):
                from ._torch import bindable

                self._device = self._device or value.device
                self._tensors.append(value)
                value = bindable(parameter, value, self._device, info.on_gpu)
            else:
                require_array(parameter, value, info)
            values.append(value)
        self._addresses = [tensor.data_ptr() for tensor in self._tensors]
        super().__init__(_native.bind(kernel._function, values))
        if self._device is not None:
            from ._torch import TorchCaller

            call = TorchCaller(self._function, self.info, self._device).call
            self._callers = {type(None): call, sys.modules["torch"].Tensor: call}

    def __call__(self, *inputs: Any, out: Any = None, **named: Any) -> Any:
        self._follow_tensors()
        return super().__call__(*inputs, out=out, **named)

    def time_steps(self, *inputs: Any, **named: Any) -> list[Step]:
        self._follow_tensors()
        return super().time_steps(*inputs, **named)

    def _follow_tensors(self) -> None:
        """A tensor's memory is freed when it is sent to another process, or given new `data`."""
        if self._tensors and [tensor.data_ptr() for tensor in self._tensors] != self._addresses:
            vars(self).update(vars(BoundKernel(self._kernel, self._arguments)))

    def __reduce__(self) -> tuple[Callable[..., Kernel], tuple[Any, ...]]:
        return BoundKernel, (self._kernel, self._arguments)

    def __copy__(self) -> Kernel:
        return self

    def __deepcopy__(self, memo: Any) -> Kernel:
        return BoundKernel(copy.deepcopy(self._kernel, memo), copy.deepcopy(self._arguments, memo))
