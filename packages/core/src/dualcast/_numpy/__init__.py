"""NumPy's interface on traced arrays, composed from primitives."""

# ruff: noqa: F401  (importing a module registers its functions and methods)
from dualcast._numpy import array_api, linalg
from dualcast._numpy.arrays import apply_along, complexes, elementwise
from dualcast._numpy.ndarray import methods, operators
from dualcast._numpy.numerics import (
    einsum,
    histograms,
    nan_reductions,
    polynomials,
    products,
    quantiles,
    sampled_curves,
    statistics,
)
