"""Primitives that move or add up elements. Each is linear, so its pullback is its transpose.

An element that no cotangent reaches gets -0.0: the selection zero (see ``chain.py``).
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Sequence
from typing import TypeAlias

import numpy as np

from dualcast._base.errors import ShapeError
from dualcast._base.types import INDEX, ArrayType, Shape, Value, broadcast_shapes, type_of
from dualcast._engine.levels import bind, staging
from dualcast._engine.ops.op import AxisOp, Op, ReductionOp, ShapeOp
from dualcast._ir.axes import AxisMove, Coordinate, Shapes, SharedAxis, broadcast_axes, runs_of_axes
from dualcast._ir.primitive import Batched, Derivatives, Jvp, Params, Vjp

#: One item for each axis: an int takes that position and drops the axis, a range keeps it.
Key: TypeAlias = tuple[int | range, ...]
Types: TypeAlias = Sequence[ArrayType]
Indices: TypeAlias = Sequence[Value]


class ArrayOp(Op):
    """Its batching rule follows from ``moved``: every array gains a shared axis in front."""

    def batch(self, args: Sequence[Value], batched: Sequence[bool], params: Params) -> Batched:
        args = args if all(batched) else all_batched(args, batched)
        front = AxisMove(None, 0, args[0].shape[0])
        return [self(*args, **self.moved(params, front, front))], [True]


class LinearOp(ArrayOp):
    """Linear in its floating-point operands taken together. Integer operands are indices."""

    tests_selection_zeros = False

    def transposed(self, ct: Value, types: Types, indices: Indices, params: Params) -> list[Value]:
        """The cotangents of the floating-point operands, which come first."""
        raise NotImplementedError

    def jvp(self, primals: Sequence[Value], tangents: Derivatives, params: Params) -> Jvp:
        filled = [
            t if t is not None else zeros(type_of(x)) if x.dtype.kind == "f" else x
            for x, t in zip(primals, tangents)
        ]
        outs = bind(self, primals, params)
        with np.errstate(all="ignore"):
            return outs, bind(self, filled, params)

    def vjp(self, primals: Sequence[Value], active: Sequence[bool], params: Params) -> Vjp:
        types = [type_of(x) for x in primals]
        indices = [x for x in primals if x.dtype.kind != "f"]

        def pullback(cts: Sequence[Value]) -> list[Value | None]:
            return self.transposed(cts[0], types, indices, params) + [None] * len(indices)

        return bind(self, primals, params), [True], pullback


class ViewOp(LinearOp):
    """Gives a strided view of its operand. Kernels read through it, by its ``index_map``."""

    is_view = copies_elements = True


class _KeyOp(Op):
    """Its parameter ``key`` is a :data:`Key` into its first operand."""

    any_axis_order = True

    def moved(self, params: Params, operand: AxisMove, result: AxisMove) -> Params:
        return {"key": operand.applied(params["key"], range(operand.length))}


def _whole_axes(key: Key, shape: Shape) -> list[tuple[int, int]]:
    """The axes that a key takes whole and in order, numbered in the array and in the slice."""
    ranges = [axis for axis, item in enumerate(key) if isinstance(item, range)]
    return [(axis, i) for i, axis in enumerate(ranges) if key[axis] == range(shape[axis])]


class Reshape(ShapeOp, ViewOp):
    """``reshape(x, shape=)``, in C order."""

    creates = True
    any_axis_order = True

    def infer(self, types: Types, params: Params) -> list[ArrayType]:
        if types[0].size != math.prod(params["shape"]):
            raise ShapeError(
                f"cannot reshape an array of shape {types[0].shape} into {params['shape']}",
                f"give a shape with {types[0].size} elements; one length may be -1",
            )
        return [ArrayType(params["shape"], types[0].dtype)]

    def shared_axes(self, shapes: Shapes, result: Shape, params: Params) -> list[SharedAxis]:
        runs = () if 0 in result else runs_of_axes(shapes[0], result)
        return [SharedAxis((old[0],), new[0], len(old + new) > 2) for old, new in runs]

    def index_map(self, shape: Shape, params: Params) -> list[Coordinate]:
        """Of axes that are joined, the last runs past its end: see ``views.merged_axes``."""
        found, target = [Coordinate()] * len(shape), params["shape"]
        for old, new in runs_of_axes(shape, target):
            weights = [math.prod(target[axis + 1 : new[-1] + 1]) for axis in new]
            found[old[-1]] = Coordinate(new, weights)
        return found

    def transposed(self, ct: Value, types: Types, indices: Indices, params: Params) -> list[Value]:
        return [reshape_to(ct, types[0].shape)]


class Transpose(ViewOp):
    """``transpose(x, axes=)``."""

    any_axis_order = True

    def infer(self, types: Types, params: Params) -> list[ArrayType]:
        return [ArrayType(tuple(types[0].shape[a] for a in params["axes"]), types[0].dtype)]

    def shared_axes(self, shapes: Shapes, result: Shape, params: Params) -> list[SharedAxis]:
        return [SharedAxis((axis,), i) for i, axis in enumerate(params["axes"])]

    def moved(self, params: Params, operand: AxisMove, result: AxisMove) -> Params:
        return {"axes": result.applied([*map(operand.renumbered, params["axes"])], operand.target)}

    def index_map(self, shape: Shape, params: Params) -> list[Coordinate]:
        return [Coordinate([i], [1]) for i in inverse(params["axes"])]

    def transposed(self, ct: Value, types: Types, indices: Indices, params: Params) -> list[Value]:
        return [self(ct, axes=inverse(params["axes"]))]


class Broadcast(ShapeOp, ViewOp):
    """``broadcast(x, shape=)``, by NumPy's rule."""

    lazy = True  # so that a filled array never becomes a large constant of a graph
    creates = True
    any_axis_order = True

    def infer(self, types: Types, params: Params) -> list[ArrayType]:
        source, shape = types[0].shape, params["shape"]
        if broadcast_shapes([source, shape], "broadcast_to") != shape:
            raise ShapeError(
                f"cannot broadcast an array of shape {source} to {shape}",
                "counted from the last axis, each of its lengths must match or be 1",
            )
        return [ArrayType(shape, types[0].dtype)]

    def shared_axes(self, shapes: Shapes, result: Shape, params: Params) -> list[SharedAxis]:
        return broadcast_axes(shapes, len(result))

    def index_map(self, shape: Shape, params: Params) -> list[Coordinate]:
        first = len(params["shape"]) - len(shape)
        return [
            Coordinate() if n == 1 else Coordinate([i], [1]) for i, n in enumerate(shape, first)
        ]

    def transposed(self, ct: Value, types: Types, indices: Indices, params: Params) -> list[Value]:
        return [unbroadcast(ct, types[0].shape)]

    def batch(self, args: Sequence[Value], batched: Sequence[bool], params: Params) -> Batched:
        shape = params["shape"]
        return [broadcast_to(padded(args[0], len(shape)), (args[0].shape[0], *shape))], [True]


class Slice(_KeyOp, ViewOp):
    """``slice(x, key=)``: basic indexing by a :data:`Key` that is in range."""

    def infer(self, types: Types, params: Params) -> list[ArrayType]:
        return [ArrayType(key_shape(params["key"]), types[0].dtype)]

    def shared_axes(self, shapes: Shapes, result: Shape, params: Params) -> list[SharedAxis]:
        return [SharedAxis((axis,), i) for axis, i in _whole_axes(params["key"], shapes[0])]

    def index_map(self, shape: Shape, params: Params) -> list[Coordinate]:
        axes = itertools.count()
        return [
            Coordinate([next(axes)], [item.step], item.start)
            if isinstance(item, range)
            else Coordinate(offset=item)
            for item in params["key"]
        ]

    def transposed(self, ct: Value, types: Types, indices: Indices, params: Params) -> list[Value]:
        return [update(zeros(types[0]), ct, **params)]


class Update(_KeyOp, LinearOp):
    """``update(x, part, key=)``: ``x`` with ``x[key]`` replaced by ``part``, of just that shape."""

    keeps_operands = False
    copies_elements = True

    def infer(self, types: Types, params: Params) -> list[ArrayType]:
        return [types[0]]

    def shared_axes(self, shapes: Shapes, result: Shape, params: Params) -> list[SharedAxis]:
        return [SharedAxis(pair, pair[0]) for pair in _whole_axes(params["key"], result)]

    def transposed(self, ct: Value, types: Types, indices: Indices, params: Params) -> list[Value]:
        part = slice_(ct, **params)  # first, so that the write below can reuse the memory of ct
        return [self(ct, zeros(types[1]), **params), part]


class Concat(AxisOp, LinearOp):
    """``concat(*parts, axis=)``."""

    keeps_operands = False
    copies_elements = any_axis_order = True

    def infer(self, types: Types, params: Params) -> list[ArrayType]:
        axis, shapes = params["axis"], [t.shape for t in types]
        if len({(len(s), s[:axis], s[axis + 1 :]) for s in shapes}) > 1:
            raise ShapeError(
                f"cannot join shapes {', '.join(map(str, dict.fromkeys(shapes)))} on axis {axis}",
                "give the arrays equal lengths along every other axis",
            )
        return [ArrayType(replaced(shapes[0], axis, sum(s[axis] for s in shapes)), types[0].dtype)]

    def jvp(self, primals: Sequence[Value], tangents: Derivatives, params: Params) -> Jvp:
        if staging.get() is not None:
            # Joined now, known tangents would be a host array in a graph that may run on a device.
            tangents = [
                broadcast(t, shape=t.shape) if isinstance(t, np.ndarray) else t for t in tangents
            ]
        return super().jvp(primals, tangents, params)

    def transposed(self, ct: Value, types: Types, indices: Indices, params: Params) -> list[Value]:
        axis, start, parts = params["axis"], 0, []
        for part in types:
            parts.append(slice_axis(ct, axis, range(start, start + part.shape[axis])))
            start += part.shape[axis]
        return parts


class Gather(LinearOp):
    """``gather(x, *indices)``: ``x[indices]`` on the leading axes.

    The int64 indices broadcast together, and are clamped into range, so that an element which
    is masked off can never fault. Wrapping and bounds checks are separate operations.
    """

    first_index = 1
    copies_elements = True

    def infer(self, types: Types, params: Params) -> list[ArrayType]:
        shape = broadcast_shapes([t.shape for t in types[1:]], "indexing")
        return [ArrayType(shape + types[0].shape[len(types) - 1 :], types[0].dtype)]

    def shared_axes(self, shapes: Shapes, result: Shape, params: Params) -> list[SharedAxis]:
        table, *indices = shapes
        rank, unused = len(result) - len(table) + len(indices), (None,) * len(indices)
        picked = [SharedAxis((None, *x.operands), x.result) for x in broadcast_axes(indices, rank)]
        trailing = enumerate(range(len(indices), len(table)), rank)
        return picked + [SharedAxis((axis, *unused), i) for i, axis in trailing]

    def moved(self, params: Params, operand: AxisMove, result: AxisMove) -> Params:
        return params

    def transposed(self, ct: Value, types: Types, indices: Indices, params: Params) -> list[Value]:
        return [scatter(ct, *indices, shape=types[0].shape, combine="add")]

    def batch(self, args: Sequence[Value], batched: Sequence[bool], params: Params) -> Batched:
        size = args[0].shape[0] if batched[0] else None
        indices = _batched_indices(args[1:], batched[1:], size)
        return [self(args[0], *indices)], [True]


class Scatter(ShapeOp, LinearOp):
    """``scatter(x, *indices, shape=, combine=)``: the transpose of ``gather``.

    ``combine="add"`` sums into -0.0. ``"max"``, for integers only, keeps the largest, from -1.
    """

    creates = True
    first_index = 1
    adds_elements = allocates = True

    def infer(self, types: Types, params: Params) -> list[ArrayType]:
        return [ArrayType(params["shape"], types[0].dtype)]

    def shared_axes(self, shapes: Shapes, result: Shape, params: Params) -> list[SharedAxis]:
        unused = (None,) * (len(shapes) - 1)
        trailing = broadcast_axes(shapes[:1], len(result))[: len(result) - len(unused)]
        return [SharedAxis(x.operands + unused, x.result) for x in trailing]

    def transposed(self, ct: Value, types: Types, indices: Indices, params: Params) -> list[Value]:
        return [gather(ct, *indices)]

    def batch(self, args: Sequence[Value], batched: Sequence[bool], params: Params) -> Batched:
        size = batch_size(args, batched)
        x = args[0] if batched[0] else repeated(args[0], size)
        indices = _batched_indices(args[1:], batched[1:], size)
        shape = (size, *params["shape"])
        return [self(x, *indices, shape=shape, combine=params["combine"])], [True]


class Put(LinearOp):
    """``put(x, part, *indices, unique=)``: ``x`` with ``x[indices]`` replaced by ``part``.

    The indices are as for ``gather``, and ``part`` has the shape of its result. Where they repeat,
    the last write in C order wins, and only it gets a derivative. ``unique`` promises that none do.
    """

    first_index = 2
    keeps_operands = False
    copies_elements = allocates = True
    #: ``of_last_writes(ct, indices, lengths)`` puts selection zeros in the cotangent of the writes
    #: that are overwritten. ``repeats.py`` sets it, as it needs primitives that build on this file.
    of_last_writes: Callable[[Value, Indices, Shape], Value]

    def infer(self, types: Types, params: Params) -> list[ArrayType]:
        (picked,) = gather.infer([types[0], *types[2:]], {})
        assert types[1] == picked, f"{self} got a part of {types[1]} for {picked}"
        return [types[0]]

    def shared_axes(self, shapes: Shapes, result: Shape, params: Params) -> list[SharedAxis]:
        unused, shift = (None,) * (len(shapes) - 2), len(shapes[1]) - len(result)
        return [SharedAxis((a, a + shift, *unused), a) for a in range(len(unused), len(result))]

    def moved(self, params: Params, operand: AxisMove, result: AxisMove) -> Params:
        return params

    def transposed(self, ct: Value, types: Types, indices: Indices, params: Params) -> list[Value]:
        part = gather(ct, *indices)  # first, so that the write below can reuse the memory of ct
        if not params["unique"]:
            part = self.of_last_writes(part, indices, types[0].shape)
        return [self(ct, zeros(types[1]), *indices, **params), part]

    def batch(self, args: Sequence[Value], batched: Sequence[bool], params: Params) -> Batched:
        size = batch_size(args, batched)
        data = [x if flag else repeated(x, size) for x, flag in zip(args[:2], batched)]
        return [self(*data, *_batched_indices(args[2:], batched[2:], size), **params)], [True]


def _batched_indices(indices: Indices, batched: Sequence[bool], size: int | None) -> list[Value]:
    """Indices whose batch axes line up. With ``size``, one more in front picks the batch's row."""
    rank = max(len(index.shape) - flag for index, flag in zip(indices, batched))
    found = [padded(index, rank) if flag else index for index, flag in zip(indices, batched)]
    return found if size is None else [padded(iota(size=size), rank), *found]


class Windows(AxisOp, ViewOp):
    """``windows(x, axis=, size=)``: every run of ``size`` along an axis, on a new last axis."""

    def infer(self, types: Types, params: Params) -> list[ArrayType]:
        shape, axis, size = types[0].shape, params["axis"], params["size"]
        return [ArrayType((*replaced(shape, axis, shape[axis] - size + 1), size), types[0].dtype)]

    def index_map(self, shape: Shape, params: Params) -> list[Coordinate]:
        found, axis = [Coordinate([i], [1]) for i in range(len(shape))], params["axis"]
        found[axis] = Coordinate([axis, len(shape)], [1, 1])
        return found

    def transposed(self, ct: Value, types: Types, indices: Indices, params: Params) -> list[Value]:
        return [fold(ct, axis=params["axis"])]


class Fold(AxisOp, LinearOp):
    """``fold(x, axis=)``: the transpose of ``windows``, which adds up the overlaps."""

    keeps_operands = False
    adds_elements = allocates = True

    def infer(self, types: Types, params: Params) -> list[ArrayType]:
        shape, axis = types[0].shape, params["axis"]
        return [ArrayType(replaced(shape[:-1], axis, shape[axis] + shape[-1] - 1), types[0].dtype)]

    def transposed(self, ct: Value, types: Types, indices: Indices, params: Params) -> list[Value]:
        return [windows(ct, axis=params["axis"], size=types[0].shape[-1])]


class Sum(ReductionOp, LinearOp):
    """``sum(x, axes=)``: drops the sorted ``axes`` and keeps the dtype. Starts from -0.0."""

    keeps_operands = False
    adds_elements = True

    def transposed(self, ct: Value, types: Types, indices: Indices, params: Params) -> list[Value]:
        shape = types[0].shape
        return [broadcast_to(reshape_to(ct, kept(shape, params["axes"])), shape)]


class UnorderedSum(Sum):
    """A sum that the reverse pass makes. No user chose its order, so the compiler may change it."""

    on_backend, transparent = False, True

    def expand(self, args: Sequence[Value], params: Params) -> list[Value]:
        return bind(sum_, args, params)

    evaluate = expand


class Cumsum(AxisOp, LinearOp):
    """``cumsum(x, axis=)``, which keeps the dtype."""

    keeps_operands = False
    allocates = True

    def infer(self, types: Types, params: Params) -> list[ArrayType]:
        return [types[0]]

    def transposed(self, ct: Value, types: Types, indices: Indices, params: Params) -> list[Value]:
        axis = params["axis"]
        return [flipped(self(flipped(ct, axis), axis=axis), axis)]


class Iota(Op):
    """``iota(size=)``: 0, 1, ... as int64."""

    lazy = creates = True

    def infer(self, types: Types, params: Params) -> list[ArrayType]:
        return [ArrayType((params["size"],), INDEX)]


reshape = Reshape("reshape")
transpose = Transpose("transpose")
broadcast = Broadcast("broadcast")
slice_ = Slice("slice")
update = Update("update")
concat = Concat("concat")
gather = Gather("gather")
scatter = Scatter("scatter")
put = Put("put")
windows = Windows("windows")
fold = Fold("fold")
sum_ = Sum("sum")
unordered_sum = UnorderedSum("unordered_sum")
cumsum = Cumsum("cumsum")
iota = Iota("iota")


def zeros(array_type: ArrayType) -> Value:
    """Selection zeros: the derivative of something that was not used."""
    zero = complex(-0.0, -0.0) if array_type.dtype.kind == "c" else -0.0
    return broadcast_to(array_type.dtype.type(zero), array_type.shape)


def reshape_to(x: Value, shape: Shape) -> Value:
    return x if x.shape == shape else reshape(x, shape=shape)


def broadcast_to(x: Value, shape: Shape) -> Value:
    return x if x.shape == shape else broadcast(x, shape=shape)


def unbroadcast(x: Value, shape: Shape) -> Value:
    """Sum a cotangent over the axes along which ``shape`` was broadcast."""
    if x.shape == shape:
        return x
    full = (1,) * (len(x.shape) - len(shape)) + shape
    axes = tuple(a for a, (n, m) in enumerate(zip(x.shape, full)) if n != m)
    total = sum_ if staging.get() is None else unordered_sum
    return reshape_to(total(x, axes=axes) if axes else x, shape)


def move_axis(x: Value, source: int, target: int) -> Value:
    if source == target:
        return x
    axes = [a for a in range(len(x.shape)) if a != source]
    return transpose(x, axes=(*axes[:target], source, *axes[target:]))


def swapped(x: Value) -> Value:
    """The transpose of each matrix in a stack."""
    return move_axis(x, len(x.shape) - 1, len(x.shape) - 2)


def slice_axis(x: Value, axis: int, item: int | range) -> Value:
    return slice_(x, key=tuple(item if a == axis else range(n) for a, n in enumerate(x.shape)))


def flipped(x: Value, axis: int) -> Value:
    return slice_axis(x, axis, range(x.shape[axis])[::-1])


def stacked(parts: Sequence[Value]) -> Value:
    return concat(*[reshape(part, shape=(1, *part.shape)) for part in parts], axis=0)


def repeated(x: Value, size: int) -> Value:
    """``x`` repeated along a new first axis."""
    return broadcast(x, shape=(size, *x.shape))


def padded(x: Value, rank: int) -> Value:
    """A batched value with unit axes after the batch axis, to broadcast with ``rank`` axes."""
    return reshape_to(x, (x.shape[0],) + (1,) * (rank + 1 - len(x.shape)) + x.shape[1:])


def aligned(args: Sequence[Value], batched: Sequence[bool]) -> list[Value]:
    """Operands of an elementwise operation, shaped so that the batch axes line up."""
    rank = max(len(x.shape) - flag for x, flag in zip(args, batched))
    return [padded(x, rank) if flag else x for x, flag in zip(args, batched)]


def batch_size(args: Sequence[Value], batched: Sequence[bool]) -> int:
    return int(next(x.shape[0] for x, flag in zip(args, batched) if flag))


def all_batched(args: Sequence[Value], batched: Sequence[bool]) -> list[Value]:
    size = batch_size(args, batched)
    return [x if flag else repeated(x, size) for x, flag in zip(args, batched)]


def key_shape(key: Key) -> Shape:
    return tuple([len(item) for item in key if isinstance(item, range)])


def as_index(key: Key) -> tuple[int | slice, ...]:
    """A key as NumPy spells it."""
    return tuple([_as_slice(item) if isinstance(item, range) else item for item in key])


def _as_slice(item: range) -> slice:
    if not item:
        return np.s_[0:0]
    return slice(item.start, item.stop if item.stop >= 0 else None, item.step)


def inverse(axes: Sequence[int]) -> tuple[int, ...]:
    return tuple(sorted(range(len(axes)), key=axes.__getitem__))


def shifted(axes: Sequence[int]) -> tuple[int, ...]:
    return tuple(axis + 1 for axis in axes)


def replaced(shape: Shape, axis: int, length: int) -> Shape:
    return (*shape[:axis], length, *shape[axis + 1 :])


def without(shape: Shape, axes: Sequence[int]) -> Shape:
    return tuple(n for axis, n in enumerate(shape) if axis not in axes)


def kept(shape: Shape, axes: Sequence[int]) -> Shape:
    """The shape of a reduction over ``axes`` with ``keepdims=True``."""
    return tuple(1 if axis in axes else n for axis, n in enumerate(shape))
