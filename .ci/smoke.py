"""What every platform must pass: the README's example, and conformance cases as native code.

Usage: python smoke.py PLATFORM [--all]. PLATFORM is the one that this must be running on, as
sysconfig names it. With --all, the whole conformance suite runs in place of its quick cases.
"""

import re
import sys
import sysconfig
import warnings
from pathlib import Path

import numpy as np

import dualcast as dc
from dualcast import special
from dualcast.__main__ import main

platform, *options = sys.argv[1:]
assert sysconfig.get_platform() == platform, sysconfig.get_platform()
main(["info"])

with warnings.catch_warnings(action="error", category=dc.PerformanceWarning):  # no slow path
    readme = (Path(__file__).parent.parent / "README.md").read_text("utf-8")
    example = re.findall(r"^```python\n(.*?)^```", readme, re.MULTILINE | re.DOTALL)[0]
    exec(example, {"__name__": "readme"})
    print("\nThe README's example ran.")

    # With AVX-512, this power addresses its constants in a way that LLVM's COFF loader gets wrong.
    # The larger array is shared among threads.
    for size in (1000, 1 << 20):
        x = np.linspace(0.5, 2, size, dtype=np.float32)
        slopes = dc.jit(dc.grad(lambda x: np.sum(x**1.7)))(x)
        np.testing.assert_allclose(slopes, 1.7 * x**0.7, rtol=1e-5)
    print("The slope of a power is right.")

    # A loop of scalars links to the C library, and calls back to Python for its tape.
    def trip(state):
        count, x = state
        names = "exp exp2 expm1 log log2 log10 log1p sin cos tan sinh cosh cbrt asin acos atan"
        total = sum(getattr(np, name)(x) for name in names.split()) + np.acosh(1 + x)
        total += np.asinh(x) + np.atanh(x) + special.erf(x) + special.erfc(x) + special.gammaln(x)
        total += sum(f(x, 0.3) for f in (np.hypot, np.atan2, np.fmod, np.power))
        return count + 1, 0.2 + 0.01 * total

    slope = dc.grad(lambda x: dc.while_loop(lambda state: state[0] < 3, trip, (0, x))[1])
    np.testing.assert_allclose(dc.jit(slope)(0.5), slope(0.5), rtol=1e-12)
    print("The slope of a while loop is right.\n", flush=True)

sys.exit(main(["check", "numpy", *([] if options == ["--all"] else ["--quick"])]))
