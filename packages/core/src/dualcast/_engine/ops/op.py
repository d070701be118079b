"""The base of the primitives with one output."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from dualcast._base.types import Value
from dualcast._engine.levels import Tracer, bind
from dualcast._ir.primitive import Params, Primitive, Pullback


class Op(Primitive):
    """A primitive with one output, applied by calling it. As it stands, it has no derivative."""

    #: ``afterwards(primitive, out, args, params)`` gives what a call returns in place of a traced
    #: ``out``, if an operand is a magnitude (see ``magnitudes.py``). Replaying a graph skips it.
    afterwards: Callable[..., Value] | None = None
    #: Its output is a magnitude, so it calls ``afterwards`` whatever the operands are.
    is_length = False

    def __call__(self, *args: Value, **params: Any) -> Value:
        out = bind(self, args, params)[0]
        return out if self.afterwards is None else self._followed(out, args, params)

    def _followed(self, out: Value, args: Sequence[Value], params: Params) -> Value:
        for arg in args:
            if self.is_length or hasattr(arg, "magnitude"):
                hook: Any = self.afterwards
                return hook(self, out, args, params) if isinstance(out, Tracer) else out
        return out

    def jvp(
        self, primals: Sequence[Value], tangents: Sequence[Value | None], params: Params
    ) -> tuple[Sequence[Value], Sequence[Value | None]]:
        return bind(self, primals, params), [None]

    def vjp(
        self, primals: Sequence[Value], active: Sequence[bool], params: Params
    ) -> tuple[Sequence[Value], Sequence[bool], Pullback]:
        return bind(self, primals, params), [False], lambda _: [None] * len(active)
