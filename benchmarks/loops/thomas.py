"""50 implicit steps of nonlinear diffusion, each by the Thomas algorithm."""

import numpy as np

from ..loop_workload import loop_workload, with_each_scan


def tridiagonal(a, b, c, d):
    n = len(d)
    cp, dp, x = np.zeros(n), np.zeros(n), np.zeros(n)
    cp[0] = c[0] / b[0]
    dp[0] = d[0] / b[0]
    for i in range(1, n):
        m = b[i] - a[i] * cp[i - 1]
        cp[i] = c[i] / m
        dp[i] = (d[i] - a[i] * dp[i - 1]) / m
    x[n - 1] = dp[n - 1]
    for i in range(n - 2, -1, -1):
        x[i] = dp[i] - cp[i] * x[i + 1]
    return x


def plain(u0, k, target):
    u = u0
    for _ in range(50):
        w = k * (1 + u * u)
        u = tridiagonal(-w, 1 + 2 * w, -w, u)
    return np.mean((u - target) ** 2)


def _transcribed_tridiagonal(dc, a, b, c, d):
    def down(state, i):
        cp, dp = state[0].copy(), state[1].copy()
        m = b[i] - a[i] * cp[i - 1]
        cp[i] = c[i] / m
        dp[i] = (d[i] - a[i] * dp[i - 1]) / m
        return (cp, dp), None

    def up(x, i):
        x = x.copy()
        x[i] = dp[i] - cp[i] * x[i + 1]
        return x, None

    n = len(d)
    cp, dp, x = dc.numpy.zeros(n), dc.numpy.zeros(n), dc.numpy.zeros(n)
    cp[0] = c[0] / b[0]
    dp[0] = d[0] / b[0]
    (cp, dp), _ = dc.scan(down, (cp, dp), np.arange(1, n))
    x[n - 1] = dp[n - 1]
    return dc.scan(up, x, np.arange(n - 2, -1, -1))[0]


def transcribed(dc, u0, k, target):
    def step(u, _):
        w = k * (1 + u * u)
        return _transcribed_tridiagonal(dc, -w, 1 + 2 * w, -w, u), None

    u, _ = dc.scan(step, u0, np.arange(50))
    return np.mean((u - target) ** 2)


def rewritten(xp, scan, u0, k, target):
    def down(last, row):
        a, b, c, d = row
        m = b - a * last[0]
        new = (c / m, (d - a * last[1]) / m)
        return new, new

    def up(x, row):
        x = row[1] - row[0] * x
        return x, x

    def step(u, _):
        w = k * (1 + u * u)
        eliminated = scan(down, (0.0, 0.0), (-w, 1 + 2 * w, -w, u))[1]
        return scan(up, 0.0, eliminated, reverse=True)[1], None

    return xp.mean((scan(step, u0, None, length=50)[0] - target) ** 2)


def inputs(rng, nodes):
    return [rng.random(nodes), 0.1 + 0.5 * rng.random(nodes)], [rng.random(nodes)]


_PEER = with_each_scan(rewritten)
WORKLOAD = loop_workload("thomas", None, (200,), inputs, plain, transcribed, _PEER)
