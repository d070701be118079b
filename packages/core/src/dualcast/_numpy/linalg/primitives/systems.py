"""Linear systems and inverses."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from dualcast._base.types import ArrayType, Value, broadcast_shapes
from dualcast._control.analysis.linearity import LINEAR_IN
from dualcast._engine.ops.structure import broadcast_to, move_axis, reshape_to
from dualcast._numpy.linalg.primitives.calls import Linearized, Reversed, Values
from dualcast._numpy.linalg.primitives.matrices import MatrixCall, adjoint, product


class Solve(MatrixCall):
    """``solve(a, b)``, where ``b`` is a stack of matrices too. A singular ``a`` raises."""

    refuses = True

    def types(self, a: ArrayType, b: ArrayType) -> list[ArrayType]:
        return [b]

    def linearize(self, a: Value, b: Value) -> Linearized:
        (x,) = self(a, b)

        def push(da: Value | None, db: Value | None) -> list[Value]:
            if da is not None:
                db = -product(da, x) if db is None else db - product(da, x)
            return self(a, db)

        return [x], push

    def reverse(self, args: Sequence[Value], active: Sequence[bool], **options: Any) -> Reversed:
        a, (x,) = args[0], self(*args)

        def pullback(cts: Sequence[Value]) -> list[Value | None]:
            (of_b,) = self(adjoint(a), cts[0])
            return [product(-of_b, adjoint(x)) if active[0] else None, of_b]

        return [x], pullback

    def batch_rule(self, args: Sequence[Value], batched: Sequence[bool], **options: Any) -> Values:
        return [solution(*args)]


class Inverse(MatrixCall):
    """``inv(a)``. A singular ``a`` raises."""

    refuses = True

    def linearize(self, a: Value) -> Linearized:
        (x,) = self(a)
        return [x], lambda da: [-product(x, da, x)]

    def reverse(self, args: Sequence[Value], active: Sequence[bool], **options: Any) -> Reversed:
        (x,) = self(*args)
        return [x], lambda cts: [-product(adjoint(x), cts[0], adjoint(x))]


solve, inv = Solve("solve"), Inverse("inv")
LINEAR_IN[solve] = 1


def solution(a: Value, b: Value) -> Value:
    """``solve`` for stacks that broadcast. Axes that only ``b`` has cost no more factorisations."""
    lead = broadcast_shapes([a.shape[:-2], b.shape[:-2]], "solve, in its leading axes,")
    extra, (n, k) = len(lead) + 2 - len(a.shape), b.shape[-2:]
    own, count = lead[extra:], math.prod(lead[:extra])
    a, b = broadcast_to(a, (*own, n, n)), broadcast_to(b, (*lead, n, k))
    if not extra:
        return solve(a, b)[0]
    side_by_side = move_axis(reshape_to(b, (count, *own, n, k)), 0, len(own) + 1)
    (x,) = solve(a, reshape_to(side_by_side, (*own, n, count * k)))
    return reshape_to(move_axis(reshape_to(x, side_by_side.shape), len(own) + 1, 0), b.shape)
