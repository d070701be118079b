"""Runs a script in a process whose memory and processor time are capped."""

import os
import subprocess
import sys
import textwrap

import pytest

_PREAMBLE = """
import math, resource
resource.setrlimit(resource.RLIMIT_AS, ({megabytes} << 20,) * 2)
resource.setrlimit(resource.RLIMIT_CPU, ({seconds},) * 2)
import numpy as np
{before}
import dualcast as dc
"""


def run_capped(script, *, megabytes=2000, seconds=120, before=""):
    """What the script prints. It has ``math``, ``np`` and ``dc``, and must end without an error.

    The caps are many times what is needed: they catch growth that is quadratic or has no end.
    ``before`` runs ahead of the import of ``dc``.
    """
    if sys.platform != "linux":
        pytest.skip("needs Linux's resource limits")
    text = _PREAMBLE.format(megabytes=megabytes, seconds=seconds, before=before) + textwrap.dedent(
        script
    )
    # Each thread reserves address space, which counts against the cap.
    threads = {f"{name}_NUM_THREADS": "2" for name in ("DUALCAST", "OPENBLAS", "OMP")}
    command, environment = [sys.executable, "-c", text], os.environ | threads
    result = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert result.returncode == 0, f"status {result.returncode}\n{result.stderr[-3000:]}"
    return result.stdout
