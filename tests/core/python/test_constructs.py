"""Each construct that fuses gives what Python gives, element by element."""

import collections
import dataclasses
import enum
import functools
import math
import operator
import types

import numpy as np
import pytest
import scipy.special

import dualcast as dc
import dualcast.numpy as dnp
from core.python.programs import impure

X = np.array([-2.3, -1.1, -0.4, 0.2, 0.7, 1.3, 2.6])
TABLE = np.array([0.5, -1.25, 2.0, 0.75, -0.3])
GRID = np.arange(12.0).reshape(3, 4) ** 1.5
LONG = [0.1 * k * k for k in range(40)]
SETTINGS = {"slope": 1.5, "kind": "soft", 0: 2.0, 1: -3.0}
POINT = collections.namedtuple("Point", "a b")(0.25, 3)
SPACE = types.SimpleNamespace(gain=0.3, parts=[math.sin, np.cos])


class Mode(enum.Enum):
    SOFT = 1
    HARD = 2


@dataclasses.dataclass(slots=True)
class Slotted:
    gain: float
    mode: Mode = Mode.HARD


class Model:
    offset = 0.5

    def __init__(self, gain):
        self.gain = gain

    @property
    def double(self):
        return 2 * self.gain

    @staticmethod
    def square(x):
        return x * x

    @classmethod
    def shift(cls, x):
        return x + cls.offset

    @dc.elementwise
    def ramp(self, x):
        return self.gain * x if x > 0 else 0

    def __call__(self, x):
        return self.shift(self.square(x)) if x > 0 else self.double * x

    def __getitem__(self, i):
        return self.gain * i


class Derived(Model):
    def __call__(self, x):
        return super().__call__(x) + 1


MODEL, SLOTTED = Model(1.5), Slotted(0.7)


def early_returns(x):
    if x < -2:
        return 0
    if x < 0:
        if x < -1:
            return x * x
        x = -x
    elif x > 2:
        return 1.5
    return math.sqrt(x)


def newton(x):
    root = target = abs(x) + 1
    while abs(root * root - target) > 1e-13:
        root = (root + target / root) / 2
    return root


def series_with_break(x):
    total, term = 0, 1.0
    for k in range(1, 200):
        total += term
        term *= x / k
        if abs(term) < 1e-17:
            break
    else:
        return -1.0
    return total


def taylor(x):
    total, factorial = 0, 1
    for k in range(1, 50):
        factorial *= k
        total += x**k / factorial
    return total


def continues(x):
    total = k = 0
    while k < 9:
        k += 1
        if k % 3 == 0 or k * x > 4:
            continue
        total += math.sin(k * x)
    return total


def nested_loops(x):
    total = 0.0
    for i in range(int(abs(x) * 3)):
        for j in range(i, 0, -1):
            if i * j > 20:
                return -total
            total += x / (i + j)
    return total


def starts_as_none(x):
    previous, guess = None, x
    while previous is None or abs(guess - previous) > 1e-3:
        previous, guess = guess, math.cos(guess)
    return guess


def collatz(x):
    n, steps = int(abs(x) * 20), 0
    while n > 1:
        n, steps = 3 * n + 1 if n % 2 else n // 2, steps + 1
    return steps * x


def picks_a_function(x):
    function, weight = (math.sin, None) if x > 0 else (lambda t: t * t, 2)
    return function(x) * (weight or 1)


def local_counter(x):
    total = 0.0

    def add(v):
        nonlocal total
        total += v

    add(x)
    while total < 3:
        add(1 + x * x)
    return total


def late_binding(x):
    read = lambda: y
    y = x
    if x > 0:
        y = 3 * x
    return read()


def closures_in_loops(x):
    total = 0.0
    while total < 3:
        for k in range(int(x)):
            total += sum(k * x / j for j in (1, 2))
        total += 1
    return total


def powers(x, count):
    term = 1
    for _ in range(count):
        yield term
        term = term * x


def recursive(x, depth=4):
    return x if depth == 0 else math.sin(recursive(x, depth - 1))


def keywords(a, /, b=2.0, *rest, scale=0.5, **others):
    return scale * (a + b) + sum(rest) + others.get("shift", 0)


def doubled(function):
    @functools.wraps(function)
    def wrapper(*args, **kwargs):
        return 2 * function(*args, **kwargs)

    return wrapper


def unpacks(x):
    (a, b), *rest, c = (x, 2 * x), 1, 2, x * x
    u, v, w = GRID[int(x > 0)][1:]
    return a - b + sum(rest) * c + u * v - w


def imports(x):
    import math as m
    from math import tanh

    return m.isnan(x) + tanh(1.0) * x


def checks(x):
    assert -5 < x < 5 and x != 0, f"{x} is out of range"
    if x > 100:
        raise ValueError(f"{x:.2f} is too large")
    return x * x


def matches(x):
    match int(x):
        case 0:
            return x * x
        case 1 | 2:
            return 3 * x
        case _:
            return -x


@dc.elementwise
def relu(x):
    return x if x > 0 else 0


CASES = {
    "ternary": lambda x: 1.0 if x > 1 else x * x,
    "and, or": lambda x: (x > 0 and x * x) or -x,
    "not, chains": lambda x: x if not -1 < x <= 1 else 2 * x,
    "walrus": lambda x: y if (y := x * x) > 1 else -y,
    "early returns": early_returns,
    "while": newton,
    "for, break, else": series_with_break,
    "continue": continues,
    "nested loops": nested_loops,
    "None, then a number": starts_as_none,
    "integer loop": collatz,
    "match": matches,
    "assert, raise": checks,
    "functions as values": picks_a_function,
    "local nonlocal": local_counter,
    "late binding": late_binding,
    "closures in loops": closures_in_loops,
    "recursion": recursive,
    "keywords": lambda x: keywords(x) + keywords(x, x, 1, x, scale=x, shift=3),
    "unpacked call": lambda x: keywords(*(x, 1.0), **{"scale": x}),
    "decorator": doubled(early_returns),
    "partial": functools.partial(keywords, 2.0, scale=3.0),
    "unpacking": unpacks,
    "callable object": MODEL,
    "super": Derived(0.5),
    "bound method": MODEL.shift,
    "elementwise method": lambda x: MODEL.ramp(x) + MODEL[x],
    "slots, enum": lambda x: SLOTTED.gain * x if SLOTTED.mode is Mode.HARD else x,
    "enum value": lambda x: x * SLOTTED.mode.value if SLOTTED.mode != Mode.SOFT else x,
    "namedtuple": lambda x: POINT.a * x ** POINT[1],
    "getattr": lambda x: getattr(MODEL, "missing", 2) * x + hasattr(MODEL, "gain"),
    "dict": lambda x: SETTINGS["slope"] * x if SETTINGS.get("kind") == "soft" else 0,
    "dict by data": lambda x: {0: x, 1: x * x}[int(x > 0)],
    "elementwise inside": lambda x: relu(x) + dc.broadcast(newton, x),
    "table": lambda x: x * TABLE[int(x)],
    "table, two axes": lambda x: x * GRID[int(x), -int(x > 0)] + GRID[1][int(x)] + GRID.shape[1],
    "long list": lambda x: x * LONG[int(x * 10)],
    "long tuple": lambda x: x * (1, 2, 3, 5, 8, 13, 21, 34, 55, 89)[int(x * 3)],
    "tuple by data": lambda x: (x, x * x, 3.0)[int(x)],
    "searchsorted": lambda x: x * np.searchsorted(LONG, x) + np.searchsorted(LONG, 0.4, "right"),
    "factorials": taylor,
    "horner": lambda x: functools.reduce(lambda s, c: s * x / 3 + c, reversed(LONG)),
    "enumerate, zip": lambda x: sum(a * b * x**k for k, (a, b) in enumerate(zip(TABLE, LONG), 1)),
    "comprehension": lambda x: max([abs(x - c) for c in TABLE]),
    "filtered generator": lambda x: sum(c * x for c in LONG if c < 20 * x),
    "generator function": lambda x: sum(powers(x, int(abs(x) * 2) + 1)),
    "loop over a generator": lambda x: sum(k * t for k, t in enumerate(powers(x, 4))),
    "map, filter": lambda x: sum(map(operator.mul, TABLE, (x, 1))) + sum(filter(None, (0, x))),
    "any, all": lambda x: x * any(x > c for c in TABLE) - all(x < c for c in LONG),
    "in": lambda x: x if int(x) in (0, 2) or int(x) not in {-1, 1, 0} else -x,
    "min, max, abs": lambda x: min(x, 1, 2 * x) + max((x, -0.5), key=abs) + abs(x),
    "round": lambda x: x * round(x) + round(x, 1) + round(math.sin(x), 2),
    "divmod, pow": lambda x: sum(divmod(x, 0.75)) + pow(x, 3) + 2 ** -int(x),
    "bits": lambda x: x * (((int(x * 9) << 2) ^ 5 | 1) & ~2 >> 1),
    "booleans": lambda x: x * ((x > 0) + (x > 1)) + (bool(x > 0) + bool(x > 1)),
    "math": lambda x: math.atan2(x, 2) * math.hypot(x, 1, 2) + math.log(x + 3, 2) + math.pi,
    "rounding": lambda x: x * math.floor(x) + math.ceil(x) * math.trunc(x) + math.fmod(x, 0.45),
    "ufuncs": lambda x: np.maximum(np.sin(x), 0.1) + np.logaddexp(x, 1) * np.sqrt(2),
    "a ufunc": np.tanh,
    "where, clip": lambda x: np.where(x > 0, x, 0.1 * x) + np.clip(x, -1, 1),
    "dualcast.numpy": lambda x: dnp.where(x > 0, dnp.exp(x), x),
    "finfo": lambda x: x + np.finfo(x.dtype).eps,
    "scipy.special": lambda x: scipy.special.expit(x) * scipy.special.gammaln(x + 3),
}
#: These need the element to be a real float, so only a lift can differentiate them.
NEEDING_FLOATS = {
    "interp": lambda x: (
        np.interp(x, LONG[:15], LONG[20:35], right=1) + np.interp(x, (0, 1), (2, 5))
    ),
    "import": imports,
    "namespace": lambda x: SPACE.gain * SPACE.parts[int(x > 0)](x),
    "a math function": math.erf,
    "isinstance": lambda x: x if isinstance(x, float | int) and type(x) is not int else 0,
    "float": lambda x: float(x) ** 2 + float("inf") ** -1,
    "NumPy types": lambda x: np.float64(x) * np.int32(x) + x.astype(np.int8) + x.item(),
}


def in_python(f, x):
    return np.array([f(element) for element in x], float)


@pytest.mark.parametrize("name", CASES | NEEDING_FLOATS)
def test_values(name):
    f = (CASES | NEEDING_FLOATS)[name]
    for strategy in ("fused", "sequential"):
        np.testing.assert_allclose(dc.broadcast(f, X, strategy=strategy), in_python(f, X), 1e-12)


@pytest.mark.parametrize("name", CASES | NEEDING_FLOATS)
def test_gradients(name):
    f, x = (CASES | NEEDING_FLOATS)[name], X + 0.0123
    expected = (in_python(f, x + 1e-6) - in_python(f, x - 1e-6)) / 2e-6
    routes = [dc.elementwise(f, strategy="fused")] + [dc.elementwise(impure(f))] * (name in CASES)
    for route in routes:
        got = dc.grad(lambda x, route=route: route(x).sum())(x)
        np.testing.assert_allclose(got, expected, 1e-5, 1e-6)
