"""The sparse Jacobian of the loop in examples/brusselator.py, beside SciPy's finite differences.

The exit status is 1 if the Jacobians differ.
"""

import argparse
import runpy
import sys
import time
from pathlib import Path

import numpy as np

import dualcast as dc

MODEL = runpy.run_path(str(Path(__file__).parent.parent / "examples" / "brusselator.py"))
#: Above this, a run of the loop for each column takes too long.
_LARGEST_DENSE = 2000
_COLUMNS = ("states", "colours", "runs", "eager", "jit", "jit, first", "pattern", "no pattern")


def milliseconds(call, calls):
    """The time of each call, and the last result."""
    times = []
    for _ in range(calls):
        start = time.process_time()
        result = call()
        times.append(1000 * (time.process_time() - start))
    return times, result


def differences(y, pattern):
    """What ``solve_ivp`` calls when it is given no Jacobian, or only ``jac_sparsity``."""
    # asv imports every module here, and has no SciPy.
    from scipy.integrate._ivp.common import num_jac
    from scipy.optimize._numdiff import group_columns

    rhs = MODEL["rhs"]
    each_column = lambda t, ys: np.transpose([rhs(t, column) for column in ys.T])
    sparsity = None if pattern is None else (pattern.tocsc(), group_columns(pattern))
    return lambda: num_jac(each_column, 0.0, y, rhs(0.0, y), 1e-8, None, sparsity)[0]


def row(n):
    """The cells for one size, and whether all the Jacobians agree."""
    y, runs = MODEL["initial_state"](n), []
    eager = dc.sparse_jacobian(dc.adapt(lambda t, y: runs.append(t) or MODEL["rhs"](t, y)), 1)
    compiled = dc.sparse_jacobian(dc.jit(dc.adapt(MODEL["rhs"])), 1)
    eager_times, found = milliseconds(lambda: eager(0.0, y), 3)
    jit_times, again = milliseconds(lambda: compiled(0.0, y), 6)
    sparse_times, estimate = milliseconds(differences(y, found), 3)
    times = [min(eager_times), min(jit_times), jit_times[0], min(sparse_times)]
    if n <= _LARGEST_DENSE:
        times += milliseconds(differences(y, None), 1)[0]
    errors = [abs(other - found).max() / abs(found).max() for other in (again, estimate)]
    return [n, eager.colours, len(runs) // 3, *(f"{t:.1f}" for t in times)], max(errors) < 1e-5


def main(argv=None):
    parser = argparse.ArgumentParser("python -m benchmarks.sparse", description=__doc__)
    parser.add_argument("states", nargs="*", type=int, default=[200, 2000, 20_000])
    sizes = parser.parse_args(argv).states
    if any(n < 6 or n % 2 for n in sizes):
        parser.error("the number of states is even, and 6 or more")
    print(
        "\nA sparse Jacobian of an unedited loop, in ms of CPU time. Each colour is a lane of one\n"
        "pass, and runs are those of the loop. The last two columns are SciPy's differences.\n"
    )
    print("".join(f"{name:>12}" for name in _COLUMNS))
    agreed = []
    for n in sizes:
        cells, same = row(n)
        agreed.append(same)
        print("".join(f"{x:>12}" for x in cells) + ("" if same else "  RESULTS DIFFER"), flush=True)
    return int(not all(agreed))


if __name__ == "__main__":
    sys.exit(main())
