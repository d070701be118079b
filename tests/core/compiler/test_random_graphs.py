"""Compiled random graphs equal the interpreter, in any shape, layout and vector width."""

import platform

import numpy as np
import pytest

from core.compiler.graphs import assert_same, graph_of, random_case
from dualcast._compiler.program import compile_graph
from dualcast_numpy._backend import NumpyBackend
from dualcast_numpy._native import driver, jit, runtime
from dualcast_numpy._native.builder import module

LONG = (1, 2, 3, 5, 40, 130, 1100)


@pytest.mark.parametrize("seed", range(80))
def test_small(seed):
    function, args = random_case(seed)
    assert_same(function, *args)


@pytest.mark.parametrize("seed", range(1000, 1030))
def test_several_tiles(seed):
    function, args = random_case(seed, LONG)
    assert_same(function, *args)


@pytest.mark.parametrize("lanes", [4, 8, 16, 32])
@pytest.mark.parametrize("has_masks", [False, True])
def test_other_widths(lanes, has_masks):
    backend = NumpyBackend(jit.host()._replace(lanes=lanes, has_masks=has_masks))
    for seed in range(4):
        function, args = random_case(100 * lanes + 10 * has_masks + seed)
        assert_same(function, *args, backend=backend)


@pytest.mark.skipif("+avx2" not in jit.host().features, reason="needs an x86-64 with AVX2")
@pytest.mark.parametrize("cpu", ["x86-64", "haswell"])
def test_older_processors(cpu):
    backend = NumpyBackend(jit.CpuTarget(cpu, "", 8, has_masks=False))
    for seed in range(2000, 2008):
        function, args = random_case(seed)
        assert_same(function, *args, backend=backend)


@pytest.mark.skipif(platform.machine() in ("aarch64", "arm64"), reason="runs there for real")
def test_kernels_build_for_arm(monkeypatch):
    jit.llvm.initialize_all_targets()
    jit.llvm.initialize_all_asmprinters()
    arm = jit.llvm.Target.from_triple("aarch64-unknown-linux-gnu").create_target_machine()
    functions, load = [], jit.load
    monkeypatch.setattr(jit, "load", lambda fs, t: functions.extend(fs) or load(fs, t))
    backend = NumpyBackend(jit.host()._replace(lanes=8, has_masks=False))
    for seed in range(4):
        function, args = random_case(seed)
        compile_graph(graph_of(function, *args), backend)(args)
    named = {f"kernel{i}": function for i, function in enumerate(functions)}
    code = jit.object_code(
        module({**named, **runtime.functions(arm.triple), **driver.functions()}), arm
    )
    assert np.frombuffer(code, "<u2", 1, offset=18) == 183  # the ELF number for AArch64
