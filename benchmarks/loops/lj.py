"""The Lennard-Jones energy of particles near a cubic lattice, with a cutoff."""

import itertools
from functools import partial

import numpy as np

from ..loop_workload import loop_workload


def plain(x, p):
    epsilon, sigma = p
    energy = 0.0
    for i in range(len(x)):
        for j in range(i + 1, len(x)):
            dx = x[i, 0] - x[j, 0]
            dy = x[i, 1] - x[j, 1]
            dz = x[i, 2] - x[j, 2]
            r2 = dx * dx + dy * dy + dz * dz
            if r2 < 6.25:
                s6 = (sigma * sigma / r2) ** 3
                energy += 4 * epsilon * (s6 * s6 - s6)
    return energy


def transcribed(dc, x, p):
    epsilon, sigma = p

    def near(energy, r2):
        s6 = (sigma * sigma / r2) ** 3
        return energy + 4 * epsilon * (s6 * s6 - s6)

    def particle(energy, i):
        def pair(state):
            j, energy = state
            dx = x[i, 0] - x[j, 0]
            dy = x[i, 1] - x[j, 1]
            dz = x[i, 2] - x[j, 2]
            r2 = dx * dx + dy * dy + dz * dz
            return j + 1, dc.cond(r2 < 6.25, near, lambda energy, _: energy, energy, r2)

        return dc.while_loop(lambda state: state[0] < len(x), pair, (i + 1, energy))[1], None

    return dc.scan(particle, 0.0, np.arange(len(x)))[0]


def _squares_at_once(x):
    return ((x[:, None] - x) ** 2).sum(-1)


def _squares_by_axis(x):
    return sum((x[:, k, None] - x[:, k]) ** 2 for k in range(3))


def rewritten(squared_distances, xp, x, p):
    r2 = squared_distances(x)
    near = (np.arange(len(x))[:, None] < np.arange(len(x))) & (r2 < 6.25)
    s6 = (p[1] * p[1] / xp.where(near, r2, 1.0)) ** 3
    return xp.where(near, 4 * p[0] * (s6 * s6 - s6), 0.0).sum()


def peer(xp):
    return [partial(rewritten, squares, xp) for squares in (_squares_at_once, _squares_by_axis)]


def inputs(rng, particles):
    side = next(n for n in itertools.count(1) if n**3 >= particles)
    lattice = np.stack(np.meshgrid(*[np.arange(side)] * 3), -1).reshape(-1, 3)[:particles]
    return [1.12 * lattice + 0.05 * rng.standard_normal((particles, 3)), np.array([1.0, 0.98])], []


WORKLOAD = loop_workload("lj", None, (200,), inputs, plain, transcribed, peer, peer_loops=False)
