"""The negative log-likelihood of GARCH(1, 1)."""

import numpy as np

from ..loop_workload import loop_workload, with_each_scan


def plain(p, r):
    mu, omega, alpha, beta = p
    e = r - mu
    s2 = np.zeros(len(r))
    s2[0] = np.var(r)
    for t in range(1, len(r)):
        s2[t] = omega + alpha * e[t - 1] ** 2 + beta * s2[t - 1]
    return 0.5 * np.sum(np.log(2 * np.pi * s2) + e**2 / s2)


def transcribed(dc, p, r):
    mu, omega, alpha, beta = p
    e = r - mu
    s2 = dc.numpy.zeros(len(r))
    s2[0] = np.var(r)

    def step(s2, t):
        s2 = s2.copy()
        s2[t] = omega + alpha * e[t - 1] ** 2 + beta * s2[t - 1]
        return s2, None

    s2, _ = dc.scan(step, s2, np.arange(1, len(r)))
    return 0.5 * np.sum(np.log(2 * np.pi * s2) + e**2 / s2)


def rewritten(xp, scan, p, r):
    mu, omega, alpha, beta = p
    e = r - mu
    s2 = scan(lambda s, push: (push + beta * s, s), xp.var(r), omega + alpha * e**2)[1]
    return 0.5 * xp.sum(xp.log(2 * np.pi * s2) + e**2 / s2)


def inputs(rng, steps):
    return [np.array([0.02, 0.05, 0.1, 0.85])], [rng.standard_t(6, steps)]


_PEER = with_each_scan(rewritten)
WORKLOAD = loop_workload("garch", None, (10_000,), inputs, plain, transcribed, _PEER)
