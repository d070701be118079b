"""The complex elementary functions, as primitives from real parts to real parts.

Each has a formula for its value, which only the compiler sees, and a complex slope for each
argument. The slope is right on the axes and branch cuts too, where the formula has special cases.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence

import numpy as np

from dualcast._backend.places import place_of
from dualcast._base.types import ArrayType, Formula, Shape, Value, broadcast_shapes, type_of
from dualcast._control import derived
from dualcast._engine.complex_pairs import flat_parts, paired, parts
from dualcast._engine.levels import bind, on_complex, outside_transforms
from dualcast._engine.ops import scalar as s
from dualcast._engine.ops.chain import Scalar, add
from dualcast._engine.ops.complexes import conj, formulas, scaled, whole_derivatives
from dualcast._engine.ops.structure import aligned, all_batched, unbroadcast
from dualcast._ir.axes import Shapes, SharedAxis, broadcast_axes
from dualcast._ir.graph import Graph
from dualcast._ir.primitive import Batched, Derivatives, Jvp, Params, Primitive, Vjp


def _pairs(values: Sequence[Value]) -> list[tuple[Value, Value]]:
    return list(zip(values[::2], values[1::2]))


def _whole(values: Sequence[Value]) -> list[Value]:
    return [paired(*pair) for pair in _pairs(values)]


class Holomorphic(Primitive):
    """``f(x, y, ...)``: the two parts of a ufunc's result, from those of each argument.

    Args:
        slopes: one for each argument, as a function of the complex (output, *arguments).
            If none are given, those of the real function hold for complex values too.
    """

    on_backend = False

    def __init__(self, row: Scalar, formula: Formula, *slopes: Formula) -> None:
        super().__init__(f"complex_{row.name}")
        self.ufunc, self.formula = getattr(np, row.name), formula
        self.slopes = slopes or [slope.formula for slope in row.slopes if slope]

    def __call__(self, *args: Value) -> Value:
        return paired(*bind(self, flat_parts(args), {}))

    def infer(self, types: Sequence[ArrayType], params: Params) -> list[ArrayType]:
        shape = broadcast_shapes([t.shape for t in types], self.ufunc.__name__)
        return [ArrayType(shape, types[0].dtype)] * 2

    def shared_axes(self, shapes: Shapes, result: Shape, params: Params) -> list[SharedAxis]:
        return broadcast_axes(shapes, len(result))

    def evaluate(self, args: Sequence[Value], params: Params) -> list[Value]:
        self.infer([*map(type_of, args)], params)
        place = place_of(args)
        if place is None:
            return flat_parts([self.ufunc(*_whole(args))])
        with outside_transforms():
            return derived.runner(_expanded(self, tuple(map(type_of, args))), place)(args)

    def expand(self, args: Sequence[Value], params: Params) -> list[Value]:
        with np.errstate(all="ignore"):
            return list(self.formula(*args))

    def jvp(self, primals: Sequence[Value], tangents: Derivatives, params: Params) -> Jvp:
        outs = bind(self, primals, params)
        values = _whole([*outs, *primals])
        with np.errstate(all="ignore"):
            terms = [
                scaled(t, slope(*values))
                for slope, t in zip(self.slopes, whole_derivatives(tangents, values[1:]))
                if t is not None
            ]
            return outs, parts(functools.reduce(add, terms))

    def vjp(self, primals: Sequence[Value], active: Sequence[bool], params: Params) -> Vjp:
        outs = bind(self, primals, params)

        def pullback(cts: Derivatives) -> list[Value | None]:
            values = _whole([*outs, *primals])
            (ct,) = whole_derivatives(cts, values[:1])
            results: list[Value | None] = []
            for slope, z, flags in zip(self.slopes, values[1:], _pairs(active)):
                if any(flags):
                    results += parts(unbroadcast(scaled(ct, conj(slope(*values))), z.shape))
                else:
                    results += [None, None]
            return results

        return outs, [True, True], pullback

    def batch(self, args: Sequence[Value], batched: Sequence[bool], params: Params) -> Batched:
        operands: list[Value] = []
        flags: list[bool] = []
        for pair, marks in zip(_pairs(args), _pairs(batched)):  # the two parts keep one shape
            operands += all_batched(pair, marks) if any(marks) else pair
            flags += [any(marks)] * 2
        return bind(self, aligned(operands, flags), params), [True, True]


@derived.cached
def _expanded(function: Holomorphic, types: tuple[ArrayType, ...]) -> Graph:
    return derived.derive(lambda *args: function.expand(args, {}), types)


def _over_roots(x: Value, y: Value) -> Value:
    """``1 / sqrt(1 - z**2)``. By parts, since ``1 - z`` would lose the side of the cut."""
    return 1 / s.sqrt(paired(1 - x, -y)) / s.sqrt(paired(1 + x, y))


def _arcsinh_slope(w: Value, z: Value) -> Value:
    x, y = parts(z)
    return _over_roots(-y, x)


def _arccosh_slope(w: Value, z: Value) -> Value:
    x, y = parts(z)
    return 1 / s.sqrt(paired(x - 1, y)) / s.sqrt(paired(x + 1, y))


_power = Holomorphic(s.power, formulas.power)
for _row, *_rest in (
    (s.sqrt, formulas.sqrt),
    (s.exp, formulas.exp),
    (s.exp2, formulas.exp2),
    (s.expm1, formulas.expm1),
    (s.log, formulas.log),
    (s.log2, formulas.log_in(2)),
    (s.log10, formulas.log_in(10)),
    (s.log1p, formulas.log1p),
    (s.sin, formulas.sin),
    (s.cos, formulas.cos),
    (s.tan, formulas.tan),
    (s.sinh, formulas.sinh),
    (s.cosh, formulas.cosh),
    (s.tanh, formulas.tanh),
    (s.arcsin, formulas.arcsin, lambda w, z: _over_roots(*parts(z))),
    (s.arccos, formulas.arccos, lambda w, z: -_over_roots(*parts(z))),
    (s.arctan, formulas.arctan),
    (s.arcsinh, formulas.arcsinh, _arcsinh_slope),
    (s.arccosh, formulas.arccosh, _arccosh_slope),
    (s.arctanh, formulas.arctanh),
):
    on_complex(_row)(Holomorphic(_row, *_rest))


def _multiplied(z: Value, count: int) -> Value:
    if count == 1:
        return z
    half = s.square(_multiplied(z, count // 2))
    return s.multiply(half, z) if count % 2 else half


@on_complex(s.power)
def _any_power(z: Value, p: Value) -> Value:
    """A small whole exponent that is known needs only products."""
    count = float(p.real) if isinstance(p, np.complexfloating) and not p.imag else math.nan
    if not (0 < abs(count) < formulas.MULTIPLIED_POWERS and count == int(count)):
        return _power(z, p)
    product = _multiplied(z, int(abs(count)))
    return product if count > 0 else s.divide(1, product)
