"""Over-relaxed Gauss-Seidel for Poisson's equation on a square, until it has converged."""

import numpy as np

from ..loop_workload import loop_workload, with_each_scan
from .heat import laplacian


def plain(f, target):
    n = len(f)
    u = np.zeros((n, n))
    change = 1.0
    while change > 1e-6:
        change = 0.0
        for i in range(1, n - 1):
            for j in range(1, n - 1):
                around = u[i - 1, j] + u[i + 1, j] + u[i, j - 1] + u[i, j + 1]
                d = 1.76 * (0.25 * (around + f[i, j]) - u[i, j])
                u[i, j] += d
                if abs(d) > change:
                    change = abs(d)
    return np.mean((u - target) ** 2)


def transcribed(dc, f, target):
    n = len(f)

    def row(state, i):
        def node(state, j):
            u, change = state[0].copy(), state[1]
            around = u[i - 1, j] + u[i + 1, j] + u[i, j - 1] + u[i, j + 1]
            d = 1.76 * (0.25 * (around + f[i, j]) - u[i, j])
            u[i, j] += d
            return (u, dc.cond(np.abs(d) > change, lambda: np.abs(d), lambda: change)), None

        return dc.scan(node, state, np.arange(1, n - 1))

    def sweep(state):
        return dc.scan(row, (state[0], 0.0), np.arange(1, n - 1))[0]

    u, _ = dc.while_loop(lambda state: state[1] > 1e-6, sweep, (np.zeros((n, n)), 1.0))
    return np.mean((u - target) ** 2)


def nested(xp, scan, f, target, sweeps):
    def node(left, given):
        rest, old = given
        new = old + 1.76 * (0.25 * (left + rest) - old)
        return new, new

    def row(above, given):
        rest, old = given
        new = scan(node, 0.0, (above + rest, old))[1]
        return new, new

    def sweep(u, _):
        full = xp.pad(u, 1)
        rest = full[2:, 1:-1] + full[1:-1, 2:] + f[1:-1, 1:-1]
        return scan(row, xp.zeros(len(u)), (rest, u))[1], None

    u = scan(sweep, xp.zeros((len(f) - 2,) * 2), None, length=sweeps)[0]
    return xp.mean((xp.pad(u, 1) - target) ** 2)


def wavefront(xp, scan, f, target, sweeps):
    """Node (i, j) has sweep s at time i + j + 2 s, so all sweeps run at once."""
    n = len(f) - 2
    start = np.add.outer(np.arange(n), np.arange(n))
    times = np.arange(2 * n - 3 + 2 * sweeps)[:, None, None] - start
    due = (times >= 0) & (times < 2 * sweeps) & (times % 2 == 0)

    def tick(u, due):
        return xp.where(due, u + 1.76 * 0.25 * (laplacian(xp.pad(u, 1)) + f[1:-1, 1:-1]), u), None

    return xp.mean((xp.pad(scan(tick, xp.zeros((n, n)), due)[0], 1) - target) ** 2)


class _CountingReads(np.ndarray):
    reads = 0

    def __getitem__(self, index):
        self.reads += index == (1, 1)
        return super().__getitem__(index)


def count_sweeps(f, target):
    """JAX cannot reverse a ``while``, so it is told how often ``plain`` visits the first node."""
    counting = f.view(_CountingReads)
    plain(counting, target)
    return {"sweeps": counting.reads}


def inputs(rng, side):
    return [0.05 * rng.random((side, side))], [rng.random((side, side))]


_PEER = with_each_scan(nested, wavefront)
WORKLOAD = loop_workload(
    "seidel", None, (24,), inputs, plain, transcribed, _PEER, hints=count_sweeps
)
