"""What every transformed function has in common."""

from __future__ import annotations

import functools
import sys
import types
from collections.abc import Callable
from typing import Any, ClassVar, Literal, TypeAlias

from dualcast._base.errors import ArgumentError, DualcastError
from dualcast._base.float_warnings import blaming_callers
from dualcast._base.swallowed_errors import SwallowedErrorCheck
from dualcast._base.types import F

#: A callable and its arguments, and then any state, as ``__reduce__`` gives them.
Recipe: TypeAlias = tuple[Any, ...]
#: How the lifter treats a call of a :class:`Liftable`, or of a function marked by :func:`liftable`.
LiftAs: TypeAlias = Literal[
    "unwrapped",  # it lifts the wrapped function instead
    "broadcast",  # the same, and makes the result a NumPy scalar
    "hook",  # it runs the object's ``_call_in_kernel``
    "transform",  # it runs the function itself, on handles of numbers and on lifted functions
]


def require_callable(function: Any, who: str) -> None:
    if not callable(function):
        raise ArgumentError(
            f"{who} needs a function, and got a {type(function).__name__}",
            f"pass the function itself, not its result: {who}(f)(x), not {who}(f(x))",
        )


class Wrapper:
    """A callable that stands for a user's function: it has its name, and works as a method."""

    def __init__(self, function: Callable[..., Any], who: str) -> None:
        require_callable(function, who)
        functools.update_wrapper(self, function, updated=())
        self._function, self._who = function, who

    @property
    def _name(self) -> str:
        return str(getattr(self._function, "__name__", type(self._function).__name__))

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        raise NotImplementedError

    def __get__(self, instance: Any, owner: type | None = None) -> Any:
        return self if instance is None else types.MethodType(self, instance)

    def _recipe(self) -> Recipe:
        """The public call that recreates it. Pickles store that, and not this private class."""
        raise NotImplementedError

    def __reduce__(self) -> str | Recipe:
        # A decorator took the function's name, so the function cannot be pickled by that name.
        name = getattr(self, "__qualname__", "")
        found: Any = sys.modules.get(self.__module__)
        for part in name.split("."):
            found = getattr(found, part, None)
        return name if found is self else self._recipe()

    def __repr__(self) -> str:
        return f"{self._who}({self._name})"


class Liftable(Wrapper):
    """A transformed function that the lifter can call from a scalar function, as it fuses that."""

    _lift_as: ClassVar[LiftAs] = "hook"

    def _call_in_kernel(self, call: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        """The call on handles of numbers. ``call(f, *args, **kwargs)`` lifts a call of ``f``."""
        return call(self._function, *args, **kwargs)


class LiftableGradient(Liftable):
    """The lifter makes it again around the lifted function, so that equal ones share a kernel.

    It passes on the arguments that it does not differentiate unseen, so they may be anything.
    """

    def _options(self) -> str:
        """What tells two gradients of one function apart."""
        raise NotImplementedError

    def _around(self, function: Callable[..., Any]) -> LiftableGradient:
        """The same transform of another function."""
        raise NotImplementedError


def liftable(function: F, how: LiftAs = "transform") -> F:
    """Mark one of dualcast's functions as one that the lifter can call."""
    vars(function)["_lift_as"] = how
    return function


def call_user(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Call a function that is being transformed."""
    try:
        with SwallowedErrorCheck(), blaming_callers():
            return function(*args, **kwargs)
    except ValueError as error:
        # For ndarray[i] = t, NumPy replaces our error with one about sequences.
        if isinstance(error.__cause__, DualcastError) and "with a sequence" in str(error):
            raise _detached_cause(error) from None
        raise
    except SystemError as error:  # compiled code, such as SciPy's brentq, ran on past our error
        if isinstance(error.__cause__, DualcastError):
            raise _detached_cause(error) from None
        raise


def _detached_cause(error: Any) -> BaseException:
    """The cause, which will have ``error`` as its context, and must not form a cycle with it."""
    cause, error.__cause__ = error.__cause__, None
    return cause.with_traceback(error.__traceback__)
