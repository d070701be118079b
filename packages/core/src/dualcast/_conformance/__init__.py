"""The conformance suite: what every backend must compute, checked against plain NumPy.

A kernel can take a second to build, so each case puts many operations into one program.
"""

from __future__ import annotations

from dualcast._conformance.case import Case
from dualcast._conformance.cases import (
    contract,
    elementwise,
    known_faults,
    libraries,
    programs,
    random_programs,
    structure,
)


def all_cases() -> list[Case]:
    """From the simplest to the most involved, so that the first failure points at the cause."""
    groups = (contract, elementwise, structure, programs, libraries, known_faults, random_programs)
    return [case for group in groups for case in group.CASES]
