"""The negative log-likelihood of a linear model with four states and four observations."""

from functools import partial

import numpy as np

from ..loop_workload import loop_workload, with_each_scan


def plain(A, q, r, H, ys):
    Q, R = np.diag(q), np.diag(r)
    x, P = np.zeros(4), np.eye(4)
    nll = 0.0
    for t in range(len(ys)):
        x = A @ x
        P = A @ P @ A.T + Q
        v = ys[t] - H @ x
        HP = H @ P
        S = HP @ H.T + R
        K = np.linalg.solve(S, HP).T
        nll += 0.5 * (np.log(np.linalg.det(S)) + v @ np.linalg.solve(S, v))
        x = x + K @ v
        P = P - K @ HP
        P = 0.5 * (P + P.T)
    return nll


def transcribed(dc, A, q, r, H, ys):
    Q, R = np.diag(q), np.diag(r)

    def step(state, t):
        x, P, nll = state
        x = A @ x
        P = A @ P @ A.T + Q
        v = ys[t] - H @ x
        HP = H @ P
        S = HP @ H.T + R
        K = np.linalg.solve(S, HP).T
        nll += 0.5 * (np.log(np.linalg.det(S)) + v @ np.linalg.solve(S, v))
        x = x + K @ v
        P = P - K @ HP
        P = 0.5 * (P + P.T)
        return (x, P, nll), None

    (_, _, nll), _ = dc.scan(step, (np.zeros(4), np.eye(4), 0.0), np.arange(len(ys)))
    return nll


def by_solve(xp, S, HP, v):
    return xp.linalg.solve(S, HP), xp.linalg.solve(S, v), xp.log(xp.linalg.det(S))


def by_elimination(xp, S, HP, v):
    """Gauss-Jordan without pivoting, unrolled, so that the loop calls no library."""
    M, det = xp.concatenate([S, HP, v[:, None]], 1), 1.0
    for i in range(len(S)):
        det, row = det * M[i, i], M[i] / M[i, i]
        M = xp.where((np.arange(len(S)) == i)[:, None], row, M - M[:, i : i + 1] * row)
    return M[:, len(S) : -1], M[:, -1], xp.log(det)


def rewritten(solve, xp, scan, A, q, r, H, ys):
    Q, R = xp.diag(q), xp.diag(r)

    def step(state, y):
        x, P = A @ state[0], A @ state[1] @ A.T + Q
        v, HP = y - H @ x, H @ P
        Kt, w, logdet = solve(xp, HP @ H.T + R, HP, v)
        P = P - Kt.T @ HP
        return (x + Kt.T @ v, 0.5 * (P + P.T)), 0.5 * (logdet + v @ w)

    return scan(step, (xp.zeros(4), xp.eye(4)), ys)[1].sum()


def inputs(rng, steps):
    normal, uniform = rng.standard_normal, rng.random
    model = [0.7 * np.eye(4) + 0.1 * normal((4, 4)), 0.2 + uniform(4), 0.2 + uniform(4)]
    return model, [np.eye(4) + 0.2 * normal((4, 4)), normal((steps, 4))]


_PEER = with_each_scan(partial(rewritten, by_solve), partial(rewritten, by_elimination))
WORKLOAD = loop_workload("kalman", None, (2000,), inputs, plain, transcribed, _PEER)
