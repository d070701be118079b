"""Programs whose steps each touch a few elements of a large array, and so should cost little.

A loop is ``loss(dc, u, xs)``. It takes a trip for each of ``xs``, going round and round ``u``.
"""

from functools import partial

import numpy as np

#: The width of a window, and the trips of an inner loop. Every count of trips is a multiple of it.
WIDTH = 4


def _written(u, t, x):
    u, i = u.copy(), t % len(u)
    u[i] += x * u[i - 1] * u[i]
    return u


def _scanned(dc, step, u, xs):
    return np.sum(dc.scan(lambda u, row: (step(u, *row), None), u, (np.arange(len(xs)), xs))[0])


def element(dc, u, xs):
    return _scanned(dc, _written, u, xs)


def under_cond(dc, u, xs):
    return _scanned(dc, lambda u, t, x: dc.cond(x > 0, _written, lambda u, *_: u, u, t, x), u, xs)


def in_while(dc, u, xs):
    """The data ends it, so the count is not known in advance, and may differ under ``vmap``."""

    def step(state):
        t, u = state
        return t + 1, _written(u, t, xs[t])

    return np.sum(dc.while_loop(lambda state: xs[state[0]] < 1, step, (0, u))[1])


def nested(dc, start, xs):
    """The inner loop is short, and also reads a large array that it does not carry."""

    def row(u, r, xs):
        def step(u, given):
            t = WIDTH * r + given[0]
            return _written(u, t, given[1] * start[t % len(start)]), None

        return dc.scan(step, u, (np.arange(WIDTH), xs))[0]

    return _scanned(dc, row, start, xs.reshape(-1, WIDTH))


def window(dc, u, xs):
    def step(u, t, x):
        u, i = u.copy(), t % (len(u) - WIDTH + 1)
        u[i : i + WIDTH] += x * u[i : i + WIDTH] ** 2
        return u

    return _scanned(dc, step, u, xs)


LOOPS = {
    "element": element,
    "cond": under_cond,
    "while": in_while,
    "nested": nested,
    "window": window,
}
#: Each is ``transform(dc, loss, u, xs)``. Derivatives are by ``u``, in the direction of ``u``.
TRANSFORMS = {
    "value": lambda dc, f, u, xs: f(u, xs),
    "gradient": lambda dc, f, u, xs: dc.grad(f)(u, xs),
    "forward": lambda dc, f, u, xs: dc.jvp(lambda u: f(u, xs), (u,), (u,))[1],
    "hvp": lambda dc, f, u, xs: dc.hvp(lambda u: f(u, xs), u, u),
    "vmap": lambda dc, f, u, xs: dc.vmap(dc.grad(f))(u, xs),
}


def loop_inputs(transform, elements, trips, dtype=np.float32):
    """The steps are small and of either sign, so nothing overflows or becomes subnormal."""
    rng, batch = np.random.default_rng(0), (2,) if transform == "vmap" else ()
    u, xs = (rng.random((*batch, n), dtype) for n in (elements, trips))
    xs = (xs - 0.5) / 1000
    xs[..., -1] = 1  # ends the while_loop
    return u, xs


def compiled_loop(loop, transform):
    import dualcast as dc

    return dc.jit(partial(TRANSFORMS[transform], dc, partial(LOOPS[loop], dc)))


def diagonal_reads(m, steps):
    return sum(m[k, k] ** 2 for k in range(steps))


def diagonal_writes(m, steps):
    m = m.copy()
    for k in range(steps):
        m[k, k] += 0.1 * m[k - 1, k - 1] * m[k, k]
    return np.sum(m)


#: Python's own loops, which the tape records and ``jit`` unrolls.
UNROLLED = {"reads": diagonal_reads, "writes": diagonal_writes}
