"""NumPy's functions that give a view: a write to the result reaches the original."""

from __future__ import annotations

import itertools
import math
import operator
from collections.abc import Callable, Collection, Sequence
from typing import Any

import numpy as np

from dualcast._backend.places import placed
from dualcast._base.errors import ArgumentError, DTypeError, ShapeError
from dualcast._base.types import Shape, Value, broadcast_shapes
from dualcast._engine.handles import Traced, handle, maybe_view
from dualcast._engine.ops import structure
from dualcast._engine.ops.chain import cast
from dualcast._engine.ops.structure import reshape_to
from dualcast._engine.snapshots import private
from dualcast._engine.state.cells import State
from dualcast._numpy.dispatch import implements, require_choice, unsupported_argument
from dualcast._numpy.indexing import axis_index, axis_indices, unless_scalar
from dualcast._numpy.promotion import as_integer, checked_dtype, value_of


def as_order(order: Any, choices: Collection[Any] = ("C", "F", "A", "K", None)) -> Any:
    """NumPy takes the letter in either case."""
    letter = order.upper() if isinstance(order, str) else order
    require_choice("order", letter, choices)
    return letter


def as_handle(x: Any) -> Traced:
    x = x.value if isinstance(x, State) else x
    return x if isinstance(x, Traced) else handle(private(value_of(x)))


def constant(value: Value) -> Traced:
    """A handle on a constant that was computed on the host, moved to the current device."""
    return handle(placed(value))


def require_castable(source: Any, target: Any, casting: Any) -> None:
    require_choice("casting", casting, ("no", "equiv", "safe", "same_kind", "unsafe"))
    if not np.can_cast(source, target, casting):
        raise DTypeError(
            f"casting={casting!r} does not allow turning {source} into {np.dtype(target)}",
            "convert the array with .astype(...) first",
        )


def cast_as(x: Any, dtype: Any, casting: Any) -> Value:
    value = value_of(x)
    require_castable(value.dtype, dtype, casting)
    return cast(value, checked_dtype(dtype))


def require_vectors(name: str, *values: Value, empty: bool = False) -> None:
    if any(len(value.shape) != 1 or not (empty or value.shape[0]) for value in values):
        raise ShapeError(
            f"{name} got arrays of shapes {' and '.join(str(value.shape) for value in values)}",
            f"pass vectors{'' if empty else ' with one element or more'}; dc.vmap applies it to "
            "each row",
        )


def as_shape(shape: Any) -> Shape:
    return tuple([as_integer(n, "a length") for n in (shape if np.iterable(shape) else (shape,))])


def as_lengths(shape: Any) -> Shape:
    """A shape in which -1 is not allowed."""
    lengths = as_shape(shape)
    if min(lengths, default=0) < 0:
        raise ShapeError(f"a length in {lengths} is negative", "use lengths of 0 or more")
    return lengths


def _read_only_view(x: Traced, read: Callable[[Value], Value], what: str) -> Traced:
    view = x._view_type(x, read, lambda old, new: old)
    view._read_only = f"the result of {what}, which is read-only"
    return view


def _only_splits_axes(old: Shape, new: Shape) -> bool:
    """If so, strides can express the reshape, whatever the layout."""
    return set(itertools.accumulate(old, operator.mul)) <= {
        1,
        *itertools.accumulate(new, operator.mul),
    }


@implements(np.reshape)
def reshape(a: Any, /, shape: Any, order: str = "C", *, copy: bool | None = None) -> Any:
    x, shape = as_handle(a), as_shape(shape)
    old = x.shape
    rest = math.prod(n for n in shape if n >= 0)
    if sum(n < 0 for n in shape) == 1 and rest and math.prod(old) % rest == 0:
        shape = tuple(n if n >= 0 else math.prod(old) // rest for n in shape)
    if min(shape, default=0) < 0 or math.prod(shape) != math.prod(old):
        raise ShapeError(
            f"cannot reshape an array of shape {old} into {shape}",
            f"give a shape with {math.prod(old)} elements; one length may be -1",
        )
    order = as_order(order) or "C"
    if order == "F":
        return transpose(reshape(transpose(x), shape[::-1], copy=copy))
    if order != "C":
        raise unsupported_argument(np.reshape, f"order={order!r} depends on memory layout")
    if copy:
        return reshape(x.copy(), shape)
    if x._is_scalar():
        return handle(reshape_to(x._now, shape))
    if not (x._dense or _only_splits_axes(old, shape)):
        if copy is not None:
            raise ArgumentError(
                "with copy=False, whether this reshape is possible depends on memory layout",
                "leave copy= out, or reshape x.copy()",
            )
        return maybe_view(x, reshape_to(x._now, shape))
    view = x._view_type(x, lambda v: reshape_to(v, shape), lambda _, v: reshape_to(v, old))
    view._dense = x._dense
    return view


@implements(np.ravel)
def ravel(a: Any, order: str = "C") -> Any:
    x = as_handle(a)
    # Unlike reshape, ravel copies whatever is not contiguous.
    contiguous = x._dense or (x.ndim < 2 and x._root() is x)
    return reshape(x if contiguous else maybe_view(x, x._now), -1, order)


@implements(np.transpose)
def transpose(a: Any, axes: Any = None) -> Any:
    x = as_handle(a)
    rank = len(x.shape)
    order = tuple(range(rank))[::-1] if axes is None else axis_indices(axes, rank)
    if len(order) != rank:
        raise ShapeError(
            f"the axes {axes} do not match an array of shape {x.shape}", "name each axis once"
        )
    if x._is_scalar():
        return handle(x._now)
    return x._view_type(
        x,
        lambda v: structure.transpose(v, axes=order),
        lambda _, v: structure.transpose(v, axes=structure.inverse(order)),
    )


@implements(np.swapaxes)
def swapaxes(a: Any, axis1: int, axis2: int) -> Any:
    x = as_handle(a)
    order = list(range(len(x.shape)))
    i, j = axis_index(axis1, len(order)), axis_index(axis2, len(order))
    order[i], order[j] = j, i
    return transpose(x, order)


@implements(np.matrix_transpose, np.linalg.matrix_transpose)
def matrix_transpose(x: Any, /) -> Any:
    return swapaxes(x, -1, -2)


@implements(np.moveaxis)
def moveaxis(a: Any, source: Any, destination: Any) -> Any:
    x = as_handle(a)
    rank = len(x.shape)
    sources, targets = axis_indices(source, rank), axis_indices(destination, rank)
    if len(sources) != len(targets):
        raise ShapeError(f"cannot move axes {source} to {destination}", "give as many of each")
    order = [axis for axis in range(rank) if axis not in sources]
    for target, axis in sorted(zip(targets, sources)):
        order.insert(target, axis)
    return transpose(x, order)


@implements(np.rollaxis)
def rollaxis(a: Any, axis: int, start: int = 0) -> Any:
    rank = as_handle(a).ndim
    source, before = axis_index(axis, rank), rank if start == rank else axis_index(start, rank)
    return moveaxis(a, source, before - (source < before))


@implements(np.squeeze)
def squeeze(a: Any, axis: Any = None) -> Any:
    x = as_handle(a)
    units = [i for i, n in enumerate(x.shape) if n == 1]
    axes = units if unless_scalar(axis, x.ndim) is None else axis_indices(axis, len(x.shape))
    if not set(axes) <= set(units):
        raise ShapeError(
            f"cannot squeeze axis {axis} of shape {x.shape}", "squeeze only axes of length 1"
        )
    return reshape(x, structure.without(x.shape, axes))


@implements(np.expand_dims)
def expand_dims(a: Any, axis: Any) -> Any:
    x = as_handle(a)
    rank = len(x.shape) + np.size(axis)
    axes, lengths = axis_indices(axis, rank), iter(x.shape)
    return reshape(x, [1 if i in axes else next(lengths) for i in range(rank)])


def at_least(a: Any, rank: int) -> Any:
    x = as_handle(a)
    return x if len(x.shape) >= rank else reshape(x, (1,) * (rank - len(x.shape)) + x.shape)


def one_or_tuple(results: Sequence[Any]) -> Any:
    """Several results as NumPy returns them: a tuple, unless there is just one."""
    return results[0] if len(results) == 1 else tuple(results)


@implements(np.atleast_1d)
def atleast_1d(*arrays: Any) -> Any:
    return one_or_tuple([at_least(a, 1) for a in arrays])


@implements(np.atleast_2d)
def atleast_2d(*arrays: Any) -> Any:
    return one_or_tuple([at_least(a, 2) for a in arrays])


@implements(np.atleast_3d)
def atleast_3d(*arrays: Any) -> Any:
    planes = [at_least(a, 2) for a in arrays]
    return one_or_tuple([x if x.ndim > 2 else x[..., None] for x in planes])


@implements(np.flip)
def flip(m: Any, axis: Any = None) -> Any:
    x = as_handle(m)
    axes = axis_indices(axis, len(x.shape))
    return x[tuple(slice(None, None, -1 if i in axes else 1) for i in range(len(x.shape)))]


implements(np.flipud)(lambda m: flip(m, 0))
implements(np.fliplr)(lambda m: flip(m, 1))


@implements(np.rot90)
def rot90(m: Any, k: int = 1, axes: Any = (0, 1)) -> Any:
    x = as_handle(m)
    first, second = axis_indices(axes, x.ndim)
    for _ in range(as_integer(k, "k") % 4):
        x = swapaxes(flip(x, second), first, second)
    return x


@implements(np.broadcast_to)
def broadcast_to(array: Any, shape: Any, subok: bool = False) -> Any:
    target = as_lengths(shape)
    return _read_only_view(
        as_handle(array), lambda v: structure.broadcast_to(v, target), "broadcast_to"
    )


@implements(np.broadcast_arrays)
def broadcast_arrays(*args: Any, subok: bool = False) -> Any:
    handles = [as_handle(x) for x in args]
    shape = broadcast_shapes([x.shape for x in handles], "broadcast_arrays")
    return tuple(x if x.shape == shape else broadcast_to(x, shape) for x in handles)


@implements(np.lib.stride_tricks.sliding_window_view)
def sliding_window_view(x: Any, window_shape: Any, axis: Any = None) -> Any:
    x, sizes = as_handle(x), as_shape(window_shape)
    rank = len(x.shape)
    axes = range(rank) if axis is None else [axis_index(a, rank) for a in as_shape(axis)]

    def read(value: Value) -> Value:
        for along, size in itertools.zip_longest(axes, sizes):
            if along is None or size is None or not 0 < size <= value.shape[along]:
                raise ShapeError(
                    f"windows of shape {sizes} do not fit axes {tuple(axes)} of shape {x.shape}",
                    "give one window length for each axis, from 1 to the length of that axis",
                )
            value = structure.windows(value, axis=along, size=size)
        return value

    return _read_only_view(x, read, "sliding_window_view")


@implements(np.diagonal)
def diagonal(a: Any, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Any:
    x = moveaxis(a, (axis1, axis2), (-2, -1))
    *lead, rows, columns = x.shape
    count = max(0, min(rows + min(offset, 0), columns - max(offset, 0)))
    start = offset if offset >= 0 else -offset * columns
    places = range(start, start + count * (columns + 1), columns + 1)

    def read(value: Value) -> Value:
        return structure.slice_axis(reshape_to(value, (*lead, rows * columns)), len(lead), places)

    return _read_only_view(x, read, "diagonal")


def along(x: Traced, axis: int, item: Any) -> Any:
    """``x[..., item, ...]`` with ``item`` at the given axis."""
    return x[(slice(None),) * axis_index(axis, len(x.shape)) + (item,)]


@implements(np.array_split)
def array_split(ary: Any, indices_or_sections: Any, axis: int = 0) -> list[Any]:
    x = as_handle(ary)
    length = x.shape[axis_index(axis, len(x.shape))]
    if np.iterable(indices_or_sections):
        cuts = [0, *as_shape(indices_or_sections), length]
    else:
        sizes = map(len, np.array_split(np.empty((length, 0)), indices_or_sections))
        cuts = [0, *itertools.accumulate(sizes)]
    return [along(x, axis, slice(a, b)) for a, b in itertools.pairwise(cuts)]


@implements(np.split)
def split(ary: Any, indices_or_sections: Any, axis: int = 0) -> list[Any]:
    parts = array_split(ary, indices_or_sections, axis)
    if not np.iterable(indices_or_sections) and parts[0].shape != parts[-1].shape:
        raise ShapeError(
            f"axis {axis} of shape {np.shape(ary)} does not divide into {len(parts)} equal parts",
            "use np.array_split for unequal parts",
        )
    return parts


@implements(np.hsplit)
def hsplit(ary: Any, indices_or_sections: Any) -> list[Any]:
    return split(ary, indices_or_sections, 1 if np.ndim(ary) > 1 else 0)


@implements(np.vsplit)
def vsplit(ary: Any, indices_or_sections: Any) -> list[Any]:
    return split(ary, indices_or_sections, 0)


@implements(np.dsplit)
def dsplit(ary: Any, indices_or_sections: Any) -> list[Any]:
    return split(ary, indices_or_sections, 2)


@implements(np.unstack)
def unstack(x: Any, /, *, axis: int = 0) -> tuple[Any, ...]:
    return tuple(moveaxis(x, axis, 0))


implements(np.shape)(lambda a: as_handle(a).shape)
implements(np.ndim)(lambda a: len(as_handle(a).shape))
implements(np.isscalar)(lambda element: isinstance(element, Traced) and element._is_scalar())
implements(np.iscomplexobj)(lambda x: as_handle(x).dtype.kind == "c")
implements(np.isrealobj)(lambda x: as_handle(x).dtype.kind != "c")


@implements(np.size)
def size(a: Any, axis: Any = None) -> int:
    shape = as_handle(a).shape
    return math.prod(shape[i] for i in axis_indices(axis, len(shape)))
