"""Runs a sum with a planted fault, for ``.ci/oclgrind`` to prove that it would see one."""

import sys

import numpy as np

from core.compiler.workgroup.support import opencl, run
from dualcast._compiler.workgroup.printer.writer import CWriter
from dualcast._engine.ops.structure import sum_

backend = opencl("gpu")
assert "Oclgrind" in backend.devices()[0].name
if sys.argv[1] == "race":
    backend.dialect = backend.dialect._replace(barrier="")
elif sys.argv[1] == "overrun":
    CWriter.least = lambda self, a, b: f"({a})"
run(backend, lambda x: [sum_(x, axes=(0,))], np.ones(100, np.float32))
