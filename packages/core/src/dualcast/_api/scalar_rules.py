"""``scalar_rule``: an elementwise function with declared partial derivatives."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from dualcast._api.broadcast import broadcast, explain
from dualcast._api.declared import Call, OnElements
from dualcast._api.wrapper import Wrapper, require_callable
from dualcast._base.errors import ArgumentError, ShapeError, user_line
from dualcast._base.types import Value, broadcast_shapes, is_float
from dualcast._control.derived import Jvp, Vjp
from dualcast._control.host import HostFunction, call_host, no_rule
from dualcast._numpy import ufuncs
from dualcast._numpy.promotion import as_dtype, operand, result_dtype
from dualcast._ops.chain import add, cast, scale
from dualcast._ops.structure import broadcast_to, unbroadcast
from dualcast._trace.boundary import as_result, lower
from dualcast._trace.handles import handle
from dualcast._trace.levels import Tracer, top_level


def _each_element(function: Callable[..., Any], name: str, values: Sequence[Value]) -> Value:
    """A scalar function whose floats have one dtype: in a kernel if it lifts, else on the host."""
    dtype = next(value.dtype for value in values if is_float(value))
    shape = broadcast_shapes([value.shape for value in values], name)
    args = [handle(value) if isinstance(value, Tracer) else value for value in values]
    if explain(function, *args).strategy == "fused":
        result = broadcast(function, *args)
        if isinstance(result, tuple):
            raise ShapeError(
                f"{name} returned a tuple, and a scalar rule needs one number",
                "use dc.custom_jvp for a function with several results",
            )
        return broadcast_to(cast(lower(result), dtype), shape)
    opaque = HostFunction(OnElements(function), name, (dtype,), None, user_line())
    return call_host(opaque, values)[0]


class _ScalarCall(Call):
    def __init__(self, owner: _ScalarFunction) -> None:
        self.name, self.function, self.partials = owner._name, owner._function, owner._partials

    def body(self, *values: Value) -> Sequence[Value]:
        if isinstance(self.function, np.ufunc):
            outs = ufuncs.without_declared_rule(self.function, [*map(handle, values)])
            return [cast(outs[0], values[0].dtype)]
        return [_each_element(self.function, self.name, values)]

    def outputs(self, values: Sequence[Value]) -> Sequence[Value]:
        level = top_level(values)
        return self.body(*values) if level is None else self.apply(values, level)

    def _times_slope(self, k: int, t: Value, values: Sequence[Value]) -> Value:
        partial = self.partials[k]
        if partial is None:
            raise no_rule(f"argument {k} of {self.name}")
        with np.errstate(all="ignore"):
            slope = _each_element(partial, f"partial derivative {k} of {self.name}", values)
            return scale(t, add(slope, 0.0))

    def jvp(self, primals: Sequence[Value], tangents: Sequence[Value | None]) -> Jvp:
        values = [*self.outputs(primals), *primals]
        terms = [self._times_slope(k, t, values) for k, t in enumerate(tangents) if t is not None]
        return values[:1], [functools.reduce(add, terms)]

    def vjp(self, primals: Sequence[Value], active: Sequence[bool]) -> Vjp:
        values = [*self.outputs(primals), *primals]

        def pullback(cts: Sequence[Value | None]) -> list[Value | None]:
            return [
                unbroadcast(self._times_slope(k, cts[0], values), x.shape) if flag else None
                for k, (x, flag) in enumerate(zip(primals, active))
            ]

        return values[:1], [True], pullback


class _ScalarFunction(Wrapper):
    def __init__(self, function: Callable[..., Any], partials: Sequence[Any]) -> None:
        super().__init__(function, "scalar_rule")
        self._partials = tuple(partials)

    def _lift_call(self, call: Callable[..., Any], *args: Any) -> Any:
        return self(*args)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if kwargs or len(args) != len(self._partials):
            raise ArgumentError(
                f"{self._name} was called with {len(args)} positional arguments, and its rule has "
                f"{len(self._partials)} partial derivatives",
                "give scalar_rule one function (output, *inputs) for each argument, and pass the "
                "arguments by position",
            )
        operands = [operand(arg) for arg in args]
        dtype = result_dtype(operands)
        values = [as_dtype(x, dtype if dtype.kind == "f" else np.dtype(float)) for x in operands]
        if dtype.kind == "f" and not isinstance(self._function, np.ufunc):
            # An integer without a derivative may be a count or an index.
            for i, (x, partial) in enumerate(zip(operands, self._partials)):
                if partial is None and not is_float(lower(x)):
                    values[i] = lower(x)
        return as_result(_ScalarCall(self).outputs(values)[0])


def _require_partial(partial: Callable[..., Any], count: int) -> None:
    require_callable(partial, "scalar_rule")
    if not inspect.isfunction(partial):
        return
    signature = inspect.signature(partial, follow_wrapped=False)
    try:
        signature.bind(*range(count + 1))
    except TypeError:
        raise ArgumentError(
            f"a partial derivative takes {signature}, but is called with {count + 1} arguments",
            "give it the output and then every input: @dc.scalar_rule(lambda y, x: slope)",
        ) from None


def scalar_rule(*partials: Callable[..., Any] | None) -> Callable[[Callable[..., Any]], Any]:
    """Declare the derivative of an elementwise function, for every mode, strategy and backend.

    Give one partial derivative for each argument, as a scalar function of (output, *inputs), or
    None for an argument that may not be differentiated. The decorated function broadcasts over
    arrays, and its body may be opaque. Given a ufunc, the rule also covers direct calls of it.
    """
    for partial in partials:
        if partial is not None:
            _require_partial(partial, len(partials))

    def decorate(function: Callable[..., Any]) -> Callable[..., Any]:
        declared = _ScalarFunction(function, partials)
        if isinstance(function, np.ufunc):
            if (function.nin, function.nout, function.signature) != (len(partials), 1, None):
                raise ArgumentError(
                    f"{function.__name__} takes {function.nin} arguments and has {function.nout} "
                    f"results, and the rule has {len(partials)} partial derivatives",
                    "give one for each argument of an elementwise ufunc with one result",
                )
            ufuncs.UFUNC_RULES[function] = declared
        return declared

    return decorate
