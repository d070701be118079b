"""The graph IR, which serves ``jit``, loop bodies and lifted scalar functions."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from dualcast._base.types import ArrayType, type_of
from dualcast._ir.primitive import Params, Primitive


class Var:
    """A value in a graph, assigned once."""

    __slots__ = ("dtype", "shape")

    def __init__(self, array_type: ArrayType) -> None:
        self.shape, self.dtype = array_type

    def __repr__(self) -> str:
        return f"<{type_of(self)}>"


#: A variable, or a NumPy scalar as a literal. Both have ``shape`` and ``dtype``. Literals
#: compare by value (0.0 equals -0.0), so key a dict on :func:`atom_key`, not on the atom.
Atom: TypeAlias = Var | np.generic


def atom_key(atom: Atom) -> Hashable:
    return atom if isinstance(atom, Var) else (atom.dtype.str, atom.tobytes())


class Node(NamedTuple):
    primitive: Primitive
    inputs: tuple[Atom, ...]
    outputs: tuple[Var, ...]
    params: Params

    def subgraphs(self) -> Iterator[Graph]:
        return (value for value in self.params.values() if isinstance(value, Graph))

    @property
    def effect(self) -> bool:
        return self.primitive.effect or any(graph.effect for graph in self.subgraphs())


def variables_read(nodes: Iterable[Node], outputs: Iterable[Atom] = ()) -> dict[Var, None]:
    """The variables among some nodes' operands and some outputs, in order of first use."""
    atoms = [*(atom for node in nodes for atom in node.inputs), *outputs]
    return {atom: None for atom in atoms if isinstance(atom, Var)}


class Graph:
    """A pure function of arrays: nodes in order of execution, with no free variables.

    Graphs never change, and compare by structure, so a function that is traced again finds its
    derivatives and its compiled code in the caches.
    """

    def __init__(
        self, inputs: Sequence[Var], nodes: Sequence[Node], outputs: Sequence[Atom]
    ) -> None:
        self.inputs, self.nodes, self.outputs = tuple(inputs), tuple(nodes), tuple(outputs)
        #: Results derived from this object, cached by its identity and freed with it.
        self.memo: dict[Hashable, Any] = {}

    @property
    def input_types(self) -> list[ArrayType]:
        return [type_of(var) for var in self.inputs]

    @property
    def output_types(self) -> list[ArrayType]:
        return [type_of(atom) for atom in self.outputs]

    @cached_property
    def effect(self) -> bool:
        return any(node.effect for node in self.nodes)

    @cached_property
    def primitives(self) -> frozenset[Primitive]:
        """Every primitive in this graph and in those that it holds."""
        inner = [graph.primitives for node in self.nodes for graph in node.subgraphs()]
        return frozenset(node.primitive for node in self.nodes).union(*inner)

    @cached_property
    def owners(self) -> frozenset[int]:
        """The ids of the objects in it that compare by identity, such as the user's functions."""
        params = [value for node in self.nodes for value in node.params.values()]
        return frozenset([i for value in params for i in getattr(value, "owners", ())])

    def uses(self) -> Counter[Var]:
        """How often each variable is read, by a node or as an output."""
        read = [*self.outputs, *(atom for node in self.nodes for atom in node.inputs)]
        return Counter(atom for atom in read if isinstance(atom, Var))

    def used_inputs(self) -> list[bool]:
        uses = self.uses()
        return [var in uses for var in self.inputs]

    def substituted(self, atoms: Mapping[Var, Atom]) -> Graph:
        """The graph with these atoms in place of some inputs, which it then no longer has."""

        def new(old: Sequence[Atom]) -> tuple[Atom, ...]:
            return tuple([atoms.get(a, a) if isinstance(a, Var) else a for a in old])

        nodes = [node._replace(inputs=new(node.inputs)) for node in self.nodes]
        return Graph([var for var in self.inputs if var not in atoms], nodes, new(self.outputs))

    def rewritten(self, replace: Callable[[Node], Sequence[Node] | None]) -> Graph:
        """The graph with ``replace(node)`` in place of each node for which that gives any."""
        nodes = [new for node in self.nodes for new in replace(node) or [node]]
        return Graph(self.inputs, nodes, self.outputs)

    def pruned(self, outputs: Sequence[Atom] | None = None, *, effects: bool = True) -> Graph:
        """Dead-code elimination: the same inputs, and the nodes that outputs and effects need."""
        outputs = self.outputs if outputs is None else outputs
        needed = {atom for atom in outputs if isinstance(atom, Var)}
        kept = []
        for node in reversed(self.nodes):
            if not needed.isdisjoint(node.outputs) or (effects and node.effect):
                kept.append(node)
                needed.update(atom for atom in node.inputs if isinstance(atom, Var))
        return Graph(self.inputs, kept[::-1], outputs)

    @cached_property
    def _key(self) -> tuple[Any, ...]:
        numbers: dict[Var, int] = {var: i for i, var in enumerate(self.inputs)}

        def name(atoms: Sequence[Atom]) -> tuple[Hashable, ...]:
            return tuple([numbers[a] if isinstance(a, Var) else atom_key(a) for a in atoms])

        rows = []
        for node in self.nodes:
            rows.append((node.primitive, name(node.inputs), tuple(node.params.items())))
            for var in node.outputs:
                numbers[var] = len(numbers)
        return tuple(self.input_types), tuple(rows), name(self.outputs)

    @cached_property
    def _hash(self) -> int:
        return hash(self._key)

    def __hash__(self) -> int:
        return self._hash

    def __eq__(self, other: object) -> bool:
        return self is other or (isinstance(other, Graph) and self._key == other._key)

    def __str__(self) -> str:
        return "\n".join(_lines(self, "graph", {}))


def mapped_graphs(function: Callable[[Graph], Graph], params: Params) -> dict[str, Any]:
    """An operation's parameters, with a function applied to those that are graphs."""
    return {k: function(v) if isinstance(v, Graph) else v for k, v in params.items()}


def involves(primitive: Primitive, params: Params, wanted: Primitive) -> bool:
    """Whether an operation is the wanted one, or holds a graph that has it."""
    graphs = [value for value in params.values() if isinstance(value, Graph)]
    return primitive is wanted or any(wanted in graph.primitives for graph in graphs)


def shown(atom: Atom, names: dict[Var, str]) -> str:
    """An atom as text. ``names`` has the variables so far, which are numbered as they appear."""
    return names.setdefault(atom, f"v{len(names)}") if isinstance(atom, Var) else str(atom)


def _lines(graph: Graph, title: str, names: dict[Var, str]) -> Iterator[str]:
    def show(atoms: Sequence[Atom]) -> list[str]:
        return [shown(atom, names) for atom in atoms]

    def declare(defined: Sequence[Var]) -> str:
        return ", ".join(f"{n}: {type_of(v)}" for n, v in zip(show(defined), defined))

    yield f"{title}({declare(graph.inputs)}):"
    for node in graph.nodes:
        options = [f"{k}={v}" for k, v in node.params.items() if not isinstance(v, Graph)]
        call = f"{node.primitive}({', '.join(show(node.inputs) + options)})"
        yield f"  {declare(node.outputs)} = {call}" if node.outputs else f"  {call}"
        for key, value in node.params.items():
            if isinstance(value, Graph):
                yield from ("    " + line for line in _lines(value, key, names))
    yield f"  return {', '.join(show(graph.outputs))}"


#: The node that defines each variable. Inputs and literals have none, but may be looked up.
Makers: TypeAlias = dict[Atom, Node]


def makers_of(nodes: Iterable[Node]) -> Makers:
    return {var: node for node in nodes for var in node.outputs}


def variables(atoms: Iterable[Atom]) -> list[Var]:
    return [atom for atom in atoms if isinstance(atom, Var)]


def bytes_of(atoms: Iterable[Atom]) -> int:
    return sum(type_of(atom).size * atom.dtype.itemsize for atom in atoms)
