"""Ctrl-C never leaves a device's lock held, which would stop every other thread."""

import numpy as np

import dualcast as dc
from backend_cupy.support import real_or_simulated
from core.compiler.workgroup.support import fresh
from dualcast._backend.registry import find_place
from robustness.interrupts import interrupt, points


def assert_never_left_held(backend, device):
    x = backend.from_numpy(np.ones(3, np.float32), device).viewed((2,), (2,))

    def action():
        backend.to_numpy(x)

    action()
    inside = [(point, n) for point, n in points(action) if "dualcast_" in point[0]]
    for point, times in inside:
        interrupt(action, point, times)
        assert not device._lock._is_owned(), point
    assert len(inside) > 10 and type(device._lock) is type(dc.extend.fork_lock)


def test_opencl():
    backend = fresh()
    assert_never_left_held(backend, backend.devices()[0])


def test_cupy():
    with real_or_simulated():
        place = find_place("cupy")
        assert_never_left_held(place.backend, place.device)
