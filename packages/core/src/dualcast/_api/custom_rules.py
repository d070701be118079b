"""``custom_jvp`` and ``custom_vjp``. Each gives the other mode by transposing its linear part."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from dualcast._api.compiling import is_traced_argument
from dualcast._api.declared import Call, on_elements, shown
from dualcast._api.staging import Template
from dualcast._api.tree_tools import stop_gradient
from dualcast._api.wrapper import Wrapper, call_user
from dualcast._base.errors import (
    ArgumentError,
    DTypeError,
    NoRuleError,
    ShapeError,
    TracingError,
    user_line,
)
from dualcast._base.lists import pick, spread
from dualcast._base.trees import Structure, flatten, map_leaves
from dualcast._base.types import ArrayType, Value, is_float, type_of
from dualcast._control import derived
from dualcast._control.derived import Flat, Jvp, Vjp
from dualcast._control.host import HostFunction, call_host
from dualcast._control.linearity import Degree, NotLinearError, degrees
from dualcast._interp.interpreter import replay
from dualcast._interp.stage import StageLevel
from dualcast._lift import CannotLift, differentiable_math, lift_call
from dualcast._ops.chain import add, cast
from dualcast._ops.scalar import is_selection_zero
from dualcast._ops.structure import broadcast_to, zeros
from dualcast._trace.boundary import Signature, is_weak, lower_argument
from dualcast._trace.cells import State
from dualcast._trace.handles import Traced
from dualcast._trace.levels import Tracer, known, staging, top_level
from dualcast._trace.snapshots import private

_UNKNOWN = Template.of(None)[0]


def _run_part(function: Callable[..., Any], *args: Any) -> Any:
    """Run a body or a rule. One on scalars may branch and call ``math``, as in a kernel."""
    traced = [leaf for leaf in flatten(args)[0] if isinstance(leaf, Traced)]
    if not traced or any(leaf.shape for leaf in traced):
        return call_user(function, *args)
    try:
        with differentiable_math(function):
            return call_user(function, *args)
    except TracingError as error:
        if staging.get() is None:
            raise
        try:
            return lift_call(function, *args)
        except CannotLift:
            raise error from None


def _linear_map(
    function: Flat, types: Sequence[ArrayType], fixed: Callable[[], int]
) -> Flat | None:
    """``function`` as a replay of its steps, if it is linear after its first ``fixed()`` outputs."""
    try:
        # Values from outside stay visible to Python. Only the arguments are unknown.
        with StageLevel("the test of a custom rule for linearity", one_off=True) as level:
            graph, captured = level.finish(function(*[level.input(t) for t in types]))
    except (TracingError, NoRuleError):
        return None
    constants = [
        Degree.ZERO if isinstance(c, np.ndarray) and not c.any() else Degree.CONSTANT
        for c in captured
    ]
    found = degrees(graph, [Degree.LINEAR] * len(types) + constants)
    if not set(found[fixed() :]) <= {Degree.LINEAR, Degree.ZERO}:
        return None
    return lambda *args: replay(graph, [*args, *captured])


class _TreeCall(Call):
    """A call whose arguments and results are trees."""

    def __init__(self, owner: _Declared, args: Sequence[Any]) -> None:
        self.function, self.parts, self.nondiff = owner._function, owner._parts, owner._nondiff
        args = [map_leaves(lambda x: x.value if isinstance(x, State) else x, arg) for arg in args]
        args = [stop_gradient(arg) if i in self.nondiff else arg for i, arg in enumerate(args)]
        self.arguments, values = Template.of(tuple(args), is_traced_argument)
        #: Known once the function or a rule has run.
        self.result = _UNKNOWN
        super().__init__(owner._name, values)

    def split_args(self, args: Sequence[Any]) -> tuple[list[Any], tuple[Any, ...]]:
        """The arguments that are not differentiated, and the others."""
        flags = [i in self.nondiff for i in range(len(args))]
        return pick(args, flags), tuple(pick(args, [not flag for flag in flags]))

    def take_result(self, tree: Any) -> list[Value]:
        template, values = Template.of(tree)
        if self.result is _UNKNOWN:
            self.result = template
        expected = self.result
        if [s.shape for s in template.signatures] != [s.shape for s in expected.signatures]:
            raise ShapeError(
                f"the rule of {self.name} gives results of shapes {[v.shape for v in values]}, and "
                f"the function {[s.shape for s in expected.signatures]}",
                "return the function's own result from the rule",
            )
        return [private(cast(value, s.dtype)) for value, s in zip(values, expected.signatures)]

    def body(self, *values: Value) -> Sequence[Value]:
        try:
            return self.take_result(_run_part(self.function, *self.arguments.build(values, shown)))
        except (TracingError, NoRuleError) as error:
            return self._on_host(values, error)

    def _on_host(self, values: Sequence[Value], error: Exception) -> Sequence[Value]:
        """An opaque body. That of a scalar function gives one float; any other is tried once."""

        def run(*arrays: Any) -> Any:
            return self.function(*self.arguments.build(arrays, shown))

        if not any(value.shape for value in values):
            dtype = np.result_type(*[v.dtype for v in values if is_float(v)] or [float])
            self.result = Template.of(dtype.type(0))[0]
            return call_host(
                HostFunction(on_elements(run), self.name, (dtype,), None, user_line()), values
            )
        rng = np.random.default_rng(0)
        samples = [
            rng.uniform(0.25, 0.75, v.shape).astype(v.dtype) if (k := known(v)) is None else k
            for v in self.values
        ]
        try:
            with np.errstate(all="ignore"):
                outs = self.take_result(run(*samples))
        except Exception:
            raise error from None
        dtypes, shapes = tuple(out.dtype for out in outs), tuple(out.shape for out in outs)
        flat = lambda *arrays: Template.of(run(*arrays))[1]
        return call_host(HostFunction(flat, self.name, dtypes, shapes, user_line()), values)

    def derivatives(
        self, tree: Any, structure: Structure, leaves: Sequence[Any], what: str
    ) -> list[Value]:
        """A rule's tangents or cotangents, checked against the types of what they belong to."""
        what, results = f"the {what} from the rule of {self.name}", []
        for leaf, like in zip(_leaves_or_none(tree, structure, what), leaves):
            if type(like) is not Signature or not is_float(like):
                continue
            value = zeros(like.type) if leaf is None else lower_argument(leaf, what)
            if value.shape != like.shape and not (type(leaf) in (int, float) and leaf == 0):
                raise ShapeError(
                    f"{what} has shape {value.shape}, and the value that it belongs to has shape "
                    f"{like.shape}",
                    "sum it over broadcast axes, or reshape it, inside the rule",
                )
            if not (is_float(value) or is_weak(leaf)):
                raise DTypeError(f"{what} is {value.dtype}", "return floating-point derivatives")
            results.append(private(broadcast_to(cast(value, like.dtype), like.shape)))
        return results

    def not_linear(self, part: str, mode: str) -> NotLinearError:
        return NotLinearError(
            f"the {part} rule of {self.name} is not linear in its "
            f"{'cotangent' if part == 'bwd' else 'tangents'}, or cannot be traced, so it does not "
            f"define a derivative in {mode} mode",
            f"use mode={'reverse' if mode == 'forward' else 'forward'!r}, or write the rule as a "
            "linear function in NumPy operations",
        )


def _leaves_or_none(tree: Any, structure: Structure, what: str) -> list[Any]:
    """As ``leaves_of``, where None may stand for a whole argument."""
    if tree is None or not structure.children:
        return [None] * len(structure.paths()) if tree is None else structure.leaves_of(tree, what)
    parts = structure.top().leaves_of(tree, what)
    return [
        x
        for part, child in zip(parts, structure.children)
        for x in _leaves_or_none(part, child, what)
    ]


def _with_floats(template: Template, floats: Sequence[Value]) -> Any:
    """A tree of derivatives: the given ones at the floats, and zero at any other number."""
    given = iter(floats)
    return template.structure.build(
        (shown(next(given)) if is_float(x) else np.zeros(x.shape))
        if type(x) is Signature
        else 0.0
        if type(x) in (int, bool)
        else None
        for x in template.leaves
    )


class _JvpCall(_TreeCall):
    def _rule(self, primals: Sequence[Value]) -> Flat:
        """From the floats' tangents to the outputs and then their floats' tangents."""

        def function(*tangents: Value) -> list[Value]:
            fixed, args = self.split_args(self.arguments.build(primals, shown))
            _, dots = self.split_args(_with_floats(self.arguments, tangents))
            out, out_dot = _pair(
                _run_part(self.parts[0], *fixed, args, dots), f"the jvp rule of {self.name}"
            )
            outs = self.take_result(out)
            return outs + self.derivatives(
                out_dot, self.result.structure, self.result.leaves, "tangent"
            )

        return function

    def _linear(self, primals: Sequence[Value]) -> Flat | None:
        types = [type_of(x) for x in primals if is_float(x)]
        return _linear_map(self._rule(primals), types, lambda: len(self.result.signatures))

    def jvp(self, primals: Sequence[Value], tangents: Sequence[Value | None]) -> Jvp:
        floats = [is_float(x) for x in primals]
        linear = self._linear(primals)
        if linear is None:
            results = self._rule(primals)(
                *[add(t, 0.0) for t in derived.filled(tangents, primals, floats)]
            )
            dots: Sequence[Value | None] = results
        else:  # as its own derivative, a linear map keeps the selection zeros
            results, dots = derived.jvp_flat(linear, _origin(primals), pick(tangents, floats))
        count = len(self.result.signatures)
        return results[:count], spread(dots[count:], map(is_float, results[:count]))

    def vjp(self, primals: Sequence[Value], active: Sequence[bool]) -> Vjp:
        floats = [is_float(x) for x in primals]
        linear = self._linear(primals)
        if linear is None:
            self.jvp(primals, [None] * len(primals))  # any error of the rule's own comes first
            raise self.not_linear("jvp", "reverse")
        results, _, pull = derived.vjp_flat(linear, _origin(primals), pick(active, floats))
        outs = results[: len(self.result.signatures)]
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


class _VjpCall(_TreeCall):
    def _forward(self, primals: Sequence[Value]) -> tuple[list[Value], Flat]:
        """The outputs, and the map from their floats' cotangents to those of the float operands."""
        args = self.arguments.build(primals, shown)
        out, residuals = _pair(_run_part(self.parts[0], *args), f"the fwd rule of {self.name}")
        outs = self.take_result(out)
        template, kept = Template.of(residuals, is_traced_argument)
        kept = [private(value) for value in kept]

        def backward(*cts: Value) -> list[Value]:
            fixed, _ = self.split_args(self.arguments.build(primals, shown) if self.nondiff else ())
            found = _run_part(
                self.parts[1], *fixed, template.build(kept, shown), _with_floats(self.result, cts)
            )
            count = len(args) - len(fixed)
            if not isinstance(found, (tuple, list)) or len(found) != count:
                raise ShapeError(
                    f"the bwd rule of {self.name} returned {flatten(found)[1]}, not a tuple of {count}",
                    "return one cotangent for each argument: (g,) for a single one",
                )
            whole = tuple(spread(found, [i not in self.nondiff for i in range(len(args))]))
            return self.derivatives(
                whole, self.arguments.structure, self.arguments.leaves, "cotangent"
            )

        return outs, backward

    def vjp(self, primals: Sequence[Value], active: Sequence[bool]) -> Vjp:
        outs, backward = self._forward(primals)
        live, floats = [is_float(out) for out in outs], [is_float(x) for x in primals]

        def pullback(cts: Sequence[Value | None]) -> list[Value | None]:
            given = derived.filled(cts, outs, live)
            if any(isinstance(ct, Tracer) or is_selection_zero(ct).any() for ct in given):
                linear = _linear_map(backward, [*map(type_of, given)], lambda: 0)
                if linear is not None:  # as its own derivative, it keeps the selection zeros
                    return spread(
                        derived.jvp_flat(linear, _origin(outs), pick(cts, live))[1], floats
                    )
            return spread(backward(*[add(ct, 0.0) for ct in given]), floats)

        return outs, live, pullback

    def jvp(self, primals: Sequence[Value], tangents: Sequence[Value | None]) -> Jvp:
        outs, backward = self._forward(primals)
        linear = _linear_map(backward, [type_of(out) for out in outs if is_float(out)], lambda: 0)
        if linear is None:
            backward(*_origin(outs))  # any error of the rule's own comes first
            raise self.not_linear("bwd", "forward")
        origin = _origin(outs)
        pull = derived.vjp_flat(linear, origin, [True] * len(origin))[2]
        return outs, spread(pull(pick(tangents, map(is_float, primals))), map(is_float, outs))


class _Declared(Wrapper):
    _call_type: type[_TreeCall]
    _definition: str

    def __init__(self, f: Callable[..., Any], nondiff_argnums: Sequence[int] = ()) -> None:
        super().__init__(f, type(self).__name__)
        self._nondiff = tuple(nondiff_argnums)
        self._parts: tuple[Callable[..., Any], ...] = ()

    def _lift_call(self, call: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        return self(*args, **kwargs)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if not any(isinstance(leaf, (Traced, State)) for leaf in flatten((args, kwargs))[0]):
            return self._function(*args, **kwargs)
        call = self._call_type(self, self._positional(args, kwargs))
        if top_level(call.values) is None:
            return self._function(*call.arguments.build(call.values, shown))
        if not self._parts:
            raise NoRuleError(
                f"{self._name} is a {self._who} function without a rule",
                f"call {self._name}.{self._definition}",
            )
        outs = call.apply()
        return call.result.build(outs)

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
