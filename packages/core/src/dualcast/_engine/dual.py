"""Forward mode: each value carries its tangent."""

from __future__ import annotations

from collections.abc import Sequence

from dualcast._base.types import Value, type_of
from dualcast._engine.levels import Level, PrimalTracer
from dualcast._engine.ops.higher_order import all_sum
from dualcast._ir.graph import involves
from dualcast._ir.primitive import Params, Primitive


class DualValue(PrimalTracer):
    __slots__ = ("tangent",)
    fields = ("primal", "tangent")

    def __init__(self, level: Level, primal: Value, tangent: Value) -> None:
        self.level, self.shape, self.dtype = level, primal.shape, primal.dtype
        self.primal, self.tangent = primal, tangent


class DualLevel(Level):
    name = "forward-mode differentiation"
    differentiates = allows_overwriting = True
    #: Whether a tangent may have been added to those of other processes.
    communicated = False

    def join(self, primal: Value, tangent: Value | None) -> Value:
        return primal if tangent is None else DualValue(self, primal, tangent)

    def split(self, values: Sequence[Value]) -> tuple[list[Value], list[Value | None]]:
        """Primals and tangents, with None for the values that this level does not follow."""
        pairs = [(v.primal, v.tangent) if self.owns(v) else (v, None) for v in values]
        return [pair[0] for pair in pairs], [pair[1] for pair in pairs]

    def process(self, primitive: Primitive, args: Sequence[Value], params: Params) -> list[Value]:
        if not primitive.on_backend and not self.communicated:
            self.communicated = involves(primitive, params, all_sum)
        if self.watch and (taken := self.watch.intercept(primitive, args, params)) is not None:
            return taken
        outs, tangents = primitive.jvp(*self.split(args), params)
        for out, tangent in zip(outs, tangents):
            assert tangent is None or type_of(tangent) == type_of(out), (
                f"the rule of {primitive} gave a {type_of(tangent)} tangent for {type_of(out)}"
            )
        return [self.join(out, tangent) for out, tangent in zip(outs, tangents)]
