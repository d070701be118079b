"""Makes "cupy" usable for a whole run, on the simulated machine::

pytest -p backend_cupy.plugin tests/test_founding_faults.py -k cupy
"""

import contextlib

import pytest

from backend_cupy.support import missing


def pytest_configure(config):
    if reason := missing():
        raise pytest.UsageError(reason)
    from backend_cupy.stand_in import registered

    stack = contextlib.ExitStack()
    stack.enter_context(registered())
    config.add_cleanup(stack.close)
