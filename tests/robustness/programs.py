"""Runs the programs of this folder, each in a process of its own."""

import os
import subprocess
import sys
from pathlib import Path


def started(module, *args, **variables):
    return subprocess.Popen(
        [sys.executable, "-m", f"robustness.{module}", *args],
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
