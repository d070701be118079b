"""``numpy.linalg`` and ``numpy.fft`` on traced arrays."""

from dualcast._numpy.linalg import (  # noqa: F401  (they register their functions)
    decompositions,
    fourier,
    norms,
    products,
    systems,
)
