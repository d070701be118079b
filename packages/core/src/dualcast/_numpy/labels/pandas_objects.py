"""The stand-in for a Series, a DataFrame or an Index that holds traced values."""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from dualcast._base.errors import DTypeError, TracingError
from dualcast._base.libraries import package_of
from dualcast._base.trees import WRAPPERS, Wrapping
from dualcast._engine.handles import ArrayLike, Labelled, Traced, handle, maybe_view
from dualcast._engine.snapshots import private
from dualcast._engine.stage import folded
from dualcast._numpy.conversion_errors import labelled_refusal, library_refusal
from dualcast._numpy.labels.libraries import PANDAS, XARRAY, library_of, unsupported
from dualcast._numpy.promotion import operand, value_of

#: The methods that work, by name. Each takes the :class:`TracedPandas` first.
METHODS: dict[str, Callable[..., Any]] = {}
#: The supported attributes that are computed from the values.
PROPERTIES: dict[str, Callable[[TracedPandas], Any]] = {}
#: The attributes that do not depend on the values.
_DESCRIPTIONS = {
    *("index", "columns", "axes", "name", "attrs"),
    *("shape", "ndim", "size", "empty", "dtype", "dtypes"),
}


class TracedPandas(Labelled):
    """A traced array with the labels and the semantics of a pandas object."""

    __pandas_priority__ = ArrayLike.__dict__["__pandas_priority__"]
    __hash__ = None  # type: ignore[assignment]
    #: A pandas object with the same labels and dtype, full of ones.
    _placeholder: Any
    _data: Traced
    #: Before pandas 3 a slice is a view, and we do not follow writes through those.
    _may_share = False

    def __init__(self, like: Any, data: Any) -> None:
        self._hold(like, handle(private(value_of(data))))

    def _hold(self, like: Any, data: Traced) -> None:
        self._data = data
        self._placeholder = with_values(like, np.ones(like.shape, data.dtype))

    def _update(self, like: Any, data: Any, *, overwrite: bool) -> None:
        """Take on new contents. With ``overwrite``, pandas may put them in the old memory."""
        if self._may_share:
            raise unsupported("before pandas 3, writing to a slice or to what it was taken from")
        old, value = self._data, private(value_of(data))
        old._require_writable()
        if (value.shape, value.dtype) != (old.shape, old.dtype):
            self._hold(like, handle(value))
            return
        if not overwrite and not slices_are_views():
            old._twins = None  # so what .values gave before stays as it is
        old._assign(value)

    @property
    def values(self) -> Traced:
        result = maybe_view(self._data, self._data._now)
        result._read_only = "the values of a pandas object, which are read-only"
        return result

    def to_numpy(self, dtype: Any = None, copy: bool = False, **options: Any) -> Any:
        data: Any = self._data
        if "na_value" in options:
            data = np.where(data == data, data, options.pop("na_value"))
        if options:
            raise unsupported(f"to_numpy({next(iter(options))}=)")
        is_view = data is self._data and not copy and (dtype is None or data.dtype == dtype)
        return self.values if is_view else data.astype(data.dtype if dtype is None else dtype)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        placeholder = self._placeholder
        if name in _DESCRIPTIONS:
            return getattr(placeholder, name)
        if hasattr(type(placeholder), name):
            if name in METHODS:
                return functools.partial(METHODS[name], self)
            if name in PROPERTIES:
                return PROPERTIES[name](self)
            raise unsupported(f"{type(placeholder).__name__}.{name}")
        if package_of(sys._getframe(1)) == XARRAY:
            raise unsupported("mixing pandas and xarray")
        if name in ("value", "tangent") and hasattr(self._data, name):  # of a Dual
            return labelled(placeholder, getattr(self._data, name))
        getattr(placeholder, name)  # which raises unless the name is a label
        return METHODS["__getitem__"](self, name)

    def __setattr__(self, name: str, value: Any) -> None:
        if name.startswith("_"):
            object.__setattr__(self, name, value)
        elif name in ("index", "columns", "name", "attrs"):
            setattr(self._placeholder, name, value)
        else:
            raise unsupported(f"assigning to .{name}")

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        raise library_refusal() or TracingError(
            f"converting a traced {type(self._placeholder).__name__} to a plain ndarray would "
            "drop its derivative",
            "take x.to_numpy(), which is traced, or dc.stop_gradient(x) if no derivative is wanted",
        )

    def __iter__(self) -> Iterator[Any]:
        # pandas would take the elements by position. It only asks iter() whether this is a
        # sequence, and hides an error there, so the refusal waits for the first element.
        if package_of(sys._getframe(1)) == PANDAS and (refusal := labelled_refusal()):
            raise refusal
        yield from self._data if self.ndim == 1 else self._placeholder

    def __contains__(self, key: Any) -> bool:
        return key in (self._placeholder if has_axes(self) else self._data)

    def __len__(self) -> int:
        return len(self._placeholder)

    def __bool__(self) -> bool:
        return bool(self._placeholder)  # which raises

    def __copy__(self) -> TracedPandas:
        return TracedPandas(self._placeholder, self._data)

    def __repr__(self) -> str:
        axes = "".join(f", {axis!r}" for axis in getattr(self._placeholder, "axes", ()))
        return f"{type(self._placeholder).__name__}({self._data!r}{axes})"


def slices_are_views() -> bool:
    """Whether pandas is from before it copied on write."""
    pandas = sys.modules[PANDAS]
    major = int(pandas.__version__.partition(".")[0])
    return major < 3 and pandas.options.mode.copy_on_write is not True


def is_pandas(x: Any) -> bool:
    return library_of(type(x)) == PANDAS


def has_axes(x: Any) -> bool:
    """Whether ``x`` aligns by label, as a Series and a DataFrame do and an Index does not."""
    return is_pandas(x) and hasattr(x, "axes")


def with_values(like: Any, array: Any) -> Any:
    """A new pandas object with the labels of ``like``, around an array that it may keep."""
    pandas = sys.modules[PANDAS]
    if not has_axes(like):
        return pandas.Index(array, name=like.name, copy=False)
    axes = [axis.view() for axis in like.axes]  # an Index is immutable, but for its name
    if like.ndim == 1:
        result = pandas.Series(array, *axes, name=like.name, copy=False)
    else:
        result = pandas.DataFrame(array, *axes, copy=False)
    result.attrs = like.attrs
    return result


def labelled(like: Any, data: Any) -> Any:
    """``data`` with the labels of ``like``. If nothing is traced, it is pandas' own object."""
    value = folded(value_of(data))
    if isinstance(value, np.ndarray):
        return with_values(like, value.copy())
    return TracedPandas(like, data)


def as_traced_pandas(x: Any) -> TracedPandas:
    """A stand-in for any pandas object, whose methods then take traced values."""
    return x if isinstance(x, TracedPandas) else TracedPandas(x, bare(x))


def bare(x: Any) -> Any:
    """Any operand without its labels."""
    if isinstance(x, TracedPandas):
        return x._data
    if library_of(type(x)) == XARRAY:
        raise unsupported("mixing pandas and xarray")
    if not is_pandas(x):
        return operand(x)
    dtypes = set(x.dtypes) if x.ndim == 2 else {x.dtype}
    if not any(hasattr(dtype, "numpy_dtype") for dtype in dtypes):
        values = x.values  # which pandas' own s.where(c, t) and s.fillna(t) leave traced
        return values if isinstance(values, Traced) else np.asarray(x)
    if np.asarray(x.isna()).any():
        raise DTypeError(
            "pd.NA has a logic of its own, which traced arrays do not follow",
            "convert the data with .astype(float) or .to_numpy(float), which give NaN for it",
        )
    return x.to_numpy(np.result_type(*[getattr(d, "numpy_dtype", d) for d in dtypes]))


def placeholder_of(x: Any) -> Any:
    """An operand filled with ones, on which pandas can work out a result's labels and dtype."""
    if isinstance(x, TracedPandas):
        return x._placeholder
    data = bare(x)
    if not hasattr(data, "dtype"):
        return type(data)(1)
    ones = np.ones(data.shape, data.dtype)
    return with_values(x, ones) if is_pandas(x) else ones[()]


def positions_of(x: Any, start: int = 0) -> Any:
    """Each element's position in C order, in the form of an operand.

    They are floats, so that pandas can put NaN where it finds no element.
    """
    shape = x.shape if is_pandas(x) else np.shape(bare(x))
    positions = np.arange(start, start + np.prod(shape), dtype=float).reshape(shape)
    if not is_pandas(x):
        return positions[()]
    return with_values(x._placeholder if isinstance(x, TracedPandas) else x, positions)


def gathered(data: Any, positions: Any) -> Any:
    """The elements of ``data`` at some of its positions, and NaN where a position is NaN."""
    positions = np.asarray(positions, float)
    if np.array_equal(positions.ravel(), np.arange(np.size(data))):
        return np.reshape(data, positions.shape)
    flat, missing = np.reshape(data, -1), np.isnan(positions)
    if missing.any():
        gap = np.full_like(flat, np.nan, np.result_type(flat, 0.0), shape=1)
        flat, positions = np.concatenate([flat, gap]), np.where(missing, -1, positions)
    return flat[positions.astype(np.intp)]


class _PandasLabels(Wrapping):
    def __init__(self, like: Any) -> None:
        self.like = with_values(like, np.broadcast_to(False, like.shape))

    def around(self, child: Any) -> Any:
        if not isinstance(child, (Traced, np.ndarray)) or child.shape != self.like.shape:
            return child
        result = labelled(self.like, child)
        if isinstance(result, TracedPandas) and type(child) is Traced:
            result._data = child  # a write to it is a write to the original, or is refused
        return result

    def matches(self, other: object) -> bool:
        if not isinstance(other, _PandasLabels) or self.like.shape != other.like.shape:
            return False
        mine, theirs = (getattr(x.like, "axes", ()) for x in (self, other))
        return len(mine) == len(theirs) and all(a.equals(b) for a, b in zip(mine, theirs))

    def _names(self) -> str:
        like = self.like
        axes = [(axis.names, axis.dtype) for axis in getattr(like, "axes", ())]
        return repr((axes, like.name if like.ndim == 1 else None, getattr(like, "attrs", None)))

    def __hash__(self) -> int:
        return hash(self.like.shape)

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, _PandasLabels):
            return False
        return self.matches(other) and self._names() == other._names()

    def __repr__(self) -> str:
        axes = ", ".join(map(repr, getattr(self.like, "axes", ())))
        return f"{type(self.like).__name__}({axes})"


WRAPPERS[TracedPandas] = lambda x: (_PandasLabels(x._placeholder), x._data)
