"""Simplifications of views, updates and reductions. All are exact, and keep the shape."""

from __future__ import annotations

from collections.abc import Sequence

from dualcast._base.types import ArrayType, Value, type_of
from dualcast._compiler.kernel_ops import is_literal
from dualcast._compiler.simplify.matching import DEPTH, RewriteRules
from dualcast._compiler.views import disjoint
from dualcast._engine.ops import structure as st
from dualcast._engine.ops.reductions import max_, min_
from dualcast._ir.primitive import Params, Primitive


class DataMovementRules(RewriteRules):
    def simpler(
        self, primitive: Primitive, args: Sequence[Value], params: Params, result: ArrayType
    ) -> Value | None:
        if primitive is st.broadcast:
            inner = self._operands(args[0], st.broadcast)
            if args[0].shape == result.shape:
                return args[0]
            return st.broadcast(inner[0], **params) if inner else None
        reads_nothing = primitive in (st.sum_, st.gather) and 0 in args[0].shape
        if reads_nothing or 0 in result.shape:
            return st.broadcast_to(result.dtype.type(0), result.shape)
        if (primitive.copies_elements or primitive.adds_elements) and self._are_unselected(args):
            return st.zeros(result)
        if primitive is st.concat and any(0 in x.shape for x in args):
            return st.concat(*[x for x in args if 0 not in x.shape], **params)
        if primitive in (st.sum_, max_, min_):
            unchanged = type_of(args[0]).size == result.size
            return st.reshape_to(args[0], result.shape) if unchanged else None
        if primitive is st.update and args[1].shape == result.shape and _in_order(params["key"]):
            return args[1]
        if primitive.is_view:
            return self._view(primitive, args[0], params, result)
        return None

    def _view(
        self, primitive: Primitive, x: Value, params: Params, result: ArrayType
    ) -> Value | None:
        core = self._before_broadcast(x)
        if not core.shape:
            return st.broadcast_to(core, result.shape)
        source = self._source(x)
        repeated = source.args[0] if source and source.primitive is primitive else None
        if primitive is st.reshape:
            if repeated is not None:
                return st.reshape_to(repeated, result.shape)
            return x if x.shape == result.shape else None
        if primitive is st.transpose:
            if source and repeated is not None:
                axes = tuple(source.params["axes"][axis] for axis in params["axes"])
                return st.transpose(repeated, axes=axes)
            return x if params["axes"] == tuple(range(len(x.shape))) else None
        return self._sliced(x, params["key"]) if primitive is st.slice_ else None

    def _sliced(self, x: Value, key: st.Key) -> Value | None:
        if st.key_shape(key) == x.shape and _in_order(key):
            return x
        under = self._under(x, key)
        source = self._source(under)
        if source and source.primitive is st.update and source.params["key"] == key:
            return source.args[1]
        if under is x or self._depth == DEPTH:
            return None
        self._depth += 1
        part = st.slice_(under, key=key)
        self._depth -= 1
        return part

    def padded_sum(self, padded: Value, total: Value) -> Value | None:
        """Turns ``total + update(zeros, part)`` into an update, if ``total`` is -0.0 at that key.

        That is how the cotangents of disjoint slices are added.
        """
        source = self._source(padded)
        if not source or source.primitive is not st.update or padded.shape != total.shape:
            return None
        key = source.params["key"]
        if self._is_unselected(source.args[0]) and self._is_unselected(self._under(total, key)):
            return st.update(total, source.args[1], key=key)
        return None

    def _are_unselected(self, args: Sequence[Value]) -> bool:
        floats = [x for x in args if x.dtype.kind == "f"]
        return bool(floats) and all(map(self._is_unselected, floats))

    def _is_unselected(self, x: Value) -> bool:
        return is_literal(self._before_broadcast(x), -0.0)

    def _under(self, x: Value, key: st.Key) -> Value:
        """An array that equals ``x`` at ``key``: ``x`` before its latest updates elsewhere."""
        for _ in range(4 * DEPTH):
            source = self._source(x)
            if not source or source.primitive is not st.update:
                break
            if not disjoint(key, source.params["key"]):
                break
            x = source.args[0]
        return x


def _in_order(key: st.Key) -> bool:
    return all(isinstance(item, range) and item.step > 0 for item in key)
