"""The globals of the programs in ``oddities``. This file is run afresh for each of their routes."""

# ruff: noqa: F401
import abc
import bisect
import cmath
import collections
import contextlib
import copy
import dataclasses
import enum
import functools
import itertools
import math
import numbers
import operator
import random
import statistics
import types
import typing
from decimal import Decimal
from fractions import Fraction

import numpy as np

import dualcast as dc

TABLE = np.array([0.5, -1.25, 2.0, 0.75, -0.3])
WEIGHTS = [0.2, -0.4, 0.9]
SCALE = 0.7
NAMES = {"a": 0.5, "b": -1.5}
BY_NUMBER = {0: 0.25, 1: -0.5, 2: 1.5}
TENTHS = {0.1, 0.5, 1}
DEFAULTS = collections.defaultdict(float, {1: 0.5})
NAN = float("nan")
SPACE = types.SimpleNamespace(gain=0.3)

# What a program can change.
LOG = []
COUNT = 0
STREAM = itertools.count(1)
HOST, GENERATOR = random.Random(1), np.random.default_rng(1)


def effects():
    return LOG, COUNT, next(STREAM), HOST.random(), GENERATOR.random(), len(DEFAULTS), SPACE.gain


def noted(value, tag="noted"):
    LOG.append(tag)
    return value


def counted(value):
    global COUNT
    COUNT += 1
    return value + COUNT % 3


def remembers(value, seen=[]):  # noqa: B006
    seen.append(None)
    return value * len(seen)


def gathers(first, /, *rest, scale=0.5, **named):
    return scale * first + sum(rest) + sum(named.values())


def halved(value):
    return value if abs(value) < 0.5 or not abs(value) < 100 else halved(value / 2)


def power(value, n):
    return 1 if n == 0 else value * power(value, n - 1)


def twice(value):
    yield value
    yield 2 * value


def delegates(value):
    yield from twice(value)


def gives_up(value):
    yield value
    raise KeyError("no more")


def logs_then_gives_up(value):
    LOG.append("started")
    yield value
    raise KeyError("no more")


def stops(value):
    yield value
    raise StopIteration


def endless(value):
    while True:
        yield value
        value = value / 2


@contextlib.contextmanager
def logging():
    LOG.append("enter")
    try:
        yield 0.5
    finally:
        LOG.append("exit")


@functools.cache
def memoised(n):
    return noted(0.5 * n)


@functools.singledispatch
def by_type(value):
    return 2 * value


by_type.register(int, lambda value: -value)
item_of_table = TABLE.item
own_builtins = eval("lambda v: abs(v)", {"__builtins__": {"abs": lambda v: 3 * v}})


class Refusal(Exception):
    def __init__(self, value, why):
        super().__init__(f"{why}: {value}")


class Metres(float):
    def __mul__(self, other):
        return 100 * other


class Odd(int):
    def __add__(self, other):
        return other - 1


class Wide(np.float64):
    def __mul__(self, other):
        return 7 * other


class Hollow(tuple):
    def __bool__(self):
        return False


class Forwards(list):
    def __reversed__(self):
        return iter(self)


class Shifted(tuple):
    def __getitem__(self, index):
        return 1 + tuple.__getitem__(self, index)


class Lenient(dict):
    def __missing__(self, key):
        return 0.125


class Point(typing.NamedTuple):
    u: float
    v: float = 0.5

    def __add__(self, other):
        return Point(self.u + other.u, self.v + other.v)

    @property
    def norm(self):
        return self.u * self.u + self.v * self.v


class Stubborn(typing.NamedTuple):
    u: float
    v: float

    def __reversed__(self):
        return iter((self.u, self.v))


class Mode(enum.Enum):
    SOFT = 1
    HARD = 2


class Level(enum.IntEnum):
    LOW = 1
    HIGH = 2

    def __mul__(self, other):
        return -other


class Doubled(enum.Enum):
    ONE = 1.0

    @property
    def value(self):
        return 2 * self._value_


@dataclasses.dataclass(frozen=True)
class Pair:
    u: float
    v: float = 0.25


class Vector:
    def __init__(self, u):
        self.u = u

    def __add__(self, other):
        return self.u + other

    def __rmul__(self, other):
        return self.u * other

    def __neg__(self):
        return -self.u

    def __lt__(self, other):
        return self.u < other

    def __eq__(self, other):
        return True

    def __contains__(self, item):
        return item > 0

    def __float__(self):
        return 0.375

    def __index__(self):
        return 1

    def __len__(self):
        return 0

    def __getitem__(self, index):
        if index > 2:
            raise IndexError(index)
        return self.u * index

    def __call__(self, value):
        return self.u * value


class Tripled:
    def __get__(self, instance, owner):
        return 3.0


class Undeletable(Tripled):
    def __delete__(self, instance):
        raise AttributeError


class Shadowing(type):
    rate = property(lambda cls: 9.0)

    def __bool__(cls):
        return bool(noted(0))

    def __eq__(cls, other):
        return noted(True)

    __hash__ = type.__hash__


class Shadowed(metaclass=Shadowing):
    rate = 1.0


class Spying(type):
    def __getattribute__(cls, name):
        return 4.0 if name == "rate" else super().__getattribute__(name)


class Spied(metaclass=Spying):
    rate = 1.0


class Base:
    rate = 0.5

    def scaled(self, value):
        return self.rate * value


class Model(Base):
    plain, firm = Tripled(), Undeletable()

    def __init__(self):
        vars(self).update(plain=1.0, firm=1.0, rate=0.75)

    def scaled(self, value):
        return super().scaled(value) + 1

    @property
    def absent(self):
        raise AttributeError("absent")

    @property
    def watched(self):
        return noted(2.0)

    @functools.cached_property
    def lazy(self):
        return noted(1.5)

    def __getattr__(self, name):
        if name in ("absent", "spare"):
            return 0.625
        raise AttributeError(name)


class Disguised:
    __class__ = float


class Sneaky:
    rate = 1.0

    def __getattribute__(self, name):
        return 2.5 if name == "rate" else object.__getattribute__(self, name)


class Slotted:
    __slots__ = ("empty", "full")

    def __init__(self):
        self.full = 0.5


METRES, ODD, WIDE, VECTOR = Metres(2.0), Odd(3), Wide(2.0), Vector(0.5)
HOLLOW, FORWARDS, SHIFTED = Hollow((1.0, 2.0)), Forwards([1.0, 2.0]), Shifted((1.0, 2.0))
MANY_METRES, MANY_LEVELS = [METRES] * 12, (Level.LOW, Level.HIGH) * 6
MANY_PAIRS = [(k, 0.5 * k) for k in range(12)]
MODEL, DISGUISED, SNEAKY, SLOTTED = Model(), Disguised(), Sneaky(), Slotted()
LENIENT, PAIR, THIRD, TENTH = Lenient(a=1.0), Pair(0.5), Fraction(1, 3), Decimal("0.1")
PROXY, MASKED = types.MappingProxyType(LENIENT), np.ma.array([1.0, 2.0], mask=[0, 1])
