"""An epidemic fitted to the share of the infected, by classical Runge-Kutta steps."""

from functools import partial

import numpy as np

from ..loop_workload import loop_workload, with_each_scan


def seirs(y, p):
    s, e, i, r = y
    beta, sigma, gamma, xi = p
    return np.array(
        [xi * r - beta * s * i, beta * s * i - sigma * e, sigma * e - gamma * i, gamma * i - xi * r]
    )


def plain(p, y0, obs):
    h, y = 0.1, y0
    out = np.zeros((len(obs), 4))
    for t in range(len(obs)):
        k1 = seirs(y, p)
        k2 = seirs(y + 0.5 * h * k1, p)
        k3 = seirs(y + 0.5 * h * k2, p)
        k4 = seirs(y + h * k3, p)
        y = y + h / 6 * (k1 + 2 * k2 + 2 * k3 + k4)
        out[t] = y
    return np.sum((out[:, 2] - obs) ** 2)


def _packed_seirs(pack, y, p):
    s, e, i, r = y
    beta, sigma, gamma, xi = p
    return pack(
        [xi * r - beta * s * i, beta * s * i - sigma * e, sigma * e - gamma * i, gamma * i - xi * r]
    )


def transcribed(dc, p, y0, obs):
    h, seirs = 0.1, partial(_packed_seirs, dc.numpy.array)

    def step(state, t):
        y, out = state[0], state[1].copy()
        k1 = seirs(y, p)
        k2 = seirs(y + 0.5 * h * k1, p)
        k3 = seirs(y + 0.5 * h * k2, p)
        k4 = seirs(y + h * k3, p)
        y = y + h / 6 * (k1 + 2 * k2 + 2 * k3 + k4)
        out[t] = y
        return (y, out), None

    (_, out), _ = dc.scan(step, (y0, np.zeros((len(obs), 4))), np.arange(len(obs)))
    return np.sum((out[:, 2] - obs) ** 2)


def rewritten(as_scalars, xp, scan, p, y0, obs):
    """The state is one array, or a tuple of four scalars."""
    h, rhs = 0.1, partial(_packed_seirs, tuple if as_scalars else xp.stack, p=tuple(p))

    def each(f, *arrays):
        return tuple(map(f, *arrays)) if as_scalars else f(*arrays)

    def step(y, _):
        k1 = rhs(y)
        k2 = rhs(each(lambda y, k: y + 0.5 * h * k, y, k1))
        k3 = rhs(each(lambda y, k: y + 0.5 * h * k, y, k2))
        k4 = rhs(each(lambda y, k: y + h * k, y, k3))
        y = each(lambda y, a, b, c, d: y + h / 6 * (a + 2 * b + 2 * c + d), y, k1, k2, k3, k4)
        return y, y[2]

    infected = scan(step, tuple(y0) if as_scalars else y0, None, length=len(obs))[1]
    return xp.sum((infected - obs) ** 2)


def inputs(rng, steps):
    p, y0 = np.array([0.4, 0.2, 0.1, 0.01]), np.array([0.99, 0.005, 0.005, 0.0])
    return [p, y0], [0.1 * rng.random(steps)]


_PEER = with_each_scan(partial(rewritten, False), partial(rewritten, True))
WORKLOAD = loop_workload("rk4", None, (5000,), inputs, plain, transcribed, _PEER)
