"""Give SciPy's stiff solver the exact sparse Jacobian of a right-hand side that is unedited."""

import argparse
import time

import brusselator
import numpy as np
from scipy import sparse
from scipy.integrate import solve_ivp

import dualcast as dc


def by_hand(t, y):
    """The Jacobian as one would derive it, to check against."""
    n, u, v = len(y), y[0::2], y[1::2]
    exchange = brusselator.DIFFUSION * (n // 2 + 1) ** 2
    in_u, in_v = 2 * u * v - brusselator.REMOVAL, u * u
    cells = np.moveaxis([[in_u - 1, in_v], [-in_u, -in_v]], -1, 0)
    diffusion = sparse.diags_array([1.0, -2.0, 1.0], offsets=[-2, 0, 2], shape=(n, n))
    return sparse.block_diag([*map(sparse.coo_array, cells)]) + exchange * diffusion


def solve(y0, title, jac):
    start = time.perf_counter()
    solution = solve_ivp(brusselator.rhs, (0, 10), y0, "BDF", jac=jac, rtol=1e-6, atol=1e-8)
    seconds = time.perf_counter() - start
    print(f"{title:22} {seconds:6.2f} s, {len(solution.t)} steps, {solution.njev} Jacobians")
    return solution.y[:, -1]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--states", type=int, default=2000, help="an even number")
    parser.add_argument("--differences", action="store_true", help="also solve with no Jacobian")
    options = parser.parse_args()
    y0 = brusselator.initial_state(options.states)

    jacobian = dc.sparse_jacobian(dc.adapt(brusselator.rhs), argnums=1)

    found, expected = jacobian(0.0, y0), by_hand(0.0, y0)
    print(f"{options.states} states, {found.nnz} entries, {jacobian.colours} colours")
    print(f"difference from the Jacobian by hand: {abs(found - expected).max():.1e}")
    ends = [
        solve(y0, "by hand", by_hand),
        solve(y0, "sparse_jacobian", jacobian),
        # The loop has no branch on a value, so jit can keep its trace from call to call.
        solve(y0, "the same, with jit", dc.sparse_jacobian(dc.jit(dc.adapt(brusselator.rhs)), 1)),
    ]
    print(f"difference between the solutions: {np.ptp(ends, axis=0).max():.1e}")
    if options.differences:
        solve(y0, "finite differences", None)


if __name__ == "__main__":
    main()
