"""Checks for your own functions, custom rules and backends."""

from typing import Any as _Any

from dualcast._base.public_names import publish as _publish
from dualcast._transforms.derivatives.check_grads import check_grads

__all__ = ["check_grads", "conformance_cases"]


def conformance_cases(*, quick: bool = False) -> list[_Any]:
    """The conformance suite, which every backend must pass.

    Each case has a ``name``. Called with the name of a device, it raises ``AssertionError`` for a
    wrong result, or ``unittest.SkipTest`` if the device lacks a dtype that it needs::

        @pytest.mark.parametrize("case", conformance_cases())
        def test_conformance(case):
            case("mine")

    Args:
        quick: only a subset, with every primitive but few dtypes and small arrays.
    """
    from dualcast._conformance import all_cases  # only a backend's authors need it

    return [case for case in all_cases() if case._quick or not quick]


_publish(globals())
