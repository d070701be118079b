"""Keeps Python's meaning while a broadcast's function runs as ordinary code on traced elements.

Its ``try`` statements were written for plain numbers. They must get the exceptions that those
would raise, and must not hide the ones that only tracing does.
"""

from __future__ import annotations

import contextlib
import inspect
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from types import FrameType
from typing import Any

import numpy as np

from dualcast._base.bytecode.decode import decode
from dualcast._base.errors import DualcastError, TracingError
from dualcast._base.libraries import is_users
from dualcast._base.scopes import scoped, setting
from dualcast._base.swallowed_errors import SwallowedErrorCheck
from dualcast._engine.handles import Traced
from dualcast._engine.levels import known
from dualcast._numpy.ndarray.operators import python_operator
from dualcast._python.kernel import lift_call
from dualcast._python.operations.arithmetic import COMPARISONS, OPERATORS
from dualcast._python.values.models import CannotLift

_MAY_RAISE: dict[np.ufunc, Callable[..., Any]] = {
    **{ufunc: f for f, ufunc in map(OPERATORS.__getitem__, ("/", "//", "%", "**", "<<", ">>"))},
    np.divmod: divmod,
}
_COMPARING = {ufunc: f for f, ufunc in COMPARISONS.values()}
_PLAIN_ONLY = "compute with operators, math or NumPy, or call that code outside the transform"
#: The frame that calls the function on each element.
_caller: ContextVar[FrameType | None] = scoped("caller", None)


@contextlib.contextmanager
def as_python(caller: FrameType | None) -> Iterator[None]:
    """Run calls on traced elements, and raise afterwards if one swallowed an error of tracing."""
    try:
        with setting(python_operator, _operator), setting(_caller, caller), SwallowedErrorCheck():
            yield
    except (TypeError, ValueError, AttributeError) as error:
        if not isinstance(error, DualcastError):
            _blame_tracing(error)
        raise


def _blame_tracing(error: Exception) -> None:
    """Explain the error of other code, such as ``Fraction``, that has rejected a traced number."""
    if Traced.__name__ in str(error):
        raise TracingError(f"a traced element was refused: {error}", _PLAIN_ONLY) from error
    if isinstance(error, TypeError):
        error.add_note(f"if this is because the elements are traced, {_PLAIN_ONLY}")


def _has_handler() -> bool:
    """Whether the broadcast's function is now in code that has a ``try`` or a ``with``."""
    frame, caller = inspect.currentframe(), _caller.get()
    while caller is not None and frame is not None and frame is not caller:
        if is_users(frame) and decode(frame.f_code).handler_line is not None:
            return True
        frame = frame.f_back
    return False


def lifted(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """A built-in's result for traced numbers, with a check for what it would raise."""
    try:
        return lift_call(function, args, kwargs, _has_handler())
    except CannotLift as refusal:
        raise TracingError(
            f"the call of {function.__module__}.{function.__name__} cannot be traced: {refusal}",
            "use NumPy's function on arrays, or put the scalar code in a @dc.elementwise function",
        ) from None


def known_number(x: Traced) -> Any:
    value = known(x._now)
    return value.item() if value is not None and not value.shape else value


def _operator(ufunc: np.ufunc, a: Any, b: Any) -> Any:
    """The result for two Python numbers, of which one is traced. None if NumPy's will do."""
    inexact = ufunc in _COMPARING and any(type(x) is int and abs(x) > 2**53 for x in (a, b))
    function = _COMPARING[ufunc] if inexact else _MAY_RAISE.get(ufunc)
    if function is None:
        return None
    values = [known_number(x) if isinstance(x, Traced) else x for x in (a, b)]
    if any(value is None for value in values):
        return lifted(function, (a, b), {})
    result = function(*values)  # raises what Python raises
    if type(result) is complex and complex not in map(type, values):
        return (a + 0j) ** b
    return result if inexact else None
