"""The gradient of a parameter that the loss did not use.

It is zero, but an optimiser must tell it from a zero that was computed: PyTorch's skip such a
parameter, with its momentum, weight decay and step count. So it keeps its selection zeros, -0.0,
where any other gradient has +0.0. The mark is in the numbers, and so passes through ``jit``, loops,
files and other processes. Scaling keeps it, and a sum has it only if every term has.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from dualcast._backend.places import Resident, here
from dualcast._base.trees import flatten
from dualcast._base.types import Value, is_inexact
from dualcast._engine.boundary import as_result, is_weak, lower
from dualcast._engine.complex_pairs import flat_parts, partwise
from dualcast._engine.handles import Traced, handle
from dualcast._engine.levels import known
from dualcast._engine.ops.chain import add, cast, select
from dualcast._engine.ops.scalar import as_seed, is_selection_zero
from dualcast._engine.state.cells import Parameter


def _on_host(value: Value) -> np.ndarray[Any, Any] | None:
    plain = known(value)
    return np.asarray(plain) if isinstance(plain, np.ndarray | np.generic) else None


def may_be_zero(value: Value) -> bool:
    """False if an element is known not to be zero, which the first one usually tells."""
    plain = _on_host(value)
    return plain is None or bool(plain.size and plain.item(0) == 0 and not plain.any())


def _marked(values: Sequence[Value]) -> Value:
    """Where all of these have a selection zero."""
    return functools.reduce(operator.and_, map(is_selection_zero, flat_parts(values)))


def if_used(
    gradient: Any, update: Callable[[], Any], current: Any, parameter: Parameter | None = None
) -> Any:
    """``update()`` if the loss used the parameter that has this gradient, and else ``current``.

    Both are trees of arrays and numbers, with one structure. An optimiser takes each parameter's
    step through this, so that one which the loss did not use stays as it is, also under ``jit``.

    Args:
        parameter: on a device, the test costs a launch and a transfer. It is skipped if no gradient
            there has ever found this parameter unused.
    """
    if here.get() is not None and parameter is not None and not parameter._was_unused:
        return update()
    value = lower(gradient)
    if not may_be_zero(value):
        return update()
    if (plain := _on_host(value)) is not None:
        return current if _marked([plain]).all() else update()
    unused = lower(np.all(handle(_marked([value]))))
    leaves, structure = flatten(update())
    return structure.build(
        as_result(select(unused, cast(lower(old), lower(new).dtype), lower(new)), is_weak(new))
        for new, old in zip(leaves, structure.leaves_of(current, "the current value"))
    )


def _takes_marks(x: Any) -> bool:
    """Whether ``x`` is floats on the host or being staged. On a device a test costs a launch."""
    if isinstance(x, Traced):
        return is_inexact(x) and type(known(x._now)) is not Resident
    return (type(x) is np.ndarray or isinstance(x, np.generic)) and is_inexact(x)


def with_marks_of(given: Sequence[Any], result: Any) -> Any:
    """``result``, computed from the gradients ``given``, with -0.0 only where all of them have it.

    Arithmetic alone gets that wrong for ``-g``, ``sum(gs)`` or ``np.zeros_like(g)``.
    """
    if result is given[0] or not all(map(_takes_marks, (result, *given))):
        return result
    if any(x.shape != result.shape for x in given) or not may_be_zero(value := lower(result)):
        return result
    unused = _marked([lower(x) for x in given])
    marked = partwise(lambda x: select(unused, as_seed(x), add(x, 0.0)), value)
    return as_result(marked, is_weak(result), fresh=True)
