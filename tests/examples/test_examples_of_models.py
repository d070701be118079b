"""The examples of scientific models run, and get the answers that are known for them."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

pytest.importorskip("scipy")
EXAMPLES = Path(__file__).parents[2] / "examples"


def printed_by(name, *options):
    command = [sys.executable, EXAMPLES / name, *options]
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    assert (result.returncode, result.stderr) == (0, "")
    return result.stdout


def test_calibration_recovers_the_parameters_of_every_catchment():
    text = printed_by("catchments.py")
    assert "1000 synthetic catchments over 3650 days" in text
    worst = [float(percent) for percent in re.findall(r"worst ([\d.]+)%", text)]
    assert len(worst) == 3 and max(worst) < 2


def test_the_stiff_solver_gets_the_jacobian_that_was_derived_by_hand():
    text = printed_by("stiff_ode.py")
    assert "2000 states, 7996 entries, 4 colours" in text
    differences = [float(x) for x in re.findall(r"difference .*: (\S+)", text)]
    assert len(differences) == 2 and max(differences) < 1e-7


def test_the_benchmark_of_sparse_jacobians_agrees_with_finite_differences(capsys):
    from benchmarks import sparse

    assert sparse.main(["20", "100"]) == 0
    rows = [line.split()[:3] for line in capsys.readouterr().out.splitlines()[-2:]]
    assert rows == [["20", "4", "1"], ["100", "4", "1"]]
