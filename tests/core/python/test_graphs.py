"""Kernels hold what the function computes, and little else."""

import collections
import math
import re

import numpy as np
import pytest

import dualcast as dc

X, TABLE = np.ones(2), np.arange(50.0)


def operations(f, count=1):
    graph = dc.explain(f, *[X] * count).graph
    return collections.Counter(re.findall(r"(?:= |^ +)(?!test|body)(\w+)\(", graph, re.MULTILINE))


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def cell(c, f, i, g, z, zb):
    if z == 1:
        return sigmoid(i) * math.tanh(g)
    if zb == 0:
        return c
    return sigmoid(f) * c + sigmoid(i) * math.tanh(g)


def kepler(mean, e):
    anomaly = mean
    while abs(residual := anomaly - e * np.sin(anomaly) - mean) > 1e-12:
        anomaly -= residual / (1 - e * np.cos(anomaly))
    return anomaly


def test_a_branch_is_one_select():
    assert operations(lambda x: 1.0 if x > 1 else x * x) == {"less": 1, "multiply": 1, "select": 1}


def test_early_returns_need_no_logic_and_share_their_work():
    found = operations(cell, 6)
    assert (found["select"], found["exp"], found["tanh"]) == (2, 2, 1)
    assert not found.keys() & {"bitwise_and", "bitwise_or", "invert", "check"}


def test_a_while_loop_needs_no_logic():
    found = operations(kepler, 2)
    assert (found["while"], found["sin"], found["cos"], found["select"]) == (1, 1, 1, 1)
    assert not found.keys() & {"bitwise_and", "bitwise_or", "invert", "check"}


def test_graphs_grow_in_step_with_the_branches():
    def steps(x, count):
        for k in range(count):
            x = x * 2 if x < k else x - 1
        return x

    sizes = [operations(lambda x, n=n: steps(x, n)).total() for n in (10, 20, 500)]
    assert sizes[:2] == [40, 80]
    assert sizes[2] < 15


@pytest.mark.parametrize(
    "f",
    [
        lambda x: math.log(x) if x > 0 else 0,
        lambda x: 0 if x < 0 else math.sqrt(x),
        lambda x: math.sqrt(1 + x * x) + math.log1p(abs(x)),
        lambda x: 1 / (1 + math.exp(-abs(x))),
        lambda x: math.asin(math.tanh(x)) ** 2,
        lambda x: math.log(max(x, 1e-9)),
        lambda x: 1 / float(x) if float(x) != 0 else 0,
        lambda x: sum(TABLE[k] * x / (k + 1) for k in range(len(TABLE))),
    ],
)
def test_no_check_is_made_that_cannot_fire(f):
    assert dc.explain(f, X).strategy == "fused"
    assert "check" not in operations(f)
