"""A kernel's gradient, as text and as kernels."""

import threading
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any

from . import _native
from ._signature import Parameter, describe

if TYPE_CHECKING:
    from ._kernel import Kernel

# From notation text and the keywords of `tune` to a kernel.
Build = Callable[..., "Kernel"]


class NeedsGradient(ValueError):
    """A plain launch met a tensor that requires a gradient."""


def has_gradient(parameter: Parameter) -> bool:
    return "f" in parameter.dtype and not parameter.scalar


def names_in(names: Iterable[str] | str | None) -> tuple[str, ...]:
    """None is the API's empty list, which means all."""
    if names is None:
        return ()
    listed = (names,) if isinstance(names, str) else tuple(names)
    if not listed:
        raise ValueError("name at least one buffer, or give None for all")
    return listed


class Gradient:
    """The two kernels that autograd runs. Each is built when it is first asked for.

    `backward` takes the inputs, then the outputs of `forward` that `saved` names, and then the
    outputs' gradients. `names` has the name there of each buffer's gradient.
    """

    def __init__(
        self,
        owner: "Gradients",
        choice: tuple[tuple[str, ...], tuple[str, ...], bool],
        build: Build,
    ) -> None:
        self._owner = owner
        function = owner.function
        self._build = build
        self._kernels: dict[str, Kernel] = {}
        self._lock = threading.Lock()
        self._options = _native.source(function)
        self.text, self._forward_text, self.saved, names = _native.differentiate(
            self._options["server"], function, *choice
        )
        self.names = dict(names)

    @property
    def forward(self) -> "Kernel":
        return self._kernel(self._forward_text)

    @property
    def backward(self) -> "Kernel":
        return self._kernel(self.text)

    def _kernel(self, text: str) -> "Kernel":
        with self._lock:
            if text not in self._kernels:
                self._kernels[text] = self._built(text)
            return self._kernels[text]

    def _built(self, text: str) -> "Kernel":
        if not text:
            return self._owner.kernel()
        parameters = describe(self._owner.function).parameters
        is_forward = text is self._forward_text
        strides = {p.name: p.strides for p in parameters if p.strides and (p.input or is_forward)}
        return self._build(text, strides=strides, **self._options)


class Gradients:
    """Those of one kernel that have been asked for. Its copies share them."""

    def __init__(self, function: object, parameters: Iterable[Parameter]) -> None:
        self.function = function
        floats = [p for p in parameters if has_gradient(p)]
        self._inputs = [p.name for p in floats if p.input]
        self._outputs = [p.name for p in floats if p.output]
        self.save = True
        # The keywords of the search that gave the kernel, if one did.
        self.search: dict[str, Any] | None = None
        self._known: dict[tuple[Any, ...], Gradient] = {}

    def kernel(self) -> "Kernel":
        """Another copy."""
        from ._kernel import Kernel

        copy = Kernel(self.function)
        copy._gradients = self
        return copy

    def get(
        self,
        wanted: tuple[str, ...],
        given: tuple[str, ...],
        save: bool,
        search: dict[str, Any] | None = None,
    ) -> Gradient:
        """An empty list means all. A search replaces what was known."""
        key = tuple(sorted(wanted or self._inputs)), tuple(sorted(given or self._outputs)), save
        if search is None and key in self._known:
            return self._known[key]
        gradient = Gradient(self, key, _builder(search or self.search))
        if search is not None:
            _ = gradient.forward, gradient.backward  # The searches happen now.
        self._known[key] = gradient
        return gradient


def _builder(search: dict[str, Any] | None) -> Build:
    from ._tuning import compile, tune

    def build(text: str, **options: Any) -> "Kernel":
        if search is None:
            return compile(text, schedule="best", **options)
        return tune(text, **options, **search)

    return build
