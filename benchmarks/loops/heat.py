"""200 explicit steps of diffusion with a varying coefficient."""

from functools import partial

import numpy as np

from ..loop_workload import loop_workload, with_each_scan


def plain(u0, k, target):
    u = u0.copy()
    for _ in range(200):
        u[1:-1, 1:-1] += k[1:-1, 1:-1] * (
            u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2] - 4 * u[1:-1, 1:-1]
        )
    return np.mean((u - target) ** 2)


def transcribed(dc, u0, k, target):
    def step(u, _):
        u = u.copy()
        u[1:-1, 1:-1] += k[1:-1, 1:-1] * (
            u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2] - 4 * u[1:-1, 1:-1]
        )
        return u, None

    u, _ = dc.scan(step, u0.copy(), np.arange(200))
    return np.mean((u - target) ** 2)


def laplacian(u):
    return u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2] - 4 * u[1:-1, 1:-1]


def _by_assigning(xp, k):
    return lambda u: u.at[1:-1, 1:-1].set(u[1:-1, 1:-1] + k * laplacian(u))


def _by_padding(xp, k):
    masked = xp.pad(k, 1)
    return lambda u: u + masked * laplacian(xp.pad(u, 1))


def _by_rolling(xp, k):
    masked, roll = xp.pad(k, 1), xp.roll
    return lambda u: (
        u + masked * (roll(u, -1, 0) + roll(u, 1, 0) + roll(u, -1, 1) + roll(u, 1, 1) - 4 * u)
    )


def rewritten(stepper, xp, scan, u0, k, target):
    step = stepper(xp, k[1:-1, 1:-1])
    return xp.mean((scan(lambda u, _: (step(u), None), u0, None, length=200)[0] - target) ** 2)


def inputs(rng, *shape):
    return [rng.random(shape), 0.05 + 0.15 * rng.random(shape)], [rng.random(shape)]


_PEER = with_each_scan(*(partial(rewritten, s) for s in (_by_assigning, _by_padding, _by_rolling)))
WORKLOAD = loop_workload("heat", None, (128, 128), inputs, plain, transcribed, _PEER)
