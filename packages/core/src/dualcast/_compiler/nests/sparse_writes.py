"""Turns the updates and sums that touch few elements of a large array into in-place writes.

The cotangent of a read is *sparse*: an array of selection zeros with a few elements added. Loops
and branches around the read hand on such arrays too. Where one is added to a total, its additions
are instead made to that total, so the zeros never exist. Only the reverse pass is regrouped.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from dualcast._base.types import type_of
from dualcast._compiler import nest_ops as ops
from dualcast._compiler.kernel_ops import is_literal
from dualcast._compiler.nests.marking import as_write
from dualcast._compiler.views import disjoint
from dualcast._engine.ops.chain import add
from dualcast._engine.ops.higher_order import scan
from dualcast._engine.ops.structure import broadcast, inverse, reshape, scatter, transpose, update
from dualcast._ir.graph import Atom, Graph, Node, Var, makers_of, mapped_graphs, variables

#: A part is sparse in an array that has this many times its elements.
_SPARSE = 8
#: Outside loops, fewer copies of an array than this are cheaper than compiling a nest.
_FEWEST_COPIES = 8
#: The most updates in a row that are compared with each other for overlap.
_MOST_COMPARED = 64
_SIDES = "if_true", "if_false"


def with_sparse_writes(graph: Graph, nestable: ops.NodeTest, *, inside: bool = False) -> Graph:
    """``inside``: the graph is part of a loop or a branch, where every scatter becomes a write."""

    def inner(body: Graph) -> Graph:
        return with_sparse_writes(body, nestable, inside=True)

    def descend(node: Node) -> list[Node] | None:
        if node.primitive in (scan, *ops.CONTROL) and nestable(node):
            return [node._replace(params=mapped_graphs(inner, node.params))]
        return None

    graph = graph.rewritten(descend)
    edit = _Editor(graph, nestable, inside)
    if (
        not inside
        and edit.count < _FEWEST_COPIES
        and all(n.primitive is not ops.write for n in graph.nodes)
    ):
        return graph
    graph = edit.result()
    return graph.rewritten(lambda n: as_write(n) if inside and n.primitive is scatter else None)


def _is_sparse(size: int, whole: Atom) -> bool:
    return not ops.is_small(whole) and _SPARSE * size <= ops.size_of(whole)


def _is_zeros(node: Node | None) -> bool:
    return node is not None and node.primitive is broadcast and is_literal(node.inputs[0], -0.0)


def _is_cheap_to_repeat(node: Node) -> bool:
    return (
        node.primitive in (reshape, transpose, update, scatter)
        or node.params.get("combine") == "add"
    )


def _accumulated(node: Node, out: Var) -> set[int]:
    """The operands of which the node's only use is to add something, giving this output."""
    primitive, params, index = node.primitive, node.params, node.outputs.index(out)
    if primitive is ops.write:
        return {0} if params["combine"] == "add" else set()
    if primitive is ops.branch:
        return {
            1 + i for i in set.intersection(*[_addends(params[side], index) for side in _SIDES])
        }
    is_reversal = primitive is ops.rewind or params.get("unordered")
    if is_reversal and index < params["carries"] and ops.write in params["body"].primitives:
        return {params["invariants"] + index} & _addends(params["body"], index)
    return set()


def _addends(graph: Graph, index: int) -> set[int]:
    """The same for the inputs and an output of a graph."""
    uses, makers, found = graph.uses(), makers_of(graph.nodes), set()
    pending = [graph.outputs[index]]
    while pending:
        var = pending.pop()
        if not isinstance(var, Var) or uses[var] > 1 or var.shape != graph.outputs[index].shape:
            continue
        if (node := makers.get(var)) is None:
            found.add(graph.inputs.index(var))
        else:
            positions = (0, 1) if node.primitive is add else _accumulated(node, var)
            pending += [node.inputs[i] for i in positions]
    return found


class _Link(NamedTuple):
    """One step from a sparse value towards its zeros: an output, and the operand to follow."""

    out: Var
    #: None if the zeros are made inside the node.
    operand: int | None


class _Editor:
    """Edits a graph's nodes, which may then be out of order. ``count`` is the copies saved."""

    def __init__(self, graph: Graph, nestable: ops.NodeTest, inside: bool) -> None:
        self.graph, self.nestable, self.inside, self.count = graph, nestable, inside, 0
        self.uses = graph.uses()
        self.nodes: list[Node] = []
        self.position: dict[Atom, int] = {}
        self.aliases: dict[Atom, Atom] = {}
        #: The values that are known not to be sparse.
        self.dense: set[Var] = set()
        for node in graph.nodes:
            node = node._replace(inputs=self.renamed(node.inputs))
            if node.primitive is update and self.would_copy(node):
                self.count += 1
                node = node._replace(primitive=ops.write, params={**node.params, "combine": "set"})
            if node.primitive is not add or not self.merged(node):
                self.append(node)

    def renamed(self, atoms: Sequence[Atom]) -> tuple[Atom, ...]:
        return tuple(self.aliases.get(x, x) if isinstance(x, Var) else x for x in atoms)

    def append(self, node: Node) -> None:
        self.position.update(dict.fromkeys(node.outputs, len(self.nodes)))
        self.nodes.append(node)

    def maker(self, atom: Atom) -> Node | None:
        return (
            self.nodes[self.position[atom]]
            if isinstance(atom, Var) and atom in self.position
            else None
        )

    def would_copy(self, node: Node) -> bool:
        """Whether a sparse update starts from an array that no kernel could write it into."""
        (base, part), maker = node.inputs, self.maker(node.inputs[0])
        is_few = _is_sparse(ops.size_of(part), base) or (
            ops.is_small(part) and not ops.is_small(base)
        )
        if not is_few or not self.nestable(node):
            return False
        if maker is None:
            return self.inside
        if maker.primitive is update:
            return self.uses[maker.outputs[0]] > 1
        return maker.primitive in (ops.write, *ops.CONTROL) or (
            self.inside and maker.primitive is scan
        )

    def merged(self, node: Node) -> bool:
        """Does a sum by making the additions of one term to the other, if one is sparse."""
        (out,) = node.outputs
        if (
            ops.is_small(out)
            or any(x.shape != out.shape for x in node.inputs)
            or not self.nestable(node)
        ):
            return False
        terms = sorted(map(self.unshared, node.inputs), key=lambda x: self.position.get(x, -1))
        for total, term in (terms, terms[::-1]):
            links = self.links(term)
            if links is not None and not any(self.depends(total, link.out) for link in links):
                self.graft(links, total)
                self.aliases[out] = result = term if links else total
                assert isinstance(result, Var)
                self.uses[result] += self.uses[out] - 1
                self.count += 1
                return True
        return False

    def unshared(self, atom: Atom) -> Atom:
        """A sparse value of its own, if other code reads this one, as equal reads make it do."""
        chain, source = list[Node](), atom
        while (
            (node := self.maker(source))
            and _is_cheap_to_repeat(node)
            and len(chain) < _MOST_COMPARED
        ):
            chain.append(node)
            source = node.inputs[0]
            if node.primitive is scatter:
                break
        starts_from_zeros = chain and (chain[-1].primitive is scatter or _is_zeros(node))
        if not starts_from_zeros or all(self.uses[n.outputs[0]] == 1 for n in chain):
            return atom
        for node in reversed(chain):
            inputs, source = (source, *node.inputs[1:]), Var(type_of(node.outputs[0]))
            self.append(node._replace(inputs=inputs, outputs=(source,)))
            self.uses.update(variables([source, *inputs[node.primitive is not scatter :]]))
        return source

    def links(self, atom: Atom) -> list[_Link] | None:
        """The way from a value to its zeros, if it is sparse and nothing else reads any of it."""
        links: list[_Link] = []
        while not _is_zeros(node := self.maker(atom)):
            assert isinstance(atom, Var)
            is_candidate = self.uses[atom] == 1 and atom not in self.dense
            more = self.links_in(node, atom) if node is not None and is_candidate else []
            if not more:
                self.dense.update(link.out for link in links)
                return None
            links += more
            out, operand = more[-1]
            if operand is None:
                break
            atom = self.nodes[self.position[out]].inputs[operand]
        return links

    def links_in(self, node: Node, out: Var) -> list[_Link]:
        primitive = node.primitive
        if primitive in (reshape, transpose):
            return [_Link(out, 0)]
        if primitive is update:
            return self.padded_parts(node)
        if primitive is scatter:
            is_plain = node.params["combine"] == "add" and as_write(node)[-1].primitive is ops.write
            is_few = self.inside or _is_sparse(ops.size_of(node.inputs[0]), out)
            return [_Link(out, None)] if is_plain and is_few else []
        if primitive is not ops.write and not self.inside:
            return []
        if positions := _accumulated(node, out):
            return [_Link(out, min(positions))]
        return (
            [_Link(out, None)]
            if primitive is ops.branch and self.has_sparse_side(node, out)
            else []
        )

    def padded_parts(self, node: Node) -> list[_Link]:
        """The links of updates that write to separate parts of zeros, and so add to them."""
        run = [node]
        while (base := self.maker(run[-1].inputs[0])) and base.primitive is update:
            if self.uses[base.outputs[0]] > 1 or len(run) == _MOST_COMPARED:
                return []
            run.append(base)
        keys, size = [n.params["key"] for n in run], sum(ops.size_of(n.inputs[1]) for n in run)
        is_few = _is_sparse(size, node.outputs[0]) or size <= ops.SMALL
        if (
            _is_zeros(base)
            and is_few
            and all(itertools.starmap(disjoint, itertools.combinations(keys, 2)))
        ):
            return [_Link(n.outputs[0], 0) for n in run]
        return []

    def has_sparse_side(self, node: Node, out: Var) -> bool:
        index = node.outputs.index(out)
        editors = (_Editor(node.params[side], self.nestable, True) for side in _SIDES)
        return any(e.links(e.renamed(e.graph.outputs)[index]) is not None for e in editors)

    def depends(self, atom: Atom, out: Var) -> bool:
        """Whether a value needs the node that makes ``out``, by another of its outputs."""
        wanted, seen, pending = self.position[out], set(), [atom]
        while pending and len(self.nodes[wanted].outputs) > 1:
            if (position := self.position.get(pending.pop())) == wanted:
                return True
            if position is not None and position not in seen:
                seen.add(position)
                pending += variables(self.nodes[position].inputs)
        return False

    def graft(self, links: Sequence[_Link], total: Atom) -> None:
        """Puts ``total`` in place of the zeros at the end of the links."""
        for link in links:
            node = self.nodes[position := self.position[link.out]]
            if node.primitive.is_view:
                total = self.unviewed(node, total)
            elif node.primitive is update:
                node = node._replace(primitive=ops.write, params={**node.params, "combine": "add"})
            elif node.primitive is scatter:
                *before, node = as_write(node)
                for each in before:
                    self.append(each)
                link = _Link(link.out, 0)
            if link.out is links[-1].out:
                node = self.starting_from(node, link, total)
            self.nodes[position] = node

    def unviewed(self, view: Node, total: Atom) -> Var:
        out = Var(type_of(view.inputs[0]))
        is_reshape = view.primitive is reshape
        params = {"shape": out.shape} if is_reshape else {"axes": inverse(view.params["axes"])}
        self.append(Node(view.primitive, (total,), (out,), params))
        self.uses[out] = 1
        return out

    def starting_from(self, node: Node, link: _Link, total: Atom) -> Node:
        if link.operand is not None:
            inputs = *node.inputs[: link.operand], total, *node.inputs[link.operand + 1 :]
            return node._replace(inputs=inputs)
        index, sides = node.outputs.index(link.out), {}
        for name in _SIDES:
            side, (start, end) = node.params[name], (Var(type_of(total)) for _ in range(2))
            summing = Node(add, (start, side.outputs[index]), (end,), {})
            outputs = *side.outputs[:index], end, *side.outputs[index + 1 :]
            side = Graph([*side.inputs, start], [*side.nodes, summing], outputs)
            sides[name] = _Editor(side, self.nestable, True).result()
        return node._replace(inputs=(*node.inputs, total), params=sides)

    def result(self) -> Graph:
        return Graph(
            self.graph.inputs, [*self.in_order()], self.renamed(self.graph.outputs)
        ).pruned()

    def in_order(self) -> Iterator[Node]:
        done: set[int] = set()
        pending = [*range(len(self.nodes))][::-1]
        while pending:
            node = self.nodes[pending[-1]]
            sources = [self.position[x] for x in variables(node.inputs) if x in self.position]
            if missing := [i for i in sources if i not in done]:
                pending += missing
            elif (position := pending.pop()) not in done:
                done.add(position)
                yield node
