"""NumPy's interface on traced arrays, composed from primitives."""

# ruff: noqa: F401  (importing a module registers its functions)
from dualcast._numpy import array_api, linalg
from dualcast._numpy.arrays import apply_along, elementwise, predicates
from dualcast._numpy.ndarray import cell_reads, methods, operators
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

operators.install()
methods.install()
cell_reads.install()
array_api.install()
