"""A Kalman filter's negative log-likelihood, by Cholesky. A missing observation is a row of NaN."""

from functools import partial

import numpy as np

from ..loop_workload import loop_workload, with_each_scan
from ..loops.kalman import by_elimination


def _updated(xp, solve, H, R, y, x, P):
    """The posterior, and the observation's cost. ``solve`` is given a lower triangle."""
    HP = H @ P
    L = xp.linalg.cholesky(HP @ H.T + R)
    W, w = solve(L, HP), solve(L, y - H @ x)
    return x + w @ W, P - W.T @ W, xp.sum(xp.log(xp.diag(L))) + 0.5 * w @ w


def plain(A, q, r, H, ys):
    Q, R = np.diag(q), np.diag(r)
    x, P, nll = np.zeros(len(A)), np.eye(len(A)), 0.0
    for y in ys:
        x, P = A @ x, A @ P @ A.T + Q
        if not np.isnan(y).any():
            x, P, cost = _updated(np, np.linalg.solve, H, R, y, x, P)
            nll += cost
    return nll


def _skipped(y, x, P):
    return x, P, 0.0


def _filtered(xp, scan, cond, update, A, q, r, H, ys):
    Q, update = xp.diag(q), partial(update, H, xp.diag(r))

    def step(state, y):
        x, P = A @ state[0], A @ state[1] @ A.T + Q
        x, P, cost = cond(xp.isnan(y).any(), _skipped, update, y, x, P)
        return (x, P), cost

    return scan(step, (np.zeros(len(A)), np.eye(len(A))), ys)[1].sum()


def ours(dc, *arrays):
    return _filtered(np, dc.scan, dc.cond, partial(_updated, np, np.linalg.solve), *arrays)


def _by_cholesky(xp, *arrays):
    from jax.scipy.linalg import solve_triangular

    return _updated(xp, partial(solve_triangular, lower=True), *arrays)


def _by_elimination(xp, H, R, y, x, P):
    v, HP = y - H @ x, H @ P
    Kt, w, logdet = by_elimination(xp, HP @ H.T + R, HP, v)
    return x + v @ Kt, P - Kt.T @ HP, 0.5 * (logdet + v @ w)


def branching(update, xp, scan, *arrays):
    import jax

    return _filtered(xp, scan, jax.lax.cond, partial(update, xp), *arrays)


def selecting(update, xp, scan, *arrays):
    def select(missing, skip, update, y, *state):
        both = zip(skip(y, *state), update(xp.where(missing, 0.0, y), *state))
        return [xp.where(missing, a, b) for a, b in both]

    return _filtered(xp, scan, select, partial(update, xp), *arrays)


def inputs(rng, steps, states, observed):
    A = 0.7 * np.eye(states) + 0.2 * rng.standard_normal((states, states)) / np.sqrt(states)
    noises = 0.2 + rng.random(states), 0.2 + rng.random(observed)
    H, ys = rng.standard_normal((observed, states)), rng.standard_normal((steps, observed))
    ys[rng.permutation(steps)[: steps // 5]] = np.nan
    return [A, *noises], [H, ys]


_PEER = with_each_scan(
    *(partial(form, u) for form in (branching, selecting) for u in (_by_cholesky, _by_elimination))
)
WORKLOAD = loop_workload("kalman_gaps", 1, (1000, 6, 3), inputs, plain, ours, _PEER)
