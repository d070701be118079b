"""``root``: a solution of equations, with the derivative that the equations give it."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Callable, Sequence
from typing import Any

from dualcast._backend.places import on_host
from dualcast._base.errors import DTypeError, NoRuleError, ShapeError, StateError, TracingError
from dualcast._base.trees import map_leaves
from dualcast._base.types import Value, is_complex, is_inexact
from dualcast._base.wrapper import call_user, liftable, require_callable
from dualcast._checks.root_residuals import is_rounding
from dualcast._engine.boundary import Signature
from dualcast._engine.complex_pairs import flat_parts, regrouped
from dualcast._engine.guards.reach import Reach
from dualcast._engine.levels import innermost, top_level
from dualcast._engine.ops.higher_order import all_sum
from dualcast._engine.placement import placing
from dualcast._engine.state.cells import Frame
from dualcast._python.interpreter.nested_transforms import LiftedCallback
from dualcast._python.standins import differentiable_math
from dualcast._transforms.root.implicit import implicit
from dualcast._transforms.staging import Template, stage_function, with_cells_read


def root(residual: Callable[..., Any], x: Any, *args: Any) -> Any:
    """``x``, with the implicit derivative that ``residual(x, *args) == 0`` gives it.

    It does not solve the equations, and raises if ``x`` is far from doing so. However ``x`` was
    found, that has no part in the derivative, which is in ``args`` and in all that ``residual``
    captures, to any order. Where the Jacobian in ``x`` is singular, it is NaN or infinite.

    Args:
        residual: a pure function, whose result has as many numbers as ``x``.
        x: a number, an array or a tree of them.
    """
    # The lifter reads this line too. In a closure, the arguments may be anything that it models.
    return _root(lambda unknowns: residual(unknowns, *args), x, residual)


@liftable
@placing
def _root(equations: Callable[[Any], Any], x: Any, residual: Any) -> Any:
    require_callable(residual, "root")
    template, values = Template.of(_as_floats(x), lambda leaf: True)
    _require_floats(template.signatures, "x")
    if innermost.get() is None and top_level(values) is None:
        with Frame() as frame:
            misses = _as_floats(call_user(equations, template.build(values)))
            result, outs = Template.of(misses, lambda leaf: True)
        _require_system(template, result, bool(frame.writes().keys() - frame.born))
        if top_level(outs) is None:  # a Dual made by hand needs no transform
            if not all(is_rounding(miss).all() for miss in map(on_host, outs)):
                # Only the slopes can tell what is small, and plain numbers need not have any.
                with contextlib.suppress(TracingError, NoRuleError):
                    _solution(equations, template, values, residual)
            return template.build(values)
    return template.build(_solution(equations, template, values, residual))


def _solution(
    equations: Callable[[Any], Any], template: Template, values: list[Value], residual: Any
) -> list[Value]:
    with differentiable_math(
        Reach([] if type(residual) is LiftedCallback else [equations], importing=True)
    ):
        staged = stage_function(
            lambda unknowns: _as_floats(equations(unknowns)),
            template,
            "root",
            examples=values,
            is_traced=lambda leaf: True,
        )
    _require_system(template, staged.result, bool(staged.writes))
    if all_sum in staged.graph.primitives:
        raise NoRuleError(
            "the residual of a root takes a sum over processes, so no process has its Jacobian",
            "take the sums before root, and pass them in",
        )
    unknowns = flat_parts(values)
    if _count(template.signatures):
        unknowns = implicit(staged.graph, unknowns, staged.operands(values)[len(unknowns) :])
    return regrouped(unknowns, values)


def _as_floats(tree: Any) -> Any:
    return map_leaves(lambda x: float(x) if type(x) is int else x, with_cells_read(tree))


def _count(leaves: Sequence[Signature]) -> int:
    return sum(math.prod(leaf.shape) * (1 + is_complex(leaf)) for leaf in leaves)


def _require_floats(leaves: Sequence[Signature], what: str) -> None:
    for leaf in leaves:
        if not is_inexact(leaf):
            raise DTypeError(
                f"root needs floats, but {what} holds {leaf.dtype}",
                "write an equation a == b as a - b, and convert x with x.astype(float)",
            )


def _require_system(unknowns: Template, result: Template, writes: bool) -> None:
    if writes:
        raise StateError(
            "the residual of a root writes to a cell or draws random numbers",
            "draw the numbers first and pass them in, and put modules in eval() mode",
        )
    _require_floats(result.signatures, "the residual's result")
    counts = _count(result.signatures), _count(unknowns.signatures)
    if counts[0] != counts[1]:
        found, wanted = (
            ", ".join(str(leaf.type) for leaf in tree.signatures) or "nothing"
            for tree in (result, unknowns)
        )
        raise ShapeError(
            f"root got {counts[0]} real equations for {counts[1]} real unknowns: the residual "
            f"returned {found}, and x is {wanted}",
            "return one number for each in x, without summing them; if x is the same for all "
            "elements of the arguments, pass np.broadcast_to(x, shape)",
        )
