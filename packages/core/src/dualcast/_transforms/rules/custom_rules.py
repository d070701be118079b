"""``custom_jvp`` and ``custom_vjp``. Each gives the other mode by transposing its linear part."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from dualcast._backend.places import Resident, on_host
from dualcast._base.errors import ArgumentError, NoRuleError, ShapeError, TracingError
from dualcast._base.lists import pick, spread
from dualcast._base.trees import flatten
from dualcast._base.types import Value, is_float, type_of
from dualcast._base.wrapper import Liftable, Recipe
from dualcast._control import derived
from dualcast._control.analysis.linearity import Degree, degrees
from dualcast._control.derived import FlatFunction
from dualcast._engine.boundary import as_result, lower
from dualcast._engine.complex_pairs import width
from dualcast._engine.handles import Traced
from dualcast._engine.interpreter import replay
from dualcast._engine.levels import Tracer, top_level
from dualcast._engine.ops.chain import add
from dualcast._engine.ops.reductions import any_
from dualcast._engine.ops.scalar import is_selection_zero
from dualcast._engine.ops.structure import zeros
from dualcast._engine.placement import portable
from dualcast._engine.snapshots import private
from dualcast._engine.stage import StageLevel
from dualcast._engine.state.cells import Frame, State
from dualcast._engine.state.interrupts import recovering
from dualcast._ir.primitive import Derivatives, Jvp, Vjp
from dualcast._modules.module import Module
from dualcast._transforms.rules.declared import shown
from dualcast._transforms.rules.tree_calls import TreeCall, built, run_part, with_floats
from dualcast._transforms.staging import Template, is_traced_argument
from dualcast._transforms.tree_tools import tree_map


def _linear_map(
    function: FlatFunction, primals: Sequence[Value], fixed: Callable[[], int] = lambda: 0
) -> FlatFunction | None:
    """``function``, staged and replayed. None unless the outputs after ``fixed()`` are linear."""
    types = [type_of(x) for x in primals if is_float(x)]
    try:
        # Values from outside stay visible to Python. Only the arguments are unknown.
        with StageLevel("a rule's test for linearity", one_off=True) as level, Frame() as frame:
            graph, captured = level.finish(function(*[level.input(t) for t in types]))
    except (TracingError, NoRuleError):
        return None
    if frame.writes().keys() - frame.born:  # a replay would not write them
        return None
    constants = [
        Degree.ZERO
        if isinstance(c, (np.ndarray, Resident)) and not on_host(c).any()
        else Degree.CONSTANT
        for c in captured
    ]
    found = degrees(graph, [Degree.LINEAR] * len(types) + constants)
    if not set(found[fixed() :]) <= {Degree.LINEAR, Degree.ZERO}:
        return None
    return lambda *args: replay(graph, [*args, *captured])


class _JvpCall(TreeCall):
    def _rule(self, primals: Sequence[Value]) -> FlatFunction:
        """The rule, from the floats' tangents to the outputs followed by their tangents."""

        def function(*tangents: Value) -> list[Value]:
            fixed, args = self.split_args(built(self.arguments, primals))
            _, dots = self.split_args(with_floats(self.arguments, tangents))
            out, out_dot = _pair(
                run_part(self.parts[0], *fixed, args, dots), f"the jvp rule of {self.name}"
            )
            outs = self.take_result(out)
            return outs + self.derivatives(out_dot, self.result, "tangent")

        return function

    def _linear(self, primals: Sequence[Value]) -> FlatFunction | None:
        return _linear_map(self._rule(primals), primals, lambda: width(self.result.signatures))

    def jvp(self, primals: Sequence[Value], tangents: Derivatives) -> Jvp:
        floats = [is_float(x) for x in primals]
        linear = self._linear(primals)
        if linear is None:
            results = self._rule(primals)(
                *[add(t, 0.0) for t in derived.filled(tangents, primals, floats)]
            )
            dots: Derivatives = results
        else:  # as its own derivative, a linear map keeps the selection zeros
            results, dots = derived.jvp_flat(linear, _origin(primals), pick(tangents, floats))
        count = width(self.result.signatures)
        return results[:count], spread(dots[count:], map(is_float, results[:count]))

    def vjp(self, primals: Sequence[Value], active: Sequence[bool]) -> Vjp:
        floats = [is_float(x) for x in primals]
        linear = self._linear(primals)
        if linear is None:
            self.jvp(primals, [None] * len(primals))  # any error of the rule's own comes first
            raise self.not_linear("jvp", "reverse")
        results, _, pull = derived.vjp_flat(linear, _origin(primals), pick(active, floats))
        outs = results[: width(self.result.signatures)]
        live = [is_float(out) for out in outs]
        return outs, live, lambda cts: spread(pull([*[None] * len(outs), *pick(cts, live)]), floats)


def _origin(values: Sequence[Value]) -> list[Value]:
    return [zeros(type_of(x)) for x in values if is_float(x)]


def _pair(result: Any, what: str) -> tuple[Any, Any]:
    if not isinstance(result, (tuple, list)) or len(result) != 2:
        raise ShapeError(
            f"{what} returned {flatten(result)[1]}, not a pair",
            "return (result, tangent) from a jvp rule, and (result, residuals) from fwd",
        )
    return result[0], result[1]


class _VjpCall(TreeCall):
    def _forward(self, primals: Sequence[Value]) -> tuple[list[Value], FlatFunction]:
        """The outputs, and the map from their floats' cotangents to those of the float operands."""
        args = built(self.arguments, primals)
        out, residuals = _pair(run_part(self.parts[0], *args), f"the fwd rule of {self.name}")
        outs = self.take_result(out)
        template, kept = Template.of(residuals, is_traced_argument)
        kept = [private(value) for value in kept]

        def backward(*cts: Value) -> list[Value]:
            fixed, _ = self.split_args(built(self.arguments, primals) if self.nondiff else ())
            found = run_part(
                self.parts[1], *fixed, template.build(kept, shown), with_floats(self.result, cts)
            )
            count = len(args) - len(fixed)
            if not isinstance(found, (tuple, list)) or len(found) != count:
                raise ShapeError(
                    f"the bwd rule of {self.name} returned {flatten(found)[1]}, "
                    f"not a tuple of {count}",
                    "return one cotangent for each argument: (g,) for a single one",
                )
            whole = tuple(spread(found, [i not in self.nondiff for i in range(len(args))]))
            return self.derivatives(whole, self.arguments, "cotangent")

        return outs, backward

    def vjp(self, primals: Sequence[Value], active: Sequence[bool]) -> Vjp:
        outs, backward = self._forward(primals)
        live, floats = [is_float(out) for out in outs], [is_float(x) for x in primals]

        def pullback(cts: Derivatives) -> list[Value | None]:
            given = derived.filled(cts, outs, live)
            if any(isinstance(ct, Tracer) or any_(is_selection_zero(ct)) for ct in given):
                linear = _linear_map(backward, given)
                if linear is not None:  # as its own derivative, it keeps the selection zeros
                    found = derived.jvp_flat(linear, _origin(outs), pick(cts, live))[1]
                    return spread(found, floats)
            return spread(backward(*[add(ct, 0.0) for ct in given]), floats)

        return outs, live, pullback

    def jvp(self, primals: Sequence[Value], tangents: Derivatives) -> Jvp:
        outs, backward = self._forward(primals)
        linear, origin = _linear_map(backward, outs), _origin(outs)
        if linear is None:
            backward(*origin)  # any error of the rule's own comes first
            raise self.not_linear("bwd", "forward")
        pull = derived.vjp_flat(linear, origin, [True] * len(origin))[2]
        return outs, spread(pull(pick(tangents, map(is_float, primals))), map(is_float, outs))


class _Declared(Liftable):
    _call_type: type[TreeCall]
    _definition: str

    def __init__(self, f: Callable[..., Any], nondiff_argnums: int | Sequence[int] = ()) -> None:
        super().__init__(f, type(self).__name__)
        self._nondiff = tuple(np.atleast_1d(nondiff_argnums).tolist())
        self._parts: tuple[Callable[..., Any], ...] = ()

    def _recipe(self) -> Recipe:
        return type(self), (self._function, self._nondiff), self._parts

    def __setstate__(self, parts: tuple[Callable[..., Any], ...]) -> None:
        self._parts = parts

    def _call_in_kernel(self, call: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        return self(*args, **kwargs)

    @recovering
    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        leaves = flatten((args, kwargs))[0]
        if not any(isinstance(leaf, (Traced, State, Module)) for leaf in leaves):
            return portable(self._function)(*args, **kwargs)
        args = tuple(self._positional(args, kwargs))
        if not all(-len(args) <= i < len(args) for i in self._nondiff):
            raise ArgumentError(
                f"nondiff_argnums {self._nondiff} does not fit {len(args)} arguments",
                "count positions from 0",
            )
        nondiff = [i % len(args) for i in self._nondiff]
        call = self._call_type(self._name, self._function, self._parts, nondiff, args)
        # A module's parameters are not among the values, but must not slip past the rule.
        held = [lower(p) for x in leaves if isinstance(x, Module) for p in x.parameters().values()]
        level = top_level(call.values + held)
        if level is None:
            return run_part(self._function, *built(call.arguments, call.values))
        if not self._parts:
            raise NoRuleError(
                f"{self._name} is a {self._who} function without a rule",
                f"call {self._name}.{self._definition}",
            )
        outs = call.apply(call.values, level)
        call.values = []  # cached graphs keep the call as their rule, and must not keep its arrays
        return built(call.result, outs, as_result)

    def _positional(self, args: Sequence[Any], kwargs: dict[str, Any]) -> Sequence[Any]:
        """All arguments by position, defaults too, as the rules take them."""
        if not kwargs and not getattr(self._function, "__defaults__", None):
            return args
        bound = inspect.signature(self._function).bind(*args, **kwargs)
        bound.apply_defaults()
        if bound.kwargs:
            raise ArgumentError(
                f"{self._name} has a custom rule, and takes {list(bound.kwargs)} by keyword only",
                "make them positional, or close over them",
            )
        return bound.args


class custom_jvp(_Declared):
    """Decorator: a function whose forward derivative is declared with :meth:`defjvp`.

    Reverse mode comes by transposing the rule, which must be linear in the tangents.

    Args:
        nondiff_argnums: arguments that have no derivative. The rule gets them first.
    """

    _call_type, _definition = _JvpCall, "defjvp(rule)"

    def defjvp(self, rule: Callable[..., Any]) -> Callable[..., Any]:
        """Set ``rule(primals, tangents) -> (result, tangent)``. Usable as a decorator."""
        self._parts = (rule,)
        return rule

    def defjvps(self, *rules: Callable[..., Any] | None) -> None:
        """Set one ``rule(tangent, result, *primals) -> tangent`` for each argument, or None."""
        if self._nondiff:
            raise ArgumentError("defjvps does not go with nondiff_argnums", "use defjvp")

        def rule(primals: Sequence[Any], tangents: Sequence[Any]) -> tuple[Any, Any]:
            if len(rules) != len(primals):
                raise ArgumentError(
                    f"defjvps got {len(rules)} rules for {len(primals)} arguments",
                    "give one for each argument, with None where the derivative is zero",
                )
            out = self(*primals)
            terms = [part(t, out, *primals) for part, t in zip(rules, tangents) if part]
            return out, tree_map(lambda *ts: sum(ts[1:], ts[0]), *terms) if terms else None

        self.defjvp(rule)


class custom_vjp(_Declared):
    """Decorator: a function whose reverse derivative is declared with :meth:`defvjp`.

    Forward mode comes by transposing ``bwd``, and raises if that is not linear in the cotangent.

    Args:
        nondiff_argnums: arguments that have no derivative. ``bwd`` gets them first.
    """

    _call_type, _definition = _VjpCall, "defvjp(fwd, bwd)"

    def defvjp(self, fwd: Callable[..., Any], bwd: Callable[..., Any]) -> None:
        """Set ``fwd(*args) -> (result, residuals)`` and ``bwd(residuals, cotangent) -> tuple``."""
        self._parts = (fwd, bwd)
