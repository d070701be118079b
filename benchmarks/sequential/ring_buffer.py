"""A recurrent network with delays, which keeps its past states in a ring buffer."""

from functools import partial

import numpy as np

from ..loop_workload import loop_workload, with_each_scan
from ..operations import JAX_ROW_WRITES


def _state(xp, w, gains, ring, t, x):
    """It reads the newest row, the middle one, and the oldest, which it will replace."""
    n = len(ring)
    delayed = gains[0] * ring[(t - n // 2) % n] + gains[1] * ring[t % n]
    return xp.tanh(x + ring[(t - 1) % n] @ w + delayed)


def plain(w, gains, ring, xs):
    ring, hs = ring.copy(), []
    for t, x in enumerate(xs):
        hs.append(_state(np, w, gains, ring, t, x))
        ring[t % len(ring)] = hs[-1]
    return np.mean(np.stack(hs) ** 2)


def ours(dc, w, gains, ring, xs):
    def step(ring, given):
        t, x = given
        h, ring = _state(np, w, gains, ring, t, x), ring.copy()
        ring[t % len(ring)] = h
        return ring, h

    return np.mean(dc.scan(step, ring, (np.arange(len(xs)), xs))[1] ** 2)


def rewritten(write, xp, scan, w, gains, ring, xs):
    def step(ring, given):
        t, x = given
        h = _state(xp, w, gains, ring, t, x)
        return write(ring, t % len(ring), h), h

    return xp.mean(scan(step, ring, (xp.arange(len(xs)), xs))[1] ** 2)


def inputs(rng, steps, rows, width):
    w, gains = rng.normal(0, 0.5 / np.sqrt(width), (width, width)), rng.normal(0, 0.3, (2, width))
    ring, xs = rng.uniform(-1, 1, (rows, width)), rng.standard_normal((steps, width))
    return [x.astype(np.float32) for x in (w, gains)], [x.astype(np.float32) for x in (ring, xs)]


_PEER = with_each_scan(*(partial(rewritten, write) for write in JAX_ROW_WRITES))
WORKLOAD = loop_workload("ring_buffer", 1, (500, 256, 64), inputs, plain, ours, _PEER)
