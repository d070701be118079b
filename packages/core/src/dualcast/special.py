"""Special functions with SciPy's names and signatures, which need no SciPy."""

from dualcast._numpy.softmax import log_softmax, logsumexp, softmax

__all__ = ["log_softmax", "logsumexp", "softmax"]
