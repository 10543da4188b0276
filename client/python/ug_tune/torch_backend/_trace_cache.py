"""Keeps the programs of inference graphs in AOTAutograd's own cache.

Its tracing takes about as long as Dynamo's, and a hit skips that and the translation.
"""

import contextlib
import contextvars
import functools
import hashlib
import pickle
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import torch
from torch._functorch import config
from torch._functorch._aot_autograd.autograd_cache import BypassAOTAutogradCache
from torch._functorch.aot_autograd import SerializableAOTDispatchCompiler
from torch._inductor.output_code import OutputCode

from ._graph import Graph
from ._program import Program

Load = Callable[[Program], Graph]
_load: contextvars.ContextVar[Load] = contextvars.ContextVar("load")


class Entry(OutputCode):  # type: ignore[misc]
    def __init__(self, program: Program) -> None:
        self._boxed_call = True
        self._pickled: bytes | None = None
        # Such as one with a function of the user's, which is then traced each time.
        with contextlib.suppress(pickle.PicklingError, TypeError, AttributeError):
            self._pickled = pickle.dumps(program)
        self._graph: Any = _load.get()(program)

    def __call__(self, inputs: list[Any]) -> Any:
        return self._graph(inputs)

    def prepare_for_serialization(self) -> None:
        if self._pickled is None:
            raise BypassAOTAutogradCache("ug_tune cannot pickle the graph's program")
        self._graph = None

    def post_compile(self, *_: Any) -> None:
        if self._graph is None and self._pickled is not None:
            self._graph = _load.get()(pickle.loads(self._pickled))


@functools.cache
def _tag() -> str:
    """Sets our entries apart from Inductor's, and from those of other versions of this package."""
    sources = sorted(Path(__file__).parent.rglob("*.py"))
    return f"ug_tune {hashlib.sha256(b''.join(map(Path.read_bytes, sources))).hexdigest()}"


@contextlib.contextmanager
def cached(translate: Callable[[Any], Program], load: Load, freeze: bool) -> Iterator[Any]:
    """Gives the compiler for `aot_autograd`. On a hit, only `load` is called."""
    token = _load.set(load)
    tag = f"{torch.compiler.config.cache_key_tag} {_tag()} {freeze}"
    try:
        with (
            config.patch(bundled_autograd_cache=True),
            torch.compiler.config.patch(cache_key_tag=tag),
        ):
            yield SerializableAOTDispatchCompiler(Entry, lambda graph, _: Entry(translate(graph)))
    finally:
        _load.reset(token)
