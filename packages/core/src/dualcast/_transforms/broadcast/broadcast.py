"""``broadcast``: calls a function on each element in C order, as a fused kernel where it can."""

from __future__ import annotations

import functools
import math
import types
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal, TypeAlias, overload

import numpy as np

from dualcast._backend.places import placed
from dualcast._backend.registry import backend_of
from dualcast._base.errors import ArgumentError, DTypeError, TracingError, warn_slow
from dualcast._base.tracebacks import shorten
from dualcast._base.types import NUMERIC, Value, type_of
from dualcast._base.wrapper import Liftable, Recipe, liftable
from dualcast._checks.marks import without_branch_marks
from dualcast._compiler.program import kernel_source
from dualcast._engine.boundary import as_result
from dualcast._engine.levels import Tracer, known
from dualcast._engine.placement import portable
from dualcast._engine.stage import trace_closed
from dualcast._engine.state.interrupts import recovering
from dualcast._numpy.labels.calls import call_elementwise
from dualcast._numpy.labels.libraries import library_of
from dualcast._python.kernel import BoundKernel, lift
from dualcast._python.values.failures import (
    KernelLimitError,
    NoResultError,
    take_failure,
    with_index,
)
from dualcast._python.values.models import CannotLift
from dualcast._transforms.broadcast import sequential
from dualcast._transforms.broadcast.elements import Arguments

Strategy: TypeAlias = Literal["auto", "fused", "sequential"]

#: From this many elements on, a Python call for each is slow enough to warn about.
LARGE = 1000
_MOST_WARNED = 1024
_warned: set[tuple[Any, str, str | None]] = set()


def broadcast(f: Callable[..., Any], *args: Any, strategy: Strategy = "auto") -> Any:
    """Call ``f`` on each element of the arguments, broadcast together, in C order.

    Args:
        f: a function of NumPy scalars. A tuple result gives a tuple of arrays.
        args: arrays, or lists of numbers. Lists of arrays give a list of results. Anything else,
            such as a Python number or a string, is passed to every call as it is.
        strategy: ``"fused"`` compiles a pure ``f`` to one kernel, and raises if it cannot.
            ``"sequential"`` calls ``f`` in Python. ``"auto"`` fuses where it can.
    """
    try:
        return _run_by_label(f, args, {}, _checked(strategy))
    except Exception as error:
        shorten(error)
        raise


liftable(broadcast, "broadcast")


class Elementwise(Liftable):
    """A scalar function that broadcasts itself over its arguments."""

    _lift_as = "broadcast"

    def __init__(self, function: Callable[..., Any], strategy: Strategy = "auto") -> None:
        super().__init__(_callable(function), "elementwise")
        self._strategy = _checked(strategy)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        try:
            return _run_by_label(self._function, args, kwargs, self._strategy)
        except Exception as error:
            shorten(error)
            raise

    def __get__(self, instance: Any, owner: type | None = None) -> Elementwise:
        if instance is None:
            return self
        return type(self)(types.MethodType(self._function, instance), self._strategy)

    def _recipe(self) -> Recipe:
        return functools.partial(elementwise, strategy=self._strategy), (self._function,)

    def __repr__(self) -> str:
        return f"elementwise({self._function!r})"


@overload
def elementwise(f: Callable[..., Any], *, strategy: Strategy = ...) -> Elementwise: ...
@overload
def elementwise(*, strategy: Strategy = ...) -> Callable[[Callable[..., Any]], Elementwise]: ...
def elementwise(f: Callable[..., Any] | None = None, *, strategy: Strategy = "auto") -> Any:
    """The decorator form of :func:`broadcast`, for functions and methods."""
    if f is None:
        return functools.partial(elementwise, strategy=_checked(strategy))
    return Elementwise(f, strategy)


class Plan:
    """How a broadcast would run: its ``strategy``, and the ``reason`` for it."""

    def __init__(
        self,
        strategy: str,
        reason: str,
        lifted: BoundKernel | None = None,
        arrays: Sequence[Value] = (),
    ) -> None:
        self.strategy, self.reason = strategy, reason
        self._kernel = lifted and lifted.kernel
        operands = [*(lifted.captured if lifted else ()), *arrays]
        self._types = [type_of(x) for x in operands]
        self._backend = backend_of([x for x in map(known, operands) if x is not None])

    @property
    def graph(self) -> str:
        """The lifted function, as a graph of scalar operations. Empty if it is not fused."""
        return str(without_branch_marks(self._kernel.graph)) if self._kernel else ""

    @functools.cached_property
    def source(self) -> str:
        """The text of the kernel that the backend is given. Empty if there is none."""
        if self._kernel is None:
            return ""
        return kernel_source(trace_closed(self._kernel.apply, self._types), self._backend)

    def __repr__(self) -> str:
        return f"{self.strategy}: {self.reason}\n{self.source}".rstrip()


@recovering
def explain(f: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Plan:
    """The plan for ``broadcast(f, *args)``. It does not call ``f``."""
    function, strategy = _unwrapped(f, "auto")
    arguments = Arguments(function, args, kwargs)
    lifted = _lifted(arguments)
    if isinstance(lifted, CannotLift):
        return Plan("sequential", str(lifted))
    if strategy == "sequential":
        return Plan("sequential", "that strategy was asked for")
    return Plan("fused", "the function is pure", lifted, list(arguments.arrays.values()))


def _checked(strategy: Any) -> Strategy:
    if strategy not in ("auto", "fused", "sequential"):
        raise ArgumentError(
            f"there is no strategy {strategy!r}", 'use "auto", "fused" or "sequential"'
        )
    return strategy


def _callable(f: Any) -> Callable[..., Any]:
    if not callable(f):
        raise DTypeError(
            f"a broadcast needs a function, and was given a {type(f).__name__}",
            "pass the function first: dc.broadcast(f, x)",
        )
    return f


def _unwrapped(f: Any, strategy: Strategy) -> tuple[Callable[..., Any], Strategy]:
    while isinstance(f, Elementwise):
        f, strategy = f._function, f._strategy if strategy == "auto" else strategy
    return _callable(f), strategy


def _lifted(arguments: Arguments) -> BoundKernel | CannotLift:
    if arguments.lists:
        return CannotLift("its arguments are lists of arrays")
    for array in arguments.arrays.values():
        if array.dtype.kind not in NUMERIC:
            return CannotLift(f"its elements have dtype {array.dtype}")
    return lift(arguments.function, arguments.given, arguments.dtypes, arguments.names)


def _run_by_label(f: Any, args: Sequence[Any], kwargs: Mapping[str, Any], how: Strategy) -> Any:
    """:func:`_run`, with pandas and xarray objects aligned by label."""
    if not any(map(library_of, map(type, (*args, *kwargs.values())))):
        return _run(f, args, kwargs, how)
    return call_elementwise(lambda *xs, **named: _run(f, xs, named, how), args, kwargs)


@portable
def _run(f: Any, args: Sequence[Any], kwargs: Mapping[str, Any], strategy: Strategy) -> Any:
    function, strategy = _unwrapped(f, strategy)
    arguments = Arguments(function, args, kwargs)
    lifted = _lifted(arguments)
    if isinstance(lifted, CannotLift):
        return _without_kernel(arguments, lifted, strategy)
    if strategy == "sequential" or (strategy == "auto" and _is_one_plain_call(arguments, lifted)):
        try:
            return sequential.over_elements(arguments, lifted)
        except TracingError:
            # Python cannot branch under jit, nor take float() of a traced number. A kernel can,
            # and the function is pure, so starting it again has no effect.
            pass
    try:
        outs = lifted.kernel.apply(*map(placed, lifted.captured), *arguments.arrays.values())
    except Exception as error:
        python_error = _as_in_python(error, arguments, lifted)
        if python_error is error:
            raise
        if python_error is not None:
            raise python_error from None
        if strategy == "fused" or not all(known(x) is not None for x in arguments.arrays.values()):
            raise
    else:
        return lifted.kernel.structure.build([as_result(out, fresh=True) for out in outs])
    _warn_once(arguments, CannotLift("one element needs more range than a kernel has"))
    return sequential.over_elements(arguments, lifted)


def _is_one_plain_call(arguments: Arguments, lifted: BoundKernel) -> bool:
    """Whether there is a single element and nothing is traced, so compiling would not pay."""
    values = (*arguments.arrays.values(), *lifted.captured)
    return not arguments.shape and all(isinstance(x, (np.ndarray, np.generic)) for x in values)


def _as_in_python(
    error: Exception, arguments: Arguments, lifted: BoundKernel
) -> BaseException | None:
    """The exception with Python's message and traceback. None if Python raises nothing."""
    failure = take_failure(error)
    if isinstance(error, KernelLimitError):
        return None
    if isinstance(error, NoResultError):
        return error
    if failure is None or failure.report != lifted.kernel.report:
        return error
    if any(isinstance(value, Tracer) for value in lifted.captured):
        return error
    try:
        with np.errstate(all="ignore"):
            arguments.call(dict(zip(arguments.arrays, failure.elements)))
    except Exception as raised:
        return with_index(raised, failure.place)
    return None


def _without_kernel(arguments: Arguments, refusal: CannotLift, strategy: Strategy) -> Any:
    if strategy == "fused":
        raise TracingError(
            f"this function cannot be fused: {refusal.reason}",
            'make it a pure function of numbers, or leave strategy at "auto"',
            refusal.where,
        )
    if arguments.lists:
        return sequential.over_lists(arguments)
    if strategy == "auto":
        _warn_once(arguments, refusal)
    try:
        return sequential.over_elements(arguments, None)
    except TracingError as error:
        error.add_note(f"the function ran as Python, and not as a fused kernel, because {refusal}")
        raise


def _warn_once(arguments: Arguments, refusal: CannotLift) -> None:
    size, function = math.prod(arguments.shape), arguments.function
    key = getattr(function, "__code__", type(function)), refusal.reason, refusal.where
    if size >= LARGE and key not in _warned:
        if len(_warned) >= _MOST_WARNED:
            _warned.clear()
        _warned.add(key)
        warn_slow(
            f"broadcast is calling a function {size} times in Python, because {refusal}. Make it "
            'a pure function of numbers, or pass strategy="sequential" to accept this.'
        )
