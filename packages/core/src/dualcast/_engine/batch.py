"""Batching, for ``vmap``: each tracer holds an array with a hidden batch axis in front."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from dualcast._base.types import Value, type_of
from dualcast._engine.levels import Level, Tracer
from dualcast._engine.ops.structure import repeated
from dualcast._ir.primitive import Params, Primitive


class BatchValue(Tracer):
    __slots__ = fields = ("stack",)

    def __init__(self, level: Level, stack: Value) -> None:
        self.level, self.shape, self.dtype = level, stack.shape[1:], stack.dtype
        self.stack = stack

    def stored(self) -> Value:
        return self.stack


class BatchLevel(Level):
    name = "vmap"
    allows_overwriting = True

    def __init__(self, size: int) -> None:
        super().__init__()
        self.size = size

    def join(self, values: Sequence[Value], batched: Sequence[bool]) -> list[Value]:
        return [BatchValue(self, v) if flag else v for v, flag in zip(values, batched)]

    def split(self, values: Sequence[Value]) -> tuple[list[Value], list[bool]]:
        batched = [self.owns(value) for value in values]
        return [v.stack if flag else v for v, flag in zip(values, batched)], batched

    def stacked(self, value: Value) -> Value:
        """The value with the batch axis in front. One that is not batched is repeated along it."""
        return value.stack if self.owns(value) else repeated(value, self.size)

    def process(self, primitive: Primitive, args: Sequence[Value], params: Params) -> list[Value]:
        if primitive.on_backend:
            # Asked here so that an error shows the shapes that the user's function sees.
            primitive.infer([type_of(arg) for arg in args], params)
        return self.join(*primitive.batch(*self.split(args), params))


def batch_call(
    function: Callable[..., Sequence[Value]],
    args: Sequence[Value],
    batched: Sequence[bool],
    size: int,
) -> tuple[list[Value], list[bool]]:
    """Apply a flat function to a whole batch. Gives its outputs, and which are batched."""
    with BatchLevel(size) as level:
        return level.split(function(*level.join(args, batched)))
