"""Dual numbers that the user makes by hand."""

from __future__ import annotations

import threading
from collections.abc import Sequence
from typing import Any

from dualcast._base.errors import DTypeError
from dualcast._base.types import Value, is_complex, is_inexact, type_of
from dualcast._checks.slope_watch import ForwardWatch
from dualcast._checks.strict.operations import is_strict
from dualcast._checks.strict.recording import audit_step
from dualcast._engine.boundary import as_result, is_weak
from dualcast._engine.complex_pairs import flat_parts, partwise, regrouped
from dualcast._engine.dual import DualLevel
from dualcast._engine.handles import Traced, View
from dualcast._engine.levels import Level, Tracer, innermost, top_level
from dualcast._engine.ops.chain import cast
from dualcast._engine.ops.scalar import as_seed
from dualcast._engine.ops.structure import broadcast_to, zeros
from dualcast._engine.snapshots import private
from dualcast._ir.primitive import Params, Primitive
from dualcast._numpy.promotion import value_of
from dualcast._transforms.arguments import complex_for_real, settled


class Dual(Traced):
    """A number or array with a tangent, which NumPy's operations carry along.

    ``np.sin(Dual(1.0, 1.0)).tangent`` is ``cos(1)``. All duals made in one place share one
    direction; a dual whose parts are duals gets a new one, for higher derivatives.
    """

    def __init__(self, value: Any, tangent: Any) -> None:
        primal = private(value_of(value))
        if not is_inexact(primal):
            raise DTypeError(
                f"a Dual needs a floating-point value, not an integer or boolean ({primal.dtype})",
                "write 3.0, or x.astype(float)",
            )
        seed = value_of(tangent)
        if is_complex(seed) and not is_complex(primal):
            raise complex_for_real("the tangent of a Dual", "its value")
        seed = broadcast_to(as_seed(cast(seed, primal.dtype)), primal.shape)
        level = _level_above(top_level([primal, seed]))
        level.begin()
        (self._now,) = regrouped(
            map(level.join, flat_parts([primal]), flat_parts([seed])), [primal]
        )
        self._weak = is_weak(value)

    def _parts(self) -> tuple[Value, Value]:
        now = self._now
        if not (isinstance(now, Tracer) and isinstance(now.level, _HandMade)):
            return now, zeros(type_of(now))
        owns = now.level.owns
        tangent = partwise(lambda x: x.tangent if owns(x) else zeros(type_of(x)), now)
        return partwise(now.level.primal, now), tangent

    @property
    def value(self) -> Any:
        """The number or array itself."""
        return as_result(self._parts()[0], self._weak)

    @property
    def tangent(self) -> Any:
        """The derivative of the value, along the tangents of the duals that it came from."""
        tangent = self._parts()[1]
        if isinstance(self._now, Tracer) and isinstance(self._now.level, _HandMade):
            self._now.level.require_sound(flat_parts([tangent]))
        return settled(tangent)

    def __repr__(self) -> str:
        return f"Dual({self.value}, {self.tangent})"


class _DualView(View, Dual):
    pass


Dual._view_type = _DualView


class _HandMade(DualLevel):
    """The level of hand-made duals, just inside the transform that was running at the time."""

    handle_type = Dual

    def __init__(self, outer: Level) -> None:
        super().__init__()
        self.number, self.name = outer.number + 1, outer.name
        self._threads = threading.local()

    @property
    def watch(self) -> ForwardWatch | None:
        return None if is_strict.get() is None else getattr(self._threads, "watch", None)

    def begin(self) -> None:
        """This level never ends, so a new dual is taken to start a new computation."""
        self._threads.watch = ForwardWatch(self)

    def require_sound(self, tangents: Sequence[Value]) -> None:
        """Raise for any sign whose gap moves. There is no function to rerun, to dismiss it."""
        if (watch := self.watch) is not None:
            watch.require_sound(tangents)
            for sign in watch.signs:
                if not sign.before_root:
                    raise sign.error()
            watch.signs.clear()

    def process(self, primitive: Primitive, args: Sequence[Value], params: Params) -> list[Value]:
        outs = super().process(primitive, args, params)
        audit_step(self, primitive, args, params, outs)
        # A result that does not depend on its operands, such as floor(d), is still a Dual.
        return [
            self.join(out, zeros(type_of(out)))
            if out.dtype.kind == "f" and not self.owns(out)
            else out
            for out in outs
        ]


_OUTSIDE = Level()


def _level_above(parts: Level | None) -> _HandMade:
    level = innermost.get() or _OUTSIDE
    while True:
        if level.companion is None:
            level.companion = _HandMade(level)
        level = level.companion
        if isinstance(level, _HandMade) and (parts is None or level.number > parts.number):
            return level
