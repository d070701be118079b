"""Type inference for a loop's carry, and for the results of two branches."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from dualcast._base.errors import IntOverflowError, ShapeError, UnknownValueError
from dualcast._base.lists import split
from dualcast._base.trees import flatten
from dualcast._base.types import ArrayType, Value, type_of
from dualcast._engine.boundary import Signature, is_numeric, lower_argument
from dualcast._engine.complex_pairs import flat_parts
from dualcast._engine.guards.host_effects import Effects
from dualcast._engine.handles import handle
from dualcast._engine.interpreter import replay
from dualcast._engine.ops.chain import cast
from dualcast._engine.stage import trace
from dualcast._engine.state.cells import State, peek
from dualcast._ir.graph import Atom, Graph, Var
from dualcast._numpy.labels.trees import as_results, labels_in, same_labels
from dualcast._numpy.promotion import result_dtype
from dualcast._numpy.ufuncs.python_ints import TOO_LARGE, require_fit, require_int64
from dualcast._transforms.control_flow.counters import first_step_outgrows, without_counter_checks
from dualcast._transforms.host_random import require_repeatable
from dualcast._transforms.staging import Staged, Template, TreeType, cell_values, stage_function


class UnsettledShapeError(ShapeError):
    """A scalar and an array take each other's place, or a cell changes its structure or shape.

    A loop's shapes may still become stable if its first steps are peeled off.
    """


def joined(first: Sequence[Signature], second: Sequence[Signature], what: str) -> list[Signature]:
    """The types that can hold either. A scalar is not broadcast, since its sum would change."""
    result = []
    for a, b in zip(first, second):
        if a.shape != b.shape:
            raise (ShapeError if a.shape and b.shape else UnsettledShapeError)(
                f"{what} have the shapes {a.shape} and {b.shape}",
                "give them one shape, with np.zeros, np.full or np.broadcast_to if need be",
            )
        if any(s.weak and s.dtype.kind == "u" for s in (a, b)):  # a Python int from 2**63 up
            raise TOO_LARGE(())
        dtype = result_dtype([handle(np.zeros((), s.dtype), s.weak) for s in (a, b)])
        result.append(Signature(a.shape, dtype, a.weak and b.weak))
    return result


def joined_cells(
    first: Mapping[State, TreeType], second: Mapping[State, TreeType]
) -> dict[State, TreeType]:
    result = {}
    for cell, a in first.items():
        b = second[cell]
        shapes = zip(a.signatures, b.signatures)
        if a.structure != b.structure or any(x.shape != y.shape for x, y in shapes):
            before, after = (t.structure.build(str(s.type) for s in t.signatures) for t in (a, b))
            raise UnsettledShapeError(
                f"a cell holds {before} on one path and {after} on another",
                "give it contents of their final structure and shape before the loop or branch",
            )
        result[cell] = TreeType(a.structure, tuple(joined(a.signatures, b.signatures, "cells")))
    return result


def conformed(values: Sequence[Value], signatures: Sequence[Signature]) -> list[Value]:
    """Values cast to their joined dtypes. Only a Python int can be narrowed by that."""
    for value, s in zip(values, signatures):
        require_fit(value, s.dtype)
    return [cast(value, s.dtype) for value, s in zip(values, signatures)]


def _numbers_captured(graph: Graph, captured: list[Value]) -> tuple[Graph, list[Value]]:
    """Make inputs of the float literals, so that a new value of one needs no new compiled code.

    Small multiples of 0.5 stay literals: there are few, and the compiler simplifies with them.
    """
    numbers: dict[Var, Value] = {}

    def lifted(atom: Atom) -> Atom:
        if isinstance(atom, Var) or atom.dtype.kind != "f":
            return atom
        number: Any = atom
        if not np.isfinite(number) or (abs(number) <= 4 and number % 0.5 == 0):
            return atom
        var = Var(type_of(atom))
        numbers[var] = number + 0  # a new object, since captured values are told apart by identity
        return var

    nodes = [node._replace(inputs=tuple(map(lifted, node.inputs))) for node in graph.nodes]
    outputs = [lifted(atom) for atom in graph.outputs]
    return Graph([*graph.inputs, *numbers], nodes, outputs), [*captured, *numbers.values()]


def sharing_captures(
    traced: Sequence[tuple[Graph, list[Value]]],
) -> tuple[list[Graph], list[Value]]:
    """Graphs that all take everything that any of them captured, as their first inputs."""
    traced = [_numbers_captured(*pair) for pair in traced]
    shared = {id(value): value for _, captured in traced for value in captured}
    graphs = []
    for graph, captured in traced:
        own, extra = split(graph.inputs, len(graph.inputs) - len(captured))
        variables = dict(zip(map(id, captured), extra))
        first = [variables.get(key) or Var(type_of(value)) for key, value in shared.items()]
        graphs.append(Graph(first + own, graph.nodes, graph.outputs))
    return graphs, list(shared.values())


class TracedLoop:
    """A loop body, traced until the types of its carry and of the cells that it writes are stable.

    The primitive's carries are the leaves of the user's carry, then those of the written cells.

    Args:
        body: maps (carry, row) to (carry, ys).
        roots: the user's functions in it.
    """

    def __init__(
        self, body: Callable[..., Any], init: Any, row: Template, name: str, roots: Sequence[Any]
    ) -> None:
        require_int64(flatten(init)[0])
        self.carry, self._init = Template.of(init)
        self.cells: dict[State, TreeType] = {}
        self._body, self._name = body, name
        self.effects = effects = Effects([*roots, *self.carry.static], name)
        try:
            while not self._trace(row):  # types only ever widen, so this ends
                effects.require_none()
        except (UnknownValueError, UnsettledShapeError, IntOverflowError):
            effects.require_no_change()  # the caller may run the body again
            raise
        effects.require_none()
        require_repeatable(self._staged, lambda: self._stage(row), effects.reach, name)
        self._signatures = self.carry.signatures + [
            s for t in self.cells.values() for s in t.signatures
        ]
        self.types: list[ArrayType] = [s.type for s in self._signatures]
        first = self._init + [value for cell in self.cells for value in cell_values(cell)]
        #: What the first step is given.
        self.start = flat_parts(conformed(first, self._signatures))

    def _checked_body(self, pair: tuple[Any, Any]) -> tuple[list[Any], Any]:
        before = labels_in(pair[0])
        carry, ys = self._body(*pair)
        carry, ys = as_results(carry), as_results(ys)
        if not same_labels(before, labels_in(carry)):
            raise UnsettledShapeError(
                f"a step of {self._name} changes the labels of its carry",
                "keep them as they are, or carry x.to_numpy()",
            )
        leaves = self.carry.structure.leaves_of(carry, f"the carry after a step of {self._name}")
        for old, new in zip(self.carry.leaves, leaves):
            if not (is_numeric(new) if type(old) is Signature else new is old):
                raise ShapeError(
                    f"an item of the carry of {self._name} became a {type(new).__name__}",
                    "carry arrays and numbers, in the same structure on every step; update a "
                    "module in place, or carry the vector from dc.destructure",
                )
        for y in flatten(ys)[0]:
            lower_argument(y, f"a result of {self._name}")
        return leaves, ys

    def _stage(self, row: Template) -> Staged:
        pair = Template.joined([self.carry, row])
        return stage_function(self._checked_body, pair, self._name, cell_types=self.cells)

    def _trace(self, row: Template) -> bool:
        """Trace once more, and widen the types. Tells whether they were already wide enough."""
        self._staged = staged = self._stage(row)
        count = len(self.carry.leaves)
        self.ys = Template(staged.result.structure.children[1], staged.result.leaves[count:])
        what = f"the carry before and after a step of {self._name}"
        carry = self.carry.retyped(joined(self.carry.signatures, staged.result.signatures, what))
        self._require_no_early_wrap(carry.signatures)
        assumed = {cell: self.cells.get(cell) or TreeType.of(peek(cell)) for cell in staged.writes}
        cells = joined_cells(assumed, staged.writes)
        stable = carry.signatures == self.carry.signatures and cells == assumed
        self.carry, self.cells = carry, cells
        return stable

    def _require_no_early_wrap(self, signatures: Sequence[Signature]) -> None:
        """A Python int that a step turns into NumPy's must not wrap around during that step."""
        for old, new in zip(self.carry.signatures, signatures):
            if not (old.weak and not new.weak and new.dtype.kind in "iu"):
                continue
            if first_step_outgrows(self._staged.graph, flat_parts(self._init), new.dtype):
                raise UnsettledShapeError(
                    f"a Python int becomes {new.dtype} in a step that needs more bits than that",
                    "start from a NumPy integer or a float",
                )

    def unpack(self, flat: Sequence[Value]) -> tuple[list[Value], dict[State, list[Value]]]:
        """The traced arguments (the carry, then any row), and the written cells' values."""
        sizes = [len(kind.signatures) for kind in self.cells.values()]
        carry, *cells, row = split(flat, len(self._init), *sizes)
        return carry + row, dict(zip(self.cells, cells))

    def traced_step(self, row: Sequence[ArrayType] = ()) -> tuple[Graph, list[Value]]:
        """The body's graph from (carried, row) to (carried, ys), and its captured values."""
        graph, captured = trace(self._step, [*self.types, *row], self._name)
        return without_counter_checks(graph, self.start), captured

    def _step(self, *flat: Value) -> list[Value]:
        staged = self._staged
        results, writes = staged.outcome(replay(staged.graph, staged.operands(*self.unpack(flat))))
        carry, ys = split(results, len(self._init))
        carried = carry + [v for cell in self.cells for v in writes[cell]]
        return conformed(carried, self._signatures) + ys
