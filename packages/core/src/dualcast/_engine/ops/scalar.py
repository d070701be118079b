"""The table of elementwise primitives. The code calls an entry of it a *row*.

Each has a slope (a partial derivative) for each operand, as a function of (output, *operands).
It serves forward mode, reverse mode and kernels alike.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

import numpy as np

from dualcast._backend.places import Resident
from dualcast._base.types import BOOL, Value
from dualcast._engine.levels import Tracer
from dualcast._engine.ops.chain import MINUS_ONE, ONE, Scalar, Selecting, Slope, add, select
from dualcast._engine.ops.composite import Composite, composite

_LN2, _LN10, _ERF_SLOPE = math.log(2), math.log(10), 2 / math.sqrt(math.pi)


class _OfLength(Slope):
    """The slope of ``abs`` or ``hypot``, whose conventional 0 at the origin is a selection zero."""

    def times(self, t: Value, values: Sequence[Value]) -> Value:
        return select(equal(values[0], 0), -0.0, super().times(t, values))


def _share(loses: Value, ties: Value, like: Value) -> Value:
    """The weight of one operand of a maximum or minimum: ties share equally."""
    return select(loses, -0.0, select(ties, like.dtype.type(0.5), 1.0))


def _power_in_base(y: Value, x: Value, p: Value) -> Value:
    slope = p * power(x, p - 1)
    if isinstance(p, np.generic) and p != 0:
        return slope
    return select(equal(p, 0) & equal(x, 0), 0.0, slope)


def _power_in_exponent(y: Value, x: Value, p: Value) -> Value:
    return select(equal(x, 0), 0.0, y * log(x))


def _quotient_in_divisor(y: Value, a: Value, b: Value) -> Value:
    # For a reciprocal, a product spares a division.
    return -y * y if isinstance(a, np.generic) and a == 1 else -y / b


def _over_length(x: Value, length: Value) -> Value:
    return select(equal(length, 0), 0.0, x / length)


def _over_squared_length(x: Value, a: Value, b: Value) -> Value:
    length = hypot(a, b)  # a*a + b*b would overflow or underflow far sooner
    return x / length / length


@composite(ONE, MINUS_ONE)
def _gap(a: Value, b: Value) -> Value:
    """``a - b``, but 0 between two equal infinities."""
    return select(equal(a, b), 0.0, subtract(a, b))


def _share_of_exponentials(a: Value, b: Value) -> Value:
    """The slope of ``logaddexp(a, b)`` in ``a``. Equal infinities share it, as any tie does."""
    is_finite = any(isinstance(x, np.generic) and np.isfinite(x) for x in (a, b))
    return logistic(subtract(a, b) if is_finite else _gap(a, b))


# Slopes that are special functions themselves. The package ``special`` defines them.
gaussian = Composite("gaussian")
digamma = Composite("digamma")
logistic_slope = Composite("logistic_slope")

stop_gradient = Scalar("stop_gradient", None)
stop_gradient.keeps_operands, stop_gradient.allocates = True, False  # its output is its operand
floor_divide = Scalar("floor_divide", None, None)
sign = Scalar("sign", None)
floor = Scalar("floor", None)
ceil = Scalar("ceil", None)
trunc = Scalar("trunc", None)
rint = Scalar("rint", None)

equal = Scalar("equal", None, None, result=BOOL)
not_equal = Scalar("not_equal", None, None, result=BOOL)
less = Scalar("less", None, None, result=BOOL)
less_equal = Scalar("less_equal", None, None, result=BOOL)
#: The order comparisons. There is no ``greater``: it is ``less`` with its operands swapped.
ORDERS = less, less_equal
isnan = Scalar("isnan", None, result=BOOL)
isinf = Scalar("isinf", None, result=BOOL)
isfinite = Scalar("isfinite", None, result=BOOL)
signbit = Scalar("signbit", None, result=BOOL)

# On booleans these four are the logical operations.
bitwise_and = Scalar("bitwise_and", None, None)
bitwise_or = Scalar("bitwise_or", None, None)
bitwise_xor = Scalar("bitwise_xor", None, None)
invert = Scalar("invert", None)
left_shift = Scalar("left_shift", None, None)
right_shift = Scalar("right_shift", None, None)

subtract = Scalar("subtract", ONE, MINUS_ONE, computed_if=((0,),))
negative = Scalar("negative", MINUS_ONE)
multiply = Scalar("multiply", lambda y, a, b: b, lambda y, a, b: a)
divide = Scalar("divide", lambda y, a, b: 1 / b, _quotient_in_divisor)
square = Scalar("square", lambda y, x: x + x)
power = Scalar("power", _power_in_base, _power_in_exponent)
remainder = Scalar("remainder", ONE, lambda y, a, b: -floor_divide(a, b))
fmod = Scalar("fmod", ONE, lambda y, a, b: rint((y - a) / b))
absolute = Scalar("absolute", _OfLength(lambda y, x: sign(x)))
copysign = Scalar("copysign", lambda y, a, b: sign(a) * sign(y), None)
hypot = Scalar(
    "hypot",
    _OfLength(lambda y, a, b: _over_length(a, y)),
    _OfLength(lambda y, a, b: _over_length(b, y)),
)
maximum = Scalar(
    "maximum",
    Selecting(lambda y, a, b: _share(less(a, b), equal(a, b), y)),
    Selecting(lambda y, a, b: _share(less(b, a), equal(a, b), y)),
)
minimum = Scalar("minimum", *reversed(maximum.slopes))

sqrt = Scalar("sqrt", lambda y, x: 0.5 / (y + 0.0))  # sqrt(-0.0) is -0.0; its slope is +inf
cbrt = Scalar("cbrt", lambda y, x: 1 / (3 * y * y))
exp = Scalar("exp", lambda y, x: y)
exp2 = Scalar("exp2", lambda y, x: y * _LN2)
expm1 = Scalar("expm1", lambda y, x: exp(x))
log = Scalar("log", lambda y, x: 1 / x)
log2 = Scalar("log2", lambda y, x: 1 / (x * _LN2))
log10 = Scalar("log10", lambda y, x: 1 / (x * _LN10))
log1p = Scalar("log1p", lambda y, x: 1 / (1 + x))
logistic = Scalar("logistic", lambda y, x: logistic_slope(x))
logaddexp = Scalar(
    "logaddexp",
    lambda y, a, b: _share_of_exponentials(a, b),
    lambda y, a, b: _share_of_exponentials(b, a),
)

sin = Scalar("sin", lambda y, x: cos(x))
cos: Scalar = Scalar("cos", lambda y, x: -sin(x))
tan = Scalar("tan", lambda y, x: 1 + y * y)
arcsin = Scalar("arcsin", lambda y, x: 1 / sqrt((1 - x) * (1 + x)))
arccos = Scalar("arccos", lambda y, x: -1 / sqrt((1 - x) * (1 + x)))
arctan = Scalar("arctan", lambda y, x: 1 / (1 + x * x))
arctan2 = Scalar(
    "arctan2",
    lambda y, a, b: _over_squared_length(b, a, b),
    lambda y, a, b: _over_squared_length(-a, a, b),
)
sinh = Scalar("sinh", lambda y, x: cosh(x))
cosh: Scalar = Scalar("cosh", lambda y, x: sinh(x))
tanh = Scalar("tanh", lambda y, x: 1 - y * y)
arcsinh = Scalar("arcsinh", lambda y, x: 1 / hypot(x, 1))
arccosh = Scalar("arccosh", lambda y, x: 1 / (sqrt(x - 1) * sqrt(x + 1)))
arctanh = Scalar("arctanh", lambda y, x: 1 / ((1 - x) * (1 + x)))
erf = Scalar("erf", lambda y, x: _ERF_SLOPE * gaussian(x))
erfc = Scalar("erfc", lambda y, x: -_ERF_SLOPE * gaussian(x))
lgamma = Scalar("lgamma", lambda y, x: digamma(x))
gamma = Scalar("gamma", lambda y, x: y * digamma(x))


def is_selection_zero(t: Value) -> Value:
    return equal(t, 0) & signbit(t)


def as_seed(t: Value) -> Value:
    """A tangent or cotangent from the user, whose zeros mean "not this direction"."""
    # Through arithmetic and not a select, so that it stays differentiable where it is zero.
    return negative(add(negative(t), 0.0))


def _install_operators() -> None:
    """Let rules use arithmetic on tracers and on devices as they do on the host."""

    def forward(row: Scalar) -> Callable[..., Value]:
        return lambda *operands: row(*operands)

    def reflected(row: Scalar) -> Callable[..., Value]:
        return lambda a, b: row(b, a)

    binary = {"add": add, "sub": subtract, "mul": multiply, "truediv": divide}
    binary |= {"and": bitwise_and, "or": bitwise_or, "xor": bitwise_xor}
    for kind in (Tracer, Resident):
        for name, row in binary.items():
            setattr(kind, f"__{name}__", forward(row))
            setattr(kind, f"__r{name}__", reflected(row))
        for name, row in {"neg": negative, "invert": invert}.items():
            setattr(kind, f"__{name}__", forward(row))


_install_operators()
