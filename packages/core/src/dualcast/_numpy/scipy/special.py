"""The functions of ``scipy.special`` on traced arrays. SciPy itself is never imported."""

from __future__ import annotations

import sys
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from dualcast._base.errors import DTypeError
from dualcast._base.types import DType, F, Formula, Value
from dualcast._base.wrapper import liftable
from dualcast._checks.strict.operations import as_operation
from dualcast._engine.boundary import as_result
from dualcast._engine.ops import scalar as s
from dualcast._engine.ops.chain import cast
from dualcast._engine.ops.special import bessel, error_function, gamma, logarithmic
from dualcast._engine.placement import placing
from dualcast._numpy.dispatch import implements
from dualcast._numpy.promotion import as_dtype, operand, result_dtype

#: By the names of SciPy's ufuncs.
_FORMULAS: dict[str, Formula] = {
    "erf": s.erf,
    "erfc": s.erfc,
    "erfcx": error_function.erfcx,
    "erfinv": error_function.erfinv,
    "erfcinv": error_function.erfcinv,
    "ndtr": error_function.ndtr,
    "log_ndtr": error_function.log_ndtr,
    "ndtri": error_function.ndtri,
    "expit": s.logistic,
    "log_expit": logarithmic.log_expit,
    "logit": logarithmic.logit,
    "xlogy": logarithmic.xlogy,
    "xlog1py": logarithmic.xlog1py,
    "entr": logarithmic.entr,
    "rel_entr": logarithmic.rel_entr,
    "exprel": logarithmic.exprel,
    "expm1": s.expm1,
    "log1p": s.log1p,
    "gamma": s.gamma,
    "gammaln": gamma.gammaln,
    "psi": s.digamma,
    "betaln": gamma.betaln,
    "i0": bessel.modified(0, False),
    "i1": bessel.modified(1, False),
    "i0e": bessel.modified(0, True),
    "i1e": bessel.modified(1, True),
}
_QUIET = {name: np.errstate(all="ignore")(formula) for name, formula in _FORMULAS.items()}


def special_formula(ufunc: np.ufunc) -> Formula | None:
    # With SCIPY_ARRAY_API set, the public names are functions that call these ufuncs.
    modules = map(sys.modules.get, ("scipy.special", "scipy.special._ufuncs"))
    from_scipy = any(getattr(module, ufunc.__name__, None) is ufunc for module in modules)
    return _QUIET.get(ufunc.__name__) if from_scipy else None


def real_operands(who: str, arrays: Sequence[Any]) -> tuple[list[Value], DType]:
    """The values in one dtype, float32 at least, and the dtype for the result."""
    operands = [operand(x) for x in arrays]
    dtype = result_dtype(operands)
    if dtype.kind not in "biuf":
        raise DTypeError(f"{who} got {dtype} values", "pass real numbers")
    dtype = dtype if dtype.kind == "f" else np.dtype(np.float64)
    return [as_dtype(x, np.promote_types(dtype, np.float32)) for x in operands], dtype


def _apply(name: str, *arrays: Any) -> Any:
    """SciPy's function of that name, on any arrays and numbers."""
    values, dtype = real_operands(name, arrays)
    return as_result(cast(_QUIET[name](*values), dtype), fresh=True)


def _published(function: F, name: str, summary: str) -> F:
    function.__name__ = function.__qualname__ = name
    function.__module__, function.__doc__ = "dualcast.special", summary
    return liftable(placing(as_operation(function, elementwise=True)))


def of_one(name: str, summary: str) -> Callable[[Any], Any]:
    """The function of ``dualcast.special`` with that name."""
    return _published(lambda x, /: _apply(name, x), name, summary)


def of_two(name: str, summary: str) -> Callable[[Any, Any], Any]:
    return _published(lambda x, y, /: _apply(name, x, y), name, summary)


@implements(np.i0)
def i0(x: Any) -> Any:
    return _apply("i0", x)
