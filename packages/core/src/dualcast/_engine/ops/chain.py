"""Elementwise primitives and the chain rule, with selection zeros.

A derivative that is zero because its value was *not selected* (by ``where``, a branch, indexing,
a zero in the seed) must wipe out a NaN or an infinity that it meets. One that merely *came out* as
zero must not, since 0 * inf could be anything. The sign bit tells them apart: selection gives
-0.0, which addition preserves, and every product of the chain rule goes through ``scale``:

    scale(a, b) = -0.0 if a or b is -0.0, otherwise a * b + 0.0

Adding 0.0 turns -0.0 into 0.0, so it is how a computed number is marked as computed. It is not
an identity, and must never be simplified away.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from dualcast._base.types import (
    BOOL,
    PYTHON_NUMBERS,
    ArrayType,
    DType,
    Shape,
    Value,
    broadcast_shapes,
)
from dualcast._engine.levels import bind, lowered
from dualcast._engine.ops.op import Op
from dualcast._engine.ops.structure import aligned, broadcast_to
from dualcast._ir.axes import AxisMove, Shapes, SharedAxis, broadcast_axes
from dualcast._ir.primitive import Batched, Derivatives, Jvp, Params, Vjp


class Slope:
    """One partial derivative of an elementwise primitive, as a function of (output, *operands).

    The Jacobian is diagonal, so the same product serves tangents and cotangents.
    """

    def __init__(self, formula: Callable[..., Value]) -> None:
        self.formula = formula

    def times(self, t: Value, values: Sequence[Value]) -> Value:
        return scale(t, add(self.formula(*values), 0.0))

    def times_plainly(self, t: Value, values: Sequence[Value]) -> Value:
        """The same on untraced arrays, faster, but with NaN where a selection zero meets inf."""
        return t * self.formula(*values)


class Selecting(Slope):
    """A slope whose formula gives -0.0 where the operand is not selected."""

    def times(self, t: Value, values: Sequence[Value]) -> Value:
        return scale(t, self.formula(*values))


class Gate(Slope):
    """A slope of 1 where the formula's condition is ``when``, and a selection zero elsewhere."""

    def __init__(self, formula: Callable[..., Value], when: bool) -> None:
        self.formula, self.when = formula, when

    def times(self, t: Value, values: Sequence[Value]) -> Value:
        condition = self.formula(*values)
        return select(condition, t, -0.0) if self.when else select(condition, -0.0, t)

    times_plainly = times


class Fixed(Slope):
    """A slope of 1 or -1, for which a tape need keep no values."""

    def __init__(self, sign: int) -> None:
        self.sign = sign

    def times(self, t: Value, values: Sequence[Value]) -> Value:
        return t if self.sign > 0 else scale(t, -1.0)

    def times_plainly(self, t: Value, values: Sequence[Value]) -> Value:
        return t if self.sign > 0 else -t


ONE, MINUS_ONE = Fixed(1), Fixed(-1)


class Scalar(Op):
    """An elementwise primitive. Its operands have one dtype, and broadcast as in NumPy.

    Args:
        name: NumPy's name for it, where NumPy has one.
        slopes: one for each operand; None where the output is piecewise constant in it.
        result: the output's dtype, if it is not the operands'.
        computed_if: see ``Primitive.computed_if``.
    """

    allocates = any_axis_order = True

    def __init__(
        self,
        name: str,
        *slopes: Slope | Callable[..., Value] | None,
        result: DType | None = None,
        computed_if: tuple[tuple[int, ...], ...] = (),
    ) -> None:
        super().__init__(name)
        self.slopes = tuple(s if s is None or isinstance(s, Slope) else Slope(s) for s in slopes)
        self.result, self.computed_if = result, computed_if
        self.keeps_operands = not all(s is None or isinstance(s, Fixed) for s in self.slopes)

    def __call__(self, *args: Value, **params: Any) -> Value:
        for arg in args:
            if type(arg) in PYTHON_NUMBERS:
                args = self.typed(args)  # type: ignore[assignment]
                break
        out = bind(self, args, params)[0]
        return out if self.afterwards is None else self._followed(out, args, params)

    def typed(self, args: Sequence[Any]) -> list[Value]:
        """Rules may write Python numbers, which take the dtype of the other operands."""
        number = next(arg.dtype.type for arg in args if type(arg) not in PYTHON_NUMBERS)
        return [number(arg) if type(arg) in PYTHON_NUMBERS else arg for arg in args]

    def result_dtype(self, types: Sequence[ArrayType], params: Params) -> DType:
        assert all(t.dtype == types[0].dtype for t in types), f"{self} got mixed dtypes {types}"
        return types[0].dtype if self.result is None else self.result

    def infer(self, types: Sequence[ArrayType], params: Params) -> list[ArrayType]:
        shape = broadcast_shapes([t.shape for t in types], self.name)
        return [ArrayType(shape, self.result_dtype(types, params))]

    def shared_axes(self, shapes: Shapes, result: Shape, params: Params) -> list[SharedAxis]:
        return broadcast_axes(shapes, len(result))

    def moved(self, params: Params, operand: AxisMove, result: AxisMove) -> Params:
        return params

    def jvp(self, primals: Sequence[Value], tangents: Derivatives, params: Params) -> Jvp:
        (out,) = bind(self, primals, params)
        total = None
        with np.errstate(all="ignore"):
            for slope, tangent in zip(self.slopes, tangents):
                if slope is not None and tangent is not None:
                    term = slope.times(tangent, (out, *primals))
                    total = term if total is None else add(total, term)
        return [out], [None if total is None else broadcast_to(total, out.shape)]

    def batch(self, args: Sequence[Value], batched: Sequence[bool], params: Params) -> Batched:
        return bind(self, aligned(args, batched), params), [True]


class Select(Scalar):
    """``select(condition, a, b)``, with a boolean condition."""

    def typed(self, args: Sequence[Any]) -> list[Value]:
        return [args[0], *super().typed(args[1:])]

    def result_dtype(self, types: Sequence[ArrayType], params: Params) -> DType:
        assert types[0].dtype == BOOL, f"select got a condition of {types[0]}"
        return super().result_dtype(types[1:], params)


class Convert(Scalar):
    """``convert(x, dtype=)``, as ``astype`` does it."""

    tests_selection_zeros = False

    def result_dtype(self, types: Sequence[ArrayType], params: Params) -> DType:
        return params["dtype"]

    def jvp(self, primals: Sequence[Value], tangents: Derivatives, params: Params) -> Jvp:
        outs, smooth = bind(self, primals, params), params["dtype"].kind == "f"
        with np.errstate(all="ignore"):
            return outs, bind(self, tangents, params) if smooth else [None]

    def vjp(self, primals: Sequence[Value], active: Sequence[bool], params: Params) -> Vjp:
        source, smooth = primals[0].dtype, params["dtype"].kind == "f"
        return bind(self, primals, params), [smooth], lambda cts: [self(cts[0], dtype=source)]


add = Scalar("add", ONE, ONE, computed_if=((0,), (1,)))  # only -0.0 + -0.0 is -0.0
scale = Scalar(
    "scale", Selecting(lambda y, a, b: b), Selecting(lambda y, a, b: a), computed_if=((0, 1),)
)
select = Select(
    "select",
    None,
    Gate(lambda y, c, a, b: c, when=True),
    Gate(lambda y, c, a, b: c, when=False),
    computed_if=((1, 2),),
)
convert = Convert("convert", None)


def cast(x: Value, dtype: DType) -> Value:
    if x.dtype == dtype:
        return x
    return lowered(convert, [x], {"dtype": dtype}) if dtype.kind == "c" else convert(x, dtype=dtype)
