"""Indexing of pandas objects. pandas indexes an array of positions, and we gather from those."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from dualcast._engine.handles import ArrayLike, Traced, handle
from dualcast._engine.levels import known
from dualcast._numpy.dispatch import untraced
from dualcast._numpy.labels.libraries import unsupported
from dualcast._numpy.labels.pandas_objects import (
    METHODS,
    PROPERTIES,
    TracedPandas,
    bare,
    gathered,
    is_pandas,
    labelled,
    positions_of,
    slices_are_views,
    with_values,
)
from dualcast._numpy.promotion import as_dtype, result_dtype, value_of


def known_key(key: Any) -> Any:
    """A key without traced values. It decides the result's labels, so it must be known."""
    if type(key) in (tuple, list):
        return type(key)(map(known_key, key))
    if type(key) is slice:
        return slice(*map(known_key, (key.start, key.stop, key.step)))
    if isinstance(key, TracedPandas):
        return with_values(key._placeholder, known_key(key._data))
    if isinstance(key, ArrayLike):
        return untraced(handle(value_of(key)), "using it as a label")[()]
    return key


def _rearranged(x: TracedPandas, rearrange: Callable[[Any], Any]) -> Any:
    positions = rearrange(positions_of(x))
    data = gathered(x._data, positions)
    if not is_pandas(positions):
        return data[()]
    result = labelled(positions, data)
    if isinstance(result, TracedPandas) and slices_are_views():
        x._may_share = result._may_share = True
    return result


class _Indexer:
    """``x.loc``, ``x.iloc``, ``x.at`` or ``x.iat``; or ``x`` itself, for the name None."""

    def __init__(self, name: str | None, x: TracedPandas) -> None:
        self._name, self._x = name, x

    def _on(self, positions: Any) -> Any:
        return positions if self._name is None else getattr(positions, self._name)

    def _resolved(self, key: Any) -> Any:
        if type(key) is tuple:
            return tuple(map(self._resolved, key))
        return key(self._x) if callable(key) else key

    def _is_element(self, key: Any) -> bool:
        """Whether a key gives the position of one element, which may then be traced."""
        items = key if type(key) is tuple else (key,)
        whole = [type(i) is int or (isinstance(i, Traced) and i.dtype.kind in "iu") for i in items]
        if self._name not in ("iloc", "iat") or len(items) != self._x.ndim or not all(whole):
            return False
        return not any(map(np.ndim, items))

    def __getitem__(self, key: Any) -> Any:
        key = self._resolved(key)
        if self._is_element(key):
            return self._x._data[key]
        return _rearranged(self._x, lambda positions: self._on(positions)[known_key(key)])

    def __setitem__(self, key: Any, value: Any) -> None:
        x, key, new = self._x, self._resolved(key), bare(value)
        if (result_dtype([new]).kind == "b") != (x._data.dtype.kind == "b"):
            raise unsupported("mixing booleans and numbers in one object")
        dtype = result_dtype([x._data, new])
        if self._is_element(key):
            like, data = x._placeholder, x._data.astype(dtype)
            data[key] = new
        elif self._name in (None, "loc") and _is_unknown_mask(key) and not np.ndim(new):
            like, data = x._placeholder, bare(x.mask(key, new, axis=0))
        else:
            like = positions_of(x)
            self._on(like)[known_key(key)] = positions_of(value, start=x.size)
            parts = [np.reshape(handle(as_dtype(part, dtype)), -1) for part in (x._data, new)]
            data = gathered(np.concatenate(parts), like)
        x._update(like, data, overwrite=True)


def _is_unknown_mask(key: Any) -> bool:
    mask = key._data if isinstance(key, TracedPandas) else key
    return isinstance(mask, Traced) and mask.dtype.kind == "b" and known(mask._now) is None


def _selection_method(name: str) -> Callable[..., Any]:
    def method(x: TracedPandas, *args: Any, **kwargs: Any) -> Any:
        named = {key: known_key(value) for key, value in kwargs.items()}
        return _rearranged(x, operator.methodcaller(name, *known_key(args), **named))

    return method


METHODS |= {name: _selection_method(name) for name in ("head", "tail", "take", "xs", "squeeze")}
METHODS["transpose"] = _selection_method("transpose")
METHODS["__getitem__"] = lambda x, key: _Indexer(None, x)[key]
METHODS["__setitem__"] = lambda x, key, value: _Indexer(None, x).__setitem__(key, value)
PROPERTIES |= {name: functools.partial(_Indexer, name) for name in ("loc", "iloc", "at", "iat")}
PROPERTIES["T"] = METHODS["transpose"]
