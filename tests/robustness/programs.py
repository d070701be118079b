"""Runs scripts and the programs of this folder, each in a process of its own."""

import os
import subprocess
import sys
import textwrap
from pathlib import Path


def started(module, *args, **variables):
    return _python("-m", f"robustness.{module}", *args, **variables)


def python(script, **variables):
    """What a script prints. It has ``np`` and ``dc``."""
    text = "import numpy as np, dualcast as dc\n" + textwrap.dedent(script)
    return finished(_python("-c", text, **variables))


def _python(*args, **variables):
    return subprocess.Popen(
        [sys.executable, *args],
        cwd=Path(__file__).parents[1],
        env=os.environ | {name: str(value) for name, value in variables.items()},
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    )


def finished(process):
    """What it printed. It must end without an error."""
    with process:
        try:
            printed, errors = process.communicate(timeout=300)
        finally:
            process.kill()
    assert process.returncode == 0, f"status {process.returncode}\n{errors[-3000:]}"
    return printed


def output(module, *args, **variables):
    return finished(started(module, *args, **variables))
