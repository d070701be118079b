"""The conformance suite on every usable backend."""

import pytest

import dualcast as dc
from dualcast.testing import conformance_cases


@pytest.mark.parametrize("case", conformance_cases())
@pytest.mark.parametrize("device", dc.backends())
def test_conformance(device, case):
    case(device)
