"""One head of attention over a cache of keys and values. Each output feeds the next step."""

import math
from functools import partial

import numpy as np

from ..loop_workload import loop_workload, with_each_scan
from ..operations import JAX_ROW_WRITES, softmax


def _attended(xp, query, keys, values, t):
    scores = xp.where(np.arange(len(keys)) <= t, keys @ query / math.sqrt(len(query)), -np.inf)
    return softmax(xp, scores) @ values


def plain(w_input, w_output, xs):
    keys, values, h, hs = np.zeros_like(xs), np.zeros_like(xs), np.zeros_like(xs[0]), []
    for t, x in enumerate(xs):
        query, keys[t], values[t] = np.split((x + h) @ w_input, 3)
        h = np.tanh(_attended(np, query, keys, values, t) @ w_output)
        hs.append(h)
    return np.mean(np.stack(hs) ** 2)


def ours(dc, w_input, w_output, xs):
    def step(state, given):
        (t, x), keys, values, h = given, state[0].copy(), state[1].copy(), state[2]
        query, keys[t], values[t] = np.split((x + h) @ w_input, 3)
        h = np.tanh(_attended(np, query, keys, values, t) @ w_output)
        return (keys, values, h), h

    start = np.zeros_like(xs), np.zeros_like(xs), np.zeros_like(xs[0])
    return np.mean(dc.scan(step, start, (np.arange(len(xs)), xs))[1] ** 2)


def rewritten(write, xp, scan, w_input, w_output, xs):
    def step(state, given):
        (keys, values, h), (t, x) = state, given
        query, key, value = xp.split((x + h) @ w_input, 3)
        keys, values = write(keys, t, key), write(values, t, value)
        h = xp.tanh(_attended(xp, query, keys, values, t) @ w_output)
        return (keys, values, h), h

    start = xp.zeros_like(xs), xp.zeros_like(xs), xp.zeros_like(xs[0])
    return xp.mean(scan(step, start, (xp.arange(len(xs)), xs))[1] ** 2)


def inputs(rng, steps, width):
    weights = [rng.standard_normal((width, n * width)) / math.sqrt(width) for n in (3, 1)]
    xs = rng.standard_normal((steps, width), np.float32)
    return [w.astype(np.float32) for w in weights], [xs]


_PEER = with_each_scan(*(partial(rewritten, write) for write in JAX_ROW_WRITES))
WORKLOAD = loop_workload("kv_cache", 1, (256, 64), inputs, plain, ours, _PEER)
