"""The callable that tuning gives."""

import os
import sys
import time
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from . import _native
from ._gradient import Gradient, Gradients, NeedsGradient, names_in
from ._numpy import NumpyCaller
from ._signature import Info, Step, describe


class Kernel:
    """Called with its inputs, it gives its outputs: one array or tensor, or a tuple of them.

    Nothing is copied. A buffer on both sides of `->` is updated in place, and returned too.
    Several threads may call it at once.
    """

    def __init__(self, function: object) -> None:
        self._function = function
        self._first_info = self.info
        parameters = self._first_info.parameters
        self._gradients = Gradients(function, parameters)
        self._input_names = tuple(p.name for p in parameters if p.input)
        self._output_names = tuple(p.name for p in parameters if p.output)
        self._inputs = [i for i, p in enumerate(parameters) if p.input]
        self._results = [i for i, p in enumerate(parameters) if p.output]
        self._fresh = [i for i in self._results if i not in self._inputs]
        self._in_order = self._inputs == list(range(len(self._inputs)))
        self._blank = [None] * (len(parameters) - len(self._inputs))
        buffers = [i for i in self._inputs + self._fresh if not parameters[i].scalar]
        self._first_buffer = buffers[0] if buffers else None
        # By the type of the first buffer.
        self._callers: dict[type, Callable[..., Any]] = {}

    @property
    def info(self) -> Info:
        """The parameters, and the schedule and times of the code that a call would run now."""
        return describe(self._function)

    def __repr__(self) -> str:
        info = self.info
        state = f"{info.time_us:.4g} us on {info.device}" if info.tuned else "default schedule"
        return f"<ug_tune.Kernel {info.name}: {state}>"

    def __call__(self, *inputs: Any, out: Any = None, **named: Any) -> Any:
        """`out` takes the outputs that are not also inputs: one, or a tuple of them."""
        if named or len(inputs) != len(self._inputs) or not self._in_order:
            arguments = self._arrange(inputs, named)
        else:
            arguments = [*inputs, *self._blank]
        if out is not None:
            given = out if isinstance(out, tuple | list) else (out,)
            if len(given) != len(self._fresh):
                raise TypeError(f"`out` needs {len(self._fresh)} buffers, not {len(given)}")
            for n, position in enumerate(self._fresh):
                arguments[position] = given[n]
        kind = type(None if self._first_buffer is None else arguments[self._first_buffer])
        try:
            (self._callers.get(kind) or self._caller_for(kind))(arguments)
        except NeedsGradient:
            if out is not None:
                raise ValueError("`out` cannot be given where a gradient is required") from None
        else:
            results = self._results
            return (
                arguments[results[0]] if len(results) == 1 else tuple(arguments[i] for i in results)
            )
        from ._autograd import call_with_gradient

        outputs = tuple(
            call_with_gradient(self, [arguments[i] for i in self._inputs], False).values()
        )
        return outputs[0] if len(outputs) == 1 else outputs

    @property
    def saves(self) -> bool:
        """Whether autograd keeps small reductions for the backward pass, as it does by default."""
        return self._gradients.save

    @saves.setter
    def saves(self, value: bool) -> None:
        self._gradients.save = value

    def gradient(
        self,
        wanted: Iterable[str] | None = None,
        *,
        given: Iterable[str] | None = None,
        save: bool | None = None,
        budget: float | None = None,
    ) -> Gradient:
        """The kernels that autograd runs for the gradients of the `wanted` inputs.

        Those of the `given` outputs are taken. None means every buffer of floats. With a `budget`,
        each kernel is tuned for that many seconds, unless the cache has its winner.
        """
        search = None if budget is None else {"budget": budget}
        save = self.saves if save is None else save
        return self._gradients.get(names_in(wanted), names_in(given), save, search)

    def bind(self, /, **arguments: Any) -> "Kernel":
        """The kernel of the parameters that are left. It holds on to these arguments.

        Once every `const` parameter is bound, the first call packs those, and they must not change.
        Other buffers are read and written where they lie, and are not returned.
        """
        from ._bound import BoundKernel

        return BoundKernel(self, arguments)

    def time_steps(self, *inputs: Any, **named: Any) -> list[Step]:
        """Calls it once on the CPU, and gives the time of each step in place of the outputs."""
        info = self.info
        if info.on_gpu:
            raise ValueError("steps are timed only on a CPU; on a GPU, use torch.profiler")
        arguments = self._arrange(inputs, named)
        kind = type(None if self._first_buffer is None else arguments[self._first_buffer])
        steps = (self._callers.get(kind) or self._caller_for(kind))(arguments, _native.time_steps)
        return [Step(name, info.parts[i] if i >= 0 else None, us) for name, i, us in steps]

    def wait(self, timeout: float | None = None) -> bool:
        """True once a background search is over. If that failed, this raises its error."""
        end = time.monotonic() + (float("inf") if timeout is None else timeout)
        # In short steps, so that Ctrl-C works.
        while not _native.wait(self._function, min(0.1, end - time.monotonic())):
            if time.monotonic() >= end:
                return False
        return True

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes one file for `ug_tune.load`, with the code of every layout built so far."""
        _native.save(self._function, os.fsencode(path))

    def __getstate__(self) -> bytes:
        return _native.serialize(self._function)

    def __setstate__(self, state: bytes) -> None:
        Kernel.__init__(self, _native.deserialize(state))

    def __copy__(self) -> "Kernel":
        return self._gradients.kernel()

    def __deepcopy__(self, memo: object) -> "Kernel":
        """Nothing can change its code, so copies share that."""
        return self.__copy__()

    def torch_op(self, name: str | None = None) -> Callable[..., Any]:
        """Registers it as `torch.ops.ug_tune.NAME`, which torch.compile and torch.export can trace.

        The operator returns just the outputs that are not also inputs. Its own name ends in a hash
        of what it computes, and so is the same in every process.
        """
        from ._operators import register

        return register(self, name)

    def _arrange(self, inputs: tuple[Any, ...], named: dict[str, Any]) -> list[Any]:
        info, names = self._first_info, self._input_names
        if len(inputs) > len(names) or named.keys() != set(names[len(inputs) :]):
            raise TypeError(f"`{info.name}` takes the inputs ({', '.join(names)})")
        given = dict(zip(names, inputs, strict=False)) | named
        return [given.get(parameter.name) for parameter in info.parameters]

    def _caller_for(self, kind: type) -> Callable[..., Any]:
        info = self.info
        torch = sys.modules.get("torch")
        if (
            kind is type(None)
            and info.on_gpu
            or torch is not None
            and issubclass(kind, torch.Tensor)
        ):
            from ._torch import TorchCaller

            self._callers[kind] = TorchCaller(self._function, info).call
        elif kind is type(None) or issubclass(kind, np.ndarray):
            self._callers[kind] = NumpyCaller(self._function, info).call
        else:
            name = info.parameters[self._first_buffer or 0].name
            raise TypeError(f"`{name}` is a {kind.__name__}, and needs a numpy array or a tensor")
        return self._callers[kind]
