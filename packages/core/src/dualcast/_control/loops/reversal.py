"""A loop's body in reverse mode: one graph that also gives residuals, and one that takes them."""

from __future__ import annotations

from typing import NamedTuple

from dualcast._base.lists import pick, split
from dualcast._base.types import Value, type_of
from dualcast._control import derived
from dualcast._control.derived import Flags, cached
from dualcast._control.residuals import worth_keeping
from dualcast._engine.interpreter import replay
from dualcast._engine.ops.chain import add
from dualcast._engine.ops.higher_order import constant
from dualcast._ir.graph import Graph, Node
from dualcast._ir.loops import invariant_values


class Reversal(NamedTuple):
    """The graphs for one loop in reverse mode."""

    #: The body, with the residuals that change from step to step as further ``ys``.
    forward: Graph
    #: From the body's inputs (only invariants are read) to the residuals that never change.
    hoisted: Graph
    #: Which of the ``xs`` are residuals themselves.
    rows: tuple[int, ...]
    #: (hoisted, carry cotangents, invariant totals, rows, stacked residuals, cotangents of ys)
    #: to (carry cotangents, invariant totals, cotangents of xs).
    backward: Graph


@cached
def reversal(
    body: Graph, invariants: int, carries: int, active: Flags, live: Flags, always_runs: bool
) -> Reversal:
    """Unless the loop ``always_runs``, nothing that can raise is hoisted out of it."""
    forward, pullback = derived.vjp_graphs(body, active, live)
    outs, residuals = split(forward.outputs, len(live))
    xs = {var: i for i, var in enumerate(forward.inputs[invariants + carries :])}
    invariant = invariant_values(
        forward, forward.inputs[:invariants], lambda node: always_runs or _is_harmless(node)
    )
    kept, again = worth_keeping(forward, residuals, invariant, xs)  # type: ignore[arg-type]
    fixed = [r for r in kept if r in invariant]
    rows = [r for r in kept if r in xs]
    stacked = [r for r in kept if r not in invariant and r not in xs]
    restoring = Graph(fixed + rows + stacked, again, residuals)

    total_types = pick(body.input_types[:invariants], active)
    carry_types = pick(body.input_types[invariants:], active[invariants : invariants + carries])
    sizes = len(fixed), len(carry_types), len(total_types), len(rows) + len(stacked)

    def step(*args: Value) -> list[Value]:
        constant, carry_cts, totals, changing, y_cts = split(args, *sizes)
        cts = replay(pullback, [*replay(restoring, constant + changing), *carry_cts, *y_cts])
        terms, carry_cts, x_cts = split(cts, len(totals), len(carry_cts))
        return [*carry_cts, *map(add, totals, terms), *x_cts]

    types = [*map(type_of, fixed), *carry_types, *total_types, *map(type_of, rows + stacked)]
    return Reversal(
        forward.pruned(outs + stacked),
        forward.pruned(fixed, effects=False),
        tuple(xs[r] for r in rows),
        derived.derive(step, types + pick(body.output_types, live)[len(carry_types) :]),
    )


def _is_harmless(node: Node) -> bool:
    return node.primitive.on_backend or node.primitive is constant
