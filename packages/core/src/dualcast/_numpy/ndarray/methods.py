"""The methods, attributes and conversions of an ndarray, on traced arrays and on cells."""

from __future__ import annotations

import math
import operator
import sys
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from dualcast._backend.places import Resident, on_host
from dualcast._base.errors import DTypeError, TracingError
from dualcast._base.types import type_of
from dualcast._checks.eager.comparisons import note_truth
from dualcast._checks.strict.operations import watch_truth
from dualcast._control.host import no_rule
from dualcast._engine.boundary import as_result
from dualcast._engine.handles import Traced, handle
from dualcast._engine.levels import concrete, known
from dualcast._engine.placement import place_for
from dualcast._engine.state.cells import State
from dualcast._numpy import indexing, views
from dualcast._numpy.arrays import creation, in_place
from dualcast._numpy.conversion_errors import labelled_refusal
from dualcast._numpy.dispatch import call_numpy, member_of, untraced
from dualcast._numpy.labels.calls import call_function
from dualcast._numpy.ndarray.cell_reads import of_contents
from dualcast._numpy.ndarray.python_numbers import round_number
from dualcast._numpy.scipy.sparse import for_scipy

#: The methods that are the function of the same name.
_FUNCTIONS = (
    *("sum", "prod", "mean", "var", "std", "max", "min", "any", "all", "argmax", "argmin"),
    *("cumsum", "cumprod", "argsort", "round", "dot", "trace", "diagonal", "nonzero"),
    *("ravel", "squeeze", "swapaxes", "repeat", "take", "searchsorted", "choose", "put"),
    "argpartition",
)


def _from_function(name: str) -> Callable[..., Any]:
    function = getattr(np, name)
    return lambda self, *args, **kwargs: call_numpy(function, (self, *args), kwargs)


def _varargs(items: tuple[Any, ...]) -> Any:
    """``x.reshape(2, 3)`` and ``x.reshape((2, 3))`` mean the same."""
    return items[0] if len(items) == 1 else items


def _number(x: Traced) -> Any:
    return on_host(concrete(x._now))


def _device_name(x: Traced) -> str:
    place = place_for([x])
    return "cpu" if place is None else place.name


class _Methods:
    """What is copied onto :class:`Traced`."""

    __getitem__ = indexing.getitem
    __setitem__ = indexing.setitem

    ndim = property(lambda self: len(self.shape))
    size = property(lambda self: math.prod(self.shape))
    itemsize = property(lambda self: self.dtype.itemsize)
    nbytes = property(lambda self: self.size * self.itemsize)
    T = property(views.transpose)
    mT = property(views.matrix_transpose)
    device = property(_device_name)
    flat = property(in_place.FlatIterator)

    def reshape(self: Any, *shape: Any, order: str = "C", copy: bool | None = None) -> Any:
        return views.reshape(self, _varargs(shape), order, copy=copy)

    def astype(
        self: Any,
        dtype: Any,
        order: str = "K",
        casting: str = "unsafe",
        subok: bool = True,
        copy: bool = True,
    ) -> Any:
        if casting != "unsafe":
            views.require_castable(self.dtype, dtype, casting)
        result = call_numpy(np.astype, (self, dtype), {"copy": copy})
        return result if order == "K" or not self.shape else creation.asarray(result, order=order)

    def clip(self: Any, *args: Any, **kwargs: Any) -> Any:
        return call_function(np.clip, (self, *args), kwargs)

    def compress(self: Any, condition: Any, *args: Any, **kwargs: Any) -> Any:
        return call_numpy(np.compress, (condition, self, *args), kwargs)

    def transpose(self: Any, *axes: Any) -> Any:
        return views.transpose(self, _varargs(axes) if axes else None)

    def flatten(self: Any, order: str = "C") -> Any:
        return creation.new_array(views.reshape(self, -1, order)._now)

    def copy(self: Any, order: str = "C") -> Any:
        return handle(self._now) if self._is_scalar() else creation.copy(self, order)

    def conj(self: Any) -> Any:
        return np.conjugate(self) if self.dtype.kind == "c" else self

    conjugate = conj

    def fill(self: Any, value: Any) -> None:
        self[...] = value

    def sort(self: Any, *args: Any, **kwargs: Any) -> None:
        self[...] = np.sort(self, *args, **kwargs)

    def partition(self: Any, *args: Any, **kwargs: Any) -> None:
        self[...] = np.partition(self, *args, **kwargs)

    def item(self: Any, *index: Any) -> Any:
        return untraced(self, ".item()").item(*index)

    def tolist(self: Any) -> Any:
        return untraced(self, ".tolist()").tolist()

    def __copy__(self: Any) -> Any:
        return handle(self._now, self._weak) if self._is_scalar() else creation.copy(self)

    def __deepcopy__(self: Any, memo: Any) -> Any:
        return self.__copy__()

    def __reduce__(self: Any) -> Any:
        return np.array, (untraced(self, "pickling"),)

    def __array__(self: Any, dtype: Any = None, copy: bool | None = None) -> Any:
        if (declined := for_scipy(self._now)) is not None:
            return declined
        if type(self._now) is Resident and self.shape:
            return self._now.__array__()
        array = np.asarray(untraced(self, "conversion to a plain ndarray"), dtype)
        # This is a copy, so a write to what was asked for as a view must not pass unnoticed.
        array.flags.writeable = bool(copy)
        return array

    def __hash__(self: Any) -> int:
        if not self._is_scalar():
            raise TypeError(f"unhashable type: {type(self).__name__!r}")  # as an ndarray is
        raise TracingError(
            "a traced number is unhashable: what was stored under it would keep a stale derivative",
            "use int(x) or float(dc.stop_gradient(x)) as the key, or look in an array",
        )

    def __float__(self: Any) -> float:
        try:
            return float(untraced(self, "conversion to a Python float"))
        except TracingError:
            # Python 3.11 gives an error its traceback only in a handler, and SwallowedErrorCheck
            # needs it to tell that compiled code has dropped this one.
            raise

    def __complex__(self: Any) -> complex:
        return complex(untraced(self, "conversion to a Python complex"))

    # These results are piecewise constant, so there is no derivative to lose.
    def __bool__(self: Any) -> bool:
        watch_truth(self._now)
        note_truth(sys._getframe(1), self)
        return bool(concrete(self._now))

    def __int__(self: Any) -> int:
        return int(_number(self))

    def __index__(self: Any) -> int:
        if self.dtype.kind in "fc":
            raise DTypeError("a float cannot be used as an index or a count", "use int(x)")
        value = _number(self)
        return operator.index(value.item() if self._weak else value)

    def __floor__(self: Any) -> int:
        return math.floor(_number(self))

    def __ceil__(self: Any) -> int:
        return math.ceil(_number(self))

    __trunc__ = __int__

    def __round__(self: Any, digits: int | None = None) -> Any:
        if digits is None:
            return round(_number(self)[()])
        if self._weak:
            return round_number(self, digits)
        return as_result(views.as_handle(np.round(self, digits))._now)

    def is_integer(self: Any) -> Any:
        return np.isfinite(self) & (np.floor(self) == self)

    def __len__(self: Any) -> int:
        if not self.shape:
            raise DTypeError("a scalar has no length", "use np.atleast_1d(x)")
        return self.shape[0]

    def __iter__(self: Any) -> Iterator[Any]:
        return map(self.__getitem__, range(len(self)))

    def __contains__(self: Any, item: Any) -> bool:
        return bool(np.any(self == item))

    def __repr__(self: Any) -> str:
        value = known(self._now)
        return f"Traced({type_of(self._now) if value is None else on_host(value)})"

    def __format__(self: Any, spec: str) -> str:
        value = known(self._now)
        return format(on_host(value), spec) if spec and value is not None else str(self)


def _without_rule(name: str) -> property:
    def get(self: Traced) -> Any:
        raise labelled_refusal() or no_rule(f"ndarray.{name}")

    return property(get)


@member_of(State, "__array__")
def _cell_as_array(self: State, dtype: Any = None, copy: bool | None = None) -> Any:
    declined = for_scipy(None)
    return np.array(self.value, dtype, copy=copy) if declined is None else declined


_MEMBERS = {name: _from_function(name) for name in _FUNCTIONS}
_MEMBERS |= {n: x for n, x in vars(_Methods).items() if callable(x) or isinstance(x, property)}
for _name, _member in _MEMBERS.items():
    setattr(Traced, _name, _member)
for _name in (*_MEMBERS, "shape", "dtype"):
    if not _name.startswith("_"):
        setattr(State, _name, of_contents(_name))
for _name in ("view", "resize", "tobytes"):
    setattr(Traced, _name, _without_rule(_name))
