import pytest

from dualcast.testing import conformance_cases


@pytest.mark.parametrize("case", conformance_cases())
def test_conformance(case):
    case("strict")
