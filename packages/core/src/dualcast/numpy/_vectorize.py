"""``vectorize``, which here is ``dc.elementwise``."""

from __future__ import annotations

import functools
import re
from collections.abc import Callable, Collection
from typing import Any

import numpy as np

from dualcast._base.errors import ArgumentError, DTypeError, ShapeError
from dualcast._base.types import broadcast_shapes
from dualcast._base.wrapper import Recipe
from dualcast._engine.boundary import as_result
from dualcast._engine.levels import innermost
from dualcast._engine.placement import portable
from dualcast._numpy.arrays.manipulation import stack
from dualcast._numpy.labels.libraries import library_of
from dualcast._numpy.promotion import holds_traced, value_of
from dualcast._numpy.views import broadcast_to
from dualcast._transforms.broadcast.broadcast import Elementwise

Function = Callable[..., Any]
_OPERANDS = r"\((?:\w+(?:,\w+)*)?\)(?:,\((?:\w+(?:,\w+)*)?\))*"


def vectorize(
    pyfunc: Function | None = None,
    otypes: Any = None,
    doc: str | None = None,
    excluded: Collection[Any] | None = None,
    cache: bool = False,
    signature: str | None = None,
) -> Any:
    """``dc.elementwise(pyfunc)``, with NumPy's options.

    Args:
        otypes: the dtypes of the results. By default all return sites promote together.
        excluded: the positions and names of the arguments that every call gets whole.
        cache: saves NumPy a second call for the first element, which numbers never need here.
        signature: such as ``"(m,n),(n)->(m)"``, for a function of arrays, which is then called
            in a Python loop.
    """
    if pyfunc is None:
        return lambda function: vectorize(function, otypes, doc, excluded, cache, signature)
    dtypes = None if otypes is None else [np.dtype(code) for code in otypes]
    if any(dtype.kind not in "biufc" for dtype in dtypes or ()):
        return np.vectorize(pyfunc, otypes, doc, excluded, cache, signature)
    spread: Any = _Vectorized if signature is None else _with_signature(signature)
    result: Any = _with_excluded(pyfunc, excluded, spread) if excluded else spread(pyfunc)
    if dtypes is not None:
        result = _with_otypes(result, dtypes)
    result.pyfunc, result.__doc__ = pyfunc, doc or pyfunc.__doc__
    return result


class _Vectorized(Elementwise):
    """As in NumPy, a list or a Series is an array, and outside transforms it may hold objects."""

    def _recipe(self) -> Recipe:
        return vectorize, (self._function,)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        args, kwargs = tuple(map(_as_array, args)), {k: _as_array(x) for k, x in kwargs.items()}
        try:
            return super().__call__(*args, **kwargs)
        except DTypeError as error:
            if innermost.get() is not None or "not a number" not in error.cause:
                raise
        # Like NumPy's, this calls the function twice for the first element.
        return np.vectorize(self._function, cache=True)(*args, **kwargs)


def _as_array(x: Any) -> Any:
    if not isinstance(x, (list, tuple)) and not library_of(type(x)):
        return x
    return as_result(value_of(x)) if holds_traced(x) else np.array(x)


def _with_excluded(function: Function, excluded: Collection[Any], spread: Function) -> Function:
    @functools.wraps(function, updated=())
    def call(*args: Any, **kwargs: Any) -> Any:
        places = [i for i in range(len(args)) if i not in excluded]
        slots = tuple(places.index(i) if i in places else None for i in range(len(args)))
        whole = tuple(None if i in places else x for i, x in enumerate(args))
        fixed = {name: kwargs.pop(name) for name in list(kwargs) if name in excluded}
        target = functools.partial(function, **fixed) if fixed else function

        def on_elements(*elements: Any, **named: Any) -> Any:
            values = [x if slot is None else elements[slot] for slot, x in zip(slots, whole)]
            return target(*values, **named)

        return spread(on_elements)(*[args[i] for i in places], **kwargs)

    return call


def _with_otypes(function: Function, dtypes: list[Any]) -> Function:
    @functools.wraps(function, updated=())
    @portable
    def call(*args: Any, **kwargs: Any) -> Any:
        result = function(*args, **kwargs)
        results = result if isinstance(result, tuple) else (result,)
        if len(results) != len(dtypes):
            raise ArgumentError(
                f"otypes names {len(dtypes)} results, and the function gave {len(results)}",
                "give one dtype for each result",
            )
        converted = tuple(np.astype(as_result(value_of(x)), d) for x, d in zip(results, dtypes))
        return converted if isinstance(result, tuple) else converted[0]

    return call


def _with_signature(signature: str) -> Callable[[Function], Function]:
    spelt = "".join(signature.split())
    if not re.fullmatch(f"{_OPERANDS}->{_OPERANDS}", spelt):
        raise ArgumentError(f"cannot read the signature {signature!r}", "write '(m,n),(n)->(m)'")
    inputs, outputs = (
        [re.findall(r"\w+", core) for core in re.findall(r"\(.*?\)", side)]
        for side in spelt.split("->")
    )

    def spread(function: Function) -> Function:
        @functools.wraps(function, updated=())
        @portable
        def call(*args: Any, **kwargs: Any) -> Any:
            lengths: dict[str, int] = {}
            given = [*args, *kwargs.values()]
            leads = _leading_shapes(signature, given, inputs, lengths)
            shape = broadcast_shapes(leads, "vectorize")
            if 0 in shape:
                raise ShapeError("vectorize got no elements", "test for the empty case first")
            arrays = [
                broadcast_to(x, shape + tuple(map(lengths.get, core)))
                for x, core in zip(given, inputs)
            ]
            rows = []
            for index in np.ndindex(shape):
                parts = [as_result(value_of(x[index])) for x in arrays]
                row = function(*parts[: len(args)], **dict(zip(kwargs, parts[len(args) :])))
                rows.append(row if isinstance(row, tuple) else (row,))
                if any(_leading_shapes(signature, rows[-1], outputs, lengths)):
                    raise _mismatch(signature, rows[-1])
            results = [stack(column) for column in zip(*rows)]
            results = [x.reshape(shape + x.shape[1:]) for x in results]
            return tuple(results) if len(results) > 1 else results[0]

        return call

    return spread


def _leading_shapes(
    signature: str, arrays: Any, cores: list[list[str]], lengths: dict[str, int]
) -> list[tuple[int, ...]]:
    """The shapes before the core axes, whose lengths are checked against ``lengths`` or noted."""
    shapes = [value_of(x).shape for x in arrays]
    fits = len(shapes) == len(cores) and all(
        len(shape) >= len(core)
        and all(lengths.setdefault(name, n) == n for name, n in zip(core[::-1], shape[::-1]))
        for shape, core in zip(shapes, cores)
    )
    if not fits:
        raise _mismatch(signature, arrays)
    return [shape[: len(shape) - len(core)] for shape, core in zip(shapes, cores)]


def _mismatch(signature: str, arrays: Any) -> ShapeError:
    shapes = ", ".join(str(value_of(x).shape) for x in arrays)
    return ShapeError(
        f"arrays of shapes {shapes} do not fit the signature {signature!r}",
        "axes with the same name must be equally long",
    )
