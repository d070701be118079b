"""Kernels of sizes that the conformance suite does not reach, and what NVRTC makes of them."""

import re

import numpy as np
import pytest

import dualcast as dc
from backend_cupy.support import require_tools
from benchmarks.contenders import dualcast_forms
from benchmarks.workloads import WORKLOADS

require_tools()

import cupy

from backend_cupy import machine
from backend_cupy.stand_in import on_gpu, real_nvrtc
from core.compiler.graphs import graph_of
from core.compiler.test_scans import random_scan
from core.compiler.workgroup.test_row_fusion import layer_norm, masked_attention
from dualcast._backend.registry import find_place
from dualcast._compiler.program import compile_graph
from dualcast._compiler.runtime import device_scans
from dualcast._engine.interpreter import interpret
from dualcast_cupy import _nvrtc
from dualcast_cupy._backend import CuPyBackend


@pytest.fixture
def ptx_of(gpu, monkeypatch):
    """The PTX of the programs that a call launches, which need not be run."""

    def record(call, run=False):
        sources, launch = {}, machine.Function.run

        def noting(function, *args):
            sources[function.kernel.program.source] = None
            if run:
                launch(function, *args)

        with monkeypatch.context() as patch:
            patch.setattr(machine.Function, "run", noting)
            if not run:  # a flag that no kernel has written must not steer the program
                patch.setattr(machine.Block, "FILL", 0)
            call()
        with real_nvrtc():
            for source in sources:
                assert _nvrtc.built(source, "sm_75").startswith(b"\x7fELF")
            return "".join(_nvrtc.built(source, "compute_90").decode() for source in sources)

    return record


@pytest.mark.parametrize("name", ["hmlstm", "layernorm", "kepler"])
def test_the_main_kernels_are_exact_and_divide_no_long_index(ptx_of, name):
    (call,) = dualcast_forms(WORKLOADS[name].on("cupy"))
    ptx = ptx_of(call)
    assert re.search(r"\bdiv\.rn\.f(32|64)\b", ptx)
    # Only an operation with its rounding named is safe from being fused with another.
    assert not re.findall(r"\.ftz\b|\.approx\b|\bdiv\.full\b|\b(?:add|sub|mul)\.f(?:32|64)\b", ptx)
    assert not re.findall(r"\b(?:div|rem)\.[su]64\b", ptx)


def test_over_2_to_the_31_elements_get_long_indices(ptx_of):
    wide = cupy.broadcast_to(on_gpu(np.ones(1, np.float32)), (1 << 33,))
    with_positions = dc.jit(lambda x: np.argmax(x))
    assert re.search(r"\bsetp\.\w+\.s64\b", ptx_of(lambda: with_positions(wide)))


def test_numbers_that_overflow_the_arguments_go_through_memory(gpu, ptx_of):
    arrays, results = [np.full(3, i, np.float32) for i in range(270)], []
    there = dc.to_device(arrays, "cupy")
    ptx_of(lambda: results.append(dc.jit(sum)(there)), run=True)
    assert "_numbers* n)" in gpu.built[-1]
    assert np.array_equal(results[0].get(), sum(arrays))


def test_a_random_scan_runs_in_a_kernel(gpu, ptx_of, monkeypatch):
    monkeypatch.setattr(device_scans, "_WORTH_A_BLOCK", 1)
    (function, args), place, outs = random_scan(5), find_place("cupy"), []
    graph, there = graph_of(function, *args), [place.from_numpy(np.array(x), None) for x in args]
    ptx_of(lambda: outs.extend(compile_graph(graph, place)(there)), run=True)
    for out, expected in zip(outs, interpret(graph, args), strict=True):
        np.testing.assert_array_equal(place.to_numpy(out), expected, strict=True)
    assert any("cursor" in source for source in gpu.built)


@pytest.mark.parametrize("shape", [(70, 33), (9, 512), (3, 5, 700)])
@pytest.mark.parametrize("f", [layer_norm, masked_attention])
def test_passes_over_rows_read_and_write_the_matrix_once(gpu, monkeypatch, f, shape):
    rng, sizes = np.random.default_rng(0), []
    args = rng.standard_normal(shape, np.float32), rng.standard_normal(shape[-1], np.float32)
    both, there = dc.value_and_grad(f, (0, 1)), dc.to_device(args, "cupy")
    monkeypatch.setattr(CuPyBackend, "compile_plan", lambda *_: None)  # to see each launch
    jitted = dc.jit(both)
    for _ in range(2):
        jitted(*there)
    cupy.cuda.set_allocator(lambda size: sizes.append(size) or gpu.allocate(size))
    gpu.log.clear()
    value, slopes = jitted(*there)
    assert sizes.count(args[0].nbytes) == 1  # the gradient
    assert len(gpu.log) <= 5  # the others only finish the totals
    np.testing.assert_allclose(value.get(), f(*args), rtol=1e-5)
    for ours, theirs in zip(slopes, both(*args)[1]):
        np.testing.assert_allclose(ours.get(), theirs, rtol=1e-3, atol=1e-6)
