"""The sequential strategy: one ordinary Python call for each element, in C order."""

from __future__ import annotations

import contextlib
import copy
import inspect
import itertools
import math
from collections.abc import Iterable, Iterator, Sequence
from types import FrameType
from typing import Any

import numpy as np

from dualcast._backend.places import Resident, on_host, placed
from dualcast._backend.registry import owner_of
from dualcast._base.errors import DTypeError, ShapeError
from dualcast._base.scopes import fork_lock
from dualcast._base.trees import LEAF, Structure, flatten
from dualcast._base.types import NUMERIC, PYTHON_NUMBERS, ArrayType, DType, Shape, Value, is_complex
from dualcast._engine.boundary import as_result, is_array, is_weak, lower
from dualcast._engine.guards.reach import Reach
from dualcast._engine.handles import Traced, handle
from dualcast._engine.levels import Tracer, innermost
from dualcast._engine.ops.structure import broadcast_to, reshape_to, slice_, stacked
from dualcast._engine.state.cells import State
from dualcast._numpy.promotion import as_dtype
from dualcast._python.interpreter.results import float_dtype, result_dtype
from dualcast._python.kernel import BoundKernel
from dualcast._python.standins import asks_for_types, differentiable_math, reaches_transform
from dualcast._python.unfused import as_python
from dualcast._python.values.failures import with_index
from dualcast._transforms.broadcast.elements import Arguments

_COMPLEX = (complex, np.complexfloating)


def _stream(array: Value, shape: Shape) -> Iterator[Any]:
    """An array's elements, broadcast and in C order."""
    if isinstance(array, (np.ndarray, np.generic, Resident)):
        return iter(np.broadcast_to(on_host(array), shape).flat)
    flat = reshape_to(broadcast_to(array, shape), (math.prod(shape),))
    return (as_result(slice_(flat, key=(i,)), fresh=True) for i in range(flat.shape[0]))


def _math_for(
    arguments: Arguments, others: Iterable[Any], no_kernel: bool
) -> contextlib.AbstractContextManager[Arguments]:
    """A context that yields the call to make, with ``math`` differentiable if anything is traced.

    A function that has a kernel can fall back on it, so it is not searched for inner transforms.
    """
    values = [*arguments.given, *arguments.arrays.values(), *others]
    given = enumerate(arguments.given)
    whole = [x for i, x in given if i not in arguments.arrays and i not in arguments.lists]
    traced = innermost.get() is not None or any(isinstance(x, (Tracer, Traced)) for x in values)
    if not traced and not (no_kernel and reaches_transform(arguments.function, *whole)):
        return contextlib.nullcontext(arguments)
    return _on_traced(inspect.currentframe().f_back, arguments, whole)  # type: ignore[union-attr]


@contextlib.contextmanager
def _on_traced(
    caller: FrameType | None, arguments: Arguments, whole: Sequence[Any]
) -> Iterator[Arguments]:
    reach = Reach([arguments.function, *whole], importing=True)
    if asks_for_types(reach):  # adapted code is told the type that an element stands for
        with fork_lock:
            from dualcast._python.adapt.hooks import adapted, require_supported_python
        require_supported_python()
        arguments = copy.copy(arguments)
        arguments.function = adapted(arguments.function)
    with differentiable_math(reach), as_python(caller):
        yield arguments


def _calls(arguments: Arguments, streams: dict[int, Iterator[Any]], shape: Shape) -> Iterator[Any]:
    for index in itertools.product(*map(range, shape)):
        try:
            result = arguments.call({position: next(s) for position, s in streams.items()})
        except StopIteration as error:  # it must not be taken for the end of the elements
            raise RuntimeError("the broadcast function raised StopIteration") from error
        except Exception as error:
            with_index(error, index)
            raise
        yield result


def over_lists(arguments: Arguments) -> list[Any]:
    """Call the function on the items of lists of arrays, together."""
    lists = {position: arguments.given[position] for position in arguments.lists}
    shapes = [(len(items),) for items in lists.values()]
    shape = max(shapes)
    if min(shapes) != shape or arguments.shape not in ((), (1,), shape):
        listed = " and ".join(str(length) for (length,) in shapes)
        arrays = f", and arrays of shape {arguments.shape}" if arguments.shape else ""
        raise ShapeError(
            f"broadcast was given lists of length {listed}{arrays}",
            "give the lists one length; pass list(a) for the rows of an array, or let the "
            "function close over an array that every call needs whole",
        )
    streams = {position: iter(list(items)) for position, items in lists.items()}
    streams |= {position: _stream(x, shape) for position, x in arguments.arrays.items()}
    with _math_for(arguments, itertools.chain(*lists.values()), True) as call:
        return list(_calls(call, streams, shape))


def over_elements(arguments: Arguments, lifted: BoundKernel | None) -> Any:
    """Call the function on each element. The results get the lifted function's dtypes, if any."""
    shape, rows = arguments.shape, []
    structure = lifted.kernel.structure if lifted else None
    streams = {position: _stream(x, shape) for position, x in arguments.arrays.items()}
    with _math_for(arguments, lifted.captured if lifted else (), lifted is None) as call:
        for result in _calls(call, streams, shape):
            leaves, structure = _leaves(result, structure)
            rows.append(list(map(_kept, leaves)))
    dtypes: Sequence[DType]
    if lifted and not any(_outgrows(row, lifted.kernel.types) for row in rows):
        dtypes = [out.dtype for out in lifted.kernel.types]
    else:
        floats = float_dtype([x.dtype for x in arguments.arrays.values()])
        dtypes = [_dtype_seen(column, floats) for column in zip(*rows)] if rows else [floats]
    columns = zip(*rows) if rows else itertools.repeat(())
    return (structure or LEAF).build([_joined(c, d, shape) for d, c in zip(dtypes, columns)])


def _outgrows(row: Sequence[Any], types: Sequence[ArrayType]) -> bool:
    """Whether ``**`` has given a complex result where the kernel has a real one."""
    return any(isinstance(x, _COMPLEX) and not is_complex(t) for x, t in zip(row, types))


def _leaves(result: Any, expected: Structure | None) -> tuple[list[Any], Structure]:
    leaves, structure = flatten(result)
    if expected is not None and structure != expected:
        raise ShapeError(
            f"the broadcast function returned {expected} for one element and {structure} for "
            "another",
            "return the same number of values on every path, and do not fall off the end",
        )
    return leaves, structure


def _kept(leaf: Any) -> Any:
    """A snapshot of a result, which later calls cannot change."""
    if type(leaf) in PYTHON_NUMBERS or isinstance(leaf, np.number):
        return leaf
    if isinstance(leaf, State):
        return _kept(leaf.value)
    if isinstance(leaf, Traced):
        return handle(leaf._now, leaf._weak)
    if isinstance(leaf, (np.ndarray, *PYTHON_NUMBERS, np.bool_)):
        return np.array(leaf)
    if is_array(leaf) and (owner_of(type(leaf)) or leaf.dtype.kind in NUMERIC):
        return handle(lower(leaf))
    raise DTypeError(
        f"the broadcast function returned a {type(leaf).__name__}, not a number",
        "return a number or a tuple of numbers, or use a list comprehension",
    )


def _dtype_seen(column: Sequence[Any], floats: DType) -> DType:
    strong = {x.dtype for x in column if not is_weak(x)}
    weak = {
        np.dtype(x.dtype if isinstance(x, Traced) else type(x)).kind for x in column if is_weak(x)
    }
    return result_dtype(list(strong), weak, floats)


def _joined(column: Sequence[Any], dtype: DType, shape: Shape) -> Any:
    shapes = {getattr(x, "shape", ()) for x in column} or {()}
    if len(shapes) > 1:
        raise ShapeError(
            f"the broadcast function returned arrays of shapes {sorted(shapes)}",
            "return one shape for every element, or pass a list of arrays to get a list",
        )
    if any(isinstance(x, Traced) for x in column):
        joined = stacked([as_dtype(x, dtype) for x in column])
    else:
        joined = placed(np.array(column, dtype))
    return as_result(reshape_to(joined, shape + shapes.pop()), fresh=True)
