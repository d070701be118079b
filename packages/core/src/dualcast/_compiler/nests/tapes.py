"""Gives a reversed ``while`` loop a tape, so that it is not run twice.

Differentiation leaves a loop that counts its trips, and a ``bounded`` node that takes the count and
runs the loop again: a form that every transform and backend can handle. Where the count goes from
the one to the other and nowhere else, they become ``record`` and ``rewind``, and the count becomes
their receipt. On its way it may be stacked by outer loops, and pass through branches and calls.
"""

from __future__ import annotations

import functools
from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence

from dualcast._base.lists import either, pick
from dualcast._base.types import INDEX
from dualcast._compiler import nest_ops as ops
from dualcast._compiler.simplify import nest_operands
from dualcast._engine.ops.higher_order import bounded, cond, scan, while_
from dualcast._engine.ops.structure import broadcast
from dualcast._ir.dead_code import without_dead_code
from dualcast._ir.graph import Atom, Graph, Node, Var, mapped_graphs, variables

#: A place that a value comes from or goes to. ``None`` is any that is not followed.
_Place = Hashable


def with_tapes(graph: Graph) -> Graph:
    """Each round pairs the outermost loops that are left, whose tapes then hold inner counts."""
    while replacements := _Flows(graph).replacements():
        graph = _replaced(graph, replacements)
    return graph


def _is_followed(node: Node) -> bool:
    if node.primitive is cond:
        return not ops.has_rare_side(node)
    return ops.is_inlined(node) or node.primitive in (scan, while_, ops.record, ops.rewind)


def _replaced(graph: Graph, replacements: dict[int, Graph]) -> Graph:
    inner = functools.partial(_replaced, replacements=replacements)

    def replace(node: Node) -> list[Node] | None:
        if id(node) in replacements:
            return [ops.call_of(replacements[id(node)], node)]
        return (
            [node._replace(params=mapped_graphs(inner, node.params))]
            if _is_followed(node)
            else None
        )

    return graph.rewritten(replace)


class _Flows:
    """The sets of integer variables between which a value is only handed on: a union-find."""

    def __init__(self, graph: Graph) -> None:
        self._parents: dict[_Place, _Place] = {}
        self._counting: list[Node] = []
        self._reversing: list[Node] = []
        self._visit(graph, [None] * len(graph.inputs), [None] * len(graph.outputs))

    def _root(self, place: _Place) -> _Place:
        while (parent := self._parents.get(place, place)) != place:
            self._parents[place] = place = self._parents.get(parent, parent)
        return place

    def _join(self, atoms: Sequence[Atom], places: Sequence[_Place]) -> None:
        for atom, place in zip(atoms, places, strict=True):
            if isinstance(atom, Var) and atom.dtype == INDEX:
                self._parents[self._root(atom)] = self._root(place)

    def _stop(self, atoms: Sequence[Atom]) -> None:
        self._join(atoms, [None] * len(atoms))

    def _visit(self, graph: Graph, sources: Sequence[_Place], targets: Sequence[_Place]) -> None:
        self._join(graph.inputs, sources)
        self._join(graph.outputs, targets)
        self._stop([var for var, count in graph.uses().items() if count > 1])
        for node in graph.nodes:
            if _is_followed(node):
                self._enter(node)
            elif node.primitive is bounded:
                self._reversing.append(node)
                self._stop([*node.inputs[1:], *node.outputs])
            elif node.primitive is not broadcast or variables(node.inputs):  # not a branch's filler
                self._stop([*node.inputs, *node.outputs])

    def _enter(self, node: Node) -> None:
        """Every trip of a loop reads its invariants and carries, so those hand nothing on."""
        primitive, params = node.primitive, node.params
        inputs: list[_Place] = [x if isinstance(x, Var) else None for x in node.inputs]
        outputs: list[_Place] = [*node.outputs]
        if primitive is cond:
            inputs = inputs[1:]
        elif not ops.is_inlined(node):
            span = ops.carried(primitive, params)
            inputs[: span.stop], outputs[: len(span)] = [None] * span.stop, [None] * len(span)
            self._stop(
                [*node.inputs[: span.stop], *node.outputs[: len(span) - (primitive is while_)]]
            )
        if primitive is while_:
            self._counting += [node] if node.outputs else []
        elif primitive is ops.record:
            outputs[params["carries"] :] = _rows(node, params["body"].outputs[params["carries"] :])
        elif primitive is ops.rewind:
            inputs[-1:] = _rows(node, params["body"].inputs[len(inputs) - 1 :])
        for name, graph in params.items():
            if name == "test":
                self._visit(graph, [None] * len(graph.inputs), [None])
            elif isinstance(graph, Graph):
                self._visit(graph, inputs, outputs)

    def replacements(self) -> dict[int, Graph]:
        """The graphs that take the place of paired nodes, by the nodes' ids."""
        ends: defaultdict[_Place, tuple[list[Node], list[Node]]] = defaultdict(lambda: ([], []))
        for node in self._counting:
            ends[self._root(node.outputs[-1])][0].append(node)
        for node in self._reversing:
            if isinstance(node.inputs[0], Var):
                ends[self._root(node.inputs[0])][1].append(node)
        ends.pop(self._root(None), None)
        found: dict[int, Graph] = {}
        for loops, reversals in ends.values():
            families = {node.params["family"] for node in reversals}
            if len(families) == 1 and loops and (pair := families.pop().taped(loops)):
                found |= {
                    id(node): graph for ns, graph in zip((loops, reversals), pair) for node in ns
                }
        return found


def _rows(node: Node, atoms: Sequence[Atom]) -> list[_Place]:
    return [(node.params["tape"], i) for i in range(len(atoms))]


def without_unread_rows(graph: Graph) -> Graph:
    """Dead-code elimination through tapes. An inner loop's tape makes its operands needless."""
    while ops.record in graph.primitives:
        read: dict[Hashable, tuple[bool, ...]] = {}
        for node in _rewinds(graph):
            used = node.params["body"].used_inputs()[len(node.inputs) - 1 :]
            read[node.params["tape"]] = either(used, read.get(node.params["tape"], used))
        graph, before = without_dead_code(_narrowed(graph, read)), graph
        if graph == before:
            break
    return graph


def _rewinds(graph: Graph) -> Iterator[Node]:
    for node in graph.nodes:
        yield from [node] if node.primitive is ops.rewind else []
        for inner in node.subgraphs():
            yield from _rewinds(inner)


def _narrowed(graph: Graph, read: dict[Hashable, tuple[bool, ...]]) -> Graph:
    def narrow(node: Node) -> list[Node] | None:
        if node.primitive not in (scan, *ops.CONTROL):
            return None
        params = mapped_graphs(lambda inner: _narrowed(inner, read), node.params)
        if node.primitive not in (ops.record, ops.rewind):
            return [node._replace(params=params)]
        body, flags = params["body"], read.get(params["tape"], ())
        inputs, outputs = body.inputs, body.outputs
        if node.primitive is ops.record:
            outputs = pick(outputs, (True,) * params["carries"] + flags)
        else:
            inputs = pick(inputs, (True,) * (len(node.inputs) - 1) + flags)
        params["body"] = without_dead_code(Graph(inputs, body.nodes, outputs))
        return [nest_operands.without_unused(node._replace(params=params))]

    return graph.rewritten(narrow)
