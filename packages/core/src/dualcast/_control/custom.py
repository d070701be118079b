"""Rules for ``custom``, a function whose derivative the user has declared.

Batching or masking it wraps its rule in the same way, so that no order of transforms bypasses it.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence

from dualcast._base.lists import compact, pick, present, split, spread
from dualcast._base.types import ArrayType, Value
from dualcast._compiler.program import one_node
from dualcast._control import derived
from dualcast._control.derived import with_tangents
from dualcast._engine.batch import BatchLevel, batch_call
from dualcast._engine.interpreter import replay, replay_masked
from dualcast._engine.levels import bind, evaluate
from dualcast._engine.ops.chain import select
from dualcast._engine.ops.higher_order import custom
from dualcast._engine.ops.structure import batch_size, repeated, sum_
from dualcast._ir.graph import Graph
from dualcast._ir.primitive import Batched, Derivatives, Jvp, Params, Primitive, Vjp


class Rule(ABC):
    """The derivative of one call, on flat values, as for :class:`Primitive`."""

    @abstractmethod
    def jvp(self, primals: Sequence[Value], tangents: Derivatives) -> Jvp: ...

    @abstractmethod
    def vjp(self, primals: Sequence[Value], active: Sequence[bool]) -> Vjp: ...

    @property
    def owners(self) -> tuple[int, ...]:
        """See ``Graph.owners``. A rule equals only itself."""
        return (id(self),)

    def __repr__(self) -> str:
        return "declared"


class _BatchedRule(Rule):
    """A rule applied to every batch element. All outputs are batched."""

    def __init__(self, graph: Graph, batched: Sequence[bool], size: int) -> None:
        self.graph, self.batched, self.size = graph, list(batched), size

    def _on_batch(
        self, graph: Graph, args: Sequence[Value], batched: Sequence[bool]
    ) -> list[Value]:
        with BatchLevel(self.size) as level:
            return [level.stacked(out) for out in replay(graph, level.join(args, batched))]

    def jvp(self, primals: Sequence[Value], tangents: Derivatives) -> Jvp:
        graph, live = derived.jvp_graph(self.graph, present(tangents))
        batched = self.batched + pick(self.batched, present(tangents))
        return with_tangents(self._on_batch(graph, [*primals, *compact(tangents)], batched), live)

    def vjp(self, primals: Sequence[Value], active: Sequence[bool]) -> Vjp:
        live = derived.live_outputs(self.graph, tuple(active))
        forward, backward = derived.vjp_graphs(self.graph, tuple(active), live)
        results, flags = batch_call(derived.replaying(forward), primals, self.batched, self.size)
        outs = [x if flag else repeated(x, self.size) for x, flag, _ in zip(results, flags, live)]

        def pullback(cts: Derivatives) -> list[Value | None]:
            operands = results[len(live) :] + derived.filled(cts, outs, live)
            terms = self._on_batch(backward, operands, flags[len(live) :] + [True] * sum(live))
            pairs = zip(terms, pick(self.batched, active))
            return spread([ct if own else sum_(ct, axes=(0,)) for ct, own in pairs], active)

        return outs, live, pullback


class _MaskedRule(Rule):
    """A rule that acts, and has a derivative, only where the first operand is set."""

    def __init__(self, graph: Graph) -> None:
        self.graph = graph

    def jvp(self, primals: Sequence[Value], tangents: Derivatives) -> Jvp:
        mask, *args = primals
        graph, live = derived.jvp_graph(self.graph, present(tangents[1:]))
        outs, results = split(replay_masked(graph, mask, args + compact(tangents)), len(live))
        return outs, spread([select(mask, t, -0.0) for t in results], live)

    def vjp(self, primals: Sequence[Value], active: Sequence[bool]) -> Vjp:
        mask, *args = primals
        live = derived.live_outputs(self.graph, tuple(active[1:]))
        forward, backward = derived.vjp_graphs(self.graph, tuple(active[1:]), live)
        outs, residuals = split(replay_masked(forward, mask, args), len(live))

        def pullback(cts: Derivatives) -> list[Value | None]:
            results = replay_masked(backward, mask, residuals + derived.filled(cts, outs, live))
            return spread([select(mask, ct, -0.0) for ct in results], active)

        return outs, live, pullback


@custom.define
class _CustomRules(Primitive):
    """``body`` is None only if a differentiating level is certain to apply the rule."""

    def infer(self, types: Sequence[ArrayType], params: Params) -> list[ArrayType]:
        return params["body"].output_types

    def evaluate(self, args: Sequence[Value], params: Params) -> list[Value]:
        return replay(params["body"], args, evaluate)

    def jvp(self, primals: Sequence[Value], tangents: Derivatives, params: Params) -> Jvp:
        return params["rule"].jvp(primals, tangents)

    def vjp(self, primals: Sequence[Value], active: Sequence[bool], params: Params) -> Vjp:
        return params["rule"].vjp(primals, active)

    def batch(self, args: Sequence[Value], batched: Sequence[bool], params: Params) -> Batched:
        size, flags = batch_size(args, batched), (True,) * len(params["body"].outputs)
        body, _ = derived.batch_graph(params["body"], tuple(batched), size, flags)
        rule = _BatchedRule(one_node(custom, params["body"].input_types, params), batched, size)
        return bind(custom, args, {"rule": rule, "body": body}), flags

    def masked(self, mask: Value, args: Sequence[Value], params: Params) -> list[Value]:
        body = derived.masked_graph(params["body"])
        rule = _MaskedRule(one_node(custom, params["body"].input_types, params))
        return bind(custom, [mask, *args], {"rule": rule, "body": body})

    def expand(self, args: Sequence[Value], params: Params) -> list[Value]:
        return replay(params["body"], args)
