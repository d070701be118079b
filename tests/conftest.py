import os
import tempfile

import pytest

import dualcast as dc

# Tests neither read nor fill the user's kernel cache.
_cache = tempfile.TemporaryDirectory(prefix="dualcast-tests-")
os.environ["DUALCAST_CACHE_DIR"] = _cache.name


@pytest.fixture(autouse=True)
def _seeded():
    dc.seed(0)


def pytest_unconfigure():
    _cache.cleanup()
