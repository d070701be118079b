"""The rows of the special functions, for the table of all supported functions."""

import numpy as np
import scipy.special

import dualcast as dc
from core.numpy.row import rows

_NAMES = {"scipy": scipy, "unit": lambda x: 0.5 + 0.4 * x / (1 + abs(x))}

_SCIPY = """
scipy.special.erfcx(x), scipy.special.ndtr(x), scipy.special.log_ndtr(x)
scipy.special.ndtri(unit(x)), scipy.special.erfinv(unit(x)), scipy.special.erfcinv(unit(x))
scipy.special.logit(unit(x)), scipy.special.log_expit(x), scipy.special.exprel(x)
scipy.special.xlogy(x, unit(v)), scipy.special.xlog1py(v, unit(x)), scipy.special.entr(unit(x))
scipy.special.rel_entr(unit(x), unit(v)), scipy.special.expm1(x), scipy.special.log1p(unit(x))
scipy.special.digamma(unit(x)), scipy.special.betaln(unit(x), 20 * unit(v))
scipy.special.i0(x), scipy.special.i1(x), scipy.special.i0e(x), scipy.special.i1e(x)
"""
_OURS = """
special.logsumexp(t, axes, keepdims=keep), special.logsumexp(t, axis, unit(x))
special.softmax(t, axes), special.log_softmax(t, axis), special.ndtr(x), special.xlogy(x, x * x)
"""

ROWS = [
    *rows(_SCIPY, names=_NAMES),
    # At infinity ours is NaN, as NumPy's is before 2.6.
    *rows("np.i0(x)", same_poles=np.lib.NumpyVersion(np.__version__) < "2.6.0"),
    *rows(
        _OURS,
        names=_NAMES | {"special": dc.special},
        oracle={"special": scipy.special},
        unusual=False,
    ),
]
