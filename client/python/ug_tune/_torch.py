"""Calls on PyTorch tensors."""

from collections.abc import Callable
from typing import Any

import torch

from ._gradient import NeedsGradient
from ._native import launch
from ._numpy import DTYPES
from ._shapes import Buffer, Shapes
from ._signature import Info, Parameter

TORCH_ALIGNMENT = 64


def dtype_of(parameter: Parameter) -> Any:
    return torch.bfloat16 if parameter.dtype == "bf16" else getattr(torch, DTYPES[parameter.dtype])


def _require_tensor(parameter: Parameter, tensor: Any, device: Any) -> None:
    """Of any shape."""
    name, dtype = parameter.name, dtype_of(parameter)
    if not isinstance(tensor, torch.Tensor):
        raise TypeError(f"`{name}` is a {type(tensor).__name__}, and needs a tensor")
    if tensor.dtype != dtype:
        raise TypeError(f"`{name}` holds {tensor.dtype}, and needs {dtype}")
    if tensor.device != device:
        raise ValueError(f"`{name}` is on {tensor.device}, and the kernel runs on {device}")


def bindable(parameter: Parameter, tensor: Any, device: Any, on_gpu: bool) -> Any:
    """What _native.bind takes for a tensor. `device` is that of the first one bound."""
    if device.type != (kind := "cuda" if on_gpu else "cpu"):
        device = torch.device(kind)
    _require_tensor(parameter, tensor, device)
    if tensor.is_neg():
        raise ValueError(f"`{parameter.name}` is a negated view, and cannot be bound: copy it")
    return tensor.data_ptr(), tensor.shape, () if tensor.is_contiguous() else tensor.stride()


def refuse_gradient_of_scalar(parameter: Parameter, value: Any) -> None:
    if isinstance(value, torch.Tensor) and value.requires_grad and torch.is_grad_enabled():
        raise ValueError(
            f"`{parameter.name}` is passed by value, so it gets no gradient: "
            f"declare it as `{parameter.name}: {parameter.dtype}[]`"
        )


class TorchCaller:
    def __init__(self, function: object, info: Info, gpu: Any = None) -> None:
        self._gpu = gpu  # That of the bound tensors, if any.
        self._function = function
        self._info = info
        self._shapes = Shapes(function, info, dtype_of)
        # Those whose shapes the launch needs, even if they are dense.
        self._shaped = {size.parameter for size in info.sizes}
        self._shaped |= {i for i, p in enumerate(info.parameters) if p.strides}
        self._scalars = [(i, p) for i, p in enumerate(info.parameters) if p.scalar]
        self._cpu = torch.device("cpu")

    def call(self, arguments: list[Any], launch: Callable[..., Any] = launch) -> Any:
        """Fills in the outputs that are None."""
        on_gpu = self._info.on_gpu
        device = self._gpu or self._gpu_of(arguments) if on_gpu else self._cpu
        values = arguments.copy()
        buffers, size = self._shapes.fixed or self._shapes.of(arguments)
        for i, scalar in self._scalars:
            refuse_gradient_of_scalar(scalar, arguments[i])
        for buffer in buffers:
            i, parameter, dtype, shape = buffer
            tensor = arguments[i]
            dense = True
            if tensor is None and not parameter.input:
                tensor = arguments[i] = self._allocate(buffer, device)
            else:
                if not (
                    isinstance(tensor, torch.Tensor)
                    and tensor.dtype is dtype
                    and tensor.shape == shape
                    and (tensor.device == device if on_gpu else tensor.is_cpu)
                    and not (tensor.requires_grad and torch.is_grad_enabled())
                    and not tensor.is_neg()
                ):
                    self._examine(buffer, device, arguments)
                    # The memory of a view such as z.conj().imag holds its values' negations.
                    tensor = arguments[i] = tensor.resolve_neg()
                dense = tensor.is_contiguous()
                if parameter.output and not tensor.is_inference():
                    torch.autograd.graph.increment_version(tensor)
            values[i] = tensor.data_ptr()
            if not dense or i in self._shaped:
                values[i] = values[i], tensor.shape, () if dense else tensor.stride()
        if not on_gpu:
            return launch(self._function, values)
        stream = torch.cuda.current_stream(device).cuda_stream
        # From PyTorch's allocator, which is quicker than the driver's and knows of graph capture.
        workspace = torch.empty(size, dtype=torch.uint8, device=device) if size else None
        address = 0 if workspace is None else workspace.data_ptr()
        return launch(self._function, values, stream, device.index, address, size)

    def _gpu_of(self, arguments: list[Any]) -> Any:
        for value in arguments:
            if isinstance(value, torch.Tensor) and value.is_cuda:
                return value.device
        return torch.device("cuda", torch.cuda.current_device() if torch.cuda.is_available() else 0)

    def _allocate(self, buffer: Buffer, device: Any) -> Any:
        _, parameter, dtype, shape = buffer
        make = torch.zeros if parameter.partly_written else torch.empty
        alignment = self._info.alignment
        if alignment <= TORCH_ALIGNMENT or self._info.on_gpu:
            return make(shape, dtype=dtype, device=device)
        count = torch.Size(shape).numel()
        room = make(count + alignment, dtype=dtype, device=device)
        return room[-room.data_ptr() % alignment // dtype.itemsize :][:count].view(shape)

    def _examine(self, buffer: Buffer, device: Any, arguments: list[Any]) -> None:
        i, parameter, _, _ = buffer
        name, tensor = parameter.name, arguments[i]
        _require_tensor(parameter, tensor, device)
        self._shapes.require(buffer, arguments)
        if parameter.output and tensor.is_neg():
            raise ValueError(f"`{name}` is an output, and cannot be a negated view")
        if tensor.requires_grad and torch.is_grad_enabled():
            raise NeedsGradient(
                f"`{name}` requires a gradient, which this call does not give: use torch.no_grad()"
            )
