"""Stages a Python function as a pure graph: cells read become inputs, and cells written outputs."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from dualcast._backend.places import Place
from dualcast._base.trees import Structure, flatten, map_leaves
from dualcast._base.types import Value
from dualcast._base.wrapper import call_user
from dualcast._checks.eager.unseen import marked
from dualcast._compiler.runtime.host_split import require_one_device
from dualcast._engine.boundary import (
    Signature,
    as_input,
    as_result,
    is_array,
    is_numeric,
    is_weak,
    lower,
    lower_argument,
    signature,
)
from dualcast._engine.complex_pairs import flat_parts, regrouped
from dualcast._engine.handles import handle
from dualcast._engine.snapshots import private
from dualcast._engine.stage import StageLevel
from dualcast._engine.state.cells import Frame, State, peek, store, stored_leaf
from dualcast._ir.graph import Graph
from dualcast._numpy.labels.trees import as_results


class TreeType(NamedTuple):
    """The type of a cell's contents."""

    structure: Structure
    signatures: tuple[Signature, ...]

    @staticmethod
    def of(contents: Any) -> TreeType:
        leaves, structure = flatten(contents)
        return TreeType(structure, tuple(map(signature, leaves)))

    def stored(self, values: Sequence[Value]) -> Any:
        """Contents for a cell. The values are not copied, so nothing else may hold them."""
        return self.structure.build(stored_leaf(v, s.weak) for v, s in zip(values, self.signatures))


def cell_values(cell: State) -> list[Value]:
    return [lower(leaf) for leaf in flatten(peek(cell))[0]]


def with_cells_read(tree: Any) -> Any:
    """A tree in which each cell stands for its contents."""
    return map_leaves(lambda leaf: leaf.value if isinstance(leaf, State) else leaf, tree)


def is_traced_argument(leaf: Any) -> bool:
    """Arrays, NumPy numbers and floats. An int stays as it is, since it may be a shape."""
    kind = type(leaf)
    if kind is float or kind is complex:
        return True
    return kind is not int and kind is not np.str_ and is_array(leaf)


class Template(NamedTuple):
    """The type of a tree: a signature for each traced leaf, and the static leaves themselves."""

    structure: Structure
    #: A :class:`Signature` for each traced leaf, and the leaf itself for the others.
    leaves: tuple[Any, ...]

    @staticmethod
    def of(
        tree: Any, is_traced: Callable[[Any], bool] = is_numeric
    ) -> tuple[Template, list[Value]]:
        leaves, structure = flatten(tree)
        values = []
        for i, leaf in enumerate(leaves):
            if is_traced(leaf) or hasattr(type(leaf), "to_numpy"):
                values.append(value := lower_argument(leaf, "a traced argument or result"))
                leaves[i] = Signature(value.shape, value.dtype, is_weak(leaf))
        return Template(structure, tuple(leaves)), values

    @staticmethod
    def joined(parts: Sequence[Template]) -> Template:
        """The template of a tuple of trees."""
        structure = Structure(tuple, (), tuple(part.structure for part in parts))
        return Template(structure, tuple(leaf for part in parts for leaf in part.leaves))

    @property
    def signatures(self) -> list[Signature]:
        return [leaf for leaf in self.leaves if type(leaf) is Signature]

    @property
    def static(self) -> list[Any]:
        return [leaf for leaf in self.leaves if type(leaf) is not Signature]

    def retyped(self, signatures: Sequence[Signature]) -> Template:
        new = iter(signatures)
        return self._replace(
            leaves=tuple(next(new) if type(x) is Signature else x for x in self.leaves)
        )

    def build(self, values: Sequence[Value], wrap: Callable[[Value, bool], Any] = as_result) -> Any:
        remaining = iter(values)
        return self.structure.build(
            [wrap(next(remaining), x.weak) if type(x) is Signature else x for x in self.leaves]
        )


@dataclasses.dataclass
class Staged:
    """A traced function.

    The graph maps (arguments, leaves of the cells read, captured) to (results, leaves of the cells
    written). It has two inputs or outputs for each complex one.
    """

    graph: Graph
    captured: list[Value]
    result: Template
    reads: dict[State, TreeType]
    writes: dict[State, TreeType]
    #: The written cells that were made during the trace.
    born: set[State]

    def operands(
        self, args: Sequence[Value], cells: Mapping[State, Sequence[Value]] = {}
    ) -> list[Value]:
        """The graph's operands. Cells that are not given are read as they are now."""
        read = [
            v for cell in self.reads for v in (cells[cell] if cell in cells else cell_values(cell))
        ]
        return [*flat_parts([*args, *read]), *self.captured]

    def outcome(self, outs: Sequence[Value]) -> tuple[list[Value], dict[State, list[Value]]]:
        """The graph's outputs, as results and as new contents by cell."""
        remaining = iter(outs)
        results = regrouped(remaining, self.result.signatures)
        return results, {c: regrouped(remaining, t.signatures) for c, t in self.writes.items()}


def committed(result: Template, cells: Mapping[State, TreeType], outs: Iterable[Value]) -> Any:
    """The result from some flat outputs. Those that follow it are written to the cells."""
    remaining = iter(outs)
    values = regrouped(remaining, result.signatures)
    contents = {c: [*map(private, regrouped(remaining, t.signatures))] for c, t in cells.items()}
    store({cell: kind.stored(contents[cell]) for cell, kind in cells.items()})
    return result.build(values)


def stage_function(
    function: Callable[..., Any],
    arguments: Template,
    name: str,
    *,
    cell_types: Mapping[State, TreeType] = {},
    examples: Sequence[Value] | None = None,
    first: Sequence[Value] | None = None,
    is_traced: Callable[[Any], bool] = is_numeric,
    surviving: Callable[[Any], Collection[State]] = lambda result: (),
) -> Staged:
    """Trace ``function(arguments)``, committing nothing.

    Args:
        cell_types: the types to assume for some cells, in place of those that they have now.
        examples: the arguments' values, if the graph is only for them and Python may look at them.
        first: the arguments' values in the first call, whose devices are then checked.
        is_traced: which leaves of the result are outputs of the graph.
        surviving: given the result, the cells that outlive the call. Any other cell that was made
            during it is a local variable.
    """
    reads: dict[State, TreeType] = {}

    def load(cell: State, contents: Any) -> Any:
        reads[cell] = kind = cell_types.get(cell) or TreeType.of(contents)
        known = [lower(leaf) for leaf in flatten(contents)[0]]
        return kind.structure.build(
            handle(level.input(s.type, value), s.weak) for s, value in zip(kind.signatures, known)
        )

    with StageLevel(name, one_off=examples is not None, folds=True) as level, Frame(load) as frame:
        given = examples or first or [None] * len(arguments.signatures)
        tracers = [level.input(s.type, value) for s, value in zip(arguments.signatures, given)]
        result = call_user(function, arguments.build(tracers, as_input))
        template, outs = Template.of(as_results(result), is_traced)
        kept = surviving(result) if frame.born else ()
        written = {c: x for c, x in frame.writes().items() if c not in frame.born or c in kept}
        outs += [lower(leaf) for leaf in flatten(list(written.values()))[0]]
        if first is not None and Place.in_use:
            require_one_device(level.nodes, level.example)
        graph, captured = level.finish(outs)
    graph = marked(graph, level)
    writes = {cell: TreeType.of(contents) for cell, contents in written.items()}
    return Staged(graph, captured, template, reads, writes, frame.born & set(writes))
