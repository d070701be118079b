"""The ufuncs of ``scipy.special`` on traced arrays. SciPy itself is never imported."""

from __future__ import annotations

import sys
from collections.abc import Callable

import numpy as np

from dualcast._base.types import Value
from dualcast._ops import scalar as s

_FORMULAS = {
    "erf": s.erf,
    "erfc": s.erfc,
    "expit": s.logistic,
    "gamma": s.gamma,
    "gammaln": s.lgamma,
}


def special_formula(ufunc: np.ufunc) -> Callable[..., Value] | None:
    from_scipy = getattr(sys.modules.get("scipy.special"), ufunc.__name__, None) is ufunc
    return _FORMULAS.get(ufunc.__name__) if from_scipy else None
