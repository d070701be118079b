"""Turns ``concat`` and chains of ``update`` into writes to parts of one new array."""

from __future__ import annotations

import math
from collections.abc import Collection, Sequence

from dualcast._base.types import DType, Shape, type_of
from dualcast._compiler.kernel_ops import assemble, holds
from dualcast._compiler.views import disjoint
from dualcast._engine.ops.higher_order import scan
from dualcast._engine.ops.structure import Key, concat, key_shape, update
from dualcast._ir.graph import Atom, Graph, Node, Var, variables_read

#: The most parts that are compared with each other for overlap.
_WAVE = 64

Part = tuple[Atom, Key]


def with_assemblies(graph: Graph, dtypes: Collection[DType]) -> Graph:
    """The graph with ``assemble`` nodes. Their ``waves`` order the parts that may overlap."""
    uses = graph.uses()
    parts: dict[Var, list[Part]] = {}
    for node in graph.nodes:
        if node.primitive is concat and holds(dtypes, node):
            parts[node.outputs[0]] = _side_by_side(node)
        elif node.primitive is update and holds(dtypes, node):
            base, part = node.inputs
            if isinstance(base, Var) and base in parts and uses[base] == 1:
                earlier = parts.pop(base)  # nothing else sees it, so it is updated in place
            else:
                earlier = [(base, tuple(map(range, base.shape)))]
            earlier.append((part, node.params["key"]))
            parts[node.outputs[0]] = earlier

    def assembled(node: Node) -> list[Node]:
        return [_assembly(out, parts[out]) for out in node.outputs if out in parts]

    return graph.rewritten(assembled).pruned()  # drops the nodes that an assembly has absorbed


def with_outputs_stored(graph: Graph, strides: Sequence[Shape | None]) -> Graph:
    """The graph in which each output has its own buffer, with these strides.

    A loop can then have its body write each output directly into the loop's result.
    """
    free = {var for node in graph.nodes if not node.primitive.is_view for var in node.outputs}
    # A scan writes its rows wherever they belong. Kernels would read them as dense, though.
    scans = [node for node in graph.nodes if node.primitive is scan]
    stacks = {var for node in scans for var in node.outputs[node.params["carries"] :]}
    stacks.difference_update(variables_read(graph.nodes))
    nodes, outputs = list(graph.nodes), []
    for atom, steps in zip(graph.outputs, strides):
        if isinstance(atom, Var) and atom in free and (steps is None or atom in stacks):
            free.remove(atom)
            outputs.append(atom)
        else:
            outputs.append(Var(type_of(atom)))
            params = {"keys": (tuple(map(range, atom.shape)),), "waves": (0,), "strides": steps}
            nodes.append(Node(assemble, (atom,), (outputs[-1],), params))
    return Graph(graph.inputs, nodes, outputs)


def _side_by_side(node: Node) -> list[Part]:
    axis, start, parts = node.params["axis"], 0, []
    for atom in node.inputs:
        key = [range(n) for n in atom.shape]
        key[axis] = range(start, start + atom.shape[axis])
        start += atom.shape[axis]
        parts.append((atom, tuple(key)))
    return list(parts)


def _assembly(out: Var, parts: list[Part]) -> Node:
    parts = [part for part in parts if 0 not in part[0].shape]
    keys = [key for _, key in parts]
    covered = sum(math.prod(key_shape(key)) for key in keys[1:]) == math.prod(out.shape)
    if covered and not any(_waves(keys[1:])):
        parts, keys = parts[1:], keys[1:]
    params = {"keys": tuple(keys), "waves": _waves(keys)}
    return Node(assemble, tuple(atom for atom, _ in parts), (out,), params)


def _waves(keys: Sequence[Key]) -> tuple[int, ...]:
    """A non-decreasing number for each key. Keys with the same number do not overlap."""
    waves, wave = [], 0
    current: list[Key] = []
    for key in keys:
        if len(current) == _WAVE or not all(disjoint(key, other) for other in current):
            wave, current = wave + 1, []
        current.append(key)
        waves.append(wave)
    return tuple(waves)
