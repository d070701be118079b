"""Whether a graph treats each position along an axis separately, from its shared axes."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import TypeAlias

from dualcast._base.lists import compact
from dualcast._compiler.axis_families import splits_of
from dualcast._engine.ops import higher_order
from dualcast._ir.graph import Atom, Graph, Node, Var
from dualcast._ir.loops import propagate

#: Where the axis is in each of some values. None if one does not depend on the chosen inputs.
Axes: TypeAlias = Sequence[int | None]


class _MixedError(Exception):
    """A position may depend on others."""


def followed_axis(graph: Graph, inputs: Axes) -> Axes | None:
    """Where an axis of some inputs is in the outputs. None if its positions may be mixed."""
    try:
        return _through(graph, inputs)
    except _MixedError:
        return None


def _through(graph: Graph, inputs: Axes) -> list[int | None]:
    found = dict(zip(graph.inputs, inputs))

    def read(atoms: Sequence[Atom]) -> list[int | None]:
        return [found.get(atom) if isinstance(atom, Var) else None for atom in atoms]

    for node in graph.nodes:
        if node.outputs and compact(axes := read(node.inputs)):
            found.update(zip(node.outputs, _through_node(node, axes)))
    return read(graph.outputs)


def _common(*axes: int | None) -> int | None:
    if len(distinct := set(compact(axes))) > 1:
        raise _MixedError
    return distinct.pop() if distinct else None


def _shifted(axes: Axes, by: int) -> list[int | None]:
    return [None if axis is None else axis + by for axis in axes]


def _through_node(node: Node, axes: list[int | None]) -> Axes:
    primitive, params = node.primitive, node.params
    if primitive is higher_order.call or primitive is higher_order.custom:
        return _through(next(node.subgraphs()), axes)
    if primitive is higher_order.cond:
        return [*map(_common, *[_through(branch, axes[1:]) for branch in node.subgraphs()])]
    if primitive is higher_order.while_ or primitive is higher_order.scan:
        invariants, carries, xs = primitive.groups(axes, params)
        if 0 in xs:
            raise _MixedError
        inputs = invariants + carries + _shifted(xs, -1)
        trip = functools.partial(_through, params["body"])
        _, outs = propagate(inputs, primitive.carries(params), trip, _common)
        return [*outs[: len(carries)], *_shifted(outs[len(carries) :], 1)]
    followed = [(atom, axis) for atom, axis in zip(node.inputs, axes) if axis is not None]
    if primitive is higher_order.map_ and not compact(axes[: params["tables"]]):
        rank = len(node.outputs[0].shape)
        return [_common(*[axis + rank - len(x.shape) for x, axis in followed])] * len(node.outputs)
    splits = [s for s in splits_of(node) if any(axis in s.axes for axis in followed)]
    if len(splits) != 1 or splits[0].reduced or not set(followed) <= set(splits[0].axes):
        raise _MixedError
    return [dict(splits[0].axes)[out] for out in node.outputs]
