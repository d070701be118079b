"""The base of the peephole rewrite rules, which match on how their operands were made.

A rule gives a simpler value, or None. It builds that value by binding primitives, which are
simplified in turn.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from dualcast._base.types import Value
from dualcast._engine.ops.structure import broadcast
from dualcast._ir.primitive import Params, Primitive

#: How far a rule looks into nested selects or updates. It keeps the pass linear and shallow.
DEPTH = 8


class Producer(NamedTuple):
    """The operation that made a value."""

    primitive: Primitive
    args: list[Value]
    params: Params


class RewriteRules:
    def __init__(self, source: Callable[[Value], Producer | None]) -> None:
        self._source = source
        #: How deeply rules are nested, since a rule's result triggers further rules.
        self._depth = 0

    def _operands(self, value: Value, primitive: Primitive) -> list[Value] | None:
        source = self._source(value)
        return source.args if source and source.primitive is primitive else None

    def _before_broadcast(self, value: Value) -> Value:
        return (self._operands(value, broadcast) or [value])[0]
