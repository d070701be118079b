"""A ``while`` loop in reverse mode, with a tape that grows. Only the compiler uses these graphs."""

from __future__ import annotations

from dualcast._base.lists import pick, split, spread
from dualcast._base.types import INDEX, ArrayType, Value, type_of
from dualcast._compiler.nest_ops import record, rewind
from dualcast._control import derived
from dualcast._control.derived import Flags, cached, derive
from dualcast._control.loops.reversal import reversal
from dualcast._engine.interpreter import replay
from dualcast._engine.levels import bind
from dualcast._engine.ops.structure import zeros
from dualcast._ir.graph import Graph
from dualcast._ir.loops import propagate

_COUNT = ArrayType((), INDEX)


@cached
def passes(
    test: Graph, body: Graph, active: Flags, seeded: Flags, where: str
) -> tuple[Graph, Graph]:
    """Graphs with the signatures of the counting loop and of the ``bounded`` that reverses it."""
    count = len(body.outputs)
    first, tape = len(body.inputs) - count, object()
    flags, live = propagate(
        active, range(first, first + count), lambda f: derived.live_outputs(body, f)
    )
    plan = reversal(body, first, count, flags, live, False)

    def forward(*args: Value) -> list[Value]:
        params = {"test": test, "body": plan.forward, "invariants": first, "carries": count}
        return bind(record, args[:-1], {**params, "tape": tape, "where": where})

    def backward(receipt: Value, *args: Value) -> list[Value]:
        primals, cts = split(args, len(active))
        carry_cts = derived.filled(spread(cts, seeded), body.outputs, live)
        totals = [zeros(type_of(x)) for x in pick(primals[:first], flags)]
        hoisted, carries = replay(plan.hoisted, primals), carry_cts + totals
        params = {"body": plan.backward, "invariants": len(hoisted), "carries": len(carries)}
        results = bind(rewind, [*hoisted, *carries, receipt], {**params, "tape": tape})
        carry_cts, totals = split(results, len(carry_cts))
        return pick(spread(totals + carry_cts, flags), active)

    types, seeds = body.input_types, pick(body.output_types, seeded)
    return derive(forward, [*types, _COUNT]), derive(backward, [_COUNT, *types, *seeds])
