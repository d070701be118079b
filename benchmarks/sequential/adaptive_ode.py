"""Van der Pol's oscillator by the Bogacki-Shampine 3(2) pair, with steps that may be rejected.

The gradient is that of the program as it stands, through the choice of step sizes too.
"""

from functools import partial

import numpy as np

from ..loop_workload import loop_workload, with_each_scan

_TOLERANCE, _FIRST_STEP = 1e-5, 0.5
#: The last step may fall short of the end by rounding.
_SLACK = 1e-9


def _slope(pack, p, y):
    (mu, stiffness), (x, v) = p, y
    return pack([v, mu * (1 - x * x) * v - stiffness * x])


def _attempt(slope, y, k1, h):
    """The next state, the slope there, and the mean square of the error over the tolerance."""
    k2 = slope(y + 0.5 * h * k1)
    k3 = slope(y + 0.75 * h * k2)
    new = y + h * (2 / 9 * k1 + 1 / 3 * k2 + 4 / 9 * k3)
    k4 = slope(new)
    error = h * (-5 / 72 * k1 + 1 / 12 * k2 + 1 / 9 * k3 - 1 / 8 * k4)
    return new, k4, np.mean((error / (_TOLERANCE * (1 + np.abs(new)))) ** 2)


def _growth(xp, error):
    return xp.clip(0.9 * (error + 1e-12) ** (-1 / 6), 0.2, 5.0)


def _solution_and_attempts(p, y, end):
    slope = partial(_slope, np.array, p)
    t, k1, h, attempts = 0.0, slope(y), _FIRST_STEP, 0
    while t < end - _SLACK:
        h = min(h, end - t)
        new, k4, error = _attempt(slope, y, k1, h)
        if error <= 1:
            t, y, k1 = t + h, new, k4
        h, attempts = h * _growth(np, error), attempts + 1
    return y, attempts


def plain(p, y0, end, target):
    return np.sum((_solution_and_attempts(p, y0, end)[0] - target) ** 2)


def ours(dc, p, y0, end, target):
    slope = partial(_slope, dc.numpy.array, p)

    def step(state):
        t, y, k1, h = state
        h = np.minimum(h, end - t)
        new, k4, error = _attempt(slope, y, k1, h)
        accepted = dc.cond(error <= 1, lambda: (t + h, new, k4), lambda: (t, y, k1))
        return *accepted, h * _growth(np, error)

    start = 0.0, y0, slope(y0), _FIRST_STEP
    y = dc.while_loop(lambda state: state[0] < end - _SLACK, step, start)[1]
    return np.sum((y - target) ** 2)


def _attempt_on_trees(xp, slope, y, k1, h):
    from jax.tree import leaves
    from jax.tree import map as each

    def scaled_error(new, a, b, c, d):
        error = h * (-5 / 72 * a + 1 / 12 * b + 1 / 9 * c - 1 / 8 * d)
        return xp.sum((error / (_TOLERANCE * (1 + xp.abs(new)))) ** 2)

    k2 = slope(each(lambda y, k: y + 0.5 * h * k, y, k1))
    k3 = slope(each(lambda y, k: y + 0.75 * h * k, y, k2))
    new = each(lambda y, a, b, c: y + h * (2 / 9 * a + 1 / 3 * b + 4 / 9 * c), y, k1, k2, k3)
    k4 = slope(new)
    return new, k4, sum(leaves(each(scaled_error, new, k1, k2, k3, k4))) / len(y)


def rewritten(as_scalars, xp, scan, p, y0, end, target, attempts):
    """The state is one array, or a tuple of two scalars."""
    import jax

    pack = tuple if as_scalars else xp.stack
    slope, y0 = partial(_slope, pack, tuple(p)), pack(y0)

    def step(state, _):
        t, y, k1, h = state
        h = xp.minimum(h, end - t)
        new, k4, error = _attempt_on_trees(xp, slope, y, k1, h)
        accepted = jax.tree.map(partial(xp.where, error <= 1), (t + h, new, k4), (t, y, k1))
        return (*accepted, h * _growth(xp, error)), None

    y = scan(step, (0.0, y0, slope(y0), _FIRST_STEP), None, length=attempts)[0][1]
    return xp.sum((xp.stack(y) - target) ** 2)


def count_attempts(p, y0, end, target):
    """JAX cannot reverse a ``while``, so it is told the exact length of its scan."""
    return {"attempts": _solution_and_attempts(p, y0, end)[1]}


def inputs(rng, duration):
    return [np.array([3.0, 1.0]), np.array([2.0, 0.0])], [np.float64(duration), rng.random(2)]


_PEER = with_each_scan(partial(rewritten, False), partial(rewritten, True))
WORKLOAD = loop_workload(
    "adaptive_ode", 1, (100,), inputs, plain, ours, _PEER, hints=count_attempts
)
