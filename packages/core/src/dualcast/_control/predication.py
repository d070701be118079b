"""Predicated writes: how both sides of a branch run without a select between whole arrays.

Under ``vmap``, a branch or a loop's trip may count for only some batch elements. Where it changes a
few elements of a large array, each write stores the old value again unless a mask holds. The result
is then the array that it started from, its *origin*, at the cost of those elements alone.
"""

from __future__ import annotations

from collections.abc import Collection, Sequence
from typing import NamedTuple, TypeAlias

import numpy as np

from dualcast._base.types import Value, type_of
from dualcast._compiler.kernel_ops import is_literal
from dualcast._compiler.nest_ops import is_small
from dualcast._control.derived import MASK, cached, derive
from dualcast._engine.interpreter import replay
from dualcast._engine.levels import bind
from dualcast._engine.ops.chain import add, select
from dualcast._engine.ops.higher_order import call, cond, scan, while_
from dualcast._engine.ops.structure import broadcast, gather, put, scatter, slice_, update
from dualcast._ir.graph import Atom, Graph, Node, Var, mapped_graphs

#: The position of an input, or else this: the origin of a sparse cotangent, all selection zeros.
ZEROS = -1
Origin: TypeAlias = int


class _Chain(NamedTuple):
    """How a value comes from its origin: it is that of ``sources``, changed by one node."""

    origin: Origin
    sources: tuple[Var, ...] = ()


@cached
def origins(graph: Graph) -> tuple[Origin | None, ...]:
    """For each large output that predication can turn into its origin, that origin."""
    chains = _chains(graph)
    return tuple(
        chains[x].origin if isinstance(x, Var) and x in chains else None for x in graph.outputs
    )


def _chains(graph: Graph) -> dict[Var, _Chain]:
    chains = {var: _Chain(i) for i, var in enumerate(graph.inputs) if not is_small(var)}
    for node in graph.nodes:
        for index, out in enumerate(node.outputs):
            sources = None if is_small(out) else _sources(node, index)
            if sources is None or not all(x.shape == out.shape and x in chains for x in sources):
                continue
            found = [
                chains[x].origin
                for x in sources
                if isinstance(x, Var) and chains[x].origin != ZEROS
            ]
            if len(found) < 2:
                chains[out] = _Chain(found[0] if found else ZEROS, sources)  # type: ignore[arg-type]
    return chains


def _sources(node: Node, index: int) -> tuple[Atom, ...] | None:
    """The operands whose sum an output is, if the node's writes do nothing."""
    primitive, params, inputs = node.primitive, node.params, node.inputs
    if primitive is put or primitive is update:
        return inputs[:1] if 2 * type_of(inputs[1]).size <= type_of(inputs[0]).size else None
    if primitive is add:
        return inputs
    if primitive is scatter:
        return () if params["combine"] == "add" and inputs[0].dtype.kind == "f" else None
    if primitive is broadcast:
        return () if inputs[0].dtype.kind == "f" and is_literal(inputs[0], -0.0) else None
    if primitive is while_:  # which takes no trip
        return (inputs[while_.carries(params)[index]],)
    if primitive is scan and index < params["carries"]:
        position = scan.carries(params)[index]
        return (inputs[position],) if origins(params["body"])[index] == position else None
    if primitive is cond or primitive is call:
        origin, *others = {origins(graph)[index] for graph in node.subgraphs()}
        if origin is not None and not others:
            return () if origin == ZEROS else (inputs[origin + (primitive is cond)],)
    return None


def replay_predicated(
    graph: Graph, mask: Value, args: Sequence[Value], outputs: tuple[int, ...]
) -> list[Value]:
    """As ``replay_masked``. Unless the mask holds, these outputs are their :func:`origins`."""
    chains, wanted = _chains(graph) if outputs else {}, {graph.outputs[i] for i in outputs}
    for node in reversed(graph.nodes):
        wanted.update(x for var in node.outputs if var in wanted for x in chains[var].sources)
    nodes = iter(graph.nodes)
    with np.errstate(all="ignore"):
        return replay(graph, args, lambda _, xs, __: _applied(next(nodes), wanted, mask, xs))


@cached
def _predicated(graph: Graph, outputs: tuple[int, ...]) -> Graph:
    types = [MASK, *graph.input_types]
    return derive(lambda mask, *args: replay_predicated(graph, mask, args, outputs), types)


def _applied(
    node: Node, wanted: Collection[Atom], mask: Value, args: Sequence[Value]
) -> list[Value]:
    primitive, params, args = node.primitive, node.params, list(args)
    outputs = tuple(i for i, var in enumerate(node.outputs) if var in wanted)
    if not outputs or primitive is while_:
        outs = primitive.masked(mask, args, params)
        return bind(primitive, args, params) if outs is None else outs
    params = mapped_graphs(lambda inner: _predicated(inner, outputs), params)
    if primitive is put or primitive is update:
        old = gather(args[0], *args[2:]) if primitive is put else slice_(args[0], **params)
        args[1] = select(mask, args[1], old)
    elif primitive is scatter:
        args[0] = select(mask, args[0], -0.0)
    elif any(node.subgraphs()):
        args.insert(primitive is cond, mask)
        params |= {"invariants": params["invariants"] + 1} if primitive is scan else {}
    return bind(primitive, args, params)
