"""Gives ``abs(x)**2`` the second derivative of ``x**2``, and likewise for ``hypot`` and norms.

A *magnitude* is the result of ``abs``, ``hypot`` or a Euclidean norm. At 0 it has no slope. The
conventional slope of 0 would make the second derivative of its square 0 too, which is wrong. So its
tracer remembers the *components* that it is the length of, as do its scaled copies and its views.
Where two factors of a product are magnitudes and both are 0, the product takes its derivatives from
the dot product of their components, which is smooth.

No value changes, and no first derivative: the compiler folds those terms away.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from dualcast._base.types import Formula, Value, is_complex
from dualcast._engine.complex_pairs import flat_parts
from dualcast._engine.levels import Tracer, observer
from dualcast._engine.ops import scalar as s
from dualcast._engine.ops import structure as st
from dualcast._engine.ops.chain import ONE, Scalar, Selecting, Slope, add, convert, scale, select
from dualcast._engine.ops.composite import Composite
from dualcast._engine.ops.op import Op
from dualcast._engine.ops.reductions import matmul
from dualcast._ir.primitive import Params

#: How many operations may lie between a magnitude and its square. A longer chain would keep all
#: of a loop's steps in memory.
_LONGEST_TRAIL = 12
_HIGHEST_POWER = 8


class Magnitude(NamedTuple):
    #: From the value to its components, which are constant except where it is 0. Each has the
    #: value's shape, or is a stack of components along one more axis in front.
    components: Callable[[Value], list[Value]]
    #: The number of operations since the magnitude was computed.
    trail: int


#: The primitives that exist only for their slopes, each with its constant value.
CONSTANTS: dict[Scalar, float] = {}


def _constant(name: str, value: float, slope: Slope | Formula) -> Composite:
    def formula(x: Value) -> Value:
        return select(s.isnan(x), x.dtype.type(value), value)  # which is on the device of x

    row = Composite(name).define(slope)(formula)
    CONSTANTS[row] = value
    return row


#: An operand that is known to be 0, as a selection zero that keeps its derivatives.
_vanishing = _constant("vanishing", -0.0, ONE)
_slope_at_tip = _constant("slope_at_tip", -0.0, lambda y, total: total * math.nan)
#: The square root of a sum of squares that is 0.
#: Its slope is a selection zero, and it has no second derivative.
tip_of_cone = _constant("tip_of_cone", 0.0, Selecting(lambda y, total: _slope_at_tip(total)))


def _magnitude(x: Value) -> Magnitude | None:
    return getattr(x, "magnitude", None)


def _hidden(x: Value) -> list[Value]:
    """The components that the derivatives of ``x`` do not show."""
    magnitude = _magnitude(x)
    return magnitude.components(x) if magnitude else []


def _is_worth_marking(x: Value | None) -> bool:
    """Whether ``x`` may be differentiated twice. Under ``strict`` its kink is reported instead."""
    if observer.get() is not None:
        return False
    orders = 0
    while isinstance(x, Tracer):
        orders, x = orders + x.level.differentiates, x.stored()
    return x is None or orders > 1  # a graph may be differentiated later


def _remember(out: Value, args: Sequence[Value], find: Callable[[Value], list[Value]]) -> Value:
    trail = 1 + sum(magnitude.trail for magnitude in map(_magnitude, args) if magnitude)
    is_new = all(out is not x for x in args)  # a kernel's select may simplify to an operand
    if is_new and trail <= _LONGEST_TRAIL and out.dtype.kind == "f":
        out.magnitude = Magnitude(find, trail)
    return out


def _is_stack(component: Value, x: Value) -> bool:
    return len(component.shape) > len(x.shape)


def _spread(component: Value, x: Value, out: Value) -> Value:
    """A component of ``x``, broadcast as ``x`` is on its way to ``out``."""
    if not _is_stack(component, x):
        return st.broadcast_to(component, out.shape)
    return st.broadcast_to(st.padded(component, len(out.shape)), (component.shape[0], *out.shape))


def _at_zero(length: Value, components: Sequence[Value]) -> list[Value]:
    return [select(s.equal(length, 0), component, -0.0) for component in components]


def mark_as_norm(norm: Value, x: Value, axes: tuple[int, ...]) -> None:
    """Note that ``norm`` is the Euclidean length of ``x`` over some axes."""

    def stacked(component: Value, part: Value) -> Value:
        lead = int(_is_stack(component, part))
        joined = (*range(lead), *(axis + lead for axis in axes))
        order = (*joined, *st.without(tuple(range(len(component.shape))), joined))
        count = math.prod(component.shape[axis] for axis in joined)
        return st.reshape_to(st.transpose(component, axes=order), (count, *shape))

    def find(out: Value) -> list[Value]:
        return _at_zero(out, [stacked(c, p) for p in flat_parts([x]) for c in (p, *_hidden(p))])

    shape = norm.shape
    if _is_worth_marking(norm):
        _remember(norm, [x], find)


def _after_length(row: Op, out: Value, args: Sequence[Value], params: Params) -> Value:
    def find(out: Value) -> list[Value]:
        return _at_zero(out, [_spread(c, x, out) for x in args for c in (x, *_hidden(x))])

    # The abs of a complex number has come here already, as hypot.
    wanted = not is_complex(args[0]) and _is_worth_marking(out)
    return _remember(out, args, find) if wanted else out


def _after_scaling(row: Scalar, out: Value, args: Sequence[Value], params: Params) -> Value:
    def find(out: Value) -> list[Value]:
        pairs = [(slope, x) for slope, x in zip(row.slopes, args) if slope is not None]
        return [f.times(_spread(c, x, out), (out, *args)) for f, x in pairs for c in _hidden(x)]

    return _remember(out, args, find)


def _after_quotient(row: Scalar, out: Value, args: Sequence[Value], params: Params) -> Value:
    def find(out: Value) -> list[Value]:
        return [scale(_spread(c, args[0], out), add(1 / args[1], 0.0)) for c in _hidden(args[0])]

    return _remember(out, args, find) if _magnitude(args[0]) else out


def _after_tangent(row: Op, out: Value, args: Sequence[Value], params: Params) -> Value:
    """The operation has value 0 and slope 1 at 0, so the components stay as they are."""
    return _remember(out, args, lambda _: _hidden(args[0]))


def _after_moving(row: Op, out: Value, args: Sequence[Value], params: Params) -> Value:
    def moved(component: Value) -> Value:
        operands = [component, *args[1:]]
        if not _is_stack(component, args[0]):
            return row(*operands, **params)
        return row.batch(operands, [True] + [False] * len(args[1:]), params)[0][0]

    return _remember(out, args, lambda _: [*map(moved, _hidden(args[0]))])


def _dot_product(a: Value, b: Value, like: Value) -> Value | None:
    """``a * b`` where both are 0, from their components. None if those do not pair up."""
    left, right = ([_spread(c, x, like) for c in (x, *_hidden(x))] for x in (a, b))
    if [c.shape for c in left] != [c.shape for c in right]:
        return None
    terms = [scale(_vanishing(c), _vanishing(d)) for c, d in zip(left, right)]
    return functools.reduce(
        add, [st.sum_(t, axes=(0,)) if _is_stack(t, like) else t for t in terms]
    )


def _with_derivatives(out: Value, where: Value, smooth: Value) -> Value:
    return select(where, add(s.stop_gradient(out), smooth), out)


def _after_product(row: Scalar, out: Value, args: Sequence[Value], params: Params) -> Value:
    a, b = args[0], args[-1]
    if not (_magnitude(a) and _magnitude(b)):
        return _after_scaling(row, out, args, params)
    smooth = _dot_product(a, b, out)
    return out if smooth is None else _with_derivatives(out, s.equal(a, 0) & s.equal(b, 0), smooth)


def _after_power(row: Scalar, out: Value, args: Sequence[Value], params: Params) -> Value:
    """At 0, a power above 2 has a second derivative of 0. An even power is a product of squares."""
    x, p = args
    known = p.item() if isinstance(p, np.generic) else math.nan
    if not _magnitude(x) or known < 2:
        return out
    square = _dot_product(x, x, out)
    if known in range(2, _HIGHEST_POWER + 1, 2):
        smooth = functools.reduce(scale, [square] * int(known // 2))
    else:
        smooth = select(s.equal(p, 2), square, -0.0)
    return _with_derivatives(out, s.equal(x, 0) & s.less_equal(2, p), smooth)


def _after_matmul(row: Op, out: Value, args: Sequence[Value], params: Params) -> Value:
    """``np.dot(m, m)`` is a sum of squares."""
    if out.shape != (1, 1) or not all(map(_magnitude, args)):
        return out
    a, b = args[0], st.swapped(args[1])
    smooth = _dot_product(a, b, a)
    if smooth is None:
        return out
    terms = select(s.equal(a, 0) & s.equal(b, 0), smooth, -0.0)
    return add(out, st.reshape_to(st.sum_(terms, axes=(0, 1)), out.shape))


def _install() -> None:
    hooks: dict[Callable[..., Value], tuple[Op, ...]] = {
        _after_length: (s.absolute, s.hypot),
        _after_scaling: (s.negative, s.maximum, s.minimum, select),
        _after_quotient: (s.divide,),
        _after_tangent: (s.sin, s.tan, s.sinh, s.tanh, s.arcsin, s.arctan, s.expm1, s.log1p),
        _after_moving: (convert, st.reshape, st.transpose, st.broadcast, st.slice_, st.gather),
        _after_product: (s.multiply, s.square),
        _after_power: (s.power,),
        _after_matmul: (matmul,),
    }
    for hook, primitives in hooks.items():
        for primitive in primitives:
            primitive.afterwards, primitive.is_length = hook, hook is _after_length


_install()
