"""Rules for ``call``, a compiled or checkpointed function."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from dualcast._backend.registry import backend_for_graph
from dualcast._base.lists import compact, present, split, spread
from dualcast._base.scopes import setting
from dualcast._base.types import ArrayType, Value
from dualcast._control import derived
from dualcast._control.analysis.dependence import only_reached
from dualcast._control.derived import with_tangents
from dualcast._engine.interpreter import interpreting, replay
from dualcast._engine.levels import bind, evaluate, staging
from dualcast._engine.ops.higher_order import APART, call
from dualcast._engine.ops.structure import batch_size
from dualcast._ir.graph import Graph
from dualcast._ir.primitive import Batched, Derivatives, Jvp, Params, Primitive, Vjp


def bind_call(graph: Graph, args: Sequence[Value], kind: str = "jit") -> list[Value]:
    return bind(call, args, {"graph": graph, "kind": kind})


@call.define
class _CallRules(Primitive):
    def infer(self, types: Sequence[ArrayType], params: Params) -> list[ArrayType]:
        return params["graph"].output_types

    def evaluate(self, args: Sequence[Value], params: Params) -> list[Value]:
        if params["kind"] == "checkpoint":  # eager code, whose graph is not worth compiling
            with np.errstate(all="ignore"):
                return replay(params["graph"], args, evaluate)
        with setting(interpreting, interpreting.get() and params["kind"] != "compiled"):
            return derived.runner(params["graph"], backend_for_graph(args))(args)

    def jvp(self, primals: Sequence[Value], tangents: Derivatives, params: Params) -> Jvp:
        graph, live = derived.jvp_graph(params["graph"], present(tangents))
        return with_tangents(bind_call(graph, [*primals, *compact(tangents)], params["kind"]), live)

    def vjp(self, primals: Sequence[Value], active: Sequence[bool], params: Params) -> Vjp:
        graph, active = params["graph"], tuple(active)
        live = derived.live_outputs(graph, active)
        if params["kind"] != "jit":

            def recompute(cts: Derivatives) -> list[Value | None]:
                backward = derived.pullback_graph(graph, active, present(cts))
                kind = "checkpoint" if staging.get() is None else "recompute"
                terms = bind_call(backward, [*primals, *compact(cts)], kind)
                return only_reached(call, params, cts, spread(terms, active))

            return bind(call, primals, params), live, recompute
        forward, backward = derived.vjp_graphs(graph, active, live)
        outs, residuals = split(bind_call(forward, primals), len(live))

        def pullback(cts: Derivatives) -> list[Value | None]:
            terms = bind_call(backward, residuals + derived.filled(cts, outs, live))
            return only_reached(call, params, cts, spread(terms, active))

        return outs, live, pullback

    def batch(self, args: Sequence[Value], batched: Sequence[bool], params: Params) -> Batched:
        size = batch_size(args, batched)
        graph, flags = derived.batch_graph(params["graph"], tuple(batched), size)
        return bind_call(graph, args, params["kind"]), flags

    def masked(self, mask: Value, args: Sequence[Value], params: Params) -> list[Value]:
        return bind_call(derived.masked_graph(params["graph"]), [mask, *args], params["kind"])

    def expand(self, args: Sequence[Value], params: Params) -> list[Value] | None:
        # Inlined, a recomputation would be merged with the forward pass, and save no memory.
        return None if params["kind"] in APART else replay(params["graph"], args)
