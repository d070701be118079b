"""Mixing pandas and xarray objects with traced values. Results keep their labels and semantics.

Neither library is imported: an object of theirs proves that the user has done so.

xarray can hold any array that follows NumPy's protocols, so it holds a traced one and does all
the work itself (``xarray_objects``). pandas cannot, so a :class:`TracedPandas` stands in for its
objects. pandas still decides all that concerns labels, by running each operation on placeholders
and on arrays of positions. The traced values are then gathered from those positions.
"""

from dualcast._numpy.labels.calls import (
    call_elementwise,
    call_function,
    call_in_place,
    call_operator,
    call_ufunc,
    install,
)
from dualcast._numpy.labels.libraries import library_of
from dualcast._numpy.labels.pandas_objects import METHODS, as_traced_pandas, is_pandas
from dualcast._numpy.labels.trees import as_results, labels_in, same_labels

__all__ = [
    "METHODS",
    "as_results",
    "as_traced_pandas",
    "call_elementwise",
    "call_function",
    "call_in_place",
    "call_operator",
    "call_ufunc",
    "install",
    "is_pandas",
    "labels_in",
    "library_of",
    "same_labels",
]
