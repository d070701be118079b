"""Replays a recording with a random tangent, to see whether a derivative is only a convention.

A mark counts only on elements that *move*: those whose tangent is not a selection zero. A tie in a
comparison is then a fault at once, since Python may have branched on it. A kink, or a slope that is
NaN, is one only if the result depends on that element, which one sweep of a tape tells at the end.
"""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np

from dualcast._base.errors import StrictError
from dualcast._base.types import Value, is_float
from dualcast._checks import marks
from dualcast._checks.signs import LARGEST_TOLERANCE, Kind
from dualcast._control.deferred_errors import Failure
from dualcast._control.unrolling import STEPS
from dualcast._engine.interpreter import replay
from dualcast._engine.levels import Level, PrimalTracer, bind, concrete
from dualcast._engine.ops.chain import Scalar, add, convert
from dualcast._engine.ops.higher_order import all_sum, custom
from dualcast._engine.tape import TapeLevel, TapeValue
from dualcast._ir.graph import Graph
from dualcast._ir.primitive import Params, Primitive

Array: TypeAlias = Any

_TIE = (
    "{} is at a tie ({{}} against {{}}), so the derivative would be that of one side only",
    "move the input off the tie, remove the shortcut, or declare the slope with dc.scalar_rule; "
    "compare dc.stop_gradient(x) if that side is the one you mean",
)
_UNSETTLED = (
    "{{}} passes the tolerance {{}} in {} while its slope is not small, as in a shortcut or a "
    "solver that starts converged, so the derivative would be only that of the steps that ran",
    "pass a solver's result through dc.root, or declare a shortcut's slope with dc.scalar_rule",
)
_NAN_SLOPE = (
    "the derivative of {} is NaN here, as where a slope of 0 meets an infinite one",
    "simplify the formula, keep the input off this point, or declare a dc.scalar_rule",
)


class _Probed(PrimalTracer):
    __slots__ = ("size", "tangent")

    def __init__(self, level: Level, primal: Value, tangent: Array, size: Array) -> None:
        self.level, self.shape, self.dtype = level, primal.shape, primal.dtype
        self.primal = primal
        self.tangent = np.broadcast_to(tangent, self.shape)
        #: What the tangent would be if none of its terms had cancelled.
        self.size = np.broadcast_to(size, self.shape)


@dataclasses.dataclass
class _Finding:
    failure: Failure
    details: tuple[Any, ...] = ()
    #: For a fault that counts only where the result depends on it: a zero that was added to the
    #: value, whose cotangent tells that, and the elements at fault.
    source: TapeValue | None = None
    at: Array = None
    is_tolerance: bool = False
    is_nan: bool = False


def probe(graph: Graph, operands: Sequence[Array], active: Sequence[bool], where: str) -> None:
    """Raise for the first convention that the derivative of a graph needs."""
    with TapeLevel() as tape, _Probe(tape, where) as level:
        tape.direct = False  # its sweep must heed selection zeros
        inputs = [level.input(x) if flag else x for x, flag in zip(operands, active)]
        results = [level.primal(x) for x in replay(graph, inputs)] + level.lost
    level.faults.sort(key=lambda fault: not fault.is_nan)  # a tie is seldom what the user is after
    sources = [fault.source for fault in level.faults if fault.source is not None]
    cotangents = iter(tape.pull(results, [np.ones(x.shape, x.dtype) for x in results], sources))
    for fault in level.faults:
        reach = 1.0 if fault.source is None else next(cotangents)
        if fault.source is None or (reach is not None and (fault.at & _moves(reach)).any()):
            raise fault.failure((), *fault.details)


def _moves(tangent: Array) -> Array:
    return (tangent != 0) | ~np.signbit(tangent)


class _Probe(Level):
    name = "strict"
    differentiates = True

    def __init__(self, tape: TapeLevel, where: str) -> None:
        super().__init__()
        self._tape, self._where, self._random = tape, where, np.random.default_rng(0)
        self.faults: list[_Finding] = []
        #: The operands of custom rules. The result is taken to depend on all of them.
        self.lost: list[Value] = []
        #: The faults of the current operation. Its name and line come with its ``finished`` mark.
        self._unplaced: list[_Finding] = []

    def _weights(self, like: Value) -> Array:
        return np.asarray(self._random.uniform(1, 2, like.shape), like.dtype)

    def input(self, x: Array) -> Value:
        if not is_float(x):
            return x
        tangent = self._weights(x) * np.where(np.isfinite(x) & (x != 0), abs(x), 1)
        return _Probed(self, x, tangent, tangent)

    def _tangent(self, x: Value) -> Array:
        return x.tangent if self.owns(x) else x.dtype.type(-0.0)

    def process(self, primitive: Primitive, args: Sequence[Value], params: Params) -> list[Value]:
        if primitive in STEPS:
            return STEPS[primitive](args, params)
        if primitive is marks.kink:
            return [self._kink(*args, failure=params["failure"])]
        if isinstance(primitive, marks.Remark):
            self._remark(primitive, args, params)
            return []
        if primitive in (custom, all_sum):
            return self._declared(bind(primitive, [*map(concrete, args)], params), args)
        outs = bind(primitive, [*map(self.primal, args)], params)
        if not any(map(is_float, outs)):
            return outs
        tangents, sizes = self._pushed(primitive, args, params, outs)
        return [x if t is None else self._joined(x, t, n) for x, t, n in zip(outs, tangents, sizes)]

    def _pushed(
        self, primitive: Primitive, args: Sequence[Value], params: Params, outs: Sequence[Value]
    ) -> tuple[Sequence[Array], Sequence[Array]]:
        """The outputs' tangents, and their sizes."""
        values = [*map(concrete, args)]
        if not isinstance(primitive, Scalar) or primitive is convert:
            tangents = [x.tangent if self.owns(x) else None for x in args]
            sizes = [x.size if self.owns(x) else None for x in args]
            first, second = (primitive.jvp(values, xs, params)[1] for xs in (tangents, sizes))
            return first, second
        values.insert(0, concrete(outs[0]))
        edges = [(slope, x) for slope, x in zip(primitive.slopes, args) if slope and self.owns(x)]
        if not edges:
            return [None], [None]
        tangent = functools.reduce(np.add, [slope.times(x.tangent, values) for slope, x in edges])
        return [tangent], [sum(abs(slope.times(x.size, values)) for slope, x in edges)]

    def _joined(self, x: Value, tangent: Array, size: Array) -> Value:
        broken = np.isnan(tangent)
        if broken.any():  # it is not passed on, so that only its first place is blamed
            tangent, size = np.where(broken, 1, tangent), np.where(broken, np.inf, size)
            if (at := broken & ~np.isnan(concrete(x))).any():
                x = self._suspected(x, at, _failure(_NAN_SLOPE, "the function", self._where))
                self.faults[-1].is_nan = True
                self._unplaced.append(self.faults[-1])
        return _Probed(self, x, tangent, abs(size))

    def _suspected(self, x: Value, at: Array, failure: Failure) -> Value:
        source = self._tape.input(np.full(x.shape, -0.0, x.dtype))
        self.faults.append(_Finding(failure, (), source, at))
        return add(x, source)

    def _kink(self, x: Value, at: Value, source: Value, *, failure: Failure) -> Value:
        (x,) = marks.kink.evaluate([x, at, source], {})
        at = at & _moves(self._tangent(source))
        if not at.any():
            return x
        # The slope that the convention gave would hide how fast the value moves.
        tangent = np.where(at, source.tangent, self._tangent(x))
        size = np.where(at, source.size, x.size if self.owns(x) else x.dtype.type(0))
        return _Probed(self, self._suspected(self.primal(x), at, failure), tangent, size)

    def _declared(self, outs: Sequence[Value], args: Sequence[Value]) -> list[Value]:
        """The outputs of a custom rule. It is not run, as it may be opaque or for one mode only."""
        followed = [x for x in args if self.owns(x)]
        self.lost += [x.primal for x in followed]

        def joined(out: Value) -> Value:
            each = [(_moves(x.tangent), x.shape == out.shape) for x in followed]
            moves = functools.reduce(np.logical_or, [m if same else m.any() for m, same in each])
            tangent = np.where(moves, self._weights(out), out.dtype.type(-0.0))
            return _Probed(self, out, tangent, out.dtype.type(np.inf))

        return [joined(out) if is_float(out) else out for out in outs]

    def _remark(self, primitive: Primitive, args: Sequence[Value], params: Params) -> None:
        if primitive is marks.compared:
            self._look_for_ties(*args, params=params)
            if params["ordered"]:
                self._look_for_tolerance(args[0], args[1], args[2], params)
                self._look_for_tolerance(args[0], args[2], args[1], params)
        elif primitive is marks.finished:
            while self._unplaced:
                self._unplaced.pop().failure = _failure(_NAN_SLOPE, params["name"], params["where"])
        elif primitive is marks.solved and args[0].any():
            self.faults = [fault for fault in self.faults if not fault.is_tolerance]

    def _look_for_ties(self, mask: Array, a: Value, b: Value, *, params: Params) -> None:
        at = mask & (concrete(a) == concrete(b))
        if at.any():
            first, second = self._tangent(a), self._tangent(b)
            together = (first == second) & (first != 0)  # as in x == x.max()
            at = at & np.isfinite(concrete(a)) & (_moves(first) | _moves(second)) & ~together
            self._report(at, _TIE, a, b, params)

    def _look_for_tolerance(self, mask: Array, small: Value, bound: Value, params: Params) -> None:
        x, limit = concrete(small), concrete(bound)
        at = mask & (x >= 0) & (x < limit) & (limit <= LARGEST_TOLERANCE)
        if self.owns(small) and at.any():
            # As a solver converges, the terms of its residual's slope cancel.
            at = at & Kind.TOLERANCE.moves(limit, abs(small.tangent), small.size)
            self._report(at, _UNSETTLED, small, bound, params)

    def _report(self, at: Array, text: tuple[str, str], a: Value, b: Value, params: Params) -> None:
        if at.any():
            at, *values = np.broadcast_arrays(at, concrete(a), concrete(b))
            details = tuple(x.flat[np.argmax(at)] for x in values)
            failure = _failure(text, params["name"], params["where"])
            self.faults.append(_Finding(failure, details, is_tolerance=text is _UNSETTLED))


def _failure(text: tuple[str, str], name: str, where: str) -> Failure:
    return Failure(StrictError, text[0].format(name), text[1], where)
