import os
import tempfile

import pytest

import dualcast as dc
from dualcast._numpy.ufuncs.table import UFUNC_RULES

# Tests neither read nor fill the user's kernel cache.
_cache = tempfile.TemporaryDirectory(prefix="dualcast-tests-")
if "PYTEST_XDIST_WORKER" not in os.environ:  # workers share their parent's
    os.environ["DUALCAST_CACHE_DIR"] = _cache.name


@pytest.fixture(autouse=True)
def _seeded():
    dc.seed(0)


@pytest.fixture(autouse=True)
def _ufunc_rules_end_with_the_test():
    yield
    UFUNC_RULES.clear()


def pytest_unconfigure():
    _cache.cleanup()
