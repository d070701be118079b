"""``vmap``: runs a function once, under a level whose values have a batch axis."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from dualcast._backend.places import at
from dualcast._base.errors import ArgumentError, DTypeError, ShapeError, StateError
from dualcast._base.trees import Structure, flatten
from dualcast._base.types import INDEX, NUMERIC, Value
from dualcast._base.wrapper import Recipe, Wrapper, call_user
from dualcast._engine.batch import BatchLevel
from dualcast._engine.boundary import (
    as_input,
    as_result,
    is_numeric,
    is_weak,
    lower,
    lower_argument,
)
from dualcast._engine.complex_pairs import flat_parts, partwise, regrouped
from dualcast._engine.guards.host_effects import LONGEST_WATCHED, HostDraws
from dualcast._engine.guards.reach import Reach
from dualcast._engine.handles import handle
from dualcast._engine.ops.reductions import max_
from dualcast._engine.ops.structure import iota, move_axis
from dualcast._engine.placement import lent, place_for
from dualcast._engine.snapshots import private
from dualcast._engine.state.cells import Frame, State
from dualcast._engine.state.interrupts import recovering
from dualcast._modules.random import streams
from dualcast._numpy.indexing import axis_index
from dualcast._numpy.ufuncs.python_ints import require_int64
from dualcast._transforms.arguments import stripped_writes
from dualcast._transforms.vmap.array_likes import (
    conversion_of,
    is_record_of_arrays,
    looks_like_a_batch,
)


def _is_axis(x: Any) -> bool:
    return x is None or hasattr(x, "__index__")


def _axis_per_leaf(tree: Any, structure: Structure, what: str) -> list[int | None]:
    """Spread a tree of axes, which may stop short of the leaves, over the leaves."""
    axes = structure.spread(tree, _is_axis, what)
    for axis in axes:
        if not _is_axis(axis):
            raise ArgumentError(
                f"{what} has {axis!r} for a single array", "give an integer or None"
            )
    return axes


def _mapped_value(leaf: Any, what: str, to_share: str) -> Value | None:
    """The value of a leaf that has been given an axis. None if the whole batch shares it."""
    kind = type(leaf)
    if is_numeric(leaf) or issubclass(kind, State) or hasattr(kind, "to_numpy"):
        return lower_argument(leaf, what)
    if kind is range:
        require_int64([*leaf[:1], *leaf[-1:]])
        return np.fromiter(leaf, INDEX, len(leaf))
    if looks_like_a_batch(leaf):
        raise DTypeError(
            f"{what} is a {kind.__name__}, which vmap cannot give an axis of lanes",
            f"use {conversion_of(leaf)} in its place, or share it with None in {to_share}",
        )
    return None


def _require_no_record(args: Sequence[Any], axes: Sequence[Any]) -> None:
    """An object that holds arrays is shared by default, but not if it has its own axis."""
    for arg, axis in zip(args, axes):
        if axis is not None and is_record_of_arrays(arg):
            raise DTypeError(
                f"in_axes gives an axis to a {type(arg).__name__}, and vmap cannot map the arrays "
                "in its attributes",
                "put them in a dict, a namedtuple or a dataclass, or share it with None in in_axes",
            )


def _shared(leaf: Any) -> Any:
    """An argument that is not mapped. A plain ndarray could not be indexed by a mapped one."""
    if type(leaf) is np.ndarray and leaf.shape and leaf.dtype.kind in NUMERIC:
        return as_input(private(lower(leaf)))
    return lent(leaf)


class _Batched(Wrapper):
    def __init__(self, function: Callable[..., Any], in_axes: Any, out_axes: Any) -> None:
        super().__init__(function, "vmap")
        self._in_axes, self._out_axes = in_axes, out_axes

    def _recipe(self) -> Recipe:
        return vmap, (self._function, self._in_axes, self._out_axes)

    @recovering
    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        leaves, structure = flatten((args, kwargs))
        mapped = self._mapped(leaves, _axis_per_leaf((self._in_axes, 0), structure, "in_axes"))
        if isinstance(self._in_axes, (tuple, list)):
            _require_no_record(args, self._in_axes)
        roots = [self._function, *[leaf for leaf in leaves if not is_numeric(leaf)]]
        draws = HostDraws(Reach(roots, LONGEST_WATCHED))
        size, place = next(iter(mapped.values())).shape[0], place_for(mapped.values())
        with at(place), BatchLevel(size) as level, Frame() as frame:
            batches = [iota(size=level.size), *flat_parts(mapped.values())]
            position, *tracers = level.join(batches, [True] * len(batches))
            frame.shadow(streams.batch_key, handle(streams.batch_key_at(position)))
            inputs = {
                i: as_input(tracer, weak=type(leaves[i]) is range)  # whose items are Python's ints
                for i, tracer in zip(mapped, regrouped(tracers, mapped.values()))
            }
            args, kwargs = structure.build(
                inputs[i] if i in inputs else _shared(leaf) for i, leaf in enumerate(leaves)
            )
            outs, out_structure = flatten(call_user(self._function, *args, **kwargs))
            axes = _axis_per_leaf(self._out_axes, out_structure, "out_axes")
            values = [*map(_output_value, outs, axes)]
            _merge_draws(frame, level)
        draws.require_none("vmap")
        if frame.born:
            frame.drop(frame.born - Reach([*roots, *outs]).cells)
        with at(place):
            results = [_result(level, *triple) for triple in zip(outs, values, axes)]
        frame.commit(stripped_writes(frame, lambda value: _unbatched(level, value)))
        return out_structure.build(results)

    def _mapped(self, leaves: list[Any], axes: list[int | None]) -> dict[int, Value]:
        """The mapped leaves by position, with the mapped axis first."""
        mapped = {}
        for i, (leaf, axis) in enumerate(zip(leaves, axes)):
            value = None if axis is None else _mapped_value(leaf, "an argument of vmap", "in_axes")
            if value is not None:
                if not value.shape:
                    raise ShapeError("vmap cannot map over a scalar", "give it None in in_axes")
                mapped[i] = move_axis(private(value), axis_index(axis, len(value.shape)), 0)
        sizes = [value.shape[0] for value in mapped.values()]
        if not sizes:
            raise ShapeError(
                "vmap has no array to map over; modules and other objects are shared",
                "map at least one array; for several models, stack their vectors from "
                "dc.destructure, and call rebuild(v) in the function",
            )
        if len(set(sizes)) != 1:
            raise ShapeError(
                f"vmap needs mapped axes of one length, and got the lengths {sizes}",
                "give None in in_axes for the arrays that are shared",
            )
        return mapped


def _output_value(leaf: Any, axis: int | None) -> Value | None:
    if axis is None and not (is_numeric(leaf) or issubclass(type(leaf), State)):
        return None
    return _mapped_value(leaf, "a result of vmap", "out_axes")


def _result(level: BatchLevel, leaf: Any, value: Value | None, axis: int | None) -> Any:
    if value is None:
        return leaf
    if axis is not None:
        stack = partwise(level.stacked, value)
        return as_result(move_axis(stack, 0, axis_index(axis, len(stack.shape))))
    if level.owns(value):
        raise ShapeError(
            "out_axes is None for a result that differs between lanes", "give it an axis"
        )
    return as_result(value, is_weak(leaf))


def _merge_draws(frame: Frame, level: BatchLevel) -> None:
    """Batch elements that branch may draw different numbers of times. Keep the largest count."""
    drawn = frame.writes().get(streams.state)
    if drawn is not None and level.owns(lower(drawn)):
        frame.write(streams.state, handle(max_(lower(drawn).stack, axes=(0,))))


def _unbatched(level: BatchLevel, value: Value) -> Value:
    if level.owns(value):
        raise StateError(
            "a cell was written under vmap with a value that differs between lanes",
            "return the value and reduce it outside vmap, call the module on the whole batch, or "
            "use model.eval() or dc.no_commit() inside the function",
        )
    return value


def vmap(f: Callable[..., Any], in_axes: Any = 0, out_axes: Any = 0) -> Callable[..., Any]:
    """``f`` applied to every slice of its arguments at once, with the results stacked.

    Args:
        in_axes: the axis to map over, None for an argument that is shared, or a tuple (or deeper
            tree) of those, one for each argument. Keyword arguments are mapped over axis 0.
        out_axes: where the mapped axis goes in the results, in the same form.
    """
    return _Batched(f, in_axes, out_axes)
