"""Special functions with SciPy's names and signatures, which need no SciPy.

They take real arrays on any device, traced or not, and numbers inside a fused kernel.
"""

from dualcast._base.public_names import publish as _publish
from dualcast._base.wrapper import liftable as _liftable
from dualcast._numpy.scipy import softmax as _sums
from dualcast._numpy.scipy.special import of_one as _of_one
from dualcast._numpy.scipy.special import of_two as _of_two

__all__ = [
    "betaln",
    "digamma",
    "entr",
    "erf",
    "erfc",
    "erfcinv",
    "erfcx",
    "erfinv",
    "expit",
    "exprel",
    "gamma",
    "gammaln",
    "i0",
    "i0e",
    "i1",
    "i1e",
    "log_expit",
    "log_ndtr",
    "log_softmax",
    "logit",
    "logsumexp",
    "ndtr",
    "ndtri",
    "psi",
    "rel_entr",
    "softmax",
    "xlog1py",
    "xlogy",
]

erf = _of_one("erf", "The error function.")
erfc = _of_one("erfc", "``1 - erf(x)``.")
erfcx = _of_one("erfcx", "``exp(x**2) * erfc(x)``.")
erfinv = _of_one("erfinv", "The inverse of ``erf``.")
erfcinv = _of_one("erfcinv", "The inverse of ``erfc``.")
ndtr = _of_one("ndtr", "The standard normal distribution function.")
log_ndtr = _of_one("log_ndtr", "``log(ndtr(x))``.")
ndtri = _of_one("ndtri", "The inverse of ``ndtr``.")
expit = _of_one("expit", "``1 / (1 + exp(-x))``.")
log_expit = _of_one("log_expit", "``log(expit(x))``.")
logit = _of_one("logit", "The inverse of ``expit``.")
xlogy = _of_two("xlogy", "``x * log(y)``, and 0 for ``x = 0``.")
xlog1py = _of_two("xlog1py", "``x * log1p(y)``, and 0 for ``x = 0``.")
entr = _of_one("entr", "``-x * log(x)``, and -inf for negative x.")
rel_entr = _of_two("rel_entr", "``x * log(x / y)``, and inf for negative x or y.")
exprel = _of_one("exprel", "``expm1(x) / x``.")
gamma = _of_one("gamma", "The gamma function.")
gammaln = _of_one("gammaln", "``log(abs(gamma(x)))``.")
digamma = psi = _of_one("psi", "The derivative of ``gammaln``.")
betaln = _of_two("betaln", "``gammaln(x) + gammaln(y) - gammaln(x + y)``.")
i0 = _of_one("i0", "The modified Bessel function of order 0.")
i1 = _of_one("i1", "The modified Bessel function of order 1.")
i0e = _of_one("i0e", "``exp(-abs(x)) * i0(x)``.")
i1e = _of_one("i1e", "``exp(-abs(x)) * i1(x)``.")

logsumexp = _liftable(_sums.logsumexp)
softmax = _liftable(_sums.softmax)
log_softmax = _liftable(_sums.log_softmax)

_publish(globals())
