"""Random programs under random stacks of transforms, against NumPy and finite differences.

For more seeds, run ``python -m differential`` in the folder ``tests``.
"""

import collections
import contextlib
import re

import numpy as np
import pytest

import dualcast as dc
from backend_cupy.support import real_or_simulated
from core.backend.placement import mock_devices
from differential import programs, scopes
from differential.judge import Fault, judge, repro
from differential.programs import Program
from dualcast._engine.state.cells import Frame
from dualcast._transforms.derivatives import grad

#: Each device has seeds of its own. A kernel takes OpenCL long to build, and a mock long to run.
BATCHES = [
    *[("numpy", range(start, start + 20)) for start in range(0, 160, 20)],
    *[("strict", range(start, start + 20)) for start in range(200, 240, 20)],
    ("mock-library", range(260, 280)),
    ("mock-kernels", range(280, 288)),
    ("opencl", range(290, 292)),
]


def assert_mostly_right(seeds, device):
    outcomes = collections.Counter(judge(Program(seed, device), device) for seed in seeds)
    assert outcomes["right"] >= 0.75 * len(seeds), outcomes


@pytest.mark.parametrize(("device", "seeds"), BATCHES, ids=str)
def test_random_programs(device, seeds):
    with mock_devices.registered() if "mock" in device else contextlib.nullcontext():
        if device not in dc.backends():
            pytest.skip(f"no backend {device}")
        assert_mostly_right(seeds, device)


def test_random_programs_on_cuda():
    with real_or_simulated():
        assert_mostly_right(range(300, 301), "cupy")


def test_the_seeds_use_every_kind_of_statement(monkeypatch):
    used = set()

    def noting(kind, method):
        return lambda scope: (method(scope), used.add(kind))

    for kind in scopes.NESTING | scopes.FLAT:
        monkeypatch.setattr(scopes.Scope, kind, noting(kind, getattr(scopes.Scope, kind)))
    for seed in range(160):
        Program(seed)
    assert used == {*scopes.NESTING, *scopes.FLAT}


def test_a_repro_runs_by_itself(capsys):
    exec(repro(Program(1), "numpy"), {})
    assert re.search(r"\d\.\d", capsys.readouterr().out)


def assert_caught(suits, complaint):
    """One of the first few programs that suit a planted fault must show it."""
    suitable = (program for program in map(Program, range(2000)) if suits(program))
    with pytest.raises(Fault, match=complaint):
        for _, program in zip(range(8), suitable):
            judge(program)


@pytest.mark.parametrize(
    ("name", "right", "wrong"),
    [
        ("wave", "math.cos(x)", "1.001 * math.cos(x)"),
        ("squash", "** 2", "** 3"),
        ("ripple", "-g * sin", "g * sin"),
    ],
)
def test_a_wrong_rule_of_each_kind_is_caught(name, right, wrong, monkeypatch):
    monkeypatch.setitem(programs.RULES, name, programs.RULES[name].replace(right, wrong))
    assert_caught(lambda program: wrong in program.text and program.order == 1, "result")


def test_a_lost_commit_is_caught(monkeypatch):
    monkeypatch.setattr(Frame, "commit", lambda *args, **kwargs: None)
    assert_caught(lambda program: ".value = " in program.text, "cell")


def test_a_gradient_of_the_wrong_dtype_is_caught(monkeypatch):
    call = grad._Gradient.__call__
    widened = lambda *args: dc.tree_map(lambda x: x * np.float64(1), call(*args))
    monkeypatch.setattr(grad._Gradient, "__call__", widened)
    assert_caught(lambda program: program.is_narrow and "by_grad" in program.text, "types")
