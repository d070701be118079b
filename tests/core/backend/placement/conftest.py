import pytest

from core.backend.placement.mock_devices import registered


@pytest.fixture(autouse=True)
def _mock_devices():
    with registered():
        yield
