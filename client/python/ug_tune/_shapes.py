"""The shapes that a call's buffers must have."""

import ast
import math
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NoReturn

from ._native import at_sizes
from ._signature import Info, Parameter

# A position among the arguments, its parameter, its array type and its shape.
Buffer = tuple[int, Parameter, Any, tuple[int, ...]]
MOST_REMEMBERED = 4096


class Shapes:
    """Remembers them for the sizes that it has seen, so that a call evaluates nothing."""

    def __init__(self, function: object, info: Info, dtype_of: Callable[[Parameter], Any]) -> None:
        self._function = function
        self._info = info
        self._dtype_of = dtype_of
        self._homes = [(size.parameter, size.dimension) for size in info.sizes]
        self._known: dict[tuple[int, ...], tuple[list[Buffer], int]] = {}
        # What `of` gives, if that is always the same.
        self.fixed = None
        if not info.sizes:
            self.fixed = self._buffers([p.shape for p in info.parameters]), info.workspace_bytes

    def of(self, arguments: Sequence[Any]) -> tuple[list[Buffer], int]:
        """The buffers, and the workspace's bytes."""
        try:
            # A comprehension would cost a call of its own.
            sizes: tuple[int, ...] = ()
            for i, dimension in self._homes:
                sizes += (arguments[i].shape[dimension],)
        except (AttributeError, IndexError):
            self._refuse_homes(arguments)
        known = self._known.get(sizes)
        if known is None:
            if len(self._known) >= MOST_REMEMBERED:
                self._known.clear()
            shapes, workspace_bytes = at_sizes(self._function, sizes)
            known = self._known[sizes] = self._buffers(shapes), workspace_bytes
        return known

    def require(self, buffer: Buffer, arguments: Sequence[Any]) -> None:
        position, parameter, _, wanted = buffer
        shape = tuple(arguments[position].shape)
        if self._info.open_ended:
            if math.prod(shape) < math.prod(wanted):
                raise ValueError(
                    f"`{parameter.name}` has {math.prod(shape)} elements, "
                    f"and needs at least {math.prod(wanted)}"
                )
        elif shape != wanted:
            raise ValueError(
                f"`{parameter.name}` has the shape {shape}, and {self._need(buffer, arguments)}"
            )

    def _need(self, buffer: Buffer, arguments: Sequence[Any]) -> str:
        _, parameter, _, wanted = buffer
        if all(length.isdigit() for length in parameter.lengths):
            return f"the kernel was tuned for {wanted}; tune it with other `sizes`"
        reasons = " and ".join(
            f"{size.name} = {arguments[size.parameter].shape[size.dimension]} "
            f"from `{self._info.parameters[size.parameter].name}`"
            for size in self._info.sizes
        )
        return f"needs ({', '.join(parameter.lengths)}), with {reasons}"

    def _buffers(self, shapes: Sequence[tuple[int, ...]]) -> list[Buffer]:
        parameters = enumerate(self._info.parameters)
        return [(i, p, self._dtype_of(p), shapes[i]) for i, p in parameters if not p.scalar]

    def _refuse_homes(self, arguments: Sequence[Any]) -> NoReturn:
        i = next(i for i, dim in self._homes if len(getattr(arguments[i], "shape", ())) <= dim)
        parameter, value = self._info.parameters[i], arguments[i]
        if not hasattr(value, "shape"):
            raise TypeError(
                f"`{parameter.name}` is a {type(value).__name__}, "
                "and needs a numpy array or a tensor"
            ) from None
        raise ValueError(
            f"`{parameter.name}` has the shape {tuple(value.shape)}, "
            f"and needs ({', '.join(parameter.lengths)})"
        ) from None


def evaluate(length: str, names: Mapping[str, Any]) -> Any:
    """A length of a parameter, from sizes that may be symbols. `names` has min and max too."""

    def quotient(a: Any, b: Any) -> Any:
        if b == 0:
            return 0
        return a // b if (a >= 0) == (b > 0) else -(-a // b)

    def value(node: ast.expr) -> Any:
        match node:
            case ast.Name(name):
                return names[name.removeprefix("_")]
            case ast.Call(function, [left, right]):
                return value(function)(value(left), value(right))
            case ast.BinOp(left, operator, right):
                a, b = value(left), value(right)
                match operator:
                    case ast.Add():
                        return a + b
                    case ast.Sub():
                        return a - b
                    case ast.Mult():
                        return a * b
                    case ast.Div():
                        return quotient(a, b)
                return 0 if b == 0 else a - b * quotient(a, b)
        return ast.literal_eval(node)

    # A size may be named as one of Python's keywords.
    return value(ast.parse(re.sub(r"\b(?=[A-Za-z_])", "_", length), mode="eval").body)
