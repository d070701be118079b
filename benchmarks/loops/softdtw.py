"""Soft dynamic time warping of two series."""

import math

import numpy as np

from ..loop_workload import loop_workload, with_each_scan


def softmin(a, b, c, gamma):
    m = min(a, b, c)
    return m - gamma * math.log(
        math.exp((m - a) / gamma) + math.exp((m - b) / gamma) + math.exp((m - c) / gamma)
    )


def plain(x, y):
    n, m = len(x), len(y)
    R = np.full((n + 1, m + 1), 1e9)
    R[0, 0] = 0.0
    for i in range(1, n + 1):
        for j in range(1, m + 1):
            best = softmin(R[i - 1, j], R[i, j - 1], R[i - 1, j - 1], 0.5)
            R[i, j] = (x[i - 1] - y[j - 1]) ** 2 + best
    return R[n, m]


def _softmin_on(xp, a, b, c, gamma):
    m = xp.minimum(xp.minimum(a, b), c)
    return m - gamma * xp.log(
        xp.exp((m - a) / gamma) + xp.exp((m - b) / gamma) + xp.exp((m - c) / gamma)
    )


def transcribed(dc, x, y):
    n, m = len(x), len(y)
    R = np.full((n + 1, m + 1), 1e9)
    R[0, 0] = 0.0

    def row(R, i):
        def cell(R, j):
            R = R.copy()
            best = _softmin_on(np, R[i - 1, j], R[i, j - 1], R[i - 1, j - 1], 0.5)
            R[i, j] = (x[i - 1] - y[j - 1]) ** 2 + best
            return R, None

        return dc.scan(cell, R, np.arange(1, m + 1))

    return dc.scan(row, R, np.arange(1, n + 1))[0][n, m]


def nested(xp, scan, x, y):
    def cell(left, given):
        new = given[0] + _softmin_on(xp, given[1], left, given[2], 0.5)
        return new, new

    def row(above, cost):
        cells = scan(cell, 1e9, (cost, above[1:], above[:-1]))[1]
        return xp.concatenate([xp.full(1, 1e9), cells]), None

    return scan(row, np.r_[0.0, np.full(len(y), 1e9)], (x[:, None] - y) ** 2)[0][-1]


def by_diagonals(xp, scan, x, y):
    n, m = len(x), len(y)
    j = np.arange(n + m - 1)[:, None] - np.arange(n)

    def diagonal(state, given):
        (before, last), (cost, inside) = state, given
        new = xp.where(inside, cost + _softmin_on(xp, last[:-1], last[1:], before[:-1], 0.5), 1e9)
        return (last, xp.concatenate([xp.full(1, 1e9), new])), None

    start = np.r_[0.0, np.full(n, 1e9)], np.full(n + 1, 1e9)
    costs = (x - y[np.clip(j, 0, m - 1)]) ** 2
    return scan(diagonal, start, (costs, (j >= 0) & (j < m)))[0][1][-1]


def inputs(rng, n, m):
    x, y = np.sin(np.linspace(0, 12, n)), np.sin(np.linspace(0, 12, m) ** 1.1 / 1.2)
    return [x + 0.2 * rng.standard_normal(n), y + 0.2 * rng.standard_normal(m)], []


_PEER = with_each_scan(nested, by_diagonals)
WORKLOAD = loop_workload("softdtw", None, (200, 200), inputs, plain, transcribed, _PEER)
