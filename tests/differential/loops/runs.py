"""The three ways to run a loop program: compiled, interpreted, and in plain Python.

Each gives a list with an outcome for each call: a tuple of results, or the class of an error.
"""

import contextlib
import random
from unittest import mock

import numpy as np

import dualcast as dc
from differential import plain, slopes
from differential.judge import LAYOUTS
from dualcast._base.scopes import setting
from dualcast._engine.interpreter import interpreting

ERRORS = {None: (), "index": IndexError, "singular": np.linalg.LinAlgError}


class Nudge:
    """Stands for rounding: it moves floats by a relative ``size``, at random."""

    def __init__(self, size, seed):
        self.size, self.rng = size, np.random.default_rng(seed)

    def __call__(self, x):
        """Whole numbers stay, since they are exact, and so are their ties."""
        if x.dtype.kind != "f":
            return x
        steps = self.size * self.rng.uniform(-1, 1, x.shape) * (x != np.floor(x))
        return (x * (1 + steps)).astype(x.dtype)


class NudgedNumPy:
    """NumPy, but for the order of floats that are equal or nearly so."""

    def __init__(self, nudge):
        self.nudge = nudge

    def __getattr__(self, name):
        if name in ("argmax", "argmin", "argsort"):
            return lambda x, *args, **options: getattr(np, name)(self.nudge(x), *args, **options)
        return getattr(np, name)


def outcomes(program, names, call, nudge=None):
    found = []
    for number in range(program.calls):
        args = names["arguments"](number)
        names["dc"].seed(number)
        try:
            found.append(call(names["f"], [nudge(x) for x in args] if nudge else args))
        except ERRORS[program.risk]:
            found.append(ERRORS[program.risk])
    return found


def plain_call(f, args):
    return plain.copied(f(*args))


def on_numpy(program, text, step, skew=0.0, nudge=None):
    names = plain.namespace(step, skew) | ({"np": NudgedNumPy(nudge)} if nudge else {})
    exec(text, names)
    return outcomes(program, names, plain_call, nudge)


@contextlib.contextmanager
def interpreter():
    """Nothing is compiled in here. The interpreter's outputs may be views, so they may overlap."""
    with setting(interpreting, True), mock.patch.object(slopes, "assert_apart"):
        yield


def interpreted(program, text, nudge=None):
    names = {}
    exec(program.header + text, names)
    with interpreter():
        return outcomes(program, names, plain_call, nudge)


def layouts(seed, args):
    """The same values, in strides that a seed picks."""
    rng = random.Random(seed)
    return [rng.choice(LAYOUTS)(x.copy()) if x.ndim else x for x in args]


def compiled(program):
    """This also checks that arguments stay as they were, and that results own their memory."""

    def call(f, given):
        args = layouts(program.seed, given)
        try:
            results = f(*args)
        finally:
            assert all(map(np.array_equal, args, given)), "an argument has changed"
        slopes.assert_apart(results, args)
        kept = plain.copied(results)
        for x in (*results, *args):  # nothing may depend on these any longer
            if isinstance(x, np.ndarray):
                x[...] = 77
        return kept

    names = {}
    exec(program.header + program.text, names)
    return outcomes(program, names, call)


def show(transformed, arguments, seed, calls):
    """Prints what a fault's script gives, interpreted and compiled."""
    for way, context in (("interpreted", interpreter), ("compiled", contextlib.nullcontext)):
        f = transformed()
        for call in range(calls):
            dc.seed(call)
            with context():
                try:
                    print(f"{way}:", f(*layouts(seed, arguments(call))))
                except (IndexError, np.linalg.LinAlgError) as error:
                    print(f"{way}: {error!r}")
