"""Loop rerolling: batches the many small operations of an unrolled Python loop.

Each element has an address: a block (an array of results) and an offset in it. An operation that
only copies elements is applied to the addresses, and disappears. The others are grouped by kind and
by depth (their distance from the inputs), so no member of a group depends on another. A group
becomes one batched operation, which gathers its operands from earlier blocks and makes new blocks.
"""

from __future__ import annotations

import collections
import math
from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from dualcast._backend.places import at
from dualcast._base.types import INDEX, DType, Shape, Value
from dualcast._engine.batch import batch_call
from dualcast._engine.levels import bind, evaluate
from dualcast._engine.ops import structure
from dualcast._engine.ops.chain import add
from dualcast._engine.ops.structure import as_index, reshape_to, slice_, sum_
from dualcast._engine.stage import trace_closed
from dualcast._ir.graph import Atom, Graph, Node, Var

#: An int for a value without axes, and else an array of the value's shape.
Addresses: TypeAlias = Any

#: Rolling pays from this many operations on arrays of at most this size.
_MANY, _SMALL = 100, 64
_PLACE_BITS = 32
#: The depth at which the differentiated inputs start. What is computed from constants alone stays
#: below it, and so is never grouped with what has a derivative.
_ACTIVE = 1 << 40


def rolled(graph: Graph, active: Sequence[bool]) -> Graph:
    """An equivalent graph, with fewer and larger operations if it has many small ones."""
    small = sum(math.prod(var.shape) <= _SMALL for node in graph.nodes for var in node.outputs)
    if small < _MANY:
        return graph
    with at(None):
        plan = _RerollPlan(graph, active)
    return trace_closed(plan.run, graph.input_types)


class _OperationGroup(NamedTuple):
    #: One of the operations, which stands for all.
    node: Node
    depth: int
    #: The number of the block of the first output.
    block: int
    #: For each operation, the addresses of its operands.
    members: list[Sequence[Addresses]]


class _RerollPlan:
    def __init__(self, graph: Graph, active: Sequence[bool]) -> None:
        self._graph = graph
        #: By block. The first blocks are the graph's inputs.
        self._depths = [_ACTIVE if flag else 0 for flag in active]
        self._literals: dict[DType, tuple[int, list[Any]]] = {}
        self._groups: dict[Hashable, _OperationGroup] = {}
        self._addresses = {var: _span(i, 0, var.shape) for i, var in enumerate(graph.inputs)}
        self._readers = graph.uses()
        self._sums = _running_sums(graph, self._readers)
        for node in graph.nodes:
            self._add(node)
        self._outputs = [self._read(atom) for atom in graph.outputs]

    def _read(self, atom: Atom) -> Addresses:
        if type(atom) is Var:
            if not atom.shape:
                return self._addresses[atom]
            # A loop's updates each make an array, and must not all be kept.
            self._readers[atom] -= 1
            return self._addresses[atom] if self._readers[atom] else self._addresses.pop(atom)
        if atom.dtype not in self._literals:
            self._literals[atom.dtype] = len(self._depths), []
            self._depths.append(0)
        block, values = self._literals[atom.dtype]
        values.append(atom)
        return block << _PLACE_BITS | len(values) - 1

    def _add(self, node: Node) -> None:
        operands = [self._read(atom) for atom in node.inputs]
        if (
            node.primitive is slice_
            and len(node.inputs[0].shape) == 1
            and not node.outputs[0].shape
        ):
            self._addresses[node.outputs[0]] = operands[0].item(*node.params["key"])
        elif node.primitive is add and not node.outputs[0].shape:
            self._add_terms(node, *operands)
        elif node.primitive.copies_elements and node.primitive.first_index is None:
            self._addresses[node.outputs[0]] = _moved(node, operands)
        else:
            self._join(node, operands)

    def _add_terms(self, node: Node, first: Addresses, second: Addresses) -> None:
        """Makes one sum of a loop's ``total += term``. As a chain, it could not be batched."""
        (out,) = node.outputs
        terms = first if type(first) is list else [first]
        terms.append(second)
        if out in self._sums:
            self._addresses[out] = terms
        elif len(terms) == 2:
            self._join(node, terms)
        else:
            stack = Var(((len(terms),), out.dtype))  # type: ignore[arg-type]
            self._join(Node(sum_, (stack,), node.outputs, {"axes": (0,)}), [np.array(terms)])

    def _depth(self, addresses: Addresses) -> int:
        if type(addresses) is int:
            return self._depths[addresses >> _PLACE_BITS]
        blocks = np.unique(addresses >> _PLACE_BITS).tolist()
        return max(map(self._depths.__getitem__, blocks), default=0)

    def _join(self, node: Node, operands: Sequence[Addresses]) -> None:
        primitive, depth = node.primitive, max(map(self._depth, operands), default=0) + 1
        key: Hashable = len(self._groups)
        if primitive.on_backend and operands:
            types = [(atom.shape, atom.dtype) for atom in node.inputs]
            key = depth, primitive, *types, *node.params.items()
        group = self._groups.get(key)
        if group is None:
            group = self._groups[key] = _OperationGroup(node, depth, len(self._depths), [])
            self._depths += [depth] * len(node.outputs)
        for block, var in enumerate(node.outputs, group.block):
            self._addresses[var] = _span(block, len(group.members), var.shape)
        group.members.append(operands)

    def run(self, *args: Value) -> list[Value]:
        blocks = dict(enumerate(args))
        blocks |= {block: np.array(values) for block, values in self._literals.values()}
        for node, _, first, members in sorted(self._groups.values(), key=lambda g: g.depth):
            columns = members[0] if len(members) == 1 else zip(*members)
            operands = [_fetched(blocks, *pair) for pair in zip(columns, node.inputs)]
            blocks.update(enumerate(_applied(node, operands, len(members)), first))
        return [_fetched(blocks, *pair) for pair in zip(self._outputs, self._graph.outputs)]


def _running_sums(graph: Graph, readers: collections.Counter[Var]) -> set[Var]:
    """The sums of scalars whose only use is to have one more term added."""
    sums = {n.outputs[0]: n for n in graph.nodes if n.primitive is add and not n.outputs[0].shape}
    firsts = [node.inputs[0] for node in sums.values()]
    return {a for a in firsts if type(a) is Var and a in sums and readers[a] == 1}


def _span(block: int, member: int, shape: Shape) -> Addresses:
    """Where the value of one member of a group lies."""
    if not shape:
        return block << _PLACE_BITS | member
    size = math.prod(shape)
    start = block << _PLACE_BITS | member * size
    return np.arange(start, start + size, dtype=INDEX).reshape(shape)


def _moved(node: Node, operands: Sequence[Addresses]) -> Addresses:
    if node.primitive is slice_:
        result = np.asarray(operands[0])[as_index(node.params["key"])]
    else:
        (result,) = evaluate(node.primitive, [np.asarray(x, INDEX) for x in operands], node.params)
    return result if result.shape else int(result)


def _applied(node: Node, operands: Sequence[Value], count: int) -> Sequence[Value]:
    def apply(*args: Value) -> list[Value]:
        return bind(node.primitive, args, node.params)

    if count == 1:
        return apply(*operands)
    return batch_call(apply, operands, [True] * len(operands), count)[0]


def _fetched(blocks: dict[int, Value], addresses: Addresses, like: Atom) -> Value:
    """The elements at some addresses."""
    addresses = np.asarray(addresses, INDEX)
    if not addresses.size:
        return np.zeros(addresses.shape, like.dtype)
    owners, places = np.divmod(addresses.ravel(), 1 << _PLACE_BITS)
    order = np.argsort(owners, kind="stable")
    runs = np.split(order, np.flatnonzero(np.diff(owners[order])) + 1)
    if len(runs) == 1:
        return _taken(blocks[int(owners[0])], places, addresses.shape)
    parts = [_taken(blocks[int(owners[run[0]])], places[run], run.shape) for run in runs]
    return _taken(structure.concat(*parts, axis=0), np.argsort(order), addresses.shape)


def _taken(block: Value, places: np.ndarray[Any, Any], shape: Shape) -> Value:
    if isinstance(block, np.ndarray):  # literals
        return block.ravel()[places].reshape(shape)
    size = math.prod(block.shape)
    if len(places) == size and (places == np.arange(size)).all():
        return reshape_to(block, shape)
    if len(places) == 1:
        key = tuple(map(int, np.unravel_index(places[0], block.shape)))
        return reshape_to(slice_(block, key=key), shape)
    return structure.gather(reshape_to(block, (size,)), places.reshape(shape))
