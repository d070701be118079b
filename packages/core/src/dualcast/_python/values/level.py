"""The stage level that kernels are built in. It keeps their graphs small as they grow."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from typing import NamedTuple

import numpy as np

from dualcast._base.types import BOOL, Value, is_complex
from dualcast._engine.complex_pairs import parts
from dualcast._engine.ops.chain import Scalar, select
from dualcast._engine.ops.higher_order import while_
from dualcast._engine.ops.scalar import bitwise_and, bitwise_or, invert
from dualcast._engine.ops.structure import gather
from dualcast._engine.stage import StageLevel, StageValue
from dualcast._ir.graph import Var, atom_key
from dualcast._ir.primitive import Params, Primitive


class Origin(NamedTuple):
    """The operation that made a value. For a loop: whether it is entered, and the first value."""

    primitive: Primitive | None
    args: Sequence[Value]


class KernelLevel(StageLevel):
    """Eliminates common subexpressions, folds boolean logic, and records each value's origin."""

    def __init__(self) -> None:
        super().__init__("a fused broadcast")
        self.origins: dict[Var, Origin] = {}
        #: The ranges that inputs are known to lie in.
        self.ranges: dict[Var, tuple[float, float]] = {}
        #: While code outside the lifter runs, this gives the mask of the current path.
        self.mask: Callable[[], Value] | None = None
        self._shared: dict[Hashable, list[Value]] = {}

    def process(self, primitive: Primitive, args: Sequence[Value], params: Params) -> list[Value]:
        if not (isinstance(primitive, Scalar) or primitive is gather):
            return self._masked(primitive, args, params)
        simpler = None if any(arg.shape for arg in args) else _simplified(primitive, args)
        if simpler is not None:
            return [simpler]
        key = self._key(primitive, args, params)
        if key not in self._shared:
            (out,) = self._shared[key] = super().process(primitive, args, params)
            self.origins[out.var] = Origin(primitive, args)
        return list(self._shared[key])

    def _key(self, primitive: Primitive, args: Sequence[Value], params: Params) -> Hashable:
        return primitive, *[atom_key(self.atom(arg)) for arg in args], *params.items()

    def has_made(self, primitive: Primitive, *args: Value) -> bool:
        return self._key(primitive, args, {}) in self._shared

    def _masked(self, primitive: Primitive, args: Sequence[Value], params: Params) -> list[Value]:
        find_mask, self.mask = self.mask, None
        try:
            mask = np.True_ if find_mask is None else find_mask()
            outs = None if mask is np.True_ else primitive.masked(mask, args, params)
            return super().process(primitive, args, params) if outs is None else outs
        finally:
            self.mask = find_mask


def origin(value: Value) -> Origin:
    if isinstance(value, StageValue) and isinstance(value.level, KernelLevel):
        return value.level.origins.get(value.var, Origin(None, ()))
    return Origin(None, ())


def literal(value: Value) -> Value:
    """An array without axes as a NumPy scalar, which folds. Anything else as it is."""
    return value[()] if isinstance(value, np.ndarray) and not value.shape else value


def same(a: Value, b: Value) -> bool:
    if is_complex(a) and is_complex(b):
        return all(map(same, parts(a), parts(b)))
    literals = isinstance(a, np.generic) and isinstance(b, np.generic)
    return atom_key(a) == atom_key(b) if literals else a is b


def _simplified(primitive: Primitive, args: Sequence[Value]) -> Value | None:
    if primitive is select:
        return _simplified_select(*args)
    if primitive is invert and origin(args[0]).primitive is invert:
        return origin(args[0]).args[0]
    if primitive in (bitwise_and, bitwise_or) and args[0].dtype == BOOL:
        neutral = np.bool_(primitive is bitwise_and)
        for a, b in (args, args[::-1]):
            if isinstance(a, np.generic):
                return b if a == neutral else a
        if args[0] is args[1]:
            return args[0]
    return None


def _implies(premise: Value, condition: Value, outcome: bool) -> bool:
    primitive, args = origin(premise)
    if primitive is bitwise_and:
        return any(_implies(arg, condition, outcome) for arg in args)
    return premise is condition if outcome else primitive is invert and args[0] is condition


def _is_skipped_loop(final: Value, other: Value, condition: Value, outcome: bool) -> bool:
    """Whether a loop's carry is ``other`` anyway, unless the condition has this outcome."""
    primitive, args = origin(final)
    return primitive is while_ and same(args[1], other) and _implies(args[0], condition, outcome)


def _simplified_select(condition: Value, a: Value, b: Value) -> Value | None:
    if isinstance(condition, np.generic):
        return a if condition else b
    if same(a, b):
        return a
    if origin(condition).primitive is invert:
        return select(origin(condition).args[0], b, a)
    if _is_skipped_loop(a, b, condition, True):
        return a
    if _is_skipped_loop(b, a, condition, False):
        return b
    if a.dtype != BOOL:
        return None
    if a is condition or a is np.True_:
        return bitwise_or(condition, b)
    if b is condition or b is np.False_:
        return bitwise_and(condition, a)
    if a is np.False_:
        return bitwise_and(invert(condition), b)
    return bitwise_or(invert(condition), a) if b is np.True_ else None
