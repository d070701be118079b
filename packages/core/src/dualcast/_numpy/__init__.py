"""NumPy's interface on traced arrays, composed from primitives."""

from dualcast._numpy import (  # noqa: F401  (they register their functions)
    applying,
    cell_reads,
    einsum,
    elementwise,
    float_parts,
    histograms,
    linalg,
    methods,
    nan_reductions,
    operators,
    polynomials,
    products,
    quantiles,
    questions,
    samples,
    standard,
    statistics,
)

operators.install()
methods.install()
cell_reads.install()
standard.install()
