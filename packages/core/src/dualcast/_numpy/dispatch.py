"""The table of NumPy functions that work on traced arrays, and what happens to the others."""

from __future__ import annotations

import functools
import inspect
import sys
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, TypeVar

import numpy as np

from dualcast._backend.places import on_host, place_of, warn_via_host
from dualcast._backend.registry import find_place
from dualcast._base.errors import (
    ArgumentError,
    DTypeError,
    DualcastError,
    HostOnlyError,
    NoRuleError,
    TracingError,
    UnknownValueError,
)
from dualcast._base.trees import flatten, map_leaves
from dualcast._base.types import NUMERIC, F, Value
from dualcast._checks.strict.operations import watched
from dualcast._control.host import no_rule
from dualcast._engine.boundary import as_result
from dualcast._engine.handles import Labelled, Traced, maybe_view
from dualcast._engine.levels import Tracer, concrete
from dualcast._engine.placement import place_for, placing
from dualcast._engine.snapshots import private
from dualcast._engine.stage import folded
from dualcast._engine.state.cells import State
from dualcast._numpy.conversion_errors import library_refusal, staying_traced
from dualcast._numpy.outputs import WIDENED_BY_OUT, returned_in, widened_for
from dualcast._numpy.promotion import holds_traced

T = TypeVar("T")

FUNCTIONS: dict[Any, Callable[..., Any]] = {}

_NO_VALUE = np._NoValue

#: Their results are integers or text, so NumPy can run them on the values and lose no derivative.
BY_VALUE: set[Any] = {
    *(np.nonzero, np.flatnonzero, np.argwhere, np.ravel_multi_index, np.ix_),
    *(np.array2string, np.array_str, np.array_repr),
}


def implements(*functions: Any) -> Callable[[F], F]:
    """Register an implementation. It declares only the parameters that it honours."""

    def register(implementation: F) -> F:
        FUNCTIONS.update(dict.fromkeys(functions, implementation))
        return implementation

    return register


def member_of(kind: type, name: str) -> Callable[[T], T]:
    """Add a method or a property to one of the engine's classes, which know nothing of NumPy."""

    def add(member: T) -> T:
        setattr(kind, name, member)
        return member

    return add


def name_of(function: Any) -> str:
    ours = vars(np).get(function.__name__) is function
    module = "numpy" if ours else getattr(function, "__module__", None)
    return f"{module}.{function.__name__}" if module else function.__name__


def unsupported_argument(function: Any, detail: str) -> NoRuleError:
    return NoRuleError(
        f"{name_of(function)} does not support this call on traced arrays: {detail}",
        "leave that argument out and get its effect with np.where, astype or assignment, or wrap "
        "the call in dc.custom_jvp",
    )


def require_choice(name: str, given: Any, choices: Collection[Any]) -> None:
    if given not in choices:
        raise ArgumentError(
            f"{name}={given!r} is not an option", f"use one of {', '.join(map(repr, choices))}"
        )


def untraced(x: Traced, conversion: str) -> Value:
    """A host copy of the array in a handle, unless that would drop a derivative."""
    value = folded(x._now)
    if not isinstance(value, Tracer) or value.dtype.kind not in "fc":
        return private(on_host(concrete(value)))
    if refusal := library_refusal():
        raise refusal
    try:
        concrete(value)
    except UnknownValueError as unknown:
        fix = f"{staying_traced(value)}; for a decision, {unknown.fix}"
        raise UnknownValueError(unknown.cause, fix) from None
    raise TracingError(
        f"{conversion} would drop the derivative of a traced value",
        f"{staying_traced(value)}; use dc.scalar_rule or dc.custom_jvp for code that needs plain "
        "values, and dc.stop_gradient(t) if no derivative is wanted",
    )


def known_argument(x: Any) -> Any:
    """An argument that decides a shape or a position, and so must be known."""
    return untraced(x, "using it as a count or a position") if isinstance(x, Traced) else x


#: Before NumPy 2.4, built-in functions have no signature. These take ``out`` by position.
_SIGNATURES: dict[Any, Any] = {
    np.dot: lambda a, b, out=None: None,
    np.concatenate: lambda arrays, axis=0, out=None, *, dtype=None, casting="same_kind": None,
}


@functools.cache
def _parameters(function: Any) -> Mapping[str, inspect.Parameter]:
    try:
        return inspect.signature(_SIGNATURES.get(function, function)).parameters
    except ValueError:  # a built-in function
        return {}


@functools.cache
def _positional_names(function: Any) -> list[str]:
    return [p.name for p in _parameters(function).values() if p.kind <= p.POSITIONAL_OR_KEYWORD]


def _with_out_named(
    function: Any, args: Sequence[Any], kwargs: Mapping[str, Any]
) -> tuple[Sequence[Any], Mapping[str, Any]]:
    """The same call, with ``out`` and all that follows it passed by keyword."""
    names = _positional_names(function)
    if "out" not in names[: len(args)] or len(args) > len(names):
        return args, kwargs
    first = names.index("out")
    return args[:first], dict(**dict(zip(names[first:], args[first:])), **kwargs)


@placing
@watched(elementwise=lambda *_: False)
def call_numpy(function: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    """Call a NumPy function on arguments among which are handles or cells."""
    if len(args) > 1:
        args, kwargs = _with_out_named(function, args, kwargs)
    args = [_contents(arg) for arg in args]
    kwargs = {
        key: value.value if key == "out" and isinstance(value, State) else _contents(value)
        for key, value in kwargs.items()
        if not (value is _NO_VALUE or (key == "out" and value is None))
    }
    implementation = FUNCTIONS.get(function)
    if implementation is None or not any(map(holds_traced, (*args, *kwargs.values()))):
        return call_on_plain_arrays(function, args, kwargs)
    if "device" in kwargs and "device" in _parameters(function):
        device = kwargs.pop("device")
        return to_device(call_numpy(function, args, kwargs), device)
    out = kwargs.pop("out", None)
    if out is not None and args and function in WIDENED_BY_OUT:
        args[0] = widened_for(out, args[0])
    elif out is not None and function is np.einsum:
        args = [widened_for(out, x) if hasattr(x, "dtype") else x for x in args]
    try:
        result = call_implementation(function, implementation, args, kwargs)
    except (NoRuleError, DTypeError) as refusal:
        result = numpy_instead(refusal, function, args, kwargs)
    return result if out is None else returned_in(out, result, name_of(function))


def to_device(x: Any, device: Any) -> Any:
    """``x`` itself if it is on the device already. A traced value cannot move."""
    if device is None or place_for([x]) is find_place(device):
        return x
    return sys.modules["dualcast"].to_device(x, device)


def call_implementation(
    function: Any,
    implementation: Callable[..., Any],
    args: Sequence[Any],
    kwargs: Mapping[str, Any],
) -> Any:
    """Call our version of ``function``, and refuse by name any argument that it does not take."""
    try:
        return implementation(*args, **kwargs)
    except DualcastError:
        raise
    except TypeError:
        if _mismatch(implementation, args, kwargs) is None:
            raise
    args, kwargs = _without_defaults(function, implementation, args, kwargs)
    if mismatch := _mismatch(implementation, args, kwargs):
        raise unsupported_argument(function, mismatch)
    return implementation(*args, **kwargs)


def _mismatch(implementation: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> str | None:
    try:
        inspect.signature(implementation).bind(*args, **kwargs)
    except TypeError as error:
        return str(error)
    return None


def _without_defaults(
    function: Any, implementation: Any, args: Sequence[Any], kwargs: Mapping[str, Any]
) -> tuple[Sequence[Any], Mapping[str, Any]]:
    """The same call without the arguments that we do not take, if they have NumPy's default."""
    theirs, ours = _parameters(function), _parameters(implementation)
    names, count = _positional_names(function), len(_positional_names(implementation))
    if count < len(args) <= len(names):
        args, kwargs = args[:count], dict(**dict(zip(names[count:], args[count:])), **kwargs)

    def is_default(name: str, value: Any) -> bool:
        default = theirs[name].default
        return type(value) is type(default) and value == default

    spare = {k for k, v in kwargs.items() if k in theirs and k not in ours and is_default(k, v)}
    return args, {key: value for key, value in kwargs.items() if key not in spare}


def numpy_instead(
    refusal: DualcastError, function: Any, args: Sequence[Any], kwargs: Mapping[str, Any]
) -> Any:
    """Run a call that we cannot trace in NumPy if its handles are all constants; else raise."""
    handles = [leaf for leaf in flatten((args, dict(kwargs)))[0] if isinstance(leaf, Traced)]
    if not all(isinstance(folded(x._now), (np.ndarray, np.generic)) for x in handles):
        raise refusal
    try:
        return call_on_plain_arrays(function, args, kwargs)
    except (TypeError, ValueError):
        raise refusal from None


def _contents(x: Any) -> Any:
    if type(x) in (list, tuple):
        return type(x)(map(_contents, x))
    if isinstance(x, Traced):
        return x
    return x._operand if isinstance(x, State) else x.values if isinstance(x, Labelled) else x


def call_on_plain_arrays(function: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    """Call NumPy's own function on the handles' values. Raises if a derivative would be lost."""
    leaves, structure = flatten((args, dict(kwargs)))
    handles = [leaf for leaf in leaves if isinstance(leaf, Traced)]
    if not handles:
        return function(*args, **kwargs)
    if function not in BY_VALUE and any(isinstance(folded(h._now), Tracer) for h in handles):
        raise no_rule(name_of(function))
    if function not in BY_VALUE and place_of(h._now for h in handles):
        raise HostOnlyError(
            f"{name_of(function)} is not supported for arrays on a device",
            "write it with supported functions, or call it on dc.to_numpy(x)",
        )
    frozen = {id(x): _frozen(x) for x in handles}
    args, kwargs = structure.build([frozen.get(id(x), x) for x in leaves])
    result = function(*args, **kwargs)
    if place := place_of(concrete(x._now) for x in handles):
        warn_via_host(name_of(function), place)
        return map_leaves(lambda y: as_result(place.put(y)) if np.ndim(y) else y, result)
    if type(result) is not np.ndarray or result.dtype.kind not in NUMERIC:
        return result
    for x in handles:
        if np.may_share_memory(result, frozen[id(x)]):
            return maybe_view(x, result)  # NumPy made a view, which we cannot follow
    return as_result(result)


def _frozen(x: Traced) -> Any:
    """Read-only, so that a function that works in place raises instead of changing a copy."""
    array = np.asarray(on_host(concrete(x._now))).view()
    array.flags.writeable = False
    return array.item() if x._weak else array
