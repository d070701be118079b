"""A watch follows one derivative that the user asked for, and looks for a wrong slope in it.

It collects the signs from Python's own comparisons, which ``reruns`` judges afterwards. An
operation with marks in its graphs is judged here, with the mode's own tangents or cotangents: a
sign counts where the result depends on that operation and the gap depends on the inputs.
"""

from __future__ import annotations

import collections
import functools
import math
from collections.abc import Callable, Iterator, Sequence
from contextvars import ContextVar
from typing import Any, NamedTuple, Self

import numpy as np

from dualcast._backend.places import moved_to, on_host, place_of
from dualcast._base.lists import compact, spread
from dualcast._base.scopes import scoped, setting
from dualcast._base.types import BOOL, ArrayType, Value, is_float
from dualcast._checks.eager.eager_signs import EagerSigns, Sign
from dualcast._checks.eager.unseen import marks_for
from dualcast._checks.marks import branched
from dualcast._checks.signs import SETTLED, Kind
from dualcast._checks.staged.probes import constants, direction
from dualcast._checks.staged.staged_signs import has_marks
from dualcast._checks.staged.staged_verdicts import Audit, any_of, audit_of, is_off, only_if
from dualcast._checks.strict.operations import is_strict
from dualcast._control import derived
from dualcast._engine.dual import DualLevel
from dualcast._engine.interpreter import replay
from dualcast._engine.levels import Level, known, staging, storage_of
from dualcast._engine.ops import scalar as s
from dualcast._engine.ops.chain import select
from dualcast._engine.ops.higher_order import all_sum
from dualcast._engine.ops.reductions import any_, largest, matmul
from dualcast._engine.stage import StageLevel
from dualcast._engine.tape import MAGNITUDES, TapeLevel
from dualcast._ir.graph import Graph, involves
from dualcast._ir.primitive import Derivatives, Params, Primitive, Vjp

_SITE = ArrayType((), np.dtype(np.int32))
#: During a pullback: the cotangents of the outputs of each operation that showed a sign.
_tapped: ContextVar[dict[Any, Derivatives] | None] = scoped("tapped", None)


class Watch:
    """Collects the signs that Python's own comparisons show under one level."""

    level: Any

    def __init__(self, level: Level, deadline: float = math.inf) -> None:
        self.level, self.signs = level, EagerSigns(level, deadline)
        #: The stage that this level runs inside, and the index of this level's first node there.
        self.stage = stage if isinstance(stage := staging.get(), StageLevel) else None
        self._start = len(self.stage.nodes) if self.stage else 0

    def __enter__(self) -> Self:
        self.level.watch = None if is_strict.get() is None else self
        return self

    def __exit__(self, *exception: object) -> None:
        self.level.watch = None  # breaks the reference cycle

    def is_in_doubt(self) -> bool:
        """Whether a comparison under ``jit`` or ``vmap``, its values unknown, may show a sign."""
        if self.stage is None or not self.signs.unseen:
            return bool(self.signs.doubts)
        marks = marks_for(self.stage.nodes[self._start :], self.stage)
        return any(node.outputs[0] in self.signs.unseen for node, _, _ in marks)

    def intercept(
        self, primitive: Primitive, args: Sequence[Value], params: Params
    ) -> list[Value] | None:
        """The outputs of an operation, or None to leave it to the level."""
        if primitive in MAGNITUDES or _is_square(primitive, args):
            for operand in filter(self.level.owns, args if primitive is s.hypot else args[:1]):
                self.signs.measure(operand)
        elif primitive is s.stop_gradient:
            self.signs.stop()
        self.signs.operations += 1
        return None


class _Auditing(Watch):
    """Also runs each operation that has marks through its ``Audit``, which flags signs."""

    #: Whether a collective has run. One process alone may then repeat no sweep.
    communicated = False
    _busy = False

    def intercept(
        self, primitive: Primitive, args: Sequence[Value], params: Params
    ) -> list[Value] | None:
        if primitive.on_backend:
            return super().intercept(primitive, args, params)
        if involves(primitive, params, all_sum):
            self.communicated = True
        elif not self._busy and has_marks(primitive, params) and is_strict.get() is not None:
            audit = audit_of(primitive, args, params, tuple(map(self.level.owns, args)))
            if audit is not None:
                self._busy = True
                try:
                    outs, flag = audit.run(args)
                finally:
                    self._busy = False
                return outs if is_off(flag) else self._flagged(audit, args, outs, flag)
        return None

    def _flagged(
        self, audit: Audit, args: Sequence[Value], outs: list[Value], flag: Value
    ) -> list[Value]:
        raise NotImplementedError


def _is_square(primitive: Primitive, args: Sequence[Value]) -> bool:
    if primitive is matmul:
        return args[0].shape[-2] == args[1].shape[-1] == 1
    return primitive is s.multiply and args[0] is args[1]


def _nonzero(x: Value) -> Value:
    return s.not_equal(x, 0)


class ForwardWatch(_Auditing):
    """Forward mode: sets a wrong tangent to NaN, which reaches the results that depend on it."""

    level: DualLevel

    def __init__(self, level: DualLevel, unit: Callable[[], float] = lambda: 1.0) -> None:
        """``unit()`` is the factor that scales the input tangents to the inputs' own size."""
        super().__init__(level)
        self.signs.sift = functools.partial(_if_moving, functools.cache(unit))
        self._spoilt: list[tuple[Audit, Value]] = []

    def _flagged(
        self, audit: Audit, args: Sequence[Value], outs: list[Value], flag: Value
    ) -> list[Value]:
        primals, tangents = self.level.split(args)
        values, results = self.level.split(outs)
        floats = [*map(is_float, outs)]
        types = [_SITE, *[ArrayType(x.shape, BOOL) for x in outs if is_float(x)]]

        def verdict() -> list[Value]:
            operands = constants(primals)
            slopes = constants(tangents)
            (site, _), (_, slope) = derived.jvp_flat(audit.gaps, operands, slopes)
            moves = np.False_ if slope is None else _nonzero(site) & _nonzero(slope)

            def spoilt() -> list[Value]:
                masks = [moves & wrong for wrong in compact(audit.wrong(operands)[1])]
                return [largest(select(audit.by_report(masks), site, 0)), *masks]

            return only_if(any_(moves), spoilt, types)

        site, *masks = only_if(flag, verdict, types)
        if not any(floats) or is_off(site):
            return outs
        self._spoilt.append((audit, site))
        results = [
            t if mask is None else select(mask, np.nan, derived.filled([t], [x])[0])
            for x, t, mask in zip(values, results, spread(masks, floats))
        ]
        return list(map(self.level.join, values, results))

    def require_sound(self, tangents: Derivatives) -> None:
        """Raise, now or when the graph runs, if a tangent that was made NaN has reached these."""
        for audit, site in self._spoilt:
            reached = any_of([s.isnan(t) for t in compact(tangents)])
            audit.require_none(_nonzero(site) & reached, site)


def _if_moving(unit: Callable[[], float], sign: Sign) -> Sign | None:
    """None if the sign's gaps do not move. Else the sign without them, to save memory."""
    references = sign.comparison.first_miss if sign.kind is Kind.TOLERANCE else []
    speeds = [unit() * _largest([x.tangent for x in xs]) for xs in (sign.gaps, references)]
    return sign._replace(gaps=[]) if sign.kind.moves(sign.limit, *speeds) else None


def unit_of(inputs: Sequence[Value], tangents: Derivatives) -> float:
    """The ``unit`` of a forward watch. It may be too large, since a rerun on a tape decides."""
    return 100 * max(_largest(inputs), 1) / (_largest(compact(tangents)) or 1)


def _largest(values: Sequence[Value]) -> float:
    """The largest magnitude in some values, batches included. A staged value counts as 1."""
    sizes = [0.0]
    for value in map(storage_of, values):
        magnitudes = 1.0 if value is None else abs(on_host(value))
        sizes.append(np.fmax.reduce(magnitudes, None, initial=0))
    return float(max(sizes))


def audit_graph(graph: Graph, operands: Sequence[Value], differentiated: int) -> None:
    """Raise if a graph's marks show that its slopes in its first operands are wrong."""
    if branched in graph.primitives:
        tangents = direction(operands, tuple(i < differentiated for i in range(len(operands))), 0)
        with DualLevel() as level, ForwardWatch(level) as watch:
            outs = replay(graph, list(map(level.join, operands, tangents)))
        watch.require_sound(level.split(outs)[1])


class _Tap(Primitive):
    """The identity, whose pullback records its cotangents in ``_tapped``."""

    on_backend, keeps_operands = False, False

    def vjp(self, primals: Sequence[Value], active: Sequence[bool], params: Params) -> Vjp:
        def pullback(cts: Derivatives) -> Derivatives:
            if (tapped := _tapped.get()) is not None:
                tapped[params["number"]] = cts
            return cts

        return primals, [*map(is_float, primals)], pullback


_tap = _Tap("tap")


class Suspect(NamedTuple):
    """An eager sign whose gap moves with the inputs."""

    sign: Sign
    #: A step of about the inputs' own sizes, and how far it takes the gap.
    direction: list[Any]
    speed: float


class ReverseWatch(_Auditing):
    """Reverse mode: extra sweeps of the tape tell whether the gaps depend on the inputs."""

    level: TapeLevel

    def __init__(
        self, level: TapeLevel, values: Sequence[Value], deadline: float = math.inf
    ) -> None:
        super().__init__(level, deadline)
        self.inputs = [level.input(value) for value in values]
        self._flags: list[tuple[Audit, Sequence[Value], Value]] = []

    def _flagged(
        self, audit: Audit, args: Sequence[Value], outs: list[Value], flag: Value
    ) -> list[Value]:
        self._flags.append((audit, args, flag))
        return self.level.process(_tap, outs, {"number": len(self._flags) - 1})

    def pull(self, outs: Sequence[Value], cts: Derivatives) -> list[Value | None]:
        """The inputs' cotangents. It raises, now or when the graph runs, if they are wrong."""
        if not self._flags:
            return self.level.pull(outs, cts, self.inputs)
        tapped: dict[Any, Derivatives] = {}
        with setting(_tapped, tapped):
            results = self.level.pull(outs, cts, self.inputs)
        with setting(_tapped, None):
            for number, arrived in tapped.items():
                audit, args, flag = self._flags[number]
                verdict = functools.partial(self._verdict, audit, args, arrived)
                (site,) = only_if(flag, verdict, [_SITE])
                audit.require_none(_nonzero(site), site)
        return results

    def _verdict(self, audit: Audit, args: Sequence[Value], cts: Derivatives) -> list[Value]:
        operands = constants([*map(self.level.primal, args)])
        active = [*map(self.level.owns, args)]
        cts = constants(cts)
        (gap,), _, pullback = derived.vjp_flat(
            lambda *xs: audit.total_gap(xs, cts), operands, active
        )
        slopes = pullback([gap.dtype.type(1)])
        if not self.communicated:
            slopes = self.level.pull(args, slopes, self.inputs)

        def blamed() -> list[Value]:
            site, masks = audit.wrong(operands)
            wrong = [_nonzero(ct) & mask for ct, mask in zip(cts, masks) if ct is not None]
            return [largest(select(audit.by_report(wrong), site, 0))]

        return only_if(any_of([*map(_nonzero, compact(slopes))]), blamed, [_SITE])

    def suspects(self) -> Iterator[Suspect]:
        """For each comparison, an eager sign whose gap moves, if it has one."""
        groups = collections.defaultdict(list)
        for sign in self.signs:
            groups[sign.kind, sign.comparison, sign.before_root].append(sign)
        for signs in groups.values():
            if (suspect := self._worst(signs)) is not None:
                yield suspect

    def _worst(self, signs: list[Sign]) -> Suspect | None:
        """A sign whose gap moves. One sweep usually rules out all; if not, bisection finds it."""
        kind, comparison = signs[0].kind, signs[0].comparison
        slopes = self._slopes([gap for sign in signs for gap in sign.gaps])
        speed, sizes = self._speed(slopes), [*map(_sizes, self.inputs)]
        if not kind.moves(min(sign.limit for sign in signs), speed):
            return None
        first = self._speed(self._slopes(comparison.first_miss)) if kind is Kind.TOLERANCE else 0.0
        while len(signs) > 1 and speed > SETTLED * first:
            halves = signs[: len(signs) // 2], signs[len(signs) // 2 :]
            speeds = [self._speed(self._slopes([g for x in xs for g in x.gaps])) for xs in halves]
            speed, signs = max(speeds), halves[speeds[1] > speeds[0]]
        if not kind.moves(signs[0].limit, speed, first):
            return None
        shares = np.random.default_rng(0)
        # A step either way breaks a tie. It goes up, since an input at 0 often may not be negative.
        ways = [np.sign(abs(d) if kind is Kind.TIE else d) for d in slopes]
        steps = [d * n * shares.uniform(0.5, 1, d.shape) for d, n in zip(ways, sizes)]
        return Suspect(signs[0], steps, speed)

    def _speed(self, slopes: Sequence[Any]) -> float:
        return float(sum(np.sum(abs(d) * _sizes(x)) for d, x in zip(slopes, self.inputs)))

    def _slopes(self, values: Sequence[Value]) -> list[Any]:
        """The gradient, on the host, of a sum of some values with weights of either sign."""
        shares = np.random.default_rng(0)
        # These weights add up exactly, so slopes that cancel leave nothing.
        cts = [
            shares.integers(512, 1024, x.shape) * shares.choice([-1, 1], x.shape) for x in values
        ]
        found = self.gradient(values, [ct / 1024 for ct in cts])
        return [np.nan_to_num(d, nan=1, posinf=1, neginf=-1) for d in found]

    def gradient(self, values: Sequence[Value], cts: Sequence[Any]) -> list[Any]:
        """The inputs' cotangents on the host, given those of ``values``. A staged one is 1."""
        seeds = [beside(x, np.asarray(ct, x.dtype)[()]) for x, ct in zip(values, cts)]
        found = self.level.pull(values, seeds, self.inputs)
        plain = [
            0.0 if d is None else 1.0 if (v := known(d)) is None else on_host(v) for d in found
        ]
        return [np.broadcast_to(d, x.shape).astype(float) for d, x in zip(plain, self.inputs)]


def beside(x: Value, array: Any) -> Value:
    """A host array on the device of a value."""
    value = known(x)
    return array if value is None else moved_to(array, place_of([value]))


def _sizes(x: Value) -> Any:
    """The scale of each element of an input."""
    value = known(x)
    sizes = 1.0 if value is None else abs(on_host(value)).astype(float)
    return np.where((sizes > 0) & (sizes < np.inf), sizes, 1.0)
