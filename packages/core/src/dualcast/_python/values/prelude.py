"""Python's built-ins and NumPy's table lookups, written in the Python that the lifter lifts.

The lifter inlines these in place of the real ones, so they get its branches and loops.
"""

from __future__ import annotations

import cmath
import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from dualcast._base.bytecode.versions import SUM_COMPENSATES, SUM_COMPENSATES_COMPLEX
from dualcast._python.values.models import Marker

#: What a step returns to end a fold.
STOP = Marker("STOP")
NOTHING = Marker("NOTHING")

FROM_MATH = {
    *("comb", "dist", "factorial", "fsum", "gcd", "isclose", "isqrt", "ldexp", "modf", "prod"),
    *("remainder", "sumprod", "fmax", "fmin", "signbit"),
}

Step = Callable[[Any, Any], Any]


def fold(step: Step, total: Any, iterable: Any) -> Any:
    """A left fold. Given a generator, the lifter instead runs ``step`` at each ``yield``."""
    for item in iterable:
        total = step(total, item)
        if total is STOP:
            break
    return total


def same_item(a: Any, b: Any) -> Any:
    """This and the next five are not interpreted. See ``pure_functions.INTRINSICS``."""
    return a is b or a == b


def same_key(a: Any, b: Any) -> Any:
    return hash(a) == hash(b) and same_item(a, b)


def view(contents: Any) -> Any:
    return contents


def sum_error(a: Any, b: Any, total: Any) -> Any:
    """What ``total = a + b`` has lost to rounding, if Python added them. Otherwise 0.0."""


def product_error(a: Any, b: Any, product: Any) -> Any:
    """The same for a product of real numbers."""


def require_settled(total: Any, doubt: Any) -> None:
    """Fall back to Python for an element if an error as large as ``doubt`` would change it."""


def _append(items: Any, item: Any) -> Any:
    return (*items, item)


def tuple_(iterable: Any = (), /) -> Any:
    return fold(_append, (), iterable)


def list_(iterable: Any = (), /) -> Any:
    return [*tuple_(iterable)]


def _two_sum(a: Any, b: Any) -> Any:
    total = a + b
    return total, sum_error(a, b, total)


def _add_compensated(pair: Any, item: Any) -> Any:
    total, error = _two_sum(pair[0], item)
    if not SUM_COMPENSATES_COMPLEX and isinstance(error, complex):
        return total, pair[1]
    return total, pair[1] + error


def sum_(iterable: Any, /, start: Any = 0) -> Any:
    if not SUM_COMPENSATES:
        return fold(lambda total, item: total + item, start, iterable)
    total, lost = fold(_add_compensated, (start, 0.0), iterable)
    return total + lost if lost else total


def any_(iterable: Any, /) -> bool:
    return fold(lambda _, item: STOP if item else None, None, iterable) is STOP


def all_(iterable: Any, /) -> bool:
    return fold(lambda _, item: None if item else STOP, None, iterable) is not STOP


def _extreme(beats: Step, args: Any, key: Any, default: Any) -> Any:
    def step(best: Any, item: Any) -> Any:
        score = item if key is None else key(item)
        return (score, item) if best is NOTHING or beats(score, best[0]) else best

    if len(args) != 1 and (not args or default is not NOTHING):
        raise TypeError("min and max take one iterable, or else several values and no default")
    best = fold(step, NOTHING, args[0] if len(args) == 1 else args)
    if best is not NOTHING:
        return best[1]
    if default is NOTHING:
        raise ValueError("the iterable argument is empty")
    return default


def min_(*args: Any, key: Any = None, default: Any = NOTHING) -> Any:
    return _extreme(lambda a, b: a < b, args, key, default)


def max_(*args: Any, key: Any = None, default: Any = NOTHING) -> Any:
    return _extreme(lambda a, b: a > b, args, key, default)


def map_(function: Any, first: Any, /, *others: Any) -> Iterator[Any]:
    if others:
        for items in zip(first, *others):
            yield function(*items)
    else:
        for item in first:
            yield function(item)


def filter_(test: Any, iterable: Any, /) -> Iterator[Any]:
    for item in iterable:
        if item if test is None else test(item):
            yield item


def divmod_(a: Any, b: Any, /) -> Any:
    return a // b, a % b


def pow_(base: Any, exp: Any) -> Any:
    return base**exp


def contains(same: Step, item: Any, sequence: Any, negated: bool) -> bool:
    found = fold(lambda _, other: STOP if same(other, item) else None, None, sequence) is STOP
    return found != negated


def in_range(item: Any, start: Any, stop: Any, step: Any, negated: bool) -> bool:
    n = item.__index__()
    between = start <= n < stop if step > 0 else stop < n <= start
    return (between and n % step == start % step) != negated


def tuples_equal(a: Any, b: Any, negated: bool) -> bool:
    equal = len(a) == len(b) and all(same_item(x, y) for x, y in zip(a, b))
    return not equal if negated else equal


def pick(items: Any, position: Any) -> Any:
    """``items[position]`` by branches, for items too different to share a variable."""
    return items[0] if len(items) == 1 or position == 0 else pick(items[1:], position - 1)


def look_up(mapping: Any, key: Any, default: Any = NOTHING) -> Any:
    for known in mapping:
        value = mapping[known]  # here, where the key is still a constant
        if same_key(known, key):
            return value
    if default is NOTHING:
        raise KeyError(key)
    return default


def dict_get(mapping: Any, key: Any, default: Any = None, /) -> Any:
    if isinstance(key, str):
        return mapping[key] if key in mapping else default  # noqa: SIM401
    return look_up(mapping, key, default)


def dict_keys(mapping: Any) -> Any:
    return view(mapping)


def dict_values(mapping: Any) -> Any:
    return view(tuple_(mapping[key] for key in mapping))


def dict_items(mapping: Any) -> Any:
    return view(tuple_((key, mapping[key]) for key in mapping))


def prod(iterable: Any, /, *, start: Any = 1) -> Any:
    return fold(lambda total, item: total * item, start, iterable)


def _add_exactly(parts: Any, item: Any) -> Any:
    """One step of ``fsum``. Each part sums the rounding errors of the part before it."""
    (total, lost, least, doubt), item = parts, float(item)
    after = total + item
    if math.isinf(total) and item == -total:
        raise ValueError("-inf + inf in fsum")
    if math.isinf(after) and math.isfinite(total) and math.isfinite(item):
        raise OverflowError("intermediate overflow in fsum")
    lost, error = _two_sum(lost, sum_error(total, item, after))
    least, error = _two_sum(least, error)
    return after, lost, least, doubt + abs(error)


def fsum(iterable: Any, /) -> Any:
    total, lost, least, doubt = fold(_add_exactly, (0.0, 0.0, 0.0, 0.0), iterable)
    total, error = _two_sum(total, lost)
    total += error + least
    require_settled(total, doubt)
    return total


def _add_product(pair: Any, factors: Any) -> Any:
    (total, lost), (a, b) = pair, factors
    total, error = _two_sum(total, product := a * b)
    if isinstance(error, complex):
        return total, lost
    return total, lost + error + product_error(a, b, product)


def sumprod(p: Any, q: Any, /) -> Any:
    if len(p) != len(q):
        raise ValueError("Inputs are not the same length")
    total, lost = fold(_add_product, (0, 0.0), zip(p, q))
    return total + lost if lost else total


def dist(p: Any, q: Any, /) -> Any:
    if len(p) != len(q):
        raise ValueError("both points must have the same number of dimensions")
    return math.hypot(*[float(a) - float(b) for a, b in zip(p, q)])


def isclose(a: Any, b: Any, *, rel_tol: Any = 1e-9, abs_tol: Any = 0.0) -> bool:
    return _is_close(float(a), float(b), rel_tol, abs_tol)


def complex_isclose(a: Any, b: Any, *, rel_tol: Any = 1e-9, abs_tol: Any = 0.0) -> bool:
    return _is_close(complex(a), complex(b), rel_tol, abs_tol)


def _is_close(a: Any, b: Any, rel_tol: Any, abs_tol: Any) -> bool:
    if rel_tol < 0 or abs_tol < 0:
        raise ValueError("tolerances must be non-negative")
    if a == b or cmath.isinf(a) or cmath.isinf(b):
        return a == b
    gap = abs(a - b)
    return gap <= abs(float(rel_tol) * b) or gap <= abs(float(rel_tol) * a) or gap <= float(abs_tol)


def real(val: Any) -> Any:
    return val.real


def imag(val: Any) -> Any:
    return val.imag


def modf(x: Any, /) -> Any:
    x = float(x)
    whole = float(np.trunc(x))
    return math.copysign(0.0, x) if math.isinf(x) or x == 0 else x - whole, whole


def remainder(x: Any, y: Any, /) -> Any:
    x, y = float(x), abs(float(y))
    rest = math.fmod(x, y)
    # A tie goes to the even multiple.
    if abs(rest) > y - abs(rest) or (abs(rest) == y - abs(rest) and abs(math.fmod(x, 2 * y)) > y):
        return rest - math.copysign(y, rest)
    return rest


def ldexp(x: Any, exponent: Any, /) -> Any:
    half = exponent.__index__() // 2  # in two steps, since 2**exponent alone may overflow
    if x == 0 or not math.isfinite(x):
        return float(x)
    result = float(x) * math.exp2(half) * math.exp2(exponent - half)
    if math.isinf(result):
        raise OverflowError("math range error")
    return result


def factorial(n: Any, /) -> Any:
    if n < 0:
        raise ValueError("factorial() not defined for negative values")
    return prod(range(2, n.__index__() + 1))


def comb(n: Any, k: Any, /) -> Any:
    n, k, result = n.__index__(), k.__index__(), 1
    if n < 0 or k < 0:
        raise ValueError("n and k must be non-negative integers")
    for i in range(min(k, n - k)):
        result = result * (n - i) // (i + 1)
    return result if k <= n else 0


def _gcd(a: Any, b: Any) -> Any:
    b = abs(b.__index__())
    while b:
        a, b = b, a % b
    return a


def gcd(*integers: Any) -> Any:
    return fold(_gcd, 0, integers)


def isqrt(n: Any, /) -> Any:
    root = n = n.__index__()
    if n < 0:
        raise ValueError("isqrt() argument must be nonnegative")
    while root and n // root < root:
        root = (root + n // root) // 2
    return root


def fmax(x: Any, y: Any, /) -> Any:
    return float(np.fmax(x, y))


def fmin(x: Any, y: Any, /) -> Any:
    return float(np.fmin(x, y))


def signbit(x: Any, /) -> Any:
    return math.copysign(1, x) < 0


def reduce(function: Step, iterable: Any, initial: Any = NOTHING, /) -> Any:
    result = fold(lambda a, b: b if a is NOTHING else function(a, b), initial, iterable)
    if result is NOTHING:
        raise TypeError("reduce() of empty iterable with no initial value")
    return result


def bisect_left(a: Any, x: Any, lo: Any = 0, hi: Any = None, *, key: Any = None) -> Any:
    return _bisect(lambda item: item < x, a, lo, hi, key)


def bisect_right(a: Any, x: Any, lo: Any = 0, hi: Any = None, *, key: Any = None) -> Any:
    return _bisect(lambda item: not x < item, a, lo, hi, key)


def _bisect(before: Any, a: Any, low: Any, high: Any, key: Any) -> Any:
    low, high = low.__index__(), -1 if high is None else high.__index__()
    if low < 0:
        raise ValueError("lo must be non-negative")
    high = len(a) if high == -1 else high
    while low < high:
        middle = (low + high) // 2
        item = a[middle] if key is None else key(a[middle])
        low, high = (middle + 1, high) if before(item) else (low, middle)
    return low


def polyval(p: Any, x: Any) -> Any:
    x = np.positive(x)  # as arrays, Python numbers are not weak
    return fold(lambda y, c: y * x + np.positive(c), x.dtype.type(0), p)


def searchsorted(a: Any, v: Any, side: str = "left") -> Any:
    if side not in ("left", "right"):
        raise ValueError("search side must be 'left' or 'right'")
    low, high = 0, len(a)
    while low < high:
        middle = (low + high) // 2
        before = _sorts_before(a[middle], v) if side == "left" else not _sorts_before(v, a[middle])
        low, high = (middle + 1, high) if before else (low, middle)
    return np.int64(low)


def _sorts_before(a: Any, b: Any) -> Any:
    a, b = np.positive(a), np.positive(b)  # as arrays, Python numbers are not weak
    return a < b or (b != b and a == a)


def interp(x: Any, xp: Any, fp: Any, left: Any = None, right: Any = None) -> Any:
    if len(xp) != len(fp) or len(xp) == 0:
        raise ValueError("fp and xp must have the same length, and not be empty")
    x = np.float64(x)
    if x < xp[0]:
        return np.float64(fp[0] if left is None else left)
    if x > xp[-1]:
        return np.float64(fp[-1] if right is None else right)
    j = searchsorted(xp, x, "right") - 1
    if j == len(xp) - 1:
        return np.float64(fp[j]) if x == x or j == 0 else x
    x0, x1, y0, y1 = map(np.float64, (xp[j], xp[j + 1], fp[j], fp[j + 1]))
    slope = (y1 - y0) / (x1 - x0)
    if math.isfinite(slope):
        return slope * (x - x0) + y0
    if x == x0 or y0 == y1:
        return y0
    y = slope * (x - x0) + y0
    return y if y == y else slope * (x - x1) + y1
