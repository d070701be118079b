"""Helpers for the matmul passes: the views behind an operand, and building replacement nodes."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

from dualcast._base.types import Shape, Value, type_of
from dualcast._compiler.views import views_behind
from dualcast._engine.ops.structure import reshape, reshape_to, transpose, windows
from dualcast._engine.stage import trace_closed
from dualcast._ir.axes import runs_of_axes
from dualcast._ir.graph import Atom, Makers, Node, Var


def has_windows(atom: Atom, makers: Makers) -> bool:
    return any(view.primitive is windows for view in views_behind(atom, makers))


class ProductOperand(NamedTuple):
    """An operand as it was before a reshape joined its axes, which may take a copy."""

    source: Atom
    #: For each axis of the operand, those of the source that make it up, except unit axes.
    groups: list[list[int]]

    @classmethod
    def of(cls, atom: Atom, rank: int, makers: Makers) -> ProductOperand:
        """``rank`` counts the axes of the product, to which the operand's are padded."""
        order, missing = list(range(len(atom.shape))), rank - len(atom.shape)
        node = makers.get(atom)
        if node and node.primitive is transpose:
            order, (atom,) = node.params["axes"], node.inputs
            node = makers.get(atom)
        groups = {axis: [axis] for axis, n in enumerate(atom.shape) if n > 1}
        if node and node.primitive is reshape:
            runs = list(runs_of_axes(node.inputs[0].shape, atom.shape))
            if all(len(new) == 1 for _, new in runs):
                groups, (atom,) = {new[0]: old for old, new in runs}, node.inputs
        return cls(atom, [[]] * missing + [groups.get(axis, []) for axis in order])

    def lengths(self, axis: int) -> Shape:
        return tuple(self.source.shape[i] for i in self.groups[axis])

    def arranged(self, source: Value, order: Sequence[int], shape: Shape) -> Value:
        """The source's value with all of the operand's axes in this order, in this shape."""
        axes = [i for axis in order for i in self.groups[axis]]
        units = [i for i in range(len(source.shape)) if i not in axes]
        return reshape_to(transpose(source, axes=(*units, *axes)), shape)


def nodes_for(out: Var, function: Callable[..., Value], *inputs: Atom) -> list[Node]:
    """The nodes that compute ``out = function(*inputs)``."""
    graph = trace_closed(lambda *args: [function(*args)], [type_of(atom) for atom in inputs])
    *nodes, last = graph.substituted(dict(zip(graph.inputs, inputs))).nodes
    assert last.outputs == graph.outputs
    return [*nodes, last._replace(outputs=(out,))]
