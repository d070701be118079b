"""Lowers ``fold``, the transpose of ``windows``, in the memory order of its operand.

The pullback of a strided window pads and reshapes its cotangent, whose last axes are then those of
one small window. If those copies followed the order of the axes, their inner loops would be only a
few elements long. So they follow the order in memory instead.

The methods here stage their work on the running rewriter, by binding primitives.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

from dualcast._backend.places import COMPOSED
from dualcast._base.types import Shape, Value
from dualcast._compiler.simplify.matching import DEPTH, Producer, RewriteRules
from dualcast._compiler.views import strides_of
from dualcast._engine.ops import structure as st
from dualcast._ir.axes import runs_of_axes
from dualcast._ir.graph import Makers


class FoldLowering(RewriteRules):
    def __init__(self, source: Callable[[Value], Producer | None], makers: Makers) -> None:
        super().__init__(source)
        self._makers = makers

    def folded(self, x: Value, axis: int) -> Value:
        """Sums of slices, with the result's axes in the order that the operand's have in memory."""
        x = self._relaid(x, DEPTH)
        order = self._order(x, [[a] for a in range(len(x.shape) - 1)])
        turned = st.transpose(x, axes=(*order, len(order)))
        total = COMPOSED[st.fold](turned, axis=order.index(axis))
        return st.transpose(total, axes=st.inverse(order))

    def _order(self, x: Value, runs: Sequence[Sequence[int]]) -> list[int]:
        """The numbers of some runs of axes, from the outermost in memory to the innermost."""
        strides = strides_of(x.var, self._makers)
        return sorted(range(len(runs)), key=lambda i: -min(abs(strides[a]) for a in runs[i]))

    def _relaid(self, x: Value, depth: int) -> Value:
        """An equal value, whose last few reshapes and paddings keep their operands' order."""
        source = self._source(x) if depth and 0 not in x.shape else None
        if source is None:
            return x
        primitive, args, params = source
        if primitive is st.transpose:
            return st.transpose(self._relaid(args[0], depth - 1), **params)
        if primitive is st.reshape and args[0].shape:
            return self._reshaped(self._relaid(args[0], depth - 1), x.shape)
        if primitive is st.update and len(args[1].shape) == len(x.shape) > 0:
            fill = self._before_broadcast(args[0])
            if not fill.shape:
                return self._padded(self._relaid(args[1], depth - 1), fill, x.shape, params["key"])
        return x

    def _reshaped(self, x: Value, shape: Shape) -> Value:
        runs = list(runs_of_axes(x.shape, shape))
        runs = [runs[i] for i in self._order(x, [old for old, _ in runs])]
        old = _with_units_first([a for axes, _ in runs for a in axes], x.shape)
        new = _with_units_first([a for _, axes in runs for a in axes], shape)
        copy = st.reshape_to(st.transpose(x, axes=old), tuple(shape[a] for a in new))
        return st.transpose(copy, axes=st.inverse(new))

    def _padded(self, part: Value, fill: Value, shape: Shape, key: st.Key) -> Value:
        order = tuple(self._order(part, [[a] for a in range(len(shape))]))
        shape, key = tuple(shape[a] for a in order), tuple(key[a] for a in order)
        whole = _in_padding(st.transpose(part, axes=order), fill, shape, key)
        return st.transpose(whole, axes=st.inverse(order))


def _in_padding(part: Value, fill: Value, shape: Shape, key: st.Key) -> Value:
    longer = [a for a, n in enumerate(shape) if n != part.shape[a]]
    if len(longer) != 1 or key != tuple(map(range, part.shape)):
        return st.update(st.broadcast_to(fill, shape), part, key=key)
    (axis,) = longer  # the padding is all at the end of this, so nothing need be written twice
    rest = st.replaced(shape, axis, shape[axis] - part.shape[axis])
    return st.concat(part, st.broadcast_to(fill, rest), axis=axis)


def _with_units_first(axes: Sequence[int], shape: Shape) -> tuple[int, ...]:
    return (*(a for a, n in enumerate(shape) if n == 1), *axes)
