"""A call of a function with a custom rule, whose arguments and results are trees."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from dualcast._backend.places import at, here, on_host, place_of, warn_via_host
from dualcast._base.errors import (
    DTypeError,
    EscapedTracerError,
    HostOnlyError,
    NoRuleError,
    ShapeError,
    TracingError,
    user_line,
)
from dualcast._base.lists import pick
from dualcast._base.trees import flatten, map_leaves
from dualcast._base.types import Value, is_complex, is_float, is_inexact
from dualcast._base.wrapper import call_user
from dualcast._control.analysis.linearity import NotLinearError
from dualcast._control.host import HostFunction, call_host
from dualcast._engine.boundary import Signature, is_array, is_weak, lower, lower_argument
from dualcast._engine.complex_pairs import flat_parts, regrouped
from dualcast._engine.guards.reach import Reach, is_atom, same
from dualcast._engine.handles import Traced, handle
from dualcast._engine.levels import known, staging, top_level
from dualcast._engine.ops.chain import cast
from dualcast._engine.ops.structure import broadcast_to, zeros
from dualcast._engine.snapshots import private
from dualcast._python.kernel import lift_call
from dualcast._python.standins import differentiable_math
from dualcast._python.values.models import CannotLift
from dualcast._transforms.arguments import complex_for_real
from dualcast._transforms.rules.declared import OnElements, RuleCall, shown
from dualcast._transforms.staging import Template, is_traced_argument, with_cells_read
from dualcast._transforms.tree_tools import stop_gradient, to_numpy

_UNKNOWN = Template.of(None)[0]


def _is_traced_setting(leaf: Any) -> bool:
    return type(leaf) not in (float, complex) and is_traced_argument(leaf)


def built(template: Template, flat: Sequence[Value], wrap: Callable[..., Any] = shown) -> Any:
    """A tree from real values, of which a complex leaf takes two."""
    return template.build(regrouped(flat, template.signatures), wrap)


def run_part(function: Callable[..., Any], *args: Any) -> Any:
    """Run a body or a rule. One on scalars may branch and call ``math``, as in a kernel."""
    try:
        return _run_part(function, *args)
    except HostOnlyError as error:
        return _run_on_host(function, args, error)
    except EscapedTracerError as error:
        # Rules run when the derivative is taken, after the trace of the function has ended.
        raise TracingError(
            "a custom rule closes over a traced value, whose transform or loop has ended",
            "pass that value to the function as an argument",
            error.where,
        ) from error


def _run_on_host(function: Callable[..., Any], args: Sequence[Any], error: Exception) -> Any:
    """Run an opaque body or rule on the host, for untraced arrays that are on a device."""
    values = [leaf._now for leaf in flatten(args)[0] if isinstance(leaf, Traced)]
    place = None if top_level(values) else place_of(values)
    if place is None:
        raise error
    warn_via_host(f"{getattr(function, '__name__', 'a rule')} needs plain arrays, and so", place)
    with at(None):
        result = call_user(function, *to_numpy(args))
    return map_leaves(lambda x: handle(place.put(lower(x))) if is_array(x) else x, result)


def _run_part(function: Callable[..., Any], *args: Any) -> Any:
    traced = [leaf for leaf in flatten(args)[0] if isinstance(leaf, Traced)]
    if not traced or any(leaf.shape for leaf in traced):
        return call_user(function, *args)
    try:
        with differentiable_math(Reach([function], importing=True)):
            return call_user(function, *args)
    except TracingError as error:
        if staging.get() is None:
            raise
        try:
            return lift_call(function, args, {})
        except CannotLift:
            raise error from None


class _OpaqueBody:
    """A function on the host, with its static arguments.

    Equal bodies make equal graphs, which share their compiled code.
    """

    def __init__(self, function: Callable[..., Any], arguments: Template) -> None:
        self.function, self.arguments = function, arguments
        self.is_scalar = not any(s.shape or is_complex(s) for s in arguments.signatures)
        self.owners = tuple(id(x) for x in (function, *arguments.static) if not is_atom(x))

    def __hash__(self) -> int:
        return id(self.function)

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, _OpaqueBody) or other.function is not self.function:
            return False
        return self.arguments.structure == other.arguments.structure and all(
            a == b if type(a) is type(b) is Signature else same(a, b)
            for a, b in zip(self.arguments.leaves, other.arguments.leaves)
        )

    def tree(self, *arrays: Any) -> Any:
        return self.function(*built(self.arguments, arrays))

    def __call__(self, *arrays: Any) -> Any:
        if self.is_scalar:
            return OnElements(self.tree)(*arrays)
        return flat_parts(Template.of(self.tree(*arrays))[1])


class TreeCall(RuleCall):
    """A call whose arguments and results are trees."""

    def __init__(
        self,
        name: str,
        function: Callable[..., Any],
        parts: Sequence[Callable[..., Any]],
        nondiff: Sequence[int],
        args: Sequence[Any],
    ) -> None:
        self.name, self.function, self.parts, self.nondiff = name, function, parts, nondiff
        args = with_cells_read(args)
        args = [stop_gradient(arg) if i in self.nondiff else arg for i, arg in enumerate(args)]
        # A Python number without a derivative stays one, so that a rule can branch on it.
        parts_of = [
            Template.of(arg, _is_traced_setting if i in nondiff else is_traced_argument)
            for i, arg in enumerate(args)
        ]
        self.arguments = Template.joined([template for template, _ in parts_of])
        self.values = flat_parts(value for _, values in parts_of for value in values)
        #: Known once the function or a rule has run.
        self.result = _UNKNOWN

    def split_args(self, args: Sequence[Any]) -> tuple[list[Any], tuple[Any, ...]]:
        """The arguments that are not differentiated, and the others."""
        flags = [i in self.nondiff for i in range(len(args))]
        return pick(args, flags), tuple(pick(args, [not flag for flag in flags]))

    def take_result(self, tree: Any) -> list[Value]:
        if self.result is not _UNKNOWN:
            structure = self.result.structure
            tree = structure.build(structure.leaves_of(tree, f"the result of {self.name}'s rule"))
        template, values = Template.of(with_cells_read(tree))
        if self.result is _UNKNOWN:
            self.result = template
        expected = self.result
        if [s.shape for s in template.signatures] != [s.shape for s in expected.signatures]:
            raise ShapeError(
                f"the rule of {self.name} gives results of shapes {[v.shape for v in values]}, and "
                f"the function {[s.shape for s in expected.signatures]}",
                "return the function's own result from the rule",
            )
        if any(is_complex(v) and not is_complex(s) for v, s in zip(values, expected.signatures)):
            raise complex_for_real(f"a result of the rule of {self.name}", "the function's")
        return flat_parts(private(cast(v, s.dtype)) for v, s in zip(values, expected.signatures))

    def body(self, *values: Value) -> Sequence[Value]:
        try:
            return self.take_result(run_part(self.function, *built(self.arguments, values)))
        except (TracingError, NoRuleError) as error:
            return self._on_host(values, error)

    def _on_host(self, values: Sequence[Value], error: Exception) -> Sequence[Value]:
        """Stage an opaque body as a host call. Unless it is scalar, a trial gives its types."""
        run, line = _OpaqueBody(self.function, self.arguments), user_line()
        if run.is_scalar:
            dtype = np.result_type(*[v.dtype for v in values if is_float(v)] or [float])
            self.result = Template.of(dtype.type(0))[0]
            return call_host(HostFunction(run, self.name, (dtype,), None, line, run.owners), values)
        rng = np.random.default_rng(0)
        samples = [
            rng.uniform(0.25, 0.75, v.shape).astype(v.dtype)
            if (k := known(v)) is None
            else on_host(k)
            for v in self.values
        ]
        try:
            with np.errstate(all="ignore"), at(None):
                outs = self.take_result(run.tree(*samples))
        except Exception:
            raise error from None
        dtypes, shapes = tuple(out.dtype for out in outs), tuple(out.shape for out in outs)
        return call_host(HostFunction(run, self.name, dtypes, shapes, line, run.owners), values)

    def derivatives(self, tree: Any, owner: Template, what: str) -> list[Value]:
        """A rule's tangents or cotangents, checked against the types of what they belong to."""
        what, results = f"the {what} from the rule of {self.name}", []
        leaves = owner.structure.spread(tree, lambda part: part is None, what)
        for leaf, like in zip(leaves, owner.leaves):
            if type(like) is not Signature or not is_inexact(like):
                continue
            value = zeros(like.type) if leaf is None else lower_argument(leaf, what)
            if value.shape != like.shape and not (
                type(leaf) in (int, float, complex) and leaf == 0
            ):
                raise ShapeError(
                    f"{what} has shape {value.shape}, and the value that it belongs to has shape "
                    f"{like.shape}",
                    "sum it over broadcast axes, or reshape it, inside the rule",
                )
            if is_complex(value) and not is_complex(like):
                raise complex_for_real(what, "the value that it belongs to")
            if not (is_inexact(value) or is_weak(leaf)):
                raise DTypeError(f"{what} is {value.dtype}", "return floating-point derivatives")
            results.append(private(broadcast_to(cast(value, like.dtype), like.shape)))
        return flat_parts(results)

    def not_linear(self, part: str, mode: str) -> NotLinearError:
        return NotLinearError(
            f"the {part} rule of {self.name} is not linear in its "
            f"{'cotangent' if part == 'bwd' else 'tangents'}, or cannot be traced, so it does not "
            f"define a derivative in {mode} mode",
            f"use mode={'reverse' if mode == 'forward' else 'forward'!r}, or write the rule as a "
            "linear function in NumPy operations",
        )


def with_floats(template: Template, floats: Sequence[Value]) -> Any:
    """A tree of derivatives: the given ones at the floats, and zero at any other number."""
    given = iter(regrouped(floats, filter(is_inexact, template.signatures)))

    def derivative(leaf: Any) -> Any:
        if type(leaf) is not Signature:
            return 0.0 if type(leaf) in (int, bool) else None
        if is_inexact(leaf):
            return shown(next(given))
        return np.broadcast_to(0.0, leaf.shape) if here.get() else np.zeros(leaf.shape)

    return template.structure.build(map(derivative, template.leaves))
