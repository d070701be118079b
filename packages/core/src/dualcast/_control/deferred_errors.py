"""Errors that depend on values, and so may have to wait until a graph runs."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np

from dualcast._backend.places import Resident, on_host
from dualcast._base.errors import DualcastError, user_line
from dualcast._base.types import ArrayType, Shape, Value, broadcast_shapes
from dualcast._engine.levels import Tracer, bind
from dualcast._engine.ops.higher_order import check
from dualcast._engine.ops.op import WithoutDerivative
from dualcast._engine.ops.reductions import any_
from dualcast._engine.ops.scalar import bitwise_and
from dualcast._engine.ops.structure import aligned
from dualcast._ir.primitive import Batched, Params


@dataclasses.dataclass(frozen=True)
class Failure:
    """The ``report`` of a ``check``. The failing element's details fill the ``{}`` in the cause."""

    kind: type[DualcastError]
    cause: str
    fix: str
    where: str | None = None

    def __call__(self, index: Shape, *details: Any) -> DualcastError:
        return self.kind(self.cause.format(*details), self.fix, self.where)

    def __repr__(self) -> str:
        return self.kind.__name__


def require_none(failed: Value, failure: Failure, *details: Value) -> None:
    """Raise if any element has failed: now if that is known, else when the graph runs."""
    operands = [failed, *details]
    if any(isinstance(x, Tracer) for x in operands):
        bind(check, operands, {"report": dataclasses.replace(failure, where=user_line())})
    else:
        check.evaluate(operands, {"report": failure})


class Outputless(WithoutDerivative):
    """A primitive without outputs. Its first operand is a mask, and all broadcast together."""

    def infer(self, types: Sequence[ArrayType], params: Params) -> list[ArrayType]:
        return []

    def batch(self, args: Sequence[Value], batched: Sequence[bool], params: Params) -> Batched:
        return bind(self, aligned(args, batched), params), []

    def masked(self, mask: Value, args: Sequence[Value], params: Params) -> list[Value]:
        return bind(self, [bitwise_and(args[0], mask), *args[1:]], params)


@check.define
class _CheckRules(Outputless):
    def evaluate(self, args: Sequence[Value], params: Params) -> list[Value]:
        if not (any_(args[0]) if type(args[0]) is Resident else args[0].any()):
            return []
        shape = broadcast_shapes([arg.shape for arg in args], "check")
        failed, *details = [np.broadcast_to(on_host(arg), shape) for arg in args]
        if not failed.size:
            return []
        index = tuple(map(int, np.unravel_index(np.argmax(failed), shape)))
        raise params["report"](index, *[detail[index] for detail in details])
