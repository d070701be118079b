"""Checks the comparisons whose values were unknown while differentiating, as in ``jit(grad(f))``.

The function is staged once more, and its graph is audited as that of ``grad(jit(f))`` would be.
This is done only if it has a loop or a ``cond`` that could show a sign of a wrong slope.
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from dualcast._base.types import Value, type_of
from dualcast._checks.eager.unseen import marked
from dualcast._checks.marks import branched
from dualcast._checks.slope_watch import ForwardWatch, ReverseWatch, Watch
from dualcast._checks.staged.probes import constants
from dualcast._control.calls import bind_call
from dualcast._engine.dual import DualLevel
from dualcast._engine.guards.rollback import Rollback
from dualcast._engine.ops.higher_order import all_sum
from dualcast._engine.stage import StageLevel
from dualcast._engine.tape import TapeLevel
from dualcast._ir.graph import Graph
from dualcast._ir.primitive import Derivatives


class Restaged(NamedTuple):
    """A function's graph with marks. Its results are dropped, so only its checks remain."""

    graph: Graph
    inputs: list[Value]
    captured: list[Value]

    def _call(self, tracers: Sequence[Value]) -> list[Value]:
        return bind_call(self.graph, [*tracers, *self.captured], "checkpoint")

    def require_sound_tangents(self, tangents: Derivatives) -> None:
        with DualLevel() as level, ForwardWatch(level) as watch:
            outs = self._call([*map(level.join, self.inputs, constants(tangents))])
        watch.require_sound(level.split(outs)[1])

    def checked(self, pull: Callable[..., Any]) -> Callable[..., Any]:
        """The function's own pullback, which raises for cotangents that meet a wrong slope."""
        with TapeLevel() as level, ReverseWatch(level, self.inputs) as watch:
            outs = self._call(watch.inputs)

        def pullback(cts: Derivatives) -> Any:
            watch.pull(outs, constants(cts))
            return pull(cts)

        return pullback


def restaged(
    run: Callable[[Sequence[Value]], list[Value]],
    function: Callable[..., Any],
    inputs: Sequence[Value],
    watch: Watch,
) -> Restaged | None:
    """Stage ``run``, which is ``function`` on flat values. None if nothing needs checking."""
    if not watch.is_in_doubt():
        return None
    inputs, rollback = constants(inputs), Rollback([function])
    staged = None
    if rollback.is_possible or watch.stage:  # a trace may be repeated in any case
        try:
            # It has run on values, so an error can only mean that it cannot be staged.
            with contextlib.suppress(Exception):
                staged = _staged(run, inputs)
        finally:
            rollback.undo()
    if staged is None:
        watch.signs.raise_for_doubts()
        return None
    is_marked = any(node.primitive is branched for node in staged.graph.nodes)
    # A collective cannot be rerun by one process alone.
    return staged if is_marked and all_sum not in staged.graph.primitives else None


def _staged(run: Callable[[Sequence[Value]], list[Value]], inputs: list[Value]) -> Restaged:
    with StageLevel("grad", one_off=True, folds=True) as level:
        graph, captured = level.finish(run([level.input(type_of(x), x) for x in inputs]))
    return Restaged(marked(graph.pruned(effects=False), level), inputs, constants(captured))
