import pytest

from backend_cupy.support import require_tools


@pytest.fixture
def gpu():
    """The simulated machine, whose cards are the devices "cupy" and "cupy:1"."""
    require_tools()
    from backend_cupy.stand_in import registered

    with registered() as machine:
        yield machine
