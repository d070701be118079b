"""Rules for ``call`` (a compiled or checkpointed function) and ``cond``."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from dualcast._backend.registry import backend_for_graph
from dualcast._base.lists import compact, either, pick, present, split, spread
from dualcast._base.types import ArrayType, Value
from dualcast._control import derived
from dualcast._control.derived import Jvp, Vjp
from dualcast._interp.batch import batch_call
from dualcast._interp.interpreter import replay, replay_masked
from dualcast._ir.graph import Graph
from dualcast._ir.primitive import Params, Primitive
from dualcast._ops.chain import select
from dualcast._ops.higher import call, cond
from dualcast._ops.scalar import invert
from dualcast._ops.structure import Batched, batch_size
from dualcast._trace.levels import bind, evaluate, staging


def bind_call(graph: Graph, args: Sequence[Value], kind: str = "jit") -> list[Value]:
    return bind(call, args, {"graph": graph, "kind": kind})


def with_tangents(results: Sequence[Value], live: Sequence[bool]) -> Jvp:
    """The results of a :func:`derived.jvp_graph`, as outputs and tangents."""
    outs, tangents = split(results, len(live))
    return outs, spread(tangents, live)


def is_true(flag: Value) -> bool:
    return bool(flag)


@call.define
class _Call(Primitive):
    def infer(self, types: Sequence[ArrayType], params: Params) -> list[ArrayType]:
        return params["graph"].output_types

    def evaluate(self, args: Sequence[Value], params: Params) -> list[Value]:
        if params["kind"] == "checkpoint":  # eager code, whose graph is not worth compiling
            with np.errstate(all="ignore"):
                return replay(params["graph"], args, evaluate)
        return derived.runner(params["graph"], backend_for_graph(args))(args)

    def jvp(
        self, primals: Sequence[Value], tangents: Sequence[Value | None], params: Params
    ) -> Jvp:
        graph, live = derived.jvp_graph(params["graph"], present(tangents))
        return with_tangents(bind_call(graph, [*primals, *compact(tangents)], params["kind"]), live)

    def vjp(self, primals: Sequence[Value], active: Sequence[bool], params: Params) -> Vjp:
        graph, active = params["graph"], tuple(active)
        live = derived.live_outputs(graph, active)
        if params["kind"] != "jit":

            def recompute(cts: Sequence[Value | None]) -> list[Value | None]:
                backward = derived.pullback_graph(graph, active, present(cts))
                kind = "checkpoint" if staging.get() is None else "recompute"
                return spread(bind_call(backward, [*primals, *compact(cts)], kind), active)

            return bind(call, primals, params), live, recompute
        halves = derived.vjp_graphs(graph, active, live)
        outs, residuals = split(bind_call(halves.forward, primals), len(live))

        def pullback(cts: Sequence[Value | None]) -> list[Value | None]:
            operands = residuals + derived.filled(cts, outs, live)
            return spread(bind_call(halves.backward, operands), active)

        return outs, live, pullback

    def batch(self, args: Sequence[Value], batched: Sequence[bool], params: Params) -> Batched:
        size = batch_size(args, batched)
        graph, flags = derived.batch_graph(params["graph"], tuple(batched), size)
        return bind_call(graph, args, params["kind"]), flags

    def masked(self, mask: Value, args: Sequence[Value], params: Params) -> list[Value]:
        return bind_call(derived.masked_graph(params["graph"]), [mask, *args], params["kind"])

    def expand(self, args: Sequence[Value], params: Params) -> list[Value] | None:
        # Inlined, a recomputation would be merged with the forward pass, and save no memory.
        return None if params["kind"] == "recompute" else replay(params["graph"], args)


def bind_cond(flag: Value, branches: Sequence[Graph], args: Sequence[Value]) -> list[Value]:
    return bind(cond, [flag, *args], {"if_true": branches[0], "if_false": branches[1]})


def _branches(params: Params) -> tuple[Graph, Graph]:
    return params["if_true"], params["if_false"]


def both_branches(args: Sequence[Value], params: Params) -> list[Value]:
    """A ``cond`` as a select between its branches, each masked so that only one can act."""
    flag, *operands = args
    if_true = replay_masked(params["if_true"], flag, operands)
    if_false = replay_masked(params["if_false"], invert(flag), operands)
    return [select(flag, a, b) for a, b in zip(if_true, if_false)]


@cond.define
class _Cond(Primitive):
    def infer(self, types: Sequence[ArrayType], params: Params) -> list[ArrayType]:
        return params["if_true"].output_types

    def evaluate(self, args: Sequence[Value], params: Params) -> list[Value]:
        branch = params["if_true" if is_true(args[0]) else "if_false"]
        return derived.runner(branch, backend_for_graph(args))(args[1:])

    def jvp(
        self, primals: Sequence[Value], tangents: Sequence[Value | None], params: Params
    ) -> Jvp:
        active = present(tangents[1:])
        live = either(*[derived.jvp_graph(branch, active)[1] for branch in _branches(params)])
        branches = [derived.jvp_graph(branch, active, live)[0] for branch in _branches(params)]
        results = bind_cond(primals[0], branches, [*primals[1:], *compact(tangents)])
        return with_tangents(results, live)

    def vjp(self, primals: Sequence[Value], active: Sequence[bool], params: Params) -> Vjp:
        inner = tuple(active[1:])
        live = either(*[derived.live_outputs(branch, inner) for branch in _branches(params)])

        def pullback(cts: Sequence[Value | None]) -> list[Value | None]:
            # The taken branch is run again: the two branches would keep different residuals.
            seeded = present(cts)
            branches = [derived.pullback_graph(b, inner, seeded) for b in _branches(params)]
            operands = [*primals[1:], *pick(cts, seeded)]
            return spread(bind_cond(primals[0], branches, operands), active)

        return bind(cond, primals, params), live, pullback

    def batch(self, args: Sequence[Value], batched: Sequence[bool], params: Params) -> Batched:
        size, inner = batch_size(args, batched), tuple(batched[1:])
        if batched[0]:
            return batch_call(lambda *lane: both_branches(lane, params), args, batched, size)
        flags = either(*[derived.batch_graph(b, inner, size)[1] for b in _branches(params)])
        branches = [derived.batch_graph(b, inner, size, flags)[0] for b in _branches(params)]
        return bind_cond(args[0], branches, args[1:]), flags

    def masked(self, mask: Value, args: Sequence[Value], params: Params) -> list[Value]:
        branches = [derived.masked_graph(branch) for branch in _branches(params)]
        return bind_cond(args[0], branches, [mask, *args[1:]])
