"""Random expressions that mix Python's numbers with NumPy's, whose rules differ.

A lift may be refused, or may give up at run time, but it may never give another answer.
"""

import math
import os
import random

import numpy as np
import pytest

import dualcast as dc
from dualcast._python.values.failures import KernelLimitError

SEEDS = range(*map(int, os.environ.get("DUALCAST_PROGRAMS", "60").split(":")))
ARRAYS = {
    "flag": np.array([0, 1, 1, 0, 1, 0], bool),
    "small": np.array([0, 1, -3, 100, -128, 7], np.int8),
    "byte": np.array([3, 0, 200, 1, 255, 2], np.uint8),
    "n": np.array([2, -1, 0, 5, 1, -40]),
    "x": np.array([0.5, 0.0, -2.25, 3.0, 1.0, -0.75]),
}
LEAVES = [*ARRAYS, *ARRAYS, "0", "1", "2", "(-3)", "200", "0.5", "0.0", "True", "False"]
FORMS = [
    *[
        f"({{}} {symbol} {{}})"
        for symbol in [
            "+",
            "+",
            "-",
            "-",
            "*",
            "*",
            "/",
            "//",
            "%",
            "&",
            "|",
            "^",
            "<",
            "==",
            ">=",
            "and",
            "or",
        ]
    ],
    *["({} if {} else {})"] * 6,
    *[
        f"{name}({{}})"
        for name in [
            "-",
            "+",
            "~",
            "abs",
            "int",
            "int",
            "float",
            "bool",
            "round",
            "math.floor",
            "np.sign",
        ]
    ],
    *["(not {})", "min({}, {})", "max({}, {})", "({} ** 2)", "(2 ** ({} % 3 - 1))", "({} >> 1)"],
    *["sum(({}, {}))", "np.add({}, {})", "({}, {})[bool({})]", "repeat({}, {}, {})"],
]

#: Seeds that once gave a wrong answer.
KNOWN = [396, 1077, 1229, 1639, 2174, 4384]


def repeat(total, step, times):
    for _ in range(int(times) % 4):
        total = total + step
    return total


def expression(rng, depth):
    if depth == 0:
        return rng.choice(LEAVES)
    form = rng.choice(FORMS)
    parts = [expression(rng, rng.choice([0, depth - 1, depth - 1])) for _ in range(3)]
    return f"({form.format(*parts)})"


def outcome(function, *args):
    try:
        with np.errstate(all="ignore"):
            return function(*args)
    except (ArithmeticError, ValueError, TypeError) as error:
        return error


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::SyntaxWarning")
@pytest.mark.parametrize("seed", sorted({*SEEDS, *KNOWN}))
def test_mixed_types(seed):
    text = expression(random.Random(seed), 3)
    f = eval(f"lambda {', '.join(ARRAYS)}: {text}", {"math": math, "np": np, "repeat": repeat})
    if dc.explain(f, *ARRAYS.values()).strategy != "fused":
        return
    kernel = dc.jit(dc.elementwise(f))  # no replay in Python can put an exception right
    for index in range(6):
        expected = outcome(f, *[array[index] for array in ARRAYS.values()])
        got = outcome(kernel, *[array[index : index + 1] for array in ARRAYS.values()])
        if isinstance(got, KernelLimitError) or isinstance(expected, TypeError):
            continue
        if not isinstance(expected, Exception) and not isinstance(got, Exception):
            np.testing.assert_allclose(got[0], float(expected), 1e-12, err_msg=text)
        elif type(expected) is not int or not isinstance(got, OverflowError):  # for the result
            assert type(got) is type(expected), text
