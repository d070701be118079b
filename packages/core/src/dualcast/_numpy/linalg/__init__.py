"""``numpy.linalg`` and ``numpy.fft`` on traced arrays."""

from dualcast._numpy.linalg import decompositions, fourier, norms, products, systems  # noqa: F401  (they register their functions)
