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
    print("The slope of a power is right.\n", flush=True)

sys.exit(main(["check", "numpy", *([] if options == ["--all"] else ["--quick"])]))
