"""Rules for ``cond``."""

from __future__ import annotations

import functools
from collections import Counter
from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

from dualcast._backend.registry import backend_for_graph
from dualcast._base.lists import compact, either, pick, present, split, spread
from dualcast._base.types import INDEX, ArrayType, Value, type_of
from dualcast._control import derived
from dualcast._control.derived import Flags, cached, derive, with_tangents
from dualcast._control.predication import ZEROS, Origin, origins, replay_predicated
from dualcast._control.residuals import worth_keeping
from dualcast._engine.batch import batch_call
from dualcast._engine.interpreter import replay
from dualcast._engine.levels import bind
from dualcast._engine.ops.chain import add, select
from dualcast._engine.ops.higher_order import cond
from dualcast._engine.ops.scalar import invert
from dualcast._engine.ops.structure import batch_size, broadcast_to
from dualcast._ir.graph import Graph, bytes_of
from dualcast._ir.primitive import Batched, Derivatives, Jvp, Params, Primitive, Vjp

#: A branch saves residuals of this many bytes, or of this share of the operands that they spare.
_FEW_BYTES, _WORTH_SAVING = 256, 4


def bind_cond(flag: Value, branches: Sequence[Graph], args: Sequence[Value]) -> list[Value]:
    return bind(cond, [flag, *args], {"if_true": branches[0], "if_false": branches[1]})


def _branches(params: Params) -> tuple[Graph, Graph]:
    return params["if_true"], params["if_false"]


def both_branches(args: Sequence[Value], params: Params) -> list[Value]:
    """If-conversion: a select between both branches, masked so that only one has effects."""
    flag, *operands = args
    shared = _shared_origins(*_branches(params))
    if_true = replay_predicated(params["if_true"], flag, operands, tuple(shared))
    for i, origin in shared.items():  # the second side goes on from what the first has left
        if origin != ZEROS:
            operands[origin] = if_true[i]
    if_false = replay_predicated(params["if_false"], invert(flag), operands, tuple(shared))
    return [
        select(flag, a, b) if i not in shared else add(a, b) if shared[i] == ZEROS else b
        for i, (a, b) in enumerate(zip(if_true, if_false))
    ]


def _shared_origins(if_true: Graph, if_false: Graph) -> dict[int, Origin]:
    """The outputs that have one origin on both sides. An operand is that of only one."""
    shared: dict[int, Origin] = {}
    for i, (a, b) in enumerate(zip(origins(if_true), origins(if_false))):
        if a is not None and a == b and (a == ZEROS or a not in shared.values()):
            shared[i] = a
    return shared


class _Side(NamedTuple):
    """One branch in reverse mode."""

    #: The branch, with the residuals that it saves as further outputs.
    forward: Graph
    #: Where each of those goes. The branches share a slot where they can, since only one runs.
    slots: list[tuple[ArrayType, Hashable]]
    #: From the operands and the saved values to the residuals, and from those and the cotangents
    #: to the result. None if the branch is run again instead.
    backward: tuple[Graph, Graph] | None


@cached
def _side(branch: Graph, active: Flags, live: Flags, number: int) -> _Side:
    """A branch saves what it read, if that is little. Else a loop would tape its whole operands."""
    forward, pullback = derived.vjp_graphs(branch, active, live)
    outs, residuals = split(forward.outputs, len(live))
    small = {var for var in forward.inputs if bytes_of([var]) <= _FEW_BYTES}
    kept, again = worth_keeping(forward, residuals, (), small)  # type: ignore[arg-type]
    saved = [var for var in kept if var not in forward.inputs]
    spared = bytes_of([var for var in forward.inputs if var not in kept])
    if bytes_of(saved) > max(_FEW_BYTES, spared // _WORTH_SAVING):
        return _Side(branch, [], None)
    counts: Counter[ArrayType] = Counter()
    slots: list[tuple[ArrayType, Hashable]] = []
    for kind in map(type_of, saved):
        counts[kind] += 1
        # An integer may be a loop's count, which the compiler must be able to follow.
        slots.append((kind, (counts[kind], number if kind.dtype == INDEX else None)))
    restoring = Graph([*forward.inputs, *saved], again, residuals)
    return _Side(forward.pruned(outs + saved), slots, (restoring, pullback))


def _sides(*branches: Graph, active: Flags, live: Flags) -> tuple[list[_Side], list[Any]]:
    sides = [_side(branch, active, live, i) for i, branch in enumerate(branches)]
    return sides, list(dict.fromkeys(slot for side in sides for slot in side.slots))


@cached
def _saving(if_true: Graph, if_false: Graph, active: Flags, live: Flags) -> list[Graph]:
    """The branches, with an output for each slot of either."""
    sides, slots = _sides(if_true, if_false, active=active, live=live)

    def forward(side: _Side, *args: Value) -> list[Value]:
        outs, saved = split(replay(side.forward, args), len(live))
        zeros = {slot: broadcast_to(slot[0].dtype.type(0), slot[0].shape) for slot in slots}
        return [*outs, *(zeros | dict(zip(side.slots, saved))).values()]

    return [derive(functools.partial(forward, side), if_true.input_types) for side in sides]


@cached
def _pulling(
    if_true: Graph, if_false: Graph, active: Flags, live: Flags, seeded: Flags
) -> tuple[list[Graph], Flags]:
    """The pullbacks, and which of the operands, slots and cotangents they take."""
    sides, slots = _sides(if_true, if_false, active=active, live=live)

    def backward(side: _Side, *values: Value) -> list[Value]:
        args, saved, cts = split(values, len(active), len(slots))
        if side.backward is None:
            return replay(derived.pullback_graph(side.forward, active, seeded), args + cts)
        restoring, pullback = side.backward
        residuals = replay(restoring, args + [saved[slots.index(slot)] for slot in side.slots])
        return replay(
            pullback, residuals + derived.filled(spread(cts, seeded), if_true.outputs, live)
        )

    types = [
        *if_true.input_types,
        *(kind for kind, _ in slots),
        *pick(if_true.output_types, seeded),
    ]
    graphs = [derive(functools.partial(backward, side), types) for side in sides]
    read = either(*[graph.used_inputs() for graph in graphs])
    return [Graph(pick(g.inputs, read), g.nodes, g.outputs) for g in graphs], read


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
        forward = _saving(*_branches(params), inner, live)
        outs, saved = split(bind_cond(primals[0], forward, primals[1:]), len(live))

        def pullback(cts: Derivatives) -> list[Value | None]:
            backward, read = _pulling(*_branches(params), inner, live, present(cts))
            operands = pick([*primals[1:], *saved, *compact(cts)], read)
            return spread(bind_cond(primals[0], backward, operands), active)

        return outs, live, pullback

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
