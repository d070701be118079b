"""``scalar_rule``: an elementwise function with declared partial derivatives."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from dualcast._base.errors import ArgumentError, DTypeError, ShapeError, user_line
from dualcast._base.lists import pick
from dualcast._base.types import (
    ArrayType,
    Value,
    broadcast_shapes,
    complex_dtype,
    is_complex,
    is_inexact,
    real_dtype,
    type_of,
)
from dualcast._base.wrapper import Liftable, Recipe, require_callable
from dualcast._control.host import HostFunction, call_host, no_rule
from dualcast._engine.boundary import as_result, lower
from dualcast._engine.complex_pairs import flat_parts, paired, regrouped, width
from dualcast._engine.handles import handle
from dualcast._engine.levels import Tracer, top_level
from dualcast._engine.ops.chain import add, cast
from dualcast._engine.ops.complexes import conj, real, scaled, whole_derivatives
from dualcast._engine.ops.structure import broadcast_to, unbroadcast
from dualcast._engine.state.interrupts import recovering
from dualcast._ir.primitive import Derivatives, Jvp, Vjp
from dualcast._numpy.promotion import as_dtype, operand, result_dtype
from dualcast._numpy.ufuncs import table
from dualcast._transforms.arguments import complex_for_real
from dualcast._transforms.broadcast.broadcast import broadcast, explain
from dualcast._transforms.rules.declared import OnElements, RuleCall


def _at_precision(result: Value, values: Sequence[Value]) -> Value:
    """A result, real or complex, at the precision of the arguments."""
    dtype = real_dtype(next(value.dtype for value in values if is_inexact(value)))
    return cast(result, complex_dtype(dtype) if is_complex(result) else dtype)


def _each_element(function: Callable[..., Any], name: str, values: Sequence[Value]) -> Value:
    """A scalar function at one precision: in a kernel if it lifts, else on the host."""
    shape = broadcast_shapes([value.shape for value in values], name)
    args = [handle(value) if isinstance(value, Tracer) else value for value in values]
    if explain(function, *args).strategy == "fused":
        result = broadcast(function, *args)
        if isinstance(result, tuple):
            raise ShapeError(
                f"{name} returned a tuple, and a scalar rule needs one number",
                "use dc.custom_jvp for a function with several results",
            )
        return broadcast_to(_at_precision(lower(result), values), shape)
    dtype = np.result_type(*[value.dtype for value in values if is_inexact(value)])
    opaque = HostFunction(OnElements(function), name, (dtype,), None, user_line(), (id(function),))
    return call_host(opaque, values)[0]


class _ScalarCall(RuleCall):
    """Its flat values are real. The partial derivatives get the complex ones whole."""

    def __init__(self, owner: _ScalarFunction, types: Sequence[ArrayType]) -> None:
        self.types = types
        self.name, self.function, self.partials = owner._name, owner._function, owner._partials

    def body(self, *flat: Value) -> Sequence[Value]:
        values = regrouped(flat, self.types)
        if isinstance(self.function, np.ufunc):
            outs = table.without_declared_rule(self.function, [*map(handle, values)])
            return flat_parts([_at_precision(outs[0], values)])
        return flat_parts([_each_element(self.function, self.name, values)])

    def output(self, flat: Sequence[Value]) -> Value:
        level = top_level(flat)
        outs = self.body(*flat) if level is None else self.apply(flat, level)
        return paired(*outs) if len(outs) == 2 else outs[0]

    def _slope(self, k: int, values: Sequence[Value]) -> Value:
        partial = self.partials[k]
        if partial is None:
            raise no_rule(f"argument {k} of {self.name}")
        if is_complex(values[1 + k]) and not is_complex(values[0]):
            raise DTypeError(
                f"{self.name} is a real function of a complex number, so it has no complex "
                "derivative for a scalar rule to give",
                "use dc.custom_jvp, or pass z.real and z.imag as two arguments",
            )
        name = f"partial derivative {k} of {self.name}"
        slope = _each_element(partial, name, values)
        if is_complex(slope) and not is_complex(values[0]):
            raise complex_for_real(name, "the function")
        return slope

    def jvp(self, primals: Sequence[Value], tangents: Derivatives) -> Jvp:
        out = self.output(primals)
        values = [out, *regrouped(primals, self.types)]
        with np.errstate(all="ignore"):
            terms = [
                scaled(t, cast(self._slope(k, values), out.dtype))
                for k, t in enumerate(whole_derivatives(tangents, self.types))
                if t is not None
            ]
            return flat_parts([out]), flat_parts([functools.reduce(add, terms)])

    def vjp(self, primals: Sequence[Value], active: Sequence[bool]) -> Vjp:
        out = self.output(primals)
        values = [out, *regrouped(primals, self.types)]
        owners = [k for k, x in enumerate(self.types) for _ in range(width([x]))]
        wanted = dict.fromkeys(pick(owners, active))
        # Now, since what a partial derivative closes over may change before the backward pass.
        with np.errstate(all="ignore"):
            slopes = {k: self._slope(k, values) for k in wanted if self.partials[k] is not None}

        def pullback(cts: Derivatives) -> list[Value | None]:
            (ct,) = whole_derivatives(cts, [out])
            results: list[Value | None] = []
            for k, x in enumerate(values[1:]):
                if k not in wanted:
                    results += [None] * width([x])
                    continue
                slope = slopes[k] if k in slopes else self._slope(k, values)  # which refuses
                with np.errstate(all="ignore"):
                    term = unbroadcast(scaled(ct, conj(slope)), x.shape)
                results += flat_parts([term if is_complex(x) else real(term)])
            return results

        return flat_parts([out]), [True] * width([out]), pullback


class _ScalarFunction(Liftable):
    def __init__(self, function: Callable[..., Any], partials: Sequence[Any]) -> None:
        super().__init__(function, "scalar_rule")
        self._partials = tuple(partials)

    def _recipe(self) -> Recipe:
        # A ufunc's rule holds for the whole process, and loading or copying must not replace it.
        if isinstance(self._function, np.ufunc):
            return _Decorator(self._partials), (functools.partial(self._function),), self._function
        return _Decorator(self._partials), (self._function,)

    def __setstate__(self, ufunc: np.ufunc) -> None:
        super().__init__(ufunc, self._who)

    def _call_in_kernel(self, call: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        return self(*args, **kwargs)

    @recovering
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
        floats = real_dtype(dtype) if dtype.kind in "fc" else np.dtype(float)
        values = [as_dtype(x, dtype if _is_complex(x) else floats) for x in operands]
        if dtype.kind in "fc" and not isinstance(self._function, np.ufunc):
            # An integer without a derivative may be a count or an index.
            for i, (x, partial) in enumerate(zip(operands, self._partials)):
                if partial is None and not is_inexact(lower(x)):
                    values[i] = lower(x)
        return as_result(_ScalarCall(self, [*map(type_of, values)]).output(flat_parts(values)))


def _is_complex(x: Any) -> bool:
    return type(x) is complex or (hasattr(x, "dtype") and is_complex(x))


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


class _Decorator:
    def __init__(self, partials: Sequence[Any]) -> None:
        self._partials = partials

    def __reduce__(self) -> Recipe:
        return scalar_rule, tuple(self._partials)

    def __call__(self, function: Callable[..., Any]) -> Callable[..., Any]:
        declared, count = _ScalarFunction(function, self._partials), len(self._partials)
        if isinstance(function, np.ufunc):
            if (function.nin, function.nout, function.signature) != (count, 1, None):
                raise ArgumentError(
                    f"{function.__name__} takes {function.nin} arguments and has {function.nout} "
                    f"results, and the rule has {count} partial derivatives",
                    "give one for each argument of an elementwise ufunc with one result",
                )
            table.UFUNC_RULES[function] = declared
        return declared


def scalar_rule(*partials: Callable[..., Any] | None) -> Callable[[Callable[..., Any]], Any]:
    """Declare the derivative of an elementwise function, for every mode, strategy and backend.

    Give one partial derivative for each argument, as a scalar function of ``(output, *inputs)``,
    or None for an argument that may not be differentiated. The decorated function broadcasts over
    arrays, and its body may be opaque. Given a ufunc, the rule also covers direct calls of it.
    For a complex argument the function must be holomorphic, and the rule gives its derivative.
    """
    for partial in partials:
        if partial is not None:
            _require_partial(partial, len(partials))
    return _Decorator(partials)
