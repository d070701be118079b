"""Flattens the trees of arrays and modules that are differentiated, and rebuilds derivatives."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Callable, Collection, Iterable, Sequence
from typing import Any

import numpy as np

from dualcast._backend.places import Place, at, here, mixed_devices
from dualcast._base.errors import DTypeError, ShapeError
from dualcast._base.trees import Structure, flatten, map_leaves
from dualcast._base.types import ArrayType, Value, is_complex, is_inexact, type_of
from dualcast._control.calls import bind_call
from dualcast._control.derived import derive
from dualcast._engine.boundary import as_input, as_result, is_weak, lower_argument
from dualcast._engine.complex_pairs import flat_parts, paired, partwise
from dualcast._engine.handles import Traced, handle
from dualcast._engine.levels import Tracer
from dualcast._engine.ops.chain import add, cast
from dualcast._engine.ops.scalar import as_seed
from dualcast._engine.ops.structure import zeros
from dualcast._engine.placement import home_of, place_for
from dualcast._engine.snapshots import private
from dualcast._engine.state.cells import Frame, Parameter, State, peek, stored_leaf
from dualcast._engine.transfers import placed_like
from dualcast._ir.graph import Graph
from dualcast._ir.primitive import Derivatives
from dualcast._modules.module import Module, trainable
from dualcast._modules.parameter_views import ParameterView
from dualcast._modules.tied_names import mark_ties, without_repeats
from dualcast._numpy.labels.trees import as_results
from dualcast._transforms.staging import with_cells_read

#: From this size a kernel, with its threads and pooled memory, is faster than one NumPy call.
_WORTH_A_KERNEL = 1 << 17


class Flat:
    """The values in a tree. A cell counts once, however often the tree holds it.

    The tree's *derivative* has the same structure, but a dict by dotted name for each module.
    The values are real: a complex leaf is two in a row, its parts, and has the first one's index.
    """

    def __init__(self, tree: Any, what: str) -> None:
        self.what = what
        self.leaves, self.structure = flatten(tree)
        self.leaves = [x.value if type(x) is ParameterView else x for x in self.leaves]
        self.values: list[Value] = []
        self.weak: list[bool] = []
        #: The indices of the complex leaves.
        self.complex: set[int] = set()
        self.cells: dict[State, int] = {}
        try:
            self._places = [self._place(leaf) for leaf in self.leaves]
        except DTypeError:  # again, with the paths, which take time to make
            for leaf, path in zip(self.leaves, self.structure.paths()):
                if not isinstance(leaf, (State, Module)):
                    lower_argument(leaf, what + path)
            raise
        if self.cells:
            mark_ties([place for place in self._places if type(place) is dict])
        #: For each leaf of the derivative, the index of its value.
        self.indices: list[int]
        self.derivative_structure: Structure
        self.indices, self.derivative_structure = flatten(self.structure.build(self._places))

    def _place(self, leaf: Any) -> Any:
        """Add a leaf's values, and return their index. A module gives a dict of indices."""
        if isinstance(leaf, Module):
            return {name: self._place(parameter) for name, parameter in trainable(leaf).items()}
        if isinstance(leaf, Parameter) and not leaf.requires_grad:
            return None
        if isinstance(leaf, State):
            if leaf not in self.cells:
                self.cells[leaf] = self._place(peek(leaf))
            return self.cells[leaf]
        index, value = len(self.values), lower_argument(leaf, self.what)
        if is_complex(value):
            self.complex.add(index)
        for part in flat_parts([value]):
            self.values.append(part)
            self.weak.append(is_weak(leaf))
        return index

    def whole(self, values: Sequence[Value], index: int) -> Value:
        """A leaf's value, from a list that matches :attr:`values`."""
        return paired(*values[index : index + 2]) if index in self.complex else values[index]

    @property
    def size(self) -> int:
        return sum(math.prod(value.shape) for value in self.values)

    def rebuild(self, values: Sequence[Value], wrap: Callable[[Value, bool], Any]) -> Any:
        """The tree with other values. Cells and modules stand as they are."""
        return self.with_leaves(lambda i: wrap(self.whole(values, i), self.weak[i]))

    def with_leaves(self, leaf_at: Callable[[int], Any]) -> Any:
        return self.structure.build(
            leaf if isinstance(leaf, (State, Module)) else leaf_at(i)
            for leaf, i in zip(self.leaves, self._places)
        )

    def enter(self, tracers: Sequence[Value], frame: Frame) -> Any:
        """The tree that the differentiated function gets. Its cells hold tracers in ``frame``."""
        for cell, index in self.cells.items():
            frame.watch(cell, handle(self.whole(tracers, index), self.weak[index]))
        return self.rebuild(tracers, as_input)

    def parameter_spans(self) -> dict[Parameter, slice]:
        """Where in :attr:`values` each parameter lies."""
        starts = {cell: i for cell, i in self.cells.items() if isinstance(cell, Parameter)}
        return {cell: slice(i, i + 1 + (i in self.complex)) for cell, i in starts.items()}

    def gradient(self, values: Derivatives, always: Sequence[bool] | None = None) -> Any:
        """:meth:`derivative`, in which a parameter that has None is marked as unused.

        Args:
            always: which values are used on every path. The others keep their selection zeros,
                which a branch that was not taken gives them.
        """
        unused = set()
        for parameter, span in self.parameter_spans().items():
            if all(x is None for x in values[span]) or (always and not any(always[span])):
                unused.add(span.start)
                if here.get() is not None:
                    parameter._was_unused = True
        return self.derivative(values, unused)

    def derivative(self, values: Derivatives, unused: Collection[int] = ()) -> Any:
        """The derivative as the user gets it. None stands for zero."""

        def leaf(index: int) -> Any:
            value = _beside(values[index], self.values[index])
            if index in self.complex:
                value = paired(value, _beside(values[index + 1], self.values[index + 1]))
            return as_result(value) if index in unused else settled(value)

        return self.derivative_structure.build(map(leaf, self.indices))

    def seeds(self, tree: Any, what: str) -> list[Value | None]:
        """A tangent or cotangent from the user, checked, with one item for each value."""
        seeds: list[Value | None] = [None] * len(self.values)
        tree = without_repeats(tree) if self.cells else tree
        for index, leaf in zip(self.indices, self.derivative_structure.leaves_of(tree, what)):
            like = self.values[index]
            if leaf is None or like.dtype.kind != "f":
                continue
            seed = lower_argument(leaf, what)
            if seed.shape != like.shape:
                raise ShapeError(
                    f"{what} has shape {seed.shape}, but {self.what} has shape {like.shape}",
                    "give it the same shape, as with np.ones_like",
                )
            if Place.in_use and len(homes := {home_of(like), home_of(seed)} - {None}) > 1:
                raise mixed_devices(*sorted(map(str, homes)))
            if is_complex(seed) and index not in self.complex:
                raise complex_for_real(what, self.what)
            for i, part in enumerate(flat_parts([seed]), index):
                part = as_seed(cast(part, like.dtype))
                seeds[i] = part if seeds[i] is None else add(seeds[i], part)
        return seeds


def flat_inputs(tree: Any, what: str) -> Flat:
    """A tree to differentiate with respect to, all of whose values must be floats."""
    flat = Flat(tree, what)
    for position, index in enumerate(flat.indices):
        dtype = flat.values[index].dtype
        if dtype.kind != "f":
            raise DTypeError(
                f"cannot differentiate with respect to an integer or boolean input: "
                f"{what}{flat.derivative_structure.paths()[position]} is {dtype}",
                "make it a float (3.0, or x.astype(float)), or leave it out with argnums",
            )
    return flat


def spans(values: Iterable[Value]) -> list[range]:
    """Where each value's elements lie, if all are joined into one vector."""
    ends = itertools.accumulate((math.prod(x.shape) for x in values), initial=0)
    return [range(*pair) for pair in itertools.pairwise(ends)]


def complex_for_real(derivative: str, owner: str) -> DTypeError:
    return DTypeError(
        f"{derivative} is complex, but {owner} is real",
        "give its .real, or make the value complex with x + 0j",
    )


def _beside(derivative: Value | None, like: Value) -> Value:
    """A derivative on the device of its value. The Jacobian in a host scalar is not moved."""
    if not Place.in_use:
        return zeros(type_of(like)) if derivative is None else derivative
    if derivative is None:
        with at(place_for([like])):
            derivative = zeros(type_of(like))
    if home_of(like) or not derivative.shape:
        return placed_like(derivative, like)
    return derivative


def flat_outputs(tree: Any) -> Flat:
    """A function's results, among which a cell stands for its contents."""
    return Flat(as_results(with_cells_read(tree)), "the result")


@functools.lru_cache(maxsize=64)
def _settling(array_type: ArrayType) -> Graph:
    return derive(lambda x: [add(x, 0.0)], [array_type])


def settled(derivative: Value) -> Any:
    """A derivative as a new array, with ordinary zeros in place of selection zeros."""
    if not is_inexact(derivative):
        return as_result(derivative)
    is_large = isinstance(derivative, np.ndarray) and derivative.size >= _WORTH_A_KERNEL
    if is_large and not is_complex(derivative):
        return as_result(bind_call(_settling(type_of(derivative)), [derivative])[0], fresh=True)
    return as_result(add(derivative, 0.0), fresh=True)


def map_handles(function: Callable[[Value, bool], Any], tree: Any) -> Any:
    """A tree with ``function(value, weak)`` in place of each traced array."""
    return map_leaves(lambda x: function(x._now, x._weak) if isinstance(x, Traced) else x, tree)


def stripped_writes(frame: Frame, strip: Callable[[Value], Value]) -> dict[State, Any]:
    """What a frame has to commit, with its transform's tracers taken off."""

    def leaf_of(leaf: Any) -> Any:
        if not isinstance(leaf, Traced):
            return leaf
        value = partwise(strip, leaf._now)
        if isinstance(value, Tracer) and not value.level.active:
            raise value.level.escaped()
        return stored_leaf(private(value), leaf._weak)

    return {cell: map_leaves(leaf_of, contents) for cell, contents in frame.writes().items()}
