"""Rules for ``cond``."""

from __future__ import annotations

from collections.abc import Sequence

from dualcast._backend.registry import backend_for_graph
from dualcast._base.lists import compact, either, pick, present, spread
from dualcast._base.types import ArrayType, Value
from dualcast._control import derived
from dualcast._control.derived import with_tangents
from dualcast._engine.batch import batch_call
from dualcast._engine.interpreter import replay_masked
from dualcast._engine.levels import bind
from dualcast._engine.ops.chain import select
from dualcast._engine.ops.higher_order import cond
from dualcast._engine.ops.scalar import invert
from dualcast._engine.ops.structure import batch_size
from dualcast._ir.graph import Graph
from dualcast._ir.primitive import Batched, Derivatives, Jvp, Params, Primitive, Vjp


def bind_cond(flag: Value, branches: Sequence[Graph], args: Sequence[Value]) -> list[Value]:
    return bind(cond, [flag, *args], {"if_true": branches[0], "if_false": branches[1]})


def _branches(params: Params) -> tuple[Graph, Graph]:
    return params["if_true"], params["if_false"]


def both_branches(args: Sequence[Value], params: Params) -> list[Value]:
    """If-conversion: a select between both branches, masked so that only one has effects."""
    flag, *operands = args
    if_true = replay_masked(params["if_true"], flag, operands)
    if_false = replay_masked(params["if_false"], invert(flag), operands)
    return [select(flag, a, b) for a, b in zip(if_true, if_false)]


@cond.define
class _CondRules(Primitive):
    def infer(self, types: Sequence[ArrayType], params: Params) -> list[ArrayType]:
        return params["if_true"].output_types

    def evaluate(self, args: Sequence[Value], params: Params) -> list[Value]:
        branch = params["if_true" if args[0] else "if_false"]
        return derived.runner(branch, backend_for_graph(args))(args[1:])

    def jvp(self, primals: Sequence[Value], tangents: Derivatives, params: Params) -> Jvp:
        active = present(tangents[1:])
        live = either(*[derived.jvp_graph(branch, active)[1] for branch in _branches(params)])
        branches = [derived.jvp_graph(branch, active, live)[0] for branch in _branches(params)]
        results = bind_cond(primals[0], branches, [*primals[1:], *compact(tangents)])
        return with_tangents(results, live)

    def vjp(self, primals: Sequence[Value], active: Sequence[bool], params: Params) -> Vjp:
        inner = tuple(active[1:])
        live = either(*[derived.live_outputs(branch, inner) for branch in _branches(params)])

        def pullback(cts: Derivatives) -> list[Value | None]:
            # The taken branch is run again: the two branches would keep different residuals.
            seeded = present(cts)
            branches = [derived.pullback_graph(b, inner, seeded) for b in _branches(params)]
            operands = [*primals[1:], *pick(cts, seeded)]
            return spread(bind_cond(primals[0], branches, operands), active)

        return bind(cond, primals, params), live, pullback

    def batch(self, args: Sequence[Value], batched: Sequence[bool], params: Params) -> Batched:
        size, inner = batch_size(args, batched), tuple(batched[1:])
        if batched[0]:
            return batch_call(lambda *xs: both_branches(xs, params), args, batched, size)
        flags = either(*[derived.batch_graph(b, inner, size)[1] for b in _branches(params)])
        branches = [derived.batch_graph(b, inner, size, flags)[0] for b in _branches(params)]
        return bind_cond(args[0], branches, args[1:]), flags

    def masked(self, mask: Value, args: Sequence[Value], params: Params) -> list[Value]:
        branches = [derived.masked_graph(branch) for branch in _branches(params)]
        return bind_cond(args[0], branches, [mask, *args[1:]])
