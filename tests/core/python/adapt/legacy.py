"""Code as it is found: written for plain NumPy and ``math``, with no thought of dualcast.

Each function in ``MODELS`` maps a vector of three positive numbers to a number.
"""

import abc
import contextlib
import dataclasses
import functools
import math
import numbers
import statistics
from collections import namedtuple
from math import exp
from math import sqrt as root

import numpy
import numpy as np
from numpy import array, zeros

MODELS = []
RATE = 2.0
TABLE = np.array([[1.0, 2.0, 0.5], [0.0, 1.5, 3.0], [2.0, 1.0, 4.0]])
calls = 0
last = None


def model(function):
    MODELS.append(function)
    return function


def filled(x):
    out = np.zeros(len(x))
    for i in range(len(x)):
        out[i] = RATE * math.sin(x[i]) * x[i - 1]
    return out


def counted(x):
    global calls
    calls += 1
    return calls * exp(x)


def remembering(x):
    global last
    previous, last = last, exp(x)
    return last if previous is None else last + previous


def failing(x):
    out = zeros(2)
    out[0] = math.log(x - 5)
    return out


@model
def helper(x):
    return filled(x).sum()


@model
def names_imported_one_by_one(x):
    out = zeros(2)
    out[:] = array([exp(x[0]), root(x[1] * x[2])])
    return numpy.sum(out)


@model
def imports_inside(x):
    import math as m

    from numpy import empty

    out = empty(1)
    out[0] = m.cos(x[0] * x[1])
    return out[0]


@model
def defaults(x, make=np.ones, *, shape=math.tanh):
    out = make(2)
    out[1] *= shape(x[2])
    return out.sum()


@model
def conversions(x):
    x = np.asarray(x, dtype=float)
    a, b, c = x.tolist()
    return float(x[0]) * np.float64(x[1]) + x[2].item() * x.item(1) + a * b * c + x[:1].item()


@model
def questions_about_types(x):
    answers = [
        isinstance(x, np.ndarray),
        isinstance(x[0], np.ndarray),
        isinstance(x[0], (int, float)),
        isinstance(x[0], numbers.Real),
        isinstance(np.zeros(2), np.ndarray),
        np.isscalar(x[0]),
        np.isscalar(x),
    ]
    return x.sum() * sum(2**i for i, answer in enumerate(answers) if answer)


@model
def methods_of_constants(x):
    out = TABLE[0].copy()
    out[1] = x[1] ** 2
    out += TABLE.dot(x)
    return out.prod() + TABLE[0][np.argmax(x)] * x[0]


@model
def lists(x):
    return np.exp([x[0], x[1]]).sum() + np.sum([x[1], x[2]]) + np.linalg.norm([x[0], x[2]])


@model
def comprehensions(x):
    squares = {i: exp(v) for i, v in enumerate(x)}
    return sum(math.log(v) for v in x) + math.fsum([root(v) for v in squares.values()])


def terms(x):
    yield math.atan(x[0])
    yield from (exp(-v) for v in x)


@model
def generators(x):
    return sum(terms(x))


@model
def callbacks(x):
    largest = max(x, key=lambda v: math.sin(v))
    return largest * functools.reduce(lambda a, b: math.hypot(a, b), map(math.exp, x))


@model
def unpacked_arguments(x):
    return math.hypot(*x) + defaults(*[x], **{"shape": math.sinh}) + defaults(x, shape=exp)


@model
def exceptions(x):
    total = 0.0
    for v in x:
        try:
            with contextlib.suppress(KeyError):
                total += math.log(v - 1)
                total += {}["nothing"]
        except ValueError:
            total += exp(v)
        finally:
            total *= 2
    return total


def power(x, n):
    return 1.0 if n == 0 else math.sin(x) * power(x, n - 1)


@model
def recursion(x):
    return power(x[0], 4)


def logged(function):
    @functools.wraps(function)
    def wrapper(*args, **kwargs):
        return function(*args, **kwargs)

    return wrapper


@functools.cache
def weights(n):
    return np.linspace(1, 2, n)


@model
@logged
@np.errstate(divide="ignore")
def decorated(x):
    return filled(x) @ weights(3)


@functools.singledispatch
def by_type(x):
    return exp(x)


@model
def dispatched(x):
    return by_type(x[0])


def closure(shape):
    total = 0.0

    def add(v):
        nonlocal total
        total += shape(v)
        return total

    return add


@model
def closures(x):
    add = closure(math.erf)

    @logged
    def twice(v):
        return add(v) + add(root(v))

    return twice(x[0]) * twice(x[1])


LAWS = {"decay": lambda v: exp(-v), "scaled": functools.partial(math.pow, 3.0)}


@model
def tables_of_functions(x):
    return LAWS["decay"](x[0]) * LAWS["scaled"](x[1])


step = np.vectorize(lambda v: exp(v) if v > 1 else v * v)


@model
def vectorized(x):
    return step(x).sum()


class Law(abc.ABC):
    @abc.abstractmethod
    def rate(self, v):
        return exp(v)

    def __call__(self, v):
        return self.rate(v) + self.offset(v) + self.scaled(v)

    @staticmethod
    def offset(v):
        return math.cos(v)

    @classmethod
    def scaled(cls, v):
        return cls.factor * root(v)


class Arrhenius(Law):
    factor = 3.0

    def __init__(self, energy):
        self.__barrier = np.array([energy, exp(-energy)])

    def rate(self, v):
        return super().rate(v) * self.__barrier.sum()


REACTIONS = [Arrhenius(0.5), Arrhenius(1.5)]


@model
def objects(x):
    assert type(REACTIONS[0]) is Arrhenius, "the objects are the user's own"
    return sum(law(x[0]) for law in [*REACTIONS, Arrhenius(x[1])])


@dataclasses.dataclass(slots=True)
class Vector:
    x: float
    y: float

    def __post_init__(self):
        self.x = float(self.x)

    @property
    def length(self):
        return root(self.x**2 + self.y**2)

    def __add__(self, other):
        return Vector(*np.array([self.x + other.x, self.y + other.y]))

    def __rmul__(self, factor):
        return Vector(float(factor) * self.x, factor * self.y)

    def __getitem__(self, i):
        return array([self.x, self.y])[i]


Pair = namedtuple("Pair", "first second")


@model
def operators_and_properties(x):
    pair = Pair(Vector(x[0], x[1]), Vector(x[2], 1.0))
    total = pair.first
    total += 2.0 * pair.second
    return total.length * total[1]


@model
def arrays_computed_from_constants(x):
    scaled = TABLE[0] * 2
    scaled[0] = x[0] ** 2
    total = TABLE @ TABLE[1]
    total += x
    tiled = np.tile(TABLE[2], (2, 1))
    tiled[1][1:] = x[:2]
    raw = np.ndarray(2)
    raw[:] = np.fromiter((exp(v) for v in x), float, 2)
    return scaled @ total + tiled.prod() + raw.sum()


@model
def constants_that_share_memory(x):
    first = TABLE * 1
    alias, row = first, first[1]
    alias += 1
    row[0] = 7
    both = again = TABLE[0] + 1
    both *= 2
    return (first @ x) @ again


@model
def more_questions_about_types(x):
    match x[0]:
        case np.ndarray():
            matched = 1
        case float() as number:
            matched = number
    answers = [
        type(x) is np.ndarray,
        type(x[0]) is np.float64,
        float(x[0]).__class__ is float,
        hasattr(x[0], "__len__"),
        hasattr(x, "__len__"),
        type("Made", (), {}).__module__ == __name__,
    ]
    return matched * sum(2**i for i, answer in enumerate(answers) if answer)


class Reservoir:
    def __init__(self):
        self.levels = {}

    def __setitem__(self, key, level):
        self.levels[key] = exp(level)

    def __iter__(self):
        yield from map(math.log1p, self.levels.values())

    def __neg__(self):
        return -root(self.levels["upper"])

    @property
    def lower(self):
        return self.levels["lower"]

    @lower.setter
    def lower(self, level):
        self.levels["lower"] = float(level)

    @functools.cached_property
    def head(self):
        return math.sin(self.lower)


@model
def special_methods(x):
    reservoir = Reservoir()
    reservoir["upper"], reservoir.lower = x[0], x[1]
    return sum(level for level in reservoir) * -reservoir + reservoir.head


@model
def more_libraries(x):
    return statistics.fmean(x) * np.polynomial.polynomial.polyval(0.5, x)


@model
def printing(x):
    return len("%.3f and %g" % (x[0], float(x[1]))) * x[2]  # noqa: UP031
