"""xarray objects that hold traced arrays.

xarray computes on them through NumPy's protocols. But ``.values`` and ``.to_numpy()`` convert
with ``np.asarray``, as do NumPy's functions, and ``da * t`` gives us no say in its result's class.
So once xarray has met a traced array, ``DataArray.__init__`` is wrapped: an instance that holds
one becomes a :class:`TracedDataArray`, which hands that array out. Other instances are untouched.
"""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from dualcast._base.trees import WRAPPERS, Wrapping, map_leaves
from dualcast._engine.boundary import lower
from dualcast._engine.handles import ArrayLike, Labelled, Traced, handle
from dualcast._engine.snapshots import private
from dualcast._numpy.dispatch import member_of
from dualcast._numpy.labels.libraries import XARRAY, unsupported


class TracedDataArray(Labelled):
    """Comes before ``DataArray`` among the bases of a DataArray that holds a traced array."""

    __slots__ = ()
    data: Any

    @property
    def values(self) -> Any:
        return self.data

    @values.setter
    def values(self, new: Any) -> None:
        self.data = new

    def to_numpy(self) -> Any:
        return self.data


def patch_xarray() -> None:
    """Prepare xarray for traced arrays, if it has been imported."""
    if data_array := getattr(sys.modules.get(XARRAY), "DataArray", None):
        _patch(data_array)


@functools.cache
def _patch(plain: Any) -> None:
    body = {"__slots__": (), "__module__": __name__}
    traced, initialise = type("DataArray", (TracedDataArray, plain), body), plain.__init__

    @functools.wraps(initialise)
    def init(self: Any, *args: Any, **kwargs: Any) -> None:
        initialise(self, *args, **kwargs)
        if type(self) is plain or isinstance(self, TracedDataArray):
            self.__class__ = traced if _holds_traced(self.variable) else plain

    plain.__init__ = init
    xarray = sys.modules[XARRAY]
    WRAPPERS.update(dict.fromkeys((plain, traced, xarray.Variable), _flatten_array))
    WRAPPERS[xarray.Dataset] = _flatten_dataset


def _holds_traced(variable: Any) -> bool:
    return isinstance(variable._data, Traced)  # .data would read a file that was opened lazily


def _flatten_array(x: Any) -> tuple[Wrapping, Any] | None:
    return (_XarrayLabels(x, x.data), x.data) if _holds_traced(getattr(x, "variable", x)) else None


def _flatten_dataset(x: Any) -> tuple[Wrapping, Any] | None:
    data = {name: v.data for name, v in x.data_vars.variables.items() if _holds_traced(v)}
    return (_XarrayLabels(x, data), data) if data else None


def _with_data(like: Any, data: Any) -> Any:
    """A copy with other data: an array, or for a Dataset a dict with some of its variables."""
    if not isinstance(data, dict):
        return like.copy(data=data)
    return like.copy().assign({name: like[name].variable.copy(data=x) for name, x in data.items()})


def _shapes(data: Any) -> Any:
    if isinstance(data, dict):
        return tuple((name, _shapes(x)) for name, x in data.items())
    return data.shape if isinstance(data, (Traced, np.ndarray, np.generic)) else None


class _XarrayLabels(Wrapping):
    def __init__(self, like: Any, data: Any) -> None:
        blank = map_leaves(lambda x: np.broadcast_to(False, x.shape), data)
        self.like, self.shapes = _with_data(like, blank), _shapes(data)

    def around(self, child: Any) -> Any:
        return _with_data(self.like, child) if _shapes(child) == self.shapes else child

    def matches(self, other: object) -> bool:
        return self._is("equals", other)

    def _is(self, relation: str, other: object) -> bool:
        if not isinstance(other, _XarrayLabels) or self.shapes != other.shapes:
            return False
        return type(self.like) is type(other.like) and getattr(self.like, relation)(other.like)

    def __hash__(self) -> int:
        return hash(self.shapes)

    def __eq__(self, other: object) -> bool:
        return self.matches(other) and self._is("identical", other)

    def __repr__(self) -> str:
        coordinates = getattr(self.like, "coords", "")
        return f"{type(self.like).__name__}({dict(self.like.sizes)}, {coordinates})"


def as_traced_array(x: Any) -> Any:
    """A plain DataArray as one that holds a handle."""
    patch_xarray()
    return x.copy(data=handle(private(lower(x.data))))


def aligned_by_name(operands: Sequence[Any]) -> tuple[list[Any], Callable[[Any], Any]]:
    """Operands as arrays that broadcast by position, and what gives their result its labels."""
    xarray, arrays = sys.modules[XARRAY], list[Any]()
    if not all(isinstance(x, (xarray.DataArray, xarray.Variable)) for x in operands):
        raise unsupported("a broadcast over a Dataset, or over both pandas and xarray")

    def note(*given: Any) -> Any:
        arrays.extend(given)
        return np.broadcast_to(False, np.broadcast_shapes(*[x.shape for x in given]))

    patch_xarray()
    join = xarray.get_options()["arithmetic_join"]
    like = xarray.apply_ufunc(note, *operands, join=join, dask="allowed")
    return arrays, _XarrayLabels(like, like.data).around


def _asked_for_dims(self: ArrayLike) -> Any:
    """xarray asks each operand for its ``dims`` before it makes a result."""
    patch_xarray()
    raise AttributeError("dims")


member_of(ArrayLike, "dims")(property(_asked_for_dims))
